import os
import shutil

import pytest

from tests.doctor.environments import cli  # noqa: F401
from tests.support.ecosystem import OLD
from tests.support.hosts import Venv
from tests.support.packages import torch_wheel
from tests.support.toolkits import data_folder_with_nvcc_12, nvcc_13


@pytest.fixture(autouse=True)
def _only_our_toolkits(monkeypatch, tmp_path):
    """The machine's own nvcc is 13.0, whatever this one really has."""
    monkeypatch.setattr("gpu_arch.toolkit.installed.DEFAULT_HOME", str(tmp_path / "none"))
    monkeypatch.setattr("gpu_arch.toolkit.installed.USUAL_HOMES", ())
    for name in list(os.environ):
        if "CUDA" in name or name in ("CC", "CXX", "CPATH", "NVCC_CCBIN"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{nvcc_13()}/bin:{os.defpath}")


@pytest.fixture
def fetched(monkeypatch):
    """The prefix of nvcc 12.6, as `toolkit --install` has left it."""
    folder = data_folder_with_nvcc_12()
    monkeypatch.setenv("XDG_DATA_HOME", str(folder))
    return folder / "gpu-arch" / "toolkits-1" / "cuda-12.6"


@pytest.fixture
def with_torch(tmp_path):
    """`with_torch("12.6")` gives a venv that has a torch for that CUDA."""

    def make(cuda):
        venv = Venv(tmp_path / f"torch-{cuda}", pip=None, with_project=False)
        shutil.unpack_archive(torch_wheel(tmp_path, "2.7.1", OLD, cuda), venv.site_packages, "zip")
        return venv

    return make
