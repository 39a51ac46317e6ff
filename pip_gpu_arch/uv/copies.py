"""A stand-in for the user's folders, in which uv may write. `uv add` and `export` have no dry run.

A project reaches its members, wheels and settings by relative paths, which may lead upwards. So the
stand-in has each folder from the file system's root down to the project. In those, the files that
uv writes are copies, and all else is a link, so that no data set is ever copied.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

PROJECT, LOCK = "pyproject.toml", "uv.lock"


class Copy:
    """Of the working folder and `folders`. It is made inside `scratch`, and goes with that."""

    def __init__(self, scratch: str, folders: Iterable[str] = ()) -> None:
        self._top = Path(tempfile.mkdtemp(dir=scratch)).resolve()
        originals: set[Path] = set()
        for folder in (os.curdir, *folders):
            path = Path(folder).resolve()
            originals.update([path, *path.parents])
        for original in originals:
            os.makedirs(self.folder(original), exist_ok=True)
        for original in originals:
            self._fill(original)

    def folder(self, original: str | Path) -> str:
        path = Path(original).resolve()
        drive = "".join(filter(str.isalnum, path.drive))
        return str(self._top.joinpath(drive, *path.parts[1:]))

    def file(self, original: str) -> str:
        folder, name = os.path.split(original)
        return os.path.join(self.folder(folder), name)

    def with_real_paths(self, text: str) -> str:
        root = Path.cwd().anchor
        return text.replace(os.path.join(self.folder(root), ""), root)

    def _fill(self, original: Path) -> None:
        try:
            names = os.listdir(original)
        except PermissionError:
            return  # as with /home on a shared machine
        folder = self.folder(original)
        for name in set(names).difference(os.listdir(folder)):
            source, target = os.path.join(original, name), os.path.join(folder, name)
            if name not in (PROJECT, LOCK):
                _link(source, target)
            elif os.path.isfile(source) and os.access(source, os.R_OK):
                shutil.copyfile(source, target)


def _link(source: str, target: str) -> None:
    if sys.platform == "win32":
        import _winapi

        # A symbolic link needs a privilege there, and a hard link the same drive.
        with contextlib.suppress(OSError):
            if os.path.isdir(source):
                _winapi.CreateJunction(source, target)
            elif os.path.basename(source) in ("uv.toml", ".python-version"):
                shutil.copyfile(source, target)
            else:
                os.link(source, target)
    else:
        os.symlink(source, target)
