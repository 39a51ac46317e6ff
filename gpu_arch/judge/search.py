"""Turns an installer's result into one without flaws: judge it, exclude releases, resolve again.

`settle` runs this loop for pip, uv, conda and our own resolver. Each supplies only the last step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet

from gpu_arch.base.names import CONDA
from gpu_arch.catalog.rules import Rules
from gpu_arch.judge.decision import (
    Action,
    Situation,
    action_for,
    allowed_moves,
    flaws,
    is_avoided,
    is_barred,
)
from gpu_arch.judge.filter import Assessment
from gpu_arch.judge.flaw import Flaw, Move, Strength
from gpu_arch.judge.kinds.misfits import is_misfit
from gpu_arch.judge.sets import Member, Presence, ReleaseSet
from gpu_arch.model import Machine, Outcome
from gpu_arch.packages.interpreter import version_of
from gpu_arch.packages.metadata import Package

#: A round can undo an earlier exclusion, so only this limit ensures that the loop ends.
_MOST_ROUNDS = 100
_ORDINARY = Situation()


@dataclass(frozen=True)
class Exclusion:
    """Excludes the releases of one package that would repeat a flaw."""

    flaw: Flaw
    move: Move
    machine: Machine = field(repr=False)
    rules: Rules = field(repr=False)

    @property
    def name(self) -> str:
        return self.move.member.name

    @property
    def is_of_bystander(self) -> bool:
        """Tell whether the package must be added to the request before an installer changes it."""
        return self.move.member.presence is Presence.BYSTANDER

    def bars(self, package: Package, assessment: Assessment | None = None) -> bool:
        """Tell whether a release is excluded. An unknown one passes, and is judged if taken."""
        member = self.move.member
        is_namesake = (package.version, package.build) == (member.version, member.package.build)
        if is_namesake and not _is_of_another_channel(assessment, member):
            return True
        if self.move.within:
            within = SpecifierSet(self.move.within)
            return not within.contains(version_of(package.version), prereleases=True)
        candidate = replace(member, package=package, assessment=assessment)
        found = flaws(ReleaseSet([*self.flaw.involved, candidate]), self.machine, self.rules)
        # A lesser flaw of the same kind, such as a doubt beside a misfit, bars nothing.
        same = (self.flaw.kind, self.flaw.strength)
        return any(
            (flaw.kind, flaw.strength) == same and candidate in flaw.involved for flaw in found
        )


def _is_of_another_channel(assessment: Assessment | None, member: Member) -> bool:
    """Tell apart two conda channels' files that share a name, version and build."""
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
    """Resolve again until each flaw is avoided, accepted or refused.

    `at_once` saves rounds: all releases that are unacceptable in any set are excluded together. A
    refusal then names the first of them, though another may be the one that left no result.
    """
    found = flaws_of_command(first, machine, rules)
    search = _Search(try_again, machine, rules, situation, at_once, first, found)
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
        search.accepted.add(flaw.identity)
    return search.settled()


def flaws_of_command(releases: ReleaseSet, machine: Machine, rules: Rules) -> list[Flaw]:
    """Return the flaws that involve a new or requested package."""
    found = flaws(releases, machine, rules)
    return [flaw for flaw in found if action_for(flaw, _ORDINARY) is not Action.ACCEPT]


@dataclass
class _Search:
    """The state of `settle`: the best result so far, and the exclusions that led to it."""

    try_again: TryAgain
    machine: Machine
    rules: Rules
    situation: Situation
    at_once: bool
    releases: ReleaseSet
    flaws: list[Flaw]
    exclusions: list[Exclusion] = field(default_factory=list)
    accepted: set[tuple[str, ...]] = field(default_factory=set)

    def settled(self, refusal: Flaw | None = None) -> Settled:
        return Settled(self.releases, tuple(self.exclusions), tuple(self.flaws), refusal)

    def next_flaw(self) -> Flaw | None:
        """Return the next flaw to avoid. Preferences come last, since a filter may resolve them."""
        for strength in (Strength.FILTER, Strength.PREFER):
            for flaw in self.flaws:
                if flaw.strength is strength and flaw.identity not in self.accepted:
                    return flaw
        return None

    def escape(self, flaw: Flaw) -> bool:
        """Try a flaw's moves in order, and keep the first good result. Return False if none is."""
        for move in allowed_moves(flaw, self.situation):
            exclusions = self._exclusions_with(flaw, move)
            releases = self.try_again(exclusions)
            if releases is None:
                continue
            found = flaws_of_command(releases, self.machine, self.rules)
            after = replace(self, releases=releases, flaws=found, exclusions=exclusions)
            if flaw.strength is Strength.PREFER:
                after._escape_what_must_go({other.identity for other in self.flaws})
            if flaw.identity in {other.identity for other in after.flaws}:
                continue  # the host was not free to change it
            if flaw.strength is Strength.PREFER and not self._is_fair_trade(flaw, after):
                continue
            self.releases, self.flaws = after.releases, after.flaws
            self.exclusions = after.exclusions
            return True
        return False

    def _escape_what_must_go(self, known: set[tuple[str, ...]]) -> None:
        """Filter the result of a preference: its first release may be a misfit, the next not."""
        for _ in range(_MOST_ROUNDS):
            flaw = self.next_flaw()
            if flaw and flaw.strength is not Strength.FILTER:
                misfits = [one for one in self.flaws if is_avoided(one) and is_misfit(one)]
                flaw = next((one for one in misfits if one.identity not in known), None)
            if not flaw or not self.escape(flaw):
                return

    def _exclusions_with(self, flaw: Flaw, move: Move) -> list[Exclusion]:
        """Add a move's exclusion, and drop those that were made to suit the package that moves."""
        exclusions = []
        for earlier in self.exclusions:
            suited = {member.key for member in earlier.flaw.involved} - {earlier.move.member.key}
            if move.member.key not in suited:
                exclusions.append(earlier)
        exclusions.append(Exclusion(flaw, move, self.machine, self.rules))
        for other in self.flaws if self.at_once else ():
            is_unconditional = is_barred(other) and not other.beside
            if other is not flaw and is_unconditional and allowed_moves(other, self.situation):
                exclusions.append(Exclusion(other, other.moves[0], self.machine, self.rules))
        return exclusions

    def _is_fair_trade(self, avoided: Flaw, result: _Search) -> bool:
        """Tell whether a result meets a preference without losing anything more important."""
        known = {flaw.identity for flaw in self.flaws}
        for flaw in result.flaws:
            is_grave = is_misfit(flaw) or (flaw.fails and flaw.strength is not Strength.PREFER)
            if is_grave and flaw.identity not in known:
                return False
        # conda has CPU builds of the same releases, and one of those is better than a crash.
        may_lose_gpu = avoided.culprit.key[0] == CONDA and is_misfit(avoided)
        for before in self.releases:
            after = result.releases.counterpart(before)
            if not before.is_new and after and after.is_new:
                return False
            if _has_kernels(before) and after and after.outcome is Outcome.CPU and not may_lose_gpu:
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
