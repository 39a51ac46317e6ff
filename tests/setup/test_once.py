"""One `uv tool install` and one `setup`. Then every way to install gets a fit, unnoticed."""

import json
import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.setup.homes import BASE_PYTHON, LINK, conda_base, cudnn_channel, users_venv
from tests.support.conda import Conda
from tests.support.ecosystem import cuda_packages
from tests.support.hosts import Venv, conda_prefix, pip_folder
from tests.support.users import USER

FIT = "torch==2.7.1"
STATE = "import json, os, sys; print(json.dumps([dict(os.environ), sys.path, sorted(sys.modules)]))"
IMPORTS_PIP = f"import venv, pip._internal.cli.req_command\n{STATE}\n"


def enter(home, tool, patch):
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "PYTHONPATH", "PYTHONUSERBASE", "LC_ALL"):
        patch.delenv(name, raising=False)
    folders = [tool, home / "conda" / "bin", os.defpath]
    patch.setenv("PATH", os.pathsep.join(map(str, folders)))
    patch.setenv("HOME", str(home))
    patch.setenv("SHELL", "/bin/bash")
    patch.setenv("UV_PYTHON_DOWNLOADS", "never")
    # In the C locale, a Python on the way would add a variable.
    patch.setenv("LANG", "C")
    patch.delenv("LC_CTYPE", raising=False)


def observations(run, home):
    """What programs that install nothing see, each started from a new shell. Only PATH is new."""
    python = "project/.venv/bin/python"
    lines = {
        "a system Python": f"PATH=/bin {BASE_PYTHON} -c '{STATE}'",
        "conda's Python": f"PATH=/bin conda/bin/python -c '{STATE}'",
        "a program that imports pip": f"PATH=/bin {python} program.py",
        "uv run": f"uv run --no-project -p {python} printenv | sort | grep -v -e ^_= -e ^PATH=",
        "coverage": f"{python} -m coverage run small.py && {python} -m coverage report",
        "pip freeze": f"{python} -m pip freeze --all",
    }
    script = "\n".join(f"{line} || echo failed; echo @@@" for line in lines.values())
    env = {"PYTEST_CURRENT_TEST": ""}
    done = run("bash", "-i", "-c", script, cwd=home, input="", env=env, start_new_session=True)
    assert "failed" not in done.stdout.split(), done.stderr
    return dict(zip(lines, done.stdout.split("@@@")[:-1], strict=True))


