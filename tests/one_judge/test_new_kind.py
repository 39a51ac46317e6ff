"""A new kind of flaw is one file, and every command then knows it.

conda's commands are held to this in tests/conda_plugin.
"""

import sys
from pathlib import Path

import pytest

from gpu_arch.judge import decision, kinds
from tests.one_judge.conftest import commands_in, write_project

REASON = "is cursed beside torch"
#: As docs/contributing.md says to write it.
NEW_FILE = """
from gpu_arch.judge.flaw import Flaw, Move, Strength

def curses(releases, machine, rules):
    culprit, torch = releases.get("charm"), releases.get("torch")
    if culprit and torch and culprit.version == "2":
        moves = (Move(culprit),)
        yield Flaw("curse", culprit, {!r}, Strength({!r}), beside=(torch,), moves=moves)

KINDS = [curses]
"""


@pytest.fixture
def add_kind(commands, monkeypatch, tmp_path_factory):
    """Adds a file to `judge/kinds`, for this process and for the tool that runs pip and uv."""

    def add(strength):
        folder = tmp_path_factory.mktemp("kinds")
        (folder / "curses.py").write_text(NEW_FILE.format(REASON, strength))
        monkeypatch.setattr(kinds, "__path__", [*kinds.__path__, str(folder)])
        monkeypatch.setattr(decision, "KINDS", decision.find_kinds())
        del sys.modules[f"{kinds.__name__}.curses"]
        (commands.tool.site_packages / "last.pth").write_text(
            f"import {kinds.__name__} as kinds; kinds.__path__.append({str(folder)!r})\n"
        )
        commands.machine = ("--gpu", "8.6", "--driver", "13.5")

    return add


def test_every_command_reports_it(add_kind, commands):
    add_kind("filter")
    request = ["torch", "charm==2"]
    write_project(request)
    commands.uv("sync", "-q").check_returncode()
    Path("list.txt").write_text(commands.uv("pip", "list", "-q").stdout)
    told = {"arguments": commands.ours("check", *request).out}
    for name in ("requirements.txt", "pyproject.toml", "uv.lock", "list.txt"):
        told[name] = commands.ours("check", "-r", name).out
    told["doctor"] = commands.ours("doctor", "--python", ".venv").out
    told["uv sync, locked"] = commands.filtered_uv("sync", "--reinstall").stderr
    for name, (taken, said) in commands.by_every_installer(request).items():
        assert taken is None, said
        told[name] = said
    assert [name for name, text in told.items() if REASON not in text] == []

    (command,) = commands_in(commands.ours("suggest", *request).out)
    assert "charm==1" in commands.run_advice(command)
    assert "+charm==1" in commands.ours("fix", "requirements.txt").out


def test_a_preference_stays_inside_the_users_pins_and_spares_what_is_installed(add_kind, commands):
    add_kind("prefer")
    for install in (commands.pip, commands.uv_pip):
        taken, said = install("torch", "charm")
        assert ("charm==1" in taken, REASON in said, "warning" in said) == (True, True, False)
        taken, said = install("torch", "charm==2")
        assert ("charm==2" in taken, said.count("gpu-arch: warning")) == (True, 1)

    commands.uv("pip", "install", "--python", commands.venv.python, "charm==2")
    for install in (commands.pip, commands.uv_pip):
        taken, said = install("torch", "charm")
        assert (taken, said.count("gpu-arch: warning")) == ({"torch==2.16.0"}, 1)
