"""Read zip archives as streams.

`zipfile` holds the whole directory in memory, reads a remote file in small pieces, and cannot
use a faster inflater.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpu_arch.base.source import Source
from gpu_arch.errors import DamagedError
from gpu_arch.scan.inflate import checked, inflate
from gpu_arch.scan.stream import Budget, Stream, stream_of

ZIP_MAGIC = b"PK"
_END = struct.Struct("<4s6xHIIH")
_END64_LOCATOR = struct.Struct("<4s4xQ4x")
_END64 = struct.Struct("<4s28xQQQ")
_ENTRY = struct.Struct("<4s4xHH4xIIIHHH8xI")
_LOCAL = struct.Struct("<4s22xHH")
_IN_ZIP64 = 0xFFFFFFFF
_STORED, _DEFLATED = 0, 8
_ENCRYPTED = 1
_MAX_EXTRA = 0xFFFF
_NEARBY = 1 << 18
_RUN = 1 << 24


class ZipMember(NamedTuple):
    offset: int
    name: str
    compressed: int
    size: int
    method: int
    crc: int


def members(source: Source, budget: Budget) -> Iterator[ZipMember]:
    count, size, start = _find_directory(source)
    budget.members.spend(count)
    directory = stream_of(source, start, min(start + size, source.size))
    # Some writers let the count wrap round, so the directory's size ends the loop.
    while directory.position < start + size:
        count -= 1
        if count < 0:
            budget.members.spend()
        magic, flags, method, crc, compressed, inflated, name_size, extra_size, comment, offset = (
            _ENTRY.unpack(directory.read(_ENTRY.size))
        )
        if magic != b"PK\1\2" or flags & _ENCRYPTED:
            raise DamagedError("its zip directory is corrupt, or it is encrypted")
        rest = directory.read(name_size + extra_size + comment)
        if _IN_ZIP64 in (inflated, compressed, offset):
            extra = rest[name_size : name_size + extra_size]
            inflated, compressed, offset = _widen(extra, [inflated, compressed, offset])
        name = rest[:name_size].decode("utf-8", "replace")
        yield ZipMember(offset, name, compressed, inflated, method, crc)
    if count > 0:
        raise DamagedError("its zip directory is incomplete")


def _find_directory(source: Source) -> tuple[int, ...]:
    for length in (1 << 10, _MAX_EXTRA + _END.size + _END64_LOCATOR.size):
        tail = b"".join(source.chunks(max(0, source.size - length), source.size))
        at = tail.rfind(b"PK\5\6", 0, max(0, len(tail) - _END.size + 4))
        if at >= _END64_LOCATOR.size or (at >= 0 and len(tail) == source.size):
            break
    else:
        raise DamagedError("it is truncated: its zip directory is missing")
    locator = tail[max(0, at - _END64_LOCATOR.size) : at]
    if len(locator) < _END64_LOCATOR.size or not locator.startswith(b"PK\6\7"):
        return _END.unpack_from(tail, at)[1:4]
    start = min(_END64_LOCATOR.unpack(locator)[1], source.size)
    record = stream_of(source, start, min(start + _END64.size, source.size)).read(_END64.size)
    if not record.startswith(b"PK\6\6"):
        raise DamagedError("its zip64 directory is corrupt")
    return _END64.unpack(record)[1:]


def _widen(extra: bytes, fields: list[int]) -> list[int]:
    """Replace the fields that overflowed with their values in the zip64 extra field."""
    try:
        at = 0
        while (header := struct.unpack_from("<HH", extra, at))[0] != 1:
            at += 4 + header[1]
        wide = iter(struct.unpack_from(f"<{fields.count(_IN_ZIP64)}Q", extra, at + 4))
    except struct.error:
        raise DamagedError("its zip64 directory is corrupt") from None
    return [next(wide) if field == _IN_ZIP64 else field for field in fields]


def runs(chosen: Iterable[ZipMember]) -> list[list[ZipMember]]:
    """Group neighbouring members so that they share one request. Put the largest group first."""
    found: list[list[ZipMember]] = []
    end = 0
    for member in sorted(chosen):
        if member.offset < end:
            raise DamagedError("its members overlap")
        nearby = found and member.offset - end < _NEARBY
        end = member.offset + _LOCAL.size + member.compressed
        if nearby and end - found[-1][0].offset < _RUN:
            found[-1].append(member)
        else:
            found.append([member])
    return sorted(found, key=lambda run: -sum(member.size for member in run))


def open_run(
    source: Source, run: list[ZipMember], budget: Budget
) -> Iterator[tuple[ZipMember, Stream]]:
    """Yield each member of a run with its contents. A stream is valid only until the next."""
    last = run[-1]
    end = min(source.size, last.offset + _LOCAL.size + last.compressed)
    archive = Stream(_with_slack(source, min(run[0].offset, end), end), run[0].offset)
    for member in run:
        archive.skip(member.offset - archive.position)
        magic, name_size, extra_size = _LOCAL.unpack(archive.read(_LOCAL.size))
        name = archive.read(name_size).decode("utf-8", "replace")
        if magic != b"PK\3\4" or name != member.name:
            raise DamagedError(f"{member.name}: its zip header is corrupt")
        if member.method not in (_STORED, _DEFLATED):
            raise DamagedError(f"{member.name}: compression method {member.method} is not deflate")
        archive.skip(extra_size)
        chunks = archive.take(member.compressed)
        if member.method == _DEFLATED:
            chunks = inflate(chunks, budget.inflated)
        yield member, Stream(checked(chunks, member.size, member.crc))


def _with_slack(source: Source, start: int, end: int) -> Iterator[bytes]:
    """Yield a range and a margin after it, since the directory omits the size of local headers."""
    usual = min(source.size, end + (1 << 10))
    yield from source.chunks(start, usual)
    yield from source.chunks(usual, min(source.size, end + 2 * _MAX_EXTRA))
