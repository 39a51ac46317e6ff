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
    ends_a_major = last.minor == MINORS[-1]
    if first == last:
        return f"=={first}"
    if last == next(reversed(list(accepted))):
        parts = [f">={first}"]
    elif ends_a_major and first == Capability(last.major, 0):
        parts = [f"{last.major}.*"]
    else:
        parts = [f">={first}", f"<{last.major + 1}" if ends_a_major else f"<={last}"]
    holes = (c for c, wanted in accepted.items() if not wanted and first < c < last)
    for major, group in groupby(holes, lambda capability: capability.major):
        members = [f"!={capability}" for capability in group]
        parts += [f"!={major}.*"] if len(members) == len(MINORS) else members
    return ",".join(parts)
