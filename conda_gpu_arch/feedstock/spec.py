"""Writes the match spec that accepts some capabilities and no others."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby

from conda_gpu_arch.feedstock.reach import MINORS, Reach
from gpu_arch.model import Capability

VIRTUAL_PACKAGE = "__cuda_arch"
METAPACKAGE = "cuda-arch"


def exact_spec(reach: Reach) -> str | None:
    """The spec for the GPUs that a build serves, or None if it serves none."""
    return spec_for({capability: verdict.works for capability, verdict in reach.verdicts.items()})


def floor_spec(reach: Reach) -> str | None:
    """The same as conda-forge writes it, or None if that would let in a GPU wrongly."""
    if not reach.served or reach.wronged_by_floor:
        return None
    return f"{METAPACKAGE} >={reach.served[0]}"


def spec_for(accepted: Mapping[Capability, bool]) -> str | None:
    """The ascending ranges with the fewest comparisons. The keys are those of `Reach.verdicts`."""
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
    return f"{VIRTUAL_PACKAGE} {'|'.join(best[-1])}"


def _cost(ranges: list[str]) -> tuple[int, int]:
    """The number of comparisons, and then the length."""
    comparisons = sum(text.count(",") + 1 for text in ranges)
    return comparisons, len("|".join(ranges))


def _range(first: Capability, last: Capability, accepted: Mapping[Capability, bool]) -> str:
    """A range starts with its lower bound and ends with its upper bound, the holes between them.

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
    """The comparisons that shut out what is not accepted between two capabilities."""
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
