"""pip builds a small extension with real compilers: nvcc 13 is the machine's, and 12.6 is ours."""

import os
import shutil

import pytest

from gpu_arch.base.settings import load_settings
from gpu_arch.catalog.store import Catalog
from gpu_arch.context import Context
from gpu_arch.toolkit.building import SourceBuild
from tests.linking import compiled
from tests.pip_hook.sources import source_release
from tests.support.ecosystem import NEW, OLD, cuda_packages
from tests.support.hosts import Venv
from tests.support.packages import LINUX, binary, pack, torch_wheel, wheel

V100 = {"GPU_ARCH_OVERRIDE": "7.0", "GPU_ARCH_DRIVER": "12.6"}
#: It finds its compiler and its GPUs as torch's own builder does.
SETUP = """
import os, shutil, subprocess, zipfile
import torch

def get_requires_for_build_wheel(config_settings=None):
    return []

def build_wheel(folder, config_settings=None, metadata_directory=None):
    home = os.environ.get("CUDA_HOME")
    nvcc = os.path.join(home, "bin", "nvcc") if home else "nvcc"
    arch = os.environ["TORCH_CUDA_ARCH_LIST"].replace(".", "")
    command = [nvcc, f"-arch=sm_{arch}", "-shared", "-Xcompiler=-fPIC", "-cudart=none"]
    if subprocess.call([*command, "-o", "op.so", "op.cu"]):
        raise SystemExit(1)
    with zipfile.ZipFile(shutil.copy(WHEEL, folder), "a") as built:
        built.write("op.so")
    return WHEEL

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    zipfile.ZipFile(WHEEL).extractall(folder)
    return "op-1.dist-info"
"""


@pytest.fixture
def extension(tmp_path):
    """Its `pyproject.toml` does not ask for the torch that it imports."""
    folder = tmp_path / "op-1"
    empty = wheel(folder, "op", "1", tag=LINUX)
    (folder / "setup.py").write_text(f"WHEEL = {empty.name!r}\n{SETUP}")
    (folder / "op.cu").write_text("__global__ void twice(float *x) { *x *= 2; }\n")
    system = "requires = []\nbuild-backend = 'setup'\nbackend-path = ['.']\n"
    (folder / "pyproject.toml").write_text(f"[build-system]\n{system}")
    return folder


@pytest.fixture
def venv(request, tmp_path, gpu_arch):
    made = Venv(tmp_path / "venv", pip=getattr(request, "param", "pip"), with_project=False)
    gpu_arch("enable", "--python", made.python).check_returncode()
    return made


@pytest.fixture
def pip(venv, run):
    return lambda *words, env=V100: run(venv.python, "-m", "pip", *words, env=env)


def put_in(venv, *wheels):
    for path in wheels:
        shutil.unpack_archive(path, venv.site_packages, "zip")


def last_lines(done, count):
    return done.stderr.splitlines()[-count:]


def test_each_failure_gives_the_next_step(extension, venv, pip, tmp_path):
    cause, cure = last_lines(pip("install", extension), 2)
    assert ("it imports torch" in cause, cure.endswith("pip install torch")) == (True, True)

    put_in(venv, torch_wheel(tmp_path, "2.7.1", OLD, "12.6"))
    failed = pip("install", extension)
    cause, cure = last_lines(failed, 2)
    assert (failed.returncode, "nvcc 13.0" in cause, "for GPU 7.0" in cause) == (1, True, True)
    assert cure.endswith("gpu-arch toolkit --install --gpu 7.0 --driver 12.6")


@pytest.fixture
def optional(extension):
    """Like torch-scatter, it compiles its CUDA code only when it is forced to."""
    setup = extension / "setup.py"
    skip = '    if os.getenv("FORCE_CUDA") != "1":\n'
    skip += "        return os.path.basename(shutil.copy(WHEEL, folder))\n"
    setup.write_text(setup.read_text().replace("    home =", skip + "    home ="))
    return extension


