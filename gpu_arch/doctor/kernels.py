"""Checks each package's CUDA libraries: that they are intact, are its own, and fit the GPU."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace

from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Confidence, Cure, Finding, Grade
from gpu_arch.doctor.repair import Repair
from gpu_arch.errors import DamagedError
from gpu_arch.evidence import Contents, contents_of
from gpu_arch.evidence.installed import Installed
from gpu_arch.evidence.reading import deciding_files
from gpu_arch.judge.disk import flaw_of_build
from gpu_arch.judge.filter import Assessment
from gpu_arch.judge.flaw import Flaw, Mend
from gpu_arch.judge.kinds.overwritten import is_required
from gpu_arch.judge.sets import ReleaseSet
from gpu_arch.model import Outcome
from gpu_arch.report.words import why

OVERLAP = "packages.overlap"
_LIBRARIES_SHOWN = 3
_DISABLE_JIT = "CUDA_DISABLE_PTX_JIT"


def finding_id(package: Installed) -> str:
    """Name the finding. A wheel and a conda package of one name can both be installed."""
    return f"kernels.conda.{package.name}" if package.is_conda else f"kernels.{package.name}"


def _as_note(misfit: Finding, summary: str) -> Finding:
    evidence = (misfit.summary, *misfit.details)
    passed = Finding(misfit.id, Grade.PASS, summary, evidence, confidence=misfit.confidence)
    return replace(passed, note=True, is_excused=True)


def is_overlap(flaw: Flaw) -> bool:
    return flaw.mend is Mend.REINSTALL and bool(flaw.beside)


class Overlaps:
    """The packages that overwrite each other's CUDA libraries. They share one finding."""

    def __init__(self, environment: Environment, releases: ReleaseSet, flaws: Iterable[Flaw]):
        self._environment = environment
        self._releases = releases
        self._flaws = list(filter(is_overlap, flaws))
        #: The builds whose files belong on top, and those of them whose files are not.
        self.preferred = [environment.package_of(flaw.culprit) for flaw in self._flaws]
        self.overwritten = {environment.package_of(f.culprit) for f in self._flaws if f.fails}

    @property
    def hidden(self) -> set[Installed]:
        """Return the packages whose libraries are overwritten, or will be after the repair."""
        members = [member for flaw in self._flaws for member in flaw.beside]
        for member in self._releases:
            for shared in member.on_disk.shared if member.on_disk else ():
                if member.package in shared.beneath:
                    members.append(member)
        return set(map(self._environment.package_of, members)) - set(self.preferred)

    def finding(self, repair: Repair) -> Finding:
        if not self._flaws:
            return Finding(OVERLAP, Grade.PASS, "no package overwrites another's CUDA library")
        summary = "; ".join(dict.fromkeys(map(str, self._flaws)))
        evidence = tuple(line for flaw in self._flaws for line in flaw.evidence)
        status = Grade.FAIL if self.overwritten else Grade.WARN
        return Finding(OVERLAP, status, summary, evidence, self._action(repair))

    def _action(self, repair: Repair) -> Cure:
        """Reinstall the preferred builds, and remove the others that nothing requires."""
        environment = self._environment
        preferred: dict[Installed, None] = {}
        spare: dict[Installed, None] = {}
        for flaw in self._flaws:
            build = environment.package_of(flaw.culprit)
            if flaw.fails:
                preferred[build] = None
            for member in flaw.beside:
                other = environment.package_of(member)
                if other.is_conda or is_required(member, self._releases, environment.rules):
                    continue
                preferred[build] = spare[other] = None
        if not preferred:
            return Cure("Each is required. Keep what needs them in separate environments.")
        if any(build.is_conda for build in preferred):
            return Cure("conda and pip have both installed it. Remove both, and install one.")
        return repair.reinstall(*preferred, without=list(spare))


