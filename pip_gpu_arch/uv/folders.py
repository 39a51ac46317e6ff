"""Reads environments and projects from their folders, without the cost of importing a parser."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from gpu_arch.base.names import normalize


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


def folders_above(start: str) -> Iterator[str]:
    """Yield a folder and each of its parents, as uv searches them."""
    folder, below = os.path.abspath(start), ""
    while folder != below:
        yield folder
        folder, below = os.path.dirname(folder), folder


def content_of(path: str) -> str:
    """Return a file's text for a rough search, or nothing if there is no such file."""
    if not os.path.isfile(path):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()
