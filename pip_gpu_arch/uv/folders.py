"""Looks into the user's folders, and copies them for the commands that have no dry run."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Sequence
from itertools import islice

from gpu_arch.base.names import normalize
from gpu_arch.base.workspace import folders_above

_UV_WRITES = ("pyproject.toml", "uv.lock")
_SETTINGS = ("uv.toml", ".python-version", ".python-versions", ".venv")
_SOURCE_NAME = r"(?i)^(\.git|src|readme|licen[cs]e|version|requirements)|\.(py|cfg|in|toml|whl|gz)$"
#: A folder with more entries is taken for data, and few of them are linked.
_MOST_LINKS = 200
#: A file's time comes from a coarser clock than Python's.
_CLOCK_STEP = 0.02


def records_in(folders: Sequence[str]) -> dict[str, str]:
    """Return the path of each installed package's `.dist-info`, by the package's name."""
    records = {}
    for folder in filter(os.path.isdir, reversed(folders)):
        for entry in os.listdir(folder):
            if entry.endswith(".dist-info"):
                records[normalize(entry.partition("-")[0])] = os.path.join(folder, entry)
    return records


def version_in(record: str) -> str:
    """Return the version in the name of a `.dist-info` folder."""
    return os.path.basename(record).removesuffix(".dist-info").partition("-")[2]


def site_folders(prefix: str, python: str = "") -> list[str]:
    """Return an environment's site-packages. A system's prefix may have several Pythons."""
    folders = [os.path.join(prefix, "Lib", "site-packages")]
    for library in ("local/lib", "lib", "local/lib64", "lib64"):
        parent = os.path.join(prefix, library)
        for name in os.listdir(parent) if os.path.isdir(parent) else ():
            if name.startswith((f"python{python}", f"pypy{python}")):
                folders.append(os.path.join(parent, name, "site-packages"))
                folders.append(os.path.join(parent, name, "dist-packages"))
    return list(dict.fromkeys(map(os.path.realpath, filter(os.path.isdir, folders))))


def prefix_of(site_packages: str) -> str:
    return os.path.normpath(os.path.join(site_packages, "../.." if os.name == "nt" else "../../.."))


def is_newer(path: str, start: float) -> bool:
    return os.path.exists(path) and os.stat(path).st_ctime >= start - _CLOCK_STEP


def content_of(path: str) -> str:
    """Return a file's text for a rough search, or nothing if there is no such file."""
    if not os.path.isfile(path):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


class FolderCopy:
    """A copy of the working folder and of `folders`, inside `scratch`. `words` are the command.

    A project reaches its members, wheels and settings by relative paths, which may lead upwards.
    So the copy has each folder from the root down. Only the files that uv writes are copied, and
    all else is a link.
    """

    def __init__(self, scratch: str, folders: Iterable[str], words: Iterable[str] = ()) -> None:
        self._top = os.path.join(scratch, f"copy-{os.urandom(4).hex()}")
        starts = [os.path.realpath(folder) for folder in (os.curdir, *folders)]
        self._originals = {folder for start in starts for folder in folders_above(start)}

        texts = [*words, *(value for name, value in os.environ.items() if name.startswith("UV_"))]
        for original in self._originals:
            os.makedirs(self.folder(original), exist_ok=True)
            for name in ("pyproject.toml", "uv.toml"):
                with contextlib.suppress(PermissionError):
                    texts.append(content_of(os.path.join(original, name)))
        self._named = {*re.findall(r"[\w.+-]+", " ".join(texts)), *_UV_WRITES, *_SETTINGS}
        for original in self._originals:
            self._fill(original)

    def folder(self, original: str) -> str:
        drive, path = os.path.splitdrive(os.path.realpath(original))
        drive = "".join(filter(str.isalnum, drive)) or "root"
        return os.path.normpath(os.path.join(self._top, drive, path.lstrip(os.sep)))

    def file(self, original: str) -> str:
        folder, name = os.path.split(original)
        return os.path.join(self.folder(folder), name)

    def replace(self, original: str, content: bytes) -> str:
        """Put a file of the copy's own in place of a link to the user's. Return its path."""
        path = self.file(original)
        if os.path.lexists(path):
            os.unlink(path)
        with open(path, "wb") as file:
            file.write(content)
        return path

    def with_real_paths(self, text: str) -> str:
        root = os.path.abspath(os.sep)
        return text.replace(os.path.join(self.folder(root), ""), root)

    def _fill(self, original: str) -> None:
        folder = self.folder(original)
        for name in self._entries(original).difference(os.listdir(folder), [os.curdir, os.pardir]):
            source, target = os.path.join(original, name), os.path.join(folder, name)
            if name in _UV_WRITES:
                if os.path.isfile(source) and os.access(source, os.R_OK):
                    _copy_file(source, target)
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
            if os.path.isfile(os.path.join(folder, "pyproject.toml")):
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
    inside = (os.path.join(entry, name) for name in ("pyproject.toml", "__init__.py"))
    return entry.is_dir() and any(map(os.path.isfile, inside))


def _copy_file(source: str, target: str) -> None:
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
                _copy_file(source, target)
            else:
                os.link(source, target)
    else:
        os.symlink(source, target)
