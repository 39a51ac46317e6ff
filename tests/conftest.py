import gc
import json
import os
import signal
import subprocess
import sys

import pytest
from hypothesis import settings

from gpu_arch.catalog.store import Catalog
from tests.support import hosts
from tests.support.driver import FakeDriver
from tests.support.ecosystem import write_ecosystem, write_publisher_index
from tests.support.server import PytorchIndex, Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

#: `--quick` takes the tests of these folders that use none of the fixtures which start programs.
QUICK = "catalog evidence judge manifests model packages resolve scan".split()
SLOW_FIXTURES = {"run", "driver", "make_environment", "venv", "conda_says"}
PREBUILT_HOST = "wheels.astral.sh"


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only quick tests that need no host")


def pytest_configure(config):
    # A shell ignores Ctrl-C for a job in the background, and the programs under test would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.option.quick:
        hosts._once = lambda name, _: pytest.fail(f"a quick test may not need the host {name}")


def pytest_ignore_collect(collection_path, config):
    tests = hosts.ROOT / "tests"
    if config.option.quick and collection_path.parent == tests and collection_path.is_dir():
        return collection_path.name not in QUICK
    return None


def pytest_collection_modifyitems(config, items):
    if config.option.quick:
        items[:] = [item for item in items if SLOW_FIXTURES.isdisjoint(item.fixturenames)]


def pytest_collection_finish():
    # Otherwise each full collection of garbage walks every test and module again.
    gc.freeze()


def _isolate(patch, cache, proxy):
    for name in list(os.environ):
        if name.startswith(
            ("GPU_ARCH_", "PIP_", "CONDA", "MAMBA_", "UV_", "CUDA_VISIBLE", "VIRTUAL_ENV")
        ):
            patch.delenv(name)
    patch.setenv("PIP_CONFIG_FILE", os.devnull)
    patch.setenv("PIP_NO_INDEX", "1")
    patch.setenv("PIP_NO_CACHE_DIR", "1")
    patch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    patch.setenv("GPU_ARCH_CONFIG", os.devnull)
    patch.setenv("GPU_ARCH_CACHE", str(cache))
    patch.setenv("XDG_DATA_HOME", str(cache / "data"))
    # A channel that is given by its name is nowhere, unless a test says where.
    patch.setenv("CONDA_CHANNEL_ALIAS", (cache / "channels").as_uri())
    patch.setenv("CONDA_DEFAULT_CHANNELS", "main")
    patch.setenv("NO_PROXY", "127.0.0.1")
    patch.setenv("HTTPS_PROXY", proxy.url)
    # Each test starts Python several times, and compiling would be most of that.
    patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture(scope="session")
def _dead_end(tmp_path_factory):
    """The proxy for whatever would leave the machine. It refuses, and `asked` has the hosts."""

    def refuse(handler):
        proxy.asked.append(handler.path)
        handler.reply(403)
        return True

    proxy = Server(tmp_path_factory.mktemp("nothing"), fault=refuse)
    proxy.asked = []
    yield proxy
    proxy.close()


