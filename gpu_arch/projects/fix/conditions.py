"""Combines environment markers, and builds the marker that keeps an edit off other platforms.

packaging can combine markers only by nesting them, which would write unreadable ones into files.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from packaging.markers import Marker

from gpu_arch.packages.artifact import Artifact
from gpu_arch.projects.manifests.listing import UNREADABLE

_OPERAND = r"""(?:"[^"]*"|'[^']*'|[\w.]+)"""
_TOKEN = re.compile(rf"[()]|and\b|or\b|{_OPERAND} (?:not in|in|[<>=!~]+) {_OPERAND}")
_OF_EXTRA = re.compile(r"^extra | extra$")

#: The values of the variables that markers test.
Environment = Mapping[str, str]
_PYTHONS = [f"3.{minor}" for minor in range(7, 20)]
_SYSTEMS = {"linux": ("posix", "Linux"), "darwin": ("posix", "Darwin"), "win32": ("nt", "Windows")}
#: What a scope may test, from the coarsest to the finest.
_VARIABLES = ("sys_platform", "platform_machine", "python_version")


@dataclass(frozen=True)
class Condition:
    """A marker that holds if all the comparisons of any one alternative hold."""

    alternatives: tuple[tuple[str, ...], ...]

    @classmethod
    def of(cls, marker: Marker | str | None) -> Condition:
        """Convert a marker. Raises UNREADABLE."""
        if not marker:
            return ALWAYS
        text = str(Marker(str(marker)))
        return _read_up_to_bracket(iter(_TOKEN.findall(text)))

    def __or__(self, other: Condition) -> Condition:
        return _shortest([*self.alternatives, *other.alternatives])

    def __and__(self, other: Condition) -> Condition:
        pairs = []
        for left in self.alternatives:
            for right in other.alternatives:
                pairs.append(tuple(dict.fromkeys(left + right)))
        return _shortest(pairs)

    def __str__(self) -> str:
        """Write the marker, which is empty if the condition always holds."""
        return " or ".join(" and ".join(comparisons) for comparisons in self.alternatives)

    def holds(self, environment: Environment) -> bool:
        if self in (ALWAYS, NEVER):
            return self == ALWAYS
        try:
            return Marker(str(self)).evaluate(dict(environment))
        except UNREADABLE:
            return False

    def given_extras(self, extras: Iterable[str]) -> Condition:
        """Evaluate the `extra` comparisons for the requested extras, and return the rest."""
        left = []
        for comparisons in self.alternatives:
            of_extra = tuple(filter(_OF_EXTRA.search, comparisons))
            if any(Condition((of_extra,)).holds({"extra": extra}) for extra in ("", *extras)):
                left.append(tuple(text for text in comparisons if text not in of_extra))
        return _shortest(left)


ALWAYS, NEVER = Condition(((),)), Condition(())


def _read_up_to_bracket(tokens: Iterator[str]) -> Condition:
    finished, current = NEVER, ALWAYS
    for token in tokens:
        if token == ")":
            break
        if token == "or":
            finished, current = finished | current, ALWAYS
        elif token == "(":
            current &= _read_up_to_bracket(tokens)
        elif token != "and":
            # Single quotes need no escape in the usual TOML string.
            comparison = token if "'" in token else token.replace('"', "'")
            current &= Condition(((comparison,),))
    return finished | current


def _shortest(alternatives: list[tuple[str, ...]]) -> Condition:
    """Drop each alternative that repeats another, or only adds comparisons to another."""
    kept: list[tuple[str, ...]] = []
    for comparisons in sorted(alternatives, key=len):
        if not any(set(shorter) <= set(comparisons) for shorter in kept):
            kept.append(comparisons)
    return Condition(tuple(kept))


class Platform(NamedTuple):
    subdir: str
    sys_platform: str
    machine: str
    #: A pattern for the end of a wheel's tag.
    wheels: str

    def environment(self, python: str) -> Environment:
        os_name, system = _SYSTEMS[self.sys_platform]
        return {
            "sys_platform": self.sys_platform,
            "platform_machine": self.machine,
            "os_name": os_name,
            "platform_system": system,
            "python_version": python,
            "python_full_version": f"{python}.0",
            "extra": "",
        }


PLATFORMS = (
    Platform("linux-64", "linux", "x86_64", r"linux\w*_x86_64"),
    Platform("linux-aarch64", "linux", "aarch64", r"linux\w*_aarch64"),
    Platform("linux-ppc64le", "linux", "ppc64le", r"linux\w*_ppc64le"),
    Platform("win-64", "win32", "AMD64", "win_amd64"),
    Platform("win-arm64", "win32", "ARM64", "win_arm64"),
    Platform("osx-arm64", "darwin", "arm64", r"macosx\w*_(arm64|universal2)"),
    Platform("osx-64", "darwin", "x86_64", r"macosx\w*_(x86_64|universal2?|intel)"),
)


def served_by(wheels: Iterable[Artifact]) -> set[Platform]:
    served = set()
    for tags in {wheel.wheel_tags for wheel in wheels}:
        for platform in PLATFORMS:
            if re.search(rf"(-any|{platform.wheels})\b", tags):
                served.add(platform)
    return served


def environments_where(condition: Condition) -> list[Environment]:
    found: list[Environment] = []
    for platform in PLATFORMS:
        found += filter(condition.holds, map(platform.environment, _PYTHONS))
    return found


@dataclass(frozen=True)
class Scope:
    """The machines that an edit is for. In the `spared` ones it would break resolution."""

    here: Condition = ALWAYS
    elsewhere: Condition = NEVER
    spared: Sequence[Environment] = ()

    @classmethod
    def sparing(cls, environments: Sequence[Environment], own: Environment) -> Scope:
        """Build the scope with the fewest comparisons that tell `own` from `environments`."""
        here, elsewhere = ALWAYS, NEVER
        spared: list[Environment] = []
        python = own["python_version"]
        # The Python version is compared only where the system and processor are the same.
        for variable in _VARIABLES:
            others = [other for other in environments if other not in spared]
            others = [other for other in others if other[variable] != own.get(variable)]
            is_needed = variable == "python_version" or any(
                other["python_version"] == python for other in others
            )
            if others and is_needed and variable in own:
                here &= Condition.of(f"{variable} == '{own[variable]}'")
                elsewhere |= Condition.of(f"{variable} != '{own[variable]}'")
                spared += others
        return cls(here, elsewhere, spared)

    @classmethod
    def of_platform(cls, own: Environment, *more: Environment) -> Scope:
        """Build the scope that spares every other platform, and `more` environments."""
        others = [platform.environment(own["python_version"]) for platform in PLATFORMS]
        return cls.sparing([*others, *more], own)

    def cuts(self, condition: Condition) -> bool:
        """Tell whether a requirement with this marker also applies in a spared environment."""
        return any(map(condition.holds, self.spared))

    def narrowed(self, condition: Condition) -> Condition:
        return condition & self.here if self.cuts(condition) else condition
