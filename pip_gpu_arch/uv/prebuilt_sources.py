"""Reads and rewrites the sources by which a uv project takes prebuilt wheels."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import tomlkit

from gpu_arch.base.files import decode
from gpu_arch.base.locations import redact
from gpu_arch.base.names import normalize, required_name
from gpu_arch.context import Context
from gpu_arch.projects.fix import tables
from gpu_arch.projects.fix.conditions import Condition, Scope
from gpu_arch.projects.fix.edit import Edit, NamedIndex, with_condition, without_prebuilt_pin
from gpu_arch.projects.fix.pyproject import (
    add_uv_index,
    arrays_in,
    drop_uv_sources,
    indexes_by_package,
    requirements_in,
)
from gpu_arch.projects.fix.saved import with_text
from gpu_arch.projects.manifests.listing import Listing
from gpu_arch.resolve.prebuilt import INDEX_PREFIX, Prebuilt
from pip_gpu_arch.uv.arguments import Arguments
from pip_gpu_arch.uv.index_edit import IndexEdit


class ProjectSources:
    """The sources of a project's extensions. `recorded` names those on our prebuilt indexes."""

    def __init__(self, project_file: str, arguments: Arguments, context: Context) -> None:
        self._arguments = arguments
        self._path = os.path.realpath(project_file)
        self._before = Path(self._path).read_bytes()
        self._text = decode(self._before)
        document = tables.parse(self._text)
        uv = tables.find(document, "tool", "uv")
        #: The project's direct dependencies.
        self.listed = {normalize(required_name(text)) for _, text in requirements_in(document)}
        ours = set()
        for index in uv.get("index", ()):
            tag = index.get("name", "").removeprefix(INDEX_PREFIX)
            is_ours = index.get("url") == redact(context.prebuilt_index_url(tag))
            if is_ours and index.get("name") == INDEX_PREFIX + tag:
                ours.add(index["name"])
        by_package = indexes_by_package(uv)
        self.recorded = set()
        for name, indexes in by_package.items():
            if indexes <= ours and name in context.rules.prebuilt_names:
                self.recorded.add(name)
        #: The packages to which the user has given a source.
        self.foreign = by_package.keys() - self.recorded

    def edit(
        self, found: Prebuilt | None, scope: Scope, stuck: Collection[str], asked: Collection[str]
    ) -> IndexEdit:
        """Record the source of the wheels that are found, and free the packages in `stuck`.

        `asked` names the packages that the command itself adds.
        """
        document = tables.parse(self._text)
        _loosen_pins(document, stuck)
        drop_uv_sources(document, set(stuck).difference(found.wheels if found else ()))
        if found:
            # uv applies a source only to a direct dependency.
            where = Condition.of("".join(self._arguments.values("--marker")[-1:])) & scope.here
            for name in sorted(found.wheels.keys() - {*self.listed, *asked}):
                _array_for(document, self._arguments).append(with_condition(name, where))
            index = NamedIndex(found.index_name, redact(found.url), tuple(found.wheels))
            add_uv_index(document, index, Edit(Listing(), scope=scope))
        if document.unwrap() == tables.parse(self._text).unwrap():
            return IndexEdit({}, {})
        after = with_text(self._before, tables.file_text(self._path, self._text, document))
        return IndexEdit({self._path: self._before}, {self._path: after})


def _loosen_pins(document: Any, names: Collection[str]) -> None:
    for _, array in arrays_in(document):
        for position, text in enumerate(array):
            if isinstance(text, str) and normalize(required_name(text)) in names:
                loose = without_prebuilt_pin(text)
                if loose != text:
                    array[position] = loose


def _array_for(document: Any, arguments: Arguments) -> Any:
    """Return the array of requirements that a `uv add` writes to."""
    keys = ["project", "dependencies"]
    for extra in arguments.values("--optional"):
        keys = ["project", "optional-dependencies", extra]
    for group in ["dev"] if arguments.is_on("--dev") else arguments.values("--group"):
        keys = ["dependency-groups", group]
    table = tables.ensure(document, *keys[:-1])
    return table.setdefault(tables.key_for(table, keys[-1]), tomlkit.array())
