"""uv is run several times, and a pipe can be read once."""

import sys
from pathlib import Path

import pytest

from tests.support.ecosystem import cuda_packages
from tests.uv.projects import PROJECT

NAMED = "mkfifo sub/pipe; echo '-r base.txt' > sub/pipe & "


@pytest.fixture
def shell(uv, run, driver):
    uv("venv").check_returncode()
    Path("sub").mkdir()
    Path("sub/base.txt").write_text("torch\n")

    def start(line):
        script = line.replace("OURS", f"timeout 60 {sys.executable} -m gpu_arch uv")
        return run("bash", "-c", script, env=driver("6.1", "12.9"))

    return start


@pytest.mark.parametrize(
    "line",
    [
        "OURS pip install -r <(echo torch) -c <(echo 'torch>2')",
        NAMED + "OURS pip sync sub/pipe",
        NAMED + "OURS add -r sub/pipe",
        "echo -r sub/base.txt | OURS add -r -",
    ],
)
def test_requirements_from_a_pipe_are_filtered(shell, line):
    Path("pyproject.toml").write_text(PROJECT % "")
    done = shell(line)
    assert (done.returncode, cuda_packages(Path(".venv"))) == (0, "torch==2.7.1"), done.stderr


def test_compile_names_a_pipe_as_uv_does(shell):
    line = "pip compile <(echo unrelated)"
    assert shell(f"OURS {line}").stdout == shell(f"uv {line}").stdout != ""
