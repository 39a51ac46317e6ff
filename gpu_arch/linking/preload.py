"""Reads and writes the preload file, by which a package finds NVIDIA's libraries in their wheels.

It is `preload_module.py` with its table filled in. It is no distribution, so `uv sync` keeps it
and `pip freeze` does not list it.
"""

from __future__ import annotations

import ast
import contextlib
import os
import re
from collections.abc import Mapping, Sequence

from gpu_arch.base.files import read_text, write_atomically
from gpu_arch.errors import GpuArchError

MODULE = "_gpu_arch_preload"
_TEMPLATE = os.path.join(os.path.dirname(__file__), "preload_module.py")
_TABLE = re.compile(r"(?m)^LIBRARIES = (\{.*\})")
#: From Python 3.15 on, a `.start` file is run in place of the `.pth` file of its name.
_STARTERS = {
    ".start": f"{MODULE}:start\n",
    ".pth": f"import {MODULE}; {MODULE}.start()\n",
}


def paths_in(folder: str) -> list[str]:
    """Return the paths of the preload file and its starters, in the order to write them."""
    return [os.path.join(folder, MODULE + suffix) for suffix in (".py", *_STARTERS)]


def written(folder: str) -> dict[str, list[str]]:
    """Return the libraries that a site-packages folder preloads, by import name."""
    if not all(map(os.path.isfile, paths_in(folder))):
        return {}
    with contextlib.suppress(GpuArchError, SyntaxError, ValueError, TypeError):
        table = _TABLE.search(read_text(paths_in(folder)[0]))
        return dict(ast.literal_eval(table[1])) if table else {}
    return {}


def write(folder: str, table: Mapping[str, Sequence[str]]) -> bool:
    """Write the preload file, or remove it for an empty table. Return whether it has changed."""
    entries = {name: list(table[name]) for name in sorted(table)}
    if entries == written(folder):
        return False
    paths = paths_in(folder)
    if not entries:
        for path in reversed(paths):
            os.unlink(path)
        return True

    program = _TABLE.sub(lambda _: f"LIBRARIES = {entries!a}", read_text(_TEMPLATE))
    # It is as readable as the packages around it, and only its owner may write it.
    mode = os.stat(folder).st_mode & 0o644
    for path, text in zip(paths, (program, *_STARTERS.values()), strict=True):
        write_atomically(path, text, mode)
    return True
