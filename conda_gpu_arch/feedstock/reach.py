"""Judges a build for every value that `__cuda_arch` can have."""

from __future__ import annotations

from collections.abc import Iterable

from gpu_arch.model import Capability, Gpu, KernelSet, Machine, Outcome, Verdict, judge
from gpu_arch.model.architectures import KNOWN_CAPABILITIES, generation, is_jetson
from gpu_arch.report.words import listed

MINORS = range(10)
_FIRST_MAJOR = 2
#: No Jetson runs a package for these.
WITHOUT_JETSON = ("linux_x86_64", "linux_ppc64le", "win_amd64", "win_arm64")


class Reach:
    """Says which GPUs a kernel set runs on. The driver is left to `__cuda`.

    `verdicts` has every `major.minor` up to a major that is newer than all known GPUs and all the
    targets. That last major stands for every later one. `gpus` are those that a maintainer is told
    of: the real ones of the `platform`, if one is given, and `future`.
    """

    def __init__(self, kernels: KernelSet, platform: str = "") -> None:
        self.kernels = kernels
        built: set[Capability] = set()
        for group in kernels.groups:
            built.update(target.capability for target in group.targets)
        newest = max([*KNOWN_CAPABILITIES, *built])
        self.future = Capability(newest.major + 1, 0)

        self.verdicts: dict[Capability, Verdict] = {}
        self.gpus: list[Capability] = []
        for major in range(_FIRST_MAJOR, self.future.major + 1):
            for minor in MINORS:
                capability = Capability(major, minor)
                verdict = judge(kernels, Machine((Gpu(capability),)))
                is_absent = platform in WITHOUT_JETSON and is_jetson(capability)
                if is_absent and capability not in built:
                    if verdict.outcome is Outcome.DOUBTFUL:
                        # A doubt about a GPU that cannot be there would put a hole in the spec.
                        verdict = judge(kernels, Machine((Gpu(Capability(major, minor + 1)),)))
                elif generation(capability) or capability in built or capability == self.future:
                    self.gpus.append(capability)
                self.verdicts[capability] = verdict

    def verdict(self, capability: Capability) -> Verdict:
        return self.verdicts.get(capability) or self.verdicts[self.future]

    @property
    def served(self) -> list[Capability]:
        return [gpu for gpu in self.gpus if self.verdicts[gpu].works]

    def with_outcome(self, outcome: Outcome) -> list[Capability]:
        return [gpu for gpu in self.gpus if self.verdicts[gpu].outcome is outcome]

    @property
    def unserved_above_floor(self) -> list[Capability]:
        """Return the GPUs that a lower bound alone would wrongly let in."""
        served = self.served
        if not served:
            return []
        return [gpu for gpu in self.gpus if gpu > served[0] and gpu not in served]

    @property
    def wronged_by_floor(self) -> list[Capability]:
        """Return the existing GPUs that a lower bound alone would wrongly let in."""
        return [gpu for gpu in self.unserved_above_floor if gpu != self.future]

    def describe(self, gpus: Iterable[Capability]) -> str:
        """Name GPUs like `Pascal (6.0, 6.1), Volta (7.0) and future GPUs`."""
        ordered = sorted(gpus)
        by_generation: dict[str | None, list[str]] = {}
        for gpu in ordered:
            if gpu < self.future:
                by_generation.setdefault(generation(gpu), []).append(str(gpu))

        parts = []
        for name, capabilities in by_generation.items():
            numbers = ", ".join(capabilities)
            parts.append(f"{name} ({numbers})" if name else numbers)
        if self.future in ordered:
            parts.append("future GPUs")
        return listed(parts)
