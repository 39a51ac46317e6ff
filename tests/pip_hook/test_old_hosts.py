"""The pips of RHEL 9 and Ubuntu 22.04, on Pythons that gpu-arch itself does not run on."""

import pytest

from pip_gpu_arch.setting_up import hook_files, steps
from tests.support.ecosystem import NEW
from tests.support.hosts import conda_prefix
from tests.support.packages import cuda_wheel, cudnn_wheel


def python_of(version):
    return conda_prefix(f"python-{version}", f"python={version}") / "bin" / "python"


@pytest.mark.parametrize(("python", "pip"), [("3.8", "21.3.1"), ("3.9", "22.0.2")])
def test_they_are_filtered(index, new_environment, gpu_arch, driver, serve, tmp_path, python, pip):
    venv = new_environment(python=python_of(python), pip=f"pip=={pip}", with_project=False)
    venv.pip("install", "--no-deps", "torch").check_returncode()
    gpu_arch("enable", "--python", venv.python).check_returncode()
    pascal = driver("6.1")

    extension = cuda_wheel(tmp_path, "extension", "1", NEW)
    done = venv.pip("install", "torch", "detector", extension, env=pascal)
    assert {"torch==2.7.1", "torchvision==0.22.1", "detector==1"} < venv.installed(), done.stderr
    for text in (
        "the installed torch 2.16.0",
        "detector is held back",
        "extension 1 will",
    ):
        assert text in done.stderr

    # No catalog lists this one, so it is read through pip's session.
    cudnn_wheel(tmp_path / "newer", "90.1", "with_strays")
    request = ("nvidia-cudnn-cu12>=90", "--extra-index-url", serve(tmp_path / "newer").index_url)
    refused = venv.pip("install", *request, env=pascal)
    assert (refused.returncode, "This fits: pip install" in refused.stderr) == (1, True)


@pytest.mark.parametrize(
    ("python", "pip", "remedy"),
    [("3.6", "21.3.1", "use `gpu-arch constraints`"), ("3.8", "21.2.4", "--upgrade pip")],
)
def test_below_them_one_line_says_what_to_use(index, new_environment, driver, python, pip, remedy):
    venv = new_environment(python=python_of(python), pip=f"pip=={pip}", with_project=False)
    steps.write_all(hook_files.enable_steps(str(venv.site_packages), (3, 6)))
    (line,) = venv.pip("install", "--no-deps", "torch", env=driver("6.1")).said
    assert (remedy in line, venv.installed()) == (True, {"torch==2.16.0"})
