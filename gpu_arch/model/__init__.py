"""Describe GPUs and CUDA code as frozen values, and judge whether the code runs on a GPU."""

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
