"""Keeps the user told during a long search, and ends one that has had its time."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from gpu_arch.net.background import finishes_within
from gpu_arch.net.deadline import SLOW
from gpu_arch.terminal import Say

_T = TypeVar("_T")

CUT_SHORT = "warning: the search for alternatives was cut short, so more may fit than is named"
LEAST_SECONDS = 20.0
_SECONDS_BETWEEN_REPORTS = 10.0
_SECONDS_BETWEEN_TICKS = 0.2


class _OutOfTimeError(Exception):
    pass


class Watch:
    """One for each command. It runs from its first tick. `say` must not repeat itself."""

    def __init__(self, say: Say) -> None:
        self._say = say
        self._started: float | None = None
        self._next_report = SLOW
        self._end = math.inf

    @property
    def elapsed(self) -> float:
        if self._started is None:
            self._started = time.monotonic()
        return time.monotonic() - self._started

    def tick(self, name: str) -> None:
        """`name` is the package that the search has come to."""
        elapsed = self.elapsed
        if elapsed >= self._end:
            raise _OutOfTimeError
        if elapsed >= self._next_report:
            self._next_report = elapsed + _SECONDS_BETWEEN_REPORTS
            self._say(f"resolving for {elapsed:.0f} s, now at {name} ...")

    def result_of(self, step: Future[_T], name: str) -> _T:
        while not finishes_within(step, _SECONDS_BETWEEN_TICKS):
            self.tick(name)
        return step.result()

    def deadline(self) -> float:
        """For a search that starts now. On a slow network it gets as long as all before it took."""
        elapsed = self.elapsed
        return elapsed + max(LEAST_SECONDS, elapsed)

    def by(self, deadline: float, search: Callable[[], _T]) -> _T | None:
        """None for a search that is cut short. One inside another ends with that at the latest."""
        outer = self._end
        self._end = min(outer, deadline)
        try:
            return search()
        except _OutOfTimeError:
            self._say(CUT_SHORT)
            return None
        finally:
            self._end = outer
