"""The requirements in the standard tables of `pyproject.toml`, which every installer reads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from packaging.dependency_groups import DependencyGroupInclude, DependencyGroupResolver
from packaging.requirements import Requirement

from gpu_arch.errors import InputError
from gpu_arch.files import read_text
from gpu_arch.manifests.dynamic import dynamic_files
from gpu_arch.manifests.listing import Listing
from gpu_arch.manifests.pip_file import logical_lines
from gpu_arch.manifests.values import Table
from gpu_arch.names import normalize, required_name


class Declared(NamedTuple):
    """A requirement as PEP 508 writes it. `group` is empty for one that is always installed."""

    origin: str
    group: str
    text: str


def standard_requirements(document: Table, listing: Listing) -> Iterator[Declared]:
    project = document.table("project")
    for text in project.texts("dependencies"):
        yield Declared(project.origin("dependencies"), "", text)

    yield from _in_dynamic_files(document, listing)

    groups = _Groups(document)
    for group in groups.names():
        if not listing.reads_group(group.name):
            continue
        # When every group is read in its own right, what it includes would only be repeated.
        # But one that excludes others is judged by all that it brings.
        is_exclusive = any(group.name in conflict for conflict in listing.conflicts)
        is_whole = listing.groups is not None or is_exclusive
        for part in groups.with_included(group) if is_whole else [group]:
            for text in groups.contents(part).requirements:
                yield Declared(groups.origin(part), group.name, text)


def _in_dynamic_files(document: Table, listing: Listing) -> Iterator[Declared]:
    for group, paths in dynamic_files(document).items():
        if group and not listing.reads_group(group):
            continue
        for path in paths:
            for line in logical_lines(read_text(path)):
                listing.beyond_add[normalize(required_name(line.text))] = document.path
                yield Declared(f"{path}, line {line.number}", group, line.text)


class _Group(NamedTuple):
    name: str
    is_extra: bool


class _Contents(NamedTuple):
    requirements: list[str]
    included: list[_Group]


class _Groups:
    """A project's extras and dependency groups."""

    def __init__(self, document: Table) -> None:
        self._project_name = normalize(document.table("project").text("name"))
        self._extras = document.table("project").table("optional-dependencies")
        self._groups = document.table("dependency-groups")
        self._keys = {}
        for table, is_extra in ((self._extras, True), (self._groups, False)):
            for key in table:
                self._keys[_Group(normalize(key), is_extra)] = key

    def names(self) -> list[_Group]:
        return list(self._keys)

    def origin(self, group: _Group) -> str:
        table = self._extras if group.is_extra else self._groups
        return table.origin(self._keys[group])

    def with_included(self, group: _Group) -> list[_Group]:
        parts = [group]
        seen = {group}
        for part in parts:
            for included in self.contents(part).included:
                if included in self._keys and included not in seen:
                    seen.add(included)
                    parts.append(included)
        return parts

    def contents(self, group: _Group) -> _Contents:
        contents = _Contents([], [])
        for item in self._items(group):
            if isinstance(item, DependencyGroupInclude):
                contents.included.append(_Group(normalize(item.include_group), is_extra=False))
            elif self._project_name and normalize(required_name(str(item))) == self._project_name:
                # A project names itself to include its own extras.
                for extra in str(item).partition("[")[2].partition("]")[0].split(","):
                    contents.included.append(_Group(normalize(extra), is_extra=True))
            else:
                contents.requirements.append(str(item))
        return contents

    def _items(self, group: _Group) -> Iterator[str | Requirement | DependencyGroupInclude]:
        key = self._keys[group]
        if group.is_extra:
            yield from self._extras.texts(key)
            return
        # packaging refuses a whole group for one mistyped item, and the others still need their
        # verdicts. So it is given an item at a time.
        for item in self._groups.items(key):
            try:
                yield from DependencyGroupResolver({key: [item]}).lookup(key)
            except Exception:  # It raises an ExceptionGroup, or its own stand-in on Python 3.10.
                if not isinstance(item, str):
                    raise InputError(
                        f"{self.origin(group)}: an item is neither a requirement nor an "
                        "include-group; correct the file"
                    ) from None
                yield item
