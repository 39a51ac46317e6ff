"""`gpu-arch setup`, and the plain pip that it protects."""

import shutil
import sys

import pytest

from tests.windows.packages import CU126, NEW, OLD
from tests.windows.user import PYTHON, User, findings_of


def test_pip_in_a_new_venv_gets_a_fitting_torch(user, pip_venv):
    assert f"pip is protected: {PYTHON}" in user.set_up.stdout
    done = pip_venv("pip install torch")
    assert pip_venv.torch == OLD
    assert f"Installing torch {OLD}" in done.stderr
    assert "needs a newer GPU" in pip_venv(f"pip install torch=={NEW}", code=1).stderr


def test_plain_pip_takes_cuda_builds_from_pytorchs_index(pip_venv, cpu_index_and_mirror):
    try:
        pip_venv("pip install torch torchvision", **cpu_index_and_mirror)
        assert pip_venv.torch == CU126
        assert list(pip_venv.site_packages.glob("torchvision-0.29.1+cu126.dist-info"))
    finally:
        pip_venv("uv pip uninstall torchvision")


def embedded_python(folder, last_line):
    """Laid out as python.org's embeddable package is. It borrows the standard library and pip."""
    base = PYTHON.parent
    (folder / "Lib/site-packages").mkdir(parents=True)
    for file in [PYTHON, *base.glob("*.dll"), *base.glob("Library/bin/*.dll")]:
        shutil.copyfile(file, folder / file.name)
    paths = [base / "Lib", base / "DLLs", *base.glob("Lib/ensurepip/_bundled/pip-*.whl")]
    lines = [*map(str, paths), "Lib/site-packages", last_line]
    name = "python{}{}._pth".format(*sys.version_info)
    (folder / name).write_text("\n".join(lines), "utf-8")
    return folder / "python.exe"


def protection_of(python, user):
    doctor = findings_of(user(f'gpu-arch doctor --python "{python}" --json'))
    return doctor["python.protected"]["summary"]


def test_an_embedded_python_is_not_called_protected_and_its_cure_works(user, project):
    python = embedded_python(project, "#import site")
    summary = protection_of(python, user)
    assert summary.startswith("pip is not protected")
    cure = summary.split("`")[1]
    user(f"{cure} torch")
    assert list(project.glob(f"Lib/site-packages/torch-{OLD}.dist-info"))


def test_an_embedded_python_that_imports_site_is_really_protected(user, project):
    python = embedded_python(project, "import site")
    assert protection_of(python, user).startswith("pip is protected")
    user(f'"{python}" -m pip install torch')
    assert list(project.glob(f"Lib/site-packages/torch-{OLD}.dist-info"))


@pytest.fixture
def other_user(user, tmp_path):
    """One who runs the same gpu-arch, and has set nothing up."""
    other = User(tmp_path)
    other.path = user.path
    return other


def test_auto_is_stored_and_undo_leaves_the_home_as_it_was(other_user):
    before = set(other_user.home.rglob("*"))
    other_user("gpu-arch setup --yes")
    assert "torch_index = auto" in (other_user.roaming / "gpu-arch.conf").read_text()
    assert list(other_user.roaming.glob("Python/Python3*/site-packages/*.pth"))
    other_user("gpu-arch setup --undo")
    assert set(other_user.home.rglob("*")) == before


def test_setup_removes_the_block_that_set_pythonpath(other_user):
    profile = other_user.home / "Documents/WindowsPowerShell/profile.ps1"
    profile.parent.mkdir(parents=True, exist_ok=True)
    script = (
        "$env:PYTHONPATH = (@('C:\\hook') + (\"$env:PYTHONPATH\" -split ';') | "
        "Where-Object { $_ } | Select-Object -Unique) -join ';'"
    )
    profile.write_text(f"mine\n\n# >>> gpu-arch >>>\n{script}\n# <<< gpu-arch <<<\n", "utf-16")
    other_user("gpu-arch setup --yes")
    assert profile.read_text("utf-16") == "mine\n"
