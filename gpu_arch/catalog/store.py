"""The shipped catalog, the user's copy and a site's, as one. Rows are read when first needed.

Every install opens this for its rules, so the model and the scanner are imported only with rows.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpu_arch.catalog.file import SCHEMA, CatalogFile, PackageKey
from gpu_arch.catalog.folder import CatalogFolder, open_catalog
from gpu_arch.catalog.rules import Rules
from gpu_arch.errors import InputError
from gpu_arch.terminal import Say, say

if TYPE_CHECKING:
    from gpu_arch.catalog.rows import Build

SHIPPED = os.path.join(os.path.dirname(__file__), "data")
DELETE_USER_COPY = "or delete it to go back to the shipped catalog"


def user_copy_path() -> str:
    """Where `catalog update` writes. Releases with another schema keep their own file."""
    from platformdirs import user_data_dir

    return os.path.join(user_data_dir("gpu-arch", appauthor=False), f"catalog-{SCHEMA}.json")


class Catalog:
    """Of two files that disagree, the later holds. A bad one is left out, with one warning."""

    def __init__(
        self, site_paths: Sequence[str] = (), warn: Say = say, with_user_copy: bool = True
    ) -> None:
        self._warn = warn
        self._parts: list[CatalogFile | CatalogFolder] = [CatalogFolder(SHIPPED)]
        self._builds: dict[PackageKey, list[Build]] = {}
        self._warned_of: set[str] = set()
        if with_user_copy and os.path.isfile(user_copy_path()):
            self._add(user_copy_path())
            # A release that is later than the last update lies over it.
            self._parts.sort(key=lambda part: part.date)
        for path in site_paths:
            self._add(path)
        self.date = max(part.date for part in self._parts)
        self.index_date = max(part.index_date for part in self._parts)

        # The weakened rules come first, so that a rule which is understood goes on filtering.
        weakened = [entry.rule for part in self._parts for entry in part.weakened_rules]
        self.rules = Rules([*weakened, *(rule for part in self._parts for rule in part.rules)])

    def _add(self, path: str) -> None:
        try:
            self._parts.append(open_catalog(path))
        except InputError as error:
            self._leave_out(path, error)

    def has_rows(self, ecosystem: str, name: str) -> bool:
        """Reads no row, so it can be asked of every package in a solution."""
        for part in self._parts:
            try:
                if part.has_rows((ecosystem, name)):
                    return True
            except InputError as error:
                self._leave_out(part.path, error)
        return False

    def builds(self, ecosystem: str, *names: str) -> list[Build]:
        """The builds of some packages. Within a file they are in the order of their versions."""
        builds = []
        for name in names:
            if (ecosystem, name) not in self._builds:
                self._builds[ecosystem, name] = self._read((ecosystem, name))
            builds += self._builds[ecosystem, name]
        return builds

    def _read(self, package: PackageKey) -> list[Build]:
        from gpu_arch.catalog.rows import overlay

        builds: list[Build] = []
        for part in self._parts:
            try:
                builds = overlay(builds, part.rows(package), part.path)
            except InputError as error:
                self._leave_out(part.path, error)
        return builds

    def _leave_out(self, path: str, error: InputError) -> None:
        if path not in self._warned_of:
            self._warned_of.add(path)
            remedy = f", {DELETE_USER_COPY}" if path == user_copy_path() else ""
            self._warn(f"warning: going on without a catalog: {error}{remedy}")
