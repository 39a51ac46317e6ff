"""Build the catalog's rows, and find the builds that it lacks and its close calls."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gpu_arch.base.locations import local_path
from gpu_arch.base.names import CONDA, PYPI
from gpu_arch.catalog.document import Document
from gpu_arch.catalog.rows import CatalogBuild, File, stored_files
from gpu_arch.catalog.rules import Rules
from gpu_arch.catalog.store import Catalog, newest_release
from gpu_arch.context import Context
from gpu_arch.errors import FetchError, GpuArchError
from gpu_arch.evidence import lookup, reading
from gpu_arch.model import Capability, KernelSet
from gpu_arch.model.architectures import KNOWN_CAPABILITIES
from gpu_arch.model.kernels import KernelPart
from gpu_arch.net.channel import cuda_packages
from gpu_arch.net.index import Index
from gpu_arch.net.remote import identify
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import release_of
from gpu_arch.packages.platforms import ANY_PLATFORM, platform_of
from gpu_arch.scan import Scan

# Any Python's wheel would do, but every machine must scan the same one.
_PREFERRED_PYTHON = "-cp311-cp311-"
_DIRECT_REFERENCE = re.compile(r"\s*@\s*\S+")
_MOST_GROWTH_OF_TWIN = 1.25
#: The shares around 20% and 30%, the thresholds for a package without a majority rule.
_LOWEST_CLOSE_CALL, _HIGHEST_CLOSE_CALL = 0.10, 0.35


def folder_packages(folder: str) -> list[Artifact]:
    """List the packages below a folder. A conda package's parent folder gives its subdir."""
    packages = []
    for parent, _, names in os.walk(os.path.abspath(folder)):
        subdir = os.path.basename(parent)
        for name in names:
            package = Artifact.named(name, location=os.path.join(parent, name), subdir=subdir)
            if package:
                packages.append(package)
    return packages


def twins(artifacts: Iterable[Artifact]) -> list[list[Artifact]]:
    """Group the files that differ only in their Python. The one to scan comes first."""
    groups: dict[tuple[str, ...], dict[str, Artifact]] = defaultdict(dict)
    for artifact in artifacts:
        release = (artifact.ecosystem, artifact.name, artifact.version, artifact.platform)
        key: tuple[str, ...] = (*release, artifact.build, artifact.variant, artifact.platform_tags)
        # Local files are cheap to read, and a folder may mix official wheels with its own.
        if artifact.ecosystem != PYPI or artifact.is_local or not artifact.sha256:
            key += (artifact.filename, artifact.sha256 or "")
        groups[key][artifact.filename] = artifact
    return [sorted(groups[key].values(), key=_scan_order, reverse=True) for key in sorted(groups)]


def _scan_order(artifact: Artifact) -> tuple[bool, str]:
    return _PREFERRED_PYTHON in artifact.filename, artifact.filename


class Tally(NamedTuple):
    added: int
    failed: int


@dataclass
class Builder:
    """A writer that adds missing builds to a catalog document.

    `index_url` is the files' index, unless that is the default one. `rescan` replaces summary
    rows, which name no libraries and so cannot follow a change of their rule's core libraries.
    """

    document: Document
    context: Context
    index_url: str = ""
    rescan: bool = False

    def add_all(self, groups: Iterable[list[Artifact]], total: int | None = None) -> Tally:
        """Add groups, saving after each scan and skipping bad files. `total` turns on progress."""
        added = failed = 0
        for number, group in enumerate(groups, 1):
            if total:
                self.context.say(f"{number} of {total}: {group[0].filename}")
            try:
                is_new = self.add(group)
            except GpuArchError as error:
                failed += 1
                self.context.say(f"error: {group[0].filename} was left out: {error}")
                continue
            if is_new:
                added += 1
                self.document.save()
        return Tally(added, failed)

    def add(self, group: list[Artifact]) -> bool:
        """Record a group of twins. Return whether one of them had to be scanned."""
        group = [_with_hash_and_size(artifact) for artifact in group]
        row = self._row_of(group)
        if row and (isinstance(row.code, Scan) or not self.rescan):
            files = dict(row.files)
            for name, file in _files_of(group).items():
                if file.size or name not in files:
                    files[name] = file
            self.document.revise(row, files, {"yanked": all(twin.yanked for twin in group)})
            return False

        stored = self._measure(group)
        if row:
            self.document.remove(row)
        self._take_from_other_rows(group)
        self.document.add_build(stored)
        return True

    def _row_of(self, group: list[Artifact]) -> CatalogBuild | None:
        first = group[0]
        for row in self.document.builds_of(first.ecosystem, first.name):
            if not row.files or row.artifact().platform_tags != first.platform_tags:
                continue
            for artifact in group:
                if _is_scanned_file(artifact, row):
                    return row
        return None

    def _take_from_other_rows(self, group: list[Artifact]) -> None:
        """Remove newly scanned files from the rows that list them as twins."""
        hashes = {artifact.sha256 for artifact in group}
        for row in self.document.builds_of(group[0].ecosystem, group[0].name):
            kept = {name: file for name, file in row.files.items() if file.sha256 not in hashes}
            if row.measured in kept and len(kept) < len(row.files):
                self.document.revise(row, kept, {})

    def _measure(self, group: list[Artifact]) -> dict[str, Any]:
        artifact = group[0]
        whole = reading.scan_whole(artifact, self.context)
        package = whole.scan.package
        size = artifact.size or whole.size
        if not size and self.context.opener and artifact.location:
            # The scan came from the cache, and the index lists no sizes.
            size = identify(artifact.location, self.context.opener).size
        files = {**_files_of(group), artifact.filename: File(whole.sha256, size)}
        # A publisher's indexes are named for the local tags of their builds, like `cu126`.
        local_tag = artifact.version.partition("+")[2]
        stored = {
            "ecosystem": artifact.ecosystem,
            "name": artifact.name,
            "version": artifact.version,
            "build": artifact.build,
            "platform": platform_of(package.subdir) if package.subdir else artifact.platform,
            "index": local_tag if self.index_url.rstrip("/").endswith(f"/{local_tag}") else "",
            "index_url": self.index_url,
            "measured": artifact.filename,
            "files": stored_files(files),
            # A requirement's URL may hold a secret, and catalogs are shared.
            "requires": [_DIRECT_REFERENCE.sub("", text) for text in package.requires],
            "requires_python": package.requires_python,
            "yanked": all(twin.yanked for twin in group),
            **whole.scan.measurements(),
        }
        return {key: value for key, value in stored.items() if value}


