"""Where the gpu-arch is that a hook works for."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import NamedTuple

_RUNNER_ORDERS = "_GPU_ARCH_RUNNER"


class Tool(NamedTuple):
    python: str
    #: Where that Python finds gpu-arch, which is in the first, and what it depends on.
    folders: Sequence[str]

    def path(self, *parts: str) -> str:
        return os.path.join(self.folders[0], *parts)

    def is_foreign_to_root(self) -> bool:
        """Return whether root runs another user's gpu-arch, and so must leave no file in it."""
        return os.name != "nt" and os.geteuid() == 0 and os.stat(self.folders[0]).st_uid != 0

    def prepare_runner(
        self, pip_script: str | None, installer: Sequence[str], is_named: bool = True
    ) -> str:
        """The script that runs pip, hooked, in another interpreter.

        With no `pip_script` it is that interpreter's own pip. `is_named` says that the commands
        which we suggest must name the interpreter.
        """
        os.environ[_RUNNER_ORDERS] = json.dumps([pip_script, list(installer), is_named, self])
        return self.path("pip_gpu_arch", "hook", "runner.py")
