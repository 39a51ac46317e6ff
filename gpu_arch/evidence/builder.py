"""Scan published builds and record them in a catalog. Rows hold measurements, not verdicts."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gpu_arch.base.locations import local_path
from gpu_arch.base.names import PYPI
from gpu_arch.catalog.document import Document
from gpu_arch.catalog.rows import CatalogBuild, File, stored_files
from gpu_arch.context import Context
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence import reading
from gpu_arch.net.remote import identify
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.platforms import platform_of
from gpu_arch.scan import Scan

# Any Python's wheel would do, but every machine must scan the same one.
_PREFERRED_PYTHON = "-cp311-cp311-"
_DIRECT_REFERENCE = re.compile(r"\s*@\s*\S+")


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
