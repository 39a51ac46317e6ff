"""The hook: the only package that touches pip's internals. pip has no plugin interface.

It runs in pip's own Python, from 3.8 on, where gpu-arch need not be installed. So it imports only
the standard library, pip and itself, and `loader.py` loads it under another name. It describes
what pip has found to the helper process, and does as that says.

The start-up files of earlier releases import this module by its name, and some of them report a
failed import with a `print` that a full standard error turns into a crash. So it imports nothing
that could fail.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import ModuleType

from .speech import step_aside
from .tool import Tool, tool_of_earlier_hook

#: The attribute of a hooked module that holds the start of the commands that we suggest.
INSTALLER = "_gpu_arch_hooked"
_COMMAND_MODULE = "pip._internal.cli.req_command"


def patch(
    module: ModuleType, installer: Sequence[str] = ("pip", "install"), tool: Tool | None = None
) -> None:
    """Hook a pip module that the start-up file names. A later call only changes `installer`."""
    already_hooked = hasattr(module, INSTALLER)
    setattr(module, INSTALLER, installer)
    if already_hooked:
        return
    try:
        tool = tool or tool_of_earlier_hook(sys.meta_path)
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
