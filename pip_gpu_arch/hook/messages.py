"""Prints the hook's messages. Nothing here raises."""

from __future__ import annotations

import contextlib
import json
import os
import sys

#: A file to which our messages are added, for a program that hides what its pip prints.
NOTES_VARIABLE = "_GPU_ARCH_NOTES"
#: The messages of these errors name code. Any other may quote data, such as a URL's password.
_ERRORS_IN_CODE = (AttributeError, ImportError, NameError, TypeError)


class HelperError(Exception):
    """The other process has failed, or is gone. The message is safe to print."""


def say(message: str) -> None:
    """Write to standard error. The helper has made the message's lines printable."""
    text = "gpu-arch: " + message.replace("\n", "\n  ") + "\n"
    with contextlib.suppress(OSError, ValueError, AttributeError):  # a closed or full stream
        encoding = sys.stderr.encoding or "ascii"
        data = text.encode(encoding, "backslashreplace")
        sys.stderr.flush()
        # Text that a full stream left in the buffer would turn pip's exit code into 120.
        unbuffered = getattr(getattr(sys.stderr, "buffer", None), "raw", None)
        if unbuffered:
            unbuffered.write(data.replace(b"\n", os.linesep.encode()))
        else:
            print(data.decode(encoding), end="", file=sys.stderr, flush=True)


def tell(message: str) -> None:
    """Print a message, and also leave it for a program that hides its pip's output."""
    say(message)
    if NOTES_VARIABLE in os.environ:
        with contextlib.suppress(OSError), open(os.environ[NOTES_VARIABLE], "a") as file:
            file.write(json.dumps(message) + "\n")


def describe(error: BaseException) -> str:
    if isinstance(error, HelperError):
        return str(error)
    kind = type(error).__name__
    return f"{kind}: {error}" if isinstance(error, _ERRORS_IN_CODE) else kind


def step_aside(error: Exception) -> None:
    """Warn that pip goes on unfiltered."""
    tell(f"warning: nothing is filtered, because of this error: {describe(error)}")
