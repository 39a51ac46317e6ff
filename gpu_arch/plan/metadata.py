"""What a wheel requires, learnt without downloading it."""

from __future__ import annotations

from gpu_arch.context import Context
from gpu_arch.errors import FetchError, GpuArchError
from gpu_arch.evidence.ladder import measured_contents_of
from gpu_arch.evidence.lookup import rows_with_name
from gpu_arch.evidence.reading import requirements_in, scan_whole
from gpu_arch.net.remote import NoRangesError, read_whole
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.metadata import Package, parse_metadata
from gpu_arch.scan import Scan


def requirements_of(wheel: Artifact, context: Context) -> tuple[str, ...] | None:
    """From its row, the cache, its index, or the end of the file. None if it is out of reach."""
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
        requires = _read(wheel, context)
    except GpuArchError:
        return None
    if wheel.sha256:
        context.cache.put(key, Scan(package=Package(requires=requires)))
    return requires


def _read(wheel: Artifact, context: Context) -> tuple[str, ...]:
    if published := _published_apart(wheel, context):
        return published.requires
    try:
        return requirements_in(wheel, context)
    except NoRangesError:
        return scan_whole(wheel, context).scan.package.requires


def _published_apart(wheel: Artifact, context: Context) -> Package | None:
    """From the file that an index keeps beside a wheel (PEP 658).

    It is asked for unannounced, since mirrors often serve it and drop the page's mention of it.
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
