import re

import pytest
from uv import find_uv_bin

from gpu_arch.base.names import PYPI
from gpu_arch.catalog.store import Catalog
from pip_gpu_arch.own_options import OWN_OPTIONS
from pip_gpu_arch.uv import venvs
from pip_gpu_arch.uv.arguments import parse
from pip_gpu_arch.uv.dispatch import QUESTIONS
from pip_gpu_arch.uv.project_question import NOT_FOR_LOCK
from pip_gpu_arch.uv.signs import cuda_names
from pip_gpu_arch.uv.sync_question import NOT_FOR_DRY_RUN
from pip_gpu_arch.uv.tool_question import NOT_FOR_SYNC


@pytest.mark.parametrize(
    ("line", "command", "operands", "for_uv"),
    [
        ("-q pip install -r a.txt torch --gpu 6.1", "pip install", "torch", "-q -r a.txt torch"),
        (
            "pip install -ra.txt --python=3.11 -U x",
            "pip install",
            "x",
            "-ra.txt --python=3.11 -U x",
        ),
        ("--directory d sync --gpu=6.1", "sync", "", "--directory d"),
        ("run --with x train.py --gpu 0", "run", "train.py", "--with x train.py --gpu 0"),
        ("run -m app --gpu 0", "run", "app", "-m app --gpu 0"),
        ("tool run --gpu 6.1 -- app --gpu 0", "tool run", "app --gpu 0", "-- app --gpu 0"),
    ],
)
def test_our_options_are_taken_out_but_never_a_programs(line, command, operands, for_uv):
    arguments = parse(line.split())
    assert (arguments.command, arguments.operands) == (tuple(command.split()), operands.split())
    assert arguments.without(OWN_OPTIONS).words() == [*command.split(), *for_uv.split()]


def test_the_users_own_run_keeps_the_order_and_spelling_of_its_words():
    arguments = parse(["-n", "pip", "--gpu", "6.1", "install", "-qUr", "a.txt", "x"])
    assert arguments.as_typed("-c=ours") == [
        "-n",
        "pip",
        "install",
        "-c=ours",
        "-qUr",
        "a.txt",
        "x",
    ]
    assert (arguments.has("--upgrade"), arguments.values("--requirements")) == (True, ["a.txt"])


@pytest.mark.parametrize("command", [*QUESTIONS, *venvs.COMMANDS[:1]], ids=" ".join)
def test_each_option_in_uvs_help_takes_a_value_for_us_if_it_does_for_uv(run, command):
    options = options_of(run, command)
    assert len(options) > 30
    for short, long, takes_value in options:
        for spelling in filter(None, (short, long)):
            arguments = parse([*command, spelling, "word"])
            assert arguments.operands == ([] if takes_value else ["word"]), spelling
            assert arguments.has(long) or (command[0], short) in [("run", "-m"), ("venv", "-c")], (
                spelling
            )


@pytest.mark.parametrize("command", [one for one in QUESTIONS if one[0] != "pip"], ids=" ".join)
def test_a_question_gives_uv_only_the_options_that_it_has_there(run, command):
    """An option of any other command is handed on to `sync` or `lock`, unless it is listed."""
    asked, listed = {
        "sync_question": (("sync",), NOT_FOR_DRY_RUN | {"--exact"}),
        "tool_question": (("sync",), NOT_FOR_SYNC),
        "project_question": (("lock",), NOT_FOR_LOCK | {"--frozen", "--locked"}),
    }[QUESTIONS[command][0]]
    theirs = {long for _, long, _ in options_of(run, asked)}
    assert {long for _, long, _ in options_of(run, command)} - listed - theirs == set()


def options_of(run, command):
    text = run(find_uv_bin(), *command, "--help").stdout
    return re.findall(r"(?m)^ {2,6}(?:(-\w), )?(--[\w-]+)( <)?", text)


def test_every_package_that_the_rules_cover_is_known_without_them():
    rules = Catalog(with_user_copy=False).rules
    names = {*rules.covered_names(PYPI), *(name for rule in rules for name in rule.cuda_sdists)}
    names |= rules.prebuilt_names
    assert set(cuda_names(names)) == names
    assert cuda_names(["numpy", "torchmetrics", "requests"]) == []
