"""Gives a venv that uv has made the link that hooks pip, as `python -m venv` would inherit it."""

from __future__ import annotations

import contextlib
import os
import time

from gpu_arch.base.workspace import nearest_project
from pip_gpu_arch.setting_up import inherit
from pip_gpu_arch.uv.arguments import Arguments
from pip_gpu_arch.uv.folders import is_newer, prefix_of, records_in, site_folders
from pip_gpu_arch.uv.program import Uv
from pip_gpu_arch.uv.question import Question

COMMANDS = (("venv",), ("virtualenv",))


def make(uv: Uv, arguments: Arguments) -> int:
    """Run `uv venv`, and link the venv that it has made."""
    start = time.time()
    code, _ = uv.run(arguments.as_typed(), {})
    with contextlib.suppress(Exception):  # a venv with no link is still a venv
        root = os.path.dirname(nearest_project(arguments.project_folder) or "")
        of_project = os.path.join(root, os.getenv("UV_PROJECT_ENVIRONMENT") or ".venv")
        for prefix in arguments.operands or [".venv", of_project]:
            if code == 0 and is_newer(os.path.join(prefix, "pyvenv.cfg"), start):
                _link(prefix)
    return code


def link_after_install(question: Question, start: float) -> None:
    """Link the venv that a command has made for a project, or has brought pip into."""
    is_project = question.arguments.command[0] not in ("tool", "pip") and not question.script
    for folder in question.folders():
        settings = os.path.join(prefix_of(folder), "pyvenv.cfg")
        has_new_pip = is_newer(records_in([folder]).get("pip", ""), start)
        if (is_project and is_newer(settings, start)) or (has_new_pip and os.path.isfile(settings)):
            _link(prefix_of(folder))


def _link(prefix: str) -> None:
    from gpu_arch.base.data import data_folder

    hook = os.path.join(data_folder(), inherit.USERS_HOOK)
    if not os.path.isfile(hook):
        return  # `setup` has not been run
    with open(os.path.join(prefix, "pyvenv.cfg"), encoding="utf-8", errors="replace") as file:
        numbers = file.read().partition("\nversion_info = ")[2].split(".")[:2]
    version = tuple(int(number.split()[0]) for number in numbers if number)
    for folder in site_folders(prefix) if version >= inherit.OLDEST_PYTHON else ():
        if not os.path.exists(os.path.join(folder, inherit.LINK_FILE)):
            log = os.path.join(data_folder(), inherit.USERS_LOG)
            inherit.write_link(inherit.LINK_FILE, inherit.link_line(hook), log, folder, version)
