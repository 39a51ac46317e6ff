"""The oldest uv that we support is filtered in each kind of command."""

import os
from pathlib import Path

import pytest

from pip_gpu_arch.uv.program import OLDEST_UV
from tests.support.hosts import pip_folder
from tests.uv.projects import PROJECT, write_project, write_script

SHOW = "python -c 'import torch.version as v; print(v.__version__)'"


def put_on_path(version, monkeypatch):
    folder = pip_folder(f"uv=={version}") / "bin"
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize(
    "line",
    [
        f"uv venv; uv pip install detector; .venv/bin/{SHOW}",
        "echo torch | uv pip compile - | sed -n 's/^torch==//p'",
        "uvx viewer",
        "uv run --with viewer viewer",
        "uv run s.py",
        f"uv add viewer; uv run --no-sync {SHOW}",
        f"cd app; uv run {SHOW}",
    ],
)
def test_it_takes_a_fit(typed, monkeypatch, line):
    put_on_path(".".join(map(str, OLDEST_UV)), monkeypatch)
    Path("pyproject.toml").write_text(PROJECT % "")
    write_project(Path("app"), '"viewer"')
    write_script(Path("s.py"), '"viewer"')
    done = typed(line)
    assert (done.stdout, len(done.said)) == ("2.7.1\n", 1), done.stderr


@pytest.mark.parametrize("line", ["uv venv; uv pip install torch", "uv sync", "uvx viewer"])
def test_with_a_far_older_uv_the_user_gets_a_fit_or_is_told(typed, ecosystem, monkeypatch, line):
    put_on_path("0.4.30", monkeypatch)
    Path("pyproject.toml").write_text(PROJECT % '"torch"')
    done = typed(line)
    assert (done.returncode, bool(done.said)) == (0, True), done.stderr
