"""`gpu-arch verify`."""

from __future__ import annotations

import argparse
import os
from dataclasses import dataclass

from conda_gpu_arch.feedstock import findings, subject
from conda_gpu_arch.feedstock.claims import Claim
from conda_gpu_arch.feedstock.findings import ERROR, NOTE, WARNING, Finding
from conda_gpu_arch.feedstock.spec import exact_spec, floor_spec
from conda_gpu_arch.feedstock.subject import Subject
from gpu_arch.cli import command, output
from gpu_arch.errors import InputError
from gpu_arch.names import CONDA

_STYLES = {ERROR: "bold red", WARNING: "yellow", NOTE: "dim"}
_ABOUT_THE_LINE = ("false-claim", "narrow-claim", "undeclared")


@dataclass(frozen=True)
class _Report:
    subject: Subject
    claim: Claim
    findings: list[Finding]
    passed: bool


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "packages",
        nargs="*",
        metavar="PACKAGE",
        help="a .conda or .tar.bz2 file, or an installed package's name "
        "(default: in a recipe's tests, the package under test)",
    )
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument("--against", metavar="OLD", help="an earlier build, to show what was lost")
    parser.add_argument("--prefix", help="the environment that the package is installed in")
    subject.add_core_option(parser)
    command.add_offline_option(parser)
    command.add_json_option(parser)


def _run(args: argparse.Namespace) -> int:
    packages = args.packages or [os.environ.get("PKG_NAME", "")]
    if not all(packages):
        raise InputError("name a package: a .conda or .tar.bz2 file, or one that is installed")
    old = None if args.against is None else subject.load(args.against, args, args.prefix)
    if old and not old.libraries:
        raise InputError(
            f"--against: {old.label} holds no CUDA code to compare with; "
            "give the package that has the kernels"
        )
    reports = []
    for what in packages:
        reports.append(_report(subject.load(what, args, args.prefix), old, args.strict))
        if not args.json:
            _print(reports[-1])
    if args.json:
        output.print_json(results=list(map(_report_json, reports)))
    return command.FINE if all(report.passed for report in reports) else command.FINDING


def _report(new: Subject, old: Subject | None, strict: bool) -> _Report:
    package = new.scan.package
    if package.ecosystem != CONDA:
        raise InputError(
            f"{new.label} is not a conda package, so it declares nothing; "
            "`gpu-arch declare` gives the line for it"
        )
    try:
        claim = Claim.of([*package.requires, *package.constrains])
    except InputError as error:
        raise InputError(f"{new.label}: {error}") from None
    found = [
        *findings.of_claim(new, claim),
        *(findings.of_loss(new, old) if old else ()),
        *findings.of_targets(new.reach),
    ]
    found.sort(key=lambda finding: list(_STYLES).index(finding.level))
    failing = (ERROR, WARNING) if strict else (ERROR,)
    return _Report(new, claim, found, not any(finding.level in failing for finding in found))


def _print(report: _Report) -> None:
    reach = report.subject.reach
    state = output.styled("passed", "green") if report.passed else output.styled("FAILED", "red")
    output.print_line(output.styled(report.subject.label, "bold"), ": ", state)
    rows = [
        ("declares", str(report.claim) or "nothing"),
        ("holds", " ".join(map(str, reach.kernels.targets)) or "no code for any GPU"),
        *((finding.level, finding.summary) for finding in report.findings),
    ]
    if any(finding.id in _ABOUT_THE_LINE for finding in report.findings):
        no_line = "no GPU can load enough of its code; name its core libraries with --core"
        as_floor = floor_spec(reach) if report.claim.is_floor else None
        rows.append(("declare", as_floor or exact_spec(reach) or no_line))
    for heading, text in rows:
        output.print_line(
            "  ", output.styled(f"{heading}:".ljust(10), _STYLES.get(heading, "")), text
        )


def _report_json(report: _Report) -> dict[str, object]:
    package, reach = report.subject.scan.package, report.subject.reach
    return {
        "name": package.name,
        "version": package.version,
        "build": package.build,
        "passed": report.passed,
        "declared": list(report.claim.lines),
        "spec": exact_spec(reach),
        "targets": list(map(str, reach.kernels.targets)),
        "findings": [
            {
                "id": finding.id,
                "level": finding.level,
                "summary": finding.summary,
                "gpus": list(map(str, finding.gpus)),
                "libraries": list(finding.libraries),
            }
            for finding in report.findings
        ],
    }


COMMAND = command.Command("hold a package's declaration against its binaries", _configure, _run)
