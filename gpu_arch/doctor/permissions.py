"""Checks that this user may make a repair's changes, before the first file is touched."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterable

from gpu_arch.errors import GpuArchError
from gpu_arch.terminal import command_line


def check_may_change(paths: Iterable[str], root: str, written: Iterable[str] = ()) -> None:
    """Raise GpuArchError, with the cause and the remedy, if this user may not change some file.

    `paths` will be created, replaced or deleted, and `written` will be opened for writing.
    `root` is the folder that is being repaired.
    """
    if sys.platform == "win32":
        for path in paths:
            _check_not_loaded(path)
        return
    obstacles = {path for path in written if os.path.exists(path) and not os.access(path, os.W_OK)}
    for path in paths:
        folder = _nearest_folder(path)
        if not os.access(folder, os.W_OK | os.X_OK):
            obstacles.add(folder)
        elif _is_protected_by_sticky_bit(path, folder):
            obstacles.add(path)
    if obstacles:
        raise GpuArchError(_explain(sorted(obstacles), root))


def _nearest_folder(path: str) -> str:
    """Return the folder that holds a path, or else the existing folder nearest above it."""
    folder = os.path.dirname(os.path.abspath(path))
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return folder


def _is_protected_by_sticky_bit(path: str, folder: str) -> bool:
    """Tell whether a file is another user's, in a shared folder where only owners may delete."""
    status = os.stat(folder)
    if not status.st_mode & stat.S_ISVTX or not os.path.lexists(path):
        return False
    return os.geteuid() not in (0, status.st_uid, os.lstat(path).st_uid)


def _explain(obstacles: list[str], root: str) -> str:
    first, user = obstacles[0], os.geteuid()
    # One command must mend them all: root leaves a `__pycache__` in each package that it imports.
    top = os.path.commonpath(obstacles)
    owner = os.lstat(first).st_uid
    problem = f"the repair must change {first}"
    if os.statvfs(os.path.dirname(first)).f_flag & os.ST_RDONLY:
        return f"{problem}, which is on a read-only file system; use a virtual environment"
    if owner == user:
        return f"{problem}, which is read-only; run `{command_line(['chmod', '-R', 'u+w', top])}`"

    problem += f", which belongs to {_user_name(owner)}"
    if os.path.isdir(root) and os.stat(root).st_uid == user:
        chown = command_line(["sudo", "chown", "-R", _user_name(user), top])
        return f"{problem}; run `{chown}`"
    return f"{problem}; have that user run the repair, or use a virtual environment of your own"


def _user_name(uid: int) -> str:
    import pwd  # Windows has no such module

    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _check_not_loaded(path: str) -> None:
    """Refuse to change running code. Windows lets nobody write or delete it."""
    if not path.lower().endswith((".dll", ".exe", ".pyd")) or not os.path.isfile(path):
        return
    try:
        open(path, "r+b").close()
    except PermissionError:
        raise GpuArchError(
            f"{path} is in use or read-only; close the programs that use this environment, such as "
            "a notebook's kernel, and run this again"
        ) from None
