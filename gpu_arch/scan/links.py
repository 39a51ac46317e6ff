"""Find the CUDA libraries that a streamed binary links, from `DT_NEEDED` or its PE imports.

A stream cannot seek back, and the names may come before the table that points to them. So the
offset of every CUDA library's name is recorded, and the table selects among them at the end.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable
from contextlib import suppress

from gpu_arch.model import CudaVersion
from gpu_arch.scan.elf import DT_NEEDED, DT_STRTAB, dynamic_values
from gpu_arch.scan.headers import ELF64_LITTLE, PE_MAGIC, Segment, offset_of
from gpu_arch.scan.pe import PeHeader, imported_libraries
from gpu_arch.scan.tables import whole_rows

_STEM = (
    r"(?:cu(?:da|blas|dnn|dss|fft|file|pti|rand|solver|sparse|tensor)|nccl|npp"
    r"|nv(?:comp|cuda|cuvid|fatbin|idia-|infer|[jJ]it[lL]ink|jpeg|rtc|shmem|vm))[\w-]{0,40}"
    # Tools that bundle a library put a hash in its name.
    r"(?:\.[0-9a-f]{8})?"
)
_ELF_NAME = rf"lib{_STEM}\.so(?:\.\d{{1,5}}){{1,4}}"
_PE_NAME = rf"{_STEM}\.dll"
_FILE_NAME = re.compile(f"{_ELF_NAME}|{_PE_NAME}", re.ASCII)
_RUNTIME = re.compile(
    r"libcudart(?:[-.][0-9a-f]+)*\.so\.(\d\d?)(?:\.(\d+))?(?:\.\d+)*"
    r"|cudart64_(1\d|[2-9])(\d)?(?:-[0-9a-f]+)?\.dll"
)
_LONGEST_STEM = 64
_MAX_NAMES = 10_000
_MAX_TABLE = 1 << 16

_PROGRAM_TABLE = struct.Struct("<32xQ14xHH")  # offset, size of a row, number of rows
_PROGRAM_ROW = struct.Struct("<I4xQQ8xQ16x")  # type, offset, address, size
_PT_LOAD, _PT_DYNAMIC = 1, 2


def is_cuda_library(file_name: str) -> bool:
    return bool(_FILE_NAME.fullmatch(file_name))


def oldest_runtime(file_names: Iterable[str]) -> CudaVersion | None:
    """Find the oldest CUDA runtime among libraries. From CUDA 11 on, names show only the major."""
    versions = []
    for name in file_names:
        if match := _RUNTIME.fullmatch(name):
            versions.append(CudaVersion(int(match[1] or match[3]), int(match[2] or match[4] or 0)))
    return min(versions, default=None)


class _Excerpt:
    """A range of the file, filled in as the stream passes it."""

    def __init__(self, offset: int = 0, size: int = 0) -> None:
        self._offset = offset
        self._size = min(size, _MAX_TABLE)
        self.data = b""

    @property
    def complete(self) -> bool:
        return len(self.data) == self._size

    def fill(self, buffer: bytes, base: int) -> None:
        start = self._offset + len(self.data) - base
        if not self.complete and 0 <= start < len(buffer):
            self.data += buffer[start : self._offset + self._size - base]


class LinkSearch:
    """An `Observer` that collects library names while a binary's host code streams past."""

    def __init__(self, head: bytes) -> None:
        self._is_pe = head.startswith(PE_MAGIC)
        self._needle = b".dll\0" if self._is_pe else b".so."
        self._pattern = re.compile((_PE_NAME if self._is_pe else _ELF_NAME).encode() + b"\0")
        self._names: dict[int, str] = {}
        self._segments: list[Segment] = []
        self._program_table: _Excerpt | None = None
        self._table = _Excerpt()
        # Headers that cannot be read leave the table empty: such a file links nothing.
        with suppress(struct.error):
            if self._is_pe:
                header = PeHeader(head)
                self._segments = header.segments
                offset = offset_of(header.imports, self._segments)
                if offset is not None:
                    self._table = _Excerpt(offset, header.imports_size)
            elif head.startswith(ELF64_LITTLE):
                offset, _, rows = _PROGRAM_TABLE.unpack_from(head)
                self._program_table = _Excerpt(offset, rows * _PROGRAM_ROW.size)

    def __call__(self, buffer: bytes, start: int, end: int, base: int) -> None:
        if self._program_table:
            # The program table is usually at the start, but patchelf may move it.
            self._program_table.fill(buffer, base)
            if self._program_table.complete:
                self._locate_dynamic(self._program_table.data)
                self._program_table = None
        self._table.fill(buffer, base)

        # Searching for a fixed needle is many times faster than searching for the pattern.
        at = buffer.find(self._needle, start, end)
        while at >= 0 and len(self._names) < _MAX_NAMES:
            window_end = at + 2 * _LONGEST_STEM
            for match in self._pattern.finditer(buffer, max(0, at - _LONGEST_STEM), window_end):
                self._names[base + match.start()] = match[0][:-1].decode()
            at = buffer.find(self._needle, at + _LONGEST_STEM, end)

    def links(self) -> tuple[str, ...]:
        """Return the linked CUDA libraries, or every one named if the table was never seen."""
        if self._program_table or not self._table.complete:
            return tuple(sorted(set(self._names.values())))
        table = self._table.data
        addresses = []
        if self._is_pe:
            addresses = [name for name, _ in imported_libraries(table)]
        elif strings := dynamic_values(table, DT_STRTAB):
            addresses = [strings[0] + name for name in dynamic_values(table, DT_NEEDED)]
        offsets = [offset_of(address, self._segments) for address in addresses]
        return tuple(sorted({self._names[offset] for offset in offsets if offset in self._names}))

    def _locate_dynamic(self, program_table: bytes) -> None:
        rows = whole_rows(program_table, _PROGRAM_ROW.size)
        for kind, offset, address, size in _PROGRAM_ROW.iter_unpack(rows):
            if kind == _PT_LOAD:
                self._segments.append(Segment(address, size, offset))
            elif kind == _PT_DYNAMIC:
                self._table = _Excerpt(offset, size)
