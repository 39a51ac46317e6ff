"""Hooks pip. This is the only package that touches pip's internals, as pip has no plugins.

It runs in pip's own Python, from 3.8 on, where gpu-arch need not be installed. So it imports only
the standard library, pip and itself, and `loader.py` loads it under another name. It describes
pip's candidates to the helper process, which decides what to drop.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

from .messages import step_aside

#: The attribute of a hooked module that holds the start of the commands that we suggest.
INSTALLER = "_gpu_arch_hooked"


class ToolLocation(NamedTuple):
    """The gpu-arch installation that a hook belongs to."""

    python: str
    #: The folders from which that Python imports gpu-arch (the first) and its dependencies.
    folders: Sequence[str]

    def path(self, *parts: str) -> str:
        return os.path.join(self.folders[0], *parts)

    def prepare_runner(
        self, pip_script: str | None, installer: Sequence[str], is_named: bool = True
    ) -> str:
        """Return the script that runs a hooked pip, and put its arguments in a variable.

        With no `pip_script`, it runs its interpreter's own pip. `is_named` says that the commands
        which we suggest must name that interpreter.
        """
        os.environ["_GPU_ARCH_RUNNER"] = json.dumps([pip_script, list(installer), is_named, self])
        return self.path("pip_gpu_arch", "hook", "runner.py")


def patch(module: ModuleType, *_: object) -> None:
    """Tell the user of a retired start-up file, which calls this, to run `setup`."""
    from .loader import warn_at_each_command

    # Such a file may be lending gpu-arch's dependencies to the whole process.
    for finder in sys.meta_path:
        if type(finder).__name__ == "_PipFinder":
            vars(finder)["_folders"] = {}
    warn_at_each_command(
        module,
        "nothing is filtered, because this hook is from an older gpu-arch; "
        "activate this environment and run `gpu-arch setup`",
    )


def attach(module: ModuleType, installer: Sequence[str], tool: ToolLocation) -> None:
    """Hook a pip module that the start-up file names. A later call only changes `installer`."""
    already_hooked = hasattr(module, INSTALLER)
    setattr(module, INSTALLER, installer)
    if already_hooked:
        return
    try:
        if module.__name__ == "pip._internal.cli.req_command":
            from .command import patch_commands

            patch_commands(module, tool, lambda: getattr(module, INSTALLER))
        else:
            _follow_to_other_interpreter(module, tool)
    except Exception as error:
        step_aside(error)


def _follow_to_other_interpreter(module: ModuleType, tool: ToolLocation) -> None:
    """Hook the second pip that `pip --python` starts in another interpreter."""
    original = getattr(module, "get_runnable_pip", None)
    if original is None:
        return

    def get_runnable_pip() -> str:
        return tool.prepare_runner(original(), getattr(module, INSTALLER))

    vars(module)["get_runnable_pip"] = get_runnable_pip
