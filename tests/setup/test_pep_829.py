"""Python 3.15, where `site` was rewritten, and .start files take over from code in .pth files."""

import sys

import pytest

from tests.setup.homes import LINK, contents, users_venv
from tests.support.ecosystem import cuda_packages
from tests.support.hosts import Venv, conda_prefix
from tests.support.users import USER

STATE = "import sys; print(sys.path, [name for name in sys.modules if 'gpu_arch' in name])"


@pytest.fixture
def python():
    return conda_prefix("python-3.15", "python=3.15") / "bin" / "python"


def test_the_doctor_and_toolkit_see_the_packages_and_run_no_start_up_code(
    python, ecosystem, run, gpu_arch, driver, tmp_path
):
    venv = Venv(tmp_path / "v", with_project=False, python=python)
    run(venv.python, "-m", "pip", "install", "torch").check_returncode()
    trace = tmp_path / "ran"
    touch = f"open({str(trace)!r}, 'w').close()"
    (venv.site_packages / "old.pth").write_text(f"import os; {touch}\n")
    (venv.site_packages / "new.start").write_text("new:start\n")
    (venv.site_packages / "new.py").write_text(f"def start(): {touch}\n")

    doctor = gpu_arch(
        "doctor", "--offline", "--no-import", "--python", venv.python, env=driver("6.1")
    )
    assert (doctor.returncode, "torch 2.16.0" in doctor.stdout) == (1, True)
    toolkit = gpu_arch("toolkit", "--python", venv.python, env=driver("8.6", "13.0"))
    assert "torch 2.16.0" in toolkit.stdout + toolkit.stderr
    assert not trace.exists()


def test_the_link_works_by_its_start_file_alone(
    python, setup, home, as_user, run, ecosystem, driver, tmp_path
):
    older = users_venv(home / "older", python)
    before, state = contents(home), as_user(python, "-c", STATE).stdout
    said = setup("--yes", env={"PATH": older.python.parent}).stdout
    assert f"pip is protected: {older.python}" in said
    started = run(python, "-c", STATE)
    assert (started.stdout, started.stderr) == (state, "")
    assert {path.lstat().st_uid for path in (home / ".local").rglob("*")} == {USER.uid}

    newer = users_venv(tmp_path / "newer", python)
    for venv in (older, newer):
        (venv.site_packages / LINK).write_text("")  # as Python 3.18 will read it
        done = as_user(venv.python, "-m", "pip", "install", "torch", env=driver("6.1", "12.9"))
        assert "torch 2.7.1" in done.stderr
    assert cuda_packages(tmp_path / "newer") == "torch==2.7.1"

    setup("--undo")
    assert [name for name in contents(home).keys() - before if "older" not in name] == []
    assert list(tmp_path.rglob("_gpu_arch*")) == []


def test_enable_and_disable(python, as_user, tmp_path):
    venv = Venv(tmp_path / "v", pip=None, with_project=False, python=python)
    before = contents(tmp_path)
    as_user(sys.executable, "-m", "gpu_arch", "enable", "--python", venv.python)
    assert (venv.site_packages / "_gpu_arch_link.start").exists()
    assert "_PipFinder" in as_user(venv.python, "-c", "import sys; print(sys.meta_path)").stdout
    as_user(sys.executable, "-m", "gpu_arch", "disable", "--python", venv.python)
    assert contents(tmp_path) == before
