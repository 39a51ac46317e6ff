"""Defines `Source`, a file that can be read by range, and its local implementation."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from typing import Protocol

from gpu_arch.errors import InputError

CHUNK = 1 << 19

#: Told of each piece that has been read: its size, and the size of the whole.
Progress = Callable[[int, int], None]


class Source(Protocol):
    """A file of which any part can be read, by several threads at once."""

    name: str
    size: int

    def chunks(self, start: int, end: int) -> Iterator[bytes]: ...


class LocalFile:
    def __init__(self, path: str, progress: Progress | None = None, chunk: int = CHUNK) -> None:
        self.path = path
        self._progress = progress
        self._chunk = chunk
        self.name = os.path.basename(path)
        if "\0" in path:
            raise InputError(f"{path!r} is not a path; check where it comes from")
        try:
            status = os.stat(path)
        except OSError as error:
            raise unreadable(path, error) from None
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is not a regular file; save it to one first")
        self.size = status.st_size

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        try:
            with open(self.path, "rb", buffering=0) as file:
                file.seek(min(start, self.size))
                while start < end:
                    chunk = file.read(min(self._chunk, end - start))
                    if not chunk:
                        return
                    start += len(chunk)
                    if self._progress:
                        self._progress(len(chunk), self.size)
                    yield chunk
        except OSError as error:
            raise unreadable(self.path, error) from None


def unreadable(path: str, error: OSError) -> InputError:
    return InputError(f"cannot read {path}: {error.strerror}; check the path and its permissions")