@pytest.mark.parametrize("venv", ["pip==23.2"], indirect=True)
def test_a_build_ends_in_cuda_or_the_user_is_told(optional, venv, pip, gpu_arch, request, tmp_path):
    put_in(venv, torch_wheel(tmp_path, "2.7.1", OLD, "12.6"))
    done = pip("install", optional)
    _, before, after = done.said
    assert (done.returncode, "CUDA code of op cannot be built" in before) == (0, True)
    assert "op has CUDA sources, but was built with no GPU code" in after
    assert done.stderr.count("gpu-arch toolkit --install --gpu 7.0") == 2

    request.getfixturevalue("fetched")
    again = ["install", optional, *done.stderr.rpartition("again, with ")[2].split()]
    retried, note = pip(*again).said
    assert "building again with torch==2.7.1" in retried
    assert ("compiled with nvcc 12.6" in note, "FORCE_CUDA" in note) == (True, True)
    assert "sm_70" in gpu_arch("scan", venv.site_packages / "op.so").stdout

    # Plain pip would build this one.
    (optional / "op.cu").write_text("#error\n")
    done = pip(*again)
    assert (done.returncode, "with no GPU code" in done.said[-1]) == (0, True), done.stderr


def test_a_cuda_example_is_no_reason_for_a_warning(optional, venv, pip, tmp_path):
    put_in(venv, torch_wheel(tmp_path, "2.7.1", OLD, "12.6"))
    (optional / "examples").mkdir()
    (optional / "op.cu").rename(optional / "examples" / "op.cu")
    done = pip("install", optional)
    assert (done.returncode, "warning" in " ".join(done.said)) == (0, False), done.stderr


def test_a_cached_wheel_that_lacked_a_compiler_is_built_again(
    optional, venv, pip, gpu_arch, monkeypatch, request, tmp_path
):
    put_in(venv, torch_wheel(tmp_path, "2.7.1", OLD, "12.6"))
    pack(optional, tmp_path / "sdists")
    monkeypatch.delenv("PIP_NO_CACHE_DIR")
    monkeypatch.setenv("PIP_CACHE_DIR", str(tmp_path / "cache"))
    line = ["install", "op", "-f", tmp_path / "sdists", "--force-reinstall"]
    first = pip(*line)
    assert first.returncode == 0, first.stderr
    cached = pip(*line)
    assert ("Building wheel" in cached.stdout, "no GPU code" in cached.stderr) == (False, True)

    request.getfixturevalue("fetched")
    pip(*line).check_returncode()
    assert "sm_70" in gpu_arch("scan", venv.site_packages / "op.so").stdout
    assert "Building wheel" not in pip(*line).stdout


def test_pips_report_of_a_failure_that_we_cure_is_left_out(optional, venv, pip, tmp_path):
    setup = optional / "setup.py"
    setup.write_text(setup.read_text().replace("import torch\n", "", 1))
    setup.write_text(
        setup.read_text().replace("    if os.getenv", "    import torch\n    if os.getenv")
    )
    put_in(venv, torch_wheel(tmp_path, "2.7.1", OLD, "12.6"))
    done = pip("install", optional)
    assert (done.returncode, "No module named" in done.stdout + done.stderr) == (0, False)


def test_a_build_that_imports_torch_gets_the_one_that_is_coming(
    optional, venv, pip, use_index, tmp_path
):
    put_in(venv, torch_wheel(tmp_path, "2.6.0", OLD, "12.6"))
    torch_wheel(tmp_path / "index", "2.7.1", OLD, "12.6")
    use_index(tmp_path / "index")
    done = pip("install", optional, "torch>2.6")
    assert (done.returncode, "again with torch==2.7.1" in done.said[0]) == (0, True), done.stderr
    assert "as torch 2.7.1 is" in done.stderr


def build_of(source, folders=(), **variables):
    context = Context.create(load_settings(), catalog=Catalog())
    return SourceBuild(context, str(source), folders, os.environ | variables, is_isolated=False)


def test_the_users_variables_stand_with_a_warning(extension, fetched, monkeypatch):
    for name, value in V100.items():
        monkeypatch.setenv(name, value)
    machines_own = os.path.dirname(os.environ["PATH"].split(os.pathsep)[0])
    build = build_of(extension, CUDA_HOME=machines_own, TORCH_CUDA_ARCH_LIST="8.6")
    assert not {"CUDA_HOME", "CUDACXX", "PATH", "TORCH_CUDA_ARCH_LIST"} & set(build.variables)
    said = "\n".join(build.warnings_before("op") + build.messages)
    assert "which CUDA_HOME names, cannot compile for GPU 7.0" in said
    assert "TORCH_CUDA_ARCH_LIST=8.6 builds no code for" in said
    assert build.has_compiled("nvcc -O2 -c op.cu", None)
    assert not build.has_compiled("gcc -c op.c\ncopying op.cu", None)
    assert build.remarks_on_failure("op.c:1: error: expected ';'") == []


