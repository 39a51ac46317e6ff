"""Takes a resolve from its first round to its end, and words how it went."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gpu_arch.errors import describe
from pip_gpu_arch.helper.job import Purpose
from pip_gpu_arch.helper.members import history_of
from pip_gpu_arch.helper.remote import PipFailedError, printable_lines
from pip_gpu_arch.helper.rounds import Rounds
from pip_gpu_arch.helper.screen import Screen
from pip_gpu_arch.helper.sources import SourceGuard
from pip_gpu_arch.hook.channel import StopError


class Ending:
    def __init__(self, screen: Screen, guard: SourceGuard, purpose: Purpose) -> None:
        self._screen = screen
        self._guard = guard
        self._install = screen.install
        self._rounds = Rounds(screen)
        self._is_for_build = purpose is Purpose.BUILD

    def finish(self, has_result: bool) -> dict[str, Any]:
        """`has_result` is of the first round."""
        try:
            self._rounds.run(has_result)
            self._screen.pip.complete()
        except StopError as stop:
            return self._failure(str(stop))
        except PipFailedError:
            return self._failure("")
        return _orders(self._worded(self._describe_result))

    def explain_late_failure(self) -> list[str]:
        if not self._screen.rejected:
            return []
        # Every install that we changed words this, so it must not cost a search for advice.
        return self._worded(lambda: [self._install.explain_failure(with_advice=False)])

    def _failure(self, stop: str) -> dict[str, Any]:
        screen = self._screen
        if not screen.rejected and not screen.refusal:
            return _orders([], stop)
        if self._is_for_build:
            explain = self._install.explain_build_requirement
            return _orders(self._worded(lambda: [explain(True)]), is_unfiltered=True)
        explain_failure = screen.refusal or self._install.explain_failure
        return _orders(self._worded(lambda: [explain_failure(), *self._guard.notes()]), stop)

    def _describe_result(self) -> list[str]:
        screen, settled = self._screen, self._rounds.settled
        if self._is_for_build:
            return [self._install.explain_build_requirement(False)] if screen.rejected else []
        if not settled:
            return []
        downgrades = history_of(screen).downgrades() if screen.rejected else []
        return self._install.describe_result(settled, downgrades, self._rounds.escaped)

    def _worded(self, explain: Callable[[], list[str]]) -> list[str]:
        """A fault in mere wording must not undo a right choice."""
        try:
            messages = explain()
        except Exception as error:
            messages = [self._bare_account(error)]
        return list(map(printable_lines, messages))

    def _bare_account(self, error: Exception) -> str:
        lines = [f"warning: the choice cannot be explained in full: {describe(error)}"]
        for name, versions in self._screen.rejected.items():
            lines.append(f"Set aside {name} {', '.join(versions)} for the sake of the GPU.")
        if self._screen.rejected:
            lines.append("To let pip choose, set GPU_ARCH_MODE=warn.")
        return "\n".join(lines)


def _orders(messages: Sequence[str], stop: str = "", is_unfiltered: bool = False) -> dict[str, Any]:
    """pip fails with `stop`, or resolves again unfiltered. Otherwise its last round stands."""
    return {"messages": messages, "stop": stop, "is_unfiltered": is_unfiltered}
