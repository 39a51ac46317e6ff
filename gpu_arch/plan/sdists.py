"""Reads the requirements that an sdist states. None of its code is run."""

from __future__ import annotations

import io
import re
import tarfile
import zlib
from contextlib import suppress
from email.parser import HeaderParser
from importlib.metadata import Distribution
from typing import NamedTuple, NoReturn

from gpu_arch.context import Context
from gpu_arch.errors import GpuArchError
from gpu_arch.net.remote import read_start
from gpu_arch.packages.interpreter import version_of
from gpu_arch.packages.metadata import Package
from gpu_arch.scan import Scan
from gpu_arch.scan.stream import MAX_METADATA

#: Of a larger sdist, only the files within this many bytes are seen.
_MOST_BYTES = 4 << 20
_MOST_BYTES_INFLATED = 64 << 20
_METADATA_FILE = re.compile(r"[^/]+/(?:PKG-INFO|(?:src/)?[^/]+\.egg-info/requires\.txt)")
#: In the cache, this follows the requirements of an sdist whose build may add more.
_AND_MORE = "..."


class Requires(NamedTuple):
    texts: tuple[str, ...] = ()
    #: False if they could not be read, or if only a build would tell them for sure.
    is_complete: bool = False


def sdist_requirements(location: str, sha256: str, context: Context) -> Requires:
    """Return an sdist's requirements, from the cache or from the start of the file."""
    key = f"sdist-requirements-1 {sha256}"
    if sha256 and (cached := context.cache.get(key)):
        texts = cached.package.requires
        return Requires(tuple(text for text in texts if text != _AND_MORE), _AND_MORE not in texts)
    try:
        archive = read_start(location, context.opener, _MOST_BYTES)
    except (OSError, GpuArchError):
        return Requires()
    requires = _in_pkg_info(_metadata_files(archive))
    # A server may answer with a page of its own, which must not be kept as the sdist's.
    if sha256 and archive.startswith((b"\x1f\x8b", b"BZ", b"PK")):
        texts = requires.texts if requires.is_complete else (*requires.texts, _AND_MORE)
        context.cache.put(key, Scan(package=Package(requires=texts)))
    return requires


def _metadata_files(archive: bytes) -> dict[str, str]:
    """Return the metadata files of a tar archive, by their names. It may be cut short."""
    files = {}
    damaged = (tarfile.TarError, zlib.error, EOFError, OSError, ValueError)
    with suppress(*damaged), tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            if member.offset_data + member.size > _MOST_BYTES_INFLATED:
                break
            path = member.name.removeprefix("./")
            is_wanted = _METADATA_FILE.fullmatch(path) and member.size < MAX_METADATA
            if is_wanted and member.isfile() and (file := tar.extractfile(member)):
                files[path.rpartition("/")[2]] = file.read().decode(errors="replace")
    return files


class _Recorded(Distribution):
    """Lets the standard library read the `requires.txt` that older setuptools wrote."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def read_text(self, filename: str) -> str | None:
        return self._files.get(filename)

    def locate_file(self, path: object) -> NoReturn:
        raise NotImplementedError


def _in_pkg_info(files: dict[str, str]) -> Requires:
    """Read what the author's build recorded. It binds ours only as PEP 643 says."""
    if not files.get("PKG-INFO"):
        return Requires()
    fields = HeaderParser().parsestr(files["PKG-INFO"])
    dynamic = [str(name).lower() for name in fields.get_all("Dynamic", ())]
    is_binding = version_of(str(fields["Metadata-Version"])) >= version_of("2.2")
    texts = tuple(map(str, _Recorded(files).requires or ()))
    return Requires(texts, is_binding and "requires-dist" not in dynamic)
