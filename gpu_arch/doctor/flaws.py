"""Turns what the judge says of an environment, of whatever kind, into findings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpu_arch.context import Context
from gpu_arch.doctor.cures import Cures
from gpu_arch.doctor.findings import Confidence, Finding, Status
from gpu_arch.doctor.overlap import is_overlap
from gpu_arch.policy.flaw import Flaw
from gpu_arch.policy.kinds import loading
from gpu_arch.policy.sets import ReleaseSet

_UNCHECKED = "packages.loading"


def findings_of(flaws: Iterable[Flaw], cures: Cures) -> Iterator[tuple[Flaw, Finding]]:
    """One for each id, with the worst flaw that has it."""
    by_id: dict[str, list[Flaw]] = {}
    for flaw in flaws:
        # Kernels, torch's build and overlaps have findings that are there even when all is well.
        if not (flaw.of_kernels or flaw.leaves_gpu_unused or is_overlap(flaw)):
            by_id.setdefault(flaw.finding_id, []).append(flaw)
    for name, same in by_id.items():
        worst, *others = sorted(same, key=lambda flaw: not flaw.fails)
        finding = _finding(name, worst)
        evidence = (*finding.evidence, *map(str, others))
        yield worst, replace(finding, evidence=evidence, action=cures.action_for(worst))


def notes(releases: ReleaseSet, context: Context, taken: set[str]) -> list[Finding]:
    """What healthy environments have too, and what could not be checked."""
    found = {}
    for flaw in loading.harmless(releases, context.machine, context.rules):
        name = flaw.finding_id
        if name not in taken:
            found[name] = replace(_finding(name, flaw), status=Status.PASS, note=True)
    if unchecked := loading.unchecked(releases, context.rules):
        summary = "whether some packages load was not checked"
        found[_UNCHECKED] = Finding(_UNCHECKED, Status.NOT_TESTED, summary, tuple(unchecked))
    return list(found.values())


def _finding(name: str, flaw: Flaw) -> Finding:
    status = Status.FAIL if flaw.fails else Status.WARN
    confidence = Confidence.HIGH if flaw.is_measured else Confidence.MEDIUM
    return Finding(name, status, str(flaw), flaw.evidence, confidence=confidence)
