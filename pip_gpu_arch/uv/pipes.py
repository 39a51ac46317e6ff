"""Requirements that can be read only once: standard input, `<(…)` and named pipes."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

from pip_gpu_arch.uv.arguments import Arguments, Part
from pip_gpu_arch.uv.copies import Copy

_NAME_A_FILE = (
    "--build-constraints",
    "--constraints",
    "--excludes",
    "--overrides",
    "--requirements",
    "--with-requirements",
)
_TAKE_FILES = (("pip", "sync"), ("pip", "compile"))
_STANDARD_INPUT = ("-", "/dev/stdin")
_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")


class Pipes:
    """Our questions get files in their place. The user's own run gets the same pipes, filled
    again, because uv writes their names into its output."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._contents: dict[str, bytes] = {}

    @property
    def has_standard_input(self) -> bool:
        return any(path in self._contents for path in _STANDARD_INPUT)

    def drain(self, arguments: Arguments) -> Arguments:
        """The arguments, with a file for each pipe."""
        parts = []
        for part in arguments.parts:
            is_file = part.name in _NAME_A_FILE or (
                not part.name and arguments.command in _TAKE_FILES
            )
            if is_file and (part.value in _STANDARD_INPUT or Path(part.value).is_fifo()):
                path = self._saved(part.value)
                parts.append(Part(part.name, path, (part.name, path) if part.name else (path,)))
            else:
                parts.append(part)
        return replace(arguments, parts=tuple(parts))

    def refill(self) -> None:
        for path, content in self._contents.items():
            descriptor = _descriptor(path)
            if descriptor is None:
                # Opening a named pipe waits for its reader, and uv may fail before it reads.
                threading.Thread(target=_feed, args=(path, content), daemon=True).start()
                continue
            with tempfile.TemporaryFile(dir=self._scratch) as file:
                file.write(content)
                file.seek(0)
                os.dup2(file.fileno(), descriptor)

    def _saved(self, path: str) -> str:
        if path not in self._contents:
            is_standard = path in _STANDARD_INPUT
            content = sys.stdin.buffer.read() if is_standard else Path(path).read_bytes()
            self._contents[path] = content
        # A line like `-r base.txt` is relative to where the pipe is.
        place = path if _descriptor(path) is None else "gpu-arch-input.txt"
        saved = Path(Copy(self._scratch, [os.path.dirname(place)]).file(place))
        saved.unlink(missing_ok=True)
        saved.write_bytes(self._contents[path])
        return str(saved)


def _descriptor(path: str) -> int | None:
    if path in _STANDARD_INPUT:
        return 0
    match = _DESCRIPTOR.fullmatch(path)
    return int(match[1]) if match else None


def _feed(path: str, content: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):
        Path(path).write_bytes(content)
