"""Capabilities, targets, kernel sets and the verdict: frozen values and pure functions."""

from gpu_arch.model.architectures import Gpu, Machine
from gpu_arch.model.kernels import Evidence, KernelSet
from gpu_arch.model.targets import Group, Target
from gpu_arch.model.verdict import GpuVerdict, Outcome, Verdict, judge
from gpu_arch.model.versions import Capability, CudaVersion

__all__ = [
    "Capability",
    "CudaVersion",
    "Evidence",
    "Gpu",
    "GpuVerdict",
    "Group",
    "KernelSet",
    "Machine",
    "Outcome",
    "Target",
    "Verdict",
    "judge",
]
