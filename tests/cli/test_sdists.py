"""What `check`, `suggest` and `fix` say of packages that are compiled against torch."""
# ruff: noqa: F811

import shutil

import pytest

from tests.doctor.environments import cli  # noqa: F401
from tests.support.packages import sdist


@pytest.fixture
def index(ecosystem, _ecosystem, use_index, tmp_path, monkeypatch):
    folder = shutil.copytree(_ecosystem[0], tmp_path / "wheels")
    sdist(folder, "causal-conv1d", "1.0")
    use_index(folder)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))


@pytest.mark.parametrize("command", ["check", "suggest"])
def test_an_sdist_that_compiles_cuda_is_held_against_the_compilers(index, cli, command):
    request = [command, "torch==2.8.0", "causal-conv1d", "--gpu", "8.6"]
    said = cli(*request)
    assert said.code == 0
    assert "causal-conv1d must be compiled, and CUDA_HOME names no nvcc." in said.out
    assert "must be compiled" not in cli(*request, "--offline").out


def test_fix_names_what_must_follow_a_torch_that_it_moves(index, cli, tmp_path):
    (tmp_path / "r.txt").write_text("torch==2.1.2\ncausal-conv1d\n")
    said = cli("fix", tmp_path / "r.txt", "--gpu", "12.0")
    assert "compiled against torch: causal-conv1d" in said.out
