"""The fatbin container. Entry headers say all that we need, so no payload is decompressed."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gpu_arch.errors import DamagedError
from gpu_arch.model import Capability, Target
from gpu_arch.model.versions import PtxIsa
from gpu_arch.scan.limits import Allowance
from gpu_arch.scan.stream import Observer, Stream

MAGIC = bytes.fromhex("50ed55ba01001000")
_HEADER = struct.Struct("<8sQ")
# kind, header size, payload size, minor, major, architecture, flags
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_PTX, _MACHINE_CODE = 1, 2
_FLAG_A, _FLAG_F = 0x100000, 0x200000
_MAX_KIND = 0xFF
_MAX_ENTRY_HEADER = 1 << 20
_MAX_SIZE = 1 << 40
_ARCHITECTURES = range(10, 10_000)


class Fatbin(NamedTuple):
    """The entries that a driver can load, in file order. LTO IR is not among them."""

    targets: tuple[Target, ...]
    size: int


def read_fatbins(
    stream: Stream, entries: Allowance, host_code: Observer | None = None
) -> Iterator[Fatbin]:
    """Every fatbin in a stream, in whatever section. `host_code` sees the bytes between them."""
    # The search is fastest for a needle that does not end in a zero, the commonest byte.
    while stream.find(MAGIC[:4], host_code):
        head = stream.peek(_HEADER.size + _ENTRY.size)
        if _starts_fatbin(head):
            stream.skip(_HEADER.size)
            size = _HEADER.unpack_from(head)[1]
            yield Fatbin(tuple(_read_entries(stream, size, entries)), size)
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
    kind, header, payload, *_ = _ENTRY.unpack_from(head, _HEADER.size)
    return bool(size < _MAX_SIZE and _is_entry(kind, header) and payload < _MAX_SIZE)


def _is_entry(kind: int, header: int) -> bool:
    return 0 < kind <= _MAX_KIND and _ENTRY.size <= header < _MAX_ENTRY_HEADER


def _read_entries(stream: Stream, left: int, entries: Allowance) -> Iterator[Target]:
    while True:
        entries.spend()
        kind, header, payload, minor, major, arch, flags = _ENTRY.unpack(stream.read(_ENTRY.size))
        left -= header + payload
        loadable = kind in (_PTX, _MACHINE_CODE)
        if left < 0 or not _is_entry(kind, header) or (loadable and arch not in _ARCHITECTURES):
            raise DamagedError(f"a fatbin is corrupt near byte {stream.position:,}")
        if loadable:
            suffix = "a" if flags & _FLAG_A else "f" if flags & _FLAG_F else ""
            yield target_of(arch, suffix, (major, minor) if kind == _PTX else None)
        stream.skip(header + payload - _ENTRY.size)
        if not left:
            return


@lru_cache(maxsize=1024)
def target_of(architecture: int, suffix: str, isa: tuple[int, int] | None) -> Target:
    """The target for nvcc's number of an architecture: PTX if it has an ISA version."""
    capability = Capability(*divmod(architecture, 10))
    return Target(capability, isa is not None, suffix, PtxIsa(*isa) if isa else None)
