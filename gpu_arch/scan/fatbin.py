"""Parse fatbins, the containers of CUDA code. Entry headers are read and payloads skipped."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gpu_arch.errors import DamagedError
from gpu_arch.model import Capability, Target
from gpu_arch.model.targets import FatbinEntry, Packing, UnknownEntry
from gpu_arch.model.versions import CudaVersion, PtxIsa
from gpu_arch.scan.inflate import start_of_zstd
from gpu_arch.scan.stream import Allowance, Observer, Stream

MAGIC = bytes.fromhex("50ed55ba01001000")
_HEADER = struct.Struct("<8sQ")
_ENTRY = struct.Struct("<HHIQ8xHHI8xQ")
_PTX, _MACHINE_CODE, _LTO_IR, _CONCATENATED = 1, 2, 8, 256
_ENTRY_VERSION = 0x0101
_FLAG_ZSTD, _FLAG_A, _FLAG_F = 0x8000, 0x100000, 0x200000
_SUFFIXES = {0: "", _FLAG_A: "a", _FLAG_F: "f", _FLAG_A | _FLAG_F: "a"}
_MAX_ENTRY_HEADER = 1 << 20
_MAX_SIZE = 1 << 40
_ARCHITECTURES = range(10, 10_000)

# A concatenated entry's header continues with the number and size of its inner headers. Each
# inner header has 64 bytes, followed by options that an (offset, size) pair points to.
_PLAIN_HEADER_SIZE = 64
_PAIR = struct.Struct("<II")
_OPTIONS_POINTER = 20
# A cubin notes its toolkit after its symbols, and PTX in its first lines.
_TOOLKIT = re.compile(rb"Cuda compilation tools, release ([1-9]\d)\.(\d\d?),")
_TOOLKIT_WITHIN = 1 << 19


class _EntryHeader(NamedTuple):
    kind: int
    version: int
    size: int
    payload: int
    minor: int
    major: int
    architecture: int
    flags: int

    @classmethod
    def parse(cls, data: bytes, offset: int = 0) -> _EntryHeader:
        return cls._make(_ENTRY.unpack_from(data, offset))

    @property
    def plausible(self) -> bool:
        # Random bytes could look like a large kind, so those must also have the usual version.
        has_kind = 0 < self.kind <= 0xFF or (self.kind > 0 and self.version == _ENTRY_VERSION)
        return has_kind and _ENTRY.size <= self.size < _MAX_ENTRY_HEADER


class Fatbin(NamedTuple):
    """A fatbin's loadable entries in file order, which excludes LTO IR, and its size."""

    entries: tuple[FatbinEntry | UnknownEntry, ...]
    size: int

    @property
    def targets(self) -> tuple[Target, ...]:
        return tuple(entry.target for entry in self.entries if isinstance(entry, FatbinEntry))


class _ToolkitSearch:
    """A search of a binary's first concatenated entry for the toolkit that wrote it."""

    def __init__(self) -> None:
        self._searched = False
        self.toolkit: CudaVersion | None = None

    def look_at(self, stream: Stream, header: _EntryHeader) -> None:
        if self._searched:
            return
        self._searched = True
        payload = stream.peek(min(header.payload, _TOOLKIT_WITHIN))
        if header.flags & _FLAG_ZSTD:
            payload = start_of_zstd(payload, _TOOLKIT_WITHIN)
        if match := _TOOLKIT.search(payload):
            self.toolkit = CudaVersion(int(match[1]), int(match[2]))


def read_fatbins(
    stream: Stream, entries: Allowance, host_code: Observer | None = None
) -> Iterator[Fatbin]:
    """Yield every fatbin in a stream, in any section. Show `host_code` the bytes between them."""
    search = _ToolkitSearch()
    # The search is fastest for a needle that does not end in a zero, the commonest byte.
    while stream.find(MAGIC[:4], host_code):
        head = stream.peek(_HEADER.size + _ENTRY.size)
        if _starts_fatbin(head):
            stream.skip(_HEADER.size)
            size = _HEADER.unpack_from(head)[1]
            yield Fatbin(tuple(_read_entries(stream, size, entries, search)), size)
        else:
            entries.spend()
            stream.skip(4)


