"""The libraries of an environment, and whose they are."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from gpu_arch.catalog.rules import Rules
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence.installed import Installed
from gpu_arch.linking.facts import SharedFiles
from gpu_arch.linking.overwritten import shared_files
from gpu_arch.names import normalize, required_name
from gpu_arch.scan import headers
from gpu_arch.scan.elf import ElfTables
from gpu_arch.scan.pe import PeTables
from gpu_arch.scan.tables import Tables
from gpu_arch.source import LocalFile

TORCH = "torch"
#: The library that every build of torch has, and nearly every extension links.
TORCH_BASE = frozenset({"libc10.so", "c10.dll"})
#: What tells apart the builds of one library for several CUDAs, torches or FFmpegs.
VERSIONS = re.compile(r"\d+")
VERSIONS_AND_DEVICES = re.compile(r"\d+|cpu|cuda")


class Copy(NamedTuple):
    holder: Installed
    path: str


class Site:
    """Each file is opened at most once, and only when a question needs it."""

    def __init__(self, packages: Sequence[Installed], rules: Rules) -> None:
        wheels = {package.name for package in packages if not package.is_conda}
        # Where pip has installed over a conda package, the files are pip's.
        self.packages = [one for one in packages if not one.is_conda or one.name not in wheels]
        self.rules = rules
        self._by_name = {normalize(package.name): package for package in self.packages}
        self._tables: dict[str, Tables | None] = {}
        self._libraries: dict[Installed, tuple[Tables, ...]] = {}
        self._required: dict[Installed, set[Installed]] = {}

    def find(self, name: str) -> Installed | None:
        return self._by_name.get(normalize(name))

    def tables(self, path: str) -> Tables | None:
        """None for a file that is gone, is damaged, or is no library that we read."""
        if path not in self._tables:
            self._tables[path] = _read_tables(path)
        return self._tables[path]

    def libraries_of(self, package: Installed) -> tuple[Tables, ...]:
        """The largest first. A library that has several names is given once."""
        if package not in self._libraries:
            self._libraries[package] = tuple(self._read_libraries(package))
        return self._libraries[package]

    def _read_libraries(self, package: Installed) -> list[Tables]:
        by_identity: dict[tuple[str, int], Tables] = {}
        for name in package.libraries:
            tables = self.tables(package.path(name))
            if tables:
                path = tables.file.path
                target = os.path.realpath(path) if os.path.islink(path) else path
                by_identity.setdefault((target, tables.file.size), tables)
        return sorted(by_identity.values(), key=_size, reverse=True)

    def copies(self, name: str) -> list[Copy]:
        """The files in the environment that could be loaded under a name."""
        return [copy for copy in self._copies.get(name.lower(), ()) if self.tables(copy.path)]

    @cached_property
    def _copies(self) -> dict[str, list[Copy]]:
        copies = defaultdict(list)
        for package in self.packages:
            for library in package.libraries:
                name = os.path.basename(library).lower()
                copies[name].append(Copy(package, package.path(library)))
        return copies

    @property
    def file_names(self) -> Iterable[str]:
        return self._copies.keys()

    @cached_property
    def shared_files(self) -> list[SharedFiles]:
        return shared_files(self.packages)

    def is_torch(self, package: Installed) -> bool:
        rule = self.rules.of(package.package.ecosystem, package.name)
        return rule is not None and rule.name == TORCH

    @cached_property
    def torch(self) -> list[Installed]:
        """The packages that make up the torch that Python imports. conda has two."""
        parts = list(filter(self.is_torch, self.packages))
        return [part for part in parts if not part.is_conda] or parts

    def within_reach(self, package: Installed) -> set[Installed]:
        """The packages whose libraries it may load by their paths. torch's are loaded for it."""
        reach = self.brought_by(package)
        for tables in self.libraries_of(package):
            if not TORCH_BASE.isdisjoint(tables.needed):
                return reach.union(self.torch)
        return reach

    def brought_by(self, package: Installed) -> set[Installed]:
        """Itself and all that it may depend on, with any extras."""
        brought, pending = {package}, [package]
        while pending:
            fresh = self._required_by(pending.pop()) - brought
            brought |= fresh
            pending += fresh
        return brought

    def _required_by(self, package: Installed) -> set[Installed]:
        if package not in self._required:
            names = set(map(required_name, package.package.requires))
            self._required[package] = set(filter(None, map(self.find, names)))
        return self._required[package]


def _read_tables(path: str) -> Tables | None:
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


def _size(tables: Tables) -> int:
    return tables.file.size


def alternatives(libraries: Iterable[Tables], varying: re.Pattern[str]) -> list[list[Tables]]:
    """Groups the libraries of which a package needs only one. The order is kept."""
    groups = defaultdict(list)
    for tables in libraries:
        groups[varying.sub("", tables.file.path)].append(tables)
    return list(groups.values())
