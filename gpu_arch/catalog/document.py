"""Edit and merge catalogs, including the user's own copy.

Rules and rows are kept as they were written, so fields that this release does not know survive.
"""

from __future__ import annotations

import copy
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from gpu_arch.base.files import save
from gpu_arch.catalog import fields
from gpu_arch.catalog.file import (
    BUILDS,
    DATE,
    DATE_FILE,
    INDEX_DATE,
    RULES_FILE,
    PackageKey,
    StoredRow,
    catalog_text,
    open_catalog,
    package_file,
    parse_rules,
)
from gpu_arch.catalog.rows import CatalogBuild, File, Yank, parse_row, stored_files
from gpu_arch.catalog.rules import Rule, WeakenedRule
from gpu_arch.catalog.store import DELETE_USER_COPY, SHIPPED, user_copy_path
from gpu_arch.errors import InputError


class _ParsedRow(NamedTuple):
    """A stored row and the build that it describes, which is None for a yank."""

    row: StoredRow
    build: CatalogBuild | None


class Document:
    """An editable catalog. `path` is a folder if it already is one or ends in a slash."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._is_folder = os.path.isdir(path) or path.endswith(("/", os.sep))
        self._head: dict[str, Any] = {"projects": {}}
        self._entries: dict[PackageKey, dict[tuple[str, ...], _ParsedRow]] = defaultdict(dict)
        self._changed: set[PackageKey] = set()
        self._saved_head: dict[str, Any] = {}
        if os.path.isfile(path) or (os.path.isdir(path) and os.listdir(path)):
            self.merge(path)
            self._mark_saved()

    @classmethod
    def read(cls, path: str, packages: Iterable[PackageKey] | None = None) -> Document:
        """Read an existing catalog, or some packages of it, into a document that is not saved."""
        document = cls("")
        document.merge(path, packages)
        return document

    def merge(self, path: str, packages: Iterable[PackageKey] | None = None) -> None:
        """Add the rules and rows of the catalog at `path`. They replace this one's."""
        other = open_catalog(path)
        self._merge_head(other.head)
        if packages is None:
            rows = other.all_rows()
        else:
            rows = [row for package in packages for row in other.rows(package)]
        seen = set()
        for row in rows:
            with fields.reading(path, row.where):
                key = self._put(row)
                if key in seen:
                    raise ValueError("it is there twice")
            seen.add(key)

    def absorb(self, other: Document) -> None:
        """Merge a catalog that has already been read."""
        self._merge_head(other._head)
        for entries in other._entries.values():
            for entry in entries.values():
                self._put(entry.row)

    def _merge_head(self, other: dict[str, Any]) -> None:
        projects = self._head["projects"] | other.get("projects", {})
        date = max(self.date, other.get(DATE, ""))
        self._head |= other | {"projects": projects}
        self.set_field(DATE, date)

    def drop_shared(self, other: Document, only_if_equal: bool = False) -> None:
        """Remove the rules and rows that `other` has too, in any version or in an equal one."""
        pairs = [(self._head["projects"], other._head["projects"])]
        for package in self._entries.keys() & other._entries.keys():
            pairs.append((self._entries[package], other._entries[package]))
            self._changed.add(package)
        for ours, theirs in pairs:
            for key in ours.keys() & theirs.keys():
                if not only_if_equal or _as_written(ours[key]) == _as_written(theirs[key]):
                    del ours[key]

    @property
    def packages(self) -> list[PackageKey]:
        return sorted(self._entries)

    @property
    def date(self) -> str:
        return self.field(DATE)

    def field(self, key: str) -> str:
        return fields.text(self._head, key)

    def set_field(self, key: str, value: str) -> None:
        """Set a top-level field, or remove it if the value is empty."""
        self._head[key] = value
        if not value:
            del self._head[key]

    def rules(self) -> list[Rule]:
        return parse_rules(self._head, self.path)[0]

    def weakened_rules(self) -> list[WeakenedRule]:
        return parse_rules(self._head, self.path)[1]

    def rule(self, name: str) -> dict[str, Any]:
        return dict(self._head["projects"].get(name, {}))

    def set_rule(self, name: str, rule: dict[str, Any]) -> None:
        self._head["projects"][name] = rule

    def builds(self) -> list[CatalogBuild]:
        return [build for package in self.packages for build in self.builds_of(*package)]

    def builds_of(self, ecosystem: str, name: str) -> list[CatalogBuild]:
        entries = self._entries.get((ecosystem, name), {})
        return [entry.build for entry in entries.values() if entry.build]

    @property
    def build_count(self) -> int:
        return len(self.builds())

    def add_build(self, stored: dict[str, Any]) -> None:
        with fields.reading(self.path, f"the new row of {stored['measured']}"):
            self._put(StoredRow(BUILDS, 0, stored))

    def revise(
        self, build: CatalogBuild, files: Mapping[str, File], changes: dict[str, Any]
    ) -> None:
        """Add files to a row, and set other fields. An empty value removes its field."""
        row = self._entries[build.ecosystem, build.name][(BUILDS, *build.key)].row
        stored = row.fields | changes | {"files": stored_files(files)}
        for key, value in changes.items():
            if not value:
                del stored[key]
        if stored != row.fields:
            self.remove(build)
            self.add_build(stored)

    def remove(self, build: CatalogBuild) -> None:
        del self._entries[build.ecosystem, build.name][(BUILDS, *build.key)]

    def _put(self, row: StoredRow) -> tuple[str, ...]:
        parsed = parse_row(row)
        entries = self._entries[row.package]
        key: tuple[str, ...]
        if isinstance(parsed, Yank):
            key = (row.section, *row.package, *parsed)
            entries[key] = _ParsedRow(row, None)
        else:
            key = (row.section, *parsed.key)
            known = entries[key].build if key in entries else None
            if known and known.files:
                # Two records of one scanned file may each list some of its twins.
                files = {**known.files, **parsed.files}
                parsed = replace(parsed, files=dict(sorted(files.items())))
                row = row._replace(fields=row.fields | {"files": stored_files(parsed.files)})
            entries[key] = _ParsedRow(row, parsed)
        self._changed.add(row.package)
        return key

    def save(self) -> None:
        """Write the catalog reproducibly. In a folder, write only the files that changed."""
        if self._is_folder:
            if _undated(self._head) != _undated(self._saved_head):
                save(os.path.join(self.path, RULES_FILE), catalog_text(_undated(self._head), ()))
            if self.date != self._saved_head.get(DATE, ""):
                save(os.path.join(self.path, DATE_FILE), f"{self.date}\n")
            for package in self._changed:
                save(package_file(self.path, package), catalog_text({}, self._rows_of(package)))
        else:
            rows = [row for package in self.packages for row in self._rows_of(package)]
            save(self.path, catalog_text(self._head, rows))
        self._mark_saved()

    def _mark_saved(self) -> None:
        self._changed.clear()
        self._saved_head = copy.deepcopy(self._head)

    def _rows_of(self, package: PackageKey) -> list[StoredRow]:
        entries = self._entries[package]
        return [_in_order(entries[key].row) for key in sorted(entries, key=_natural_order)]


