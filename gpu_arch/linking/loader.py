"""Predict where the dynamic loader finds a library, in the search order of ld.so(8)."""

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
    """One library's dependency on another. `found` is None if the loader would not find it."""

    importer: Tables
    name: str
    found: FoundLibrary | None


class Loader:
    """A simulated loader. `variables` is the environment that the program would start with."""

    def __init__(self, site: Site, variables: Mapping[str, str]) -> None:
        self._site = site
        self._variables = variables

    def load(self, root: Tables, package: Installed, loaded: dict[str, FoundLibrary]) -> list[Link]:
        """List, in order, the links to NVIDIA's and the environment's libraries below `root`.

        Names in `loaded` are not searched for again, and each library found is added to it.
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
        """Search for a library. `rpath` covers the importer and the libraries that loaded it."""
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
        """Yield Windows paths. Python searches PATH only for a DLL that a library opens itself."""
        system = os.path.join(self._variables.get("SYSTEMROOT", "C:/Windows"), "System32")
        yield from _within([os.path.dirname(importer.file.path), system], name)
        yield from _within(self._variables.get("PATH", "").split(os.pathsep), name)

    def _known_to_package(self, name: str, brought: set[Installed]) -> _Candidates:
        """Yield paths that a package may load itself: in dependencies, conda or a toolkit."""
        for copy in self._site.copies(name):
            if copy.holder in brought or copy.holder.is_conda:
                yield copy.path, False
        homes = [self._variables.get(variable) for variable in ("CUDA_HOME", "CUDA_PATH")]
        for home in filter(None, [*homes, DEFAULT_TOOLKIT]):
            folders = [os.path.join(home, folder) for folder in _TOOLKIT_FOLDERS]
            yield from _within(folders, name)

    @cached_property
    def _cached_paths(self) -> list[str]:
        """The paths in ld.so's cache. Every format of the cache ends with them as plain strings."""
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
