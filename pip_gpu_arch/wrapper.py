"""Implements `gpu-arch pip`, which runs real pip with the hook in place."""

from __future__ import annotations

import argparse
import contextlib
import subprocess
import sys
from importlib.util import find_spec
from typing import NoReturn

from gpu_arch.base.pythons import default_python, is_activated, is_in, locate
from gpu_arch.base.terminal import say
from gpu_arch.cli.command import Command
from gpu_arch.errors import InputError
from pip_gpu_arch.hook import runner
from pip_gpu_arch.own_options import OWN_OPTIONS, export_own_options
from pip_gpu_arch.setting_up.hook_files import this_tool

_INSTALLER = ("gpu-arch", "pip", "install")
_HELP = (
    "gpu-arch pip runs pip with unfit wheels removed from its candidates.\n"
    "It takes all of pip's arguments, and --gpu GPU, --driver VERSION and --torch-index auto."
)


def _parse(arguments: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Split the values of our own options and of `--python` from the arguments for pip."""
    values: dict[str, list[str]] = {option: [] for option in (*OWN_OPTIONS, "--python")}
    for_pip = []
    words = iter(arguments)
    for word in words:
        option, equals, value = word.partition("=")
        if option not in values:
            for_pip.append(word)
            continue
        if not equals:
            value = next(words, "")
        if not value.strip():
            raise InputError(f"{option} needs a value; see `gpu-arch pip --help`")
        values[option].append(value.strip())
    return values, for_pip


def _run(args: argparse.Namespace) -> NoReturn:
    """Run pip and exit as it would. Our own exit path has other codes for a broken stream."""
    values, arguments = _parse(args.arguments)
    python = values["--python"][-1] if values["--python"] else None
    export_own_options(values)
    if arguments in ([], ["-h"], ["--help"]):
        with contextlib.suppress(OSError):
            print(_HELP)
    active = default_python()
    if not python and active != sys.executable and not is_in(active, sys.prefix):
        if not is_activated(active):
            say(f"note: no environment is active, so this is the pip of {active}")
        sys.exit(_run_pip_of(active, arguments, is_named=False))
    if not find_spec("pip"):
        sys.exit(_run_pip_of(locate(python) if python else sys.executable, arguments, bool(python)))

    this_tool().prepare_runner(None, _INSTALLER, is_named=False)
    sys.argv = ["pip", *arguments]
    if python:
        sys.argv[1:1] = ["--python", python]
    try:
        runner.main()
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)
    sys.exit(0)


def _run_pip_of(python: str, arguments: list[str], is_named: bool) -> int:
    script = this_tool().prepare_runner(None, _INSTALLER, is_named)
    try:
        return subprocess.call([python, script, *arguments])
    except OSError as error:
        raise InputError(f"cannot start {python}: {error.strerror}; check --python") from None


COMMAND = Command("run pip, without the wheels that do not fit the GPUs", None, _run)
