"""Decompressors that turn chunks into chunks of bounded size."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from gpu_arch.errors import DamagedError
from gpu_arch.scan.limits import MAX_ZSTD_WINDOW_LOG, Allowance
from gpu_arch.source import CHUNK

# Most members are given up after their first bytes.
_FIRST_CHUNK = 1 << 13


def _zlib() -> Any:
    try:
        from isal import isal_zlib
    except ImportError:
        import zlib

        return zlib
    return isal_zlib


def checked(chunks: Iterator[bytes], size: int, crc: int) -> Iterator[bytes]:
    """Pass a zip member through, and hold it to its size and checksum."""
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


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        try:
            from backports import zstd
        except ImportError:  # inside an older conda
            return import_module("gpu_arch.scan.zstandard_frames")
    return zstd


def _zstd_decompressor() -> Any:
    zstd = _zstd()
    options = {zstd.DecompressionParameter.window_log_max: MAX_ZSTD_WINDOW_LOG}
    return zstd.ZstdDecompressor(options=options)


def start_of_zstd(data: bytes, size: int) -> bytes:
    """Up to `size` bytes of what a frame holds, and none if it cannot be read."""
    try:
        zstd = _zstd()
    except ImportError:
        # A bare fatbin must be readable with the standard library alone, for `dev.py gpu`.
        return b""
    try:
        return bytes(_zstd_decompressor().decompress(data, size))
    except zstd.ZstdError:
        return b""


def unzstd(chunks: Iterator[bytes], allowance: Allowance) -> Iterator[bytes]:
    return _frames(chunks, allowance, _zstd_decompressor, _zstd().ZstdError)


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
