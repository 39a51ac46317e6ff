"""Resolves requirements with resolvelib, much as pip would."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import islice, tee
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from resolvelib import AbstractProvider, BaseReporter, ResolutionError, Resolver

from gpu_arch.base.names import normalize
from gpu_arch.packages.interpreter import version_of
from gpu_arch.projects.manifests.listing import Listing, Wanted
from gpu_arch.resolve.candidates import Candidates, Need, Release, nearest_first, pinned_version
from gpu_arch.resolve.pin_search import Conflict

_MAX_ROUNDS = 20_000
_parsed = lru_cache(maxsize=4096)(SpecifierSet)


class Choice(NamedTuple):
    """A release with extras. As in pip, it is a candidate of its own that needs the plain one."""

    release: Release
    extras: frozenset[str]


#: A package, and the extras that are asked of it.
Key = tuple[str, frozenset[str]]


@dataclass(frozen=True)
class Terms:
    """The options of one resolve. The defaults are those of an installer without us."""

    #: One of a publisher's indexes, like `cu126`.
    tag: str = ""
    #: Whether to fetch the pages that will probably be needed first, all together.
    reads_ahead: bool = False
    #: For a pin that has been removed, the release to stay near.
    near: Mapping[str, Version] = field(default_factory=dict)
    #: A package with a lower number is chosen earlier, and so decides for the others.
    turn_of: Callable[[str], int] = lambda _: 0
    #: It is asked about a release only when the resolver comes to it.
    admits: Callable[[Release], bool] = lambda _: True
    #: How many of a package's releases to try, or None for all.
    most_releases: Callable[[str], int | None] = lambda _: None


@dataclass(frozen=True)
class Resolution:
    releases: Mapping[str, Release]
    #: For each package with its extras, what it needs.
    needs: Mapping[Key, Sequence[Need]]
    #: The packages whose own requirements could not be learnt.
    unfollowed: frozenset[str]

    def brought_by(self, requirement: Requirement) -> dict[str, Release]:
        """Return the direct and indirect dependencies of a requirement, the nearest first."""
        root = Need.of(requirement, {})
        keys = [(root.name, root.extras)]
        seen = set(keys)
        for key in keys:
            for need in self.needs.get(key, ()):
                if (need.name, need.extras) not in seen:
                    seen.add((need.name, need.extras))
                    keys.append((need.name, need.extras))
        return {name: self.releases[name] for name, _ in keys if name != root.name}

    @property
    def extras_asked(self) -> dict[str, frozenset[str]]:
        asked: dict[str, frozenset[str]] = defaultdict(frozenset)
        for name, extras in self.needs:
            asked[name] |= extras
        return asked

    @property
    def parents(self) -> dict[str, set[str]]:
        """Map each package to the packages that require it."""
        parents = defaultdict(set)
        for (name, _), needs in self.needs.items():
            for need in needs:
                parents[need.name].add(name)
        return parents


def resolve(
    wanted: Sequence[Wanted], listing: Listing, candidates: Candidates, terms: Terms
) -> Resolution | Conflict:
    provider = _ReleaseProvider(wanted, listing, candidates, terms)
    if terms.reads_ahead:
        provider.read_ahead()
    try:
        result = Resolver(provider, BaseReporter()).resolve(provider.roots, _MAX_ROUNDS)
    except ResolutionError as error:
        return Conflict.among(_names_in(getattr(error, "causes", ())), provider.parents)

    releases = {name: Release(name, "") for name in provider.unlisted}
    needs = {}
    for key, choice in result.mapping.items():
        releases[choice.release.name] = choice.release
        needs[key] = provider.get_dependencies(choice)
    unfollowed = {name for name in releases if not candidates.is_followed(releases[name])}
    return Resolution(releases, needs, frozenset(unfollowed))


class _ReleaseProvider(AbstractProvider[Need, Choice, Key]):
    def __init__(
        self, wanted: Sequence[Wanted], listing: Listing, candidates: Candidates, terms: Terms
    ) -> None:
        self._candidates = candidates
        self._terms = terms
        self._allows_prereleases = listing.options.pre
        self._takes_lowest = listing.takes_lowest
        self._wanted = {asked.name: asked for asked in wanted}
        self._order = {name: number for number, name in enumerate(self._wanted)}
        self._constraints: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
        for constraint in listing.constraints:
            self._constraints[normalize(constraint.name)] &= constraint.specifier
        #: For each package, those of which any release that was tried needs it.
        self.parents: dict[str, set[str]] = defaultdict(set)
        self._clashing: set[str] = set()
        self._admitted = cache(self._start_admitted)

        self.roots: list[Need] = []
        #: Requested packages that no index lists. They only limit what others may ask of them,
        #: and a long list of them would slow every round.
        self.unlisted = set()
        for asked in wanted:
            candidates.expect(asked.name, asked)
        for asked in wanted:
            need = Need.of(asked.requirement, candidates.overrides)
            if self._releases(need.name) is None:
                self.unlisted.add(need.name)
                self._constraints[need.name] &= need.specifier
            else:
                self.roots.append(need)

    def read_ahead(self) -> None:
        """Walk the likeliest releases breadth first, so that their pages are fetched together.

        The resolver would wait for the pages of one package's dependencies at a time.
        """
        queue = list(self.roots)
        seen = set()
        for need in queue:
            if self.identify(need) in seen:
                continue
            seen.add(self.identify(need))
            specifier = need.specifier & self._constraints[need.name]
            if release := next(self._matching(need.name, specifier), None):
                needs = self._candidates.needs(release, need.extras)
                self._expect(needs)
                queue += needs

    def _expect(self, needs: Iterable[Need]) -> None:
        for need in needs:
            self._candidates.expect(need.name, self._wanted.get(need.name))

    def identify(self, requirement_or_candidate: Need | Choice) -> Key:
        if isinstance(requirement_or_candidate, Need):
            return requirement_or_candidate.name, requirement_or_candidate.extras
        return requirement_or_candidate.release.name, requirement_or_candidate.extras

    def narrow_requirement_selection(
        self, identifiers: Iterable[Key], *args: Any, **kwargs: Any
    ) -> Iterable[Key]:
        """Note the last conflict's packages. resolvelib calls this once before each choice."""
        self._clashing = _names_in(kwargs["backtrack_causes"])
        return identifiers

    def get_preference(self, identifier: Key, *args: Any, **kwargs: Any) -> Any:
        """Order as pip does: pinned, just in conflict, capped, and then as requested."""
        name, extras = identifier
        is_pinned = is_capped = False
        for need, _parent in kwargs["information"][identifier]:
            is_pinned |= need.is_pinned
            is_capped |= need.is_capped
        order = self._order.get(name, len(self._order))
        has_clashed = name in self._clashing
        turn = self._terms.turn_of(name)
        return not is_pinned, not has_clashed, turn, not is_capped, order, name, not extras

    def find_matches(
        self,
        identifier: Key,
        requirements: Mapping[Key, Iterator[Need]],
        incompatibilities: Mapping[Key, Iterator[Choice]],
    ) -> Callable[[], Iterator[Choice]]:
        name, extras = identifier
        specifiers: set[str] = set()
        for key in {identifier, (name, frozenset[str]())}:
            specifiers.update(need.specifier_text for need in requirements.get(key, ()))
        admitted = self._admitted(name, frozenset(specifiers))
        ruled_out = set(incompatibilities[identifier])

        def choices() -> Iterator[Choice]:
            for release in copy(admitted):
                if not ruled_out or Choice(release, extras) not in ruled_out:
                    yield Choice(release, extras)

        return choices

    def _start_admitted(self, name: str, specifiers: frozenset[str]) -> Iterator[Release]:
        """Return the releases to try. Copies of the iterator share the work of finding them."""
        specifier = self._constraints[name] & _parsed(",".join(sorted(specifiers)))
        admitted = filter(self._terms.admits, self._matching(name, specifier))
        return tee(islice(admitted, self._terms.most_releases(name)), 1)[0]

    def _releases(self, name: str) -> list[Release] | None:
        return self._candidates.releases(name, self._wanted.get(name), self._terms.tag)

    def _matching(self, name: str, specifier: SpecifierSet) -> Iterator[Release]:
        """Yield the releases that meet a specifier, the best first. Few are ever asked for."""
        releases = self._releases(name)
        pin = pinned_version(specifier)
        if releases is None:
            if not specifier.is_unsatisfiable():
                yield Release(name, pin or "")
            return

        if name in self._terms.near:
            releases = nearest_first(releases, self._terms.near[name])
        elif self._takes_lowest(name in self._wanted):
            releases = releases[::-1]
        prereleases = self._allows_prereleases or None
        for release in specifier.filter(releases, prereleases, lambda one: version_of(one.version)):
            # As for pip, only an exact pin takes a yanked wheel.
            if pin or not (release.wheel and release.wheel.yanked):
                yield release

    def is_satisfied_by(self, requirement: Need, candidate: Choice) -> bool:
        return requirement.allows(candidate.release.version)

    def get_dependencies(self, candidate: Choice) -> list[Need]:
        release, extras = candidate
        self._candidates.timer.tick(release.name)
        needs = self._candidates.needs(release, extras)
        for need in needs:
            self.parents[need.name].add(release.name)
        self._expect(needs)
        return needs


def _names_in(causes: Iterable[Any]) -> set[str]:
    """Name the packages in the requirements that resolvelib blames for a conflict."""
    names = set()
    for cause in causes:
        names.add(cause.requirement.name)
        if cause.parent:
            names.add(cause.parent.release.name)
    return names
