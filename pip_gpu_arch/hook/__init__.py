"""The hook: the only package that touches pip's internals. pip has no plugin interface.

It runs in pip's own Python, from 3.8 on, where gpu-arch need not be installed. So it imports only
the standard library, pip and itself, and `loader.py` loads it under another name. It describes
what pip has found to the helper process, and does as that says.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import ModuleType

from .speech import step_aside
from .tool import Tool

#: The attribute of a hooked module that holds the start of the commands that we suggest.
INSTALLER = "_gpu_arch_hooked"
_COMMAND_MODULE = "pip._internal.cli.req_command"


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


def attach(module: ModuleType, installer: Sequence[str], tool: Tool) -> None:
    """Hook a pip module that the start-up file names. A later call only changes `installer`."""
    already_hooked = hasattr(module, INSTALLER)
    setattr(module, INSTALLER, installer)
    if already_hooked:
        return
    try:
        if module.__name__ == _COMMAND_MODULE:
            from .command import patch_commands

            patch_commands(module, tool, lambda: getattr(module, INSTALLER))
        else:
            _follow_to_other_interpreter(module, tool)
    except Exception as error:
        step_aside(error)


def _follow_to_other_interpreter(module: ModuleType, tool: Tool) -> None:
    """`pip --python` runs pip again in another interpreter, where this hook must follow it."""
    original = getattr(module, "get_runnable_pip", None)
    if original is None:
        return

    def get_runnable_pip() -> str:
        return tool.prepare_runner(original(), getattr(module, INSTALLER))

    vars(module)["get_runnable_pip"] = get_runnable_pip
