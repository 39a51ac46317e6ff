"""Runs `settle` on a conda solver, by solving again without the builds that it excludes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from gpu_arch.base.names import required_name
from gpu_arch.base.settings import FILTER
from gpu_arch.evidence import Effort
from gpu_arch.judge.conda.builds import artifact_of, cuda_major, is_for_cuda, package_of
from gpu_arch.judge.conda.records import TOOLKIT, Record, Solution, release_date, toolkit_major
from gpu_arch.judge.conda.sets import Members
from gpu_arch.judge.decision import Situation
from gpu_arch.judge.flaw import Flaw, Strength
from gpu_arch.judge.kinds.misfits import is_misfit
from gpu_arch.judge.search import Exclusion, Settled, flaws_of_command, settle
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.model import Outcome
from gpu_arch.model.verdict import Lack
from gpu_arch.packages.interpreter import version_of

#: How much older a release may be for the sake of a CUDA build. Scientific Python's SPEC 0 has
#: projects support their dependencies for two years, so an older one stops working with the rest.
_MOST_SECONDS_OLDER = 2 * 365 * 86400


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
        #: The installed builds that must go, though they have no flaw.
        self._outdated: list[Record] = []
        #: The solver's own result, with which later ones are compared.
        self._first = first
        self._solutions: dict[ReleaseSet, Solution] = {}
        self._known_barred: dict[tuple[object, ...], list[Record]] = {}

    def as_it_is(self, solution: Solution) -> Found:
        """Judge the solver's own solution, and change nothing."""
        releases = self._first = self.members.of(solution.packages)
        found = flaws_of_command(releases, self._context.machine, self._context.rules)
        return Found(solution, Settled(releases, (), tuple(found)))

    def improve(self, solution: Solution) -> Found:
        """Return the solver's best solution without flaws, starting from its own."""
        first = self._first = self.members.of(solution.packages)
        self._solutions[first] = solution
        return self._on_newest_cuda(self._settle(first))

    def trial(self, solver: RetrySolver, without: Iterable[Record] = ()) -> Found | None:
        """Return what another request would get, or None if it would be refused."""
        other = Search(solver, self.members, self._first)
        other._inherited, other._unwanted = list(self.set_aside), list(without)
        other._known_barred = self._known_barred
        first = other._try_again(())
        if first is None:
            return None
        found = other._on_newest_cuda(other._settle(first))
        return None if found.settled.refusal else found

    def _settle(self, first: ReleaseSet) -> Found:
        machine, rules = self._context.machine, self._context.rules
        situation = Situation(may_choose=self._context.settings.mode == FILTER)
        settled = settle(first, self._try_again, machine, rules, situation, at_once=True)
        exclusions = (*self._inherited, *settled.exclusions)
        return Found(self._solutions[settled.releases], replace(settled, exclusions=exclusions))

    def _on_newest_cuda(self, found: Found) -> Found:
        """Move a solution that was held back to the newest CUDA major that fits, if it loses none.

        Denied CUDA 13, a solver may take one package's CUDA 11 build, and old releases beside it.
        """
        exclusions = found.settled.exclusions
        denied = max((cuda_major(one.move.member.package) or 0 for one in exclusions), default=0)
        if found.settled.refusal or not denied:
            return found
        newest = 0
        for toolkit in self.solver.offered(TOOLKIT):
            major = toolkit_major(toolkit) or 0
            if newest < major <= denied and not self.members.builds.offered(toolkit, False):
                newest = major

        behind = []
        for member in found.settled.releases:
            if (cuda_major(member.package) or newest) < newest:
                behind.append(member)
        if not behind or not all(map(self._may_move, behind)):
            return found
        for name in {TOOLKIT, *(member.name for member in behind)}:
            for record in self.solver.offered(name):
                if (cuda_major(package_of(record)) or newest) < newest:
                    self._unwanted.append(record)
        self._outdated = [self.members.installed[one.name] for one in behind if not one.is_new]
        self._inherited = list(exclusions)

        releases = self._try_again(())
        other = self._settle(releases) if releases else None
        return other if other and self._is_as_good(other.settled, found.settled) else found

    def _may_move(self, member: Member) -> bool:
        """Tell whether a member is new, or the solver's own solution would have changed it."""
        own = self._first.counterpart(member) if self._first else member
        return member.is_new or member.is_requested or not own or own.is_new

    def _is_as_good(self, other: Settled, found: Settled) -> bool:
        """Tell whether `other` has no more flaws, and loses or lowers no package that matters."""
        if other.refusal or len(other.flaws) > len(found.flaws):
            return False
        needed = {required_name(text) for one in found.releases for text in one.package.requires}
        for member in found.releases:
            rival = other.releases.counterpart(member)
            if not rival and member.name in self.members.installed and member.name not in needed:
                return False
            if str(rival) != str(member) and not self._may_move(member):
                return False
            is_for_gpu = cuda_major(member.package)
            if rival and is_for_gpu and not cuda_major(rival.package):
                return False
            matters = is_for_gpu or member.is_requested or member.name in self.members.installed
            if rival and matters and version_of(rival.version) < version_of(member.version):
                return False
        return True

    def _try_again(self, exclusions: Sequence[Exclusion]) -> ReleaseSet | None:
        for exclusion in exclusions:
            if _is_unconditional(exclusion) and exclusion not in self.set_aside:
                self.set_aside.append(exclusion)
        exclusions = [*self._inherited, *exclusions]
        replaced = [*self._outdated, *self._installed_to_replace(exclusions)]
        solution = self._solve(exclusions, replaced)
        if not solution and self.solver.widen():
            # The index held only the newest builds, and an older one may do.
            solution = self._solve(exclusions, replaced)
        if not solution and exclusions and _older_build_may_fit(exclusions[-1].flaw):
            # A build that nobody has measured is better than one that is known to fail.
            solution = self._solve(exclusions, replaced, takes_unknown=True)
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

    def _solve(
        self, exclusions: list[Exclusion], replaced: list[Record], takes_unknown: bool = False
    ) -> Solution | None:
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
                if self._costs_too_much(preference, solution):
                    return None
                flaw = preference.flaw
                if flaw.leaves_gpu_unused or (flaw.of_kernels and not takes_unknown):
                    poor += self._not_known_to_fit(preference, solution)
                if not is_misfit(flaw):
                    poor += self._fallen_to_cpu(preference, solution)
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
        if exclusion.flaw.leaves_gpu_unused:
            return not is_for_cuda(package_of(record))
        return exclusion.bars(package_of(record), self.members.builds.offered(record, read))

    def _flawed_set(self, preference: Exclusion) -> ReleaseSet:
        culprit = preference.flaw.culprit
        return next(one for one in self._solutions if one.counterpart(culprit) is culprit)

    def _costs_too_much(self, preference: Exclusion, solution: Solution) -> bool:
        """Tell whether a solution does without the package, or goes back years for a CUDA build."""
        flaw = preference.flaw
        if preference.name not in solution.packages:
            return flaw.of_kernels or flaw.leaves_gpu_unused
        for before in self._flawed_set(preference) if flaw.leaves_gpu_unused else ():
            after = solution.packages.get(before.name)
            matters = before.is_requested or before is flaw.culprit
            if matters and after and after.version != before.version and self.members.is_new(after):
                records = self.solver.offered(before.name)
                wanted = release_date(before.version, records)
                taken = release_date(after.version, records)
                if wanted and taken and wanted - taken > _MOST_SECONDS_OLDER:
                    return True
        return False

    def _not_known_to_fit(self, preference: Exclusion, solution: Solution) -> Iterator[Record]:
        """Yield the project's builds that were taken on no evidence, and the others like them."""
        builds, name = self.members.builds, preference.name
        for relative in builds.family(name) or [name]:
            taken = solution.packages.get(relative)
            if taken and self.members.is_new(taken) and self._is_doubtful(preference, taken, True):
                yield taken
                for record in self.solver.offered(relative):
                    # A local file is read if it is taken.
                    is_remote = not artifact_of(record).is_local
                    if is_remote and self._is_doubtful(preference, record, False):
                        yield record

    def _is_doubtful(self, preference: Exclusion, record: Record, read: bool) -> bool:
        """Tell whether a build may hold kernels that fail. A rejected one is the judge's to bar."""
        builds = self.members.builds
        assessment = builds.without_rule(record, Effort.READ) if read else None
        assessment = assessment or builds.offered(record, read)
        if assessment and assessment.kernels.groups:
            return not assessment.verdict.works and not assessment.rejected
        if not is_for_cuda(package_of(record)):
            return False
        if builds.family(record.name):  # with no verdict, a dependency holds its kernels
            return bool(assessment and assessment.verdict.outcome is Outcome.UNKNOWN)
        is_preferred = record.name in self._context.rules.preferring_cuda
        return preference.flaw.of_kernels or is_preferred or builds.is_judged(record.name)

    def _fallen_to_cpu(self, preference: Exclusion, solution: Solution) -> Iterator[Record]:
        """Yield the CPU builds of each package that a preference has moved off its CUDA build."""
        for before in self._flawed_set(preference):
            after = solution.packages.get(before.name)
            if not after or not self.members.is_new(after) or not is_for_cuda(before.package):
                continue
            if not is_for_cuda(package_of(after)):
                for record in self.solver.offered(before.name):
                    if not is_for_cuda(package_of(record)):
                        yield record
                yield after


def _older_build_may_fit(flaw: Flaw) -> bool:
    """Tell whether an avoided misfit is too new for the GPUs or their driver."""
    assessment = flaw.culprit.assessment
    if not assessment or not flaw.of_kernels or flaw.strength is not Strength.PREFER:
        return False
    return any(gpu.lack is Lack.OLDER_CODE or gpu.needs_driver for gpu in assessment.verdict.gpus)


def _is_unconditional(exclusion: Exclusion) -> bool:
    return exclusion.flaw.strength is Strength.FILTER and not exclusion.flaw.beside
