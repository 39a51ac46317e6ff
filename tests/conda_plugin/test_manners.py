"""Living beside conda and its other plugins, and failing without harm."""

import pytest

from tests.conda_plugin.channels import CHANNELS, HOSTS, chosen, plan, write_channel
from tests.support.conda import Conda
from tests.support.hosts import link_project

PRELUDE = "from conda.plugins import hookimpl, types\n"
OTHER_ARCH = """
@hookimpl
def conda_virtual_packages():
    yield types.CondaVirtualPackage("cuda_arch", "6.1", "theirs")
"""
OTHER_SOLVER = """
from conda.core.solve import Solver
@hookimpl
def conda_solvers():
    yield types.CondaSolver("other", Solver)
"""
# A release of the solver in which the method that we override is no longer called.
MOVED_HOOK = """
from conda_libmamba_solver.solver import LibMambaSolver as Solver
jobs, attempt = Solver._specs_to_request_jobs, Solver._solve_attempt
del Solver._specs_to_request_jobs
def _solve_attempt(self, *args, **kwargs):
    self._specs_to_request_jobs = lambda *state: jobs(self, *state)
    return attempt(self, *args, **kwargs)
Solver._solve_attempt = _solve_attempt
"""
CHANGED_INDEX = """
from rattler import SparseRepoData
del SparseRepoData.load_matching_records
"""


@pytest.fixture
def beside(run, channels, tmp_path):
    """A conda, in a process of its own, and the variables that give it one more plugin."""

    def make(source, **condarc):
        info = tmp_path / "site" / "other-1.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: other\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[conda]\ncuda-arch = other\n")
        (info.parent / "other.py").write_text(PRELUDE + source)
        return Conda(run, tmp_path, [channels["main"]], **condarc), {"PYTHONPATH": info.parent}

    return make


def test_another_plugin_may_provide_cuda_arch(beside, machine):
    conda, env = beside(OTHER_ARCH)
    env |= machine("6.1")
    assert ["__cuda_arch", "6.1", "theirs"] in conda("info", "--json", env=env).json["virtual_pkgs"]
    assert chosen(plan(conda, "cudnn", env=env))["cudnn"] == "9.10"


@pytest.mark.parametrize(
    ("source", "solver"),
    [(OTHER_SOLVER, "other"), (MOVED_HOOK, "libmamba"), (CHANGED_INDEX, "rattler")],
    ids=["unknown solver", "moved hook", "changed index"],
)
def test_a_solver_we_cannot_steer_gives_one_warning(source, solver, beside, machine):
    conda, env = beside(source, solver=solver)
    done = conda("create", "-n", "x", "app", env=env | machine("6.1"))
    assert (done.returncode, conda.installed("x")["app"]) == (0, "2.0 0")
    assert ["nothing more is filtered" in line for line in done.said] == [True]
    assert "libcudnn 9.11 h0 will not run" in done.stderr


def test_rattler_needs_no_copy_where_versions_and_build_strings_tell(beside, machine):
    no_copies = "import conda_gpu_arch.solvers.rattler as ours; del ours.copy_repodata"
    conda, env = beside(no_copies, solver="rattler")
    conda("create", "-n", "x", "cudnn", "pytorch", env=env | machine("6.1"))
    assert (conda.installed("x")["cudnn"], conda.installed("x")["pytorch"]) == (
        "9.10 h0",
        "2.4 cuda120_0",
    )


def test_a_broken_catalog_is_one_warning_and_leaves_the_filter_on(new_conda, machine, tmp_path):
    (tmp_path / "catalog.json").write_text("{")
    conda, broken = new_conda(), {"GPU_ARCH_CATALOG": tmp_path / "catalog.json"}
    done = conda("create", "-n", "x", "cudnn", env=machine("6.1") | broken)
    assert (done.returncode, conda.installed("x")["cudnn"]) == (0, "9.10 h0")
    assert sum("is not JSON" in line for line in done.said) == 1


def test_an_unusable_cache_still_gives_the_right_build(new_conda, machine, tmp_path):
    (tmp_path / "file").touch()
    env = machine("6.1") | {"GPU_ARCH_CACHE": tmp_path / "file"}
    done = plan(new_conda(), "cudnn", env=env)
    assert chosen(done)["cudnn"] == "9.10"
    assert sum("cannot write to the cache" in line for line in done.said) == 1


def test_a_failed_probe_rejects_nothing_and_is_not_remembered(new_conda, machine, serve, tmp_path):
    def overloaded(handler):
        return "Range" in handler.headers and not handler.reply(503)

    builds = {"libtorch 1 cuda120_0": {"code": "maxwell_to_hopper"}}
    builds["libtorch 2 cuda120_0"] = {"code": "with_strays"}
    server = serve(write_channel(tmp_path / "far", builds), fault=overloaded)
    conda = new_conda(using=[server.url])
    done = plan(conda, "libtorch", env=machine("6.1"))
    assert chosen(done) == {"libtorch": "2"}
    assert sum("warning" in line for line in done.said) == 1
    server.fault = None
    assert chosen(plan(conda, "libtorch", env=machine("6.1"))) == {"libtorch": "1"}


@pytest.mark.parametrize("host", HOSTS)
def test_a_refusal_is_valid_json(host, new_conda, machine):
    done = plan(new_conda(host), "cudnn=9.11", env=machine("6.1"))
    assert done.returncode == 1
    assert done.json["message"].startswith("gpu-arch: Refusing libcudnn")
    assert "create -n x --dry-run --json cudnn=9.10\n" in done.json["message"]
    assert "sm_75" in done.json["message"]


