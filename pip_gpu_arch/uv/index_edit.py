"""Edits a project so that `uv add` takes torch from its publisher's index, and undoes that."""

from __future__ import annotations

import contextlib
import difflib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from gpu_arch.base.files import decode, save
from gpu_arch.base.terminal import say
from gpu_arch.context import Context
from gpu_arch.errors import InputError
from gpu_arch.projects.fix import tables
from gpu_arch.projects.fix.proposal import propose
from gpu_arch.projects.fix.saved import with_text
from gpu_arch.projects.manifests.listing import Listing, merged
from pip_gpu_arch.uv.folders import original_of
from pip_gpu_arch.uv.project_question import EditQuestion
from pip_gpu_arch.uv.view import View


def index_edit(question: EditQuestion, view: View, context: Context) -> IndexEdit | None:
    """Return the edit that `fix` would make after the command, if that adds an index."""
    # With `--frozen`, uv does not bound the new requirement by the version that does not fit.
    answer, start = question.add_without_locking()
    if not answer.succeeded:
        return None
    scratch = question.uv.scratch()
    below = os.path.relpath(question.project_file, question.settings_folder)
    blank = Listing(options=merged(view.indexes.usual), installer="uv")
    is_offline = question.arguments.is_on("--offline")
    proposal = propose(os.path.normpath(os.path.join(start, below)), context, blank, is_offline)
    adds_index = any(
        _indexes(proposal.new[path]) != _indexes(proposal.old[path]) for path in proposal.changed
    )
    if proposal.moved or not adds_index:
        return None

    before, after = {}, {}
    for copy in proposal.changed:
        path = original_of(copy, scratch)
        before[path] = Path(path).read_bytes()
        after[path] = with_text(before[path], proposal.new[copy])
    return IndexEdit(before, after)


def _indexes(text: str) -> int:
    return len(tables.find(tables.parse(text), "tool", "uv").get("index", ()))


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
            yield from (line for line in lines if line[:1] == "+" and line[:3] != "+++")
