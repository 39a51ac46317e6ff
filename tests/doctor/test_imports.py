"""The doctor imports what holds CUDA code, and reports each cause of a failure once."""

import os

import pytest

from gpu_arch.judge import decision
from gpu_arch.judge.flaw import Certainty, Flaw, Strength
from gpu_arch.linking import system_libraries
from tests.doctor.environments import NEW
from tests.doctor.faults import contents
from tests.support.packages import LINUX, binary, wheel

#: As torchcodec 1.0 does, it imports without FFmpeg, and fails when it is first used.
TORCHCODEC = """
import ctypes
ffmpeg_major_version = None
class decoders:
    def AudioDecoder(source):
        try:
            ctypes.CDLL("libavutil.so.1")
        except OSError as error:
            said = str(error)
        raise RuntimeError("Could not load libtorchcodec. \\n" + "." * 999 + "\\n" + said)
"""
#: As cuequivariance does on a machine with no driver.
SWALLOWED = """
print("Error while loading libops.so: libcuda.so.1: cannot open shared object file")
import ctypes; ctypes.CDLL("libops.so")
"""
WRAPPED = """
try:
    import ctypes; ctypes.CDLL("libabsent.so.7")
except OSError as error:
    raise ImportError("see our website") from error
"""


@pytest.fixture
def install(env, tmp_path):
    """Install CUDA packages, given each one's code by its name."""

    def run(requires=(), **codes):
        wheels = []
        for name, code in codes.items():
            files = {f"{name}/__init__.py": code, f"{name}/_C.so": binary("turing_to_blackwell")}
            wheels.append(wheel(tmp_path, name, "1", files, requires, tag=LINUX))
        return env.install(*wheels)

    return run


def imports_in(said):
    found = {}
    for name, finding in said.findings.items():
        if name.endswith(".import"):
            found[name.removesuffix(".import")] = finding["status"], finding["cause"]
    return found


def test_one_process_tells_apart_how_each_companion_ends(env, install, tmp_path):
    install(
        ["torch"],
        a_chatty="import os; os.write(1, b'gpu-arch {}\\n' * 200_000)",
        b_crashes="import os, signal; os.kill(os.getpid(), signal.SIGFPE)",
        c_asks="input('Do you agree?')",
        d_exits="raise SystemExit('no licence')",
        e_for_gpus="raise RuntimeError('No CUDA GPUs are available')",
        f_wraps=WRAPPED,
        g_hangs="import time; time.sleep(600)",
        i_swallows=SWALLOWED,
        h_sound="import subprocess, sys; subprocess.run([sys.executable, '-c', 'import a_chatty'])",
    )
    starts = tmp_path / "starts"
    (env.site_packages / "torch/__init__.py").write_text(f"open({str(starts)!r}, 'a').write('.')")
    before = contents(env.folder)
    said = env.doctor("8.6", "--runtime-timeout", "1.5")
    assert imports_in(said) == {
        "torch": ("pass", None),
        "a-chatty": ("pass", None),
        "b-crashes": ("fail", None),
        "c-asks": ("not-tested", None),
        "d-exits": ("fail", None),
        "e-for-gpus": ("not-tested", None),
        "f-wraps": ("fail", None),
        "g-hangs": ("fail", None),
        "h-sound": ("pass", None),
        "i-swallows": ("not-tested", None),
    }
    assert "SIGFPE" in said.findings["b-crashes.import"]["evidence"][-1]
    assert said.findings["f-wraps.import"]["evidence"][1:] == [
        "ImportError: see our website",
        "OSError: libabsent.so.7: cannot open shared object file: No such file or directory",
    ]
    assert said.findings["g-hangs.import"]["evidence"][0] == "result: timeout"
    # Only the crash and the hang cost another import of torch.
    assert (starts.read_text(), contents(env.folder)) == ("...", before)


def test_torch_is_not_imported_for_a_package_that_does_not_need_it(env, install):
    install(apart="import sys; assert 'torch' not in sys.modules").install(f"torch=={NEW}")
    assert imports_in(env.doctor()) == {"torch": ("pass", None), "apart": ("pass", None)}
    assert imports_in(env.doctor("8.6", "--no-import")) == {}


def test_packages_that_fail_for_one_reason_are_one_problem(env, install):
    install(["torch"], one="import torch", two="import torch")
    install(base=WRAPPED)
    install(["base"], above="import base")
    (env.site_packages / "torch/__init__.py").write_text("import absent")
    assert imports_in(env.doctor()) == {
        "torch": ("fail", None),
        "one": ("not-tested", "torch.import"),
        "two": ("not-tested", "torch.import"),
        "base": ("fail", None),
        "above": ("fail", "base.import"),
    }


@pytest.mark.parametrize(("code", "status"), [(WRAPPED, "fail"), ("import absent", "warn")])
def test_a_doubt_fails_if_the_import_shows_it(install, monkeypatch, code, status):
    def doubt(releases, machine, rules):
        ops, evidence = releases.get("ops"), ("_C.so needs libabsent.so.7",)
        yield Flaw("doubt", ops, "may fail", Strength.WARN, Certainty.POSSIBLE, evidence=evidence)

    monkeypatch.setattr(decision, "KINDS", [doubt])
    said = install(ops=code).doctor()
    assert said.findings["doubt.ops"]["status"] == status
    assert imports_in(said) == {"ops": ("fail", "doubt.ops" if status == "fail" else None)}


def test_a_missing_ffmpeg_is_named_with_the_command_that_installs_it(
    install, tmp_path, monkeypatch
):
    env = install(torchcodec=TORCHCODEC)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "dnf").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    finding = env.doctor().findings["torchcodec.import"]
    assert (finding["status"], finding["action"]) == ("fail", "sudo dnf install ffmpeg-free")
    assert finding["evidence"][-1].startswith("libavutil.so.1: cannot open")

    (tmp_path / "bin" / "mamba").touch(0o755)
    (tmp_path / "conda-meta").mkdir()
    package = system_libraries.package_with("libGL.so.1")
    command = system_libraries.install_command(package, str(tmp_path))
    assert " ".join(command) == f"mamba install -p {tmp_path} -c conda-forge libgl"


def test_cupy_must_load_the_libraries_that_it_leaves_until_their_first_use(install):
    env = install(cupy="from . import cuda")
    lazily = "def __getattr__(name): raise ImportError(f'no {name}')"
    (env.site_packages / "cupy/cuda.py").write_text(lazily)
    assert env.doctor().findings["cupy.import"]["evidence"][-1] == "ImportError: no cublas"
    assert imports_in(env.doctor(None)) == {"cupy": ("pass", None)}
