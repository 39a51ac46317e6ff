"""Limits the time that a command spends on servers or on a search.

A socket's timeout starts again with every byte, so it never ends the wait for a server that drips,
and it does not cover the lookup of a name. So a request runs in a thread that can be abandoned.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from gpu_arch.errors import FetchError
from gpu_arch.net.http import Opener, Response

#: After this many seconds of waiting, the user is told what the wait is for.
SLOW = 2.0
_T = TypeVar("_T")

#: Returns when the step is done, or raises to abandon it.
Wait = Callable[["Future[Any]"], None]


class DeadlineError(FetchError):
    """The time for waiting is spent. No request is tried again after this."""


class Deadline:
    """An allowance of seconds, which is used up only inside `running`.

    Time in which several threads wait counts once. `on_slow` is called once, by a waiting thread.
    """

    def __init__(self, seconds: float, on_slow: Callable[[], None] | None = None) -> None:
        self.seconds = seconds
        self._on_slow = on_slow
        self._lock = threading.Lock()
        self._waiters = 0
        self._waiting_since = 0.0
        self._spent_before = 0.0

    @property
    def expired(self) -> bool:
        return self.remaining <= 0

    @property
    def remaining(self) -> float:
        return self.seconds - self._spent()

    def check(self) -> None:
        if self.expired:
            raise DeadlineError(f"servers took longer than the {self.seconds:g} s allowed")

    def wait_for(self, step: Future[Any]) -> None:
        """Wait until `step` is done, or raise DeadlineError."""
        with self.running():
            if self._on_slow:
                finishes_within(step, min(self.seconds, SLOW) - self._spent())
                self._report_if_slow()
            while not finishes_within(step, self.remaining):
                self.check()

    def _spent(self) -> float:
        with self._lock:
            if not self._waiters:
                return self._spent_before
            return self._spent_before + time.monotonic() - self._waiting_since

    def _report_if_slow(self) -> None:
        if self._spent() < SLOW:
            return
        with self._lock:
            on_slow, self._on_slow = self._on_slow, None
        if on_slow:
            on_slow()

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._lock:
            if not self._waiters:
                self._waiting_since = time.monotonic()
            self._waiters += 1
        try:
            yield
        finally:
            with self._lock:
                self._waiters -= 1
                if not self._waiters:
                    self._spent_before += time.monotonic() - self._waiting_since


class LimitedOpener:
    """An `Opener` whose waits count against a deadline, as do the pauses between retries."""

    def __init__(self, opener: Opener, deadline: Deadline) -> None:
        self._opener = opener
        self.deadline = deadline

    @contextmanager
    def __call__(self, url: str, headers: Mapping[str, str]) -> Iterator[Response]:
        self.deadline.check()
        with BackgroundRequest() as request:
            # The opener is called in this thread, since conda keeps one session for each thread.
            response = request.open(self._opener(url, headers), self.deadline.wait_for)
            yield response._replace(chunks=request.read(response.chunks, self._wait_for_chunk))

    def _wait_for_chunk(self, step: Future[Any]) -> None:
        self.deadline.check()
        self.deadline.wait_for(step)


class BackgroundRequest:
    """Runs each step of one request in a thread, and closes the request when the last has ended."""

    def __init__(self) -> None:
        self._resources = ExitStack()
        self._step: Future[Any] | None = None

    def __enter__(self) -> BackgroundRequest:
        return self

    def __exit__(self, *_: object) -> None:
        # Closing a reply blocks while a thread reads it, so the last step closes it as it ends.
        if self._step:
            self._step.add_done_callback(self._close)

    def open(self, request: AbstractContextManager[_T], wait: Wait) -> _T:
        return self.run(lambda: self._resources.enter_context(request), wait)

    def read(self, chunks: Iterator[bytes], wait: Wait) -> Iterator[bytes]:
        while True:
            chunk = self.run(lambda: next(chunks, None), wait)
            if chunk is None:
                return
            yield chunk

    def run(self, action: Callable[[], _T], wait: Wait) -> _T:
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
