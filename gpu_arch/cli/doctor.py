"""`gpu-arch doctor`."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable, Sequence
from functools import partial

from gpu_arch.cli import command, doctor_report, output
from gpu_arch.cli.doctor_fix import Fixer, changes_of, is_unfinished
from gpu_arch.context import Context
from gpu_arch.doctor.examine import examine
from gpu_arch.doctor.findings import Report, Status
from gpu_arch.errors import InputError
from gpu_arch.locations import redact
from gpu_arch.pythons import default_python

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
        "--runtime", action="store_true", help="also run each CUDA package's code on each GPU"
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
    command.add_own_index_option(parser)
    command.add_offline_option(parser)
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--format", choices=("text", "markdown"), help="default: text")
    formats.add_argument("--json", action="store_true", help="print one JSON object")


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
    pythons = args.python or [default_python()]
    examination = partial(_examine, args, context, pythons, runtime, again)
    reports = examination()
    if args.fix:
        reports = _fix(Fixer(context, asks=not args.yes), reports, examination)
    failed = any(one.status is Status.FAIL for report in reports for one in report.findings)
    return command.FINDING if failed else command.FINE


def _fix(
    fixer: Fixer, reports: list[Report], examination: Callable[[], list[Report]]
) -> list[Report]:
    """The reports as they stand afterwards."""
    if not any(map(changes_of, reports)) and not any(map(is_unfinished, reports)):
        output.print_line("There is no command to run.")

    undone = [report for report in reports if fixer.undo_unfinished(report)]
    if undone:
        output.print_line("")
        reports = examination()

    # A plan for a half-repaired environment would not hold for the whole one.
    repaired = [report for report in reports if not is_unfinished(report) and fixer.repair(report)]
    if repaired:
        output.print_line("")
        reports = examination()
    return reports


def _examine(
    args: argparse.Namespace,
    context: Context,
    pythons: Sequence[str],
    runtime: float | None,
    again: Sequence[str],
) -> list[Report]:
    reports = examine(context, pythons, runtime, again)
    if args.json:
        machine = output.machine_json(context.machine)
        output.print_json(machine=machine, findings=doctor_report.as_json(reports))
    elif args.format == "markdown":
        print(doctor_report.as_markdown(reports))
    else:
        doctor_report.print_text(reports)
    return reports


COMMAND = command.Command("find out why the GPU does not work in an environment", _configure, _run)
