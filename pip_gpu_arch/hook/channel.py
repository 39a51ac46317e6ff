"""Carries calls between the hook and the helper, both ways, as lines of JSON on two pipes.

Calls nest: pip asks about a candidate in the middle of a round that the helper has asked for. So a
side that waits for an answer serves the other's calls meanwhile. A call that is made `aside` gets a
thread of its own instead, since the helper reads from several servers at once.

Only threads touch the pipes. That is how a wait can end at a deadline, on Windows too.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import IO, Any

from .messages import HelperError, describe


class StopError(Exception):
    """Ends pip's resolve on purpose. It is raised again on the other side of the channel."""


class JsonChannel:
    """One end of the connection. `handlers` serve calls, and `on_end` runs when it is lost."""

    def __init__(
        self,
        incoming: IO[bytes],
        outgoing: IO[bytes],
        handlers: dict[str, Callable[..., Any]],
        describe_error: Callable[[Exception], str] = describe,
        on_end: Callable[[], None] | None = None,
    ) -> None:
        #: The seconds for which the other side may stay silent.
        self.patience: float | None = None
        self._handlers = handlers
        self._describe_error = describe_error
        self._on_end = on_end
        self._tickets = itertools.count()
        self._inbox: SimpleQueue[Any] = SimpleQueue()
        self._outbox: SimpleQueue[bytes] = SimpleQueue()
        self._answers: dict[int, Any] = {}
        self._awaited_aside: dict[int, SimpleQueue[Any]] = {}
        self._why_lost = ""
        _in_thread(self._read, incoming)
        _in_thread(self._write, outgoing)

    def call(self, name: str, *arguments: Any) -> Any:
        return self.wait(self.post(name, *arguments))

    def post(self, name: str, *arguments: Any) -> int:
        """Start a call, and return its ticket."""
        ticket = next(self._tickets)
        self._send({"ticket": ticket, "call": name, "arguments": arguments})
        return ticket

    def wait(self, ticket: int) -> Any:
        while ticket not in self._answers:
            self.receive()
        return _value_of(self._answers.pop(ticket))

    def call_aside(self, name: str, *arguments: Any) -> Any:
        """Make a call from any thread. The other side serves it in a thread of its own."""
        ticket = next(self._tickets)
        answers = self._awaited_aside[ticket] = SimpleQueue()
        self._send({"ticket": ticket, "call": name, "arguments": arguments, "aside": True})
        return _value_of(answers.get())

    def receive(self) -> None:
        """Serve one call, or take one answer."""
        if self._why_lost:
            raise HelperError(self._why_lost)
        try:
            message = self._inbox.get(timeout=self.patience)
        except Empty:
            self._why_lost = f"the helper process has not answered in {self.patience:g} s"
            return
        if message is None:
            self._why_lost = "the helper process has ended"
        elif "call" in message:
            self._serve(message)
        else:
            self._answers[message["ticket"]] = message

    def close(self) -> None:
        self._outbox.put(b"")

    def _serve(self, call: dict[str, Any]) -> None:
        ticket = call["ticket"]
        try:
            value = self._handlers[call["call"]](*call["arguments"])
            self._send({"ticket": ticket, "value": value})
        except StopError as stop:
            self._send({"ticket": ticket, "stop": str(stop)})
        except Exception as error:
            self._send({"ticket": ticket, "fault": self._describe_error(error)})

    def _send(self, message: dict[str, Any]) -> None:
        self._outbox.put(json.dumps(message).encode() + b"\n")

    def _read(self, incoming: IO[bytes]) -> None:
        with contextlib.suppress(Exception), incoming:  # a truncated line means that it is gone
            for message in map(json.loads, incoming):
                if "aside" in message:
                    _in_thread(self._serve, message)
                elif "call" not in message and message["ticket"] in self._awaited_aside:
                    self._awaited_aside.pop(message["ticket"]).put(message)
                else:
                    self._inbox.put(message)
        self._inbox.put(None)
        if self._on_end:
            self._on_end()

    def _write(self, outgoing: IO[bytes]) -> None:
        with contextlib.suppress(OSError), outgoing:
            for line in iter(self._outbox.get, b""):
                outgoing.write(line)
                outgoing.flush()


def _value_of(answer: dict[str, Any]) -> Any:
    if "stop" in answer:
        raise StopError(answer["stop"])
    if "fault" in answer:
        raise HelperError(answer["fault"])
    return answer["value"]


def _in_thread(work: Callable[[Any], None], argument: Any) -> None:
    threading.Thread(target=work, args=(argument,), name="gpu-arch", daemon=True).start()
