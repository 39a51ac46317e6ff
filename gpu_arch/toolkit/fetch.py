"""Installs a toolkit from conda-forge into the user's data folder, and removes ours.

conda's packages hold their own path, so a toolkit cannot be unpacked elsewhere and renamed. It
counts only once it has the file `READY`.
"""

from __future__ import annotations

import asyncio
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpu_arch.base.files import lock
from gpu_arch.base.locations import redact
from gpu_arch.errors import FetchError, GpuArchError
from gpu_arch.model import CudaVersion
from gpu_arch.net.channel import cause_of, run_rattler
from gpu_arch.net.conda_settings import CondaSettings
from gpu_arch.net.http import MIN_SPEED
from gpu_arch.toolkit.demand import Demand
from gpu_arch.toolkit.installed import READY, is_complete, our_folder

if TYPE_CHECKING:
    from rattler import Client, RepoDataRecord

CHANNEL = "conda-forge"
_COMPILER = "cuda-nvcc"
#: nvcc brings a gcc that it accepts. Without a framework's wheels, most builds need cuBLAS too.
_LIBRARIES = ("cuda-cudart-dev", "cuda-cccl", "cuda-driver-dev", "libcublas-dev")
#: Kept until an install has ended, so that an interrupted one does not download all again.
_DOWNLOADS = "downloads"
_LOCK = "lock"
#: An install that writes less than `MIN_SPEED` for this long is given up.
_SECONDS_TO_PROGRESS = 120


class ToolkitOffer(NamedTuple):
    release: CudaVersion
    records: list[RepoDataRecord]
    #: It has the site's certificates and the user's credentials, for the downloads too.
    client: Client

    @property
    def size(self) -> int:
        return sum(record.size or 0 for record in self.records)

    @property
    def prefix(self) -> str:
        return os.path.join(our_folder(), f"cuda-{self.release}")


def offer_for(demand: Demand) -> ToolkitOffer:
    """Solve for the packages to download. Only the channel's index is read."""
    settings = CondaSettings()
    channels = settings.addresses_of(CHANNEL)
    try:
        offer = run_rattler(_solve(demand, channels, settings.client()))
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


async def _solve(demand: Demand, channels: list[str], client: Client) -> ToolkitOffer | None:
    import rattler

    gateway = rattler.Gateway(client=client)
    subdirs = [rattler.Platform.current()]
    releases: set[CudaVersion] = set()
    for records in await gateway.query(channels, subdirs, [_COMPILER], recursive=False):
        releases.update(CudaVersion.parse(str(record.version)) for record in records)
    release = demand.best_among(releases)
    if not release:
        return None
    # The compiler needs no driver, so the driver's version must not constrain the solve.
    virtual = [one for one in rattler.VirtualPackage.detect() if "__cuda" not in str(one)]
    specs = [f"{_COMPILER} {release}.*", f"cuda-version {release}.*", *_LIBRARIES]
    chosen = await rattler.solve(channels, specs, gateway, virtual_packages=virtual)
    return ToolkitOffer(release, chosen, client)


def install(offer: ToolkitOffer, show_progress: bool) -> None:
    """Install a toolkit, unless another process has done so since the offer was made."""
    with _our_folder_locked() as folder:
        if is_complete(offer.prefix):
            return
        _delete(Path(offer.prefix))
        try:
            run_rattler(_install_while_progressing(offer, folder, show_progress), seconds=None)
            Path(offer.prefix, READY).touch()
        except Exception as error:
            shutil.rmtree(offer.prefix, ignore_errors=True)
            if isinstance(error, asyncio.TimeoutError):
                raise FetchError(f"the toolkit could not be installed: {cause_of(error)}") from None
            free = shutil.disk_usage(folder).free >> 20
            raise GpuArchError(
                f"the toolkit could not be installed ({type(error).__name__}); check the network, "
                f"and that {folder} has room ({free:,} MB is free), and run this again"
            ) from None
        # The installed files are hard links or copies.
        shutil.rmtree(Path(folder, _DOWNLOADS), ignore_errors=True)


async def _install_while_progressing(offer: ToolkitOffer, folder: str, show_progress: bool) -> None:
    """Run rattler's installer, which reports no progress, for as long as our folder grows."""
    import rattler

    downloads = Path(folder, _DOWNLOADS)
    size = _size_of(folder)
    work = asyncio.ensure_future(
        rattler.install(
            offer.records, offer.prefix, downloads, show_progress=show_progress, client=offer.client
        )
    )
    while True:
        await asyncio.wait([work], timeout=_SECONDS_TO_PROGRESS)
        if work.done():
            return work.result()
        earlier, size = size, _size_of(folder)
        if abs(size - earlier) < MIN_SPEED * _SECONDS_TO_PROGRESS:
            raise asyncio.TimeoutError


def _size_of(folder: str) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):  # rattler renames what it has unpacked
                size += os.lstat(os.path.join(parent, name)).st_size
    return size


def remove() -> list[str]:
    """Delete our toolkits and what an interrupted install has left. Return the toolkits' names."""
    if not os.path.isdir(our_folder()):
        return []
    with _our_folder_locked() as folder:
        names = sorted(ready.parent.name for ready in Path(folder).glob(f"*/{READY}"))
        for path in Path(folder).iterdir():
            _delete(path)
        # The lock goes last, since an install can start as soon as it is gone.
        Path(folder, _LOCK).unlink()
        with suppress(OSError):
            os.rmdir(folder)
    return names


def _delete(folder: Path) -> None:
    if folder.is_dir():
        # A toolkit that is half deleted must not count as one.
        (folder / READY).unlink(missing_ok=True)
        shutil.rmtree(folder)


@contextmanager
def _our_folder_locked() -> Iterator[str]:
    folder = our_folder()
    path = os.path.join(folder, _LOCK)
    try:
        os.makedirs(folder, exist_ok=True)
        with open(path, "ab") as file:
            # `remove` may have deleted the file between our opening and our locking of it.
            if not lock(file.fileno()) or not os.fstat(file.fileno()).st_nlink:
                raise GpuArchError(f"another `gpu-arch toolkit` is at work in {folder}; let it end")
            yield folder
    except OSError as error:
        raise GpuArchError(
            f"cannot write to {folder}: {error.strerror}; XDG_DATA_HOME names another place"
        ) from None
