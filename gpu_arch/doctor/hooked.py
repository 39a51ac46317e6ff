"""Asks a Python whether its pip is hooked. Its files alone cannot tell what it runs at start."""

from __future__ import annotations

import os
from typing import NamedTuple

from gpu_arch.doctor.child import run_script

OLDEST_PYTHON, OLDEST_PIP = (3, 8), (21, 3)
_LONGEST_WAIT = 30


class Hooked(NamedTuple):
    has_hook: bool
    #: Whether that hook still finds its gpu-arch, and works in this Python.
    is_live: bool
    python: tuple[int, int]
    #: The version of its pip. Empty if it has none.
    pip: str
    #: False where a `._pth` file has no `import site`, so that no `.pth` file is read.
    runs_site: bool

    @property
    def has_old_pip(self) -> bool:
        release = self.pip.split(".")[:2]
        return all(map(str.isdecimal, release)) and tuple(map(int, release)) < OLDEST_PIP

    @property
    def is_filtered(self) -> bool:
        return self.is_live and not self.has_old_pip


def ask_python(python: str) -> Hooked | None:
    """With this process's variables. None if it does not start, or is no Python 3."""
    variables = dict(os.environ)
    path = variables.pop("PYTHONPATH", "")
    try:
        ended = run_script(python, ["-S"], "start_hooks.py", variables, _LONGEST_WAIT, [path])
        has_hook, is_live, (major, minor), pip, runs_site = ended.messages[-1]["hook"]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return Hooked(has_hook, is_live, (major, minor), pip, runs_site)
