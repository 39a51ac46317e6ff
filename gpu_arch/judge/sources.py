"""Keeps a package on its own source when we hold it back to an earlier release.

A source is one index or one `--find-links` location. A name does not identify a project across
sources: below the user's own `app 2` in a folder may lie a stranger's `app 1` on PyPI.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Set
from functools import cache
from typing import NamedTuple

from packaging.version import Version

from gpu_arch.base.locations import is_url, local_path
from gpu_arch.base.names import PYPI
from gpu_arch.catalog.store import Catalog
from gpu_arch.errors import InputError
from gpu_arch.evidence.lookup import row_with_hash, rows_with_name
from gpu_arch.evidence.reading import sha256_of_path
from gpu_arch.judge.wheels import Distribution, artifact_of
from gpu_arch.packages.interpreter import version_of


class OfferedFile(NamedTuple):
    """A file that a source lists."""

    version: str
    file: Distribution
    source: str
    is_yanked: bool = False

    @property
    def is_wheel(self) -> bool:
        return self.file.filename.endswith(".whl")


class Sources:
    """The files that all sources list under one package's name."""

    def __init__(self, offered: Iterable[OfferedFile]) -> None:
        self.offered = list(offered)
        self._by_filename: dict[str, list[OfferedFile]] = defaultdict(list)
        for offer in self.offered:
            self._by_filename[offer.file.filename].append(offer)

    def with_file(self, file: Distribution) -> set[str]:
        """Return the sources that have a file or a copy of it, as a mirror or a wheelhouse does."""
        namesakes = self._by_filename.get(file.filename, ())
        return {offer.source for offer in namesakes if _is_same_file(offer.file, file)}

    def with_version(self, version: str) -> set[str]:
        wanted = version_of(version)
        return {offer.source for offer in self.offered if version_of(offer.version) == wanted}

    def has_every_file(self, source: str) -> bool:
        """Tell whether the other sources hold only copies of this one's files."""
        others = [offer.file for offer in self.offered if offer.source != source]
        return all(source in self.with_file(file) for file in others)

    def foreign_versions(self, homes: Set[str], catalog: Catalog) -> set[Version]:
        """Return the versions whose pin may lead away from the project at the sources `homes`."""
        with_wheel = {version_of(offer.version) for offer in self.offered if offer.is_wheel}
        foreign = set()
        for offer in self.offered:
            version = version_of(offer.version)
            if offer.source in homes or (version in with_wheel and not offer.is_wheel):
                continue  # an installer takes a wheel before an sdist
            if is_known_project(offer.file, catalog):
                continue
            if homes.isdisjoint(self.with_file(offer.file)):
                foreign.add(version)
        return foreign


def is_known_project(file: Distribution, catalog: Catalog) -> bool:
    """Tell whether the catalog vouches for a file's project, whichever source lists the file."""
    artifact = artifact_of(file)
    rules = catalog.rules
    if not rules.of(PYPI, artifact.name):
        return False
    # torch, its companions, NVIDIA's libraries and NumPy are public, and on several indexes.
    if rules.publisher_of(artifact.name) or rules.is_support_library(PYPI, artifact.name):
        return True
    if not rules.covering(PYPI, artifact.name):
        return True
    # Any other rule may be a site's, for a private package.
    if artifact.sha256:
        return bool(row_with_hash(artifact, catalog))
    return bool(rows_with_name(artifact, catalog))


def _is_same_file(one: Distribution, other: Distribution) -> bool:
    """Compare two files of one name. Where an index gives no hash, the name has to do."""
    if one.location == other.location:
        return True
    hashes = _sha256_of(one), _sha256_of(other)
    return None in hashes or hashes[0] == hashes[1]


@cache
def _sha256_of(file: Distribution) -> str | None:
    if file.sha256 or not file.location or is_url(file.location):
        return file.sha256
    try:
        return sha256_of_path(local_path(file.location))
    except InputError:
        return None
