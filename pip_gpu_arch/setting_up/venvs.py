"""Finds the venvs that exist already, in bounded time."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections import deque
from typing import NamedTuple

from gpu_arch.base.files import read_text
from gpu_arch.errors import InputError
from gpu_arch.net.deadline import finishes_within, in_background
from pip_gpu_arch.setting_up.inherit import PEP_829

SECONDS = 5.0
_CONFIGURATION = "pyvenv.cfg"
#: Large folders with no venv that a user installs into. `archive-v0` holds the venvs of `uvx`.
_PASSED_OVER = {".git", "__pycache__", "archive-v0", "node_modules", "site-packages", "Trash"}


class FoundVenvs(NamedTuple):
    venvs: list[str]
    #: False if the time ran out.
    is_complete: bool


def search(top: str, seconds: float = SECONDS) -> FoundVenvs:
    """Find the venvs below `top`, the nearest first, without following links."""
    found: list[str] = []
    waiting = deque([top])
    is_late = threading.Event()

    def walk() -> None:
        while waiting and not is_late.is_set():
            folder = waiting.popleft()
            with contextlib.suppress(OSError):
                waiting.extend(_look_in(folder, found))

    # A thread does the walking, since listing a dead network folder can block for ever.
    is_complete = finishes_within(in_background(walk), seconds)
    is_late.set()
    return FoundVenvs(sorted(found), is_complete)


def _look_in(folder: str, found: list[str]) -> list[str]:
    """Add a folder to `found` if it is a venv. Otherwise return the subfolders to search."""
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
