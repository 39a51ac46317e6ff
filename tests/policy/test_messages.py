import pytest

from gpu_arch.model import Capability, CudaVersion, Gpu, Group, KernelSet, Machine, judge
from gpu_arch.report.words import why


@pytest.mark.parametrize(
    ("targets", "gpus", "start"),
    [
        ("sm_75 sm_90", {"6.1": "GTX 1060"}, "it is too new for your GTX 1060, since it has no"),
        ("sm_75 sm_90", {"12.0": None}, "it is too old for your GPU, since it has no code"),
        ("sm_75 sm_90", {"6.1": "P4", "9.0": "H100"}, "it is too new for your P4, since"),
        # Neither word is true of a gap between targets, of two GPUs at odds, or of the driver.
        ("sm_75 sm_90", {"8.6": "A10"}, "it has no code for 8.6"),
        ("sm_75 sm_90", {"6.1": "P4", "12.0": "RTX 5090"}, "it has no code for 6.1"),
        ("compute_75:8.8", {"8.6": "A10"}, "it reaches 8.6 only through"),
    ],
)
def test_a_misfit_is_first_put_in_the_users_words(targets, gpus, start):
    cards = tuple(Gpu(Capability.parse(capability), name) for capability, name in gpus.items())
    kernels = KernelSet((Group.parse(targets),), cuda=12)
    assert why(judge(kernels, Machine(cards, CudaVersion.parse("12.4")))).startswith(start)
