"""Runs a child process under a time limit, and captures what it prints."""

from __future__ import annotations

import contextlib
import json
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, NamedTuple

#: The seconds allowed to a program that only has to start and answer.
TIMEOUT = 30.0
#: Our scripts print this before each JSON message, since the libraries that they load print too.
_MESSAGE_PREFIX = "gpu-arch "
_KEPT_BYTES = 1 << 20


class ProcessResult(NamedTuple):
    #: None if the process ran out of time.
    code: int | None
    output: str
    errors: str

    @property
    def messages(self) -> list[dict[str, Any]]:
        """Parse the JSON messages that one of our scripts printed."""
        messages = []
        for line in self.output.splitlines():
            if line.startswith(_MESSAGE_PREFIX + "{"):
                with contextlib.suppress(ValueError):
                    messages.append(json.loads(line.removeprefix(_MESSAGE_PREFIX)))
        return messages

    def describe_failure(self) -> list[str]:
        """Say how the process ended, and quote its last two error lines."""
        ending = "it did not finish in time"
        if self.code is not None:
            ending = f"it exited with code {self.code}"
            with contextlib.suppress(ValueError):
                ending = f"it was killed by {signal.Signals(-self.code).name}"
        lines = [line.strip()[:300] for line in self.errors.splitlines() if line.strip()]
        errors = [line for line in lines if "error" in line.lower()] or lines
        return [ending, *errors[-2:]]


def run(
    command: Sequence[str], timeout: float = TIMEOUT, variables: Mapping[str, str] | None = None
) -> ProcessResult:
    """Run a command with no input. Raise OSError if it cannot be started.

    `subprocess.run` can outlast its timeout: it waits for a killed process that is stuck in the
    driver, and for a grandchild that keeps a pipe open. Here only daemon threads wait for those.
    """
    pipe = subprocess.PIPE
    child = subprocess.Popen(
        command, bufsize=0, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=variables
    )
    output, errors = bytearray(), bytearray()
    waiter = _start(child.wait)
    readers = [_start(_collect, child.stdout, output), _start(_collect, child.stderr, errors)]
    try:
        waiter.join(min(timeout, threading.TIMEOUT_MAX))
    finally:
        code = child.returncode
        child.kill()
    for thread in (waiter, *readers):
        thread.join(1)
    return ProcessResult(code, output.decode(errors="replace"), errors.decode(errors="replace"))


def output_of(*command: str, timeout: float = TIMEOUT) -> str:
    """Return a command's standard output, or nothing if it is absent, fails or hangs."""
    try:
        result = run(command, timeout)
    except OSError:
        return ""
    return result.output if result.code == 0 else ""


def _start(target: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


def _collect(pipe: IO[bytes], kept: bytearray) -> None:
    with pipe:
        while chunk := pipe.read(1 << 16):
            kept += chunk
            del kept[:-_KEPT_BYTES]
