"""Where the gpu-arch is that a hook works for."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_RUNNER_ORDERS = "_GPU_ARCH_RUNNER"


class Tool(NamedTuple):
    python: str
    #: Where that Python finds gpu-arch, which is in the first, and what it depends on.
    folders: Sequence[str]

    def path(self, *parts: str) -> str:
        return os.path.join(self.folders[0], *parts)

    def prepare_runner(
        self, pip_script: str | None, installer: Sequence[str], is_named: bool = True
    ) -> str:
        """The script that runs pip, hooked, in another interpreter.

        With no `pip_script` it is that interpreter's own pip. `is_named` says that the commands
        which we suggest must name the interpreter.
        """
        os.environ[_RUNNER_ORDERS] = json.dumps([pip_script, list(installer), is_named, self])
        return self.path("pip_gpu_arch", "hook", "runner.py")


def tool_of_earlier_hook(finders: Iterable[object]) -> Tool:
    """The hooks of 0.1 name no Python. They ran only in those that can run the helper too.

    Some would lend our dependencies to the whole process, which this stops.
    """
    ours = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    lent: list[str] = []
    for finder in finders:
        if type(finder).__name__ == "_PipFinder" and hasattr(finder, "_folders"):
            lent += vars(finder)["_folders"].values()
            vars(finder)["_folders"] = {}
    return Tool(sys.executable, list(dict.fromkeys([ours, *(lent or filter(None, sys.path))])))
