"""Reads a uv project: its `pyproject.toml` or script, its workspace, and its lock."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import replace

from gpu_arch.base.locations import url_filename
from gpu_arch.base.names import normalize, required_name
from gpu_arch.base.workspace import PROJECT_FILE, is_script, member_folders, workspace_root
from gpu_arch.errors import InputError
from gpu_arch.packages.artifact import Artifact
from gpu_arch.projects.manifests.declared import Declared, standard_requirements
from gpu_arch.projects.manifests.listing import (
    FROM_SOURCE,
    UNREADABLE,
    Listing,
    Unjudged,
    Wanted,
    What,
    beside,
    direct_source,
    locked_wheels,
)
from gpu_arch.projects.manifests.uv_settings import UvSettings, read_conflicts, read_rules
from gpu_arch.projects.manifests.values import Table, read_toml

#: In a marker, the extra cu126 of the project `app` is `extra-3-app-cu126`: 3 is the name's length.
_CHOICE = re.compile(r"'(?P<whole>(?:extra|group)-(?P<length>\d{1,3})-(?P<rest>[^']*))'")


def read_uv_project(document: Table, listing: Listing) -> None:
    """Read a project, or a script's metadata. The root of a workspace brings all its members."""
    root = (root_of(document.path) or document).table("tool").table("uv")
    settings = UvSettings.for_project(document.table("tool").table("uv"), root.path)
    settings.set_indexes(listing)
    settings.set_choice_of_releases(listing)
    read_rules(root, listing)

    projects = [document, *members_of(document)]
    names = {normalize(project.table("project").text("name")) for project in projects}
    for project in projects:
        own = project.table("tool").table("uv")
        read_conflicts(own, listing)
        settings = UvSettings.for_project(own, root.path)
        sources = {}
        for table in (root.table("sources"), own.table("sources")):
            for name in table:
                sources[normalize(name)] = table.tables(name)
        for origin, group, text in _declared(project, listing):
            name = normalize(required_name(text))
            if name and name in names:
                continue  # a member, whose own requirements are read too
            if project is not document or is_script(document.path):
                listing.beyond_add[name] = document.path
            requirement = listing.add_requirement(origin, text, group)
            if requirement:
                wanted = Wanted(requirement, listing.indexes)
                what = _from_source(wanted, sources.get(name, []), group, settings, listing)
                listing.revise_last(what)


def _declared(project: Table, listing: Listing) -> Iterator[Declared]:
    if is_script(project.path):
        for text in project.texts("dependencies"):
            yield Declared(project.origin("dependencies"), "", text)
    yield from standard_requirements(project, listing)
    own = project.table("tool").table("uv")
    if "dev-dependencies" in own and listing.reads_group("dev"):
        for text in own.texts("dev-dependencies"):
            yield Declared(own.origin("dev-dependencies"), "dev", text)


def _from_source(
    wanted: Wanted, sources: list[Table], group: str, settings: UvSettings, listing: Listing
) -> What:
    """Apply the first of a package's `[tool.uv.sources]` that holds here."""
    for source in sources:
        only_for = normalize(source.text("extra") or source.text("group"))
        try:
            if only_for not in ("", group) or not listing.holds(source.text("marker")):
                continue
        except UNREADABLE:
            return Unjudged("the marker of its source cannot be read", is_mistake=True)

        if "index" in source:
            name = source.text("index")
            index = settings.named_index(name, listing)
            if index:
                return replace(wanted, indexes=(index,))
            if name.lower() == "pypi":
                return replace(wanted, indexes=())
            raise InputError(f"{source.origin('index')}: {name!r} is not defined; add it")
        return direct_source(source) or Unjudged(FROM_SOURCE)
    return wanted


def root_of(path: str) -> Table | None:
    """Return the workspace root that has a project as a member. uv reads only its constraints."""
    root = None if is_script(path) else workspace_root(path)
    return _read_like(root, path) if root else None


def members_of(root: Table) -> list[Table]:
    """Return the other projects of a workspace, given its root."""
    members = []
    for folder in member_folders(root.path, root.values):
        path = os.path.join(folder, PROJECT_FILE)
        if os.path.isfile(path) and not os.path.samefile(path, root.path):
            members.append(_read_like(path, root.path))
    return members


def _read_like(path: str, given: str) -> Table:
    """Read a file under a relative path, if that is how the user gave the file that led to it."""
    return read_toml(path if os.path.isabs(given) else os.path.relpath(path))


def lock_path_of(path: str) -> str:
    """Return where uv keeps the lock of a script, or of a workspace's root."""
    return f"{path}.lock" if is_script(path) else os.path.join(os.path.dirname(path), "uv.lock")


def read_uv_lock(document: Table, listing: Listing) -> None:
    """Read a lock. It covers every platform, so follow its edges to find this one's packages."""
    if document.values.get("version") != 1:
        raise InputError(f"{document.path} is not in version 1 of its format; upgrade gpu-arch")
    listing.require_python(document.text("requires-python"))
    read_conflicts(document, listing)
    graph = _LockGraph(document, listing)

    # Groups that exclude each other are followed one at a time, so that each gets its own verdict.
    groups = listing.groups_read(name for table in graph.group_tables() for name in table)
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


def is_member(package: Table, members: Collection[str]) -> bool:
    """Tell whether a locked package is the project itself, or one of its workspace's `members`."""
    folders = map(package.table("source").text, ("editable", "virtual"))
    return package.text("name") in members or "." in folders


class _LockGraph:
    def __init__(self, document: Table, listing: Listing) -> None:
        self._listing = listing
        self._manifest = document.table("manifest")
        self._packages = document.tables("package")
        self._numbers_by_name: dict[str, list[int]] = {}
        self._roots = []

        members = set(self._manifest.texts("members"))
        for number, package in enumerate(self._packages):
            self._numbers_by_name.setdefault(package.text("name"), []).append(number)
            if is_member(package, members):
                self._roots.append(number)

    def installed(self, groups: Collection[str]) -> dict[int, Table]:
        """Return the packages that some groups install, by their position in the lock."""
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

    def group_tables(self) -> list[Table]:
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
        for table in self.group_tables():
            for name in table:
                if normalize(name) in groups:
                    edges += table.tables(name)
        if not edges and not self._roots:
            return self._packages
        return edges

    def _targets(self, edge: Table, groups: Collection[str]) -> list[int]:
        """Find the packages that an edge names. It has a version and source only if ambiguous."""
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
        return any(self._listing.may_hold(marker, choice) for choice in choices or [""])


def _add(package: Table, group: str, listing: Listing) -> None:
    files = []
    for wheel in package.tables("wheels"):
        location = _location(wheel, package.table("source"))
        filename = url_filename(location.replace("\\", "/"))
        files.append(Artifact.named(filename, wheel.text("hash").partition("sha256:")[2], location))

    name, version = normalize(package.text("name")), package.text("version")
    asked = f"{name}=={version}" if version else name
    listing.add(package.path, asked, name, locked_wheels(files), group)


def _location(wheel: Table, source: Table) -> str:
    """Return a wheel's address. A path is relative to its local index, or is the source itself."""
    url = wheel.text("url") or source.text("url")
    if url:
        return url
    registry = source.text("registry")
    folder = "" if "://" in registry else registry
    return beside(wheel.path, os.path.join(folder, wheel.text("path") or source.text("path")))
