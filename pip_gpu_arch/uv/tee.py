"""Keeps what a program writes to standard error, while the user sees it as always."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator

_ERRORS = 2
#: A daemon that a build has started may hold the other end for ever.
_LONGEST_WAIT = 2


@contextlib.contextmanager
def tee(recorded: bytearray) -> Iterator[int]:
    """Yield a descriptor whose output goes both to our standard error and into `recorded`."""
    ours, theirs = _ends()
    copier = threading.Thread(target=_copy, args=(ours, recorded), daemon=True)
    copier.start()
    try:
        yield theirs
    finally:
        os.close(theirs)
        copier.join(_LONGEST_WAIT)


def _ends() -> tuple[int, int]:
    """Open a pipe, or a pseudo-terminal if the user has a terminal, so uv keeps its colours."""
    if sys.platform != "win32" and os.isatty(_ERRORS):
        import fcntl
        import termios
        import tty

        with contextlib.suppress(OSError):  # a container may have none to give
            size = fcntl.ioctl(_ERRORS, termios.TIOCGWINSZ, bytes(8))
            ours, theirs = os.openpty()
            tty.setraw(theirs)
            fcntl.ioctl(theirs, termios.TIOCSWINSZ, size)
            return ours, theirs
    return os.pipe()


def _copy(source: int, recorded: bytearray) -> None:
    # A terminal ends with an error, where a pipe gives nothing.
    with contextlib.suppress(OSError), open(source, "rb", buffering=0) as file:
        while chunk := file.read(1 << 16):
            recorded += chunk
            # uv must not block because the user's stream is closed or full.
            with contextlib.suppress(OSError), open(_ERRORS, "wb", closefd=False) as errors:
                errors.write(chunk)
