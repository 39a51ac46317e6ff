"""Writes the match spec that accepts just some capabilities, and reads a record's own."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby

from conda_gpu_arch.feedstock.reach import MINORS, Reach
from gpu_arch.base.names import required_name
from gpu_arch.errors import InputError
from gpu_arch.judge.conda.records import ARCH, ARCH_FLOOR
from gpu_arch.model import Capability
from gpu_arch.packages.conda_spec import CondaSpec

#: The build string of the virtual package.
_VIRTUAL_BUILD = "0"
_MAX_MAJOR = 100
_PRE_RELEASE = re.compile(r"(?<=[\d.])(a|b|rc|dev)", re.IGNORECASE)


def exact_spec(reach: Reach) -> str | None:
    """Return the spec for the GPUs that a build serves, or None if it serves none."""
    return spec_for({capability: verdict.works for capability, verdict in reach.verdicts.items()})


def floor_spec(reach: Reach) -> str | None:
    """Return the spec as conda-forge writes it, or None if that would let in a GPU wrongly."""
    if not reach.served or reach.wronged_by_floor:
        return None
    return f"{ARCH_FLOOR} >={reach.served[0]}"


def spec_for(accepted: Mapping[Capability, bool]) -> str | None:
    """Write ascending ranges with the fewest comparisons. The keys are as in `Reach.verdicts`."""
    runs = [list(run) for is_accepted, run in groupby(accepted, accepted.get) if is_accepted]
    if not runs:
        return None
    # best[n] covers the first n runs. Its last range may span several, and name the holes.
    best: list[list[str]] = [[]]
    for end, last_run in enumerate(runs, 1):
        choices = []
        for start in range(end):
            last_range = _range(runs[start][0], last_run[-1], accepted)
            choices.append([*best[start], last_range])
        best.append(min(choices, key=_cost))
    return f"{ARCH} {'|'.join(best[-1])}"


def _cost(ranges: list[str]) -> tuple[int, int]:
    """Rank ranges by their number of comparisons, and then by their length."""
    comparisons = sum(text.count(",") + 1 for text in ranges)
    return comparisons, len("|".join(ranges))


def _range(first: Capability, last: Capability, accepted: Mapping[Capability, bool]) -> str:
    """Write a range as its lower bound, its holes and its upper bound, in that order.

    libmamba's `VersionSpec` binds `|` tighter than `,`, and conda the other way round. Ascending
    ranges of this shape mean the same under both rules.
    """
    if first == last:
        return f"=={first}"
    holes = _holes(first, last, accepted)

    # The highest major stands for all later ones, so a range that reaches it has no end.
    if last.major == max(accepted).major:
        return ",".join([f">={first}", *holes])
    if last.minor != MINORS[-1]:
        return ",".join([f">={first}", *holes, f"<={last}"])

    # `12.*` is shorter, but it must not stand before holes unless no range follows.
    is_one_major = first == Capability(last.major, 0)
    is_final = not any(accepted[capability] for capability in accepted if capability > last)
    if is_one_major and (is_final or not holes):
        return ",".join([f"{last.major}.*", *holes])
    return ",".join([f">={first}", *holes, f"<{last.major + 1}"])


def _holes(first: Capability, last: Capability, accepted: Mapping[Capability, bool]) -> list[str]:
    """Return the comparisons that bar what is not accepted between two capabilities."""
    missing_by_major: dict[int, list[Capability]] = {}
    for capability, is_accepted in accepted.items():
        if first < capability < last and not is_accepted:
            missing_by_major.setdefault(capability.major, []).append(capability)
    holes = []
    for major, missing in missing_by_major.items():
        if len(missing) == len(MINORS):
            holes.append(f"!={major}.*")
        else:
            holes.extend(f"!={capability}" for capability in missing)
    return holes


@dataclass(frozen=True)
class Claim:
    """Holds the lines of a record that restrict the GPU. All of them must be met.

    `specs` say the same as `lines`, but all in terms of `__cuda_arch`.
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
        """Tell whether the claim is made through `cuda-arch` alone, which has no upper bound."""
        return bool(self.lines) and not any(ARCH in line for line in self.lines)

    def __str__(self) -> str:
        return " and ".join(self.lines)


def _restriction(line: str) -> CondaSpec | None:
    """Return what a dependency or a constraint asks of `__cuda_arch`, if anything."""
    if required_name(line.rpartition("::")[2]) not in (ARCH, ARCH_FLOOR):
        return None
    spec = _parse_declaration(line)
    if spec.name == ARCH_FLOOR:
        return _floor_of_metapackage(spec) if spec.versions else None
    if not spec.versions and spec.matches("0", _VIRTUAL_BUILD):
        return None
    return spec


def _parse_declaration(line: str) -> CondaSpec:
    unreadable = InputError(
        f"cannot read the declaration {line[:100]!r}; write it like '{ARCH} >=7.5,<13'"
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
    """Return the floor of the lowest `cuda-arch` that a spec allows, which a solver may take."""
    for major in range(_MAX_MAJOR):
        for minor in MINORS:
            if spec.allows_version(f"{major}.{minor}"):
                return CondaSpec(ARCH, f">={major}.{minor}")
    return CondaSpec(ARCH, "<0")
