"""Decompress deflate, zstd and bzip2 data in chunks of bounded size."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

from gpu_arch.base.source import CHUNK
from gpu_arch.errors import DamagedError
from gpu_arch.scan.stream import MAX_ZSTD_WINDOW_LOG, Allowance

# The first chunk is small, since most members are skipped after their first bytes.
_FIRST_CHUNK = 1 << 13

#: zstandard takes no limit on its output. This much input gives 32 MB at most.
_ZSTANDARD_STEP = 1024


def _zlib() -> Any:
    try:
        from isal import isal_zlib
    except ImportError:
        import zlib

        return zlib
    return isal_zlib


def checked(chunks: Iterator[bytes], size: int, crc: int) -> Iterator[bytes]:
    """Pass a zip member's chunks through, and verify its size and checksum."""
    crc32, seen = _zlib().crc32, 0
    for chunk in chunks:
        size -= len(chunk)
        if size < 0:
            break
        seen = crc32(chunk, seen)
        yield chunk
    if size or seen != crc:
        raise DamagedError("its checksum is wrong")


def inflate(chunks: Iterator[bytes], allowance: Allowance) -> Iterator[bytes]:
    zlib = _zlib()
    inflater, wanted = zlib.decompressobj(-15), _FIRST_CHUNK
    for data in chunks:
        while not inflater.eof:
            try:
                chunk = inflater.decompress(data, wanted)
            except zlib.error as error:
                raise DamagedError(f"its compressed data is corrupt ({error})") from None
            allowance.spend(len(chunk))
            yield chunk
            data = inflater.unconsumed_tail
            if not data and len(chunk) < wanted:
                break
            wanted = CHUNK


def _zstd() -> tuple[Callable[[], Any], type[Exception]]:
    """Return a factory of zstd decompressors, and the error that they raise."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        try:
            from backports import zstd
        except ImportError:
            zstandard = import_module("zstandard")
            return partial(_ZstandardAdapter, zstandard), zstandard.ZstdError
    options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: MAX_ZSTD_WINDOW_LOG}
    return partial(zstd.ZstdDecompressor, options=options), zstd.ZstdError


def start_of_zstd(data: bytes, size: int) -> bytes:
    """Decompress up to `size` bytes of a zstd frame. Return nothing if that fails."""
    try:
        new, corrupt = _zstd()
    except ImportError:
        # A bare fatbin must be readable with the standard library alone, for `dev.py gpu`.
        return b""
    try:
        return bytes(new().decompress(data, size))
    except corrupt:
        return b""


def unzstd(chunks: Iterator[bytes], allowance: Allowance) -> Iterator[bytes]:
    return _frames(chunks, allowance, *_zstd())


def unbzip2(chunks: Iterator[bytes], allowance: Allowance) -> Iterator[bytes]:
    import bz2

    return _frames(chunks, allowance, bz2.BZ2Decompressor, OSError)


def _frames(
    chunks: Iterator[bytes], allowance: Allowance, new: Callable[[], Any], corrupt: type[Exception]
) -> Iterator[bytes]:
    """Decompress frame after frame, since parallel compressors write several."""
    frame = new()
    for data in chunks:
        while data or not (frame.eof or frame.needs_input):
            if frame.eof:
                frame = new()
            try:
                chunk = frame.decompress(data, CHUNK)
            except corrupt as error:
                raise DamagedError(f"its compressed data is corrupt ({error})") from None
            allowance.spend(len(chunk))
            yield chunk
            data = frame.unused_data if frame.eof else b""
    if not frame.eof:
        raise DamagedError("it is truncated")


class _ZstandardAdapter:
    """The interface of `backports.zstd` over `zstandard`, for an older conda that has only that."""

    def __init__(self, zstandard: Any) -> None:
        window = 1 << MAX_ZSTD_WINDOW_LOG
        self._frame = zstandard.ZstdDecompressor(max_window_size=window).decompressobj()
        self._input = bytearray()
        self._output = bytearray()

    def decompress(self, data: bytes, size: int) -> bytes:
        self._input += data
        while self._input and len(self._output) < size and not self._frame.eof:
            self._output += self._frame.decompress(self._input[:_ZSTANDARD_STEP])
            del self._input[:_ZSTANDARD_STEP]
        chunk = bytes(self._output[:size])
        del self._output[:size]
        return chunk

    @property
    def eof(self) -> bool:
        return bool(self._frame.eof) and not self._output

    @property
    def needs_input(self) -> bool:
        return not self._input and not self._output

    @property
    def unused_data(self) -> bytes:
        return bytes(self._frame.unused_data + self._input)
