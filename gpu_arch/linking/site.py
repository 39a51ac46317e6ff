"""Index an environment's libraries by package, and find those overwritten or removed."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from gpu_arch.base.names import normalize
from gpu_arch.base.source import LocalFile
from gpu_arch.catalog.rules import Rules
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence.installed import Installed, modified
from gpu_arch.linking import preload
from gpu_arch.linking.facts import Certainty, RemovedFiles, SharedFiles
from gpu_arch.linking.importing import ImportTime
from gpu_arch.scan import headers
from gpu_arch.scan.elf import ElfTables
from gpu_arch.scan.pe import PeTables
from gpu_arch.scan.tables import Tables

TORCH = "torch"
#: The library that every build of torch has, and nearly every extension links.
TORCH_BASE = frozenset({"libc10.so", "c10.dll"})
#: The parts of a path that vary among a library's builds for several CUDAs, torches or FFmpegs.
VERSIONS = re.compile(r"\d+")
VERSIONS_AND_DEVICES = re.compile(r"\d+|cpu|cuda")

_EXTENSION_MODULE = re.compile(r"\.(cpython-[\w-]+\.so|abi3\.so|pyd)$")


class LibraryCopy(NamedTuple):
    holder: Installed
    path: str


class Site:
    """The packages of an environment. Each library is opened on demand, and at most once."""

    def __init__(self, packages: Sequence[Installed], rules: Rules) -> None:
        wheels = {package.name for package in packages if not package.is_conda}
        # Where pip has installed over a conda package, the files are pip's.
        self.packages = [one for one in packages if not one.is_conda or one.name not in wheels]
        self.rules = rules
        self._by_name = {normalize(package.name): package for package in self.packages}
        self.tables = cache(_read_tables)
        self.libraries_of = cache(self._read_libraries)
        self.import_time = cache(ImportTime)
        self.names_required_by = cache(_required_names)

    def find(self, name: str) -> Installed | None:
        return self._by_name.get(normalize(name))

    def _read_libraries(self, package: Installed) -> Sequence[Tables]:
        """Read a package's libraries, the largest first. One with several names counts once."""
        by_identity: dict[tuple[str, int], Tables] = {}
        for name in package.libraries:
            tables = self.tables(package.path(name))
            if tables:
                path = tables.file.path
                target = os.path.realpath(path) if os.path.islink(path) else path
                by_identity.setdefault((target, tables.file.size), tables)
        return sorted(by_identity.values(), key=lambda tables: tables.file.size, reverse=True)

    def copies(self, name: str) -> list[LibraryCopy]:
        """List the files in the environment that could be loaded under a name."""
        return [
            copy for copy in self.copies_by_name.get(name.lower(), ()) if self.tables(copy.path)
        ]

    @cached_property
    def copies_by_name(self) -> dict[str, list[LibraryCopy]]:
        copies = defaultdict(list)
        for package in self.packages:
            for library in package.libraries:
                name = os.path.basename(library).lower()
                copies[name].append(LibraryCopy(package, package.path(library)))
        return copies

    @cached_property
    def shared_files(self) -> list[SharedFiles]:
        return _find_shared_files(self.packages)

    def is_torch(self, package: Installed) -> bool:
        rule = self.rules.of(package.package.ecosystem, package.name)
        return rule is not None and rule.name == TORCH

    @cached_property
    def torch(self) -> list[Installed]:
        """The packages that make up the torch that Python imports. conda has two."""
        parts = list(filter(self.is_torch, self.packages))
        return [part for part in parts if not part.is_conda] or parts

    @cached_property
    def preloaded(self) -> dict[str, set[str]]:
        """The paths that the preload files of all its folders load, by import name."""
        paths: dict[str, set[str]] = defaultdict(set)
        for folder in {package.root for package in self.packages}:
            for name, listed in preload.written(folder).items():
                paths[name].update(listed)
        return paths

    @cached_property
    def under_torch(self) -> set[Installed]:
        return set().union(*map(self.brought_by, self.torch))

    def within_reach(self, package: Installed) -> set[Installed]:
        """Return the packages whose libraries a package may load by path, torch's included."""
        reach = self.brought_by(package)
        for tables in self.libraries_of(package):
            if not TORCH_BASE.isdisjoint(tables.needed):
                return reach.union(self.torch)
        return reach

    def brought_by(self, package: Installed, with_extras: bool = True) -> set[Installed]:
        """Return a package and all that it may depend on. `with_extras` is about its own extras."""
        brought, pending = {package}, [package]
        while pending:
            parent = pending.pop()
            names = self.names_required_by(parent, with_extras or parent is not package)
            fresh = set(filter(None, map(self.find, names))) - brought
            brought |= fresh
            pending += fresh
        return brought


