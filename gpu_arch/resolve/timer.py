"""Reports the progress of a long search, and ends a search that is past its deadline."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from gpu_arch.base.terminal import Say
from gpu_arch.net.deadline import SLOW, Deadline, finishes_within

_T = TypeVar("_T")

CUT_SHORT = "warning: the search for alternatives was cut short, so more may fit than is named"
LEAST_SECONDS = 20.0
_SECONDS_BETWEEN_REPORTS = 10.0
_SECONDS_BETWEEN_TICKS = 0.2


class _OutOfTimeError(Exception):
    pass


class SearchTimer:
    """The clock of one command's searches. It starts at the first tick."""

    def __init__(self, say: Say) -> None:
        self._say = say
        self.was_cut_short = False
        self._started: float | None = None
        self._next_report = SLOW
        self._deadlines: list[Deadline] = []

    def _elapsed(self) -> float:
        if self._started is None:
            self._started = time.monotonic()
        return time.monotonic() - self._started

    def tick(self, name: str) -> None:
        """End the search if its time is up, or report that it has come to the package `name`."""
        if any(deadline.expired for deadline in self._deadlines):
            raise _OutOfTimeError
        elapsed = self._elapsed()
        if elapsed >= self._next_report:
            self._next_report = elapsed + _SECONDS_BETWEEN_REPORTS
            self._say(f"resolving for {elapsed:.0f} s, now at {name} ...")

    def result_of(self, step: Future[_T], name: str) -> _T:
        while not finishes_within(step, _SECONDS_BETWEEN_TICKS):
            self.tick(name)
        return step.result()

    def deadline(self) -> Deadline:
        """Allow a new search as long as all earlier work took, which suits a slow network."""
        return Deadline(max(LEAST_SECONDS, self._elapsed()))

    def by(self, deadline: Deadline, search: Callable[[], _T]) -> _T | None:
        """Run a search. Return None if its deadline, or that of an outer search, cuts it short."""
        self._deadlines.append(deadline)
        try:
            with deadline.running():
                return search()
        except _OutOfTimeError:
            self.was_cut_short = True
            self._say(CUT_SHORT)
            return None
        finally:
            self._deadlines.pop()
