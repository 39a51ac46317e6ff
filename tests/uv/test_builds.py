"""uv builds a small extension with real compilers: nvcc 13 is the machine's, and 12.6 is ours."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.pip_hook.sources import source_release
from tests.support.ecosystem import NEW, OLD
from tests.support.packages import pack, torch_wheel
from tests.support.toolkits import data_folder_with_nvcc_12, nvcc_13
from tests.toolkit.test_builds import V100, extension, optional  # noqa: F401

LOCAL = "--no-index -f links"
#: A build that tells what it was given.
TELLS = """
import importlib.metadata, os
with open(os.environ["TOLD"], "a") as file:
    print(importlib.metadata.version("torch"), file=file)
"""
#: As torch's own builder does, it refuses a compiler of another major.
CHECKS = """
import os
if "12.6" not in os.environ.get("CUDA_HOME", ""):
    raise SystemExit(f"{__file__}: the CUDA version mismatches")
"""


@pytest.fixture
def steered(uv, gpu_arch, monkeypatch, tmp_path):
    for name in list(os.environ):
        if "CUDA" in name or name in ("CC", "CXX", "CPATH", "NVCC_CCBIN"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{nvcc_13()}/bin:{os.environ['PATH']}")
    uv("venv", "--python", sys.executable).check_returncode()
    torch_wheel(tmp_path / "links", "2.7.1", OLD, "12.6")
    return lambda line, env=V100: gpu_arch("uv", *shlex.split(line), env=env)


def fetch_toolkit(monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(data_folder_with_nvcc_12()))


def site_packages(tmp_path):
    return next(tmp_path.glob(".venv/lib/*/site-packages"))


def sdist_that_runs(code, name, build_requires, tmp_path):
    source_release(tmp_path, name, "1", build_requires)
    shutil.unpack_archive(tmp_path / f"{name}-1.tar.gz", tmp_path)
    backend = tmp_path / f"{name}-1" / "backend.py"
    backend.write_text(code + backend.read_text())
    pack(backend.parent, tmp_path / "links")


def test_each_failure_gives_the_next_step(steered, extension, uv, tmp_path):  # noqa: F811
    setup = extension / "setup.py"
    setup.write_text(f"import sys; sys.tracebacklimit = 0\n{setup.read_text()}")
    pack(extension, tmp_path / "links")
    line = f"pip install {LOCAL} op"
    cure = steered(f"{line} torch<9 --no-deps").stderr.splitlines()[-1]
    assert ("First run: gpu-arch uv pip install" in cure, "torch<9" in cure) == (True, True)

    uv("pip", "install", *LOCAL.split(), "torch").check_returncode()
    failed = steered(line)
    cause, cure = failed.stderr.splitlines()[-2:]
    assert (failed.returncode, "Unsupported gpu architecture" in failed.stderr) == (1, True)
    assert ("nvcc 13.0" in cause, "for GPU 7.0" in cause) == (True, True)
    assert cure.endswith("gpu-arch toolkit --install --gpu 7.0 --driver 12.6")


def test_a_build_ends_in_cuda_or_the_user_is_told(
    steered,
    optional,  # noqa: F811
    uv,
    gpu_arch,
    serve,
    tmp_path,
    monkeypatch,
):
    pack(optional, tmp_path / "links")
    monkeypatch.setenv("UV_DEFAULT_INDEX", serve(tmp_path / "links").index_url)
    uv("pip", "install", "torch").check_returncode()
    done = steered("pip install op")
    _, before, after = done.said
    assert (done.returncode, "CUDA code of op cannot be built" in before) == (0, True)
    assert "op has CUDA sources, but was built with no GPU code" in after

    fetch_toolkit(monkeypatch)
    uv("pip", "uninstall", "op")
    assert "That wheel came from the cache" in steered("pip install op --offline").stderr
    options = done.stderr.rpartition("again, with ")[2]
    note = steered(f"pip install op {options}").said[-1]
    assert ("compiled with nvcc 12.6" in note, "FORCE_CUDA" in note) == (True, True)
    assert "sm_70" in gpu_arch("scan", site_packages(tmp_path) / "op.so").stdout

    # Plain uv would build this one, if it required torch.
    (optional / "op.cu").write_text("#error\n")
    done = steered(f"pip install {optional} {options}")
    assert (done.returncode, "with no GPU code" in done.said[-1]) == (0, True), done.stderr


def test_a_torch_in_the_same_command_is_there_for_the_build(
    steered,
    optional,  # noqa: F811
    gpu_arch,
    tmp_path,
    monkeypatch,
):
    fetch_toolkit(monkeypatch)
    pack(optional, tmp_path / "links")
    done = steered(f"pip install {LOCAL} op torch<9")
    assert done.returncode == 0, done.stderr
    assert "sm_70" in gpu_arch("scan", site_packages(tmp_path) / "op.so").stdout


def test_a_project_lends_its_torch_to_a_build(steered, optional, uv, tmp_path, monkeypatch):  # noqa: F811
    fetch_toolkit(monkeypatch)
    pack(optional, tmp_path / "links")
    project = "[project]\nname = 'app'\nversion = '1'\ndependencies = ['torch']\n"
    (tmp_path / "pyproject.toml").write_text(project)
    uv("sync", *LOCAL.split()).check_returncode()
    done = steered(f"add {LOCAL} op")
    assert (done.returncode, (site_packages(tmp_path) / "op.so").exists()) == (0, True), done.stderr


def test_uv_run_builds_what_is_locked_and_keeps_the_variables_from_the_program(
    steered, uv, tmp_path, monkeypatch
):
    fetch_toolkit(monkeypatch)
    sdist_that_runs("", "op", [], tmp_path)
    project = "[project]\nname = 'app'\nversion = '1'\ndependencies = ['op']\n"
    (tmp_path / "pyproject.toml").write_text(project)
    uv("lock", *LOCAL.split(), "--no-cache").check_returncode()
    backend = tmp_path / "op-1" / "backend.py"
    backend.write_text(CHECKS + backend.read_text())
    pack(backend.parent, tmp_path / "links")

    program = "import op, os; print([name for name in os.environ if 'CUDA' in name])"
    done = steered(f'run --frozen python -c "{program}"')
    # It has compiled no CUDA, so nothing is said.
    assert (done.returncode, done.stdout, done.said) == (0, "[]\n", []), done.stderr

    sdist_that_runs(CHECKS, "added", [], tmp_path)
    (tmp_path / "pyproject.toml").write_text(project.replace("'op'", ""))
    done = steered(f"add {LOCAL} added")
    assert (done.returncode, "+ added==1" in done.stderr) == (0, True), done.stderr


@pytest.mark.parametrize(("needed", "told"), [("torch", {"2.6.0"}), ("torch>2.6", {"2.7.1"})])
def test_an_isolated_build_gets_the_environments_torch_where_it_allows_that(
    needed, told, steered, uv, tmp_path
):
    torch_wheel(tmp_path / "links", "2.6.0", OLD, "12.6")
    sdist_that_runs(TELLS, "op", [needed], tmp_path)
    uv("pip", "install", *LOCAL.split(), "torch==2.6.0").check_returncode()
    done = steered(f"pip install {LOCAL} op", V100 | {"TOLD": str(tmp_path / "told")})
    assert (done.returncode, "error" in done.stderr) == (0, False), done.stderr
    assert set((tmp_path / "told").read_text().split()) == told


def test_an_isolated_build_gets_the_torch_that_is_coming(steered, tmp_path):
    torch_wheel(tmp_path / "links", "2.6.0", OLD, "12.6")
    sdist_that_runs(TELLS, "op", ["torch"], tmp_path)
    done = steered(f"pip install {LOCAL} op torch<2.7", V100 | {"TOLD": str(tmp_path / "told")})
    assert (done.returncode, (tmp_path / "told").read_text().split()[-1]) == (0, "2.6.0")


def test_only_a_build_that_runs_torch_is_held_to_its_cuda(steered, uv, tmp_path, monkeypatch):
    fetch_toolkit(monkeypatch)
    links = tmp_path / "links"
    torch = torch_wheel(links, "2.7.1", OLD, "12.6", files={"torch/builder.py": CHECKS})
    uv("pip", "install", torch).check_returncode()
    sdist_that_runs("import os; assert 'CUDA_HOME' not in os.environ\n", "plain", [], tmp_path)
    sdist_that_runs("import torch.builder\n", "op", ["torch"], tmp_path)
    (tmp_path / "own.txt").write_text("torch==2.7.1\n")
    ampere = {"GPU_ARCH_OVERRIDE": "8.6", "GPU_ARCH_DRIVER": "13.0"}
    assert steered(f"pip install {LOCAL} plain", ampere).returncode == 0
    done = steered(f"pip install {LOCAL} -b own.txt op", ampere)
    assert done.returncode == 0, done.stderr


#: A build whose kernels are those of the file that a variable names.
COMPILES = """
import os, zipfile
with zipfile.ZipFile("op-1-py3-none-any.whl") as old:
    files = {name: old.read(name) for name in old.namelist()}
