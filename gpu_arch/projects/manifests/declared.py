"""Reads the requirements in the standard tables of `pyproject.toml`, for every installer."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from gpu_arch.base.files import read_text
from gpu_arch.base.names import normalize, required_name
from gpu_arch.errors import InputError
from gpu_arch.projects.manifests.listing import Listing, beside
from gpu_arch.projects.manifests.pip_file import logical_lines
from gpu_arch.projects.manifests.values import Table


class Declared(NamedTuple):
    """A PEP 508 requirement. `group` is empty if it is always installed."""

    origin: str
    group: str
    text: str


class _GroupId(NamedTuple):
    """An extra or a dependency group. The two kinds can share a name."""

    name: str
    is_extra: bool


def standard_requirements(document: Table, listing: Listing) -> Iterator[Declared]:
    """Yield the project's dependencies, and those of the groups that the listing reads."""
    project = document.table("project")
    for text in project.texts("dependencies"):
        yield Declared(project.origin("dependencies"), "", text)

    for extra, paths in dynamic_files(document).items():
        if extra and not listing.reads_group(extra):
            continue
        for path in paths:
            for line in logical_lines(read_text(path)):
                listing.beyond_add[normalize(required_name(line.text))] = document.path
                yield Declared(f"{path}, line {line.number}", extra, line.text)

    extras = project.table("optional-dependencies")
    groups = {}
    for table in (extras, document.table("dependency-groups")):
        for key in table:
            groups[_GroupId(normalize(key), is_extra=table is extras)] = (table, key)

    for group in groups:
        if not listing.reads_group(group.name):
            continue
        # When all groups are read, following includes would only repeat requirements. But a group
        # that conflicts with others is judged alone, so it needs everything that it includes.
        is_exclusive = any(group.name in conflict for conflict in listing.conflicts)
        follows_includes = listing.groups is not None or is_exclusive
        parts = [group]
        for part in parts:
            table, key = groups[part]
            for item in table.texts(key) if part.is_extra else table.items(key):
                included = _included_by(item, table.origin(key), normalize(project.text("name")))
                if not included:
                    yield Declared(table.origin(key), group.name, item)
                for other in included:
                    if follows_includes and other in groups and other not in parts:
                        parts.append(other)


def _included_by(item: object, origin: str, project_name: str) -> list[_GroupId]:
    """Return the groups that an item includes, or none if it is an ordinary requirement."""
    # packaging's resolver refuses a whole group for one mistyped item, but the other items still
    # need their verdicts.
    match item:
        case {"include-group": str(name), **others} if not others:
            return [_GroupId(normalize(name), is_extra=False)]
        case str() if project_name and normalize(required_name(item)) == project_name:
            # A project names itself to include its own extras.
            extras = item.partition("[")[2].partition("]")[0].split(",")
            return [_GroupId(normalize(extra), is_extra=True) for extra in extras]
        case str():
            return []
    raise InputError(
        f"{origin}: an item is neither a requirement nor an include-group; correct the file"
    )


def dynamic_files(document: Table) -> dict[str, list[str]]:
    """Return, by extra, the files that setuptools or hatch reads dynamic requirements from."""
    dynamic = document.table("project").texts("dynamic")
    tools = document.table("tool")
    setuptools = tools.table("setuptools").table("dynamic")
    hatch = tools.table("hatch").table("metadata").table("hooks").table("requirements_txt")

    files = {}
    if "dependencies" in dynamic:
        files[""] = _paths(setuptools.table("dependencies"), "file")
        files[""] += _paths(hatch, "files") + _paths(hatch, "filename")
    if "optional-dependencies" in dynamic:
        extras = setuptools.table("optional-dependencies")
        for name in extras:
            files[normalize(name)] = _paths(extras.table(name), "file")
        extras = hatch.table("optional-dependencies")
        for name in extras:
            files[normalize(name)] = _paths(extras, name)
    return {group: paths for group, paths in files.items() if paths}


def _paths(table: Table, key: str) -> list[str]:
    names = [table.text(key)] if table.is_text(key) else table.texts(key)
    paths = [os.path.normpath(beside(table.path, name)) for name in names]
    for path in paths:
        if not os.path.isfile(path):
            raise InputError(f"{table.origin(key)}: {path} is not a file; correct the path")
    return paths
