"""The other machines that a project may be for, and the marker that keeps an edit from them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpu_arch.fix.conditions import ALWAYS, NEVER, Condition, Environment
from gpu_arch.packages.artifact import Artifact

_PYTHONS = [f"3.{minor}" for minor in range(7, 20)]
_SYSTEMS = {"linux": ("posix", "Linux"), "darwin": ("posix", "Darwin"), "win32": ("nt", "Windows")}
#: What a scope may test, from the coarsest to the finest.
_VARIABLES = ("sys_platform", "platform_machine", "python_version")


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
    """Where an edit holds. In the `spared` environments it would stop the project resolving."""

    here: Condition = ALWAYS
    elsewhere: Condition = NEVER
    spared: Sequence[Environment] = ()

    @classmethod
    def sparing(cls, environments: Sequence[Environment], own: Environment) -> Scope:
        """With as few comparisons as tell this machine from all of those."""
        here, elsewhere = ALWAYS, NEVER
        spared: list[Environment] = []
        python = own["python_version"]
        # A platform is told apart by its name. Only what that leaves is told by its Python.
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

    def cuts(self, condition: Condition) -> bool:
        """Whether a requirement with this marker holds where the edit must not."""
        return any(map(condition.holds, self.spared))

    def narrowed(self, condition: Condition) -> Condition:
        return condition & self.here if self.cuts(condition) else condition
