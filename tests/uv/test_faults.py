"""We write a file of the user's only where `add` takes torch from its publisher's index."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.ecosystem import cuda_packages
from tests.uv.projects import files_in, write_project

#: Real uv, with something that happens before or after one of its runs. $PPID is gpu-arch.
WRAPPER = """#!/bin/sh
case "$*" in
  add*) {before_the_real_add} ;;
esac
{uv} "$@"
code=$?
case "$*" in
  *sync*--dry-run*) echo >> {runs}; [ "$(wc -l < {runs})" -eq {trial} ] && {{ {after_a_trial}; }} ;;
esac
exit $code
"""
FILE = Path("app/pyproject.toml")
#: From then on gpu-arch can write no byte to a file.
FILL_THE_DISK = (
    f"{sys.executable} -c 'import resource as r, sys; "
    "r.prlimit(int(sys.argv[1]), r.RLIMIT_FSIZE, (0, r.RLIM_INFINITY))' $PPID"
)


@pytest.fixture
def add_with(ours, mirror, monkeypatch, tmp_path):
    """Runs `add viewer`, which has two trials: as it is, and with the edit."""
    write_project(FILE.parent)
    monkeypatch.setenv("GPU_ARCH_TORCH_INDEX", mirror.pattern)
    for name in ("bin", "tmp"):
        Path(name).mkdir()

    def run(after_a_trial=":", trial=1, before_the_real_add=":"):
        wrapper = Path("bin/uv")
        steps = {"after_a_trial": after_a_trial, "before_the_real_add": before_the_real_add}
        runs = tmp_path / "runs"
        wrapper.write_text(WRAPPER.format(uv=shutil.which("uv"), runs=runs, trial=trial, **steps))
        wrapper.chmod(0o755)
        path = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
        return ours("add viewer", env={"PATH": path, "TMPDIR": tmp_path / "tmp"}, cwd="app")

    return run


def a_second_run_succeeds(ours):
    done = ours("add viewer", cwd="app")
    assert cuda_packages(Path("app/.venv")) == "torch==2.14.1+cu126 viewer==1.0", done.stderr
    assert FILE.read_text().count('name = "torch-cu126"') == 1


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"after_a_trial": "kill -TERM $PPID"}, -15),
        ({"after_a_trial": "kill -INT $PPID", "trial": 2}, -2),
        ({"after_a_trial": "kill -KILL $PPID"}, -9),
        ({"after_a_trial": FILL_THE_DISK, "trial": 2}, 2),
        ({"before_the_real_add": "kill -TERM $PPID; exec sleep 200"}, -15),
        ({"before_the_real_add": "export UV_OFFLINE=1 UV_NO_CACHE=1"}, 1),
    ],
    ids=["term", "interrupt", "kill", "full disk", "term once edited", "uv fails once edited"],
)
def test_a_fault_leaves_every_file_as_it_was(add_with, fault, code):
    before = files_in(FILE.parent)
    done = add_with(**fault)
    after = files_in(FILE.parent)
    assert after.pop(".venv", []) == []
    assert (done.returncode, after) == (code, before), done.stderr
    assert "changed" not in done.stderr
    assert code == -9 or not list(Path("tmp").glob("gpu-arch-*"))


@pytest.mark.parametrize(
    ("fault", "is_told"),
    [("kill -KILL $PPID; exit", False), (f"{FILL_THE_DISK}; exit 2", True)],
    ids=["kill", "full disk"],
)
def test_an_edit_that_cannot_be_undone_is_whole_and_a_second_run_ends_it(
    add_with, ours, fault, is_told
):
    done = add_with(before_the_real_add=fault)
    assert ("could not be undone" in done.stderr) == is_told
    a_second_run_succeeds(ours)


def test_what_the_user_saves_during_a_trial_is_kept(add_with):
    done = add_with(f"echo '# mine' >> {FILE.absolute()}")
    assert cuda_packages(Path("app/.venv")) == "torch==2.14.1+cu126 viewer==1.0", done.stderr
    assert "# mine" in FILE.read_text()


def test_what_the_user_saves_while_uv_fails_is_kept(add_with):
    done = add_with(before_the_real_add=f"echo '# mine' >> {FILE.absolute()}; exit 2")
    assert ("# mine" in FILE.read_text(), "could not be undone" in done.stderr) == (True, True)
