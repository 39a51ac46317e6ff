"""Reads what a package's record says about GPUs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from conda_gpu_arch.feedstock.reach import MINORS
from conda_gpu_arch.feedstock.spec import METAPACKAGE, VIRTUAL_PACKAGE
from gpu_arch.errors import InputError
from gpu_arch.model import Capability
from gpu_arch.names import required_name
from gpu_arch.packages.conda_spec import CondaSpec

#: The build string of the virtual package.
_VIRTUAL_BUILD = "0"
_MAX_MAJOR = 100
_PRE_RELEASE = re.compile(r"(?<=[\d.])(a|b|rc|dev)", re.IGNORECASE)


@dataclass(frozen=True)
class Claim:
    """The lines of a record that restrict the GPU. All of them must hold.

    `specs` say the same as `lines`, but all in terms of the virtual package.
    """

    lines: tuple[str, ...]
    specs: tuple[CondaSpec, ...]

    @classmethod
    def of(cls, lines: Iterable[str]) -> Claim:
        restrictions = {}
        for line in lines:
            spec = _restriction(line)
            if spec:
                restrictions[line] = spec
        return cls(tuple(restrictions), tuple(restrictions.values()))

    def accepts(self, capability: Capability) -> bool:
        return all(spec.matches(str(capability), _VIRTUAL_BUILD) for spec in self.specs)

    @property
    def is_floor(self) -> bool:
        """Whether it is made through the metapackage alone, which knows no upper bound."""
        return bool(self.lines) and not any(VIRTUAL_PACKAGE in line for line in self.lines)

    def __str__(self) -> str:
        return " and ".join(self.lines)


def _restriction(line: str) -> CondaSpec | None:
    """What a dependency or constraint asks of the virtual package, if anything."""
    if required_name(line.rpartition("::")[2]) not in (VIRTUAL_PACKAGE, METAPACKAGE):
        return None
    spec = _parse_declaration(line)
    if spec.name == METAPACKAGE:
        return _floor_of_metapackage(spec) if spec.versions else None
    if not spec.versions and spec.matches("0", _VIRTUAL_BUILD):
        return None
    return spec


def _parse_declaration(line: str) -> CondaSpec:
    unreadable = InputError(
        f"cannot read the declaration {line[:100]!r}; write it like '{VIRTUAL_PACKAGE} >=7.5,<13'"
    )
    try:
        spec = CondaSpec.parse(line)
    except InputError:
        raise unreadable from None
    # conda would take `sm_75` or `8.x` for a version, and no GPU would be what the author meant.
    if any(map(str.isalpha, _PRE_RELEASE.sub("", spec.versions))):
        raise unreadable
    return spec


def _floor_of_metapackage(spec: CondaSpec) -> CondaSpec:
    """Any version of the metapackage will do for the solver, and each asks only for a floor."""
    for major in range(_MAX_MAJOR):
        for minor in MINORS:
            if spec.allows_version(f"{major}.{minor}"):
                return CondaSpec(VIRTUAL_PACKAGE, f">={major}.{minor}")
    return CondaSpec(VIRTUAL_PACKAGE, "<0")
