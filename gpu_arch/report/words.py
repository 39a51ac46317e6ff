"""Makes the phrases about GPUs, drivers, verdicts and names that all messages share."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_arch.errors import describe
from gpu_arch.model import CudaVersion, Evidence, Gpu, GpuVerdict, Machine, Verdict
from gpu_arch.model.architectures import is_jetson
from gpu_arch.model.cards import first_driver_for
from gpu_arch.model.verdict import Lack

LET_THROUGH = "To install it anyway, set GPU_ARCH_MODE=warn."

_NAMES_SHOWN = 8
_EVIDENCE = {
    Evidence.SIBLING: " [measured on a twin of this file]",
    Evidence.PROBED: " [read from the start of the file]",
    Evidence.DECLARED: " [declared, not measured]",
}
#: What a build lacks: in a sentence that has named the card, and in one that has not.
_LACKS = {
    Lack.OLDER_CODE: ("needs a newer GPU", "it needs a newer GPU than {}"),
    Lack.NEWER_CODE: ("is too old for it", "it is too old for {}"),
    Lack.CODE: ("has no code for it", "it has no code for {}"),
}


def listed(names: Sequence[str]) -> str:
    """Join names like `a, b and c`."""
    if len(names) > 1:
        return f"{', '.join(names[:-1])} and {names[-1]}"
    return "".join(names)


def some_of(names: Sequence[str], most: int = _NAMES_SHOWN) -> str:
    """Join the first few names, and count the rest."""
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return ", ".join(names)


def card(gpu: Gpu) -> str:
    """Name a GPU like `GTX 1060`, or like `GPU 6.1` if only its capability is known."""
    if not gpu.name:
        return f"GPU {gpu.capability}"
    return gpu.name.removeprefix("NVIDIA ").removeprefix("GeForce ")


def your_gpus(machine: Machine) -> str:
    """Name a machine's GPUs like `your GTX 1060 and RTX 5090`."""
    return f"your {listed(list(map(card, machine.distinct))) or 'GPU'}"


def driver(cuda: CudaVersion) -> str:
    """Name a driver like `a CUDA 13 driver (580 or newer)`."""
    text = f"a CUDA {str(cuda).removesuffix('.0')} driver"
    number = first_driver_for(cuda)
    return f"{text} ({number} or newer)" if number else text


def why(verdict: Verdict) -> str:
    """Give a verdict's reason in the user's words, as a clause that starts with `it`."""
    text = verdict.reason
    for ruling in verdict.gpus:
        if ruling.lack:
            clause = _LACKS[ruling.lack][1].format(f"your {card(ruling.gpu)}")
            text = text.replace(ruling.reason, clause)
        elif ruling.needs_driver:
            text = text.replace(ruling.reason, f"it {_needs_driver(ruling, ruling.needs_driver)}")
    return text


def lack(verdict: Verdict) -> str:
    """Say what a misfit lacks, like `needs a newer GPU`, in a sentence that names the card."""
    for ruling in verdict.gpus:
        if ruling.lack:
            return _LACKS[ruling.lack][0]
        if ruling.needs_driver:
            return _needs_driver(ruling, ruling.needs_driver)
    return "does not"


def details(verdict: Verdict) -> str:
    """Give a verdict's reason for `--verbose`, with the targets and the kind of evidence."""
    return verdict.reason + _EVIDENCE.get(verdict.evidence, "")


def stepped_aside(error: BaseException) -> str:
    """Report a bug of ours, or a host whose internals have moved."""
    return f"warning: nothing more is filtered, because of this error: {describe(error)}"


def _needs_driver(ruling: GpuVerdict, cuda: CudaVersion) -> str:
    # A Jetson's driver cannot be updated by itself.
    if is_jetson(ruling.gpu.capability):
        return f"needs a JetPack with CUDA {str(cuda).removesuffix('.0')}"
    return f"needs {driver(cuda)}"
