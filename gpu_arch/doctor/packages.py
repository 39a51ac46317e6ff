"""Checks an environment's packages on disk, and links each finding to its cause."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpu_arch.context import Context
from gpu_arch.doctor import flaws, kernels, torch
from gpu_arch.doctor.change import Change
from gpu_arch.doctor.cures import Cures
from gpu_arch.doctor.driver import check_driver
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Finding, Status, first_failure
from gpu_arch.doctor.overlap import Overlaps
from gpu_arch.doctor.plugins import check_plugins
from gpu_arch.doctor.repair import Repair
from gpu_arch.policy import judge
from gpu_arch.policy.disk import installed_set
from gpu_arch.policy.flaw import Flaw, Mend
from gpu_arch.toolkit.answer import Compilers

_ABOUT_TORCH = (torch.INSTALLED, torch.BUILD, *torch.KERNELS)


def check_packages(context: Context, environment: Environment) -> list[Finding]:
    releases = installed_set(environment.packages, context)
    found = judge.flaws(releases, context.machine, context.rules)
    overlaps = Overlaps(environment, releases, found)
    repair = Repair(context, environment)

    # The framework and each build's kernels.
    findings = torch.check(environment, context, repair)
    check = kernels.KernelCheck(context, environment, repair)
    builds = check.findings(overlaps, first_failure(findings))
    builds += torch.unrecorded_code(environment, [*findings, *builds])
    if not context.machine.gpus:
        builds = _untested_for_want_of_a_gpu(builds, context)

    # A framework's replacement also removes the libraries that overlap under it.
    overlap = overlaps.finding(repair)
    unfit = first_failure(one for one in builds if one.id in torch.KERNELS and not one.cause)
    if unfit and overlap.is_problem and set(overlaps.keepers) <= set(environment.framework_brings):
        overlap = overlap.caused_by(unfit)
    findings += [overlap, *builds]

    # Every other kind of flaw.
    for flaw, finding in flaws.findings_of(found, Cures(context, environment, repair)):
        if cause := _cause_of(flaw, found, environment, findings):
            finding = finding.caused_by(cause)
        findings.append(finding)
    if context.machine.gpus:
        findings += check_plugins(environment, repair)
        findings += _check_compiler(repair.compilers)
    findings += flaws.notes(releases, context, taken={finding.id for finding in findings})
    return _joined_by_repair(findings)


def _check_compiler(compilers: Compilers) -> list[Finding]:
    """Most environments never compile CUDA, so an nvcc that cannot serve is only a note."""
    if not compilers.default or not compilers.trouble:
        return []
    summary = f"a build from source would fail: {compilers.trouble}. {compilers.cure()}"
    return [Finding("toolkit.serves", Status.PASS, summary, note=True)]


def _cause_of(
    flaw: Flaw, found: Sequence[Flaw], environment: Environment, findings: Sequence[Finding]
) -> str | None:
    """A failing build among its parties, whose repair comes first and may well end it."""
    ids = set()
    for member in flaw.parties:
        package = environment.package_of(member)
        ids.add(kernels.finding_id(package))
        for other in found:
            if other.mend is Mend.FOLLOW_FRAMEWORK and other.culprit is member:
                ids.add(other.finding_id)
        if package is environment.framework:
            ids.update(_ABOUT_TORCH)
    mended = [one for one in findings if one.id in ids and (one.action.change or one.cause)]
    return first_failure(mended)


def _untested_for_want_of_a_gpu(findings: Iterable[Finding], context: Context) -> list[Finding]:
    driver = check_driver(context.detection, [], None)
    cause = next((finding.id for finding in driver if finding.is_problem), None)
    linked = []
    for finding in findings:
        if finding.status is Status.NOT_TESTED:
            finding = replace(finding, cause=cause)
        linked.append(finding)
    return linked


def _joined_by_repair(findings: Sequence[Finding]) -> list[Finding]:
    """Problems that one change mends are reported once, under the first of the worst."""
    first: dict[Change | None, str] = {}
    for finding in sorted(findings, key=_precedence):
        if finding.action.change and not finding.cause:
            first.setdefault(finding.action.change, finding.id)
    joined = []
    for finding in findings:
        cause = first.get(finding.action.change, finding.id)
        if cause != finding.id and not finding.cause:
            finding = finding.caused_by(cause)
        joined.append(finding)
    return joined


def _precedence(finding: Finding) -> tuple[bool, bool]:
    return finding.status is not Status.FAIL, finding.id not in _ABOUT_TORCH
