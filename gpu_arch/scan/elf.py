"""Read the sections and dynamic tables of a 64-bit, little-endian ELF file."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress, count
from operator import not_
from typing import NamedTuple

from gpu_arch.base.source import LocalFile
from gpu_arch.errors import DamagedError
from gpu_arch.scan import headers
from gpu_arch.scan.tables import Symbol, Tables, string_at, whole_rows

DT_NEEDED, DT_STRTAB = 1, 5
_DT_NULL, _DT_RPATH, _DT_RUNPATH = 0, 15, 29
_DYNAMIC_ROW = struct.Struct("<QQ")
_SECTION = struct.Struct("<II16xQQ24x")  # name, type, offset, size
_NO_BITS = 8
_SYMBOL_SIZE = 24
_GLOBAL = 1
_VERSION_NEED = struct.Struct("<4xIII")  # library, first version, next library
_VERSION_NEEDED = struct.Struct("<6xHII")  # index, name, next version
_VERSION_DEFINED = struct.Struct("<4xH6xII")  # index, its names, next version
_VERSION_INDEX = 0x7FFF
_UNVERSIONED = 1
_LONGEST_PATH_LIST = 1 << 13


def dynamic_values(table: bytes, wanted: int) -> list[int]:
    """Return a tag's values in a dynamic table. Those of `DT_NEEDED` are offsets in `.dynstr`."""
    values = []
    for tag, value in _DYNAMIC_ROW.iter_unpack(whole_rows(table, _DYNAMIC_ROW.size)):
        if tag == _DT_NULL:
            break
        if tag == wanted:
            values.append(value)
    return values


class _SymbolTable(NamedTuple):
    """The dynamic symbols by column, so that they can be filtered without a Python loop."""

    #: Offsets into `.dynstr`.
    names: Sequence[int]
    #: The binding, in the upper four bits.
    kinds: Sequence[int]
    #: 0 for a symbol that is undefined.
    sections: Sequence[int]
    versions: Sequence[int]


class ElfTables(Tables):
    """The tables of an ELF library. A file without a section table appears to have none."""

    def __init__(self, file: LocalFile, head: bytes) -> None:
        super().__init__(file)
        header = headers.ElfHeader.parse(head)
        self.machine = header.machine
        #: The start and end of each section in the file.
        self.sections = self._read_sections(header)
        self.has_kernels = b".nv_fatbin" in self.sections
        self._constants = self.sections.get(b".rodata", (0, 0))
        dynamic = self._section(b".dynamic")
        self.needed = tuple(map(self._text, dynamic_values(dynamic, DT_NEEDED)))
        self.rpath = self._folders(dynamic, _DT_RPATH)
        self.runpath = self._folders(dynamic, _DT_RUNPATH)

    @cached_property
    def imports(self) -> tuple[Symbol, ...]:
        strings, versions = self._section(b".dynstr"), self._needed_versions()
        symbols = self._symbols
        imports = []
        for row in compress(count(), map(not_, symbols.sections)):
            if symbols.kinds[row] >> 4 == _GLOBAL:
                version, library = versions.get(symbols.versions[row] & _VERSION_INDEX, ("", ""))
                imports.append(Symbol(string_at(strings, symbols.names[row]), version, library))
        return tuple(imports)

    def exports(self, symbol: Symbol) -> bool:
        name = symbol.name.encode()
        if not symbol.version:
            return name in self._exported_set
        # A definition that has no version satisfies a reference to any.
        return not self._versioned.isdisjoint([(name, symbol.version), (name, "")])

    @cached_property
    def _exported(self) -> list[bytes]:
        """The exported names. They are not decoded, since torch has 70,000."""
        strings = self._section(b".dynstr")
        offsets = compress(self._symbols.names, self._symbols.sections)
        return [strings[offset : strings.find(0, offset)] for offset in offsets]

    @cached_property
    def _exported_set(self) -> frozenset[bytes]:
        return frozenset(self._exported)

    @cached_property
    def _versioned(self) -> frozenset[tuple[bytes, str]]:
        defined = self._defined_versions()
        indexes = compress(self._symbols.versions, self._symbols.sections)
        versions = (defined.get(index & _VERSION_INDEX, "") for index in indexes)
        return frozenset(zip(self._exported, versions, strict=True))

    @cached_property
    def _symbols(self) -> _SymbolTable:
        table = whole_rows(self._section(b".dynsym"), _SYMBOL_SIZE)
        size = 2 * len(table) // _SYMBOL_SIZE
        versions = self._section(b".gnu.version").ljust(size, b"\0")[:size]
        return _SymbolTable(
            names=array("I", table)[:: _SYMBOL_SIZE // 4],
            kinds=table[4::_SYMBOL_SIZE],
            sections=array("H", table)[3 :: _SYMBOL_SIZE // 2],
            versions=array("H", versions),
        )

    def _needed_versions(self) -> dict[int, tuple[str, str]]:
        """Map each needed version's index to its name and the library that must define it."""
        table = self._section(b".gnu.version_r")
        versions = {}
        for at, (library, first, _) in _chain(table, 0, _VERSION_NEED):
            for _, (index, name, _) in _chain(table, at + first, _VERSION_NEEDED):
                versions[index] = (self._text(name), self._text(library))
        return versions

    def _defined_versions(self) -> dict[int, str]:
        table = self._section(b".gnu.version_d")
        versions = {}
        for at, (index, names, _) in _chain(table, 0, _VERSION_DEFINED):
            if index > _UNVERSIONED:
                name = table[at + names : at + names + 4]
                versions[index] = self._text(int.from_bytes(name, "little"))
        return versions

    def _section(self, name: bytes) -> bytes:
        return self._read(*self.sections.get(name, (0, 0)))

    def _folders(self, dynamic: bytes, tag: int) -> tuple[str, ...]:
        path_list = ":".join(map(self._text, dynamic_values(dynamic, tag)))
        return tuple(filter(None, path_list.split(":")))

    def _text(self, offset: int) -> str:
        """Read one string from `.dynstr` without reading the whole section."""
        start, end = self.sections.get(b".dynstr", (0, 0))
        return string_at(
            self._read(start + offset, min(start + offset + _LONGEST_PATH_LIST, end)), 0
        )

    def _read_sections(self, header: headers.ElfHeader) -> dict[bytes, tuple[int, int]]:
        if header.section_size != _SECTION.size or header.names_section >= header.section_count:
            return {}
        table_end = header.section_table + header.section_count * _SECTION.size
        rows = list(_SECTION.iter_unpack(self._read(header.section_table, table_end)))
        *_, start, size = rows[header.names_section]
        names = self._read(start, start + size)
        sections = {}
        for name, kind, start, size in rows:
            if kind == _NO_BITS:
                continue
            if start + size > self.file.size:
                raise DamagedError("it is truncated")
            sections[names[name : name + 32].partition(b"\0")[0]] = (start, start + size)
        return sections


def _chain(table: bytes, at: int, row: struct.Struct) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield the offset and fields of linked rows, whose last field is the distance to the next."""
    while at + row.size <= len(table):
        fields = row.unpack_from(table, at)
        yield at, fields
        if not fields[-1]:
            return
        at += fields[-1]
