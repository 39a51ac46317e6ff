"""Text for the user. Names from packages and users stay text."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable

#: Tells the user one thing.
Say = Callable[[str], None]


def printable(text: str) -> str:
    """One line, with control characters and direction overrides spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(message: str) -> None:
    """Write to standard error, which leaves a host's JSON on standard output clean."""
    first, *rest = map(printable, message.split("\n"))
    text = "".join([f"gpu-arch: {first}\n", *(f"  {line}\n" for line in rest)])
    try:
        encoding = sys.stderr.encoding or "ascii"
        sys.stderr.write(text.encode(encoding, "backslashreplace").decode(encoding))
        sys.stderr.flush()
    except (OSError, ValueError, AttributeError):
        pass  # a closed stream must not fail an install


def once(tell: Say = say) -> Say:
    """A `Say` that does not repeat itself."""
    said: set[str] = set()

    def say_once(message: str) -> None:
        if message not in said:
            said.add(message)
            tell(message)

    return say_once


def command_line(words: Iterable[str], windows: bool = os.name == "nt") -> str:
    """A command that can be pasted into a POSIX shell, or into cmd and PowerShell."""
    if not windows:
        import shlex

        return shlex.join(map(printable, words))
    # No quoting of these is safe in both Windows shells, and no package name or version has them.
    safe = (re.sub(r'["%$`]', "_", printable(word)) for word in words)
    return " ".join(word if re.fullmatch(r"[\w.:/\\+=-]+", word) else f'"{word}"' for word in safe)
