"""Lists the packages on a conda channel."""

from __future__ import annotations

import asyncio
import os
import re
import sys
import time
from collections.abc import Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from gpu_arch.base.locations import redact
from gpu_arch.errors import FetchError
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.conda_spec import is_cpu_build, is_cuda_build
from gpu_arch.packages.platforms import subdir_of

if TYPE_CHECKING:
    from rattler import RepoDataRecord

#: rattler does its own fetching and reports no progress, so it gets one generous time limit.
_MAX_SECONDS = 600
_SECONDS_TO_LEAVE = 2
_T = TypeVar("_T")
_HTTP_STATUS = re.compile(r"HTTP status \w+ error \((\d{3}) ")
_CUDA_SPEC = re.compile(r"(__cuda|cudatoolkit|cuda-[\w-]+)\b")


def channel_packages(
    channel: str, names: Sequence[str], platforms: Sequence[str]
) -> list[Artifact]:
    """List the builds of some packages. A channel is a name, a URL or a folder."""
    import rattler

    subdirs: list[Any] = [subdir_of(platform) for platform in platforms]
    with _reading(channel):
        query = rattler.Gateway().query([_location(channel)], subdirs, list(names), recursive=False)
        records_by_subdir = run_rattler(query)
    return _artifacts(chain.from_iterable(records_by_subdir))


def cuda_packages(channel: str, platforms: Sequence[str]) -> list[Artifact]:
    """List every build that the channel's repodata shows to be for CUDA."""
    import rattler

    sources = [_location(channel)]
    subdirs: list[Any] = [subdir_of(platform) for platform in platforms]

    async def every_record() -> Any:
        # Shards would take a request for each of tens of thousands of names.
        gateway = rattler.Gateway(default_config=rattler.SourceConfig(sharded_enabled=False))
        names = [name.source for name in await gateway.names(sources, subdirs)]
        return await gateway.query(sources, subdirs, names, recursive=False)

    with _reading(channel):
        records_by_subdir = run_rattler(every_record())
    return _artifacts(filter(_is_for_cuda, chain.from_iterable(records_by_subdir)))


def _is_for_cuda(record: RepoDataRecord) -> bool:
    build = str(record.build)
    if is_cpu_build(build):
        return False
    # Where CUDA is optional, as for CuPy's core or UCX, a package only constrains it.
    specs = (*record.depends, *record.constrains)
    return is_cuda_build(build) or any(map(_CUDA_SPEC.match, specs))


def _location(channel: str) -> str:
    return Path(channel).resolve().as_uri() if os.path.isdir(channel) else channel


@contextmanager
def _reading(channel: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise FetchError(f"cannot read the channel {redact(channel)}: {cause_of(error)}") from None


def _artifacts(records: Iterable[RepoDataRecord]) -> list[Artifact]:
    packages = []
    for record in records:
        sha256 = record.sha256.hex() if record.sha256 else None
        package = Artifact.named(record.file_name, sha256, record.url, record.subdir)
        if package:
            packages.append(replace(package, requires=tuple(record.depends), size=record.size))
    return packages


def run_rattler(work: Coroutine[Any, Any, _T], seconds: float | None = _MAX_SECONDS) -> _T:
    """Run one of rattler's coroutines, and raise asyncio.TimeoutError after `seconds`.

    One of rattler's threads hands us the result, and may not have left Python when we have it.
    If the interpreter exits meanwhile, that thread crashes the process. So it is waited for.
    """
    before = set(sys._current_frames())
    try:
        return asyncio.run(asyncio.wait_for(work, seconds))
    finally:
        deadline = time.monotonic() + _SECONDS_TO_LEAVE
        while not before.issuperset(sys._current_frames()) and time.monotonic() < deadline:
            time.sleep(0.001)


def cause_of(error: Exception) -> str:
    """Word an error of rattler's, whose own message quotes the channel's URL."""
    if isinstance(error, asyncio.TimeoutError):
        return "the server is too slow; try again later"
    status = _HTTP_STATUS.search(str(error))
    if status:
        return f"HTTP {status[1]}; check its address and credentials"
    return f"{type(error).__name__}; check its address, its repodata and the network"
