"""Runs `gpu-arch verify`, which checks a package's declared GPUs against its binaries."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from conda_gpu_arch.feedstock import subject
from conda_gpu_arch.feedstock.spec import Claim, Coverage, exact_spec, floor_spec
from conda_gpu_arch.feedstock.subject import Subject
from gpu_arch.base.names import CONDA
from gpu_arch.cli import command, output
from gpu_arch.errors import InputError
from gpu_arch.model import Capability, Outcome
from gpu_arch.report.words import some_of

ERROR, WARNING, NOTE = "error", "warning", "note"
_STYLES = {ERROR: "bold red", WARNING: "yellow", NOTE: "dim"}
_ABOUT_THE_LINE = ("false-claim", "narrow-claim", "undeclared")


@dataclass(frozen=True)
class Diagnostic:
    id: str
    level: str
    summary: str
    gpus: Sequence[Capability] = ()
    libraries: Sequence[str] = ()


def _findings_of_claim(subject: Subject, claim: Claim) -> Iterator[Diagnostic]:
    coverage = subject.coverage
    if not subject.libraries:
        if claim.lines or subject.scan.libraries:
            holds = "only LTO IR" if subject.scan.libraries else "no CUDA code"
            yield Diagnostic(
                "unproved", WARNING, f"it holds {holds}, so no declaration can be proved"
            )
        return
    if not claim.lines:
        yield Diagnostic("undeclared", WARNING, "it declares no architectures")
        return
    for outcome, state in ((Outcome.FAILS, "fails"), (Outcome.DOUBTFUL, "is doubtful")):
        false = list(filter(claim.accepts, coverage.with_outcome(outcome)))
        if claim.is_floor and coverage.future in false:
            false.remove(coverage.future)
            summary = f"`{claim}` also lets in future GPUs, where it {state}; a floor has no end"
            yield Diagnostic("open-floor", NOTE, summary, [coverage.future])
        if false:
            libraries = [
                name
                for name, its in subject.library_coverage.items()
                if not all(its.verdict(gpu).works for gpu in false)
            ]
            summary = (
                f"it claims {coverage.describe(false)}, where it {state}: "
                f"{coverage.verdict(false[0]).reason}; see {some_of(libraries)}"
            )
            yield Diagnostic("false-claim", ERROR, summary, false, libraries)
    if unclaimed := [gpu for gpu in coverage.served if not claim.accepts(gpu)]:
        summary = f"it shuts out {coverage.describe(unclaimed)}, which it serves"
        yield Diagnostic("narrow-claim", WARNING, summary, unclaimed)
    yield from _findings_of_libraries(subject, list(filter(claim.accepts, coverage.served)))


def _findings_of_libraries(subject: Subject, claimed: list[Capability]) -> Iterator[Diagnostic]:
    """Report a library that lacks a claimed GPU, which the verdict on the whole may hide."""
    behind: dict[tuple[Capability, ...], list[str]] = {}
    for name, its in subject.library_coverage.items():
        if gpus := tuple(gpu for gpu in claimed if its.verdict(gpu).fails):
            behind.setdefault(gpus, []).append(name)
    for gpus, names in behind.items():
        summary = (
            f"{some_of(names)} cannot load on {subject.coverage.describe(gpus)}, but the rest "
            "outweighs that; if it is essential, verify again with it as the only --core"
        )
        yield Diagnostic("library-behind", NOTE, summary, gpus, names)


def _findings_of_targets(coverage: Coverage) -> Iterator[Diagnostic]:
    """Report the choices of targets that CEP 46 advises against."""
    targets, served = coverage.kernels.targets, coverage.served
    if not served:
        return
    if gaps := [gpu for gpu in coverage.let_in_by_floor if gpu < served[-1]]:
        summary = f"it has a gap at {coverage.describe(gaps)}; CEP 46 advises against gaps"
        yield Diagnostic("gap", NOTE, summary, gaps)
    top = max(target.capability for target in targets)
    at_top = [target for target in targets if target.capability == top]
    open_ended = coverage.future in served
    if not open_ended or not any(target.ptx and not target.suffix for target in at_top):
        effect = "" if open_ended else ", so future GPUs cannot run it"
        summary = (
            f"most of its code has no portable PTX for its top target, {top}{effect}; "
            f"CEP 46 advises compute_{top.major}{top.minor}"
        )
        yield Diagnostic("no-ptx", NOTE, summary)
    if not open_ended and all(target.suffix for target in at_top):
        alone = targets if all(target.suffix for target in targets) else at_top
        summary = (
            f"it has {' '.join(map(str, alone))} with no plain target beside; "
            "CEP 46 rules out an `a` or `f` target alone"
        )
        yield Diagnostic("specific-alone", NOTE, summary)


def _findings_of_loss(new: Subject, old: Subject) -> Iterator[Diagnostic]:
    wider = max(new.coverage, old.coverage, key=lambda coverage: coverage.future)
    pairs = {gpu: (old.coverage.verdict(gpu), new.coverage.verdict(gpu)) for gpu in wider.gpus}
    if lost := [gpu for gpu, (was, now) in pairs.items() if was.works and not now.works]:
        summary = f"it has lost {wider.describe(lost)}, which {old.label} served"
        yield Diagnostic("lost", WARNING, summary, lost)
    to_jit = (Outcome.RUNS, Outcome.JIT)
    slower = [gpu for gpu, (was, now) in pairs.items() if (was.outcome, now.outcome) == to_jit]
    if slower:
        summary = f"it reaches {wider.describe(slower)} only through PTX, unlike {old.label}"
        yield Diagnostic("now-jit", NOTE, summary, slower)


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
    rules = command.context_of(args).rules
    old = None if args.against is None else subject.load(args.against, args, rules, args.prefix)
    if old and not old.libraries:
        raise InputError(
            f"--against: {old.label} holds no CUDA code to compare with; "
            "give the package that has the kernels"
        )
    reports = []
    for what in packages:
        reports.append(_Report(subject.load(what, args, rules, args.prefix), old, args.strict))
        if not args.json:
            _print(reports[-1])
    if args.json:
        output.print_json(results=list(map(_report_json, reports)))
    return command.FINE if all(report.passed for report in reports) else command.FINDING


class _Report:
    """Holds the findings about one package, the worst first."""

    def __init__(self, new: Subject, old: Subject | None, strict: bool) -> None:
        self.subject = new
        package = new.scan.package
        if package.ecosystem != CONDA:
            raise InputError(
                f"{new.label} is not a conda package, so it declares nothing; "
                "`gpu-arch declare` gives the line for it"
            )
        try:
            self.claim = Claim([*package.requires, *package.constrains])
        except InputError as error:
            raise InputError(f"{new.label}: {error}") from None
        self.findings = [
            *_findings_of_claim(new, self.claim),
            *(_findings_of_loss(new, old) if old else ()),
            *_findings_of_targets(new.coverage),
        ]
        self.findings.sort(key=lambda finding: list(_STYLES).index(finding.level))
        failing = (ERROR, WARNING) if strict else (ERROR,)
        self.passed = not any(finding.level in failing for finding in self.findings)


def _print(report: _Report) -> None:
    coverage = report.subject.coverage
    state = output.styled("passed", "green") if report.passed else output.styled("FAILED", "red")
    output.print_line(output.styled(report.subject.label, "bold"), ": ", state)
    rows = [
        ("declares", str(report.claim) or "nothing"),
        ("holds", " ".join(map(str, coverage.kernels.targets)) or "no code for any GPU"),
        *((finding.level, finding.summary) for finding in report.findings),
    ]
    if any(finding.id in _ABOUT_THE_LINE for finding in report.findings):
        no_line = "no GPU can load enough of its code; name its core libraries with --core"
        as_floor = floor_spec(coverage) if report.claim.is_floor else None
        rows.append(("declare", as_floor or exact_spec(coverage) or no_line))
    for heading, text in rows:
        output.print_line(
            "  ", output.styled(f"{heading}:".ljust(10), _STYLES.get(heading, "")), text
        )


def _report_json(report: _Report) -> dict[str, object]:
    package, coverage = report.subject.scan.package, report.subject.coverage
    return {
        "name": package.name,
        "version": package.version,
        "build": package.build,
        "passed": report.passed,
        "declared": list(report.claim.lines),
        "spec": exact_spec(coverage),
        "targets": list(map(str, coverage.kernels.targets)),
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
