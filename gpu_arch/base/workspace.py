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
_SCRIPT_BLOCK = re.compile(r"^# /// script\n((?:#(?: .*)?\n)*)# ///$", re.MULTILINE)
_COMMENT_MARK = re.compile(r"^# ?", re.MULTILINE)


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
    folders = member_folders(root, load_toml(root, read_text(root)))
    return root if os.path.dirname(os.path.realpath(path)) in folders else None


def member_folders(root: str, document: dict[str, Any]) -> list[str]:
    """List the real paths of a workspace's members. `document` is the content of `root`."""
    workspace = table_at(document, "tool", "uv", "workspace")
    members = _matches(root, workspace.get("members"))
    return sorted(members - _matches(root, workspace.get("exclude")))


def _matches(root: str, patterns: object) -> set[str]:
    """Return the folders that a workspace's `members` or `exclude` names."""
    import glob

    start = glob.escape(os.path.dirname(root))
    found = []
    for pattern in patterns if isinstance(patterns, list) else ():
        found += glob.glob(os.path.join(start, str(pattern)), recursive=True)
    return set(map(os.path.realpath, found))


def is_script(path: str) -> bool:
    """Tell by its name whether a file can be a script. One that starts with `#!` has no suffix."""
    return os.path.splitext(path)[1].lower() in (".py", ".pyw", "")


def script_toml(text: str) -> str | None:
    """Return the TOML of a script's inline metadata, or None if the text has no such block."""
    block = _SCRIPT_BLOCK.search(text)
    return _COMMENT_MARK.sub("", block[1]) if block else None


def with_script_toml(text: str, toml: str) -> str:
    """Put new TOML into a script's inline metadata. A line that stays is left as it was typed."""
    block = _SCRIPT_BLOCK.search(text)
    assert block
    as_typed = {_COMMENT_MARK.sub("", line): line for line in block[1].split("\n")[:-1]}
    lines = []
    for line in toml.removesuffix("\n").split("\n"):
        lines.append(as_typed.get(line, f"# {line}".rstrip()) + "\n")
    return text[: block.start(1)] + "".join(lines) + text[block.end(1) :]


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
