"""Makes a copy of the user's folders in which uv may write, for commands with no dry run.

A project reaches its members, wheels and settings by relative paths, which may lead upwards. So the
copy has each folder from the file system's root down to the project. In those, the files that
uv writes are copies, and all else is a link, so that no data set is ever copied.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterable
from itertools import islice

from pip_gpu_arch.uv.folders import content_of, folders_above

_WRITTEN = ("pyproject.toml", "uv.lock")
_SETTINGS = ("uv.toml", ".python-version", ".python-versions", ".venv")
_SOURCE_NAME = r"(?i)^(\.git|src|readme|licen[cs]e|version|requirements)|\.(py|cfg|in|toml|whl|gz)$"
#: A folder with more entries is taken for data, and few of them are linked.
_MOST_LINKS = 200


class Copy:
    """A copy of the working folder and of `folders`, inside `scratch`. `words` are the command."""

    def __init__(self, scratch: str, folders: Iterable[str], words: Iterable[str] = ()) -> None:
        self._top = os.path.join(scratch, f"copy-{os.urandom(4).hex()}")
        starts = [os.path.realpath(folder) for folder in (os.curdir, *folders)]
        originals = {folder for start in starts for folder in folders_above(start)}

        texts = [*words, *(value for name, value in os.environ.items() if name.startswith("UV_"))]
        for original in originals:
            os.makedirs(self.folder(original), exist_ok=True)
            for name in (*_WRITTEN[:1], "uv.toml"):
                with contextlib.suppress(PermissionError):
                    texts.append(content_of(os.path.join(original, name)))
        self._named = {*re.findall(r"[\w.+-]+", " ".join(texts)), *_WRITTEN, *_SETTINGS}
        self._originals = originals
        for original in originals:
            self._fill(original)

    def folder(self, original: str) -> str:
        drive, path = os.path.splitdrive(os.path.realpath(original))
        drive = "".join(filter(str.isalnum, drive)) or "root"
        return os.path.normpath(os.path.join(self._top, drive, path.lstrip(os.sep)))

    def file(self, original: str) -> str:
        folder, name = os.path.split(original)
        return os.path.join(self.folder(folder), name)

    def with_real_paths(self, text: str) -> str:
        root = os.path.abspath(os.sep)
        return text.replace(os.path.join(self.folder(root), ""), root)

    def _fill(self, original: str) -> None:
        folder = self.folder(original)
        for name in self._entries(original).difference(os.listdir(folder), [os.curdir, os.pardir]):
            source, target = os.path.join(original, name), os.path.join(folder, name)
            if name in _WRITTEN:
                if os.path.isfile(source) and os.access(source, os.R_OK):
                    _copy(source, target)
            elif os.path.islink(source) and os.path.realpath(source) in self._originals:
                _link(self.folder(source), target)  # uv must not write through it
            else:
                _link(source, target)

    def _entries(self, folder: str) -> set[str]:
        """Return the names in a folder. Of a crowded one, return those that uv may need."""
        names = set()
        # A parent, such as /home on a shared machine, may be closed to listing.
        with contextlib.suppress(PermissionError), os.scandir(folder) as entries:
            first = list(islice(entries, _MOST_LINKS))
            if len(first) < _MOST_LINKS:
                return {entry.name for entry in first}
            if os.path.isfile(os.path.join(folder, _WRITTEN[0])):
                names = {entry.name for entry in (*first, *entries) if _is_source(entry)}
        return names | {name for name in self._named if os.path.lexists(os.path.join(folder, name))}


def original_of(path: str, scratch: str) -> str:
    """Return the user's own file, for one in any copy."""
    _, drive, *names = os.path.relpath(path, scratch).split(os.sep)
    return os.path.join(f"{drive}:\\" if os.name == "nt" else os.sep, *names)


def _is_source(entry: os.DirEntry[str]) -> bool:
    """Tell whether an entry of a project's folder may be a member, or be read by its build."""
    if re.search(_SOURCE_NAME, entry.name):
        return True
    inside = (os.path.join(entry, name) for name in (_WRITTEN[0], "__init__.py"))
    return entry.is_dir() and any(map(os.path.isfile, inside))


def _copy(source: str, target: str) -> None:
    with open(source, "rb") as original, open(target, "wb") as copy:
        copy.write(original.read())


def _link(source: str, target: str) -> None:
    if sys.platform == "win32":
        import _winapi

        # A symbolic link needs a privilege there, and a hard link the same drive.
        with contextlib.suppress(OSError):
            if os.path.isdir(source):
                _winapi.CreateJunction(source, target)
            elif os.path.basename(source) in _SETTINGS:
                _copy(source, target)
            else:
                os.link(source, target)
    else:
        os.symlink(source, target)
