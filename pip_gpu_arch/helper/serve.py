"""The helper's main loop. It lasts as long as the pipe from pip does."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from gpu_arch.errors import describe
from gpu_arch.terminal import printable
from pip_gpu_arch.hook.channel import JsonChannel
from pip_gpu_arch.hook.messages import HelperError


def main(prefix: str) -> None:
    """`prefix` is that of pip's environment."""
    # Whatever else is printed must stay out of the channel.
    outgoing = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    handlers: dict[str, Callable[..., Any]] = {}
    channel = JsonChannel(sys.stdin.buffer, outgoing, handlers, _describe, lambda: os._exit(0))
    try:
        from pip_gpu_arch.helper.session import Session

        Session(channel, handlers, prefix)
    except Exception as error:  # as in a gpu-arch that is half installed
        handlers.update(dict.fromkeys(("rules", "begin"), _raising(error)))
    while True:
        channel.receive()


def _describe(error: Exception) -> str:
    # The hook has already described an error of its own, which is now on its way back there.
    return printable(str(error) if isinstance(error, HelperError) else describe(error))


def _raising(error: Exception) -> Callable[..., Any]:
    def handler(*_arguments: Any) -> None:
        raise error

    return handler
