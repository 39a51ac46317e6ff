import os
import shutil
import subprocess
import sys

import pytest

from tests.setup.homes import BASE_PYTHON
from tests.support.hosts import REAL_ENVIRONMENT, ROOT
from tests.support.users import USER


@pytest.fixture(scope="session")
def tool(tmp_path_factory):
    """The folder that has the command after `uv tool install`, and uv."""
    folder = tmp_path_factory.mktemp("tool")
    places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    command = [sys.executable, "-m", "uv", "tool", "install", "--python", sys.executable, ROOT]
    subprocess.run([*command, "--link-mode=copy"], check=True, env=REAL_ENVIRONMENT | places)
    for name in ("uv", "uvx"):
        (folder / "bin" / name).symlink_to(shutil.which(name, path=os.path.dirname(sys.executable)))
    USER.give(folder)
    return folder / "bin"


@pytest.fixture(scope="session")
def run_as_user(run):
    """As `run`, for a user who is not root."""
    return lambda *command, **options: run(*USER.command(*command), **options)


@pytest.fixture
def as_user(run_as_user, tmp_path):
    """The same, once that user has been given what the test has made."""

    def run_command(*command, **options):
        USER.give(tmp_path, os.environ["GPU_ARCH_CACHE"])
        return run_as_user(*command, **options)

    return run_command


@pytest.fixture
def home(tmp_path, monkeypatch):
    """It has a venv. The PATH has a Python, and uv."""
    folder = tmp_path / "it's $my homé"
    (folder / "v" / "lib" / "python3.11" / "site-packages").mkdir(parents=True)
    (folder / "v" / "pyvenv.cfg").write_text("version = 3.11.7\n")
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "python").symlink_to(BASE_PYTHON)
    for name in ("uv", "uvx"):
        (programs / name).symlink_to(shutil.which(name, path=os.path.dirname(sys.executable)))
    monkeypatch.setenv("PATH", os.pathsep.join([str(programs), os.defpath]))
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("SHELL", "/bin/bash")
    places = "XDG_CONFIG_HOME XDG_DATA_HOME ZDOTDIR PYTHONPATH PYTHONUSERBASE GPU_ARCH_CONFIG"
    for name in places.split():
        monkeypatch.delenv(name, raising=False)
    USER.give(tmp_path)
    return folder


@pytest.fixture
def setup(as_user, home):
    return lambda *words, **options: as_user(
        sys.executable, "-m", "gpu_arch", "setup", *words, **{"input": "", **options}
    )
