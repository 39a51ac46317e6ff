import pytest

from gpu_arch.model import Capability, CudaVersion, Gpu, Group, KernelSet, Machine, judge
from gpu_arch.report.words import details, why


@pytest.mark.parametrize(
    ("targets", "gpus", "reason"),
    [
        ("sm_75 sm_90", {"6.1": "NVIDIA GeForce GTX 1060"}, "a newer GPU than your GTX 1060"),
        ("sm_75 sm_90", {"12.0": None}, "it is too old for your GPU 12.0"),
        ("sm_75 sm_90", {"6.1": "P4", "9.0": "H100"}, "a newer GPU than your P4"),
        ("sm_75 sm_90", {"8.6": "A10"}, "it has no code for your A10"),
        ("sm_75 sm_90", {"6.1": "P4", "12.0": "B1"}, "your P4; it is too old for your B1"),
        ("compute_75:8.8", {"8.6": "A10"}, "it needs a CUDA 12.9 driver (575 or newer)"),
        ("compute_75:8.8", {"8.7": "Orin"}, "it needs a JetPack with CUDA 12.9"),
    ],
)
def test_a_misfit_is_put_in_the_users_words(targets, gpus, reason):
    cards = tuple(Gpu(Capability.parse(capability), name) for capability, name in gpus.items())
    kernels = KernelSet((Group.parse(targets),), cuda=12)
    verdict = judge(kernels, Machine(cards, CudaVersion.parse("12.4")))
    assert why(verdict).endswith(reason)
    assert details(verdict).startswith(verdict.reason)
