"""Read the imports and exports of a Windows DLL."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import cached_property

from gpu_arch.base.source import LocalFile
from gpu_arch.errors import DamagedError
from gpu_arch.scan.headers import Segment, offset_of
from gpu_arch.scan.tables import Symbol, Tables, string_at, whole_rows

_SECTION = struct.Struct("<8s4xIII16x")  # name, address, size, offset
_PE32_PLUS = b"\x0b\x02"
_IMPORT = struct.Struct("<I8xII")  # addresses of: its symbols, the DLL's name, their slots
_EXPORTS = struct.Struct("<24xI4xI4x")  # the number of names, and the address of their table
_HINT_SIZE = 2
_PAGE = 1 << 16


class PeHeader:
    """The header of a PE file. Raises `struct.error` if `head` is too short."""

    def __init__(self, head: bytes) -> None:
        (signature,) = struct.unpack_from("<I", head, 0x3C)
        self.machine, count, optional_size = struct.unpack_from("<HH12xH", head, signature + 4)
        optional = signature + 24
        self.is_64_bit = head.startswith(_PE32_PLUS, optional)
        directories = optional + (112 if self.is_64_bit else 96)
        self.exports, _, self.imports, self.imports_size = struct.unpack_from(
            "<IIII", head, directories
        )
        self.segments = []
        #: The start and end of each section in the file.
        self.sections = {}
        for row in range(count):
            at = optional + optional_size + row * _SECTION.size
            name, address, size, offset = _SECTION.unpack_from(head, at)
            self.segments.append(Segment(address, size, offset))
            self.sections[name.rstrip(b"\0")] = (offset, offset + size)


def imported_libraries(table: bytes) -> Iterator[tuple[int, int]]:
    """Yield the addresses of each imported DLL's name and of its list of symbols."""
    for symbols, name, slots in _IMPORT.iter_unpack(whole_rows(table, _IMPORT.size)):
        if not name:
            return
        yield name, symbols or slots


class PeTables(Tables):
    """The tables of a DLL. Names of DLLs are in lower case, since Windows ignores case."""

    def __init__(self, file: LocalFile, head: bytes) -> None:
        super().__init__(file)
        try:
            self._header = PeHeader(head)
        except struct.error:
            raise DamagedError("its PE header is truncated") from None
        self.machine = self._header.machine
        self.has_kernels = b".nv_fatb" in self._header.sections
        self._constants = self._header.sections.get(b".rdata", (0, 0))
        self._libraries: list[tuple[str, int]] = []
        self._window = (0, b"")
        if self._header.imports:
            table = self._bytes_at(self._header.imports, self._header.imports_size)
            for name, symbols in imported_libraries(table):
                self._libraries.append((self._text_at(name).lower(), symbols))
        self.needed = tuple(dict.fromkeys(name for name, _ in self._libraries))

    @cached_property
    def imports(self) -> tuple[Symbol, ...]:
        width = 8 if self._header.is_64_bit else 4
        imports = []
        for library, address in self._libraries:
            # The list is read before its names, which lie elsewhere.
            entries = []
            while entry := int.from_bytes(self._bytes_at(address, width), "little"):
                entries.append(entry)
                address += width
            for entry in entries:
                is_by_number = entry >> (8 * width - 1)
                if not is_by_number:
                    imports.append(Symbol(self._text_at(entry + _HINT_SIZE), "", library))
        return tuple(imports)

    def exports(self, symbol: Symbol) -> bool:
        return symbol.name in self._exported

    @cached_property
    def _exported(self) -> frozenset[str]:
        if not self._header.exports:
            return frozenset()
        count, names = _EXPORTS.unpack(self._bytes_at(self._header.exports, _EXPORTS.size))
        if not count:
            return frozenset()
        addresses = struct.unpack(f"<{count}I", self._bytes_at(names, 4 * count))
        return frozenset(map(self._text_at, addresses))

    def _text_at(self, address: int) -> str:
        return string_at(*self._window_at(address, _PAGE // 8))

    def _bytes_at(self, address: int, size: int) -> bytes:
        data, at = self._window_at(address, size)
        if at + size > len(data):
            raise DamagedError("it is truncated")
        return data[at : at + size]

    def _window_at(self, address: int, size: int) -> tuple[bytes, int]:
        """Return a block of the file and the offset of `address` in it. One block is cached."""
        start, data = self._window
        if not 0 <= address - start <= len(data) - size:
            offset = offset_of(address, self._header.segments)
            if offset is None:
                raise DamagedError("one of its tables lies outside it")
            end = min(offset + max(size, _PAGE), self.file.size)
            start, data = self._window = (address, self._read(offset, end))
        return data, address - start
