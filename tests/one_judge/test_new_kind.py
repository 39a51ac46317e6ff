"""A new kind of flaw is one function, and every command then knows it.

conda's commands are held to this in tests/conda_plugin.
"""

import inspect
from pathlib import Path

import pytest

from gpu_arch.policy import judge
from tests.one_judge.conftest import commands_in, write_project

REASON = "is cursed beside torch"


def curses(releases, machine, rules, strength):
    from gpu_arch.policy.flaw import Flaw, Move, Strength

    culprit, torch = releases.get("charm"), releases.get("torch")
    if culprit and torch and culprit.version == "2":
        reason = "is cursed beside torch"
        yield Flaw(
            "curse", culprit, reason, Strength(strength), beside=(torch,), moves=(Move(culprit),)
        )


@pytest.fixture
def add_kind(commands, monkeypatch):
    """In this process, and in the tool that pip and uv run through."""

    def add(strength):
        monkeypatch.setattr(judge, "KINDS", [*judge.KINDS, lambda *facts: curses(*facts, strength)])
        site_packages = commands.tool.site_packages
        (site_packages / "curse.py").write_text(
            f"{inspect.getsource(curses)}\nfrom gpu_arch.policy import judge\n"
            f"judge.KINDS.append(lambda *facts: curses(*facts, {strength!r}))\n"
        )
        (site_packages / "last.pth").write_text("import curse\n")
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
    told["uv sync"] = commands.filtered_uv("sync", "--reinstall").stderr
    for name, (taken, said) in {
        "pip": commands.pip(*request),
        "uv": commands.uv_pip(*request),
    }.items():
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
