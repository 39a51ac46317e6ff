"""Reads and rewrites the sources by which a uv project takes prebuilt wheels."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from gpu_arch.base.files import decode
from gpu_arch.base.locations import redact
from gpu_arch.base.names import normalize, required_name
from gpu_arch.context import Context
from gpu_arch.projects.fix import tables
from gpu_arch.projects.fix.conditions import Scope
from gpu_arch.projects.fix.edit import Edit, NamedIndex
from gpu_arch.projects.fix.pyproject import add_uv_index, arrays_in
from gpu_arch.projects.fix.saved import with_text
from gpu_arch.projects.manifests.listing import Listing
from gpu_arch.resolve.prebuilt import INDEX_PREFIX, Prebuilt
from pip_gpu_arch.uv.index_edit import IndexEdit

_PREBUILT_PIN = re.compile(r"==\s*([\w.]+)\+cu[\w.]+")


class ProjectSources:
    """The sources of a project's extensions. `recorded` names those on our prebuilt indexes."""

    def __init__(self, project_file: str, context: Context) -> None:
        self._path = os.path.realpath(project_file)
        self._before = Path(self._path).read_bytes()
        self._text = decode(self._before)
        uv = tables.find(tables.parse(self._text), "tool", "uv")
        self._ours = set()
        for index in uv.get("index", ()):
            tag = index.get("name", "").removeprefix(INDEX_PREFIX)
            is_ours = index.get("url") == redact(context.prebuilt_index_url(tag))
            if is_ours and index.get("name") == INDEX_PREFIX + tag:
                self._ours.add(index["name"])
        self._indexes = _indexes_by_package(uv)
        self.recorded = set()
        for name, indexes in self._indexes.items():
            if indexes <= self._ours and name in context.rules.prebuilt_names:
                self.recorded.add(name)
        #: The packages to which the user has given a source.
        self.foreign = self._indexes.keys() - self.recorded

    def edit(self, found: Prebuilt | None, scope: Scope, stuck: Collection[str]) -> IndexEdit:
        """Record the source of the wheels that are found, and free the packages in `stuck`."""
        document = tables.parse(self._text)
        uv = tables.find(document, "tool", "uv")
        _loosen_pins(document, stuck)
        for name in set(stuck).difference(found.wheels if found else ()):
            del uv["sources"][tables.key_for(uv["sources"], name)]
        if found:
            index = NamedIndex(found.index_name, redact(found.url), tuple(found.wheels))
            self._rename_unused_index(uv, index)
            add_uv_index(document, index, Edit(Listing(), scope=scope))
        if document.unwrap() == tables.parse(self._text).unwrap():
            return IndexEdit({}, {})
        after = with_text(self._before, tables.file_text(self._path, self._text, document))
        return IndexEdit({self._path: self._before}, {self._path: after})

    def _rename_unused_index(self, uv: Any, index: NamedIndex) -> None:
        """Reuse the table of an index that is left, since deleting it could delete comments."""
        staying = [names for name, names in self._indexes.items() if name not in index.packages]
        unused = self._ours.difference(*staying)
        for table in uv.get("index", ()) if index.name not in self._ours else ():
            if table.get("name") in unused:
                table["name"] = index.name
                return


def _loosen_pins(document: Any, names: Collection[str]) -> None:
    """Turn each pin on a prebuilt wheel, as `fix` writes it, into a lower bound."""
    for _, array in arrays_in(document):
        for position, text in enumerate(array):
            if isinstance(text, str) and normalize(required_name(text)) in names:
                loose = _PREBUILT_PIN.sub(r">=\1", text)
                if loose != text:
                    array[position] = loose


def _indexes_by_package(uv: Any) -> dict[str, set[str]]:
    """Return the names of each package's indexes in `[tool.uv]`. Any other source is ""."""
    indexes = {}
    for name, value in uv.get("sources", {}).items():
        sources = value if isinstance(value, list) else [value]
        indexes[normalize(name)] = {source.get("index", "") for source in sources}
    return indexes