@pytest.mark.parametrize("host", HOSTS[:3])
def test_the_history_holds_only_what_the_user_asked(host, new_conda, machine):
    conda, pascal = new_conda(host), machine("6.1")
    conda("create", "-n", "x", "pytorch", "cudnn", env=pascal)
    export = conda("env", "export", "-n", "x", "--from-history", "--json", env=pascal)
    assert sorted(export.json["dependencies"]) == ["cudnn", "pytorch"]


@pytest.mark.parametrize("host", HOSTS[:3])
def test_updating_dependencies_keeps_to_what_fits(host, new_conda, machine):
    conda = new_conda(host)
    conda("create", "-n", "x", "app=1", "cudnn=9.10", "cupy=13.6", env=machine(""))
    (conda.folder / "envs" / "x" / "conda-meta" / "history").write_text("")
    done = conda("install", "-n", "x", "--update-deps", "app", "cupy", env=machine("6.1"))
    assert done.returncode == 0, done.stderr
    found = conda.installed("x")
    assert (found["libcudnn"], found["cupy"]) == ("9.10 h0", "13.6 cuda12")
    assert "nothing more is filtered" not in done.stderr


def test_the_classic_solver_looks_beyond_current_repodata(new_conda, machine, tmp_path):
    channel = write_channel(tmp_path / "indexed", {"libcudnn 2 0": {"code": "with_strays"}})
    for repodata in channel.glob("*/repodata.json"):
        repodata.with_name("current_repodata.json").write_text(repodata.read_text())
    write_channel(channel, {"libcudnn 1 0": {"code": "maxwell_to_hopper"}})
    conda = new_conda("newest/classic", [channel])
    conda("create", "-n", "x", "libcudnn", env=machine(""))
    conda("update", "-n", "x", "--all", env=machine("6.1"))
    assert conda.installed("x") == {"libcudnn": "1 0"}


@pytest.mark.parametrize("host", HOSTS[:2])
def test_sharded_repodata_is_filtered(host, new_conda, machine, serve, run, tmp_path):
    folder = write_channel(tmp_path / "sharded", CHANNELS["main"])
    server = serve(folder)
    conda, pascal = new_conda(host, [server.url]), machine("6.1")
    index = [conda.prefix / "bin" / "python", "-m", "conda_index", "--write-shards", folder]
    assert run(*index, "--threads=1", env=conda.environment()).returncode == 0
    for _ in ("read", "known"):
        done = plan(conda, "app", "cupy", env=pascal)
        assert {"app": "1.0", "libcudnn": "9.10", "cupy": "13.6"}.items() <= chosen(done).items()
    assert done.solves == 2
    assert "app=1.0" in plan(conda, "app=2.0", env=pascal).json["message"]
    assert "repodata_shards.msgpack.zst" in server.sent
    assert not any(name.startswith("repodata.json") for name in server.sent)


def test_search_is_not_filtered(new_conda, machine):
    done = new_conda()("search", "--json", "libcudnn", env=machine("6.1"))
    assert [record["version"] for record in done.json["libcudnn"]] == ["9.10", "9.11"]


@pytest.mark.parametrize("host", ["newest/libmamba", "24.11/libmamba"])
def test_conda_runs_our_commands_with_its_settings(host, new_conda, channels):
    conda = new_conda(host, plugins={"gpu_arch_override": "6.1"})
    assert conda("gpu-arch", "detect", "--json").json["gpus"][0]["capability"] == "6.1"
    misfit = channels["main"] / "linux-64" / "libcudnn-9.11-h0.conda"
    assert conda("gpu-arch", "check", misfit).returncode == 1


def test_listing_an_environment_loads_next_to_nothing(run, tmp_path):
    conda = Conda(run, tmp_path)
    program = "import sys; from conda.cli.main import main; main(); print(*sys.modules)"
    command = [conda.prefix / "bin" / "python", "-c", program, "list", "-p", conda.prefix]
    loaded = run(*command, env=conda.environment()).stdout.splitlines()[-1].split()
    ours = {name for name in loaded if "gpu_arch" in name and ".solvers" not in name}
    assert ours == {"conda_gpu_arch", "conda_gpu_arch.plugin"}


def test_a_missing_dependency_gives_one_warning(beside, machine):
    conda, env = beside("import sys; sys.modules['gpu_arch.scan.result'] = None")
    done = conda("create", "-n", "x", "cudnn", env=env | machine("6.1"))
    assert (done.returncode, conda.installed("x")["cudnn"]) == (0, "9.11 h0")
    assert ["reinstall gpu-arch" in line for line in done.said] == [True]


@pytest.mark.parametrize("host", ["newest/libmamba", "24.11/classic"])
def test_a_new_python_that_drops_the_plugin_is_announced(host, new_conda, machine, tmp_path):
    packages = {f"python {version} 0": {} for version in ("3.12.1", "3.12.2", "3.13.0")}
    packages |= {"conda 1 0": {"depends": ["python"]}, "gpu-arch 1 0": {}, "pip 1 0": {}}
    conda, env = new_conda(host, [write_channel(tmp_path / "base", packages)]), machine("6.1")
    assert conda("create", "-n", "x", "conda", "python=3.12.1", env=env).returncode == 0

    def said(*specs):
        done = conda("install", "-n", "x", "--dry-run", *specs, env=env)
        assert done.returncode == 0, done.stderr
        return done.stderr if done.said else ""

    assert not said("python=3.13")  # this conda has no plugin to lose
    site_packages = tmp_path / "envs" / "x" / "lib" / "python3.12" / "site-packages"
    site_packages.mkdir(parents=True)
    link_project(site_packages)
    warning = said("python=3.13")
    assert "with Python 3.13.0 this conda will no longer check" in warning
    assert "python -m pip install gpu-arch" in warning
    assert not said("python=3.12.2")
    assert not said("python=3.13", "gpu-arch")  # as a conda package it moves along
