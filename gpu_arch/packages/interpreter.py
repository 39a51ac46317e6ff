"""Decide which wheels an interpreter can install, and which of them pip prefers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from gpu_arch.base.names import normalize
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.platforms import ANY_PLATFORM, this_platform

if TYPE_CHECKING:
    from packaging.requirements import Requirement

UNPARSED = Version("0.dev0")


@lru_cache(maxsize=16384)
def version_of(text: str) -> Version:
    """Parse a version for sorting. One that is not valid under PEP 440 sorts first."""
    try:
        return Version(text)
    except InvalidVersion:
        return UNPARSED


def release_of(text: str) -> Version:
    """Parse a version and drop its local tag."""
    return Version(version_of(text).public)


def allows(requirement: Requirement, version: str) -> bool:
    return requirement.specifier.contains(version_of(version), prereleases=True)


@lru_cache(maxsize=256)
def _allows(requires_python: str, python: tuple[int, int]) -> bool:
    try:
        return SpecifierSet(requires_python).contains("{}.{}.99".format(*python))
    except InvalidSpecifier:
        return True


@dataclass(frozen=True)
class Interpreter:
    """The Python and platform to install for."""

    python: tuple[int, int] = sys.version_info[:2]
    platform: str = field(default_factory=this_platform)

    @cached_property
    def _ranks(self) -> dict[tuple[str, str], int]:
        anywhere = [ANY_PLATFORM]
        name = "cp{}{}".format(*self.python)
        abis = None if self.python == sys.version_info[:2] else [name]
        supported = [
            *tags.cpython_tags(self.python, abis, anywhere),
            *tags.compatible_tags(self.python, name, anywhere),
        ]
        return {(tag.interpreter, tag.abi): -rank for rank, tag in enumerate(supported)}

    @cached_property
    def _native_platforms(self) -> frozenset[str] | None:
        native = self.platform == this_platform()
        return frozenset([ANY_PLATFORM, *tags.platform_tags()]) if native else None

    @property
    def markers(self) -> dict[str, str]:
        """The environment that markers are evaluated in, where it differs from this process's."""
        python = "{}.{}".format(*self.python)
        values = {"python_version": python, "extra": ""}
        if self.python != sys.version_info[:2]:
            values["python_full_version"] = f"{python}.0"
        system, _, machine = self.platform.partition("_")
        if system == "linux":
            values |= {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux"}
            values["platform_machine"] = machine
        elif system == "win":
            values |= {"os_name": "nt", "sys_platform": "win32", "platform_system": "Windows"}
            values["platform_machine"] = machine.upper()
        return values

    def allows(self, requires_python: str) -> bool:
        return _allows(requires_python, self.python)

    def rank(self, wheel: Artifact) -> int | None:
        """Rank a wheel's tags, the higher the better. Return None if it cannot be installed."""
        if wheel.platform not in (self.platform, ANY_PLATFORM):
            return None
        return self._rank_of_tags(wheel.wheel_tags) if self.allows(wheel.requires_python) else None

    @cached_property
    def _rank_of_tags(self) -> Callable[[str], int | None]:
        """A cached `_best_rank`, since thousands of wheels share a few dozen sets of tags."""
        return cache(self._best_rank)

    def _best_rank(self, text: str) -> int | None:
        try:
            wheel_tags = tags.parse_tag(text)
        except ValueError:
            return None
        ranks = []
        for tag in wheel_tags:
            if self._native_platforms is not None and tag.platform not in self._native_platforms:
                continue
            if (tag.interpreter, tag.abi) in self._ranks:
                ranks.append(self._ranks[tag.interpreter, tag.abi])
        return max(ranks, default=None)

    def choose(
        self, wheels: Iterable[Artifact], specifier: SpecifierSet, pre: bool = False
    ) -> Artifact | None:
        """Pick the wheel that pip would, or else a variant wheel or one for another Python."""
        for_platform = [
            wheel for wheel in wheels if wheel.platform in (self.platform, ANY_PLATFORM)
        ]
        for_python = [wheel for wheel in for_platform if self.rank(wheel) is not None]
        # pip passes over variant wheels, even if that means an older release.
        for_pip = [wheel for wheel in for_python if not wheel.variant]
        # A yanked wheel meets only an exact pin.
        pinned = any(one.operator in ("==", "===") and "*" not in one.version for one in specifier)
        for pool in (for_pip, for_python, for_platform):
            offered = {version_of(wheel.version) for wheel in pool}
            versions = set(specifier.filter(offered, prereleases=pre or None))
            allowed = []
            for wheel in pool:
                if version_of(wheel.version) in versions and (pinned or not wheel.yanked):
                    allowed.append(wheel)
            if allowed:
                return max(allowed, key=self.preference)
        return None

    def preference(self, wheel: Artifact) -> tuple[bool, Version, bool, bool, int, str, str]:
        """Return a sort key that is highest for the wheel that pip prefers."""
        return (
            not wheel.yanked,
            version_of(wheel.version),
            not wheel.variant,
            # The null variant suits every machine. Only an installer can choose among the others.
            wheel.variant == "null",
            self.rank(wheel) or 0,
            wheel.build.zfill(9),
            wheel.filename,
        )


def specifier_on(name: str, requirements: Iterable[Requirement]) -> SpecifierSet:
    """Return the range that all the requirements on a package allow."""
    specifier = SpecifierSet()
    for requirement in requirements:
        if normalize(requirement.name) == name:
            specifier &= requirement.specifier
    return specifier
