"""Parses the options of `gpu-arch doctor`, and runs it."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Sequence

from gpu_arch.base.locations import redact
from gpu_arch.base.pythons import default_python
from gpu_arch.catalog.store import describe_age
from gpu_arch.cli import command, doctor_report, output
from gpu_arch.cli.doctor_fix import Fixer
from gpu_arch.context import Context
from gpu_arch.doctor.examine import examine
from gpu_arch.doctor.findings import Grade, Report
from gpu_arch.doctor.installers import conda_environment
from gpu_arch.doctor.python import is_conda_without_python
from gpu_arch.errors import InputError

_RUNTIME_TIMEOUT, _LONGEST_TIMEOUT = 120.0, 86_400


def _seconds(text: str) -> float:
    try:
        if 0 < (seconds := float(text.replace(",", "."))) <= _LONGEST_TIMEOUT:
            return seconds
    except ValueError:
        pass
    raise InputError(f"--runtime-timeout: {text!r} is not a number of seconds, like 60")


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--python",
        action="append",
        metavar="PATH",
        help="an interpreter, or an environment's folder; may be repeated",
    )
    parser.add_argument(
        "-n", "--name", action="append", help="a conda environment's name; may be repeated"
    )
    parser.add_argument(
        "--runtime", action="store_true", help="also import each CUDA package, and use each GPU"
    )
    parser.add_argument(
        "--fix", action="store_true", help="run the repair, after asking, and check again"
    )
    parser.add_argument("--yes", action="store_true", help="with --fix, do not ask")
    parser.add_argument(
        "--runtime-timeout",
        type=_seconds,
        default=_RUNTIME_TIMEOUT,
        metavar="SECONDS",
        help="the time limit for --runtime (default: %(default)g)",
    )
    command.add_machine_options(parser)
    command.add_publisher_index_option(parser)
    command.add_offline_option(parser)
    command.add_verbose_option(parser)
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--format", choices=("text", "markdown"), help="default: text")
    command.add_json_option(formats)


def _run(args: argparse.Namespace) -> int:
    if not all(map(str.strip, args.python or ())):
        raise InputError("--python: the path is empty; name an interpreter or an environment")
    index = None
    with contextlib.suppress(InputError):  # pip's configuration is needed only for a repair
        index = command.index_of(args)
    context = command.context_of(args, index)
    again = ["gpu-arch", "doctor", *(["--runtime"] if args.runtime else [])]
    for gpu in context.settings.gpus if args.gpu else ():
        again += ["--gpu", str(gpu)]
    if args.driver:
        again += ["--driver", str(context.settings.driver)]
    if args.torch_index:
        again += ["--torch-index", redact(args.torch_index)]
    runtime = args.runtime_timeout if args.runtime else None
    if args.yes and not args.fix:
        raise InputError("--yes only answers the question that --fix asks; add --fix")
    if args.fix and (args.json or args.format == "markdown"):
        raise InputError("--fix shows its installer's output; leave out --json and --format")
    pythons = _pythons_meant(args)
    reports = examine(context, pythons, runtime, again, args.fix)
    _print(args, context, reports)

    if args.fix and Fixer(context, again, asks=not args.yes).fix(reports):
        output.print_line("")
        reports = examine(context, pythons, runtime, again, args.fix)
        _print(args, context, reports)
    failed = any(one.status is Grade.FAIL for report in reports for one in report.findings)
    return command.FINDING if failed else command.FINE


def _pythons_meant(args: argparse.Namespace) -> list[str]:
    pythons = list(args.python or ())
    for name in args.name or ():
        pythons.append(conda_environment(name))
    if pythons:
        return pythons
    # A conda environment with no Python leaves another first on PATH, usually the base's.
    active = os.environ.get("CONDA_PREFIX")
    if active and is_conda_without_python(active) and not os.environ.get("VIRTUAL_ENV"):
        return [active]
    return [default_python()]


def _print(args: argparse.Namespace, context: Context, reports: Sequence[Report]) -> None:
    if args.json:
        machine = output.machine_json(context.machine)
        catalog = {"date": context.catalog.date}
        output.print_json(machine=machine, catalog=catalog, findings=doctor_report.as_json(reports))
    elif args.format == "markdown":
        print(doctor_report.as_markdown(reports, describe_age(context.catalog)))
    else:
        doctor_report.print_text(reports, describe_age(context.catalog), args.verbose)


COMMAND = command.Command("find out why the GPU does not work in an environment", _configure, _run)
