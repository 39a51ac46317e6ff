"""What an install has brought is looked over, rule or no rule."""

import pytest

from tests.linking import compiled
from tests.pip_hook.sources import source_release
from tests.support.ecosystem import NEW, OLD
from tests.support.packages import LINUX, binary, cuda_wheel, torch_wheel, wheel


@pytest.mark.parametrize(("gpu", "warned"), [("6.1", True), ("8.6", False), ("", False)])
def test_a_misfit_without_a_rule_is_installed_with_a_warning(
    gpu, warned, any_venv, driver, tmp_path
):
    done = any_venv.install(cuda_wheel(tmp_path, "extension", "1", NEW), env=driver(gpu))
    assert (done.returncode, any_venv.installed()) == (0, {"extension==1"})
    assert ["extension 1 will not run" in line for line in done.said] == [True] * warned


@pytest.mark.parametrize("option", ["--target", "--prefix", "--root"])
def test_it_is_found_wherever_pip_puts_it(option, venv, driver, tmp_path):
    path = cuda_wheel(tmp_path, "extension", "1", NEW)
    done = venv.install(option, tmp_path / "elsewhere", path, env=driver("6.1"))
    assert "extension 1 will not run" in done.stderr


def test_a_wheel_that_was_just_built_is_judged(use_index, venv, driver, tmp_path):
    source_release(tmp_path, "extension", "1", files={"extension_cuda.so": binary(OLD)})
    use_index(tmp_path)
    assert "extension 1 will not run" in venv.install("extension", env=driver("12.0")).stderr


@pytest.mark.parametrize(("provided", "warned"), [("12", True), (None, False)])
def test_a_link_to_a_runtime_of_another_major_is_a_warning(
    provided, warned, venv, driver, tmp_path
):
    runtime = f"nvidia-cuda-runtime-cu{provided}"
    if provided:
        files = {f"nvidia/lib/libcudart.so.{provided}": binary("cpu")}
        venv.pip("install", wheel(tmp_path, runtime, provided, files, tag=LINUX))
    requires = [f'{runtime}; extra == "cuda"']
    extension = cuda_wheel(tmp_path, "extension", "1", NEW, 11, requires, ["cuda"])
    done = venv.install(extension, env=driver("8.6"))
    assert done.stderr.count("extension 1 links libcudart.so.11") == warned


def test_an_extension_that_was_there_is_looked_at_when_torch_moves(venv, driver, tmp_path):
    def torch(version, symbol):
        return torch_wheel(tmp_path, version, NEW, files=compiled.torch_files(symbol))

    files = compiled.extension_files("ext", compiled.OLD)
    extension = wheel(tmp_path, "ext", "1", files, ["torch"], tag=LINUX)
    assert not venv.install(torch("2.3.1", compiled.OLD), extension, env=driver("8.6")).said
    (line,) = venv.install(torch("2.7.1", compiled.NEW), env=driver("8.6")).said
    assert "ext 1 is built for another torch: beside torch 2.7.1" in line
    assert compiled.OLD in compiled.really(venv.site_packages, "import ext")


def test_an_overwritten_build_is_restored_in_a_prefix_too(venv, use_index, driver, tmp_path):
    where = ["--prefix", tmp_path / "prefix"]
    for name, kernels in ("twin-gpu", NEW), ("twin", "cpu"):
        wheel(tmp_path, name, "1", {"twin/state.so": binary(kernels)}, tag=LINUX)
    use_index(tmp_path)
    venv.pip("install", *where, "twin-gpu", env={"GPU_ARCH_MODE": "off"})
    # pip does not see what a prefix holds, so there it takes new CUDA code to start the check.
    venv.install(*where, cuda_wheel(tmp_path, "extension", "1", NEW), "twin", env=driver("8.6"))
    (library,) = (tmp_path / "prefix").rglob("twin/state.so")
    assert (library.read_bytes(), venv.installed()) == (binary(NEW), set())


def test_ignored_projects_dry_runs_and_the_mode_off_get_no_word(venv, driver, tmp_path):
    extension = cuda_wheel(tmp_path, "extension", "1", NEW)
    pascal = driver("6.1")
    assert not venv.install(cuda_wheel(tmp_path, "nvidia-nccl-cu12", "2", NEW), env=pascal).said
    assert not venv.install("--dry-run", extension, env=pascal).said
    assert not venv.install(extension, env=pascal | {"GPU_ARCH_MODE": "off"}).said
