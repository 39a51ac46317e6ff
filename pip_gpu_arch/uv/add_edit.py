"""The part of `fix`'s edit that one `uv add` calls for, and writing it so that it can be undone."""

from __future__ import annotations

import contextlib
import difflib
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from gpu_arch.errors import InputError
from gpu_arch.files import decode, save
from gpu_arch.fix import tables
from gpu_arch.fix.proposal import Proposal
from gpu_arch.fix.saved import with_text
from gpu_arch.names import normalize, required_name
from pip_gpu_arch.uv.workspace import Workspace

_CONSTRAINTS = "constraint-dependencies"


def constraints_in(text: str) -> list[str]:
    return list(map(str, tables.find(tables.parse(text), "tool", "uv").get(_CONSTRAINTS, ())))


class AddEdit:
    """`before` and `after` have the bytes of files, by their real paths."""

    def __init__(self, workspace: Workspace, before: Mapping[str, bytes]) -> None:
        self._workspace = workspace
        self.before = before
        self.after: dict[str, bytes] = {}

    def take_requirements(self, proposal: Proposal) -> None:
        """Another index, or extras that conflict, need more than constraints."""
        for path in proposal.changed:
            old, new = tables.parse(proposal.old[path]), tables.parse(proposal.new[path])
            own = tables.find(old, "tool", "uv")
            if _CONSTRAINTS in own:
                tables.ensure(new, "tool", "uv")[_CONSTRAINTS] = own[_CONSTRAINTS]
            else:
                tables.find(new, "tool", "uv").pop(_CONSTRAINTS, None)
            if _values(new) != _values(old):
                self._set(self._workspace.project_file, tomlkit.dumps(new))

    def take_constraints(self, proposal: Proposal, names: Collection[str]) -> None:
        """Those on `names`. They go to the root, and after its own, so no pin is ever moved."""
        root = self._workspace.root_file
        text = decode(self.after.get(root, self.before[root]))
        known = constraints_in(text)
        document = tables.parse(text)
        for path in proposal.changed:
            known += constraints_in(proposal.old[path])
            for pin in constraints_in(proposal.new[path]):
                if pin not in known and normalize(required_name(pin)) in names:
                    settings = tables.ensure(document, "tool", "uv")
                    settings.setdefault(_CONSTRAINTS, tomlkit.array()).append(pin)
                    self._set(root, tomlkit.dumps(document))

    def _set(self, path: str, text: str) -> None:
        self.after[path] = with_text(self.before[path], text)

    def write(self) -> None:
        for path, content in self.after.items():
            save(path, content)

    def undo(self) -> list[str]:
        """Gives the files that keep the edit: written to since, or on a disk that is now full."""
        kept = []
        for path, content in self.after.items():
            if Path(path).read_bytes() == content:
                with contextlib.suppress(InputError):
                    save(path, self.before[path])
            if Path(path).read_bytes() != self.before[path]:
                kept.append(path)
        return kept

    def describe(self, paths: Collection[str]) -> Iterator[str]:
        for path in paths:
            yield f"changed {os.path.relpath(path)}, as `gpu-arch fix` would:"
            old, new = decode(self.before[path]), decode(self.after[path])
            lines = difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="")
            yield from (line for line in lines if line[:1] == "+" and line[:3] != "+++")


def _values(document: Any) -> dict[str, Any]:
    """A document's content, for which an empty `[tool.uv]` is the same as none."""
    values: dict[str, Any] = document.unwrap()
    values.setdefault("tool", {}).setdefault("uv", {})
    return values
