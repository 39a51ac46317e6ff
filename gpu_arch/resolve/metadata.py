"""Reads what a wheel or an sdist requires. No wheel is downloaded, and no code is run."""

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
from gpu_arch.errors import FetchError, GpuArchError
from gpu_arch.evidence.ladder import measured_contents_of
from gpu_arch.evidence.lookup import rows_with_name
from gpu_arch.evidence.reading import requirements_in, scan_whole
from gpu_arch.net.remote import NoRangesError, read_start, read_whole
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import version_of
from gpu_arch.packages.metadata import Package, parse_metadata
from gpu_arch.scan import Scan
from gpu_arch.scan.stream import MAX_METADATA

#: Of a larger sdist, only the files within this many bytes are seen.
_MOST_BYTES = 4 << 20
_MOST_BYTES_INFLATED = 64 << 20
_METADATA_FILE = re.compile(r"[^/]+/(?:PKG-INFO|(?:src/)?[^/]+\.egg-info/requires\.txt)")
#: In the cache, this follows the requirements of an sdist whose build may add more.
_AND_MORE = "..."


def requirements_of(wheel: Artifact, context: Context) -> tuple[str, ...] | None:
    """Return a wheel's requirements, from the catalog, cache, index or file. None if all fail."""
    if not wheel.location:
        return wheel.requires
    key = f"metadata {wheel.sha256}"
    if wheel.sha256:
        if listed := measured_contents_of(wheel, context):
            return listed.requires
        if cached := context.cache.get(key):
            return cached.package.requires
    elif not wheel.is_local and (namesakes := rows_with_name(wheel, context.catalog)):
        return namesakes[0].requires  # a rebuild under the same name needs the same
    if not wheel.is_local and not context.opener:
        return None

    try:
        published = _published_apart(wheel, context)
        try:
            requires = published.requires if published else requirements_in(wheel, context)
        except NoRangesError:
            requires = scan_whole(wheel, context).scan.package.requires
    except GpuArchError:
        return None
    if wheel.sha256:
        context.cache.put(key, Scan(package=Package(requires=requires)))
    return requires


def _published_apart(wheel: Artifact, context: Context) -> Package | None:
    """Read the metadata file that an index keeps beside a wheel (PEP 658).

    Try it even if the page does not announce it, since mirrors often drop the announcement.
    """
    if wheel.is_local or not wheel.location or not context.opener:
        return None
    address, mark, query = wheel.location.partition("#")[0].partition("?")
    try:
        data = read_whole(f"{address}.metadata{mark}{query}", context.opener)
    except FetchError:
        return None
    package = parse_metadata("METADATA", data)
    # Some servers answer any address with a page of their own.
    return package if package.name == wheel.name else None


class Requires(NamedTuple):
    texts: tuple[str, ...] = ()
    #: False if they could not be read, or if only a build would tell them for sure.
    is_complete: bool = False


def sdist_requirements(sdist: Artifact, context: Context) -> Requires:
    """Return an sdist's requirements, from the cache or from the start of the file."""
    key = f"sdist-requirements-1 {sdist.sha256}"
    if sdist.sha256 and (cached := context.cache.get(key)):
        texts = cached.package.requires
        return Requires(tuple(text for text in texts if text != _AND_MORE), _AND_MORE not in texts)
    try:
        archive = read_start(sdist.location or "", context.opener, _MOST_BYTES)
    except (OSError, GpuArchError):
        return Requires()
    requires = _in_pkg_info(_metadata_files(archive))
    # A server may answer with a page of its own, which must not be kept as the sdist's.
    if sdist.sha256 and archive.startswith((b"\x1f\x8b", b"BZ", b"PK")):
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
    """Read the requirements that an sdist records. They are complete only as PEP 643 says."""
    if not files.get("PKG-INFO"):
        return Requires()
    fields = HeaderParser().parsestr(files["PKG-INFO"])
    dynamic = [str(name).lower() for name in fields.get_all("Dynamic", ())]
    is_binding = version_of(str(fields["Metadata-Version"])) >= version_of("2.2")
    texts = tuple(map(str, _Recorded(files).requires or ()))
    return Requires(texts, is_binding and "requires-dist" not in dynamic)
