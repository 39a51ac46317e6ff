"""Provides wheel variants (PEP 817, PEP 825), and works out a wheel's properties.

A multi-valued feature matches when any one value does, so it cannot say "every GPU". Instead a
wheel has one single-valued feature for each capability that it has no machine code for, and the
provider supports that feature only if no such GPU is present, or its driver can take the PTX.
Machine code that only a newer driver can unpack gets the value of that driver's PTX.

Those features only filter. An installer ranks a wheel that has a feature above one that lacks it,
so a wheel also has a `native_` feature for each capability that it does have machine code for.
These are supported everywhere, and the provider lists those of the present GPUs first.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from gpu_arch.base.terminal import say
from gpu_arch.detect import detect
from gpu_arch.errors import GpuArchError
from gpu_arch.model import (
    Capability,
    CudaVersion,
    Gpu,
    Group,
    KernelSet,
    Machine,
    Outcome,
    Target,
    architectures,
    judge,
)

__all__ = ["VariantProvider"]

NAMESPACE = "gpu_arch"
_CUDA, _ANY, _NO_CODE, _YES = "cuda", "any", "none", "yes"
_CUDA_MAJORS = range(20, 8, -1)
_TOP_MAJOR = architectures.KNOWN_CAPABILITIES[-1].major
# A wheel names the newest major that its publisher knew, so it stays right when the tables grow.
_FIRST_TOP_MAJOR = 12


@dataclass(frozen=True)
class _Feature:
    name: str
    values: list[str]
    multi_value: bool = False


def _name(capability: Capability) -> str:
    return f"sm_{capability.major}{capability.minor}"


def _features_of(gpu: Gpu) -> Iterator[str]:
    """Yield a GPU's features. An unlisted GPU counts as the one before it in its major."""
    capability = architectures.canonical(gpu.capability)
    peers = [known for known in architectures.KNOWN_CAPABILITIES if known.major == capability.major]
    if peers:
        yield _name(max((peer for peer in peers if peer <= capability), default=peers[0]))
    for major in range(_FIRST_TOP_MAJOR, min(capability.major, _TOP_MAJOR + 1)):
        yield f"after_{major}"


def _takes_ptx(gpu: Gpu, driver: CudaVersion | None, of: CudaVersion) -> bool:
    ptx = Target(gpu.capability, ptx=True, isa=architectures.isa_of(of))
    return judge(KernelSet((Group(frozenset([ptx])),)), Machine((gpu,), driver)).works


def _configs(machine: Machine) -> list[_Feature]:
    """Return the features that a machine supports, in the order in which they rank wheels."""
    native_here, native_elsewhere = [], []
    for capability in reversed(architectures.KNOWN_CAPABILITIES):
        feature = _Feature(f"native_{_name(capability)}", [_YES])
        if _gpus_with(_name(capability), machine):
            native_here.append(feature)
        else:
            native_elsewhere.append(feature)

    majors = [str(n) for n in _CUDA_MAJORS if not judge(KernelSet.unmeasured(n), machine).fails]
    cuda = _Feature(_CUDA, [*majors, _ANY])
    return [*native_here, cuda, *_features_for_missing_code(machine), *native_elsewhere]


def _features_for_missing_code(machine: Machine) -> Iterator[_Feature]:
    """Yield the features that filter, starting with that for future GPUs and with `none`.

    That order ranks a wheel with no PTX first: if it is supported at all, it runs natively.
    """
    later = (f"after_{major}" for major in range(_FIRST_TOP_MAJOR, _TOP_MAJOR + 1))
    for name in reversed([*map(_name, architectures.KNOWN_CAPABILITIES), *later]):
        gpus = _gpus_with(name, machine)
        values = [] if gpus else [_NO_CODE]
        for toolkit in reversed(architectures.PTX_DRIVERS):
            if all(_takes_ptx(gpu, machine.driver, toolkit) for gpu in gpus):
                values.append(f"ptx_{toolkit}")
        if values:
            yield _Feature(name, values)


def _gpus_with(feature: str, machine: Machine) -> list[Gpu]:
    return [gpu for gpu in machine.distinct if feature in _features_of(gpu)]


class VariantProvider:
    """The plugin API `pip_gpu_arch.variants:VariantProvider`, for the namespace `gpu_arch`."""

    namespace = NAMESPACE

    @classmethod
    def get_all_configs(cls) -> list[_Feature]:
        return _configs(Machine())

    @classmethod
    def get_supported_configs(cls) -> list[_Feature]:
        """Return this machine's features, or none if no GPU is detected."""
        try:
            machine = detect().machine
        except GpuArchError as error:
            say(f"warning: no CUDA variant is supported: {error}")
            return []
        return _configs(machine) if machine.gpus else []


def properties_of(kernels: KernelSet) -> list[str]:
    """Return the variant properties of a wheel with CUDA code."""
    values = {_CUDA: str(kernels.cuda) if kernels.cuda in _CUDA_MAJORS else _ANY}
    oldest_driver = CudaVersion(kernels.cuda or 1, 0)
    known = {_name(capability): capability for capability in architectures.KNOWN_CAPABILITIES}
    future = {f"after_{_TOP_MAJOR}": Capability(_TOP_MAJOR + 1, 0)}
    for name, capability in (known | future).items():
        gpus = (Gpu(capability),)
        # Machine code that is packed in a newer way asks for a driver just as PTX does.
        if judge(kernels, Machine(gpus, oldest_driver)).outcome is Outcome.RUNS:
            continue
        values[name] = _NO_CODE
        for driver in architectures.PTX_DRIVERS:
            if judge(kernels, Machine(gpus, driver)).works:
                values[name] = f"ptx_{driver}"
                break
    for name, capability in known.items():
        if judge(kernels, Machine((Gpu(capability),))).outcome is Outcome.RUNS:
            values[f"native_{name}"] = _YES
    return [f"{NAMESPACE} :: {name} :: {value}" for name, value in values.items()]
