"""`gpu-arch doctor`."""

from __future__ import annotations

import argparse

from gpu_arch.cli import command, doctor_report, output
from gpu_arch.doctor.examine import examine
from gpu_arch.doctor.findings import Status
from gpu_arch.doctor.python import default_python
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
        "--runtime", action="store_true", help="also import torch and run it on each GPU"
    )
    parser.add_argument(
        "--runtime-timeout",
        type=_seconds,
        default=_RUNTIME_TIMEOUT,
        metavar="SECONDS",
        help="the time limit for --runtime (default: %(default)g)",
    )
    command.add_machine_options(parser)
    command.add_offline_option(parser)
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--format", choices=("text", "markdown"), help="default: text")
    formats.add_argument("--json", action="store_true", help="print one JSON object")


def _run(args: argparse.Namespace) -> int:
    if not all(map(str.strip, args.python or ())):
        raise InputError("--python: the path is empty; name an interpreter or an environment")
    context = command.context_of(args)
    again = ["gpu-arch", "doctor", *(["--runtime"] if args.runtime else [])]
    for gpu in context.settings.gpus if args.gpu else ():
        again += ["--gpu", str(gpu)]
    if args.driver:
        again += ["--driver", str(context.settings.driver)]
    runtime = args.runtime_timeout if args.runtime else None
    reports = examine(context, args.python or [default_python()], runtime, again)
    if args.json:
        machine = output.machine_json(context.machine)
        output.print_json(machine=machine, findings=doctor_report.as_json(reports))
    elif args.format == "markdown":
        print(doctor_report.as_markdown(reports))
    else:
        doctor_report.print_text(reports)
    failed = any(one.status is Status.FAIL for report in reports for one in report.findings)
    return command.FINDING if failed else command.FINE


COMMAND = command.Command("find out why the GPU does not work in an environment", _configure, _run)
