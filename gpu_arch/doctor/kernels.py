"""Judges the CUDA code on disk, for every installed package that has some."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import cached_property

from gpu_arch.catalog.rules import Rule
from gpu_arch.context import Context
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Action, Confidence, Finding, Status
from gpu_arch.doctor.overlap import OVERLAP, Overlaps
from gpu_arch.doctor.repair import Repair
from gpu_arch.errors import DamagedError
from gpu_arch.evidence import Contents, contents_of
from gpu_arch.evidence.installed import Installed
from gpu_arch.evidence.reading import deciding_files
from gpu_arch.judge.disk import flaw_of_build
from gpu_arch.judge.filter import Assessment
from gpu_arch.model import Outcome
from gpu_arch.report.words import why

_LIBRARIES_SHOWN = 3
_DISABLE_JIT = "CUDA_DISABLE_PTX_JIT"


def finding_id(package: Installed) -> str:
    """A wheel and a conda package of one name can both be installed."""
    return f"kernels.conda.{package.name}" if package.is_conda else f"kernels.{package.name}"


def _as_note(misfit: Finding, summary: str) -> Finding:
    evidence = (misfit.summary, *misfit.details)
    passed = Finding(misfit.id, Status.PASS, summary, evidence, confidence=misfit.confidence)
    return replace(passed, note=True, is_excused=True)


def _caused_by(cause: str, finding: Finding) -> Finding:
    if finding.note:
        return replace(finding, cause=cause)  # it goes when its cause does
    return finding.caused_by(cause) if finding.is_problem else finding


class KernelCheck:
    def __init__(self, context: Context, environment: Environment, repair: Repair) -> None:
        self._context = context
        self._environment = environment
        self._repair = repair
        #: Packages without a rule whose files are sound, but whose code does not fit.
        self._misfits: set[Installed] = set()

    def findings(self, overlaps: Overlaps, earlier_problem: str | None) -> list[Finding]:
        """`earlier_problem` is the id of a finding whose action already replaces the framework."""
        environment = self._environment
        displaced, overwritten = overlaps.displaced, overlaps.overwritten
        findings = {}
        # Covered packages are reported first.
        for package in sorted(environment.packages, key=self._has_no_rule):
            if package in displaced:
                continue
            finding = self._check(package)
            if finding:
                findings[package] = finding

        problem = earlier_problem
        framework_fits = False
        for package, finding in findings.items():
            if self._project(package) is environment.framework_rule:
                framework_fits |= finding.status is Status.PASS
                if finding.status is Status.FAIL and package not in overwritten:
                    problem = problem or finding.id

        linked = []
        for package, finding in findings.items():
            if problem and finding.id != problem and self._moves_with_framework(package):
                finding = _caused_by(problem, finding)
            elif package in overwritten:
                if finding.is_problem:
                    finding = _caused_by(OVERLAP, finding)
            elif framework_fits and not problem and self._is_asked_for_by_framework(package):
                summary = f"{package} may not run, but {environment.framework} fits and asks for it"
                finding = _as_note(finding, summary)
            linked.append(finding)
        return linked

    def _moves_with_framework(self, package: Installed) -> bool:
        environment = self._environment
        if package in environment.framework_brings:
            return True
        return package in self._built_on_framework and not package.direct

    @cached_property
    def _built_on_framework(self) -> list[Installed]:
        rule = self._environment.framework_rule
        return self._environment.needing(rule.pypi[0]) if rule else []

    def _is_asked_for_by_framework(self, package: Installed) -> bool:
        return package in self._misfits and bool(self._environment.framework_brings.get(package))

    def _project(self, package: Installed) -> Rule | None:
        return self._environment.rule_of(package)

    def _has_no_rule(self, package: Installed) -> bool:
        return not self._project(package)

    def _check(self, package: Installed) -> Finding | None:
        if not package.libraries:
            return None
        name = finding_id(package)
        if lost := self._lost_libraries(package):
            evidence = tuple(f"{path} is missing" for path in lost[:_LIBRARIES_SHOWN])
            summary = f"{package} has lost its libraries"
            return Finding(name, Status.FAIL, summary, evidence, self._repair.reinstall(package))

        contents = contents_of(package.files, self._context)
        error = contents.error
        if isinstance(error, DamagedError):
            # Test data may be damaged on purpose, so only a covered package's is a failure.
            status = Status.FAIL if self._project(package) else Status.UNKNOWN
            summary = f"{package} has a damaged library"
            return Finding(name, status, summary, (str(error),), self._repair.reinstall(package))
        if error:
            action = Action("Run the doctor as a user who can read this environment.")
            return Finding(name, Status.UNKNOWN, f"{package} cannot be read", (str(error),), action)
        if contents.in_dependency:
            return None
        assessment = Assessment.of(package.files.artifact, contents, self._context.machine)
        if contents.unknown_because and not assessment.verdict.fails:
            return Finding(name, Status.NOT_TESTED, f"{package}: {contents.unknown_because}")
        if not contents.libraries and not assessment.verdict.fails:
            return None
        return self._finding(package, contents, assessment)

    def _lost_libraries(self, package: Installed) -> list[str]:
        """The recorded libraries that are gone, if the package cannot work without them."""
        core = deciding_files(package.files, self._context) if self._project(package) else []
        paths = [package.path(name) for name in core or package.libraries]
        lost = [path for path in paths if not os.path.lexists(path)]
        needed = (
            self._environment.is_support_library(package)
            and package in self._environment.framework_brings
        )
        if core or (len(lost) == len(paths) and (needed or self._project(package))):
            return lost
        return []

    def _finding(self, package: Installed, contents: Contents, assessment: Assessment) -> Finding:
        name, machine = finding_id(package), self._context.machine
        evidence = _evidence(contents)
        if not machine.gpus:
            summary = f"there is no GPU to judge {package} for"
            return Finding(name, Status.NOT_TESTED, summary, evidence)

        verdict = assessment.verdict
        confidence = Confidence.HIGH if contents.kernels.core else Confidence.MEDIUM
        flaw = flaw_of_build(package.package, assessment, self._context)
        status, verb = Status.PASS, "runs"
        if flaw and flaw.of_kernels:
            status, verb = (
                (Status.FAIL, "will not run") if flaw.fails else (Status.WARN, "may not run")
            )
        elif verdict.outcome is Outcome.UNKNOWN:
            status, verb = Status.UNKNOWN, "cannot be judged"
        summary = f"{package} {verb}: {why(verdict)}"
        finding = Finding(name, status, summary, confidence=confidence, details=evidence)
        rule = self._context.rules.of(package.package.ecosystem, package.name)
        purpose = rule.needed_only_for if rule else ""
        if verdict.outcome is Outcome.JIT and not purpose and _is_ptx_jit_disabled():
            summary = f"{package} will not run: it depends on PTX, and {_DISABLE_JIT} is set"
            action = Action(f"Unset {_DISABLE_JIT}.")
            return replace(finding, status=Status.FAIL, summary=summary, action=action)
        if status is Status.PASS:
            return replace(finding, note=verdict.outcome is Outcome.JIT and not purpose)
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


def _is_ptx_jit_disabled() -> bool:
    return os.environ.get(_DISABLE_JIT, "0").strip() not in ("", "0")
