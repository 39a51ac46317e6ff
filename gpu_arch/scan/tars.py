"""The tar container, read strictly forwards."""

from __future__ import annotations

import tarfile
from collections.abc import Iterator
from typing import IO, cast

from gpu_arch.errors import DamagedError
from gpu_arch.scan.limits import Budget
from gpu_arch.scan.stream import Stream


class _ForwardFile:
    """Enough of a file for `tarfile`, whose own stream mode copies its buffer for each header."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.last_read = b""

    def read(self, size: int) -> bytes:
        self.last_read = self._stream.read(size)
        return self.last_read

    def seek(self, position: int) -> None:
        self._stream.skip(position - self._stream.position)

    def tell(self) -> int:
        return self._stream.position


def tar_members(chunks: Iterator[bytes], budget: Budget) -> Iterator[tuple[str, int, Stream]]:
    """Name, size and contents of each regular file. A stream is valid until the next."""
    stream = Stream(chunks)
    file = _ForwardFile(stream)
    try:
        archive = tarfile.TarFile(fileobj=cast("IO[bytes]", file))
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            budget.members.spend()
            if member.isreg() and member.size > 0:
                yield member.name.removeprefix("./"), member.size, Stream(stream.take(member.size))
    except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
        raise DamagedError(f"its tar archive is corrupt ({error})") from None
    if file.last_read.strip(b"\0"):  # `tarfile` takes a corrupt header for the end
        raise DamagedError("its tar archive is corrupt")
    stream.drain()
