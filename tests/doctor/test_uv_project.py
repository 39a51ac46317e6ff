"""In a uv project the doctor examines the project's environment, and its cure outlasts a sync."""

import shlex
import sys
from pathlib import Path

import pytest

from tests.doctor.faults import contents
from tests.one_judge.conftest import write_project
from tests.support.ecosystem import CUDNN, NEW
from tests.support.packages import cudnn_wheel

PASCAL = ("--gpu", "6.1", "--driver", "12.9")


@pytest.fixture
def as_a_tool(tmp_path, monkeypatch):
    (tmp_path / "uv-receipt.toml").touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("folder", [".venv", "elsewhere"])
def test_the_project_is_changed_and_not_its_environment(folder, as_a_tool, uv, cli, monkeypatch):
    root = Path.cwd()
    if folder != ".venv":
        monkeypatch.setenv("UV_PROJECT_ENVIRONMENT", folder)
    write_project(["torch==2.16.0"])
    with open("pyproject.toml", "a") as project:
        project.write('[tool.uv.workspace]\nmembers = ["member"]\n')
    Path("member/src").mkdir(parents=True)
    Path("member/pyproject.toml").write_text('[project]\nname = "member"\nversion = "1"\n')
    uv("sync", "-q").check_returncode()
    monkeypatch.chdir("member/src")

    before = contents(root / folder)
    said = cli("doctor", *PASCAL, "--fix", "--yes")
    assert (said.code, contents(root / folder)) == (1, before)
    assert f"at {root / folder}/bin/python\n" in said.out
    said = cli("doctor", *PASCAL, "--json")
    assert "python.on-path" not in said.problems

    _, *words = shlex.split(said.findings["kernels.torch"]["action"])
    assert cli(*words).code == 0
    uv("sync", "-q", "--directory", root).check_returncode()
    assert cli("doctor", *PASCAL, "--json").problems == {}


def test_a_missing_plugin_is_added_to_the_project(uv, cli, run):
    write_project(["jax"])
    uv("sync", "-q").check_returncode()
    doctor = ("doctor", "--python", ".venv", "--gpu", "8.6", "--driver", "13.0", "--json")
    _, *words = shlex.split(cli(*doctor).findings["jax.build"]["action"])
    run(sys.executable, "-m", "gpu_arch", *words).check_returncode()
    uv("sync", "-q").check_returncode()
    assert cli(*doctor).problems == {}


def test_a_spare_library_is_removed_by_a_sync(uv, cli, tmp_path):
    write_project(["torch==2.7.1", CUDNN])
    uv("sync", "-q").check_returncode()
    uv("pip", "install", cudnn_wheel(tmp_path, "9.5.10", NEW, cuda=13)).check_returncode()
    doctor = ("doctor", "--python", ".venv", *PASCAL, "--json")
    _, *words = shlex.split(cli(*doctor).findings["packages.overlap"]["action"])
    assert words[0] == "sync"
    uv(*words).check_returncode()
    assert "packages.overlap" not in cli(*doctor).problems
