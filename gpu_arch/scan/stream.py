"""Read a file forwards in chunks, within limits that protect against hostile files."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from gpu_arch.base.source import Source
from gpu_arch.errors import DamagedError

#: A callback that gets (buffer, start, end, base) for the bytes that a search passes over, without
#: a copy. `base` is the position of the buffer in the stream.
Observer = Callable[[bytes, int, int, int], None]
_OVERLAP = 128

# Limits on what an untrusted file can make us do. Each is far above any real package.
MAX_INFLATED = 64 << 30
MAX_RATIO = 100
RATIO_APPLIES_ABOVE = 1 << 30
MAX_MEMBERS = 500_000
MAX_ENTRIES = 1_000_000
MAX_GROUPS = 100_000
MAX_METADATA = 4 << 20
MAX_ZSTD_WINDOW_LOG = 27


class Allowance:
    """A counter that raises DamagedError once it passes its limit."""

    def __init__(self, limit: int, unit: str) -> None:
        self._left = self._limit = limit
        self._unit = unit

    def spend(self, amount: int = 1) -> None:
        self._left -= amount
        if self._left < 0:
            raise DamagedError(f"it has over {self._limit:,} {self._unit}, as no real package does")

    def cancel(self) -> None:
        """Make the next `spend` fail, which stops the threads that share this allowance."""
        self._left = -1


class Budget:
    """The allowances for one file of `size` bytes."""

    def __init__(self, size: int) -> None:
        inflated = min(MAX_INFLATED, max(RATIO_APPLIES_ABOVE, MAX_RATIO * size))
        self.inflated = Allowance(inflated, "bytes when inflated")
        self.members = Allowance(MAX_MEMBERS, "members")
        self.entries = Allowance(MAX_ENTRIES, "fatbin entries")
        self.groups = Allowance(MAX_GROUPS, "different sets of targets")


class Stream:
    """A cursor that reads, skips and searches, holding about one chunk at a time.

    `restart` returns the chunks from a given position on. With it, a long skip reads nothing.
    """

    def __init__(
        self,
        chunks: Iterable[bytes],
        position: int = 0,
        restart: Callable[[int], Iterator[bytes]] | None = None,
    ) -> None:
        self._chunks = iter(chunks)
        self._restart = restart
        self._buffer = b""
        self._base = position
        self._at = 0

    @property
    def position(self) -> int:
        return self._base + self._at

    def _extend(self) -> bool:
        for chunk in self._chunks:
            if chunk:
                self._buffer = self._buffer[self._at :] + chunk
                self._base += self._at
                self._at = 0
                return True
        return False

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes, or fewer at the end, without advancing."""
        while len(self._buffer) - self._at < size and self._extend():
            pass
        return self._buffer[self._at : self._at + size]

    def read(self, size: int) -> bytes:
        """Read exactly `size` bytes of a header or a small text file."""
        if size > MAX_METADATA:
            raise DamagedError(f"it has a header or metadata file of over {MAX_METADATA:,} bytes")
        data = self.peek(size)
        self.skip(size)
        return data

    def skip(self, size: int) -> None:
        if size < 0:
            raise DamagedError("parts of it overlap")
        end = self.position + size
        if self._restart and end > self._base + len(self._buffer) + 1:
            # Start one byte early, so that a skip past the end is still noticed.
            self._chunks, self._buffer, self._base = self._restart(end - 1), b"", end - 1
        while end > self._base + len(self._buffer):
            self._at = len(self._buffer)
            if not self._extend():
                raise DamagedError("it is truncated")
        self._at = end - self._base

    def take(self, size: int) -> Iterator[bytes]:
        """Yield the next `size` bytes as chunks."""
        while size:
            if self._at == len(self._buffer) and not self._extend():
                raise DamagedError("it is truncated")
            piece = self._buffer[self._at : self._at + size]
            self._at += len(piece)
            size -= len(piece)
            yield piece

    def find(self, needle: bytes, observer: Observer | None = None) -> bool:
        """Advance to the next `needle`, or to the end. The observer's views overlap."""
        while True:
            index = self._buffer.find(needle, self._at)
            if observer:
                end = index if index >= 0 else len(self._buffer)
                observer(self._buffer, self._at, end, self._base)
            if index >= 0:
                self._at = index
                return True
            self._at = max(self._at, len(self._buffer) - _OVERLAP)
            if not self._extend():
                self._at = len(self._buffer)
                return False

    def drain(self) -> None:
        """Read to the end, so that the enclosing archives verify their checksums."""
        self._at = len(self._buffer)
        while self._extend():
            self._at = len(self._buffer)


def stream_of(source: Source, start: int = 0, end: int | None = None) -> Stream:
    return Stream(source.chunks(start, source.size if end is None else end), start)