def _as_written(value: _ParsedRow | dict[str, Any]) -> dict[str, Any]:
    return value.row.fields if isinstance(value, _ParsedRow) else value


def _undated(head: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in head.items() if key != DATE}


def _in_order(row: StoredRow) -> StoredRow:
    """Order a row's fields: those that identify it first, and the others by name."""
    first = ("ecosystem", "name", "version", "build", "platform", "index")
    keys = [key for key in first if key in row.fields]
    keys += sorted(row.fields.keys() - set(first))
    return row._replace(fields={key: row.fields[key] for key in keys})


def _natural_order(key: tuple[str, ...]) -> list[str]:
    """Return a sort key that puts 2.9 before 2.10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(12), part) for part in key]


class UserCopy:
    """The user's additions to the shipped catalog. Nothing is written until `document` is saved.

    They are one file, which is replaced atomically, so an install needs no lock to read it.
    """

    def __init__(self) -> None:
        path = user_copy_path()
        try:
            self.document = Document(path)
        except InputError as error:
            raise InputError(f"{error}, {DELETE_USER_COPY}") from None
        shipped = Document.read(SHIPPED, self.document.packages)
        if self.document.date < shipped.date:
            # The copy will override the shipped catalog, so drop what that has in a newer form.
            self.document.drop_shared(shipped)
            self.document.set_field(DATE, shipped.date)

    def take(self, published: Document) -> None:
        """Merge a published catalog. An older one only fills gaps; an undated one is current."""
        ours = self.document
        shipped = Document.read(SHIPPED, {*ours.packages, *published.packages})
        if published.date and published.date < ours.date:
            published.drop_shared(shipped)
            published.drop_shared(ours)
        date = max(ours.date, published.date)
        # Keep our own index date, since the published one refers to another machine's index.
        published.set_field(INDEX_DATE, ours.field(INDEX_DATE))
        ours.absorb(published)
        ours.set_field(DATE, date)
        ours.drop_shared(shipped, only_if_equal=True)
