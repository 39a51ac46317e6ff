"""Runs the `gpu-arch` command. Each subcommand is an entry point, loaded only when it runs."""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from gpu_arch import __version__
from gpu_arch.base.files import leave_no_foreign_bytecode
from gpu_arch.base.terminal import printable, say
from gpu_arch.cli.command import FAILED, Command
from gpu_arch.errors import GpuArchError, InputError, describe

_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from gpu_arch.base.settings import read_host_settings
        from gpu_arch.catalog.store import Catalog, describe_age

        # A mistake in the settings must not hide the version, which a bug report starts with.
        catalog = Catalog(read_host_settings().settings.catalogs)
        print(f"gpu-arch {__version__} ({describe_age(catalog)})")
        parser.exit()


def main(argv: Sequence[str] | None = None, prog: str = "gpu-arch") -> int:
    """Run a subcommand. Exit with 0 if all is fine, 1 for a finding, and 2 for an error."""
    leave_no_foreign_bytecode()
    # Index pages become many objects that all stay in use, so frequent collections free nothing.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # freeing them at exit would take most of a second
    arguments = list(sys.argv[1:] if argv is None else argv)
    return _guarded(lambda: _run(arguments, prog), arguments)


def _guarded(run: Callable[[], int], arguments: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = run()
        sys.stdout.flush()
        return code
    except GpuArchError as error:
        say(printable(f"error: {_with_arguments_redacted(str(error), arguments)}"))
    except ModuleNotFoundError as error:
        # conda's gpu-arch-scanner comes without the libraries for indexes and URLs.
        say(f"error: this needs {error.name}, which is missing; install gpu-arch in full")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        # Python's own exit code would be 1, which scripts read as a verdict.
        say(printable(f"internal error: {describe(error)}; PYTHONDEVMODE=1 shows the traceback"))
    return FAILED


def _with_arguments_redacted(message: str, arguments: list[str]) -> str:
    """Hide the passwords in the arguments that argparse quotes, plainly or by `repr`."""
    from gpu_arch.base.locations import redact

    for argument in sorted(arguments, key=len, reverse=True):
        value = argument
        if argument.startswith("-"):
            value = argument.partition("=")[2] or argument
        if redact(value) != value:
            message = message.replace(repr(value), repr(redact(value)))
            message = message.replace(value, redact(value))
    return message


def _run(arguments: list[str], prog: str) -> int:
    from importlib.metadata import entry_points

    points = {point.name: point for point in entry_points(group="gpu_arch.commands")}
    if arguments and arguments[0] in points:
        name, *rest = arguments
        return _run_command(points[name].load(), rest, f"{prog} {name}")

    parser = _Parser(prog=prog, description="Install CUDA builds that run on your GPUs.")
    parser.add_argument(
        "--version", action=_Version, nargs=0, help="show it, and the catalog's date"
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    # Listing the commands loads every one, which `--version` has no need of.
    if arguments[:1] != ["--version"]:
        for name in sorted(points):
            commands.add_parser(name, help=points[name].load().help)
    parser.parse_args(arguments)
    parser.print_help(sys.stderr)
    return FAILED


def _run_command(command: Command, arguments: list[str], prog: str) -> int:
    if not command.configure:
        return command.run(argparse.Namespace(arguments=arguments))
    parser = _Parser(prog=prog, description=command.help, allow_abbrev=False)
    command.configure(parser)
    return command.run(parser.parse_args(arguments))
