"""Find the CUDA code in packages and libraries, with no CUDA toolkit and without unpacking."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from gpu_arch.scan.result import Library, Scan

if TYPE_CHECKING:
    from gpu_arch.base.source import Progress
    from gpu_arch.net.http import Opener

__all__ = ["Library", "Scan", "scan"]


def scan(
    location: str | os.PathLike[str],
    *,
    progress: Progress | None = None,
    opener: Opener | None = None,
) -> Scan:
    """Read the CUDA code in a wheel, conda package, library or folder, by path or by URL."""
    # Imported here, since pip and conda import this package for its result types alone.
    from gpu_arch.base.locations import is_url, local_path, redact
    from gpu_arch.base.source import LocalFile
    from gpu_arch.errors import InputError
    from gpu_arch.scan import packages

    location = os.fspath(location)
    if is_url(location):
        from gpu_arch.net import remote
        from gpu_arch.net.index import Index, IndexOptions

        opener = opener or Index(IndexOptions(no_index=True)).opener
        try:
            return packages.scan_source(remote.RemoteFile(location, opener, progress))
        except remote.NoRangesError:
            with remote.downloaded(location, opener, progress=progress) as copy:
                return packages.scan_source(copy)
    path = local_path(location)
    if "://" in path and not os.path.exists(path):
        raise InputError(f"cannot read {redact(path)}; give a path, or an http or https URL")
    if os.path.isdir(path):
        return packages.scan_folder(path, progress)
    return packages.scan_source(LocalFile(path, progress))