@pytest.fixture(scope="module")
def set_up(tool, run_as_user, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    base = conda_base(home / "conda")
    venv = Venv(home / "project" / ".venv", with_project=False)
    for package in ("coverage", "pyinstaller"):
        (venv.site_packages / f"{package}.pth").write_text(f"{pip_folder(package)}\n")
    Venv(home / "old" / "a spacé", with_project=False)
    (home / "program.py").write_text(IMPORTS_PIP)
    (home / "small.py").write_text("import venv\n")
    site = base / "lib" / "python3.12" / "site-packages"
    in_conda = set(site.iterdir())
    USER.give(home)
    with pytest.MonkeyPatch.context() as patch:
        enter(home, tool, patch)
        before = observations(run_as_user, home)
        done = run_as_user("gpu-arch", "setup", "--yes")
        after = observations(run_as_user, home)
    assert (done.returncode, done.stderr) == (0, "")
    added = [path.name for path in set(site.iterdir()) - in_conda]
    return SimpleNamespace(home=home, said=done.stdout, before=before, after=after, in_conda=added)


@pytest.fixture
def home(set_up, tool, ecosystem, driver, monkeypatch, tmp_path):
    """The user's, on a machine with a GTX 1060."""
    enter(set_up.home, tool, monkeypatch)
    monkeypatch.setenv("UV_DEFAULT_INDEX", ecosystem.index_url)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    for name, value in driver("6.1", "12.9").items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return set_up.home


@pytest.fixture
def shell(home, as_user):
    return lambda line: as_user("bash", "-i", "-c", line, input="", start_new_session=True)


def test_it_lists_the_venvs_and_ends_with_the_lines_that_the_doctor_shows(set_up, home, shell):
    assert f"a link in the venv {home / 'old' / 'a spacé'}\n" in set_up.said
    lines = set_up.said.splitlines()[-3:]
    assert lines == [
        f"pip is protected: {home / 'conda' / 'bin' / 'python'}",
        f"conda is protected: {home / 'conda'}",
        f"uv is protected in new shells that read {home / '.bashrc'} or {home / '.profile'}",
    ]
    report = shell("gpu-arch doctor --offline -v").stdout.splitlines()
    in_new_shell = f"uv is protected: {home / '.local/share/gpu-arch/bin/uv'}"
    assert [line[9:] for line in report if "protected" in line] == [*lines[:2], in_new_shell]


def test_a_venv_from_before(home, as_user):
    venv = home / "old" / "a spacé"
    done = as_user(venv / "bin" / "python", "-m", "pip", "install", "torch")
    assert cuda_packages(venv) == FIT, done.stderr


def test_a_venv_that_a_script_makes_in_a_venv_that_a_script_made(home, as_user, tmp_path):
    make = "import sys, venv; venv.create(sys.argv[1], symlinks=True)"
    as_user(BASE_PYTHON, "-c", make, "first")
    venv = users_venv(tmp_path / "second", "first/bin/python")
    done = as_user(venv.python, "-m", "pip", "install", "torch")
    assert cuda_packages(tmp_path / "second") == FIT, done.stderr


def test_tox(home, as_user, tmp_path):
    # The variables that are passed on are those of the fake driver and of the test's catalog.
    settings = "[testenv]\nskip_install = true\ndeps = torch\npass_env = FAKE_*, GPU_ARCH_*\n"
    Path("tox.ini").write_text(settings)
    done = as_user(BASE_PYTHON, "-m", "tox", "-e", "py", env={"PYTHONPATH": pip_folder("tox")})
    assert FIT in cuda_packages(tmp_path / ".tox" / "py").split(), done.stdout + done.stderr


@pytest.mark.parametrize(("version", "pip"), [("3.8", "22.0.2"), ("3.9", "21.3.1")])
def test_an_old_python_with_an_old_pip(home, as_user, tmp_path, version, pip):
    python = conda_prefix(f"python-{version}", f"python={version}") / "bin" / "python"
    venv = users_venv(tmp_path / "v", python, f"pip=={pip}")
    done = as_user(venv.python, "-m", "pip", "install", "torch")
    assert cuda_packages(tmp_path / "v") == FIT, done.stderr


def test_the_pip_of_a_python_that_is_in_no_venv(home, as_user, tmp_path):
    install = ("-m", "pip", "install", "--target", "t", "torch")
    as_user(BASE_PYTHON, *install, env={"PYTHONPATH": pip_folder("pip")})
    assert (tmp_path / "t" / "torch-2.7.1.dist-info").exists()


def test_plain_uv_and_uvx(shell, tmp_path):
    done = shell(f"uv venv -p {BASE_PYTHON}; uv pip install torch; uvx -p {BASE_PYTHON} viewer")
    assert cuda_packages(tmp_path / ".venv") == FIT, done.stderr
    assert done.stdout.startswith("2.7.1"), done.stderr


def test_conda_gets_one_file_and_takes_a_fit(set_up, home, as_user, tmp_path):
    assert set_up.in_conda == ["_gpu_arch_conda.pth"]
    conda = Conda(as_user, tmp_path, [cudnn_channel(tmp_path / "channel")], home / "conda")
    done = conda("create", "-n", "x", "cudnn", "pytorch")
    installed = conda.installed("x")
    assert (installed["cudnn"], installed["pytorch"]) == ("9.10 h0", "2.4 cuda_0"), done.stderr
    assert re.search("Installing .*cudnn 9.10", done.stderr)
    assert "torch 2.7.1" in conda("gpu-arch", "suggest", "torch").stdout.replace("==", " ")


def test_conda_keeps_its_own_packages_in_memory_too(home, as_user):
    program = """
from conda.plugins.manager import get_plugin_manager
get_plugin_manager()
import conda_gpu_arch.pip_section, gpu_arch.judge.sets, sys
import packaging
print(packaging.__version__)
print(sys.modules["_gpu_arch_packaging"].__version__ != packaging.__version__)
"""
    done = as_user(home / "conda" / "bin" / "python", "-c", program)
    assert done.stdout.split() == ["24.2", "True"]


def test_nobody_notices(set_up):
    assert "100%" in set_up.before["coverage"]
    assert "sys" in json.loads(set_up.before["a program that imports pip"])[2]
    for program, seen in set_up.before.items():
        assert set_up.after[program] == seen, program


def test_pyinstaller_bundles_nothing_of_ours(home, as_user, tmp_path):
    Path("app.py").write_text("import sys; print([type(f).__name__ for f in sys.meta_path])")
    python = home / "project" / ".venv" / "bin" / "python"
    as_user(python, "-m", "PyInstaller", "app.py").check_returncode()
    listings = [path.read_text() for path in tmp_path.glob("build/app/*.toc")]
    assert len(listings) > 2
    assert not any("gpu_arch" in text for text in listings)
    finders = as_user("dist/app/app").stdout
    assert ("type" in finders, "_PipFinder" in finders) == (True, False)


def test_a_venv_that_is_copied_to_a_machine_with_no_gpu_arch(home, as_user, tmp_path):
    users_venv(tmp_path / "v")
    shutil.copytree("v", "copy", symlinks=True)
    (link,) = tmp_path.glob(f"copy/lib/*/site-packages/{LINK}")
    link.write_text(link.read_text().replace(str(home), "/home/nobody"))
    done = as_user("copy/bin/python", "-m", "pip", "install", "torch")
    assert (cuda_packages(tmp_path / "copy"), done.stderr) == ("torch==2.16.0", "")
