"""Replaces the `resolve` of one of pip's resolvers with one that filters.

After a fault of ours or of the helper, it resolves again with no wrapper in place, which gives
pip's own result.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

from .client import BUILD, INSTALL, HelperClient, HelperProcess
from .messages import say, step_aside, tell
from .wrappers import WrappedResolver, call_pip

#: pip sets one of these to a temporary folder, which every process of a build inherits.
_BUILD_FOLDERS = ("PIP_BUILD_TRACKER", "PIP_REQ_TRACKER")
#: pip hides what the installer of build requirements prints, so our words go through this file.
_BUILD_NOTES = "gpu-arch-notes.txt"


class ResolveFilter:
    """Filters each resolve, and then closes `helper` unless a command shares it."""

    def __init__(
        self,
        helper: HelperProcess,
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
        #: The last resolve's client. None after a fault of ours.
        self.client: HelperClient | None = None
        #: The resolved packages that may hold libraries, each with its InstallRequirement.
        self.compiled: dict[str, Any] | None = None

    def attach_to(self, resolver: Any) -> None:
        plain_resolve = resolver.resolve

        def resolve(root_reqs: Any, *args: Any, **kwargs: Any) -> Any:
            def resolve_plainly(requirements: Any) -> Any:
                return call_pip(plain_resolve, requirements, *args, **kwargs)

            try:
                outcome = self._resolve(resolver, resolve_plainly, root_reqs)
            except Exception as error:
                outcome = self.client = None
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
        """Return pip's requirement set, the error to raise, or None to resolve unfiltered."""
        client = self.client = HelperClient(self._helper, self._purpose, self._installer)
        pip = WrappedResolver(resolver, resolve_plainly, root_reqs, client, self._words_to_keep)
        self._helper.handlers.update(pip.questions(), complete=pip.complete)
        client.prepare(resolver, root_reqs)

        # The first round is pip's own, until it meets a covered package.
        has_result = pip.resolve()
        new = pip.requirement_set.requirements if has_result else ()
        is_judged = client.has_begun or client.covered.concerns_installed(new, pip.installed)
        if not is_judged or not client.filters():
            if has_result:
                pip.complete()
            self._pass_on([])
            return self._outcome_of(pip)

        result = client.ask("finish", has_result)
        self._pass_on(result["messages"])
        if result["is_unfiltered"]:
            return None
        if result["stop"]:
            return client.stop_with(result["stop"])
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
        """Print messages. Those of a build's pip are also left in a file, for the outer pip."""
        path = os.path.join(build_folder() or os.devnull, _BUILD_NOTES)
        with contextlib.suppress(OSError):  # mostly, there are no notes to read
            if self._purpose == BUILD and self._is_shared and messages:
                with open(path, "a", encoding="utf-8") as file:
                    file.writelines(f"{message}\n" for message in messages)
            elif self._purpose == INSTALL:
                with open(path, encoding="utf-8") as file:
                    notes = file.read().splitlines()
                os.unlink(path)
                for note in dict.fromkeys(notes):
                    say(note)
        for message in messages:
            tell(message)


def build_folder() -> str | None:
    """Return pip's build tracker folder. If it is set at start-up, a build started this pip."""
    return next(filter(None, map(os.environ.get, _BUILD_FOLDERS)), None)
