"""Finds the user's conda, and asks it whether it loads the plugin."""

from __future__ import annotations

import glob
import os
import shutil

from gpu_arch.processes import output_of
from gpu_arch.pythons import locate

#: The plugin runs inside conda, so conda's Python must be one that gpu-arch supports.
OLDEST_PYTHON = (3, 10)
#: `-c` would import from the current folder, which the `conda` command does not.
_QUESTION = """
import sys
sys.path[:] = filter(None, sys.path)
from conda.plugins.manager import get_plugin_manager

names = [getattr(plugin, "__name__", "") for plugin in get_plugin_manager().get_plugins()]
print("plugin:", "conda_gpu_arch.plugin" in names)
"""


def is_base(prefix: str) -> bool:
    return bool(glob.glob(os.path.join(glob.escape(prefix), "conda-meta", "conda-[0-9]*.json")))


def base_of(command: str) -> str:
    """Return the base of a conda command in `bin`, `condabin`, `Scripts` or `Library/bin`."""
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(command)))
    return os.path.dirname(prefix) if os.path.basename(prefix) == "Library" else prefix


def users_base() -> str | None:
    """Find the base of the shell's conda, or of one in the home folder, as on Windows."""
    commands = filter(None, [os.environ.get("CONDA_EXE"), shutil.which("conda")])
    in_home = glob.glob(os.path.join(glob.escape(os.path.expanduser("~")), "*", "condabin"))
    prefixes = [*map(base_of, commands), *map(os.path.dirname, sorted(in_home))]
    return next(filter(is_base, prefixes), None)


def loads_plugin(base: str) -> bool:
    return "plugin: True" in output_of(locate(base), "-B", "-E", "-c", _QUESTION, timeout=60)
