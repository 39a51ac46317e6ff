"""Gives one of pip's resolvers a `resolve` that filters.

After a fault of ours, or of the helper, we resolve again with no wrapper in place, which gives
pip's own result.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

from .consultation import BUILD, INSTALL, Consultation
from .handover import call_pip
from .process import Helper
from .speech import say, step_aside, tell
from .wrappers import WrappedResolver

#: pip sets one of these to a temporary folder, which every process of a build inherits.
_BUILD_FOLDERS = ("PIP_BUILD_TRACKER", "PIP_REQ_TRACKER")
#: pip hides what the installer of build requirements prints, so our words go through this file.
_BUILD_NOTES = "gpu-arch-notes.txt"


class Filter:
    """`helper` is closed after each resolve, unless it `is_shared` with a command."""

    def __init__(
        self,
        helper: Helper,
        purpose: str,
        installer: Sequence[str],
        words_to_keep: Callable[[], Sequence[str]] = tuple,
        is_shared: bool = False,
    ) -> None:
        self._helper = helper
        self._purpose = purpose
        self._installer = installer
        self._words_to_keep = words_to_keep
        self._is_shared = is_shared
        #: That of the last resolve, unless we stepped aside.
        self.consultation: Consultation | None = None
        #: Once there is a result: its packages that may hold libraries, with pip's requirements.
        self.compiled: dict[str, Any] | None = None

    def attach_to(self, resolver: Any) -> None:
        plain_resolve = resolver.resolve

        def resolve(root_reqs: Any, *args: Any, **kwargs: Any) -> Any:
            def resolve_plainly(requirements: Any) -> Any:
                return call_pip(plain_resolve, requirements, *args, **kwargs)

            try:
                outcome = self._resolve(resolver, resolve_plainly, root_reqs)
            except Exception as error:
                outcome = self.consultation = None
                self._helper.close()
                step_aside(error)
            finally:
                if not self._is_shared:
                    self._helper.close()
            if isinstance(outcome, Exception):
                raise outcome
            return plain_resolve(root_reqs, *args, **kwargs) if outcome is None else outcome

        resolver.resolve = resolve

    def _resolve(self, resolver: Any, resolve_plainly: Any, root_reqs: Any) -> Any:
        """pip's requirement set, or the error to raise. With None, pip resolves unfiltered."""
        helper = self.consultation = Consultation(self._helper, self._purpose, self._installer)
        pip = WrappedResolver(resolver, resolve_plainly, root_reqs, helper, self._words_to_keep)
        self._helper.handlers.update(pip.questions(), complete=pip.complete)
        helper.prepare(resolver, root_reqs)

        # The first round is pip's own, until it meets a package that is watched.
        has_result = pip.resolve()
        new = pip.requirement_set.requirements if has_result else ()
        is_judged = helper.has_begun or helper.watch.concerns_installed(new, pip.installed)
        if not is_judged or not helper.filters():
            if has_result:
                pip.complete()
            self._pass_on([])
            return self._outcome_of(pip)

        ending = helper.ask("finish", has_result)
        self._pass_on(ending["messages"])
        if ending["is_unfiltered"]:
            return None
        if ending["stop"]:
            return helper.stop_with(ending["stop"])
        return self._outcome_of(pip)

    def _outcome_of(self, pip: WrappedResolver) -> Any:
        if pip.error:
            return pip.error
        self.compiled = {}
        for name, ireq in pip.requirement_set.requirements.items():
            # The few wheels for any platform that hold CUDA code have rules.
            if not ireq.link.filename.endswith("-any.whl"):
                self.compiled[name] = ireq
        return pip.requirement_set

    def _pass_on(self, messages: Sequence[str]) -> None:
        notes = os.path.join(build_folder() or os.devnull, _BUILD_NOTES)
        with contextlib.suppress(OSError):  # mostly, there are no notes to read
            if self._purpose == BUILD and self._is_shared:
                _leave_build_notes(notes, messages)
            elif self._purpose == INSTALL:
                _relay_build_notes(notes)
        for message in messages:
            tell(message)


def build_folder() -> str | None:
    """Until a command has made its own, it shows that this pip was started by a build."""
    return next(filter(None, map(os.environ.get, _BUILD_FOLDERS)), None)


def _leave_build_notes(path: str, messages: Sequence[str]) -> None:
    for message in messages:
        with open(path, "a", encoding="utf-8") as file:
            file.write(f"{message}\n")


def _relay_build_notes(path: str) -> None:
    with open(path, encoding="utf-8") as file:
        notes = file.read().splitlines()
    os.unlink(path)
    for note in dict.fromkeys(notes):
        say(note)
