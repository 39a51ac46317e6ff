"""Saves requirements that can be read only once: standard input, `<(…)` and named pipes."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import threading
from collections.abc import Callable

from gpu_arch.errors import InputError
from pip_gpu_arch.uv.arguments import Argument, Arguments
from pip_gpu_arch.uv.folders import FolderCopy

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


class Pipes:
    """Gives dry runs files in place of pipes, and refills the pipes for the real run.

    The real run must get the same names, because uv writes them into its output.
    """

    def __init__(self, scratch: Callable[[], str]) -> None:
        self._scratch = scratch
        self._contents: dict[str, bytes] = {}
        #: The pipes that questions read too.
        self._shared: set[str] = set()

    @property
    def needs_feeder(self) -> bool:
        """Whether this process must stay, to write into a named pipe."""
        return any(_descriptor(path) is None for path in self._contents)

    def drain(self, arguments: Arguments) -> Arguments:
        """Return the arguments with a file for each pipe."""
        parts = []
        for part in arguments.parts:
            is_operand_file = not part.name and arguments.command in _TAKE_FILES
            if (part.name in _NAME_A_FILE or is_operand_file) and _is_pipe(part.value):
                path = self._saved(part.value)
                parts.append(Argument(part.name, path, (part.name, path) if part.name else (path,)))
            else:
                parts.append(part)

        # Any other pipe keeps its name, and is filled again for each uv.
        others = [part.value for part in parts if part.name]
        for name, value in os.environ.items():
            others += value.split() if name.startswith("UV_") else []
        for path in others:
            if path != "-" and _is_pipe(path):
                if not _descriptor(path):
                    raise InputError(f"{path} can be read only once")
                self.peek(path)
                self._shared.add(path)
        return arguments._replace(parts=tuple(parts))

    def peek(self, path: str) -> str:
        """Return what a pipe holds. The real run still gets it."""
        if path not in self._contents:
            # On a full disk this fails while the pipe is still whole.
            with open(os.path.join(self._scratch(), "room"), "wb") as room:
                room.write(b"\n")
            with open(os.dup(0) if path in _STANDARD_INPUT else path, "rb") as pipe:
                self._contents[path] = pipe.read()
        return self._contents[path].decode(errors="replace")

    def refill(self, for_question: bool = False) -> None:
        for path in self._shared if for_question else self._contents:
            content = self._contents[path]
            descriptor = _descriptor(path)
            if descriptor is None:
                # Opening a named pipe waits for its reader, and uv may fail before it reads.
                threading.Thread(target=_feed, args=(path, content), daemon=True).start()
                continue
            import tempfile

            with tempfile.TemporaryFile(dir=self._scratch()) as file:
                file.write(content)
                file.seek(0)
                os.dup2(file.fileno(), descriptor)

    def _saved(self, path: str) -> str:
        # A line like `-r base.txt` is relative to where the pipe is.
        place = path if _descriptor(path) is None else "gpu-arch-input.txt"
        copy = FolderCopy(self._scratch(), [os.path.dirname(place)])
        self.peek(path)
        return copy.replace(place, self._contents[path])


def _is_pipe(path: str) -> bool:
    if path in _STANDARD_INPUT:
        return True
    return os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)


def _descriptor(path: str) -> int | None:
    if path in _STANDARD_INPUT:
        return 0
    match = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", path)
    return int(match[1]) if match else None


def _feed(path: str, content: bytes) -> None:
    with contextlib.suppress(BrokenPipeError), open(path, "wb") as pipe:
        pipe.write(content)
