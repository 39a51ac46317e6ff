"""Read and write a catalog on disk, as one file or as a folder with a file for each package.

A file has the rules first and then one row per line, so a row is found without parsing the others.
A file in any other layout is parsed whole.
"""

from __future__ import annotations

import glob
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from gpu_arch.base.files import MAX_TEXT, read_stored, read_text
from gpu_arch.base.names import CONDA, PYPI
from gpu_arch.catalog import fields
from gpu_arch.catalog.rules import Rule, WeakenedRule, parse_published_rule, parse_rule
from gpu_arch.errors import InputError

SCHEMA = 2
BUILDS, DECLARED, YANKED = SECTIONS = ("builds", "declared", "yanked")
#: The day of a catalog's last refresh, and the day on which `catalog update` last read an index.
DATE, INDEX_DATE = "date", "index_date"

_FIRST_SECTION = b'"builds": ['
_SECTION_START = re.compile(rb'"(builds|declared|yanked)": \[')
_SECTION_END = (b"", b"]", b"],", b"]}")
_ROW_START = re.compile(rb'\{(?:"ecosystem": "(\w+)", )?"name": "([\w.+-]+)"')

#: A package's ecosystem and name.
PackageKey = tuple[str, str]

RULES_FILE = "projects.json"
#: The date has its own file, since a refresh writes it while people edit the rules.
DATE_FILE = "date.txt"


class StoredRow(NamedTuple):
    """A row's raw JSON. `number` counts from 1 within its section."""

    section: str
    number: int
    fields: dict[str, Any]

    @property
    def package(self) -> PackageKey:
        return self.fields.get("ecosystem", PYPI), self.fields["name"]

    @property
    def where(self) -> str:
        return f"row {self.number} of {self.section}"


class CatalogFile:
    """One catalog file, whose rows are read on demand. An invalid one raises InputError."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._stamp = _stamp_of(path)
        head, self._rows_start = _read_head(path)
        #: The top-level fields, without the rows.
        self.head = _upgraded(self._whole if head is None else head, path)
        with fields.reading(path, "its date"):
            self.date = fields.date(self.head, DATE)
            self.index_date = fields.date(self.head, INDEX_DATE)
        self.rules, self.weakened_rules = parse_rules(self.head, path)

    def rows(self, package: PackageKey) -> list[StoredRow]:
        if _stamp_of(self.path) != self._stamp:
            # An update has replaced the file during this command, so the offsets are stale.
            return CatalogFile(self.path).rows(package)
        if self._positions is None:
            return self._rows_by_package.get(package, [])
        rows = []
        with fields.reading(self.path, f"a row of {package[1]}"), open(self.path, "rb") as file:
            for section, number, offset in self._positions.get(package, ()):
                file.seek(offset)
                line = file.readline().rstrip().removesuffix(b",")
                rows.append(StoredRow(section, number, json.loads(line)))
        return rows

    def has_rows(self, package: PackageKey) -> bool:
        return package in self._packages

    def all_rows(self) -> list[StoredRow]:
        return [row for package in self._packages for row in self.rows(package)]

    @property
    def _packages(self) -> Collection[PackageKey]:
        return self._rows_by_package if self._positions is None else self._positions

    @cached_property
    def _positions(self) -> dict[PackageKey, list[tuple[str, int, int]]] | None:
        """Each package's rows as (section, number, offset), or None in another layout."""
        if self._rows_start is None or _stamp_of(self.path) != self._stamp:
            return None
        positions = defaultdict(list)
        section, number, offset, line = BUILDS, 0, self._rows_start, b""
        with open(self.path, "rb") as file:
            file.seek(offset)
            for line in file:
                row = _ROW_START.match(line)
                if row and line[-4:].rstrip().endswith((b"}", b"},")):
                    number += 1
                    package = ((row[1] or b"pypi").decode(), row[2].decode())
                    positions[package].append((section, number, offset))
                elif start := _SECTION_START.fullmatch(line.rstrip()):
                    section, number = start[1].decode(), 0
                elif line.rstrip() not in _SECTION_END:
                    return None
                offset += len(line)
        # A truncated file must not be mistaken for one with fewer rows.
        return positions if line.rstrip() == b"]}" else None

    @cached_property
    def _whole(self) -> Any:
        try:
            return json.loads(read_stored(self.path))
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"the catalog {self.path} is not JSON ({error}); build it again"
            ) from None

    @cached_property
    def _rows_by_package(self) -> dict[PackageKey, list[StoredRow]]:
        rows = defaultdict(list)
        whole = self._whole
        for section in SECTIONS:
            with fields.reading(self.path, f"its {section}"):
                stored_rows = list(whole.get(section, ()))
            for number, stored in enumerate(stored_rows, 1):
                row = StoredRow(section, number, stored)
                with fields.reading(self.path, row.where):
                    rows[row.package].append(row)
        return rows


