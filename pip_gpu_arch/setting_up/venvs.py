"""Finds the venvs that exist already, in bounded time."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections import deque
from typing import NamedTuple

from gpu_arch.errors import InputError
from gpu_arch.files import read_text
from gpu_arch.net.deadline import finishes_within, in_background
from pip_gpu_arch.setting_up.inherit import PEP_829

SECONDS = 5.0
_CONFIGURATION = "pyvenv.cfg"
#: Large, and with no venv that anyone installs into. uv keeps those of `uvx` in `archive-v0`.
_PASSED_OVER = {".git", "__pycache__", "archive-v0", "node_modules", "site-packages", "Trash"}


class Search(NamedTuple):
    venvs: list[str]
    #: False if the time ran out.
    is_complete: bool


def search(top: str, seconds: float = SECONDS) -> Search:
    """The nearest folders come first. Links are not followed."""
    found: list[str] = []
    waiting = deque([top])
    is_late = threading.Event()

    def walk() -> None:
        while waiting and not is_late.is_set():
            folder = waiting.popleft()
            with contextlib.suppress(OSError):
                waiting.extend(_look_in(folder, found))

    # In a thread, since one look at a network folder that is gone can take for ever.
    is_complete = finishes_within(in_background(walk), seconds)
    is_late.set()
    return Search(sorted(found), is_complete)


def _look_in(folder: str, found: list[str]) -> list[str]:
    """Adds the folder if it is a venv, and gives the folders below it that may hold one."""
    below = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name == _CONFIGURATION:
                found.append(folder)
                return []
            if entry.name == "conda-meta":
                return []  # conda's Pythons read the user's site-packages
            if entry.name not in _PASSED_OVER and entry.is_dir(follow_symlinks=False):
                below.append(entry.path)
    return below


def python_version(venv: str) -> tuple[int, ...]:
    """Return the version of a venv's Python: empty if it is no venv, and a new one if unknown."""
    try:
        text = read_text(os.path.join(venv, _CONFIGURATION))
    except InputError:
        return ()
    version = re.search(r"^version(?:_info)?\s*=\s*(\d+)\.(\d+)", text, re.MULTILINE)
    return (int(version[1]), int(version[2])) if version else PEP_829
