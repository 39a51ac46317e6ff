"""Whether a release is in a range that a rule or a package's metadata gives."""

from __future__ import annotations

from collections.abc import Iterable

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpu_arch.packages.interpreter import version_of


def is_within(version: str, wanted: SpecifierSet) -> bool:
    """A build from source, like 2.8.0a0+git1234, counts as the release that it leads up to."""
    exact = version_of(version)
    return wanted.contains(exact, prereleases=True) or Version(exact.base_version) in wanted


def value_for(version: str, by_range: Iterable[tuple[str, str]]) -> str:
    """That of the first range that holds a release. Empty if none does."""
    for releases, value in by_range:
        if is_within(version, SpecifierSet(releases)):
            return value
    return ""
