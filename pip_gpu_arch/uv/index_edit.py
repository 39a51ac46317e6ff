"""Edits a project so that `uv add` takes packages from another index, and undoes that."""

from __future__ import annotations

import contextlib
import difflib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from gpu_arch.base.files import decode, save
from gpu_arch.base.names import normalize, required_name
from gpu_arch.base.terminal import say
from gpu_arch.catalog.rules import Rules
from gpu_arch.context import Context
from gpu_arch.errors import InputError
from gpu_arch.projects.fix import tables
from gpu_arch.projects.fix.proposal import propose
from gpu_arch.projects.fix.pyproject import arrays_in
from gpu_arch.projects.fix.saved import with_text
from gpu_arch.projects.manifests.listing import Listing, merged
from gpu_arch.resolve.publisher_index import IndexChoice
from pip_gpu_arch.uv.folders import original_of
from pip_gpu_arch.uv.project_question import EditQuestion
from pip_gpu_arch.uv.view import View


def index_edit(
    question: EditQuestion, view: View, context: Context, index: IndexChoice, names: Collection[str]
) -> IndexEdit | None:
    """Return the edit that takes packages from an index. It is that of `fix`, after the command.

    `names` are the packages for which the command would take a plain build.
    """
    # With `--frozen`, uv does not bound the new requirement by the version that does not fit.
    answer, start = question.add_without_locking()
    if not answer.succeeded:
        return None
    scratch = question.uv.scratch()
    below = os.path.relpath(question.project_file, question.settings_folder)
    blank = Listing(options=merged(view.indexes.usual), installer="uv")
    is_offline = question.arguments.is_on("--offline")
    proposal = propose(os.path.normpath(os.path.join(start, below)), context, blank, is_offline)
    adds_source = False
    for path in [path for path in proposal.new if path.endswith(".toml")]:
        document = tables.parse(proposal.new[path])
        for name in names:
            _follow_framework(document, name, context.rules, view.asked_for)
        old, new = _sources(tables.parse(proposal.old[path])), _sources(document)
        for name in set(new).difference(old):
            if not index.offer_of(normalize(name)):
                del new[name]  # uv would look nowhere else for it
        proposal.new[path] = tables.file_text(path, proposal.old[path], document)
        adds_source = adds_source or new != old
    if proposal.moved or not adds_source:
        return None

    before, after = {}, {}
    for copy in proposal.changed:
        path = original_of(copy, scratch)
        before[path] = Path(path).read_bytes()
        after[path] = with_text(before[path], proposal.new[copy])
    return IndexEdit(before, after)


def _follow_framework(document: Any, name: str, rules: Rules, added: set[str]) -> None:
    """Give a companion its framework's source. `fix` does not, where only that is a CPU build."""
    sources, framework = _sources(document), rules.framework_of(name) or ""
    if framework not in sources or tables.key_for(sources, name) in sources:
        return
    sources[name] = deepcopy(sources[framework])
    # uv applies a source only to a direct dependency.
    for _, array in arrays_in(document):
        listed = {normalize(required_name(text)) for text in array if isinstance(text, str)}
        if listed & added and name not in listed:
            array.append(name)


def _sources(document: Any) -> Any:
    return tables.find(document, "tool", "uv", "sources")


class IndexEdit:
    """A change to a project's files. `before` and `after` hold their bytes, by path."""

    def __init__(self, before: Mapping[str, bytes], after: Mapping[str, bytes]) -> None:
        self._before = before
        self.after = after

    def around(self, run_uv: Callable[[], int]) -> int:
        """Write the files, run uv, and put them back unless it succeeds."""
        for path, content in self._before.items():
            if Path(path).read_bytes() != content:
                raise InputError(f"{os.path.relpath(path)} has just changed; run the command again")
        code = None
        try:
            for path, content in self.after.items():
                save(path, content)
            code = run_uv()
        finally:
            kept = self.after.keys() if code == 0 else self._undo()
            if kept:
                trouble = [] if code == 0 else ["That could not be undone, and stays."]
                say("\n".join([*self._describe(kept), *trouble]))
        return code

    def _undo(self) -> Collection[str]:
        """Restore the files. Return those that were changed since, or could not be written."""
        kept = []
        for path, content in self.after.items():
            if Path(path).read_bytes() == content:
                with contextlib.suppress(InputError):
                    save(path, self._before[path])
            if Path(path).read_bytes() != self._before[path]:
                kept.append(path)
        return kept

    def _describe(self, paths: Collection[str]) -> Iterator[str]:
        for path in paths:
            yield f"changed {os.path.relpath(path)}, as `gpu-arch fix` would:"
            old, new = decode(self._before[path]), decode(self.after[path])
            lines = difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="")
            yield from (line for line in list(lines)[2:] if line[:1] in "+-")
