"""Where the dynamic loader would find a library. The order is that of ld.so(8)."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from gpu_arch.evidence.installed import Installed
from gpu_arch.linking.nvidia import nvidia_library
from gpu_arch.linking.site import Site
from gpu_arch.scan.pe import PeTables
from gpu_arch.scan.tables import Tables

LOADER_CACHE = "/etc/ld.so.cache"
_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
DEFAULT_TOOLKIT = "/usr/local/cuda"
_TOOLKIT_FOLDERS = ("lib64", "lib", "extras/CUPTI/lib64", "bin", "bin/x64")
#: Paths to try, each with whether it comes from LD_LIBRARY_PATH.
_Candidates = Iterator[tuple[str, bool]]
_ORIGIN = re.compile(r"\$(?:ORIGIN|\{ORIGIN\})")


class FoundLibrary(NamedTuple):
    tables: Tables
    #: Whether LD_LIBRARY_PATH led to it.
    is_from_variable: bool


class Link(NamedTuple):
    """`found` is None if the library would not be found."""

    importer: Tables
    name: str
    found: FoundLibrary | None


class Loader:
    """`variables` are those that the program would be started with."""

    def __init__(self, site: Site, variables: Mapping[str, str]) -> None:
        self._site = site
        self._variables = variables

    def load(self, root: Tables, package: Installed, loaded: dict[str, FoundLibrary]) -> list[Link]:
        """What loading `root` brings of NVIDIA's libraries and the environment's, in order.

        A name in `loaded` is not searched for again. What is found is added to it.
        """
        links = []
        brought = self._site.within_reach(package)
        pending = deque([(root, _own_folders(root, root.rpath))])
        while pending:
            importer, inherited = pending.popleft()
            for name in importer.needed:
                if not nvidia_library(name) and not self._site.copies(name):
                    continue
                found = loaded.get(name)
                if not found and (found := self.find(name, importer, brought, inherited)):
                    loaded[name] = found
                    rpath = _own_folders(found.tables, found.tables.rpath)
                    pending.append((found.tables, [*rpath, *inherited]))
                links.append(Link(importer, name, found))
        return links

    def find(
        self, name: str, importer: Tables, brought: set[Installed], rpath: Sequence[str]
    ) -> FoundLibrary | None:
        """`rpath` is that of the importer and of the libraries that loaded it."""
        is_pe = isinstance(importer, PeTables)
        paths = self._on_windows(name, importer) if is_pe else self._on_linux(name, importer, rpath)
        for candidates in (paths, self._known_to_package(name, brought)):
            for path, is_from_variable in candidates:
                tables = self._site.tables(os.path.normpath(path))
                # The loader passes over a library for another processor.
                if tables and tables.machine == importer.machine:
                    return FoundLibrary(tables, is_from_variable)
        return None

    def _on_linux(self, name: str, importer: Tables, rpath: Sequence[str]) -> _Candidates:
        for path in re.split("[: ]", self._variables.get("LD_PRELOAD", "")):
            if os.path.basename(path).startswith(name):
                yield path, False
        if not importer.runpath:
            yield from _within(rpath, name)
        library_path = re.split("[:;]", self._variables.get("LD_LIBRARY_PATH", ""))
        yield from _within(library_path, name, is_from_variable=True)
        yield from _within(_own_folders(importer, importer.runpath), name)
        for path in self._cached_paths:
            if path.endswith(f"/{name}"):
                yield path, False
        yield from _within(_SYSTEM_FOLDERS, name)

    def _on_windows(self, name: str, importer: Tables) -> _Candidates:
        """PATH counts, though Python searches it only for a DLL that a library opens itself."""
        system = os.path.join(self._variables.get("SYSTEMROOT", "C:/Windows"), "System32")
        yield from _within([os.path.dirname(importer.file.path), system], name)
        yield from _within(self._variables.get("PATH", "").split(os.pathsep), name)

    def _known_to_package(self, name: str, brought: set[Installed]) -> _Candidates:
        """Its own files and its dependencies', conda's, and those of an installed toolkit."""
        for copy in self._site.copies(name):
            if copy.holder in brought or copy.holder.is_conda:
                yield copy.path, False
        homes = [self._variables.get(variable) for variable in ("CUDA_HOME", "CUDA_PATH")]
        for home in filter(None, [*homes, DEFAULT_TOOLKIT]):
            folders = [os.path.join(home, folder) for folder in _TOOLKIT_FOLDERS]
            yield from _within(folders, name)

    @cached_property
    def _cached_paths(self) -> list[str]:
        """Each format of the cache ends in its paths, as plain strings."""
        try:
            with open(LOADER_CACHE, "rb") as file:
                return [os.fsdecode(text) for text in file.read().split(b"\0") if b".so" in text]
        except OSError:
            return []


def _within(folders: Sequence[str], name: str, is_from_variable: bool = False) -> _Candidates:
    for folder in filter(None, folders):
        yield os.path.join(folder, name), is_from_variable


def _own_folders(tables: Tables, folders: Sequence[str]) -> list[str]:
    origin = os.path.dirname(tables.file.path)
    return [origin.join(_ORIGIN.split(folder)) for folder in folders]