def parse_rules(head: Mapping[str, Any], path: str) -> tuple[list[Rule], list[WeakenedRule]]:
    """Parse a catalog's rules. An undated file is a site's own: unknown fields are ignored."""
    parse = parse_published_rule if head.get(DATE) else parse_rule
    with fields.reading(path, "its projects"):
        stored_rules = list(head.get("projects", {}).items())
    rules, weakened = [], []
    for name, stored in stored_rules:
        with fields.reading(path, f"the project {name!r}"):
            parsed = parse(name, stored)
        if isinstance(parsed, WeakenedRule):
            weakened.append(parsed)
        else:
            rules.append(parsed)
    return rules, weakened


def _stamp_of(path: str) -> tuple[int, ...]:
    """Return values that change when a file is replaced."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ()  # reading it says what is wrong
    return status.st_ino, status.st_size, status.st_mtime_ns


def _read_head(path: str) -> tuple[dict[str, Any] | None, int | None]:
    """Return the fields before the rows and the first row's offset, or Nones in another layout."""
    head = bytearray()
    try:
        with open(path, "rb") as file:
            while len(head) < MAX_TEXT and (line := file.readline(MAX_TEXT)):
                head += line
                if line.rstrip() == _FIRST_SECTION:
                    fields_before_rows = json.loads(head + b"]}")
                    if "projects" in fields_before_rows and "schema" in fields_before_rows:
                        return fields_before_rows, file.tell()
                    break
    except (OSError, ValueError, RecursionError):
        pass  # reading it whole says what is wrong
    return None, None


def _upgraded(document: Any, path: str) -> dict[str, Any]:
    """Return a catalog's top-level fields in the current schema, without its rows.

    Only this function knows schema 1. Its rows need no upgrade: they are valid summary rows.
    """
    schema = document.get("schema") if isinstance(document, dict) else None
    if type(schema) is not int or schema < 1:
        raise InputError(f'{path} is not a catalog: it lacks "schema": {SCHEMA}')
    if len(document) > 1 and document.keys().isdisjoint(("projects", *SECTIONS)):
        raise InputError(f"{path} is not a catalog: it has neither projects nor builds")
    if schema > SCHEMA:
        raise InputError(f"the catalog {path} has schema {schema}; upgrade gpu-arch to read it")
    head = {key: value for key, value in document.items() if key not in SECTIONS}
    if schema == 1:
        # Every rule of that schema went by the majority of its core, and was probed.
        with fields.reading(path, "its projects"):
            head["projects"] = {
                name: {**rule, "majority": True, "probe": True, "foundation": True}
                for name, rule in head.get("projects", {}).items()
            }
    return head | {"schema": SCHEMA}


def catalog_text(head: Mapping[str, Any], rows: Iterable[StoredRow]) -> str:
    """Format a catalog with one row per line. Rows keep their order within each section."""
    rules = sorted(head.get("projects", {}).items())
    rule_lines = [f"\n{json.dumps(name)}: {json.dumps(rule)}" for name, rule in rules]
    parts = [f'{{"schema": {SCHEMA}', '"projects": {' + ",".join(rule_lines) + "}"]
    for key, value in sorted(head.items()):
        if key not in ("schema", "projects"):
            parts.append(f"{json.dumps(key)}: {json.dumps(value)}")

    lines: dict[str, list[str]] = {BUILDS: []}
    for row in rows:
        # The reader looks for these two at the start of the line.
        first = {key: row.fields[key] for key in ("ecosystem", "name") if key in row.fields}
        lines.setdefault(row.section, []).append(json.dumps(first | row.fields))
    for section in SECTIONS:
        if section in lines:
            parts.append(f'"{section}": [\n' + ",\n".join(lines[section]) + "\n]")
    return ",\n".join(parts) + "}\n"


class CatalogFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        if not os.path.isfile(os.path.join(path, RULES_FILE)):
            raise InputError(f"the folder {path} is not a catalog: it has no {RULES_FILE}")
        rules_file = CatalogFile(os.path.join(path, RULES_FILE))
        self.head: dict[str, Any] = rules_file.head
        self.date = rules_file.date
        date_path = os.path.join(path, DATE_FILE)
        if os.path.isfile(date_path):
            with fields.reading(date_path, "its first line"):
                self.head[DATE] = read_text(date_path).strip()
                self.date = fields.date(self.head, DATE)
        self.index_date = rules_file.index_date
        self.rules, self.weakened_rules = rules_file.rules, rules_file.weakened_rules

    def rows(self, package: PackageKey) -> list[StoredRow]:
        if not self.has_rows(package):
            return []
        return CatalogFile(package_file(self.path, package)).rows(package)

    def has_rows(self, package: PackageKey) -> bool:
        # A name from untrusted metadata must not lead out of the folder.
        return fields.is_word(package[1]) and os.path.isfile(package_file(self.path, package))

    def all_rows(self) -> list[StoredRow]:
        rows = []
        for ecosystem in (PYPI, CONDA):
            for path in sorted(glob.glob(package_file(glob.escape(self.path), (ecosystem, "*")))):
                rows += CatalogFile(path).all_rows()
        return rows


def package_file(folder: str, package: PackageKey) -> str:
    ecosystem, name = package
    return os.path.join(folder, ecosystem, f"{name}.json")


def open_catalog(path: str) -> CatalogFile | CatalogFolder:
    return CatalogFolder(path) if os.path.isdir(path) else CatalogFile(path)
