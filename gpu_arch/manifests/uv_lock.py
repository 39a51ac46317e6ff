"""`uv.lock`. It serves every platform, so its dependencies are followed to see what is for ours."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Collection

from gpu_arch.errors import InputError
from gpu_arch.locations import url_filename
from gpu_arch.manifests.listing import FROM_SOURCE, UNREADABLE, Listing, Locked, Unjudged, beside
from gpu_arch.manifests.uv_rules import read_conflicts
from gpu_arch.manifests.values import Table
from gpu_arch.names import normalize
from gpu_arch.packages.artifact import Artifact

#: In a marker, the extra cu126 of the project `app` is `extra-3-app-cu126`: 3 is the name's length.
_CHOICE = re.compile(r"'(?P<whole>(?:extra|group)-(?P<length>\d{1,3})-(?P<rest>[^']*))'")


def read_uv_lock(document: Table, listing: Listing) -> None:
    if document.values.get("version") != 1:
        raise InputError(f"{document.path} is not in version 1 of its format; upgrade gpu-arch")
    listing.require_python(document.text("requires-python"))
    read_conflicts(document, listing)
    graph = _Graph(document, listing)

    # Groups that exclude each other are followed one at a time, so that each gets its own verdict.
    groups = {normalize(name) for name in graph.group_names() if listing.reads_group(name)}
    exclusive = groups & set().union(*listing.conflicts)
    if listing.groups is not None and len(exclusive) < 2:
        exclusive = set()
    shared = groups - exclusive

    always = graph.installed(shared)
    for package in always.values():
        _add(package, "", listing)
    for group in sorted(exclusive):
        for number, package in graph.installed(shared | {group}).items():
            if number not in always:
                _add(package, group, listing)


class _Graph:
    def __init__(self, document: Table, listing: Listing) -> None:
        self._listing = listing
        self._manifest = document.table("manifest")
        self._packages = document.tables("package")
        self._numbers_by_name: dict[str, list[int]] = {}
        self._roots = []

        members = set(self._manifest.texts("members"))
        for number, package in enumerate(self._packages):
            name, source = package.text("name"), package.table("source")
            self._numbers_by_name.setdefault(name, []).append(number)
            if name in members or "." in (source.text("editable"), source.text("virtual")):
                self._roots.append(number)

    def group_names(self) -> list[str]:
        names: list[str] = []
        for table in self._group_tables():
            names.extend(table)
        return names

    def installed(self, groups: Collection[str]) -> dict[int, Table]:
        """The packages that some groups bring, by their place in the lock."""
        installed = {}
        followed = {(number, "") for number in self._roots}
        edges = deque(self._first_edges(groups))
        while edges:
            edge = edges.popleft()
            for number in self._targets(edge, groups):
                package = self._packages[number]
                for extra in ("", *edge.texts("extra")):
                    if (number, extra) in followed:
                        continue
                    followed.add((number, extra))
                    if extra:
                        edges.extend(package.table("optional-dependencies").tables(extra))
                    else:
                        edges.extend(package.tables("dependencies"))
                        installed[number] = package
        return installed

    def _group_tables(self) -> list[Table]:
        tables = [self._manifest.table("dependency-groups")]
        for number in self._roots:
            root = self._packages[number]
            tables += [root.table("optional-dependencies"), root.table("dev-dependencies")]
        return tables

    def _first_edges(self, groups: Collection[str]) -> list[Table]:
        edges = []
        for number in self._roots:
            edges += self._packages[number].tables("dependencies")
        if not self._roots:
            # A script's lock has requirements in place of a project.
            edges += self._manifest.tables("requirements")
        for table in self._group_tables():
            for name in table:
                if normalize(name) in groups:
                    edges += table.tables(name)
        if not edges and not self._roots:
            return self._packages
        return edges

    def _targets(self, edge: Table, groups: Collection[str]) -> list[int]:
        """An edge gives a version and a source only where the name alone is ambiguous."""
        if not self._holds(edge.text("marker"), groups):
            return []
        targets = []
        keys = [key for key in ("version", "source") if key in edge]
        for number in self._numbers_by_name.get(edge.text("name"), ()):
            package = self._packages[number]
            if any(edge.values[key] != package.values.get(key) for key in keys):
                continue
            forks = package.texts("resolution-markers") or [""]
            if any(self._holds(fork, groups) for fork in forks):
                targets.append(number)
        return targets

    def _holds(self, marker: str, groups: Collection[str]) -> bool:
        choices = set()
        for choice in _CHOICE.finditer(marker):
            group = choice["rest"][int(choice["length"]) + 1 :]
            if normalize(group) in groups:
                choices.add(choice["whole"])
        try:
            return any(self._listing.holds(marker, extra=choice) for choice in choices or [""])
        except UNREADABLE:
            return True  # better judged in vain than passed over


def _add(package: Table, group: str, listing: Listing) -> None:
    files = []
    for wheel in package.tables("wheels"):
        location = _location(wheel, package.table("source"))
        filename = url_filename(location.replace("\\", "/"))
        file = Artifact.named(filename, wheel.text("hash").partition("sha256:")[2], location)
        if file and filename.endswith(".whl"):
            files.append(file)

    name, version = normalize(package.text("name")), package.text("version")
    asked = f"{name}=={version}" if version else name
    what = Locked(tuple(files)) if files else Unjudged(FROM_SOURCE)
    listing.add(package.path, asked, name, what, group)


def _location(wheel: Table, source: Table) -> str:
    """The wheels of a local index are named from it, and that of a path source is the source."""
    url = wheel.text("url") or source.text("url")
    if url:
        return url
    registry = source.text("registry")
    folder = "" if "://" in registry else registry
    return beside(wheel.path, os.path.join(folder, wheel.text("path") or source.text("path")))