def _required_names(package: Installed, with_extras: bool = False) -> set[str]:
    return package.package.required_names(with_extras)


def _read_tables(path: str) -> Tables | None:
    """Open a library. Return None if it is missing, damaged, or in a format that is not read."""
    try:
        file = LocalFile(path)
        head = b"".join(file.chunks(0, headers.HEAD_SIZE))
        if head.startswith(headers.ELF64_LITTLE):
            return ElfTables(file, head)
        if head.startswith(headers.PE_MAGIC):
            return PeTables(file, head)
    except GpuArchError:
        pass  # the scanner reports a damaged library
    return None


def alternatives(libraries: Iterable[Tables], varying: re.Pattern[str]) -> list[list[Tables]]:
    """Group the libraries of which a package needs only one, keeping their order."""
    groups = defaultdict(list)
    for tables in libraries:
        groups[varying.sub("", tables.file.path)].append(tables)
    return list(groups.values())


def _find_shared_files(packages: Sequence[Installed]) -> list[SharedFiles]:
    recorded: dict[str, dict[Installed, int | None]] = defaultdict(dict)
    for package in packages:
        for library, size in package.libraries.items():
            # Libraries found in a source folder have whole paths, and no record claims them.
            if not package.is_conda and not os.path.isabs(library):
                recorded[package.path(library)][package] = size
    shared: dict[tuple[Installed, ...], list[str]] = defaultdict(list)
    for path, sizes in recorded.items():
        if len(sizes) > 1:
            shared[tuple(sizes)].append(path)

    facts = []
    for sharers, paths in shared.items():
        on_top, certainty = _on_top(sharers, {path: recorded[path] for path in paths})
        beneath = tuple(one.package for one in sharers if one is not on_top)
        facts.append(SharedFiles(on_top.package, beneath, tuple(paths), certainty))
    return facts


def _on_top(
    sharers: Sequence[Installed], recorded: dict[str, dict[Installed, int | None]]
) -> tuple[Installed, Certainty]:
    """Find whose files are on disk, by their recorded sizes or else by the latest install.

    uv installs several wheels at once, so each may win some files. The largest file decides.
    """
    on_disk = {path: os.path.getsize(path) for path in recorded if os.path.isfile(path)}
    for path in sorted(on_disk, key=on_disk.__getitem__, reverse=True):
        matching = [one for one in sharers if recorded[path][one] == on_disk[path]]
        if len(matching) == 1:
            return matching[0], Certainty.MEASURED
    last = max(sharers, key=lambda one: modified(one.record))
    sizes = [set(by_package.values()) for by_package in recorded.values()]
    are_alike = all(len(distinct) == 1 and None not in distinct for distinct in sizes)
    return last, Certainty.POSSIBLE if are_alike else Certainty.LIKELY


def removed_files(package: Installed) -> RemovedFiles | None:
    """Find deleted modules. Slimmed images lack some, so it is certain only if all are gone."""
    modules = list(filter(_EXTENSION_MODULE.search, package.libraries)) or package.libraries
    gone = tuple(path for path in map(package.path, modules) if not os.path.exists(path))
    if not gone or package.is_conda:
        return None
    certainty = Certainty.MEASURED if len(gone) == len(modules) else Certainty.POSSIBLE
    return RemovedFiles(package.package, gone, certainty)
