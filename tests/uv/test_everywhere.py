"""After `setup`, every way in which uv installs ends on a torch that fits a GTX 1060."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.ecosystem import cuda_packages
from tests.support.hosts import pip_folder
from tests.support.packages import wheel
from tests.uv.projects import PROJECT, files_in, follow, tool_wheel, write_script

SHOW = "python -c 'import torch.version as v; print(v.__version__)'"


@pytest.mark.parametrize(
    "line",
    [
        "uv run s.py",
        "uv run - < s.py",
        'uv lock --script "$PWD/s.py"; $REAL run --frozen s.py',
        "uv sync --script s.py; $REAL run s.py",
        "uv add --script bare.py torch; uv run bare.py 2>/dev/null",
        "uv venv; uv run --with viewer viewer",
        "uv run --with torch bare.py",
        "uv venv; echo viewer > r.txt; uv run --with-requirements r.txt viewer",
        "make -s",
        "uv venv; uv run --with-requirements s.py viewer",
        "uvx --with-requirements s.py --from charm python -c 'import viewer; viewer.main()'",
        f"uv init -q --bare; uv add -q charm; uv run --isolated --with torchvision {SHOW}",
        f"uv init -q --bare; $REAL add -q --frozen charm torch; uv remove charm; .venv/bin/{SHOW}",
        "uv init -q --bare; $REAL add -q --frozen viewer; uv export -qo pylock.toml; uv venv; "
        "uv pip sync pylock.toml; .venv/bin/viewer",
    ],
)
def test_it_takes_a_fit(typed, line):
    write_script(Path("s.py"), '"viewer"')
    write_script(Path("bare.py"), "")
    Path("Makefile").write_text("all:\n\tuv run s.py\n")
    done = typed(line, {"REAL": shutil.which("uv")})
    assert (done.stdout, len(done.said)) == ("2.7.1\n", 1), done.stderr


def test_a_script_keeps_its_environment_and_is_not_written_to(typed):
    write_script(Path("s.py"), '"viewer"')
    before = files_in(Path())
    typed("uv run s.py")
    again = typed("uv run s.py")
    assert (again.stdout, again.stderr, files_in(Path())) == ("2.7.1\n", "", before)


def test_a_remote_script_takes_a_fit(typed, serve, tmp_path):
    write_script(Path("s.py"), '"viewer"')
    assert typed(f"uv run {serve(tmp_path).url}/s.py").stdout == "2.7.1\n"


@pytest.mark.parametrize(("requirement", "is_locked"), [("torch", True), ("torch>2.9", False)])
def test_a_scripts_own_misfit_is_refused_with_one_command(typed, uv, requirement, is_locked):
    write_script(Path("s.py"), f'"{requirement}"')
    if is_locked:
        uv("lock", "--script", "s.py")
    before = files_in(Path())
    done = typed("uv run s.py")
    assert (done.returncode, done.stdout, files_in(Path())) == (1, "", before)
    follow(done, typed).check_returncode()
    assert typed("uv run s.py").stdout == "2.7.1\n"


def test_with_keeps_the_projects_own_torch(typed):
    Path("pyproject.toml").write_text(PROJECT % '"torch==2.7.0"')
    assert typed("uv run --with viewer viewer").stdout == "2.7.0\n"
    again = typed("uv run --with viewer viewer")
    assert (again.stdout, again.said) == ("2.7.0\n", [])


def test_a_pin_in_with_is_refused_with_the_users_own_command(typed):
    done = typed("uv run --with viewer --with torch==2.16.0 viewer")
    assert (done.returncode, done.stdout) == (1, "")
    assert follow(done, typed).stdout == "2.7.1\n"


@pytest.mark.parametrize(
    "line", ["uv run --with inhouse true", "$REAL add -q --frozen inhouse; uv run true"]
)
def test_run_ends_with_a_look_at_the_disk(typed, line, tmp_path):
    library = Path(__file__).parent.parent / "binaries" / "turing_to_blackwell.so"
    wheel(
        Path("links"), "inhouse", "1", {"inhouse.so": library.read_bytes()}, ["warp-lang==1.17.0"]
    )
    Path("pyproject.toml").write_text(PROJECT % "")
    done = typed(line, {"UV_FIND_LINKS": tmp_path / "links", "REAL": shutil.which("uv")})
    assert (done.returncode, "warning: inhouse 1" in done.said[-1]) == (0, True), done.stderr


@pytest.mark.parametrize("which", ["viewer clock", "--all"])
def test_an_upgrade_of_tools_takes_the_newest_that_fits(typed, uv, which, tmp_path):
    links = {"UV_FIND_LINKS": tmp_path / "links"}
    tool_wheel(tmp_path / "links", "clock", "1", "print(1)")
    first = "uv tool install viewer --with charm -c <(echo 'torch==2.7.0'; echo 'charm<2')"
    typed(f"{first}; uv tool install viewer --with charm; uv tool install clock", links)
    tools = Path(uv("tool", "dir").stdout.strip())
    receipt = tools / "viewer" / "uv-receipt.toml"
    receipt.write_text(re.sub(r"(?s)constraints = .*?\]\n", "", receipt.read_text()))
    tool_wheel(tmp_path / "links", "clock", "2", "print(2)")
    done = typed(f"uv tool upgrade {which}")
    assert cuda_packages(tools / "viewer") == "charm==2 torch==2.7.1 viewer==1.0", done.stderr
    assert (done.returncode, cuda_packages(tools / "clock")) == (0, "clock==2")


def test_pipx_takes_a_fit(typed, tmp_path):
    # With `-S` it cannot import the tests' own uv, and takes the one on the PATH.
    variables = {"PYTHONPATH": pip_folder("pipx"), "PIPX_BIN_DIR": tmp_path / "bin"}
    done = typed(f"{sys.executable} -S -m pipx install viewer >&2; bin/viewer", variables)
    assert done.stdout == "2.7.1\n", done.stderr


@pytest.mark.parametrize("line", ["uv venv --seed", "uv init -q --bare; uv add pip"])
def test_pip_in_a_venv_of_uvs_takes_a_fit(typed, profile, ecosystem, line):
    import ensurepip

    for name in ("setuptools", "wheel"):
        wheel(Path("links"), name, "99")
    (pip,) = Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl")
    shutil.copy(pip, "links")
    variables = {"UV_FIND_LINKS": os.path.abspath("links"), "XDG_DATA_HOME": profile.parent}
    variables["PIP_INDEX_URL"] = os.environ["UV_DEFAULT_INDEX"]
    done = typed(f"{line}; .venv/bin/pip install -q viewer; .venv/bin/viewer", variables)
    assert done.stdout == "2.7.1\n", done.stderr
