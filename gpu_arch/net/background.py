"""Blocking calls that their caller can walk away from.

A socket's timeout starts again with every byte, so it never ends the wait for a server that drips,
and it does not cover the lookup of a name. Only a second thread can.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, TypeVar

_T = TypeVar("_T")

#: Returns when the step is done, or raises to abandon it.
Wait = Callable[["Future[Any]"], None]


class BackgroundRequest:
    """Runs each step of one request in a thread, and closes the request when the last has ended."""

    def __init__(self) -> None:
        self._resources = ExitStack()
        self._step: Future[Any] | None = None

    def __enter__(self) -> BackgroundRequest:
        return self

    def __exit__(self, *_: object) -> None:
        # Closing a reply blocks while another thread reads it, so an abandoned step does that.
        if self._step:
            self._step.add_done_callback(self._close)

    def open(self, request: AbstractContextManager[_T], wait: Wait) -> _T:
        return self._run(lambda: self._resources.enter_context(request), wait)

    def read(self, chunks: Iterator[bytes], wait: Wait) -> Iterator[bytes]:
        while True:
            chunk = self._run(lambda: next(chunks, None), wait)
            if chunk is None:
                return
            yield chunk

    def _run(self, action: Callable[[], _T], wait: Wait) -> _T:
        step = in_background(action)
        self._step = step
        wait(step)
        return step.result()

    def _close(self, _: Future[Any]) -> None:
        with suppress(Exception):  # a callback's error would be logged, with a traceback
            self._resources.close()


def in_background(action: Callable[[], _T]) -> Future[_T]:
    step: Future[_T] = Future()

    def work() -> None:
        try:
            step.set_result(action())
        except BaseException as error:
            step.set_exception(error)

    # Python waits for an executor's threads when it exits, but not for a daemon.
    threading.Thread(target=work, name="gpu-arch request", daemon=True).start()
    return step


def finishes_within(step: Future[Any], seconds: float) -> bool:
    finished = threading.Event()
    step.add_done_callback(lambda _: finished.set())
    return finished.wait(min(seconds, threading.TIMEOUT_MAX))