def test_cuda_is_forced_only_on_a_build_that_can_take_it(
    optional, fetched, with_torch, monkeypatch
):
    for name, value in V100.items():
        monkeypatch.setenv(name, value)
    folders = [str(with_torch("12.6").site_packages)]
    assert build_of(optional, folders).variables["FORCE_CUDA"] == "1"
    assert "FORCE_CUDA" not in build_of(optional, folders, FORCE_CUDA="0").variables
    assert "FORCE_CUDA" not in build_of(optional, [str(with_torch(None).site_packages)]).variables


def test_cmake_and_torch_are_each_judged_by_the_variables_that_they_read(
    extension, fetched, with_torch, monkeypatch
):
    for name, value in V100.items():
        monkeypatch.setenv(name, value)
    folders = [str(with_torch("12.6").site_packages)]
    build = build_of(extension, folders, CUDACXX="nvcc")
    assert (build.variables["CUDA_HOME"], "CUDACXX" in build.variables) == (str(fetched), False)

    (extension / "setup.py").unlink()
    (extension / "CMakeLists.txt").touch()
    nvcc = str(fetched / "bin" / "nvcc")
    assert build_of(extension, CUDA_HOME=str(fetched)).variables["CUDACXX"] == nvcc
    assert build_of(extension, CUDACXX=f"{nvcc} -O2").warnings_before("op") == []
    assert "which CUDACXX names" in build_of(extension, CUDACXX="nvcc").warnings_before("op")[0]


def test_what_works_today_keeps_its_compiler(extension, fetched, with_torch, monkeypatch):
    assert build_of(extension).variables == {}  # there is no GPU
    monkeypatch.setenv("GPU_ARCH_OVERRIDE", "8.6")
    monkeypatch.setenv("GPU_ARCH_DRIVER", "13.0")
    folders = [str(with_torch("12.6").site_packages)]
    assert build_of(extension, folders).variables["CUDA_HOME"] == str(fetched)
    (extension / "setup.py").write_text("install_requires = ['torch']\n")
    assert "CUDA_HOME" not in build_of(extension, folders).variables


@pytest.mark.parametrize("is_installed", [True, False])
def test_an_isolated_build_gets_the_torch_that_will_be_there(
    is_installed, venv, pip, use_index, tmp_path
):
    folder = tmp_path / "index"
    older, _ = (torch_wheel(folder, version, OLD) for version in ("2.6.0", "2.7.1"))
    source_release(tmp_path, "op", "1", ["torch>=2"])
    use_index(folder)
    if is_installed:
        put_in(venv, older)
    done = pip("install", "-v", tmp_path / "op-1.tar.gz", *([] if is_installed else ["torch<2.7"]))
    assert "Successfully installed torch-2.6.0" in done.stdout + done.stderr
    assert "torch-2.7.1" not in done.stdout + done.stderr
    assert cuda_packages(tmp_path / "venv") == "op==1 torch==2.6.0"


def test_a_cached_wheel_for_another_gpu_or_torch_is_built_again(
    venv, pip, use_index, tmp_path, monkeypatch
):
    folder = tmp_path / "index"
    source_release(folder, "gpu", "1", files={"gpu/_C.so": binary(NEW)})
    source_release(folder, "abi", "1", files=compiled.extension_files("abi", compiled.OLD))
    use_index(folder)
    monkeypatch.delenv("PIP_NO_CACHE_DIR")
    monkeypatch.setenv("PIP_CACHE_DIR", str(tmp_path / "cache"))

    def built(gpu, symbol):
        compiled.install(venv.site_packages, "torch", "2.7.1", compiled.torch_files(symbol))
        env = {"GPU_ARCH_OVERRIDE": gpu, "GPU_ARCH_DRIVER": "13.0"}
        done = pip("install", "--no-build-isolation", "--force-reinstall", "gpu", "abi", env=env)
        return done.stdout.count("Created wheel"), done.said

    assert built("8.6", compiled.OLD) == (2, [])
    assert built("9.0", compiled.OLD) == (0, [])
    count, (for_gpu, for_torch, *_) = built("7.0", compiled.NEW)
    assert (count, "needs a newer GPU" in for_gpu) == (2, True)
    assert for_torch.endswith("does not load beside torch 2.7.1")
