import pytest

from pip_gpu_arch.own_options import OWN_OPTIONS
from pip_gpu_arch.uv.arguments import parse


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
