"""Whether a set works. Every command asks here, and nothing here reads a file."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from gpu_arch.catalog.rules import Rules
from gpu_arch.model import Machine
from gpu_arch.policy.flaw import Flaw
from gpu_arch.policy.kinds import (
    bounds,
    companions,
    cuda_versions,
    fallbacks,
    kernels,
    loading,
    misfits,
    nvrtc,
    overwritten,
)
from gpu_arch.policy.sets import ReleaseSet

Kind = Callable[[ReleaseSet, Machine, Rules], Iterable[Flaw]]

#: A cause comes before what may follow from it, since a search takes the flaws in this order.
KINDS: list[Kind] = [
    misfits.misfits,
    fallbacks.lost_extras,
    fallbacks.placeholders,
    fallbacks.relics,
    fallbacks.lost_frameworks,
    companions.mismatches,
    kernels.lost_kernels,
    cuda_versions.refused_cudas,
    cuda_versions.absent_cudas,
    bounds.declared_bounds,
    bounds.stated_bounds,
    overwritten.overwritten_builds,
    loading.missing_symbols,
    loading.missing_libraries,
    loading.older_libraries,
    loading.numpy_abis,
    nvrtc.unsuited_compilers,
]


def flaws(releases: ReleaseSet, machine: Machine, rules: Rules) -> list[Flaw]:
    found: list[Flaw] = []
    for kind in KINDS:
        found += kind(releases, machine, rules)
    return found
