"""The model's verdict on a build, for every value that `__cuda_arch` can have."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

from gpu_arch.model import Capability, Gpu, KernelSet, Machine, Outcome, Verdict, judge
from gpu_arch.model.architectures import KNOWN_CAPABILITIES, generation

MINORS = range(10)
_FIRST_MAJOR = 2


class Reach:
    """Which GPUs a kernel set serves, whatever the driver: that is `__cuda`'s business.

    `verdicts` has every `major.minor` up to a major that is newer than all known GPUs and all the
    targets. That last major stands for every later one. `gpus` are those worth a maintainer's
    attention: the real ones, and `future`.
    """

    def __init__(self, kernels: KernelSet) -> None:
        self.kernels = kernels
        built = {target.capability for group in kernels.groups for target in group.targets}
        self.future = Capability(max([*KNOWN_CAPABILITIES, *built]).major + 1, 0)
        self.verdicts = {
            capability: judge(kernels, Machine((Gpu(capability),)))
            for major in range(_FIRST_MAJOR, self.future.major + 1)
            for capability in (Capability(major, minor) for minor in MINORS)
        }
        self.gpus = [c for c in self.verdicts if generation(c) or c in built or c == self.future]

    def verdict(self, capability: Capability) -> Verdict:
        return self.verdicts.get(capability) or self.verdicts[self.future]

    @property
    def served(self) -> list[Capability]:
        return [gpu for gpu in self.gpus if self.verdicts[gpu].works]

    def with_outcome(self, outcome: Outcome) -> list[Capability]:
        return [gpu for gpu in self.gpus if self.verdicts[gpu].outcome is outcome]

    @property
    def unserved_above_floor(self) -> list[Capability]:
        """The GPUs that a bare floor would wrongly let in."""
        served = self.served
        return [gpu for gpu in self.gpus if served and gpu > served[0] and gpu not in served]

    def describe(self, gpus: Iterable[Capability]) -> str:
        """Like `Pascal (6.0, 6.1), Volta (7.0) and future GPUs`."""
        ordered = sorted(gpus)
        families: dict[str | None, list[str]] = {}
        for name, members in groupby((gpu for gpu in ordered if gpu < self.future), generation):
            families.setdefault(name, []).extend(map(str, members))
        parts = [
            f"{name} ({', '.join(members)})" if name else ", ".join(members)
            for name, members in families.items()
        ]
        parts += ["future GPUs"] if self.future in ordered else []
        return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
