"""Defines `ReleaseSet`: releases that are installed together, as resolved, locked or on disk.

These values hold only facts, which each host gathers in its own way. `decision.flaws` judges them.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpu_arch.base.names import CONDA, PYPI, normalize, required_name
from gpu_arch.judge.filter import Assessment
from gpu_arch.linking.facts import Linking
from gpu_arch.model import Outcome
from gpu_arch.packages.interpreter import version_of
from gpu_arch.packages.metadata import Package
from gpu_arch.packages.platforms import this_platform

_EXTRA_IN_MARKER = re.compile(r"""extra *== *["']([^"']+)""")


class Presence(Enum):
    """Whether a command installs a release, keeps it, or has nothing to do with it."""

    #: The command brings it. So does every release of a lock, a list or a plan.
    NEW = auto()
    #: It is installed, the request leads to it, and it stays.
    KEPT = auto()
    #: It is installed, and the request does not lead to it.
    BYSTANDER = auto()


@dataclass(frozen=True)
class Member:
    """One release of a set. A fact that a host has not gathered keeps its default."""

    package: Package
    #: The verdict on its kernels.
    assessment: Assessment | None = None
    presence: Presence = Presence.NEW
    #: Whether the user named it.
    is_requested: bool = False
    #: The extras that the user or another member asks of it.
    extras_asked: frozenset[str] = frozenset()
    #: Its `Provides-Extra` fields. Those that bring something also show in its requirements.
    extras_declared: frozenset[str] = frozenset()
    #: Whether a CPU build of it is what the user asked for, or all that is published.
    is_cpu_expected: bool = False
    #: Whether its archive has been read, and holds nothing.
    is_placeholder: bool = False
    #: The release that the installer would have taken, if we led it to this one instead.
    displaced: Member | None = None
    #: What its files show, once they are on disk.
    on_disk: Linking | None = None

    @property
    def name(self) -> str:
        return self.package.name

    @property
    def version(self) -> str:
        return self.package.version

    @property
    def key(self) -> tuple[str, str]:
        """Return the ecosystem and name, since a wheel and a conda package can share a name."""
        return self.package.ecosystem or PYPI, self.name

    @property
    def is_new(self) -> bool:
        return self.presence is Presence.NEW

    @property
    def extras_provided(self) -> frozenset[str]:
        in_markers = _EXTRA_IN_MARKER.findall(" ".join(self.package.requires))
        return self.extras_declared.union(map(normalize, in_markers))

    @property
    def outcome(self) -> Outcome:
        return self.assessment.verdict.outcome if self.assessment else Outcome.UNKNOWN

    def requirements_on(self, name: str) -> Iterator[Requirement]:
        """Yield its valid requirements on one package, whatever their markers say."""
        for text in self.package.requires:
            if normalize(required_name(text)) == name:
                with suppress(InvalidRequirement):
                    yield Requirement(text)

    def __str__(self) -> str:
        build = self.package.build if self.package.ecosystem == CONDA else ""
        return f"{self.name} {self.version} {build}".strip()


class System(NamedTuple):
    """A platform, and the names of the libraries that its loader finds outside any wheel."""

    platform: str
    libraries: Container[str] = ()

    @classmethod
    def of(cls, platform: str) -> System:
        from gpu_arch.linking.loader import SystemLibraries

        return cls(platform, SystemLibraries() if platform == this_platform() else ())


class ReleaseSet:
    """Holds one release of each package. If two are given, the later one wins.

    A host that will not see the set on disk gives the `system` that it is for.
    """

    def __init__(self, members: Iterable[Member], system: System | None = None) -> None:
        self.system = system
        self._members = {member.key: member for member in members}

    def __iter__(self) -> Iterator[Member]:
        return iter(self._members.values())

    def wheels(self) -> Iterator[Member]:
        """Yield the members from PyPI whose version is known."""
        return (member for member in self if member.key[0] == PYPI and member.version)

    def get(self, name: str, ecosystem: str = PYPI) -> Member | None:
        return self._members.get((ecosystem, name))

    def counterpart(self, member: Member) -> Member | None:
        """Return this set's release of the same package as a member of another set."""
        return self._members.get(member.key)


def is_within(version: str, wanted: SpecifierSet) -> bool:
    """Tell whether a version is in a range. A source build like 2.8.0a0+git12 counts as 2.8.0."""
    exact = version_of(version)
    return wanted.contains(exact, prereleases=True) or Version(exact.base_version) in wanted


def value_for(version: str, by_range: Iterable[tuple[str, str]]) -> str:
    """Return the value of the first range that contains a version, or an empty string."""
    for releases, value in by_range:
        if is_within(version, SpecifierSet(releases)):
            return value
    return ""
