"""Combine the shipped catalog, the user's copy and a site's catalogs. Rows are read lazily.

Every install opens this for its rules, so the model and the scanner are imported only with rows.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gpu_arch.base.data import data_folder
from gpu_arch.base.names import PYPI
from gpu_arch.base.terminal import Say, say
from gpu_arch.catalog.file import SCHEMA, CatalogFile, CatalogFolder, PackageKey, open_catalog
from gpu_arch.catalog.rules import Rules
from gpu_arch.errors import InputError

if TYPE_CHECKING:
    from packaging.version import Version

    from gpu_arch.catalog.rows import CatalogBuild
    from gpu_arch.packages.artifact import Artifact

SHIPPED = os.path.join(os.path.dirname(__file__), "data")
DELETE_USER_COPY = "or delete it to go back to the shipped catalog"


def user_copy_path() -> str:
    """Return the file that `catalog update` writes. Each schema has its own."""
    return os.path.join(data_folder(), f"catalog-{SCHEMA}.json")


class Catalog:
    """All catalogs in layers, of which the later wins. An invalid one is skipped with a warning."""

    def __init__(
        self, site_paths: Sequence[str] = (), warn: Say = say, with_user_copy: bool = True
    ) -> None:
        self._warn = warn
        self._parts: list[CatalogFile | CatalogFolder] = [CatalogFolder(SHIPPED)]
        self._builds: dict[PackageKey, list[CatalogBuild]] = {}
        self._warned_of: set[str] = set()
        if with_user_copy and os.path.isfile(user_copy_path()):
            self._add(user_copy_path())
            # A shipped catalog that is newer than the user's copy overrides it.
            self._parts.sort(key=lambda part: part.date)
        for path in site_paths:
            self._add(path)
        self.date = max(part.date for part in self._parts)
        self.index_date = max(part.index_date for part in self._parts)

        # Weakened rules come first, so that a fully understood rule overrides them.
        weakened = [entry.rule for part in self._parts for entry in part.weakened_rules]
        self.rules = Rules([*weakened, *(rule for part in self._parts for rule in part.rules)])

    def _add(self, path: str) -> None:
        with self._skipping_if_invalid(path):
            self._parts.append(open_catalog(path))

    def has_rows(self, ecosystem: str, name: str) -> bool:
        """Tell whether a package has rows. No row is parsed, so this is cheap."""
        for part in self._parts:
            with self._skipping_if_invalid(part.path):
                if part.has_rows((ecosystem, name)):
                    return True
        return False

    def builds(self, ecosystem: str, *names: str) -> list[CatalogBuild]:
        """Return the builds of some packages, in version order within each catalog."""
        builds = []
        for name in names:
            if (ecosystem, name) not in self._builds:
                self._builds[ecosystem, name] = self._read((ecosystem, name))
            builds += self._builds[ecosystem, name]
        return builds

    def _read(self, package: PackageKey) -> list[CatalogBuild]:
        from gpu_arch.catalog.rows import overlay

        builds: list[CatalogBuild] = []
        for part in self._parts:
            with self._skipping_if_invalid(part.path):
                builds = overlay(builds, part.rows(package), part.path)
        return builds

    @contextmanager
    def _skipping_if_invalid(self, path: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if path not in self._warned_of:
                self._warned_of.add(path)
                remedy = f", {DELETE_USER_COPY}" if path == user_copy_path() else ""
                self._warn(f"warning: going on without a catalog: {error}{remedy}")


def describe_age(catalog: Catalog) -> str:
    """Describe a catalog's date for the user, like `catalog of 2026-12-29`."""
    text = f"catalog of {catalog.date}"
    if catalog.index_date > catalog.date:
        text += f", with your index as of {catalog.index_date}"
    return text


def newest_release(catalog: Catalog, ecosystem: str, name: str) -> Version | None:
    """Return the newest measured release of a package."""
    from gpu_arch.packages.interpreter import release_of

    releases = [release_of(row.version) for row in catalog.builds(ecosystem, name) if row.files]
    return max(releases, default=None)


def update_hint(catalog: Catalog, artifact: Artifact) -> str:
    """Suggest a catalog update if a build is newer than the catalog. Otherwise return ""."""
    from gpu_arch.packages.interpreter import release_of

    newest = newest_release(catalog, artifact.ecosystem, artifact.name)
    if newest is None or release_of(artifact.version) <= newest:
        return ""
    cause = f"it is newer than the catalog of {catalog.date}"
    if artifact.ecosystem == PYPI:
        return f"{cause}; run `gpu-arch catalog update`"
    # By itself, the command measures only wheels.
    return f"{cause}; `gpu-arch catalog update --from URL` takes a newer one"
