"""Prints messages and commands, so that no name from a package can control the terminal."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterable

#: Tells the user one thing.
Say = Callable[[str], None]


def printable(text: str) -> str:
    """Spell out control characters and direction overrides, which leaves one line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(message: str) -> None:
    """Write to standard error, which leaves a host's JSON on standard output clean."""
    first, *rest = map(printable, message.split("\n"))
    text = "".join([f"gpu-arch: {first}\n", *(f"  {line}\n" for line in rest)])
    with contextlib.suppress(OSError, ValueError, AttributeError):  # a closed or full stream
        encoding = sys.stderr.encoding or "ascii"
        data = text.encode(encoding, "backslashreplace")
        file = getattr(getattr(sys.stderr, "buffer", None), "raw", None)
        if file is None:
            sys.stderr.write(data.decode(encoding))
            sys.stderr.flush()
            return
        # Go round the buffer. Text that a full stream left in it would fail again when Python
        # exits, and turn the host's exit code into 120.
        sys.stderr.flush()
        file.write(data.replace(b"\n", os.linesep.encode()))


def show(*lines: str) -> None:
    """Print lines to standard output, with control characters spelled out."""
    for line in lines:
        print(printable(line), flush=True)


def once(tell: Say = say) -> Say:
    """Wrap a `Say` so that it prints each message once."""
    said: set[str] = set()

    def say_once(message: str) -> None:
        if message not in said:
            said.add(message)
            tell(message)

    return say_once


def command_line(words: Iterable[str], windows: bool = os.name == "nt") -> str:
    """Quote a command for a POSIX shell, or for both cmd and PowerShell."""
    if not windows:
        import shlex

        return shlex.join(map(printable, words))
    # No quoting of these is safe in both Windows shells, and no package name or version has them.
    safe = (re.sub(r'["%$`]', "_", printable(word)) for word in words)
    line = " ".join(word if re.fullmatch(r"[\w.:/\\+=-]+", word) else f'"{word}"' for word in safe)
    # PowerShell takes a quoted path for a string unless `&` comes first, which cmd refuses. Only
    # cmd sets PROMPT.
    if line.startswith('"') and "PROMPT" not in os.environ:
        return f"& {line}"
    return line
