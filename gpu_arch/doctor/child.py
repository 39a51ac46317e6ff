"""Runs one of `scripts/` in an inspected interpreter, under a time limit."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

_MARK = "gpu-arch {"
_KEPT_BYTES = 1 << 20


@dataclass(frozen=True)
class Ended:
    """What the script said. `code` is None if it ran out of time."""

    code: int | None
    messages: tuple[dict[str, Any], ...]
    last_errors: tuple[str, ...]

    @property
    def how(self) -> str:
        if self.code is None:
            return "it did not finish in time"
        with contextlib.suppress(ValueError):
            return f"it was killed by {signal.Signals(-self.code).name}"
        return f"it exited with code {self.code}"


def script_path(name: str) -> str:
    return os.path.join(os.path.dirname(__file__), "scripts", name)


def run_script(
    python: str,
    flags: Sequence[str],
    name: str,
    variables: Mapping[str, str],
    timeout: float,
    arguments: Sequence[str] = (),
) -> Ended:
    """Raises OSError if the interpreter cannot be started."""
    script = script_path(name)
    # Files, not pipes: a grandchild that keeps a pipe open would outlast the time limit.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        child = subprocess.Popen(
            [python, "-B", *flags, script, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            env=variables,
        )
        code = None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                code = child.wait(timeout)
        finally:
            if code is None:
                child.kill()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(1)
        messages = []
        for line in _last_lines(output):
            if line.startswith(_MARK):
                with contextlib.suppress(ValueError):
                    messages.append(json.loads(line[len(_MARK) - 1 :]))
        said = [line.strip()[:300] for line in _last_lines(errors) if line.strip()]
        telling = [line for line in said if "error" in line.lower()] or said
        return Ended(code, tuple(messages), tuple(telling[-2:]))


def _last_lines(file: IO[bytes]) -> list[str]:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _KEPT_BYTES))
    return file.read(_KEPT_BYTES).decode(errors="replace").splitlines()