def _starts_fatbin(head: bytes) -> bool:
    """Tell a fatbin from the same eight bytes in code that handles fatbins."""
    if not head.startswith(MAGIC):
        return False
    if len(head) < _HEADER.size + _ENTRY.size:
        if head[len(MAGIC) :].strip(b"\0"):
            raise DamagedError("it ends inside a fatbin")
        return False
    size = _HEADER.unpack_from(head)[1]
    first = _EntryHeader.parse(head, _HEADER.size)
    return size < _MAX_SIZE and first.plausible and first.payload < _MAX_SIZE


def _read_entries(
    stream: Stream, left: int, entries: Allowance, search: _ToolkitSearch
) -> Iterator[FatbinEntry | UnknownEntry]:
    while True:
        entries.spend()
        start = stream.read(_ENTRY.size)
        header = _EntryHeader.parse(start)
        left -= header.size + header.payload
        is_code = header.kind in (_PTX, _MACHINE_CODE)
        has_bad_architecture = is_code and header.architecture not in _ARCHITECTURES
        if left < 0 or not header.plausible or has_bad_architecture:
            raise DamagedError(f"a fatbin is corrupt near byte {stream.position:,}")

        if header.kind == _CONCATENATED:
            inner_headers = _inner_headers(start + stream.read(header.size - _ENTRY.size))
            entries.spend(len(inner_headers))
            search.look_at(stream, header)
            stream.skip(header.payload)
            # An unreadable layout may be a newer format, so it is not treated as damage.
            for inner in inner_headers or [header]:
                if inner.kind != _LTO_IR:
                    yield _entry_of(inner, Packing.CONCATENATED, search.toolkit)
        else:
            stream.skip(header.size + header.payload - _ENTRY.size)
            if header.kind != _LTO_IR:
                packing = Packing.ZSTD if header.flags & _FLAG_ZSTD else Packing.PLAIN
                yield _entry_of(header, packing)
        if not left:
            return


def _inner_headers(outer: bytes) -> list[_EntryHeader]:
    """Parse a concatenated entry's inner headers. Return none if they are inconsistent."""
    headers = []
    try:
        count, size = _PAIR.unpack_from(outer, _PLAIN_HEADER_SIZE)
        at = _PLAIN_HEADER_SIZE + _PAIR.size
        while at < min(len(outer), _PLAIN_HEADER_SIZE + size):
            headers.append(_EntryHeader.parse(outer, at))
            at += _inner_header_size(outer, at)
    except struct.error:
        return []
    if len(headers) != count or any(header.version != _ENTRY_VERSION for header in headers):
        return []
    return headers


def _inner_header_size(outer: bytes, start: int) -> int:
    """Compute an inner header's size from its parts. Its size field holds an offset instead."""
    options, _, _, name, name_size = struct.unpack_from("<5I", outer, start + _OPTIONS_POINTER)
    end = max(_PLAIN_HEADER_SIZE, name + name_size + 1)
    if options:
        offset, size = _PAIR.unpack_from(outer, start + options)
        end = max(end, options + _PAIR.size, offset + size + 1)
    return int(end + -end % 8)


def _entry_of(
    header: _EntryHeader, packing: Packing, toolkit: CudaVersion | None = None
) -> FatbinEntry | UnknownEntry:
    architecture = header.architecture if header.architecture in _ARCHITECTURES else 0
    if header.kind not in (_PTX, _MACHINE_CODE) or not architecture:
        return UnknownEntry(header.kind, architecture)
    suffix = _SUFFIXES[header.flags & (_FLAG_A | _FLAG_F)]
    isa = (header.major, header.minor) if header.kind == _PTX else None
    return FatbinEntry(target_of(architecture, suffix, isa), packing, toolkit)


@lru_cache(maxsize=1024)
def target_of(architecture: int, suffix: str, isa: tuple[int, int] | None) -> Target:
    """Return the target for nvcc's architecture number. It is PTX if it has an ISA version."""
    capability = Capability(*divmod(architecture, 10))
    return Target(capability, isa is not None, suffix, PtxIsa(*isa) if isa else None)
