"""Installs a toolkit from conda-forge into the user's data folder, and removes ours.

conda's packages hold their own path, so a toolkit cannot be unpacked elsewhere and renamed. It
counts only once it has the file `READY`.
"""

from __future__ import annotations

import asyncio
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpu_arch.errors import FetchError, GpuArchError
from gpu_arch.files import lock
from gpu_arch.locations import redact
from gpu_arch.manifests.conda_environments import Condarc
from gpu_arch.model import CudaVersion
from gpu_arch.net.channel import cause_of
from gpu_arch.toolkit.demand import Demand
from gpu_arch.toolkit.installed import READY, our_folder

if TYPE_CHECKING:
    from rattler import RepoDataRecord

CHANNEL = "conda-forge"
_COMPILER = "cuda-nvcc"
#: nvcc brings a gcc that it accepts. Without a framework's wheels, most builds need cuBLAS too.
_BESIDE = ("cuda-cudart-dev", "cuda-cccl", "cuda-driver-dev", "libcublas-dev")
#: Kept until an install has ended, so that an interrupted one does not download all again.
_DOWNLOADS = "downloads"


class Offer(NamedTuple):
    release: CudaVersion
    records: list[RepoDataRecord]

    @property
    def size(self) -> int:
        return sum(record.size or 0 for record in self.records)

    @property
    def prefix(self) -> str:
        return os.path.join(our_folder(), f"cuda-{self.release}")


def offer_for(demand: Demand) -> Offer:
    """What would be downloaded. Only the channel's index is read."""
    channels = Condarc.configured().addresses_of(CHANNEL)
    try:
        offer = asyncio.run(_solve(demand, channels))
    except Exception as error:
        raise FetchError(
            f"cannot get a toolkit from {redact(channels[0])}: {cause_of(error)}"
        ) from None
    if not offer:
        raise GpuArchError(
            f"{CHANNEL} has no nvcc of CUDA {demand.major} from {demand.lowest_release} on for "
            "this platform; install NVIDIA's CUDA Toolkit"
        )
    return offer


async def _solve(demand: Demand, channels: list[str]) -> Offer | None:
    import rattler

    gateway = rattler.Gateway()
    subdirs = [rattler.Platform.current()]
    releases: set[CudaVersion] = set()
    for records in await gateway.query(channels, subdirs, [_COMPILER], recursive=False):
        releases.update(CudaVersion.parse(str(record.version)) for record in records)
    release = demand.best_among(releases)
    if not release:
        return None
    # The compiler runs without a driver, so none may rule it out.
    virtual = [one for one in rattler.VirtualPackage.detect() if "__cuda" not in str(one)]
    specs = [f"{_COMPILER} {release}.*", f"cuda-version {release}.*", *_BESIDE]
    return Offer(release, await rattler.solve(channels, specs, gateway, virtual_packages=virtual))


def install(offer: Offer, show_progress: bool) -> None:
    import rattler

    with _our_folder_locked() as folder:
        downloads = Path(folder, _DOWNLOADS)
        shutil.rmtree(offer.prefix, ignore_errors=True)
        try:
            asyncio.run(
                rattler.install(offer.records, offer.prefix, downloads, show_progress=show_progress)
            )
            Path(offer.prefix, READY).touch()
        except Exception as error:
            shutil.rmtree(offer.prefix, ignore_errors=True)
            free = shutil.disk_usage(folder).free >> 20
            raise GpuArchError(
                f"the toolkit could not be installed ({type(error).__name__}); check the network, "
                f"and that {folder} has room ({free:,} MB is free), and run this again"
            ) from None
        # The installed files are hard links or copies.
        shutil.rmtree(downloads, ignore_errors=True)


def remove() -> list[str]:
    """All of ours, and what an interrupted install has left. Gives the names of the toolkits."""
    if not os.path.isdir(our_folder()):
        return []
    with _our_folder_locked() as folder:
        ready = sorted(Path(folder).glob(f"*/{READY}"))
        # A toolkit that is half deleted must not count as one.
        for path in ready:
            path.unlink()
        shutil.rmtree(folder)
    return [path.parent.name for path in ready]


@contextmanager
def _our_folder_locked() -> Iterator[str]:
    folder = our_folder()
    try:
        os.makedirs(folder, exist_ok=True)
        with open(os.path.join(folder, "lock"), "ab") as file:
            if not lock(file.fileno()):
                raise GpuArchError(f"another `gpu-arch toolkit` is at work in {folder}; let it end")
            yield folder
    except OSError as error:
        raise GpuArchError(
            f"cannot write to {folder}: {error.strerror}; XDG_DATA_HOME names another place"
        ) from None
