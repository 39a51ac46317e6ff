"""Finds the rows whose verdict hangs on a threshold, so that someone can look at them."""

from __future__ import annotations

from gpu_arch.model import Capability, KernelSet
from gpu_arch.model.architectures import KNOWN_CAPABILITIES
from gpu_arch.model.kernels import Part

#: Around the two thresholds for a package that does not go by a majority: 20% and 30%.
_LOWEST, _HIGHEST = 0.10, 0.35


def close_calls(kernels: KernelSet) -> dict[Capability, float]:
    """The GPUs on which the best library's share lies near a threshold, with that share."""
    if kernels.core or not kernels.groups:
        return {}
    shares = {}
    for gpu in sorted(KNOWN_CAPABILITIES):
        share = max(_share_reaching(part, gpu) for part in kernels.judged_parts)
        if _LOWEST <= share <= _HIGHEST:
            shares[gpu] = share
    return shares


def _share_reaching(part: Part, gpu: Capability) -> float:
    reaching = total = 0
    for group in part.groups:
        total += group.size
        if any(target.reaches(gpu) for target in group.targets):
            reaching += group.size
    return reaching / total if total else 0