def _is_scanned_file(artifact: Artifact, row: CatalogBuild) -> bool:
    if artifact.sha256:
        return artifact.sha256 == row.sha256
    sizes = {artifact.size, row.files[row.measured].size} - {None}
    return (artifact.filename, artifact.platform) == (row.measured, row.platform) and len(sizes) < 2


def _files_of(group: list[Artifact]) -> dict[str, File]:
    return {file.filename: File(file.sha256, file.size) for file in group if file.sha256}


def _with_hash_and_size(artifact: Artifact) -> Artifact:
    if not artifact.location or not artifact.is_local:
        return artifact
    size = os.path.getsize(local_path(artifact.location))
    return replace(artifact, sha256=reading.sha256_of_path(artifact.location), size=size)


def newer_wheels(index: Index, platforms: Sequence[str], context: Context) -> list[list[Artifact]]:
    """List the covered packages' wheels that are newer than the catalog, as groups of twins."""
    shipped = Catalog(with_user_copy=False)
    groups = []
    index_has_any = False
    for name in sorted(context.rules.covered_names(PYPI)):
        listed = index.wheels(name)
        index_has_any = index_has_any or bool(listed)
        wheels = []
        for wheel in listed:
            needs_pin = wheel.yanked or wheel.says_cpu or release_of(wheel.version).is_prerelease
            if not needs_pin and wheel.platform in (*platforms, ANY_PLATFORM):
                wheels.append(wheel)
        if not wheels:
            continue
        # The shipped catalog comes first, so that a release that once failed is tried again.
        since = (
            newest_release(shipped, PYPI, name)
            or newest_release(context.catalog, PYPI, name)
            or max(release_of(wheel.version) for wheel in wheels)
        )
        for group in twins(wheel for wheel in wheels if release_of(wheel.version) >= since):
            if not any(lookup.rows_with_name(wheel, context.catalog) for wheel in group):
                groups.append([_with_size_from_server(group[0], index), *group[1:]])
    if not index_has_any:
        raise FetchError("pip's index has none of the covered packages; see `pip config list`")
    return groups


def _with_size_from_server(wheel: Artifact, index: Index) -> Artifact:
    if wheel.size or wheel.is_local or not wheel.location:
        return wheel
    try:
        return replace(wheel, size=identify(wheel.location, index.opener).size)
    except FetchError:
        return wheel  # its download will say what is wrong, and the others go on


def channel_builds(channel: str, platforms: Sequence[str], rules: Rules) -> list[Artifact]:
    """List a channel's CUDA builds that no rule ignores, the smallest first."""
    builds = []
    for build in cuda_packages(channel, platforms):
        rule = rules.of(CONDA, build.name)
        if rule is None or rule.covers:
            builds.append(build)
    return sorted(builds, key=lambda build: (build.size or 0, build.filename))


def worth_reading(builds: Iterable[Artifact], document: Document) -> Iterator[list[Artifact]]:
    """Yield the builds to scan, skipping those whose twin is by then known to have no kernels.

    Arrow alone has thousands of builds that only link CUDA, and one twin settles them all.
    """
    document.save()
    catalog = Catalog([document.path], with_user_copy=False)
    for build in builds:
        twin = lookup.twin_row(build, catalog)
        if twin and isinstance(twin.code, Scan) and not twin.code.libraries:
            # A much larger rebuild may be the one that added the missing kernels.
            twin_size = twin.files[twin.measured].size or 0
            if (build.size or 0) <= _MOST_GROWTH_OF_TWIN * twin_size:
                continue
        count = document.build_count
        yield [build]
        if document.build_count != count:
            catalog = Catalog([document.path], with_user_copy=False)


def _share_reaching(part: KernelPart, gpu: Capability) -> float:
    reaching = total = 0
    for group in part.groups:
        total += group.size
        if any(target.reaches(gpu) for target in group.targets):
            reaching += group.size
    return reaching / total if total else 0


def close_calls(kernels: KernelSet) -> dict[Capability, float]:
    """Map each GPU to the best library's share of loadable code, if that is near a threshold."""
    if kernels.core or not kernels.groups:
        return {}
    shares = {}
    for gpu in sorted(KNOWN_CAPABILITIES):
        share = max(_share_reaching(part, gpu) for part in kernels.judged_parts)
        if _LOWEST_CLOSE_CALL <= share <= _HIGHEST_CLOSE_CALL:
            shares[gpu] = share
    return shares
