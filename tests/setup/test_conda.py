"""The pip inside conda."""

import sys

import pytest

from tests.support.conda import Conda
from tests.support.ecosystem import cuda_packages
from tests.support.hosts import pip_folder
from tests.support.packages import conda_package


@pytest.fixture
def create(run, ecosystem, tmp_path):
    """The channel's `python` starts ours as a venv would, since a real one takes long to link."""
    version = "{}.{}".format(*sys.version_info)
    files = {f"lib/python{version}/site-packages/pip.pth": f"{pip_folder('pip')}\n"}
    files["bin/.python-post-link.sh"] = f'"{sys.executable}" -m venv --without-pip "$PREFIX"\n'
    conda_package(tmp_path / "channel", "python", f"{version}.0", files=files)
    conda_package(tmp_path / "channel", "pip", "26")
    file = tmp_path / "environment.yml"
    file.write_text("dependencies:\n  - python\n  - pip\n  - pip:\n    - torch\n")

    def run_create(env, **condarc):
        conda = Conda(run, tmp_path / "conda", [tmp_path / "channel"], **condarc)
        done = conda("env", "create", "-p", tmp_path / "x", "-f", file, env=env)
        assert done.returncode == 0, done.stdout + done.stderr
        return cuda_packages(tmp_path / "x"), done.said

    return run_create


def test_a_pip_section_is_filtered_and_the_user_is_told(create, driver):
    installed, said = create(driver("6.1", "12.9"))
    assert (installed, "Installing torch 2.7.1" in said[0]) == ("torch==2.7.1", True)


def test_it_goes_by_the_gpus_in_condas_own_settings(create, driver):
    installed, _ = create(driver("8.6", "13.5"), plugins={"gpu_arch_override": "GTX 1060"})
    assert installed == "torch==2.7.1"


def test_with_no_gpu_it_is_left_alone(create):
    assert create({}) == ("torch==2.16.0", [])
