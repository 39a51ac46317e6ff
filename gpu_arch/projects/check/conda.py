"""Judges conda specs by the set that a solver chooses, or by the catalog if none is solved."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from gpu_arch.base.locations import redact
from gpu_arch.base.names import CONDA
from gpu_arch.base.terminal import command_line
from gpu_arch.catalog.rows import CatalogBuild
from gpu_arch.evidence import Contents, Effort, contents_of, contents_of_row
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.model import Evidence, KernelSet
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.conda_spec import CondaSpec, is_cuda_build
from gpu_arch.projects.check.checker import Checker, CheckResult, badness, with_flaws
from gpu_arch.projects.manifests.listing import CondaEnvironment, ListingEntry
from gpu_arch.report.conda_advice import why_unsolved
from gpu_arch.resolve.conda_request import (
    CONDA_FORGE,
    CondaRequest,
    has_version_of_cuda,
    reach,
    requests_of,
)

if TYPE_CHECKING:
    from gpu_arch.resolve.conda_advice import CondaAdvice


class CondaCheck:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._context = checker.context
        self._listing = checker.listing

    @cached_property
    def environments(self) -> list[CondaAdvice]:
        """Solve each environment of the listing. A lock has been solved already."""
        return [] if self._listing.is_lock else self._advice_on(requests_of(self._listing))

    def _advice_on(self, requests: Sequence[CondaRequest]) -> list[CondaAdvice]:
        if not requests:
            return []
        from gpu_arch.resolve.conda_advice import advice_on  # loads rattler

        return advice_on(requests, self._context, offline=self._context.opener is None)

    def _worst_first(self, group: str) -> list[CondaAdvice]:
        """Return the environments that install a group, the one with the most flaws first."""
        found = [one for one in self.environments if group in one.request.environment.groups]
        return sorted(found, key=lambda advice: -len(advice.flaws))

    def members(self, group: str) -> list[Member]:
        """Return the set that a group is installed in; of several, the one with the most flaws."""
        environments = self._worst_first(group)
        return list(environments[0].plain or ()) if environments else []

    def judge(self, entry: ListingEntry, spec: CondaSpec) -> CheckResult:
        results = []
        for advice in self._worst_first(entry.group):
            member = advice.plain.get(spec.name, CONDA) if advice.plain else None
            if member:
                results.append(self._of_solution(entry, member, advice))
            elif not advice.plain:
                results.append(self._unsolved(entry, spec, advice.request))
        if not results:
            return self._unsolved(entry, spec, self._whole)
        return max(results, key=lambda result: badness(with_flaws(result, {}).verdict))

    def notes(self) -> Iterator[str]:
        for reason in dict.fromkeys(map(why_unsolved, self.environments)):
            if reason and self._context.machine.gpus:
                yield f"The catalog alone answers for the conda specs, as {reason}."

    def in_need(self, results: Sequence[CheckResult]) -> list[CondaAdvice]:
        """Return the advice for each set that fails, or that would leave the GPU unused."""
        failing = [one for one in results if one.ecosystem == CONDA and one.verdict.fails]
        if not self.environments:
            return self._advice_on(self._replacements(failing))
        in_need = []
        for advice in self.environments:
            groups = advice.request.environment.groups
            fails_unsolved = not advice.plain and any(one.group in groups for one in failing)
            if advice.is_in_need or fails_unsolved:
                in_need.append(advice)
        return in_need

    def _replacements(self, failing: Sequence[CheckResult]) -> list[CondaRequest]:
        """Ask for the failing projects of a lock or a package file, at any release."""
        rules = self._context.rules
        listed = {entry.name for entry in self._listing.entries}
        specs = []
        for result in failing:
            family = [name for name in rules.family(CONDA, result.name) if name in listed]
            if not has_version_of_cuda(result.name, rules):
                specs.append(CondaSpec(family[0] if family else result.name))
        environment = self._whole.environment
        if "python" in listed:
            python = CondaSpec("python", "{}.{}.*".format(*self._listing.interpreter.python))
            environment = replace(environment, constraints=(python,))
        return [replace(self._whole, environment=environment).with_specs(specs)] if specs else []

    @cached_property
    def _whole(self) -> CondaRequest:
        specs = [entry.what for entry in self._listing.entries if isinstance(entry.what, CondaSpec)]
        environment = CondaEnvironment(channels=tuple(self._listing.channels))
        return CondaRequest(tuple(specs), environment, self._listing.interpreter.platform)

    def _unsolved(self, entry: ListingEntry, spec: CondaSpec, request: CondaRequest) -> CheckResult:
        result = _CatalogCheck(self._checker, request).judge(entry.asked, spec)
        if result:
            return result
        command = command_line(self._listing.dry_run)
        reason = "could not tell which build conda takes"
        if self._listing.is_lock or _is_exact(spec):
            reason, command = "it has not been measured", ""
        result = self._checker.unknown(entry.asked, entry.name, reason)
        is_covered = self._context.rules.covering(CONDA, entry.name) is not None
        return replace(result, command=command, routine=not is_covered, ecosystem=CONDA)

    def _of_solution(self, entry: ListingEntry, member: Member, advice: CondaAdvice) -> CheckResult:
        releases = advice.plain or ReleaseSet([])
        family = self._context.rules.family(CONDA, member.name)
        culprits = {flaw.culprit.name for flaw in advice.flaws}
        brings = []
        for other in list(reach(releases, [member.name]).values())[1:]:
            is_shown = other.assessment or other.name in culprits
            if is_shown and (self._checker.follows or other.name in family):
                brings.append(self._of_member(str(other), other, advice, is_judged=True))

        brings.sort(key=lambda brought: brought.name not in family)
        result = self._of_member(entry.asked, member, advice, is_judged=bool(brings))
        for brought in brings:
            if brought.name in family and brought.kernels.groups and not result.kernels.groups:
                result = replace(result, kernels=brought.kernels)
        is_routine = not member.assessment and not brings and not result.command
        return replace(result, brings=tuple(brings), routine=is_routine)

    def _of_member(
        self, asked: str, member: Member, advice: CondaAdvice, is_judged: bool
    ) -> CheckResult:
        """Judge a member. With `is_judged`, its dependencies answer for it if it has no verdict."""
        artifact = advice.artifact_of(member)
        if member.assessment:
            kernels, verdict = member.assessment.kernels, member.assessment.verdict
        else:
            is_toolkit = has_version_of_cuda(artifact.name, self._context.rules)
            if is_judged or is_toolkit or not artifact.stated_cuda:
                contents = Contents(KernelSet(evidence=Evidence.DECLARED))
            else:
                contents = contents_of(artifact, self._context, Effort.RECALL)
            kernels, verdict = contents.kernels, self._checker.assess(artifact, contents).verdict
            if not artifact.stated_cuda and not is_judged:
                verdict = replace(verdict, reason="it does not depend on CUDA")
        rule = self._context.rules.of(CONDA, member.name)
        command = ""
        if not kernels.known and not verdict.fails and (not rule or rule.covers):
            command = command_line(["gpu-arch", "check", redact(artifact.location or "")])
        identity = (asked, member.name, member.version, artifact.filename)
        return CheckResult(*identity, kernels, verdict, ecosystem=CONDA, command=command)


class _CatalogCheck:
    """Judges a spec with no solve, where all the catalog's builds that it allows agree."""

    def __init__(self, checker: Checker, request: CondaRequest) -> None:
        self._checker = checker
        self._context = checker.context
        self._request = request

    def judge(self, asked: str, spec: CondaSpec) -> CheckResult | None:
        """Judge a spec, or return None if only a solve can tell."""
        rows = self._declared_rows(spec) or self._measured_rows(spec)
        results = [self._of_row(asked, row) for row in rows]
        if len({result.verdict.outcome for result in results}) == 1:
            if _is_exact(spec):
                return results[0]
            # conda may take a build that the catalog lacks, so the evidence is weaker.
            verdict = results[-1].verdict
            if verdict.evidence is Evidence.MEASURED:
                verdict = replace(verdict, evidence=Evidence.SIBLING)
            version = rows[0].version if len({row.version for row in rows}) == 1 else ""
            return replace(
                results[-1], version=version, filename="", verdict=verdict, artifact=None
            )

        result = self._result(asked, spec.name, spec.plain_version, self._by_name(spec))
        return result if result.kernels.known or result.verdict.fails else None

    def _of_row(self, asked: str, row: CatalogBuild) -> CheckResult:
        if not row.is_declared:
            return self._checker.check_artifact(asked, row.artifact())
        return self._result(asked, row.name, row.version, contents_of_row(row, self._context.rules))

    def _result(self, asked: str, name: str, version: str, contents: Contents) -> CheckResult:
        build = Artifact(CONDA, name, version, "", self._checker.interpreter.platform, "")
        return replace(CheckResult.of(asked, self._checker.assess(build, contents)), artifact=None)

    def _by_name(self, spec: CondaSpec) -> Contents:
        """Infer the contents from a spec, which may name a CPU build, a known build or a CUDA."""
        words = spec.build or "_".join(spec.flags)
        named = Artifact(CONDA, spec.name, spec.plain_version, words, self._request.platform, "")
        if named.says_cpu or _is_exact(spec):
            guess = contents_of(named, self._context, Effort.RECALL)
            if named.says_cpu or guess.kernels.groups:
                return guess
        major = spec.plain_version.partition(".")[0]
        if has_version_of_cuda(spec.name, self._context.rules) and major.isdecimal():
            return Contents(KernelSet.unmeasured(int(major)))
        return Contents(KernelSet.unmeasured(named.stated_cuda))

    def _rows(self, spec: CondaSpec) -> list[CatalogBuild]:
        rows = []
        for row in self._context.catalog.builds(CONDA, spec.name):
            if row.platform == self._request.platform and spec.allows_version(row.version):
                rows.append(row)
        return rows

    def _declared_rows(self, spec: CondaSpec) -> list[CatalogBuild]:
        """Return the rows of a project's own channel, like `cuda12.1`, that the request selects."""
        toolkits = self._request.toolkits(self._context.rules)
        rows = []
        for row in self._rows(spec):
            if not row.is_declared:
                continue
            if re.search(rf"(^|[_*]){re.escape(row.build)}($|[._*])", spec.build):
                return [other for other in self._rows(spec) if other.build == row.build]
            cuda = row.build.removeprefix("cuda")
            is_selected = toolkits and all(toolkit.allows_series(cuda) for toolkit in toolkits)
            if is_selected and not spec.build and self._is_from(row.index, spec):
                rows.append(row)
        return rows

    def _is_from(self, channel: str, spec: CondaSpec) -> bool:
        rule = self._context.rules.covering(CONDA, spec.name)
        if rule and rule.conda_cuda_selector in self._request.names:
            return True
        channels = [spec.channel] if spec.channel else self._request.environment.channels
        return [name for name in channels if name in (channel, CONDA_FORGE)][:1] == [channel]

    def _measured_rows(self, spec: CondaSpec) -> list[CatalogBuild]:
        """Return the rows that a spec allows, or none if an unlisted CPU build might meet it."""
        catalog = self._context.catalog
        family = self._context.rules.family(CONDA, spec.name) or (spec.name,)
        has_variants = any(is_cuda_build(row.build) for row in catalog.builds(CONDA, *family))
        names_cuda = is_cuda_build(spec.build) or "cuda" in spec.flags
        if has_variants and not names_cuda and not _is_exact(spec):
            return []
        rows = []
        for row in self._rows(spec):
            builds = [named.build for named in filter(None, map(Artifact.named, row.files))]
            is_allowed = any(spec.matches(row.version, build) for build in builds)
            if is_allowed and (_is_exact(spec) or self._request.allows_cuda_of(row, catalog)):
                rows.append(row)
        return rows


def _is_exact(spec: CondaSpec) -> bool:
    return bool(spec.build) and "*" not in spec.build
