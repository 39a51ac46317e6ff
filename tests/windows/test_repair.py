"""The doctor and `fix`."""

import subprocess
from pathlib import Path

from tests.support.packages import wheel
from tests.windows.packages import NEW, OLD, WINDOWS, torch_wheel

LINKED = Path(__file__).parent.parent / "linking" / "windows"


def files_in(folder):
    paths = [path for path in folder.rglob("*") if "__pycache__" not in path.parts]
    return {path: path.is_file() and path.read_bytes() for path in paths}


def test_what_pip_installed_is_repaired_with_its_programs(pip_venv):
    pip_venv("pip install torch", GPU_ARCH_MODE="off")
    assert pip_venv.torch == NEW
    pip_venv("gpu-arch doctor --fix --yes")
    assert pip_venv("torchrun").stdout == f"torchrun of {OLD}\n"
    assert not list(pip_venv.site_packages.glob(".gpu-arch*"))


def test_the_command_that_the_doctor_prints_runs_in_cmd(pip_venv):
    pip_venv("uv pip install torch")
    (record,) = pip_venv.site_packages.glob("torch-*.dist-info")
    (record / "INSTALLER").write_text("pip")
    pip_venv(pip_venv.doctor(code=1)["kernels.torch"]["action"])
    assert pip_venv.torch == OLD


def test_a_repair_is_refused_while_a_program_has_torch_loaded(uv_venv):
    uv_venv("uv pip install torch")
    before = files_in(uv_venv.folder)
    # Windows does not let a DLL be deleted while it is loaded, as by a notebook's kernel.
    kernel = [uv_venv.python, "-c", "import torch; print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(kernel, env=uv_venv.user.environment(), **pipes) as program:
        program.stdout.readline()
        refused = uv_venv("gpu-arch doctor --fix --yes", code=2)
        program.communicate(b"\n")
    assert files_in(uv_venv.folder) == before
    assert "torch_cuda.dll" in refused.stderr

    uv_venv("gpu-arch doctor --fix --yes")
    assert uv_venv("torchrun").stdout == f"torchrun of {OLD}\n"


def test_cuda_11s_runtime_is_missed_even_if_it_is_on_the_path(uv_venv, tmp_path):
    torch_wheel(tmp_path, OLD, "old", {"torch/lib/c10.dll": (LINKED / "c10.dll").read_bytes()})
    files = {"ext/_C.pyd": (LINKED / "extension.pyd").read_bytes()}
    wheel(tmp_path, "ext", "1", files, ["torch"], tag=WINDOWS)
    uv_venv(f'uv pip install --no-index --find-links "{tmp_path}" ext')
    extension = uv_venv.site_packages / "ext/_C.pyd"
    load = f"python -c \"import ctypes, torch; ctypes.CDLL(r'{extension}')\" 2>nul"

    uv_venv(load, code=1)
    assert "cudart64_110.dll" in uv_venv.doctor()["links.ext"]["summary"]

    with_runtime = [uv_venv.python.parent, LINKED]
    uv_venv(load, path=with_runtime, code=1)
    assert "links.ext" in uv_venv.doctor(path=with_runtime)


def test_fix_keeps_a_file_as_powershell_saved_it_and_uv_then_installs_a_fit(uv_venv, project):
    file = project / "requirements.txt"
    file.write_text(f"# caf\xe9\ntorch=={NEW}\n", encoding="utf-16")
    uv_venv("gpu-arch check -r requirements.txt", code=1)
    uv_venv("gpu-arch fix requirements.txt --write")
    saved = file.read_bytes().decode("utf-16")
    assert saved.startswith("# caf\xe9\r\n")
    assert saved.count("\n") == saved.count("\r\n")
    uv_venv("uv pip install -r requirements.txt")
    assert uv_venv.torch == OLD
