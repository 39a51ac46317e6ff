"""The loop from an installer's result to one without flaws: judge, exclude, try again.

Each host supplies only the last step.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet

from gpu_arch.base.names import CONDA
from gpu_arch.catalog.rules import Rules
from gpu_arch.judge.decision import Action, Situation, action_for, allowed_moves, flaws, is_barred
from gpu_arch.judge.filter import Assessment
from gpu_arch.judge.flaw import Flaw, Move, Strength
from gpu_arch.judge.sets import Member, ReleaseSet, Standing
from gpu_arch.model import Machine, Outcome
from gpu_arch.packages.interpreter import version_of
from gpu_arch.packages.metadata import Package

#: A round can undo an earlier exclusion, so nothing else shows that the loop ends.
_MOST_ROUNDS = 100
_ORDINARY = Situation()


@dataclass(frozen=True)
class Exclusion:
    """The releases of one package that would have a flaw, in the place of the one that has it."""

    flaw: Flaw
    move: Move
    machine: Machine = field(repr=False)
    rules: Rules = field(repr=False)

    @property
    def name(self) -> str:
        return self.move.member.name

    @property
    def is_of_bystander(self) -> bool:
        """Whether the package must be added to the request, or it would stay as it is."""
        return self.move.member.standing is Standing.BYSTANDER

    def bars(self, package: Package, assessment: Assessment | None = None) -> bool:
        """A release of which too little is known passes, and is judged if it is taken."""
        member = self.move.member
        is_namesake = (package.version, package.build) == (member.version, member.package.build)
        if is_namesake and not _is_of_another_channel(assessment, member):
            return True
        if self.move.within:
            within = SpecifierSet(self.move.within)
            return not within.contains(version_of(package.version), prereleases=True)
        candidate = replace(member, package=package, assessment=assessment)
        found = flaws(ReleaseSet([*self.flaw.parties, candidate]), self.machine, self.rules)
        # A lesser flaw of the same kind, such as a doubt beside a misfit, bars nothing.
        same = (self.flaw.kind, self.flaw.strength)
        return any(
            (flaw.kind, flaw.strength) == same and candidate in flaw.parties for flaw in found
        )


def _is_of_another_channel(assessment: Assessment | None, member: Member) -> bool:
    """Two conda channels can have different files under one name, version and build."""
    if member.package.ecosystem != CONDA or not assessment or not member.assessment:
        return False
    return assessment.artifact.sha256 != member.assessment.artifact.sha256


#: The host's result without the releases that these bar. None if it has none.
TryAgain = Callable[[Sequence[Exclusion]], ReleaseSet | None]


@dataclass(frozen=True)
class Settled:
    releases: ReleaseSet
    #: What the host must leave out to come to `releases`. Its last try may have been another.
    exclusions: tuple[Exclusion, ...]
    #: The flaws that are left, and in which the command has a part.
    flaws: tuple[Flaw, ...]
    #: The first of them that must not be installed.
    refusal: Flaw | None = None


def settle(
    first: ReleaseSet,
    try_again: TryAgain,
    machine: Machine,
    rules: Rules,
    situation: Situation = _ORDINARY,
    at_once: bool = False,
) -> Settled:
    """Carry out the judge's action for each flaw.

    `at_once` spares a host tries: all releases that must go whatever stands beside them go in one
    round. A refusal then names the first of them, though another may be what left no result.
    """
    search = _Search(first, try_again, machine, rules, situation, at_once)
    for _ in range(_MOST_ROUNDS):
        flaw = search.next_flaw()
        if not flaw:
            break
        action = action_for(flaw, situation)
        if action is Action.RETRY:
            if search.escape(flaw):
                continue
            action = action_for(flaw, situation, has_retried=True)
        if action is Action.REFUSE:
            return search.settled(refusal=flaw)
        search.accept(flaw)
    return search.settled()


def flaws_of_command(releases: ReleaseSet, machine: Machine, rules: Rules) -> list[Flaw]:
    """Return the flaws that involve a new or requested package."""
    found = flaws(releases, machine, rules)
    return [flaw for flaw in found if action_for(flaw, _ORDINARY) is not Action.ACCEPT]


class _Search:
    def __init__(
        self,
        first: ReleaseSet,
        try_again: TryAgain,
        machine: Machine,
        rules: Rules,
        situation: Situation,
        at_once: bool,
    ) -> None:
        self._situation = situation
        self._at_once = at_once
        self._try_again = try_again
        self._machine = machine
        self._rules = rules
        self._releases = first
        self._flaws = flaws_of_command(first, machine, rules)
        self._exclusions: list[Exclusion] = []
        self._accepted: set[tuple[str, ...]] = set()

    def settled(self, refusal: Flaw | None = None) -> Settled:
        return Settled(self._releases, tuple(self._exclusions), tuple(self._flaws), refusal)

    def next_flaw(self) -> Flaw | None:
        """A preference waits until nothing is left that must go, since that may settle it."""
        for strength in (Strength.FILTER, Strength.PREFER):
            for flaw in self._flaws:
                if flaw.strength is strength and flaw.identity not in self._accepted:
                    return flaw
        return None

    def accept(self, flaw: Flaw) -> None:
        self._accepted.add(flaw.identity)

    def escape(self, flaw: Flaw) -> bool:
        """Go on from the first of a flaw's moves that the host has a result for."""
        for move in allowed_moves(flaw, self._situation):
            after = self._after(self._exclusions_with(flaw, move))
            if not after:
                continue
            if flaw.strength is Strength.PREFER:
                after._escape_what_must_go()
            releases, found = after._releases, after._flaws
            if flaw.identity in {other.identity for other in found}:
                continue  # the host was not free to change it
            if flaw.strength is Strength.PREFER and not self._is_fair_trade(releases, found):
                continue
            self._releases, self._flaws, self._exclusions = releases, found, after._exclusions
            return True
        return False

    def _after(self, exclusions: list[Exclusion]) -> _Search | None:
        """This search as it would stand with other exclusions. None if the host has no result."""
        releases = self._try_again(exclusions)
        if releases is None:
            return None
        after = copy.copy(self)
        after._releases, after._exclusions = releases, exclusions
        after._flaws = flaws_of_command(releases, self._machine, self._rules)
        return after

    def _escape_what_must_go(self) -> None:
        """What a preference leads to first may not fit the GPU, though a release behind it does."""
        for _ in range(_MOST_ROUNDS):
            flaw = self.next_flaw()
            if not flaw or flaw.strength is not Strength.FILTER:
                return
            if not self.escape(flaw):
                return

    def _exclusions_with(self, flaw: Flaw, move: Move) -> list[Exclusion]:
        """What was left out to suit a package no longer holds once that package moves."""
        exclusions = []
        for earlier in self._exclusions:
            suited = {member.key for member in earlier.flaw.parties} - {earlier.move.member.key}
            if move.member.key not in suited:
                exclusions.append(earlier)
        exclusions.append(Exclusion(flaw, move, self._machine, self._rules))
        for other in self._flaws if self._at_once else ():
            is_unconditional = is_barred(other) and not other.beside
            if other is not flaw and is_unconditional and allowed_moves(other, self._situation):
                exclusions.append(Exclusion(other, other.moves[0], self._machine, self._rules))
        return exclusions

    def _is_fair_trade(self, releases: ReleaseSet, found: Sequence[Flaw]) -> bool:
        """Whether a result that meets a preference costs nothing that matters more."""
        known = {flaw.identity for flaw in self._flaws}
        for flaw in found:
            if flaw.fails and flaw.strength is not Strength.PREFER and flaw.identity not in known:
                return False
        for before in self._releases:
            after = releases.counterpart(before)
            if not before.is_new and after and after.is_new:
                return False
            if _has_kernels(before) and after and after.outcome is Outcome.CPU:
                return False
            if after and _is_read_wheel(before) and not _is_read_wheel(after):
                return False  # it may be an sdist, which would take an hour to build
        return True


def _has_kernels(member: Member) -> bool:
    return bool(member.assessment and member.assessment.kernels.groups)


def _is_read_wheel(member: Member) -> bool:
    if member.package.ecosystem == CONDA or not member.assessment:
        return False
    return member.assessment.kernels.known
