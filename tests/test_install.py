"""The project as users get it: built, and installed into a clean environment elsewhere."""

import subprocess
import sys

import pytest

from tests.support.hosts import REAL_ENVIRONMENT, ROOT, conda_prefix, pip_folder
from tests.support.packages import cudnn_wheel


def call(*command, **options):
    subprocess.run(command, check=True, env=REAL_ENVIRONMENT, **options)


def from_wheel(folder):
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


def from_sdist(folder):
    call(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", folder, cwd=ROOT)
    return next(folder.glob("*.tar.gz"))


@pytest.mark.parametrize(
    ("source", "python"), [(from_wheel, "python=3.10"), (from_sdist, "python")]
)
def test_the_main_job_runs_with_the_shipped_catalog(
    tmp_path, run, use_index, driver, source, python
):
    base = conda_prefix(python.replace("=", "-"), python) / "bin" / "python"
    call(base, "-m", "venv", "--without-pip", tmp_path / "venv")
    (site_packages,) = (tmp_path / "venv" / "lib").glob("python3.*/site-packages")
    (site_packages / "pip.pth").write_text(f"{pip_folder('pip')}\n")
    scripts = tmp_path / "venv" / "bin"
    call(
        scripts / "python",
        "-m",
        "pip",
        "install",
        "-q",
        "--no-compile",
        source(tmp_path),
        cwd=tmp_path,
    )
    assert (site_packages / "gpu_arch" / "py.typed").exists()

    cudnn_wheel(tmp_path / "index", "9.10.2.21", "maxwell_to_blackwell")
    use_index(cudnn_wheel(tmp_path / "index", "9.11.0.98", "with_strays").parent)
    options = {"env": driver("6.1"), "cwd": tmp_path}
    assert run(scripts / "gpu-arch", "--help", **options).returncode == 0
    assert (
        run(scripts / "gpu-arch", "check", "--offline", "torch==2.8.0", **options).returncode == 1
    )
    run(scripts / "gpu-arch", "enable", **options)
    done = run(scripts / "python", "-m", "pip", "install", "nvidia-cudnn-cu12", **options)
    assert "Installing nvidia-cudnn-cu12 9.10.2.21" in done.stderr
    assert (site_packages / "nvidia_cudnn_cu12-9.10.2.21.dist-info").exists()
