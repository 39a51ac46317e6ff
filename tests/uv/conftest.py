import os
import sys

import pytest

from tests.support.hosts import Venv


@pytest.fixture
def ours(uv, gpu_arch, driver):
    """`ours("pip install torch", "6.1")` runs `gpu-arch uv` beside a new `.venv`."""
    uv("venv").check_returncode()

    def run(line, gpu="6.1", version="12.9", env=None, **options):
        return gpu_arch("uv", *line.split(), env=driver(gpu, version) | (env or {}), **options)

    return run


def set_up(run, folder):
    """Run `setup` from a Python in `folder`. Return that Python, and the profile that it wrote."""
    python = Venv(folder / "tool", pip=None).python
    # The rest of gpu-arch's dependencies.
    site = next(path for path in sys.path if path.endswith("site-packages"))
    next(folder.glob("tool/lib/*/site-packages")).joinpath("rest.pth").write_text(site)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
    variables = {"HOME": folder, "XDG_DATA_HOME": folder, "SHELL": "/bin/bash", "PATH": path}
    run(python, "-m", "gpu_arch", "setup", "--yes", "--no-conda", env=variables).check_returncode()
    return python, folder / ".bashrc"


@pytest.fixture(scope="session")
def profile(run, tmp_path_factory):
    return set_up(run, tmp_path_factory.mktemp("home"))[1]


@pytest.fixture
def typed(uv, run, driver, profile):
    """`typed("uvx viewer")` runs a line in a shell after `setup`, on a GTX 1060."""

    def start(line, env=None, **options):
        script = f". {profile}\n{line}"
        return run("bash", "-c", script, env=driver("6.1", "12.9") | (env or {}), **options)

    return start
