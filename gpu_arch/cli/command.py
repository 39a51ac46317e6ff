"""Defines a subcommand, the options that subcommands share, and how those options are read."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from gpu_arch.base import terminal
from gpu_arch.base.settings import Value, load_settings
from gpu_arch.errors import GpuArchError, InputError

if TYPE_CHECKING:
    from gpu_arch.context import Context
    from gpu_arch.net.index import Index
    from gpu_arch.packages.interpreter import Interpreter

FINE, FINDING, FAILED = 0, 1, 2
PLATFORMS = ("linux_x86_64", "linux_aarch64", "win_amd64", "win_arm64")


class Command(NamedTuple):
    """The value of an entry point in the group `gpu_arch.commands`.

    With no `configure`, the command gets its arguments unparsed, in `args.arguments`.
    """

    help: str
    configure: Callable[[argparse.ArgumentParser], None] | None
    run: Callable[[argparse.Namespace], int]


def add_machine_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gpu",
        action="append",
        metavar="GPU",
        help="a GPU to use instead of this machine's, like 'RTX 3090' or 8.6; may be repeated",
    )
    parser.add_argument("--driver", help="its CUDA version or its number, like 12.4 or 550.54.15")


def add_resolve_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that say which machine and Python to resolve for, and from where."""
    add_machine_options(parser)
    parser.add_argument("--platform", type=platform_option, help=f"one of {', '.join(PLATFORMS)}")
    parser.add_argument("--python-version", type=_python, metavar="X.Y", help="like 3.12")
    add_publisher_index_option(parser)
    add_offline_option(parser)


def add_publisher_index_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--torch-index",
        metavar="auto|off|URL",
        help="also take torch from PyTorch's own indexes, or from a mirror with {tag} in its URL",
    )


def add_offline_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--offline", action="store_true", help="use only the catalog and the cache")


def add_json_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_verbose_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="also show targets, evidence and all notes"
    )


def platform_option(text: str) -> str:
    from gpu_arch.packages.platforms import platform_of

    if (platform := platform_of(text.strip())) not in PLATFORMS:
        raise InputError(f"--platform: {text!r} is not one of {', '.join(PLATFORMS)}")
    return platform


def _python(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(3)\.?(\d\d?)(\.\d+)?", text.strip(), re.ASCII)):
        raise InputError(f"--python-version: {text!r} is not a version like 3.12")
    return int(match[1]), int(match[2])


def interpreter_of(
    args: argparse.Namespace, say: terminal.Say = terminal.say, folder: str | None = None
) -> Interpreter:
    """Describe the Python of the active environment, or else of the project in `folder`."""
    from gpu_arch.base.pythons import default_python
    from gpu_arch.packages.interpreter import Interpreter

    here = Interpreter()
    python = args.python_version
    if not python and (active := default_python(folder)) != sys.executable:
        from gpu_arch.doctor.python import probe

        found = probe(active)
        python = found.version[:2] if found else None
        if python:
            say("note: this is for Python {}.{}, that of {}".format(*python, active))
        else:
            ours = "{}.{}".format(*here.python)
            say(f"warning: {active} does not start, so this is for Python {ours}")
    return Interpreter(python or here.python, args.platform or here.platform)


def own_options(args: argparse.Namespace) -> tuple[str, ...]:
    """Return the options that make another gpu-arch command answer for the same machine."""
    words = []
    for gpu in args.gpu or ():
        words += ["--gpu", gpu]
    if args.driver:
        words += ["--driver", args.driver]
    if args.platform:
        words += ["--platform", args.platform]
    if args.python_version:
        words += ["--python-version", "{}.{}".format(*args.python_version)]
    return tuple(words)


def index_of(args: argparse.Namespace) -> Index | None:
    """Return the index that pip is configured with, or None with `--offline`."""
    from gpu_arch.net.index import Index, IndexOptions

    return None if getattr(args, "offline", False) else Index(IndexOptions.configured())


def context_of(
    args: argparse.Namespace, index: Index | None = None, project: Mapping[str, Value] | None = None
) -> Context:
    """Build a command's context. It downloads with the client of `index`, or else not at all."""
    from gpu_arch.cli.output import progress_bar
    from gpu_arch.context import Context

    flags = {}
    if gpus := getattr(args, "gpu", None):
        flags["override"] = Value(";".join(gpu.strip() or "''" for gpu in gpus), "--gpu")
    if (driver := getattr(args, "driver", None)) is not None:
        flags["driver"] = Value(driver.strip() or "''", "--driver")
    if publisher_index := getattr(args, "torch_index", None):
        flags["torch_index"] = Value(publisher_index, "--torch-index")
    settings = load_settings(flags, project)
    if settings.stored_as_auto:
        from gpu_arch.resolve.publisher_index import is_configured_for_pypi, settings_for

        is_online = not getattr(args, "offline", False)
        settings = settings_for(settings, is_online and is_configured_for_pypi("."))
    context = Context.create(settings, activity=progress_bar)
    return context.fetching_with(index.opener) if index else context


def agrees(question: str) -> bool:
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        print("\nNobody answered, so nothing was done. --yes skips the question.")
        return False


def has_gpu(context: Context) -> bool:
    """Tell whether there is a GPU to judge for. Raise if the detection failed."""
    from gpu_arch.detect import Status

    if context.detection.status is Status.ERROR:
        raise GpuArchError(
            f"cannot detect the GPUs ({context.detection.trouble}); name them with --gpu"
        )
    return bool(context.machine.gpus)


def require_gpu(context: Context) -> None:
    if not has_gpu(context):
        raise InputError("this machine has no NVIDIA GPU; name one with --gpu, like --gpu 8.6")
