"""Writes the match spec that accepts some capabilities and no others."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby

from conda_gpu_arch.feedstock.reach import MINORS, Reach
from gpu_arch.model import Capability

VIRTUAL_PACKAGE, METAPACKAGE = "__cuda_arch", "cuda-arch"


def exact_spec(reach: Reach) -> str | None:
    """The spec for the GPUs that a build serves, or None if it serves none."""
    return spec_for({capability: verdict.works for capability, verdict in reach.verdicts.items()})


def spec_for(accepted: Mapping[Capability, bool]) -> str | None:
    """The ascending ranges with the fewest comparisons. The keys are those of `Reach.verdicts`."""
    runs = [list(run) for wanted, run in groupby(accepted, accepted.get) if wanted]
    if not runs:
        return None
    # best[n] covers the first n runs. Its last range may span several, and name the holes.
    best: list[list[str]] = [[]]
    for end, run in enumerate(runs, 1):
        choices = ([*best[n], _range(runs[n][0], run[-1], accepted)] for n in range(end))
        best.append(min(choices, key=_cost))
    return f"{VIRTUAL_PACKAGE} {'|'.join(best[-1])}"


def _cost(ranges: list[str]) -> tuple[int, int]:
    return sum(text.count(",") + 1 for text in ranges), len("|".join(ranges))


def _range(first: Capability, last: Capability, accepted: Mapping[Capability, bool]) -> str:
    """A range starts with its lower bound and ends with its upper bound, the holes between them.

    libmamba's `VersionSpec` binds `|` tighter than `,`, and conda the other way round. Ascending
    ranges of this shape mean the same under both rules.
    """
    if first == last:
        return f"=={first}"
    holes = []
    missing = (c for c, wanted in accepted.items() if not wanted and first < c < last)
    for major, group in groupby(missing, lambda capability: capability.major):
        members = [f"!={capability}" for capability in group]
        holes += [f"!={major}.*"] if len(members) == len(MINORS) else members
    if last.major == max(capability.major for capability in accepted):
        return ",".join([f">={first}", *holes])
    if last.minor != MINORS[-1]:
        return ",".join([f">={first}", *holes, f"<={last}"])
    is_final = not any(wanted for capability, wanted in accepted.items() if capability > last)
    if first == Capability(last.major, 0) and (is_final or not holes):
        return ",".join([f"{last.major}.*", *holes])
    return ",".join([f">={first}", *holes, f"<{last.major + 1}"])
