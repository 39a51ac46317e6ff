"""What follows from the results for one request: whether it fails, and what to run instead."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from packaging.requirements import Requirement

from gpu_arch.base.names import PYPI
from gpu_arch.base.terminal import command_line
from gpu_arch.judge.sets import Member
from gpu_arch.projects.check.checker import Checker
from gpu_arch.projects.check.conda import CondaCheck
from gpu_arch.projects.check.result import Result
from gpu_arch.projects.manifests.listing import Located, Wanted
from gpu_arch.report import conda_advice
from gpu_arch.report.advice import ways_out
from gpu_arch.report.commands import Invocation
from gpu_arch.report.words import listed, some_of
from gpu_arch.resolve.advice import Advice
from gpu_arch.resolve.working_set import pinned

if TYPE_CHECKING:
    from gpu_arch.resolve.conda_advice import CondaAdvice


@dataclass(frozen=True)
class Part:
    """The results for the arguments, or for the files that are installed together."""

    checker: Checker
    results: Sequence[Result]
    conda: CondaCheck
    is_file: bool = False

    @cached_property
    def other_extras(self) -> dict[str, list[str]]:
        """For each group that fails, those that fit and can be installed in its place."""
        failing = {result.group for result in self.results if result.fails}
        return {group: self.checker.listing.alternatives(group, failing) for group in failing}

    @property
    def fails(self) -> bool:
        return not all(self.other_extras.values())

    @cached_property
    def conda_in_need(self) -> list[CondaAdvice]:
        return self.conda.in_need(self.results)

    def notes(self) -> Iterator[str]:
        for group, others in sorted(self.other_extras.items()):
            if others:
                yield f"The extra {group} does not fit, but {listed(others)} does: use that."
        if self.fails:
            yield from self.checker.listing.cutoffs.notes_on_advice()
        unfollowed = sorted({name for result in self.results for name in result.unfollowed})
        is_followed = all(self._is_covered(result) for result in self.results)
        if unfollowed and not is_followed:
            dry_run = command_line(self.checker.listing.dry_run)
            how = f" To see: {dry_run}" if dry_run else ""
            yield f"Not followed, so what they bring is not judged: {some_of(unfollowed)}.{how}"

    def _is_covered(self, result: Result) -> bool:
        return self.checker.context.rules.covering(result.ecosystem, result.name) is not None

    def advice(self, invocation: Invocation) -> Iterator[str]:
        """One command for each set that has a flaw, or that would leave the GPU unused."""
        checker = self.checker
        misfits = [result for result in self.results if result.verdict.fails or result.flaws]
        for advice in self.conda_in_need:
            yield from self._conda_lines(advice)

        groups = {misfit.group for misfit in misfits if misfit.ecosystem == PYPI}
        for group in [""] if "" in groups else sorted(groups):
            if self.other_extras.get(group) or self._names_failing_file(group):
                continue
            for request in self._requests(group):
                for line in ways_out(Advice(checker.planner, request), invocation, most_fits=2):
                    yield line[0].lower() + line[1:]

    def _names_failing_file(self, group: str) -> bool:
        """Tell whether the list names a failing wheel by its location, which no pin overrules."""
        if not self.is_file or self.checker.listing.is_lock:
            return False
        for entry, result in zip(self.checker.listing.entries, self.results, strict=True):
            if isinstance(entry.what, Located) and entry.group in ("", group) and result.fails:
                return True
        return False

    def _conda_lines(self, advice: CondaAdvice) -> Iterator[str]:
        fit = advice.best
        if not fit:
            yield from conda_advice.why_nothing_fits(advice, self.checker.context.machine)
        elif fit.needs_change or not advice.plain:
            is_edited = self.is_file and bool(self.conda.environments)
            command = conda_advice.command_for(fit, self.checker.listing.installer)
            yield f"this fits: {conda_advice.summary(fit) if is_edited else command}"
            yield from conda_advice.notes(fit)

    def _requests(self, group: str) -> list[list[Wanted]]:
        """All together; or each that fails alone, where two releases of a package are compared."""
        request = self._request(group)
        if self.is_file or len({asked.name for asked in request}) == len(request):
            return [request] if request else []
        failing = {result.asked for result in self.results if result.fails}
        return [[asked] for asked in request if str(asked.requirement) in failing]

    def _request(self, group: str) -> list[Wanted]:
        listing = self.checker.listing
        request = [] if listing.is_lock else listing.wanted(group)
        # A lock or a wheel's file says only which release it has.
        culprits = {member.name for result in self.results for member in _parties(result)}
        for entry, result in zip(listing.entries, self.results, strict=True):
            if entry.what in request or entry.group not in ("", group):
                continue
            if not result.version or result.ecosystem != PYPI:
                continue
            # A framework brings the libraries under it.
            is_support = self.checker.context.rules.is_support_library(PYPI, result.name)
            if is_support and len(self.results) > 1:
                continue
            if self._is_covered(result) or result.name in culprits:
                request.append(Wanted(pinned(Requirement(result.name), result.version)))
        return request


def _parties(result: Result) -> Iterator[Member]:
    for flaw in result.flaws:
        yield from flaw.parties
