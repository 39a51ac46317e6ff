"""A catalog kept as a folder, as the shipped one is: the rules, and a file for each package."""

from __future__ import annotations

import glob
import os
from typing import Any

from gpu_arch.catalog import fields
from gpu_arch.catalog.file import DATE, CatalogFile, PackageKey, StoredRow
from gpu_arch.errors import InputError
from gpu_arch.files import read_text
from gpu_arch.names import CONDA, PYPI

RULES_FILE = "projects.json"
#: People edit the rules and a refresh writes the date, so the two do not share a file.
DATE_FILE = "date.txt"


class CatalogFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        if not os.path.isfile(os.path.join(path, RULES_FILE)):
            raise InputError(f"the folder {path} is not a catalog: it has no {RULES_FILE}")
        rules_file = CatalogFile(os.path.join(path, RULES_FILE))
        self.head: dict[str, Any] = rules_file.head | _date_in(os.path.join(path, DATE_FILE))
        self.date: str = self.head.get(DATE, "")
        self.index_date = rules_file.index_date
        self.rules, self.weakened_rules = rules_file.rules, rules_file.weakened_rules

    def rows(self, package: PackageKey) -> list[StoredRow]:
        if not self.has_rows(package):
            return []
        return CatalogFile(package_file(self.path, package)).rows(package)

    def has_rows(self, package: PackageKey) -> bool:
        # A name from a stranger's metadata must not lead out of the folder.
        return fields.is_word(package[1]) and os.path.isfile(package_file(self.path, package))

    def all_rows(self) -> list[StoredRow]:
        rows = []
        for ecosystem in (PYPI, CONDA):
            for path in sorted(glob.glob(package_file(glob.escape(self.path), (ecosystem, "*")))):
                rows += CatalogFile(path).all_rows()
        return rows


def _date_in(path: str) -> dict[str, str]:
    if not os.path.isfile(path):
        return {}
    with fields.reading(path, "its first line"):
        stored = {DATE: read_text(path).strip()}
        return {DATE: fields.date(stored, DATE)}


def package_file(folder: str, package: PackageKey) -> str:
    ecosystem, name = package
    return os.path.join(folder, ecosystem, f"{name}.json")


def open_catalog(path: str) -> CatalogFile | CatalogFolder:
    return CatalogFolder(path) if os.path.isdir(path) else CatalogFile(path)
