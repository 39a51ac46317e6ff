"""Predicts where ld.so(8) or Windows finds a library, or the package that needs it does."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from gpu_arch.evidence.installed import Installed
from gpu_arch.linking.nvidia import cuda_major, nvidia_library
from gpu_arch.linking.site import TORCH, Site
from gpu_arch.scan.pe import PeTables
from gpu_arch.scan.tables import Tables

LOADER_CACHE = "/etc/ld.so.cache"
_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
DEFAULT_TOOLKIT = "/usr/local/cuda"
_TOOLKIT_FOLDERS = ("lib64", "lib", "extras/CUPTI/lib64", "bin", "bin/x64")
#: NVIDIA's package that searches every wheel and toolkit for a library.
_PATHFINDER = "cuda-pathfinder"
#: Paths to try, each with whether it comes from LD_LIBRARY_PATH.
_Candidates = Iterator[tuple[str, bool]]
_ORIGIN = re.compile(r"\$(?:ORIGIN|\{ORIGIN\})")


class FoundLibrary(NamedTuple):
    tables: Tables
    #: Whether LD_LIBRARY_PATH led to it.
    is_from_variable: bool = False
    #: Whether it lies in a wheel to which nothing leads, so that it must be preloaded.
    is_unreached: bool = False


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
        self._system = SystemLibraries(variables)

    def load(
        self,
        root: Tables,
        package: Installed,
        loaded: dict[str, FoundLibrary],
        is_preloaded: bool = False,
    ) -> list[Link]:
        """List, in order, the links to NVIDIA's and the environment's libraries below `root`.

        Names in `loaded` are not searched for again, and each library found is added to it.
        """
        links = []
        # Python's own search for what an extension module links leaves out PATH.
        has_path = not root.file.name.endswith(".pyd")
        pending = deque([(root, self.rpath_of(root, package), is_preloaded)])
        while pending:
            importer, inherited, is_ours = pending.popleft()
            for name in importer.needed:
                if not nvidia_library(name) and not self._site.copies(name):
                    continue
                found = loaded.get(name)
                if not found and (found := self.find(name, importer, package, inherited, has_path)):
                    # What we preload must not put a namesake in the place of torch's own copy.
                    found = self._as_torch_has_it(name, found) if is_ours else found
                    loaded[name] = found
                    rpath = [*_own_folders(found.tables, found.tables.rpath), *inherited]
                    pending.append((found.tables, rpath, is_ours or found.is_unreached))
                links.append(Link(importer, name, found))
        return links

    def _as_torch_has_it(self, name: str, found: FoundLibrary) -> FoundLibrary:
        for copy in self._site.copies(name):
            tables = self._site.tables(copy.path)
            if tables and copy.holder in self._site.under_torch and tables is not found.tables:
                return FoundLibrary(tables, is_unreached=True)
        return found

    def rpath_of(self, root: Tables, package: Installed) -> list[str]:
        """Return a library's RPATH, and then that of the Python which loads it."""
        python = self._site.tables(os.path.realpath(package.path("../../../bin/python")))
        inherited = _own_folders(python, python.rpath) if python and not python.runpath else []
        return [*_own_folders(root, root.rpath), *inherited]

    def find(
        self,
        name: str,
        importer: Tables,
        package: Installed,
        rpath: Sequence[str],
        has_path: bool = True,
    ) -> FoundLibrary | None:
        """Search for a library. `rpath` covers the importer and the libraries that loaded it."""
        if isinstance(importer, PeTables):
            by_system = self._on_windows(name, importer, has_path)
        else:
            by_system = self._on_linux(name, importer, rpath)
        for path, is_from_variable in chain(by_system, self._by_package(name, importer, package)):
            tables = self._site.tables(os.path.normpath(path))
            # The loader passes over a library for another processor.
            if tables and tables.machine == importer.machine:
                return FoundLibrary(tables, is_from_variable)

        copies = self._site.copies(name) if nvidia_library(name) else []
        for copy in sorted(copies, key=lambda copy: copy.holder not in self._site.under_torch):
            tables = self._site.tables(copy.path)
            if tables and tables.machine == importer.machine:
                return FoundLibrary(tables, is_unreached=True)
        return None

    def _on_linux(self, name: str, importer: Tables, rpath: Sequence[str]) -> _Candidates:
        for path in re.split("[: ]", self._variables.get("LD_PRELOAD", "")):
            if os.path.basename(path).startswith(name):
                yield path, False
        if not importer.runpath:
            yield from _within(rpath, name)
        yield from _within(self._system.library_path, name, is_from_variable=True)
        yield from _within(_own_folders(importer, importer.runpath), name)
        yield from ((path, False) for path in self._system.standard_paths(name))

    def _on_windows(self, name: str, importer: Tables, has_path: bool) -> _Candidates:
        system = os.path.join(self._variables.get("SYSTEMROOT", "C:/Windows"), "System32")
        yield from _within([os.path.dirname(importer.file.path), system], name)
        yield from _within(self._system.path if has_path else (), name)

    def _by_package(self, name: str, importer: Tables, package: Installed) -> _Candidates:
        """Yield the paths that a package loads by itself, as far as its own Python shows."""
        site, is_windows = self._site, isinstance(importer, PeTables)
        for copy in site.copies(name):
            if not nvidia_library(name):
                is_loaded = copy.holder in site.within_reach(package) or copy.holder.is_conda
            elif copy.holder.is_conda:
                is_loaded = package.is_conda or is_windows
            else:
                is_loaded = copy.holder is package or self._loads_wheel(package, copy.holder)
            if is_loaded:
                yield copy.path, False

        homes = [self._variables.get(variable) for variable in ("CUDA_HOME", "CUDA_PATH")]
        for home in filter(None, [*homes, DEFAULT_TOOLKIT]):
            folders = [os.path.join(home, folder) for folder in _TOOLKIT_FOLDERS]
            for path, _ in _within(folders, name):
                if os.path.exists(path) and self._searches_toolkit(package, is_windows):
                    yield path, False

    def _loads_wheel(self, package: Installed, holder: Installed) -> bool:
        site = self._site
        if _PATHFINDER in site.names_required_by(package) and not site.is_torch(package):
            # It takes the newest CUDA's library of each name, whichever the package links.
            newest = cuda_major(site.copies_by_name)
            return newest in (None, package.package.built_for_cuda or newest)
        source = site.import_time(package)
        if holder in site.torch:
            return holder in site.within_reach(package) or source.imports(TORCH)
        # A package that only offers to load its extras' wheels does not count.
        is_required = holder in site.brought_by(package, with_extras=False)
        return is_required and source.mentions("CDLL") and source.mentions("nvidia")

    def _searches_toolkit(self, package: Installed, is_windows: bool) -> bool:
        if _PATHFINDER in self._site.names_required_by(package):
            return True
        return is_windows and self._site.import_time(package).mentions("CUDA_PATH")


class SystemLibraries:
    """The places where this machine's loader looks for any program, given its `variables`."""

    def __init__(self, variables: Mapping[str, str] = os.environ) -> None:
        self.library_path = re.split("[:;]", variables.get("LD_LIBRARY_PATH", ""))
        self.path = variables.get("PATH", "").split(os.pathsep)

    def __contains__(self, name: object) -> bool:
        folders = self.path if str(name).endswith(".dll") else self.library_path
        paths = [path for path, _ in _within(folders, str(name))]
        return any(map(os.path.isfile, [*paths, *self.standard_paths(str(name))]))

    def standard_paths(self, name: str) -> list[str]:
        cached = [path for path in self._cached_paths if path.endswith(f"/{name}")]
        return [*cached, *(os.path.join(folder, name) for folder in _SYSTEM_FOLDERS)]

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
