"""Judges the conda specs of a listing, by the set that a solver takes for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from gpu_arch.check.checker import Checker
from gpu_arch.check.conda_unsolved import UnsolvedCheck
from gpu_arch.check.result import Result, with_flaws
from gpu_arch.evidence import Contents, Effort, contents_of
from gpu_arch.locations import redact
from gpu_arch.manifests.listing import CondaEnvironment, ListingEntry
from gpu_arch.model import Evidence, KernelSet, Outcome
from gpu_arch.names import CONDA
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.plan.conda_request import CondaRequest, has_version_of_cuda, reach, requests_of
from gpu_arch.policy.sets import Member, ReleaseSet
from gpu_arch.terminal import command_line

if TYPE_CHECKING:
    from gpu_arch.plan.conda_advice import CondaAdvice

_BEST_FIRST = list(Outcome)
_NO_CUDA = "it does not depend on CUDA"


class CondaCheck:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._context = checker.context
        self._listing = checker.listing

    @cached_property
    def environments(self) -> list[CondaAdvice]:
        """A list of what is installed has been solved already."""
        return [] if self._listing.is_lock else self._advice_on(requests_of(self._listing))

    def _advice_on(self, requests: Sequence[CondaRequest]) -> list[CondaAdvice]:
        if not requests:
            return []
        from gpu_arch.plan.conda_advice import advice_on  # loads rattler

        return advice_on(requests, self._context, offline=self._context.opener is None)

    def _holding(self, group: str) -> list[CondaAdvice]:
        return [one for one in self.environments if group in one.request.environment.groups]

    def members(self, group: str) -> list[Member]:
        """The set that a group is installed in; of several, that with the most flaws."""
        worst = max(self._holding(group), key=lambda advice: len(advice.flaws), default=None)
        return list(worst.unguided) if worst and worst.unguided else []

    def judge(self, entry: ListingEntry, spec: CondaSpec) -> Result:
        results = []
        # Of results that are equally bad, the first is kept: that of the set with the most flaws.
        for advice in sorted(self._holding(entry.group), key=lambda one: -len(one.flaws)):
            member = advice.unguided.get(spec.name, CONDA) if advice.unguided else None
            if member:
                results.append(self._of_solution(entry, member, advice))
            elif not advice.unguided:
                results.append(self._unsolved(entry, spec, advice.request))
        if not results:
            return self._unsolved(entry, spec, self._whole)
        return max(results, key=_badness)

    def notes(self) -> Iterator[str]:
        for reason in dict.fromkeys(advice.why_unsolved for advice in self.environments):
            if reason and self._context.machine.gpus:
                yield f"The catalog alone answers for the conda specs, as {reason}."

    def in_need(self, results: Sequence[Result]) -> list[CondaAdvice]:
        """The advice for each set that fails, or that would leave the GPU unused."""
        failing = [one for one in results if one.ecosystem == CONDA and one.verdict.fails]
        if not self.environments:
            return self._advice_on(self._replacements(failing))
        in_need = []
        for advice in self.environments:
            groups = advice.request.environment.groups
            fails_unsolved = not advice.unguided and any(one.group in groups for one in failing)
            if advice.is_in_need or fails_unsolved:
                in_need.append(advice)
        return in_need

    def _replacements(self, failing: Sequence[Result]) -> list[CondaRequest]:
        """For a lock or a file, which say only what they have: those projects at any release."""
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

    def _unsolved(self, entry: ListingEntry, spec: CondaSpec, request: CondaRequest) -> Result:
        result = UnsolvedCheck(self._checker, request).judge(entry.asked, spec)
        if result:
            return result
        command = command_line(self._listing.dry_run)
        reason = "could not tell which build conda takes"
        if self._listing.is_lock or (spec.build and "*" not in spec.build):
            reason, command = "it has not been measured", ""
        result = self._checker.unknown(entry.asked, entry.name, reason)
        is_covered = self._context.rules.covering(CONDA, entry.name) is not None
        return replace(result, command=command, routine=not is_covered, ecosystem=CONDA)

    def _of_solution(self, entry: ListingEntry, member: Member, advice: CondaAdvice) -> Result:
        releases = advice.unguided or ReleaseSet([])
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
    ) -> Result:
        """With `is_judged`, one that has no verdict of its own has that of what it brings."""
        artifact = advice.artifact_of(member)
        if member.assessment:
            kernels, verdict = member.assessment.kernels, member.assessment.verdict
        else:
            contents = self._unassessed(artifact, is_judged)
            kernels, verdict = contents.kernels, contents.verdict(self._context.machine)
            if not artifact.stated_cuda and not is_judged:
                verdict = replace(verdict, reason=_NO_CUDA)
        rule = self._context.rules.of(CONDA, member.name)
        command = ""
        if not kernels.known and not verdict.fails and (not rule or rule.covers):
            command = command_line(["gpu-arch", "check", redact(artifact.location or "")])
        identity = (asked, member.name, member.version, artifact.filename)
        return Result(*identity, kernels, verdict, ecosystem=CONDA, command=command)

    def _unassessed(self, artifact: Artifact, is_judged: bool) -> Contents:
        is_toolkit = has_version_of_cuda(artifact.name, self._context.rules)
        if is_judged or is_toolkit or not artifact.stated_cuda:
            return Contents(KernelSet(evidence=Evidence.DECLARED))
        return contents_of(artifact, self._context, Effort.RECALL)


def _badness(result: Result) -> int:
    return _BEST_FIRST.index(with_flaws(result, {}).verdict.outcome)
