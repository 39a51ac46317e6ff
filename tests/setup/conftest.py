import os
import shutil
import subprocess
import sys

import pytest

from tests.support.hosts import REAL_ENVIRONMENT, ROOT


@pytest.fixture(scope="session")
def tool(tmp_path_factory):
    """The folder that has the command after `uv tool install`, and uv."""
    folder = tmp_path_factory.mktemp("tool")
    places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    command = [sys.executable, "-m", "uv", "tool", "install", "--python", sys.executable, ROOT]
    subprocess.run(command, check=True, env=REAL_ENVIRONMENT | places)
    for name in ("uv", "uvx"):
        (folder / "bin" / name).symlink_to(shutil.which(name, path=os.path.dirname(sys.executable)))
    return folder / "bin"
