"""Starts the helper process when it is first needed, and ends it."""

from __future__ import annotations

import contextlib
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from .channel import Channel
from .speech import HelperError, say
from .tool import Tool

#: The seconds of silence after which it is given up, beside those that the settings allow it.
PATIENCE = 30.0
#: The tool's folders go between the standard library and whatever `site` adds.
_PROGRAM = (
    "import site, sys; sys.path += sys.argv[2:]; site.main(); "
    "from pip_gpu_arch.helper.serve import main; main(sys.argv[1])"
)


class Helper:
    """It ends by itself when its input does, so it outlives no pip, however that dies."""

    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        #: What the helper may ask of the hook.
        self.handlers: dict[str, Callable[..., Any]] = {"say": say}
        self._process: Any = None
        self._channel: Channel | None = None

    @property
    def channel(self) -> Channel:
        return self.start()

    def start(self) -> Channel:
        """Unless it runs already. It loads while pip goes on."""
        if self._channel:
            return self._channel
        # -I keeps the variables that are meant for pip's Python out of it.
        flags = ["-I", "-S", "-B"] if self.tool.is_foreign_to_root() else ["-I", "-S"]
        command = [self.tool.python, *flags, "-c", _PROGRAM, sys.prefix, *self.tool.folders]
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
            )
        except OSError as error:
            cause = f"cannot start {self.tool.python!a}: {error.strerror}; set gpu-arch up again"
            raise HelperError(cause) from None
        self._channel = Channel(self._process.stdout, self._process.stdin, self.handlers)
        self._channel.patience = PATIENCE
        return self._channel

    def allow(self, seconds: float) -> None:
        self.channel.patience = PATIENCE + seconds

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        if self._process:
            self._process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):  # as on a dead file server
                self._process.wait(1)
        self._process = self._channel = None
