"""`gpu-arch pip`: real pip, in this process, with the hook in place."""

from __future__ import annotations

import argparse
import os
import runpy
import subprocess
import sys
from importlib.util import find_spec

from gpu_arch.cli.command import Command
from gpu_arch.errors import InputError
from gpu_arch.settings import Value, load_settings, switched_off
from pip_gpu_arch import runner, startup

_INSTALLER = ("gpu-arch", "pip", "install")
_VARIABLES = {"--gpu": "override", "--driver": "driver"}


def _take_options(arguments: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Separate `--gpu`, `--driver` and `--python`, wherever they stand, from the rest."""
    ours: dict[str, list[str]] = {}
    rest, words = [], iter(arguments)
    for word in words:
        option, equals, value = word.partition("=")
        if option not in (*_VARIABLES, "--python"):
            rest.append(word)
        elif value := (value if equals else next(words, "")).strip():
            ours.setdefault(option, []).append(value)
        else:
            raise InputError(f"{option} needs a value; see `gpu-arch pip --help`")
    return ours, rest


def _run(args: argparse.Namespace) -> int:
    ours, arguments = _take_options(args.arguments)
    flags = {
        key: Value(";".join(ours[option]) if key == "override" else ours[option][-1], option)
        for option, key in _VARIABLES.items()
        if option in ours
    }
    if not switched_off():
        load_settings(flags)  # a mistake here is exit code 2, and pip is not started
    os.environ.update({f"GPU_ARCH_{key.upper()}": value.text for key, value in flags.items()})
    if arguments in ([], ["-h"], ["--help"]):
        print(
            "gpu-arch pip runs pip with unfit wheels removed from its candidates.\n"
            "It takes all of pip's arguments, and --gpu CAPABILITY and --driver CUDA-VERSION.",
            flush=True,
        )
    python = ours.get("--python", [None])[-1]
    if not find_spec("pip"):
        return _run_pip_of(python, arguments)
    startup.install(_INSTALLER)
    sys.argv = ["pip", *(("--python", python) if python else ()), *arguments]
    try:
        runpy.run_module("pip", run_name="__main__", alter_sys=True)
    except SystemExit as exit_:
        if isinstance(exit_.code, int):
            return exit_.code
        raise
    return 0


def _run_pip_of(python: str | None, arguments: list[str]) -> int:
    if not python:
        raise InputError("this environment has no pip; install it, or name another with --python")
    candidates = (
        os.path.join(python, *tail) for tail in (("bin", "python"), ("Scripts", "python.exe"))
    )
    python = next(filter(os.path.isfile, candidates), python)
    try:
        return subprocess.call([python, runner.prepare(None, _INSTALLER), *arguments])
    except OSError as error:
        raise InputError(f"cannot start {python}: {error.strerror}; check --python") from None


COMMAND = Command("run pip, without the wheels that do not fit the GPUs", None, _run)