files["op-1.dist-info/WHEEL"] = files["op-1.dist-info/WHEEL"].replace(b"any", b"linux_x86_64")
files["op.so"] = open(os.environ["KERNELS"], "rb").read()
with zipfile.ZipFile("op-1-py3-none-linux_x86_64.whl", "w") as new:
    for name, content in files.items():
        new.writestr(name, content)
WHEEL = new.filename
"""


@pytest.mark.parametrize("line", ["pip install op", "run true"])
def test_a_cached_wheel_for_another_gpu_is_built_again(
    steered, uv, gpu_arch, serve, monkeypatch, tmp_path, line
):
    source_release(tmp_path, "op", "1", files={"op.so": ""})
    shutil.unpack_archive(tmp_path / "op-1.tar.gz", tmp_path)
    with open(tmp_path / "op-1" / "backend.py", "a") as backend:
        backend.write(COMPILES)
    pack(tmp_path / "op-1", tmp_path / "links")
    (tmp_path / "pyproject.toml").write_text(
        "[project]\nname = 'app'\nversion = '1'\ndependencies = ['op']\n"
    )
    monkeypatch.setenv("UV_DEFAULT_INDEX", serve(tmp_path / "links").index_url)
    binaries = Path(__file__).parent.parent / "binaries"
    elsewhere = ["pip", "install", "op", "--target", "elsewhere"]
    uv(*elsewhere, env={"KERNELS": binaries / f"{NEW}.so"}).check_returncode()

    done = steered(line, V100 | {"KERNELS": binaries / f"{OLD}.so"})
    assert (done.returncode, "warning" in " ".join(done.said)) == (0, False), done.stderr
    assert "sm_70" in gpu_arch("scan", site_packages(tmp_path) / "op.so").stdout
