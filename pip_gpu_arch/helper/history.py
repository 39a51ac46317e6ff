"""What a resolver tried on its way, from which we can tell what a rejection has changed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple


class Dependency(NamedTuple):
    """A package, and whether a version of it will do."""

    name: str
    allows: Callable[[str], bool]


class Tried(NamedTuple):
    name: str
    version: str
    #: With those of the extras that were asked for.
    dependencies: tuple[Dependency, ...]


class Downgrade(NamedTuple):
    """pip took an older release of `name`, since the one it wanted needs an unfit `cause`."""

    name: str
    taken: str
    wanted: str
    cause: str


class History:
    """`tried` is in the resolver's order, best first. `rejected` holds versions by package."""

    def __init__(
        self,
        tried: Sequence[Tried],
        chosen: Sequence[Tried],
        rejected: Mapping[str, Collection[str]],
    ) -> None:
        self._chosen = {release.name: release for release in chosen}
        self._rejected = rejected
        self._tried: dict[str, list[Tried]] = {}
        for release in tried:
            self._tried.setdefault(release.name, []).append(release)

    def downgrades(self) -> list[Downgrade]:
        """Find the packages that pip downgraded because of the filter."""
        downgrades = []
        for name, taken in self._chosen.items():
            if name in self._rejected:
                continue  # it is reported as a substitution
            for wanted in self.given_up(name):
                cause = self._rejected_dependency(wanted, set())
                if cause:
                    downgrades.append(Downgrade(name, taken.version, wanted.version, cause))
                    break
        return downgrades

    def given_up(self, name: str) -> list[Tried]:
        """The releases that pip tried before the one that it chose."""
        given_up = []
        for release in self._tried.get(name, ()):
            if release.version == self._chosen[name].version:
                break
            given_up.append(release)
        return given_up

    def may_have_moved(self, name: str, seen: set[str]) -> bool:
        """Whether a package, or any that needs it, is not at pip's first choice."""
        if name in self._rejected or self.given_up(name):
            return True
        seen.add(name)
        for parent in self._chosen.values():
            is_parent = any(dependency.name == name for dependency in parent.dependencies)
            if is_parent and parent.name not in seen and self.may_have_moved(parent.name, seen):
                return True
        return False

    def _rejected_dependency(self, release: Tried, seen: set[tuple[str, str]]) -> str | None:
        """The package of which a release needs a rejected version, directly or not."""
        seen.add((release.name, release.version))
        for dependency in release.dependencies:
            taken = self._chosen.get(dependency.name)
            if taken and dependency.allows(taken.version):
                continue
            if any(map(dependency.allows, self._rejected.get(dependency.name, ()))):
                return dependency.name
            for child in self._tried.get(dependency.name, ()):
                if (child.name, child.version) in seen or not dependency.allows(child.version):
                    continue
                cause = self._rejected_dependency(child, seen)
                if cause:
                    return cause
        return None
