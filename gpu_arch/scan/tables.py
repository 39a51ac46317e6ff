"""Define what the dynamic loader reads from a library: its links, imports and exports.

General readers are too slow for a framework: for the 74,617 symbols of torch 2.7.1's
`libtorch_cpu.so`, pyelftools 0.33 took 3.5 s of CPU, and LIEF 1.0 took 1.9 s and 500 MB.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

from gpu_arch.base.source import CHUNK, LocalFile
from gpu_arch.errors import DamagedError

_LONGEST_TEXT = 128


class Symbol(NamedTuple):
    """An imported symbol. PE always names its library; ELF does only if it has a version."""

    name: str
    version: str = ""
    library: str = ""

    def __str__(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name


class Tables(ABC):
    """A library's dynamic tables, each read on first use. A corrupt one raises DamagedError."""

    #: The file names of the libraries that it links, in the order in which they are loaded.
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    #: The processor that it is built for, as ELF or PE numbers it.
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
        """The symbols that must be defined for the library to load."""

    @abstractmethod
    def exports(self, symbol: Symbol) -> bool: ...

    def strings(self, needle: bytes, pattern: re.Pattern[bytes]) -> set[str]:
        """Find the matches of `pattern` in the string constants. Each must contain `needle`.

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
