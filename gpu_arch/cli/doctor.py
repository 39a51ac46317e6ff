"""Runs `gpu-arch doctor`, and prints its report as text, Markdown or JSON."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
from collections.abc import Iterator, Sequence

from gpu_arch import __version__
from gpu_arch.base.locations import redact
from gpu_arch.base.pythons import default_python
from gpu_arch.catalog.store import describe_age
from gpu_arch.cli import command, output
from gpu_arch.cli.doctor_fix import Fixer
from gpu_arch.context import Context
from gpu_arch.doctor.examine import Trials, examine
from gpu_arch.doctor.findings import Finding, Grade, Report
from gpu_arch.doctor.installers import conda_environment
from gpu_arch.doctor.packages import PRELOAD
from gpu_arch.doctor.python import is_conda_without_python
from gpu_arch.doctor.torch import BUILD, INSTALLED, RUNTIME
from gpu_arch.errors import InputError
from gpu_arch.report.commands import render

_STYLES = {"fail": "bold red", "warn": "yellow", "unknown": "yellow", "pass": "green"}
_MARGIN = 9
_RUNTIME_TIMEOUT, _LONGEST_TIMEOUT = 120.0, 86_400


def _findings_json(reports: Sequence[Report]) -> list[dict[str, object]]:
    return [
        {
            "id": finding.id,
            "python": report.python,
            "status": finding.status.value,
            "summary": finding.summary,
            "confidence": finding.confidence.value,
            "evidence": [*finding.evidence, *finding.details],
            "cause": finding.cause,
            "action": str(finding.action),
            "runnable": bool(finding.action.command),
            "alternative": str(finding.action.alternative or "") or None,
            "verify": finding.verify,
        }
        for report in reports
        for finding in report.findings
    ]


def _problems(report: Report) -> Iterator[tuple[Finding, list[Finding]]]:
    """Yield each problem that has no cause in its report, with the problems that it causes."""
    roots: dict[str, str] = {}
    problems = [finding for finding in report.findings if finding.is_problem]
    for finding in problems:
        roots[finding.id] = roots.get(finding.cause or "", finding.id)
    for root in problems:
        if roots[root.id] == root.id:
            yield root, [one for one in problems if roots[one.id] == root.id and one is not root]


def _line(label: str, text: str, style: str = "") -> None:
    output.print_line(
        output.styled(label.ljust(_MARGIN), _STYLES.get(label, "dim")), output.styled(text, style)
    )


def _print_text(reports: Sequence[Report], catalog: str, is_verbose: bool) -> None:
    machine, *environments = reports
    output.print_line(output.styled(f"For {machine.description}", "bold"), f", by the {catalog}")
    _print_problems(machine, is_verbose)
    for report in environments:
        output.print_line(output.styled(f"{report.description} at {report.python}", "bold"))
        _print_problems(report, is_verbose)
        for finding in report.findings:
            if finding.note and not finding.cause and (is_verbose or _needs_attention(finding)):
                _line("note", finding.summary)
        _print_rest([*machine.findings, *report.findings])


def _needs_attention(note: Finding) -> bool:
    """Tell whether a note has something to do, or is about something that is not well."""
    is_well = note.status is Grade.PASS and not note.is_accepted and note.id not in (BUILD, PRELOAD)
    return bool(str(note.action)) or not is_well


def _print_problems(report: Report, is_verbose: bool) -> None:
    """Print each problem in three lines at most, or with `is_verbose` in full."""
    for finding, effects in _problems(report):
        action = finding.action
        more = f", and {len(effects)} more for the same reason" if effects else ""
        _line(finding.status.value, f"{finding.summary} [{finding.id}]{more}")
        # A cure without a command leaves room for the last evidence, which is often the error.
        evidence = () if action.command else finding.evidence[-1:]
        if is_verbose:
            following = [f"{effect.summary} [{effect.id}]" for effect in effects]
            evidence = (*finding.evidence, *finding.details, *following)
        for line in evidence:
            _line("", line, "dim")
        _line("fix", action.advice)
        if action.command:
            _line("", render(action.command), "bold")
        if action.alternative and (is_verbose or not (action.command or evidence)):
            _line("or", render(action.alternative.command), "bold")
        if finding.status is Grade.FAIL and is_verbose:
            _line("verify", finding.verify)
        print()


def _print_rest(findings: Sequence[Finding]) -> None:
    passed = [one for one in findings if one.status is Grade.PASS and not one.note]
    words = [one.summary for one in passed if one.id == BUILD or one.runs_operation]
    count = sum(one.id.startswith("kernels.") for one in passed)
    imported = sum(one.id.endswith(".import") for one in passed)
    others = len(passed) - count - imported - len(words)
    if count:
        words.append(f"the CUDA code of {count} package{'s' if count > 1 else ''} fits")
    if imported:
        words.append(f"{imported} packages import" if imported > 1 else "1 package imports")
    if others:
        words.append(f"{others} {'other ' if words else ''}check{'s' if others > 1 else ''}")
    if words:
        _line("pass", "; ".join(words))
    for finding in findings:
        if finding.id == INSTALLED and finding.status is Grade.NOT_APPLICABLE:
            _line("note", finding.summary)
    untested = [one for one in findings if one.status is Grade.NOT_TESTED and not one.cause]
    if untested:
        names = (one.id + (" (add --runtime)" if one.id == RUNTIME else "") for one in untested)
        _line("untested", ", ".join(names))


def _as_markdown(reports: Sequence[Report], catalog: str) -> str:
    parts = [f"## gpu-arch doctor {__version__}", f"By the {catalog}."]
    for report in reports:
        heading = f"{report.description} at {report.python}" if report.python else None
        parts.append(f"### {output.text(_shared(heading or f'For {report.description}'))}")
        for finding, _ in _problems(report):
            parts.append(f"**{finding.status.value}**: {output.text(_shared(finding.summary))}")
            evidence = (*finding.evidence, *finding.details)
            parts.append("\n".join(f"- {output.text(_shared(one))}" for one in evidence))
            parts.append(output.text(_shared(finding.action.advice)))
            if finding.action.command:
                parts.append(output.code_block(_shared(render(finding.action.command))))
        rows = [
            (one.id, one.status.value, one.confidence.value, _shared(one.summary), one.cause or "")
            for one in report.findings
            if one.status is not Grade.NOT_APPLICABLE or one.note
        ]
        if rows:
            parts.append(output.table(("Check", "Grade", "Confidence", "Finding", "Cause"), rows))
    return "\n\n".join(filter(None, parts))


def _shared(text: str) -> str:
    """Take the user's home folder out of paths, since a bug report is public."""
    home = os.path.expanduser("~").rstrip(os.sep)
    return re.sub(rf"(?<![\w/\\]){re.escape(home)}(?=[/\\])", "~", text) if home else text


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
    depths = parser.add_mutually_exclusive_group()
    depths.add_argument(
        "--no-import", action="store_true", help="only read the files, and import nothing"
    )
    depths.add_argument(
        "--runtime", action="store_true", help="also use each GPU, and import all that needs torch"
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
        help="the time limit for each import and use of a GPU (default: %(default)g)",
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
    again = ["gpu-arch", "doctor"]
    if args.runtime or args.no_import:
        again.append("--runtime" if args.runtime else "--no-import")
    for gpu in context.settings.gpus if args.gpu else ():
        again += ["--gpu", str(gpu)]
    if args.driver:
        again += ["--driver", str(context.settings.driver)]
    if args.torch_index:
        again += ["--torch-index", redact(args.torch_index)]
    trials = Trials(not args.no_import, args.runtime, args.runtime_timeout)
    if args.yes and not args.fix:
        raise InputError("--yes only answers the question that --fix asks; add --fix")
    if args.fix and (args.json or args.format == "markdown"):
        raise InputError("--fix shows its installer's output; leave out --json and --format")
    pythons = _pythons_meant(args)
    reports = examine(context, pythons, trials, again, args.fix)
    _print_reports(args, context, reports)

    if args.fix:
        repaired = Fixer(context, again, asks=not args.yes).fix(reports, trials)
        if repaired:
            reports = repaired
            output.print_line("")
            _print_reports(args, context, reports)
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
    return [default_python(os.curdir)]


def _print_reports(args: argparse.Namespace, context: Context, reports: Sequence[Report]) -> None:
    if args.json:
        machine = output.machine_json(context.machine)
        catalog = {"date": context.catalog.date}
        output.print_json(machine=machine, catalog=catalog, findings=_findings_json(reports))
    elif args.format == "markdown":
        print(_as_markdown(reports, describe_age(context.catalog)))
    else:
        _print_text(reports, describe_age(context.catalog), args.verbose)


COMMAND = command.Command("find out why the GPU does not work in an environment", _configure, _run)
