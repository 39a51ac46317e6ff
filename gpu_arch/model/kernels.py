"""Describe the CUDA code that a build holds."""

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
    """The source of a kernel set: a scan, a twin's scan, a partial scan or a declaration."""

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

    No `groups` means a CPU build, unless the evidence is `NONE`, which means not measured. `cuda`
    is the lowest CUDA major that it was built with, and `runtime` the oldest runtime it runs on.
    `core` means that the groups come from the project's core libraries, most of which must load.

    If there are `parts`, the best one decides. `links_runtime` marks a build that has no kernels
    but links the CUDA runtime. `only_lto` marks one with only LTO IR, which cannot be judged.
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
        """The targets that a verdict can rely on, or all targets if none qualifies."""
        targets: set[Target] = set()
        for part in self.judged_parts:
            if self.core:
                shares = target_shares(part.groups)
                targets.update(target for target in shares if shares[target] > MAJORITY)
            else:
                targets.update(_serving_targets(part.groups))
        return tuple(sorted(targets or target_shares(self.groups)))


def _serving_targets(groups: tuple[Group, ...]) -> list[Target]:
    """Return the targets for which every GPU that they reach gets enough code, except traces.

    A target's own share is not enough: a library may serve 8.6 half by `sm_80`, half by `sm_86`.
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
    """Select the GPUs that targets reach. This is cached, since releases repeat their targets."""
    return frozenset(gpu for gpu in gpus if any(target.reaches(gpu) for target in targets))


@lru_cache(maxsize=256)
def _gpus_to_try(named: frozenset[Capability]) -> frozenset[Capability]:
    """Return the known capabilities, the named ones, and one that stands for future GPUs."""
    gpus = named.union(KNOWN_CAPABILITIES)
    return gpus | {Capability(max(gpus).major + 1, 0)}
