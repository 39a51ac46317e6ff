"""Checks an environment's packages on disk, and links each finding to its cause."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from gpu_arch.catalog.rules import Rule
from gpu_arch.context import Context
from gpu_arch.doctor import kernels, torch
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Change, Confidence, Cure, Finding, Grade, first_failure
from gpu_arch.doctor.imports import Imports
from gpu_arch.doctor.kernels import Overlaps, is_overlap
from gpu_arch.doctor.repair import Repair
from gpu_arch.evidence.installed import Installed
from gpu_arch.judge import decision
from gpu_arch.judge.disk import installed_set
from gpu_arch.judge.flaw import Flaw, Mend
from gpu_arch.judge.kinds import cpu_builds, loading
from gpu_arch.judge.sets import ReleaseSet
from gpu_arch.linking import preload
from gpu_arch.report import cures
from gpu_arch.report.words import listed

PRELOAD = "packages.preload"
_UNCHECKED = "packages.loading"
_ABOUT_TORCH = (torch.INSTALLED, torch.BUILD, *torch.KERNELS)


def check_packages(
    environment: Environment, driver_problem: str | None, imports: Imports | None
) -> list[Finding]:
    """Check every package. With no GPU, `driver_problem` is why kernels go untested."""
    context = environment.context
    releases = installed_set(environment.packages, context)
    found = decision.flaws(releases, context.machine, context.rules)
    overlaps = Overlaps(environment, releases, found)
    repair = Repair(environment)

    # The framework and each build's kernels.
    findings = torch.check(environment, repair)
    check = kernels.KernelCheck(environment, repair)
    builds = check.findings(overlaps, first_failure(findings))
    builds += torch.unrecorded_code(environment, [*findings, *builds])
    if not context.machine.gpus:
        for index, finding in enumerate(builds):
            if finding.status is Grade.NOT_TESTED:
                builds[index] = replace(finding, cause=driver_problem)

    # A framework's replacement also removes the libraries that overlap under it.
    overlap = overlaps.finding(repair)
    unfit = first_failure(one for one in builds if one.id in torch.KERNELS and not one.cause)
    if (
        unfit
        and overlap.is_problem
        and set(overlaps.preferred) <= set(environment.framework_brings)
    ):
        overlap = overlap.caused_by(unfit)
    findings += [overlap, *builds]

    # Every other kind of flaw. One that the files leave in doubt fails if the import shows it.
    harmless = list(loading.harmless(releases, context.machine, context.rules))
    shown = list(filter(imports.confirm, (*found, *harmless))) if imports else []
    found += [flaw for flaw in harmless if flaw in shown]
    for flaw, finding in _findings_of(found, shown, repair):
        if cause := _cause_of(flaw, found, environment, findings):
            finding = finding.caused_by(cause)
        findings.append(finding)
    if context.machine.gpus:
        findings += _check_plugins(releases, environment, repair)
        compilers = repair.compilers
        if compilers.default and compilers.trouble:
            # Most environments never compile CUDA, so an unusable nvcc is only a note.
            summary = f"a build from source would fail: {compilers.trouble}. {compilers.cure()}"
            findings.append(Finding("toolkit.serves", Grade.PASS, summary, note=True))
    findings += _notes(harmless, releases, context, taken={finding.id for finding in findings})
    findings += _note_preload(environment.python.folders)
    return _joined_by_repair(findings)


def _note_preload(folders: Sequence[str]) -> list[Finding]:
    """Show the preload file that Python runs, if there is one."""
    for folder in folders:
        if table := preload.written(folder):
            path = preload.paths_in(folder)[0]
            summary = f"{path} loads NVIDIA's libraries for {listed(list(table))}"
            evidence = tuple(f"{module}: {', '.join(paths)}" for module, paths in table.items())
            return [Finding(PRELOAD, Grade.PASS, summary, evidence, note=True)]
    return []


def _cause_of(
    flaw: Flaw, found: Sequence[Flaw], environment: Environment, findings: Sequence[Finding]
) -> str | None:
    """Return the failure of a package in this flaw, whose repair may end the flaw too."""
    ids = set()
    for member in flaw.involved:
        package = environment.package_of(member)
        ids.add(kernels.finding_id(package))
        for other in found:
            if other.mend is Mend.FOLLOW_FRAMEWORK and other.culprit is member:
                ids.add(other.finding_id)
        if package is environment.framework:
            ids.update(_ABOUT_TORCH)
    mended = [one for one in findings if one.id in ids and (one.action.change or one.cause)]
    return first_failure(mended)


def _joined_by_repair(findings: Sequence[Finding]) -> list[Finding]:
    """Group the problems that one change repairs under the first of the worst."""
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
    return finding.status is not Grade.FAIL, finding.id not in _ABOUT_TORCH


def _findings_of(
    flaws: Iterable[Flaw], shown: Sequence[Flaw], repair: Repair
) -> Iterator[tuple[Flaw, Finding]]:
    """Yield one finding for each id, with its worst flaw. Failed imports have `shown` some."""
    by_id: dict[str, list[Flaw]] = {}
    for flaw in flaws:
        # Kernels, torch's build and overlaps have their own checks, which also report a pass.
        if not (flaw.of_kernels or flaw.leaves_gpu_unused or is_overlap(flaw)):
            by_id.setdefault(flaw.finding_id, []).append(flaw)
    for same in by_id.values():
        worst, *others = sorted(same, key=lambda flaw: not (flaw.fails or flaw in shown))
        finding = _finding(worst)
        if worst in shown:
            finding = replace(finding, status=Grade.FAIL, confidence=Confidence.HIGH)
        action = repair.action_for(worst, fails=finding.status is Grade.FAIL)
        evidence = (*finding.evidence, *map(str, others))
        yield worst, replace(finding, evidence=evidence, action=action)


def _notes(
    harmless: Iterable[Flaw], releases: ReleaseSet, context: Context, taken: set[str]
) -> list[Finding]:
    """Report harmless flaws, and the packages that could not be checked."""
    found = {}
    for flaw in harmless:
        name = flaw.finding_id
        if name not in taken:
            found[name] = replace(_finding(flaw), status=Grade.PASS, note=True)
    if unchecked := loading.unchecked(releases, context.rules):
        summary = "whether some packages load was not checked"
        found[_UNCHECKED] = Finding(_UNCHECKED, Grade.NOT_TESTED, summary, tuple(unchecked))
    return list(found.values())


def _finding(flaw: Flaw) -> Finding:
    status = Grade.FAIL if flaw.fails else Grade.WARN
    confidence = Confidence.HIGH if flaw.is_measured else Confidence.MEDIUM
    return Finding(flaw.finding_id, status, str(flaw), flaw.evidence, confidence=confidence)


def _check_plugins(
    releases: ReleaseSet, environment: Environment, repair: Repair
) -> Iterator[Finding]:
    for rule in environment.rules.covered():
        for flaw in cpu_builds.without_plugin(releases, rule):
            action = _add_plugin(environment.package_of(flaw.culprit), rule, environment, repair)
            yield replace(_finding(flaw), id=f"{rule.name}.build", action=action)


def _add_plugin(package: Installed, rule: Rule, environment: Environment, repair: Repair) -> Cure:
    if package.is_conda:
        change = Change(is_conda=True, unpinned=(f"{package.name}=*=cuda*",))
        return Cure(cures.install([package.name]), change)
    # The framework's CUDA major comes first, since libraries of two write over each other.
    framework = environment.framework
    major = framework.package.stated_cuda if framework else None
    ways = sorted(rule.requested_as, key=lambda way: f"cuda{major}" not in way[1])
    for plugin, request in ways:
        (extra,) = Requirement(request).extras
        wanted = list(environment.requirements(package, extra, only=plugin))
        for requirement in wanted:
            requirement.marker = None
        if wanted and (action := repair.add(wanted)):
            return action
    _, best_request = ways[0]
    return Cure(f"Install {best_request} with `gpu-arch pip install`.")
