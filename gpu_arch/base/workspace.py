"""Finds a project's files as uv does, and parses the TOML of a project or of a script."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from gpu_arch.base.files import read_text
from gpu_arch.errors import InputError

PROJECT_FILE = "pyproject.toml"
#: A script's inline metadata (PEP 723). The group is the TOML, still with its comment marks.
SCRIPT_BLOCK = re.compile(r"^# /// script\n((?:#(?: .*)?\n)*)# ///$", re.MULTILINE)


def folders_above(start: str) -> Iterator[str]:
    """Yield a folder and each of its parents, as uv searches them."""
    folder, below = os.path.abspath(start), ""
    while folder != below:
        yield folder
        folder, below = os.path.dirname(folder), folder


def nearest_project(folder: str) -> str | None:
    """Return the absolute path of the `pyproject.toml` in a folder, or of the first above it."""
    for parent in folders_above(folder):
        path = os.path.join(parent, PROJECT_FILE)
        if os.path.isfile(path):
            return path
    return None


def project_above(path: str) -> str | None:
    """Return the only project that can be another one's workspace. uv looks no further."""
    folder = os.path.dirname(os.path.realpath(path))
    parent = os.path.dirname(folder)
    return nearest_project(parent) if parent != folder else None


def workspace_root(path: str) -> str | None:
    """Return the `pyproject.toml` of the workspace that has a project as a member."""
    root = project_above(path)
    if not root:
        return None
    workspace = table_at(load_toml(root, read_text(root)), "tool", "uv", "workspace")
    folder = os.path.dirname(os.path.realpath(path))
    is_member = folder in _matches(root, workspace.get("members"))
    return root if is_member and folder not in _matches(root, workspace.get("exclude")) else None


def _matches(root: str, patterns: object) -> list[str]:
    """List the folders that a workspace's `members` or `exclude` names."""
    import glob

    start = glob.escape(os.path.dirname(root))
    found = []
    for pattern in patterns if isinstance(patterns, list) else ():
        found += glob.glob(os.path.join(start, str(pattern)), recursive=True)
    return list(map(os.path.realpath, found))


def script_toml(text: str) -> str | None:
    """Return the TOML of a script's inline metadata, or None if the text has no such block."""
    block = SCRIPT_BLOCK.search(text)
    return re.sub(r"(?m)^# ?", "", block[1]) if block else None


def load_toml(path: str, text: str, parse_float: Callable[[str], Any] = float) -> dict[str, Any]:
    import tomli  # uv and pixi take TOML 1.1, which the standard library reads only from 3.15 on

    try:
        return tomli.loads(text, parse_float=parse_float)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML ({str(error)[:200]}); correct it") from None


def table_at(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Return a nested table. It is empty if it is missing, or is no table."""
    for key in keys:
        value = document.get(key)
        document = value if isinstance(value, dict) else {}
    return document
