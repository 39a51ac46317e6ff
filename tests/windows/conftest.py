import tempfile
from pathlib import Path

import pytest

from tests.support.server import PytorchIndex, Server
from tests.windows.packages import write_packages
from tests.windows.user import GIVEN, PYTHON, Environment, User

if not GIVEN:
    collect_ignore_glob = ["test_*.py"]  # `python3 dev.py windows` runs them


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    return write_packages(tmp_path_factory.mktemp("packages"))


@pytest.fixture(scope="session")
def user(packages, tmp_path_factory):
    """One who has installed gpu-arch and set it up, as the README says."""
    user = User(tmp_path_factory.mktemp("users"))
    sources = f'--no-index --find-links "{GIVEN["wheels"]}"'
    user(f'uv tool install --python "{PYTHON}" {sources} "{GIVEN["wheel"]}"')
    user.set_up = user(
        "gpu-arch setup --yes --torch-index off --prebuilt-index off",
        path=[GIVEN["conda"] / "Scripts"],
    )

    for source in ("index", "channel"):
        user(f'gpu-arch catalog build --folder "{packages / source}" -o {source}.json')
    index = Server(packages / "index")
    user.variables |= {
        "GPU_ARCH_CATALOG": f"{user.home / 'index.json'};{user.home / 'channel.json'}",
        "PIP_INDEX_URL": index.index_url,
        "UV_DEFAULT_INDEX": index.index_url,
    }
    yield user
    index.close()


@pytest.fixture
def cpu_index_and_mirror(packages):
    """The variables for an index that has what PyPI has, and for a mirror of PyTorch's."""
    pypi, mirror = Server(packages / "pypi"), PytorchIndex(packages / "mirror")
    yield {
        "PIP_INDEX_URL": pypi.index_url,
        "UV_DEFAULT_INDEX": pypi.index_url,
        "GPU_ARCH_TORCH_INDEX": mirror.pattern,
    }
    pypi.close()
    mirror.close()


@pytest.fixture
def project(user):
    return Path(tempfile.mkdtemp(prefix="caf\xe9 ", dir=user.home))


@pytest.fixture
def uv_venv(user, project):
    """It has no pip, and is made in a moment."""
    user(f'uv venv --python "{PYTHON}"', cwd=project)
    return Environment(user, project / ".venv")


@pytest.fixture(scope="session")
def _pip_venv(user):
    folder = user.home / "d\xe9j\xe0 vu" / "venv"
    user(f'python -m venv "{folder}"')
    return Environment(user, folder)


@pytest.fixture
def pip_venv(_pip_venv):
    """Tests share it, since installing pip takes longer than most of them."""
    _pip_venv("uv pip uninstall torch")
    return _pip_venv
