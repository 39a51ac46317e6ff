"""What fits and does not load: the doctor reports it, cures it, and the real loader agrees."""

import platform
import signal
import subprocess

import pytest

from gpu_arch.judge import decision
from gpu_arch.judge.flaw import Flaw, Move, Strength
from gpu_arch.linking import preload
from tests.doctor.faults import contents, fix_command, signal_before
from tests.linking import compiled
from tests.support.packages import LINUX, wheel

FIX = ("--format", "text", "--fix", "--yes")


@pytest.fixture
def publish(env, tmp_path, monkeypatch):
    env._wheels = tmp_path / "index"
    monkeypatch.setenv("UV_FIND_LINKS", str(env._wheels))

    def write(name, version, files, requires=(), extras=()):
        wheel(env._wheels, name, version, files, requires, extras, tag=LINUX)

    version = {"torch/version.py": "cuda = None\nhip = '6.3'\n"}  # so its kernels are not judged
    write("torch", "2.7.1", compiled.torch_files(compiled.NEW) | version)
    return write


def runs(env, program):
    return subprocess.run([env.python, "-B", "-c", program], capture_output=True).returncode == 0


def test_an_extension_gets_a_release_that_loads_and_one_with_none_is_told_so(env, publish):
    for version, symbol in (("1", compiled.NEW), ("2", compiled.OLD), ("3", compiled.OLD)):
        publish("ops", version, compiled.extension_files("ops", symbol), ["torch"])
    publish("ops", "4", compiled.extension_files("ops", compiled.NEW), ["torch>=3"])
    publish("abandoned", "2", compiled.extension_files("abandoned", compiled.OLD), ["torch>=2.3"])
    publish("abandoned", "1", {"abandoned/__init__.py": ""})
    said = env.install("ops==3", "abandoned").doctor()
    assert said.findings["symbols.ops"]["status"] == said.findings["ops.import"]["status"] == "fail"
    assert said.findings["ops.import"]["cause"] == "symbols.ops"

    said = env.doctor("8.6", *FIX)
    assert (said.code, env.installed()) == (1, {"torch==2.7.1", "ops==1", "abandoned==2"})
    assert runs(env, "import ops")
    assert "no release of abandoned" in said.err
    assert "it states torch>=2.3" in said.err


@pytest.fixture
def publish_solver(publish):
    """Publish a package that links cuBLAS, whose extra for it requires a toolkit."""

    def write(toolkit):
        name, library = compiled.cublas()
        publish("nvidia-cublas-cu11", "11.11", {f"nvidia/cublas/lib/{name}": library})
        publish("nvidia-base", "1", {})
        publish("nvidia-base", "2", {})
        publish("nvidia-toolkit", "1", {}, [toolkit])
        code = "import ctypes; ctypes.CDLL(__path__[0] + '/_C.so')"
        files = {"solver/__init__.py": code, "solver/_C.so": compiled.links_cublas()}
        extra = [f"nvidia-{one}; extra == 'cuda'" for one in ("cublas-cu11", "toolkit")]
        publish("solver-gpu", "1", files, extra, ["cuda"])

    return write


@pytest.mark.parametrize(
    ("toolkit", "by_extra"),
    [("nvidia-base", {"nvidia-toolkit==1"}), ("nvidia-base==2", set()), ("nvidia-base==3", set())],
)
def test_one_run_adds_a_missing_library_and_makes_it_load(env, publish_solver, toolkit, by_extra):
    publish_solver(toolkit)
    said = env.install("solver-gpu", "nvidia-base==1").doctor()
    assert said.findings["solver-gpu.import"]["cause"] == "links.solver-gpu"

    said = env.doctor("8.6", *FIX)
    expected = {"solver-gpu==1", "nvidia-base==1", "nvidia-cublas-cu11==11.11", *by_extra}
    assert (said.code, env.installed()) == (0, expected), said
    assert "loads NVIDIA's libraries for solver" in said.out
    assert runs(env, "import solver")


def test_the_preload_file_is_written_whole_or_not_at_all(env, publish_solver, run, tmp_path):
    publish_solver("nvidia-base")
    env.install("solver-gpu[cuda]")
    (env.folder.parent / "uv.lock").touch()  # `uv sync` keeps the file, so a project gets it too
    project = {"UV_PROJECT_ENVIRONMENT": env.folder}
    before = contents(env.folder)
    last = preload.paths_in(str(env.site_packages))[-1]
    tripwire = signal_before(last, signal.SIGTERM, tmp_path)
    done = run(*fix_command(env, "8.6"), env=project | tripwire, start_new_session=True)
    assert (done.returncode, contents(env.folder)) == (130, before)
    assert run(*fix_command(env, "8.6"), env=project).returncode == 0
    assert runs(env, "import solver")


def test_any_kind_of_flaw_is_reported_and_cured_with_what_it_would_break(env, publish, monkeypatch):
    def too_new(releases, machine, rules):
        base = releases.get("base")
        if base.version == "2":
            yield Flaw("novel", base, "is too new", Strength.PREFER, moves=(Move(base, "<2"),))

    monkeypatch.setattr(decision, "KINDS", [*decision.KINDS, too_new])
    for version in "12":
        publish("base", version, {"base.py": ""})
        publish("user", version, {"user.py": ""}, [f"base>={version}"])
    said = env.install("user").doctor()
    assert (said.code, said.findings["novel.base"]["summary"]) == (1, "base 2 is too new")

    before = contents(env.folder)
    with monkeypatch.context() as accepting:
        accepting.setenv("GPU_ARCH_ACCEPT", "kernels.other, novel.base")
        said = env.doctor("8.6", *FIX)
        assert (said.code, contents(env.folder)) == (0, before)
        assert "accepted: base 2 is too new" in said.out
        accepting.setenv("GPU_ARCH_ACCEPT", "base")
        assert "is not a finding's id" in env.doctor().err
    assert (env.doctor("8.6", *FIX).code, env.installed()) == (0, {"base==1", "user==1"})


def test_runtime_imports_what_requires_torch_even_with_no_gpu(env, publish, driver, monkeypatch):
    for name, value in driver("").items():
        monkeypatch.setenv(name, value)
    for name, code in {
        "sound": "import torch",
        "too-new": "from torch import later_feature",
        "for-gpus": "raise ImportError('libcuda.so.1: cannot open shared object file')",
    }.items():
        files = {f"{name[-3:]}/__init__.py": code, "tests/__init__.py": "raise SystemExit"}
        publish(name, "1", files, ["torch"])
    publish("unrelated", "1", {"unrelated.py": "raise SystemExit"})
    findings = (
        env.install("sound", "too-new", "for-gpus", "unrelated").doctor(None, "--runtime").findings
    )
    assert {name: one["status"] for name, one in findings.items() if name.endswith(".import")} == {
        "torch.import": "pass",
        "sound.import": "pass",
        "too-new.import": "fail",
        "for-gpus.import": "not-tested",
    }
    assert "later_feature" in findings["too-new.import"]["evidence"][-1]


def test_under_wsl_no_driver_is_advised_for_linux(env, driver, monkeypatch):
    for name, value in driver("8.6", cuda=999).items():
        monkeypatch.setenv(name, value)
    assert "reinstall the driver" in env.doctor(None).findings["driver.library"]["action"]
    monkeypatch.setattr(platform, "release", lambda: "6.6.87.2-microsoft-standard-WSL2")
    assert "belongs to Windows" in env.doctor(None).findings["driver.library"]["action"]
