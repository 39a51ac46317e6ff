"""Runs `settle` on a conda solver, by solving again without the builds that it excludes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from gpu_arch.base.settings import FILTER
from gpu_arch.evidence import Effort
from gpu_arch.judge.conda.builds import artifact_of, is_for_cuda, package_of
from gpu_arch.judge.conda.records import Record, Solution
from gpu_arch.judge.conda.sets import Members
from gpu_arch.judge.decision import Situation
from gpu_arch.judge.flaw import Strength
from gpu_arch.judge.search import Exclusion, Settled, flaws_of_command, settle
from gpu_arch.judge.sets import ReleaseSet
from gpu_arch.packages.conda_spec import is_cpu_build


class RetrySolver(Protocol):
    """Solves one request repeatedly, each time without some builds."""

    def offered(self, name: str) -> list[Record]:
        """Return a package's builds in the index."""

    def solve(self, excluded: Sequence[Record], replaced: Sequence[Record]) -> Solution | None:
        """Solve without some builds of the index, and without some that are installed."""

    def widen(self) -> bool:
        """Use all builds from now on. Return False if the index had them already."""


class Found(NamedTuple):
    solution: Solution
    settled: Settled


class Search:
    """Searches for a solution of one request that has no flaws."""

    def __init__(
        self, solver: RetrySolver, members: Members, first: ReleaseSet | None = None
    ) -> None:
        self.solver = solver
        self.members = members
        #: The builds that the solver chose and that no result may hold, in its order of preference.
        self.set_aside: list[Exclusion] = []
        self._context = members.builds.context
        #: What an earlier search has ruled out, for a trial.
        self._inherited: list[Exclusion] = []
        self._unwanted: list[Record] = []
        #: The solver's own result, with which later ones are compared.
        self._first = first
        self._solutions: dict[ReleaseSet, Solution] = {}
        self._known_barred: dict[tuple[object, ...], list[Record]] = {}

    def as_it_is(self, solution: Solution) -> Found:
        releases = self.members.of(solution.packages)
        found = flaws_of_command(releases, self._context.machine, self._context.rules)
        return Found(solution, Settled(releases, (), tuple(found)))

    def improve(self, solution: Solution) -> Found:
        """Return the solver's best solution without flaws, starting from its own."""
        first = self._first = self.members.of(solution.packages)
        self._solutions[first] = solution
        return self._settle(first)

    def trial(self, solver: RetrySolver, without: Iterable[Record] = ()) -> Found | None:
        """Return what another request would get, or None if it would be refused."""
        other = Search(solver, self.members, self._first)
        other._inherited, other._unwanted = list(self.set_aside), list(without)
        other._known_barred = self._known_barred
        first = other._try_again(())
        if first is None:
            return None
        found = other._settle(first)
        return None if found.settled.refusal else found

    def _settle(self, first: ReleaseSet) -> Found:
        machine, rules = self._context.machine, self._context.rules
        situation = Situation(may_choose=self._context.settings.mode == FILTER)
        settled = settle(first, self._try_again, machine, rules, situation, at_once=True)
        exclusions = (*self._inherited, *settled.exclusions)
        return Found(self._solutions[settled.releases], replace(settled, exclusions=exclusions))

    def _try_again(self, exclusions: Sequence[Exclusion]) -> ReleaseSet | None:
        for exclusion in exclusions:
            if _is_unconditional(exclusion) and exclusion not in self.set_aside:
                self.set_aside.append(exclusion)
        exclusions = [*self._inherited, *exclusions]
        replaced = list(self._installed_to_replace(exclusions))
        solution = self._solve(exclusions, replaced)
        if not solution and self.solver.widen():
            # The index held only the newest builds, and an older one may do.
            solution = self._solve(exclusions, replaced)
        if not solution:
            return None

        stuck = []
        for record in replaced:
            taken = solution.packages.get(record.name)
            if taken and not self.members.is_new(taken):
                stuck.append(record.name)
        releases = self.members.of(solution.packages, self._first, stuck)
        self._solutions[releases] = solution
        return releases

    def _solve(self, exclusions: list[Exclusion], replaced: list[Record]) -> Solution | None:
        """Solve, and exclude more builds for as long as a preference leads to no better ones."""
        preferences = [one for one in exclusions if one.flaw.strength is Strength.PREFER]
        excluded = list(self._unwanted)
        while True:
            for exclusion in exclusions:
                excluded += self._barred(exclusion)
            solution = self.solver.solve(excluded, replaced)
            if not solution:
                return None
            poor: list[Record] = []
            for preference in preferences:
                if preference.flaw.of_kernels and preference.name not in solution.packages:
                    return None  # doing without a package is no way to make it fit
                poor += self._no_better_builds(preference, solution)
            if not poor:
                return solution
            excluded += poor

    def _installed_to_replace(self, exclusions: list[Exclusion]) -> Iterator[Record]:
        """Yield the installed builds to remove. A solver keeps them whatever the index allows."""
        members = self.members
        for exclusion in exclusions:
            installed = members.installed.get(exclusion.name)
            # Denied an update, the solver leaves the package alone, which the request allows.
            may_stay = (
                _is_unconditional(exclusion) and exclusion.name not in members.request.replace
            )
            if not installed or may_stay:
                continue
            if exclusion.bars(package_of(installed), members.assess(installed)):
                yield installed

    def _barred(self, exclusion: Exclusion) -> list[Record]:
        """Return all builds that are known to have the flaw. Otherwise each would cost a solve."""
        flaw, member = exclusion.flaw, exclusion.move.member
        # A build is rejected without failing once the limit on probes is reached. From then on
        # asking to read the others fetches nothing, and rejects those that are unknown.
        assessment = member.assessment
        read = bool(assessment and assessment.rejected and not assessment.verdict.fails)
        others = [str(other) for other in flaw.involved if other.key != member.key]
        offered = list(filter(self.members.is_new, self.solver.offered(member.name)))
        # The number of builds is in the key, so that a widened index is searched again.
        key = (member.name, len(offered), flaw.kind, exclusion.move.within, read, *others)
        if key not in self._known_barred:
            self._known_barred[key] = [one for one in offered if self._bars(exclusion, one, read)]

        # The excluded build itself may have been read only after that search.
        barred = list(self._known_barred[key])
        for record in offered:
            is_namesake = (record.version, record.build) == (member.version, member.package.build)
            if is_namesake and self._bars(exclusion, record, read):
                barred.append(record)
        return barred

    def _bars(self, exclusion: Exclusion, record: Record, read: bool) -> bool:
        assessment = self.members.builds.offered(record, read)
        if exclusion.bars(package_of(record), assessment):
            return True
        if exclusion.flaw.strength is not Strength.PREFER or not exclusion.flaw.of_kernels:
            return False
        # The newest build gives way only to one that fits. A local one is read if it is taken.
        if assessment:
            return not assessment.verdict.works
        return is_cpu_build(record.build) or not artifact_of(record).is_local

    def _no_better_builds(self, preference: Exclusion, solution: Solution) -> Iterator[Record]:
        """Yield the builds to exclude as well, if a preference has led to no better ones."""
        taken = solution.packages.get(preference.name)
        if preference.flaw.of_kernels and self.members.is_new(taken):
            assessment = self.members.builds.without_rule(taken, Effort.READ)
            if not assessment or not assessment.verdict.works:
                yield taken

        culprit = preference.flaw.culprit
        flawed_set = next(one for one in self._solutions if one.counterpart(culprit) is culprit)
        for before in flawed_set:
            after = solution.packages.get(before.name)
            if not after or not self.members.is_new(after) or not is_for_cuda(before.package):
                continue
            if not is_for_cuda(package_of(after)):
                for record in self.solver.offered(before.name):
                    if not is_for_cuda(package_of(record)):
                        yield record
                yield after


def _is_unconditional(exclusion: Exclusion) -> bool:
    return exclusion.flaw.strength is Strength.FILTER and not exclusion.flaw.beside
