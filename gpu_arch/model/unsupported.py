"""Verdicts that do not come from judging code."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gpu_arch.model.architectures import canonical
from gpu_arch.model.kernels import Evidence, KernelSet
from gpu_arch.model.verdict import GpuVerdict, Outcome, Verdict
from gpu_arch.model.versions import Capability


@dataclass(frozen=True)
class UnsupportedGpus:
    """GPUs on which a build is declared to fail, whatever its binaries suggest."""

    reason: str
    first: Capability | None = None
    below: Capability | None = None
    #: Whether it holds only where the build would have to go through PTX.
    through_ptx: bool = False

    def includes(self, judged: GpuVerdict) -> bool:
        capability = canonical(judged.gpu.capability)
        if (self.first and capability < self.first) or (self.below and capability >= self.below):
            return False
        if self.through_ptx:
            return judged.outcome is Outcome.JIT
        return judged.outcome is not Outcome.CPU

    def apply(self, verdict: Verdict) -> Verdict:
        """A verdict that fails already stands, since its reason is a measured one."""
        if verdict.fails or not any(self.includes(judged) for judged in verdict.gpus):
            return verdict
        gpus, reasons = [], []
        for judged in verdict.gpus:
            if self.includes(judged):
                reasons.append(f"on {judged.gpu.capability} {self.reason}")
                judged = GpuVerdict(judged.gpu, Outcome.FAILS, reasons[-1])
            gpus.append(judged)
        return Verdict(Outcome.FAILS, "; ".join(reasons), Evidence.DECLARED, tuple(gpus))


def doubtful_at_worst(verdict: Verdict, kernels: KernelSet) -> Verdict:
    """Turn a lack of code into a doubt. A failure on a GPU that has code is the driver's."""
    gpus = []
    for judged in verdict.gpus:
        has_code = any(target.reaches(judged.gpu.capability) for target in kernels.targets)
        if judged.outcome is Outcome.FAILS and not has_code:
            judged = replace(judged, outcome=Outcome.DOUBTFUL)
        gpus.append(judged)
    if not verdict.fails or any(judged.outcome is Outcome.FAILS for judged in gpus):
        return verdict
    return replace(verdict, outcome=Outcome.DOUBTFUL, gpus=tuple(gpus))


def unknown_because(verdict: Verdict, reason: str) -> Verdict:
    """Say why nothing is known, wherever that is the outcome."""
    gpus = []
    for judged in verdict.gpus:
        gpus.append(replace(judged, reason=reason) if judged.outcome is Outcome.UNKNOWN else judged)
    if verdict.outcome is Outcome.UNKNOWN:
        return replace(verdict, reason=reason, gpus=tuple(gpus))
    return replace(verdict, gpus=tuple(gpus))
