"""After a fix, the plain tool installs a set that fits."""

import sys
from pathlib import Path

import pytest

from tests.support.ecosystem import cuda_packages
from tests.support.hosts import Venv, pip_folder

PROJECT = (
    '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = [%s]\n'
)
OLD_PINS = '"torch==2.1.2", "torchvision==0.16.2"'
MOVED = "torch==2.8.0 torchvision==0.23.0"
PUBLISHER_INDEX = "detector==8.0 torch==2.14.1+cu126 torchvision==0.29.1+cu126 unrelated==2"


def test_pip(fix, run, tmp_path):
    fix("r.txt", "torch==2.1.2\ntorchvision==0.16.2\n", "RTX 5090")
    venv = Venv(tmp_path / "venv", with_project=False)
    run(venv.python, "-m", "pip", "install", "-r", "r.txt")
    assert cuda_packages(tmp_path / "venv") == MOVED


def test_a_last_line_that_continues_does_not_swallow_a_pin(fix, run, tmp_path):
    assert fix("r.txt", "viewer  # C:\\", "6.1").startswith("viewer  # C:\\\n\ntorch==2.7.1")
    fix("r.txt", "viewer \\\n", "6.1")
    venv = Venv(tmp_path / "venv", with_project=False)
    run(venv.python, "-m", "pip", "install", "-r", "r.txt")
    assert cuda_packages(tmp_path / "venv") == "torch==2.7.1 viewer==1.0"


def test_pip_with_the_projects_publisher_index(fix, mirror, run, tmp_path):
    fix("r.txt", "detector\n", "6.1", "--torch-index", mirror.pattern)
    venv = Venv(tmp_path / "venv", with_project=False)
    run(venv.python, "-m", "pip", "install", "-r", "r.txt")
    assert cuda_packages(tmp_path / "venv") == PUBLISHER_INDEX


def test_uv(fix, uv, tmp_path):
    fix("pyproject.toml", PROJECT % OLD_PINS + "[tool.uv]\n", "12.0")
    done = uv("sync")
    assert cuda_packages(tmp_path / ".venv") == MOVED, done.stderr


def test_uv_with_the_projects_publisher_index(fix, uv, mirror, tmp_path):
    text = PROJECT % '"detector"' + "[tool.uv]\n"
    fix("pyproject.toml", text, "6.1", "--torch-index", mirror.pattern)
    done = uv("sync")
    assert cuda_packages(tmp_path / ".venv") == PUBLISHER_INDEX, done.stderr


@pytest.fixture
def poetry_installs(ecosystem, run, tmp_path):
    def install():
        Venv(tmp_path / ".venv", pip=None, with_project=False)
        env = {"PYTHONPATH": pip_folder("poetry"), "POETRY_KEYRING_ENABLED": "false"}
        env |= dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"), tmp_path / "home")
        env["VIRTUAL_ENV"] = tmp_path / ".venv"
        done = run(sys.executable, "-m", "poetry", "install", env=env)
        assert done.returncode == 0, done.stdout + done.stderr
        return cuda_packages(tmp_path / ".venv")

    install.start = (
        "[tool.poetry]\npackage-mode = false\n\n"
        f'[[tool.poetry.source]]\nname = "local"\nurl = "{ecosystem.index_url}"\n\n'
    )
    return install


def test_poetry(fix, poetry_installs):
    table = (
        '[tool.poetry.dependencies]\npython = "^3.10"\ntorch = "%s"  # old\ntorchvision = "%s"\n'
    )
    text = poetry_installs.start + table
    assert fix("pyproject.toml", text % ("~2.1", "0.16.2"), "12.0") == text % ("2.8.0", "0.23.0")
    assert poetry_installs() == MOVED


def test_poetry_with_standard_tables_and_the_projects_publisher_index(fix, poetry_installs, mirror):
    text = PROJECT % '"detector"' + poetry_installs.start
    fix("pyproject.toml", text, "6.1", "--torch-index", mirror.pattern)
    assert poetry_installs() == PUBLISHER_INDEX


def test_a_member_of_a_uv_workspace_gets_its_constraint_in_the_root(fix, uv, cli):
    project = '[project]\nname = "%s"\nversion = "1"\nrequires-python = ">=3.10"\n'
    root = project % "root" + '[tool.uv.workspace]\nmembers = ["libs/*"]\n'
    Path("pyproject.toml").write_text(root)
    Path("libs/model").mkdir(parents=True)
    member = project % "model" + 'dependencies = ["torch"]\n'
    assert fix("libs/model/pyproject.toml", member, "6.1") == member
    assert "torch==2.7.1" in uv("export", "--all-packages", "--no-hashes").stdout
    assert cli("check", "-r", "libs/model/pyproject.toml", "--gpu", "6.1").code == 0
