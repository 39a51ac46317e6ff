"""What CUDA code a build holds."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property, lru_cache

from gpu_arch.model.architectures import KNOWN_CAPABILITIES
from gpu_arch.model.targets import Group, Target, target_shares
from gpu_arch.model.versions import Capability, CudaVersion

# Shares of the fatbin bytes. docs/rules.md gives the measurements behind them.
CLEAR_MAJORITY = 0.55
MAJORITY = 0.5
ENOUGH = 0.3
LEAST_OF_A_LIBRARY = 0.2
TRACE = 0.01


class Evidence(str, Enum):
    """Where a kernel set comes from."""

    MEASURED = "measured"
    SIBLING = "sibling"
    PROBED = "probed"
    DECLARED = "declared"
    NONE = "none"


@dataclass(frozen=True)
class KernelPart:
    """Code that is judged by itself, such as one library, and the CUDA major that it needs."""

    groups: tuple[Group, ...]
    cuda: int | None = None


@dataclass(frozen=True)
class KernelSet:
    """A build's CUDA code.

    No groups means a CPU build, unless the evidence is `NONE`: then nobody has looked. `cuda` is
    the CUDA major that it was built with, or the lowest if there are several. `core` says that
    the groups are those of its project's core libraries, of which a majority must load.

    If it has `parts`, the best of them decides. `links_runtime` marks a build that has no code of
    its own, but needs a driver for the runtime that it links. `only_lto` marks one that was read,
    but of which nothing can be said all the same. `runtime` is the oldest CUDA runtime that it can
    run on, where that is known.
    """

    groups: tuple[Group, ...] = ()
    cuda: int | None = None
    core: bool = False
    evidence: Evidence = Evidence.MEASURED
    parts: tuple[KernelPart, ...] = ()
    links_runtime: bool = False
    only_lto: bool = False
    runtime: CudaVersion | None = field(default=None, compare=False)

    @classmethod
    def unmeasured(cls, cuda: int | None = None) -> KernelSet:
        return cls(cuda=cuda, evidence=Evidence.NONE)

    @property
    def known(self) -> bool:
        return self.evidence is not Evidence.NONE

    @property
    def judged_parts(self) -> tuple[KernelPart, ...]:
        return self.parts or (KernelPart(self.groups, self.cuda),)

    @property
    def is_only_specific(self) -> bool:
        """Whether every target is for a single architecture, like `sm_90a`."""
        targets = [target for group in self.groups for target in group.targets]
        return bool(targets) and all(target.suffix == "a" for target in targets)

    @cached_property
    def targets(self) -> tuple[Target, ...]:
        """A summary: the targets that a verdict can rest on, or all of them if there is none."""
        targets: set[Target] = set()
        for part in self.judged_parts:
            if self.core:
                shares = target_shares(part.groups)
                targets.update(target for target in shares if shares[target] > MAJORITY)
            else:
                targets.update(_serving_targets(part.groups))
        return tuple(sorted(targets or target_shares(self.groups)))


def _serving_targets(groups: tuple[Group, ...]) -> list[Target]:
    """The targets that promise no GPU on which too little loads. Mere traces are left out.

    A target's own share cannot tell, since a library may serve 8.6 half with `sm_80` and half
    with `sm_86`.
    """
    shares = target_shares(groups)
    known = _gpus_to_try(frozenset(target.capability for target in shares))
    reaching: Counter[Capability] = Counter()
    for group in groups:
        reaching.update(dict.fromkeys(_gpus_reached(group.targets, known), group.size))
    total = sum(group.size for group in groups)
    served = {gpu for gpu, size in reaching.items() if total and size / total >= ENOUGH}
    return [
        target
        for target, share in shares.items()
        if share >= TRACE and _gpus_reached(frozenset([target]), known) <= served
    ]


@lru_cache(maxsize=4096)
def _gpus_reached(targets: frozenset[Target], gpus: frozenset[Capability]) -> frozenset[Capability]:
    """A project's releases repeat a few sets of targets."""
    return frozenset(gpu for gpu in gpus if any(target.reaches(gpu) for target in targets))


@lru_cache(maxsize=256)
def _gpus_to_try(named: frozenset[Capability]) -> frozenset[Capability]:
    """The known ones, those that some targets name, and one that is still to come."""
    gpus = named.union(KNOWN_CAPABILITIES)
    return gpus | {Capability(max(gpus).major + 1, 0)}