@pytest.fixture(autouse=True, scope="session")
def _isolated_fixtures(tmp_path_factory, _dead_end):
    # Each pip runs `rustc --version` for its User-Agent, and rustup is slow to answer.
    programs = tmp_path_factory.mktemp("programs")
    (programs / "rustc").touch(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(programs), prepend=os.pathsep)
        _isolate(patch, tmp_path_factory.mktemp("cache"), _dead_end)
        yield


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path_factory, _dead_end):
    """No test sees the user's settings, cache or index. For an index, use `use_index`."""
    _isolate(monkeypatch, tmp_path_factory.mktemp("cache"), _dead_end)
    yield
    asked, _dead_end.asked = _dead_end.asked, []
    real = [host for host in asked if "pytorch.org" in host or PREBUILT_HOST in host]
    assert not real, "use the fixture `mirror` or `prebuilt`"


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    """`driver("6.1,12.0", "13.0")` gives the variables of a machine with those GPUs."""
    return FakeDriver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def serve():
    """`serve(folder)` starts a `Server`."""
    servers = []

    def start(folder, **options):
        servers.append(Server(folder, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def use_index(serve, monkeypatch):
    """`use_index(folder)` serves a folder of wheels, and configures pip with it."""

    def start(folder, **options):
        server = serve(folder, **options)
        monkeypatch.delenv("PIP_NO_INDEX", raising=False)
        monkeypatch.setenv("PIP_INDEX_URL", server.index_url)
        return server

    return start


@pytest.fixture(scope="session")
def _ecosystem(gpu_arch, tmp_path_factory):
    folder = write_ecosystem(tmp_path_factory.mktemp("ecosystem"))
    catalog = tmp_path_factory.mktemp("catalog") / "site.json"
    gpu_arch("catalog", "build", "--folder", folder, "-o", catalog).check_returncode()
    return folder, catalog


@pytest.fixture
def ecosystem(_ecosystem, use_index, monkeypatch):
    """The index of `write_ecosystem`, with a catalog that knows all its wheels."""
    folder, catalog = _ecosystem
    monkeypatch.setenv("GPU_ARCH_CATALOG", str(catalog))
    return use_index(folder)


@pytest.fixture(scope="session")
def _publisher_index_wheels(tmp_path_factory):
    return write_publisher_index(tmp_path_factory.mktemp("own-index"))


@pytest.fixture
def mirror(_publisher_index_wheels):
    """Stands in for PyTorch's indexes, of which it has cu126. `pattern` is its URL with {tag}."""
    server = PytorchIndex(_publisher_index_wheels)
    yield server
    server.close()


@pytest.fixture
def stored_auto(ecosystem, mirror, monkeypatch, tmp_path):
    """`torch_index = auto` as `setup` stores it, and a rule by which that leads to `mirror`."""
    shipped = json.loads((hosts.ROOT / "gpu_arch/catalog/data/projects.json").read_text())
    rule = shipped["projects"]["torch"] | {"indexes": mirror.pattern}
    catalog, settings = tmp_path / "loopback.json", tmp_path / "gpu-arch.conf"
    catalog.write_text(json.dumps({"schema": shipped["schema"], "projects": {"torch": rule}}))
    monkeypatch.setenv("GPU_ARCH_CATALOG", str(catalog), prepend=os.pathsep)
    assert Catalog([str(catalog)]).rules.publisher_of("torch").indexes == mirror.pattern
    settings.write_text("torch_index = auto\n")
    monkeypatch.setenv("GPU_ARCH_CONFIG", str(settings))


@pytest.fixture
def uv(ecosystem, run, monkeypatch, tmp_path):
    """Runs real uv in `tmp_path`, with the ecosystem's index and a scratch home."""
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_BIN_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", ecosystem.index_url)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("PATH", os.pathsep.join([os.path.dirname(sys.executable), os.defpath]))
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, **options: run("uv", *arguments, **options)


class Finished(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def said(self):
        """The first lines of our own messages, less those that only a slow machine prints."""
        ours = [line for line in self.stderr.splitlines() if line.startswith("gpu-arch: ")]
        return [line for line in ours if not line.startswith("gpu-arch: resolving for ")]


@pytest.fixture(scope="session")
def run():
    """Runs a command, with more variables in `env`. No command may end in a traceback."""

    def run_command(*command, env=None, timeout=180, **options):
        # A test that runs what we advise must have put a mirror in that index's place.
        for host in ("download.pytorch.org", PREBUILT_HOST):
            assert host not in " ".join(map(str, command))
        done = subprocess.run(
            list(map(str, command)),
            env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
            **options,
        )
        assert "Traceback (most recent call last)" not in done.stderr, done.stderr
        assert "gpu-arch: internal error" not in done.stderr, done.stderr
        return Finished(done.args, done.returncode, done.stdout, done.stderr)

    return run_command


@pytest.fixture(scope="session")
def gpu_arch(run):
    """Runs the `gpu-arch` command."""
    return lambda *arguments, **options: run(
        sys.executable, "-m", "gpu_arch", *arguments, **options
    )