class KernelCheck:
    def __init__(self, environment: Environment, repair: Repair) -> None:
        self._context = environment.context
        self._environment = environment
        self._repair = repair
        #: Packages without a rule whose files are intact, but whose code does not fit.
        self._misfits: set[Installed] = set()

    def findings(self, overlaps: Overlaps, earlier_problem: str | None) -> list[Finding]:
        """Check each package. `earlier_problem` is a finding that replaces the framework."""
        environment = self._environment
        hidden, overwritten = overlaps.hidden, overlaps.overwritten
        findings = {}
        # Packages that have a rule are reported first.
        for package in sorted(environment.packages, key=lambda one: not environment.rule_of(one)):
            finding = None if package in hidden else self._check(package)
            if finding:
                findings[package] = finding

        problem = earlier_problem
        framework_fits = False
        for package, finding in findings.items():
            if environment.rule_of(package) is environment.framework_rule:
                framework_fits |= finding.status is Grade.PASS
                if finding.status is Grade.FAIL and package not in overwritten:
                    problem = problem or finding.id

        linked = []
        for package, finding in findings.items():
            is_asked_for = package in self._misfits and environment.framework_brings.get(package)
            if problem and finding.id != problem and self._moves_with_framework(package):
                if finding.note:
                    finding = replace(finding, cause=problem)
                elif finding.is_problem:
                    finding = finding.caused_by(problem)
            elif package in overwritten:
                if finding.is_problem:
                    finding = finding.caused_by(OVERLAP)
            elif framework_fits and not problem and is_asked_for:
                summary = f"{package} may not run, but {environment.framework} fits and asks for it"
                finding = _as_note(finding, summary)
            linked.append(finding)
        return linked

    def _moves_with_framework(self, package: Installed) -> bool:
        environment, rule = self._environment, self._environment.framework_rule
        if package in environment.framework_brings:
            return True
        return bool(rule and not package.direct and environment.needs(package, rule.pypi[0]))

    def _check(self, package: Installed) -> Finding | None:
        if not package.libraries:
            return None
        name = finding_id(package)
        if lost := self._lost_libraries(package):
            evidence = tuple(f"{path} is missing" for path in lost[:_LIBRARIES_SHOWN])
            summary = f"{package} has lost its libraries"
            return Finding(name, Grade.FAIL, summary, evidence, self._repair.reinstall(package))

        contents = contents_of(package.files, self._context)
        error = contents.error
        if isinstance(error, DamagedError):
            # Test data may be damaged on purpose, so only a covered package's is a failure.
            status = Grade.FAIL if self._environment.rule_of(package) else Grade.UNKNOWN
            summary = f"{package} has a damaged library"
            return Finding(name, status, summary, (str(error),), self._repair.reinstall(package))
        if error:
            action = Cure("Run the doctor as a user who can read this environment.")
            return Finding(name, Grade.UNKNOWN, f"{package} cannot be read", (str(error),), action)
        if contents.in_dependency:
            return None
        assessment = Assessment.of(package.files.artifact, contents, self._context.machine)
        if contents.unknown_because and not assessment.verdict.fails:
            return Finding(name, Grade.NOT_TESTED, f"{package}: {contents.unknown_because}")
        if not contents.libraries and not assessment.verdict.fails:
            return None
        return self._finding(package, contents, assessment)

    def _lost_libraries(self, package: Installed) -> list[str]:
        """Return the recorded libraries that are gone, if the package needs them."""
        environment = self._environment
        rule = environment.rule_of(package)
        core = deciding_files(package.files, self._context) if rule else []
        paths = [package.path(name) for name in core or package.libraries]
        lost = [path for path in paths if not os.path.lexists(path)]
        needed = environment.is_support_library(package) and package in environment.framework_brings
        if core or (len(lost) == len(paths) and (needed or rule)):
            return lost
        return []

    def _finding(self, package: Installed, contents: Contents, assessment: Assessment) -> Finding:
        name, machine = finding_id(package), self._context.machine
        evidence = _evidence(contents)
        if not machine.gpus:
            summary = f"there is no GPU to judge {package} for"
            return Finding(name, Grade.NOT_TESTED, summary, evidence)

        verdict = assessment.verdict
        confidence = Confidence.HIGH if contents.kernels.core else Confidence.MEDIUM
        flaw = flaw_of_build(package.package, assessment, self._context)
        status, verb = Grade.PASS, "runs"
        if flaw and flaw.of_kernels and flaw.fails:
            status, verb = Grade.FAIL, "will not run"
        elif flaw and flaw.of_kernels:
            status, verb = Grade.WARN, "may not run"
        elif verdict.outcome is Outcome.UNKNOWN:
            status, verb = Grade.UNKNOWN, "cannot be judged"
        summary = f"{package} {verb}: {why(verdict)}"
        finding = Finding(name, status, summary, confidence=confidence, details=evidence)
        rule = self._context.rules.of(package.package.ecosystem, package.name)
        purpose = rule.needed_only_for if rule else ""
        needs_jit = verdict.outcome is Outcome.JIT and not purpose
        if needs_jit and os.environ.get(_DISABLE_JIT, "0").strip() not in ("", "0"):
            summary = f"{package} will not run: it depends on PTX, and {_DISABLE_JIT} is set"
            action = Cure(f"Unset {_DISABLE_JIT}.")
            return replace(finding, status=Grade.FAIL, summary=summary, action=action)
        if status is Grade.PASS:
            return replace(finding, note=needs_jit)
        if self._repair.can_replace(package):
            return replace(finding, action=self._repair.replace(package))
        if purpose:
            return _as_note(finding, f"{package} {verb}, but it is needed only for {purpose}")
        self._misfits.add(package)
        return replace(finding, action=self._repair.rebuild(package))


def _evidence(contents: Contents) -> tuple[str, ...]:
    if not contents.libraries:
        return ()
    kernels = contents.kernels
    largest = sorted(contents.libraries, key=lambda library: -library.size)[:_LIBRARIES_SHOWN]
    files = ", ".join(os.path.basename(library.name) for library in largest)
    holds = " ".join(map(str, kernels.targets)) or "only LTO IR"
    built = f", built with CUDA {kernels.cuda}" if kernels.cuda else ""
    return (f"measured in {files}: {holds}{built}",)
