"""Describe GPUs and machines, and look up each architecture in `architectures.json`."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from typing import Any

from gpu_arch.model.versions import Capability, CudaVersion, PtxIsa


def read_table(name: str) -> Any:
    with open(os.path.join(os.path.dirname(__file__), name), "rb") as file:
        return json.load(file)


_FACTS = read_table("architectures.json")

_GENERATIONS = {
    Capability.parse(member): str(name)
    for name, members in _FACTS["generations"].items()
    for member in members
}
_RENAMED = {Capability.parse(old): Capability.parse(new) for old, new in _FACTS["renamed"].items()}
_FAMILIES = {
    Capability.parse(member): Capability.parse(members[0])
    for members in _FACTS["families"]
    for member in members
}
_TEGRA = frozenset(map(Capability.parse, _FACTS["tegra"]))
_JETSONS = frozenset(map(Capability.parse, _FACTS["only_in_jetsons"]))
_DESKTOP_CODE_FROM = {
    Capability.parse(tegra): int(cuda)
    for tegra, cuda in _FACTS["first_cuda_whose_desktop_code_serves"].items()
}
_OLDEST = {
    int(cuda): Capability.parse(oldest)
    for cuda, oldest in _FACTS["oldest_capability_of_cuda"].items()
}
_PTX_DRIVERS = {
    PtxIsa(*map(int, isa.split("."))): CudaVersion.parse(driver)
    for isa, driver in _FACTS["driver_for_ptx_isa"].items()
}

KNOWN_CAPABILITIES = tuple(sorted(_GENERATIONS))
PTX_DRIVERS = tuple(sorted(_PTX_DRIVERS.values()))
NEWEST_TOOLKIT = PTX_DRIVERS[-1]
ZSTD_DRIVER = CudaVersion.parse(_FACTS["first_driver_for_zstd"])
_CONCATENATED = _FACTS["concatenated_entries"]
LAST_DRIVER_WITHOUT_CONCATENATION = CudaVersion.parse(_CONCATENATED["last_driver_known_to_fail"])
FIRST_TOOLKIT_WITH_CONCATENATION = CudaVersion.parse(_CONCATENATED["first_toolkit"])


def canonical(capability: Capability) -> Capability:
    """Return the current capability of a GPU that NVIDIA has renumbered."""
    return _RENAMED.get(capability, capability)


def generation(capability: Capability) -> str | None:
    return _GENERATIONS.get(canonical(capability))


def family(capability: Capability) -> Capability:
    """Return the first capability of the family whose members share `f` targets."""
    capability = canonical(capability)
    return _FAMILIES.get(capability, Capability(capability.major, 0))


def is_tegra(capability: Capability) -> bool:
    return capability in _TEGRA


def is_jetson(capability: Capability) -> bool:
    """Tell whether only Jetson and DRIVE modules have this capability. Thor counts."""
    return canonical(capability) in _JETSONS


def doubts_desktop_code(tegra: Capability, cuda: int | None) -> bool:
    """Tell whether desktop code of a CUDA major is known to fail on a Tegra GPU.

    Before CUDA 13, servers and Tegra had toolkits that are incompatible. conda-forge keeps them
    apart with `arm-variant` (conda-forge/conda-forge-repodata-patches-feedstock#973).
    """
    return cuda is not None and cuda < _DESKTOP_CODE_FROM.get(tegra, 0)


def oldest_capability(cuda: int) -> Capability | None:
    """Return the oldest capability that a CUDA major compiles for. Dropped GPUs never return."""
    return max((oldest for major, oldest in _OLDEST.items() if major <= cuda), default=None)


def first_toolkit_for(capability: Capability) -> CudaVersion | None:
    """Return the oldest toolkit that writes machine code for a capability."""
    toolkit = _FACTS["first_toolkit_for"].get(str(canonical(capability)))
    return CudaVersion.parse(toolkit) if toolkit else None


def driver_for(isa: PtxIsa) -> CudaVersion:
    """Return the oldest driver that can read this version of PTX."""
    if isa in _PTX_DRIVERS:
        return _PTX_DRIVERS[isa]
    earlier = [driver for known, driver in _PTX_DRIVERS.items() if known < isa]
    if not earlier:
        return CudaVersion(1, 0)
    return CudaVersion(max(earlier).major, max(earlier).minor + 1)


def isa_of(toolkit: CudaVersion) -> PtxIsa | None:
    """Return the version of PTX that a toolkit writes."""
    return max((isa for isa, first in _PTX_DRIVERS.items() if first <= toolkit), default=None)


@dataclass(frozen=True)
class Gpu:
    capability: Capability
    name: str | None = None

    def __str__(self) -> str:
        name = self.name or generation(self.capability)
        return f"{self.capability} ({name})" if name else str(self.capability)


@dataclass(frozen=True)
class Machine:
    """The GPUs that a build must run on, and their driver's CUDA version if it is known."""

    gpus: tuple[Gpu, ...] = ()
    driver: CudaVersion | None = None

    @classmethod
    def of(cls, *capabilities: str, driver: str | None = None) -> Machine:
        gpus = tuple(Gpu(Capability.parse(capability)) for capability in capabilities)
        return cls(gpus, CudaVersion.parse(driver) if driver else None)

    @property
    def distinct(self) -> tuple[Gpu, ...]:
        """One GPU of each capability, the lowest first."""
        first = {canonical(gpu.capability): gpu for gpu in reversed(self.gpus)}
        return tuple(first[capability] for capability in sorted(first))

    def __str__(self) -> str:
        gpus = " and ".join(map(str, self.distinct))
        noun = "GPUs" if len(self.distinct) > 1 else "GPU"
        text = f"{noun} {gpus}" if gpus else "no GPU"
        return f"{text} with driver CUDA {self.driver}" if self.driver else text
