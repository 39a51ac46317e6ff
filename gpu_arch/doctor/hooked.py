"""Asks a Python whether its pip is hooked. Its files alone cannot tell what it runs at start."""

from __future__ import annotations

import json
import subprocess
import tempfile
from typing import NamedTuple

OLDEST_PYTHON, OLDEST_PIP = (3, 8), (21, 3)
_LONGEST_WAIT = 30
#: For any Python 3. The hooks of 0.1 have no `kind`, and find gpu-arch by `_folders` or by import.
_QUESTION = """
import json, os, sys
from importlib.util import find_spec

kind, is_live, oldest = "", False, [3, 8]
for finder in sys.meta_path:
    if type(finder).__name__ != "_PipFinder":
        continue
    if hasattr(finder, "kind"):
        kind, folder = finder.kind, finder.tool()[1][0]
    else:
        kind = "user" if "user" in type(finder).__module__ else "environment"
        folder, oldest = getattr(finder, "_folders", {}).get("pip_gpu_arch"), [3, 10]
    if folder:
        is_live = os.path.isdir(os.path.join(folder, "pip_gpu_arch"))
    else:
        is_live = bool(find_spec("pip_gpu_arch"))
    is_live = is_live and list(sys.version_info) >= oldest
pip = getattr(__import__("pip"), "__version__", "") if find_spec("pip") else ""
print("\\n" + json.dumps([kind, is_live, sys.version_info[:2], pip]))
"""


class Hooked(NamedTuple):
    #: Whose hook it runs: `environment`, `user` (on PYTHONPATH) or `central`. Empty if none.
    kind: str
    #: Whether that hook still finds its gpu-arch, and works in this Python.
    is_live: bool
    python: tuple[int, int]
    #: The version of its pip. Empty if it has none.
    pip: str

    @property
    def has_old_pip(self) -> bool:
        release = self.pip.split(".")[:2]
        return all(map(str.isdecimal, release)) and tuple(map(int, release)) < OLDEST_PIP

    @property
    def is_filtered(self) -> bool:
        return self.is_live and not self.has_old_pip


def ask_python(python: str) -> Hooked | None:
    """With this process's variables. None if it does not start, or is no Python 3."""
    try:
        # In an empty folder, since `-c` would import from the current one.
        with tempfile.TemporaryDirectory() as folder:
            output = subprocess.check_output(
                [python, "-B", "-c", _QUESTION],
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_LONGEST_WAIT,
                cwd=folder,
            )
        kind, is_live, (major, minor), pip = json.loads(output.splitlines()[-1])
    except (OSError, ValueError, IndexError, TypeError, subprocess.SubprocessError):
        return None
    return Hooked(kind, is_live, (major, minor), pip)
