"""A library on disk, as the dynamic loader reads it: what it links, imports and exports.

General readers are too slow for a framework's tables; docs/loading.md has the figures.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

from gpu_arch.errors import DamagedError
from gpu_arch.source import CHUNK, LocalFile

_LONGEST_TEXT = 128


class Symbol(NamedTuple):
    """PE says which library each import is from. ELF does only for one that has a version."""

    name: str
    version: str = ""
    library: str = ""

    def __str__(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name


class Tables(ABC):
    """Each table is read when it is first asked for. One that is corrupt raises DamagedError."""

    #: The file names of the libraries that it links, in the order in which they are loaded.
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    #: The number of its processor, in its format's own terms.
    machine = 0
    #: Whether it has a section of CUDA kernels.
    has_kernels = False
    #: The start and end of its string constants in the file.
    _constants = (0, 0)

    def __init__(self, file: LocalFile) -> None:
        self.file = file

    @cached_property
    @abstractmethod
    def imports(self) -> tuple[Symbol, ...]:
        """The symbols without which it does not load."""

    @abstractmethod
    def exports(self, symbol: Symbol) -> bool: ...

    def strings(self, needle: bytes, pattern: re.Pattern[bytes]) -> set[str]:
        """The matches of `pattern` among its constants. Each must have `needle` in it.

        Searching for a fixed needle is many times faster than searching for the pattern.
        """
        found = set()
        start, end = self._constants
        for offset in range(start, min(end, self.file.size), CHUNK):
            text = self._read(offset, min(offset + CHUNK + _LONGEST_TEXT, end))
            at = text.find(needle)
            while at >= 0:
                for match in pattern.finditer(text, max(0, at - _LONGEST_TEXT), at + _LONGEST_TEXT):
                    found.add(match[0].decode())
                at = text.find(needle, at + 1)
        return found

    def _read(self, start: int, end: int) -> bytes:
        if end > self.file.size:
            raise DamagedError("it is truncated")
        return b"".join(self.file.chunks(start, end))


def string_at(strings: bytes, offset: int) -> str:
    return strings[offset : strings.find(b"\0", offset)].decode(errors="replace")


def whole_rows(table: bytes, size: int) -> bytes:
    return table[: len(table) - len(table) % size]
