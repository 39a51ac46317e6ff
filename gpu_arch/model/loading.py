"""Work out whether and how the driver loads one fatbin entry onto a GPU."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from gpu_arch.model import architectures
from gpu_arch.model.targets import FatbinEntry, Packing
from gpu_arch.model.versions import Capability, CudaVersion


class Load(IntEnum):
    """The ways in which an entry loads, from worst to best."""

    NEVER = 0
    WITH_NEWER_DRIVER = 1
    AS_TEGRA_CODE = 2
    WITH_UNTRIED_DRIVER = 3
    AS_OLD_DESKTOP_CODE = 4
    THROUGH_PTX = 5
    AS_DESKTOP_CODE = 6
    DIRECTLY = 7


class DriverNeed(NamedTuple):
    """The oldest driver that is sure to load an entry, and the feature that requires it."""

    driver: CudaVersion
    what: str


def packing_need(entry: FatbinEntry) -> DriverNeed | None:
    if entry.packing is Packing.ZSTD:
        return DriverNeed(architectures.ZSTD_DRIVER, "zstd-compressed code")
    if entry.packing is Packing.CONCATENATED:
        # The toolkit is read from the code inside, which an older compiler may have made.
        toolkit = entry.toolkit or architectures.NEWEST_TOOLKIT
        driver = max(toolkit, architectures.FIRST_TOOLKIT_WITH_CONCATENATION)
        return DriverNeed(driver, "concatenated code")
    return None


def driver_need(entry: FatbinEntry) -> DriverNeed | None:
    """Return the driver that an entry requires, apart from its CUDA major."""
    needs = [packing_need(entry)]
    if entry.target.isa:
        needs.append(DriverNeed(architectures.driver_for(entry.target.isa), "PTX"))
    return max(filter(None, needs), default=None)


def load_of(
    entry: FatbinEntry, gpu: Capability, driver: CudaVersion | None, cuda: int | None
) -> Load:
    """Return how an entry loads on a GPU. With no driver given, assume one that is new enough."""
    if not entry.target.reaches(gpu):
        return Load.NEVER
    return min(_by_hardware(entry, gpu, cuda), _by_driver(entry, driver))


def _by_hardware(entry: FatbinEntry, gpu: Capability, cuda: int | None) -> Load:
    if entry.target.ptx:
        return Load.THROUGH_PTX
    built_for_tegra = architectures.is_tegra(entry.target.capability)
    if built_for_tegra == architectures.is_tegra(gpu):
        return Load.DIRECTLY
    if built_for_tegra:
        return Load.AS_TEGRA_CODE
    if architectures.doubts_desktop_code(gpu, cuda):
        return Load.AS_OLD_DESKTOP_CODE
    return Load.AS_DESKTOP_CODE


def _by_driver(entry: FatbinEntry, driver: CudaVersion | None) -> Load:
    need = driver_need(entry)
    if not driver or not need or driver >= need.driver:
        return Load.DIRECTLY
    isa = entry.target.isa
    knows_isa = not isa or driver >= architectures.driver_for(isa)
    # Nobody knows which driver was the first to read concatenated entries.
    untried = driver > architectures.LAST_DRIVER_WITHOUT_CONCATENATION
    if entry.packing is Packing.CONCATENATED and untried and knows_isa:
        return Load.WITH_UNTRIED_DRIVER
    return Load.WITH_NEWER_DRIVER
