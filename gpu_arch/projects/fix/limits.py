"""Limits an edit to the groups and platforms where it is needed and does no harm.

A new pin applies only where one of the file's requirements depends on the package. No change
applies on a platform that would lose its wheel, or where another release is required. A listing
covers only this platform, so `written_in` lists the file's requirements for all of them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement

from gpu_arch.base.names import normalize
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import allows
from gpu_arch.projects.check.checker import Checker
from gpu_arch.projects.fix import environment, pixi, poetry, pyproject
from gpu_arch.projects.fix.conditions import (
    ALWAYS,
    NEVER,
    Condition,
    Environment,
    Platform,
    Scope,
    environments_where,
    served_by,
)
from gpu_arch.projects.fix.edit import Addition
from gpu_arch.projects.manifests.declared import dynamic_files
from gpu_arch.projects.manifests.formats import Format, Manifest
from gpu_arch.projects.manifests.listing import UNREADABLE, Listing, Wanted
from gpu_arch.projects.manifests.pip_file import logical_lines
from gpu_arch.projects.manifests.pixi import feature_tables, platforms_of, pypi_requirements
from gpu_arch.projects.manifests.poetry import (
    dependency_tables,
    extras_with,
    ranges_of,
    variants_of,
)
from gpu_arch.projects.manifests.uv import members_of
from gpu_arch.projects.manifests.values import Table
from gpu_arch.resolve.metadata import requirements_of
from gpu_arch.resolve.working_set import WorkingSet

#: A package, with the extras that are asked of it.
_Node = tuple[str, frozenset[str]]


class Written(NamedTuple):
    """A requirement or constraint in a file. Its marker is in `condition`."""

    group: str
    requirement: Requirement
    condition: Condition


class EditLimits:
    """The limits of the edit that turns `request`, from some `groups` of a file, into `fit`."""

    def __init__(
        self,
        checker: Checker,
        written: Sequence[Written],
        groups: frozenset[str],
        request: Sequence[Wanted],
        fit: WorkingSet,
        wheels: dict[str, Artifact | None],
    ) -> None:
        """Work out the scope. `wheels` has the file of each package installed after the edit."""
        self._checker = checker
        self._listing = checker.listing
        self._here = checker.listing.interpreter.markers
        self._written = written
        self._groups = groups
        self._request = {wanted.name: wanted for wanted in request}
        self._fit = fit
        self._wheels = wheels
        self._needs: dict[_Node, list[tuple[Requirement, Condition]]] = {}
        self._parents = [(line, self._brought_by(line)) for line in self._lines_installed_here()]
        self.scope = Scope.sparing([*self._without_wheels(), *self._in_conflict()], self._here)

    def additions(self) -> Iterator[Addition]:
        """Yield the new pins, each only for the groups and platforms that need its package."""
        for pin in self._fit.additions:
            conditions: dict[str, Condition] = defaultdict(lambda: NEVER)
            parents = defaultdict(list)
            for line, brought in self._parents:
                if normalize(pin.name) in brought:
                    conditions[line.group] |= line.condition & brought[normalize(pin.name)]
                    parents[line.group].append(normalize(line.requirement.name))
            if not conditions:
                # The parent's metadata is unavailable, so only this platform is known to need it.
                here = Condition.of(f"sys_platform == '{self._here.get('sys_platform')}'")
                yield Addition(pin, "", self.scope.narrowed(here), ())
            always_installed = conditions[""]
            for group, names in parents.items():
                if not group or always_installed | conditions[group] != always_installed:
                    condition = self.scope.narrowed(conditions[group])
                    yield Addition(pin, group, condition, tuple(names))

    def libraries(self, needed: Iterable[tuple[Requirement, str]]) -> Iterator[Addition]:
        """Yield additions for this platform, beside each line that leads to their users."""
        here = Condition.of(f"sys_platform == '{self._here.get('sys_platform')}'")
        for library, user in needed:
            lines = [line for line, brought in self._parents if user in brought]
            groups = dict.fromkeys(line.group for line in lines)
            for group in [""] if "" in groups or not groups else groups:
                parents = [
                    normalize(line.requirement.name) for line in lines if line.group == group
                ]
                yield Addition(library, group, here, tuple(parents), is_dependency=True)

    def _lines_installed_here(self) -> Iterator[Written]:
        """Yield the requirements that apply here. Constraints install nothing."""
        by_requirement = defaultdict(list)
        for line in self._written:
            if line.condition.holds({**self._here, "extra": line.group}):
                name = normalize(line.requirement.name)
                by_requirement[name, line.requirement.specifier].append(line)
        for entry in self._listing.entries:
            if entry.group not in self._groups or not isinstance(entry.what, Wanted):
                continue
            lines = by_requirement[entry.name, entry.what.requirement.specifier]
            # A group may include another, in which the line is written.
            in_group = [line for line in lines if line.group == entry.group]
            for line in in_group or lines:
                yield line._replace(group=entry.group)

    def _brought_by(self, line: Written) -> dict[str, Condition]:
        """Return each package that a requirement installs, with the marker for when it does."""
        changed = self._fit.changes.get(normalize(line.requirement.name))
        root = _node_of(changed or line.requirement)
        if changed and root[0] == normalize(line.requirement.name):
            root = (root[0], root[1] | _node_of(line.requirement)[1])
        conditions = {root: ALWAYS}
        pending = [root]
        while pending:
            parent = pending.pop()
            for need, condition in self._needs_of(parent):
                if not condition.holds(self._here):
                    continue
                known = conditions.get(_node_of(need), NEVER)
                widened = known | conditions[parent] & condition
                if widened != known:
                    conditions[_node_of(need)] = widened
                    pending.append(_node_of(need))

        by_name: dict[str, Condition] = {}
        for (name, _), condition in conditions.items():
            by_name[name] = by_name.get(name, NEVER) | condition
        return by_name

    def _needs_of(self, node: _Node) -> list[tuple[Requirement, Condition]]:
        if node not in self._needs:
            name, extras = node
            wheel = self._wheels.get(name)
            texts = requirements_of(wheel, self._checker.context) if wheel else None
            self._needs[node] = []
            for text in texts or ():
                try:
                    need = Requirement(text)
                    self._needs[node].append((need, Condition.of(need.marker).given_extras(extras)))
                except UNREADABLE:
                    continue
        return self._needs[node]

    def _in_conflict(self) -> Iterator[Environment]:
        """Yield the environments where the file or a dependency requires another release."""
        lines = [line for line in self._written if line.group in self._groups]
        needs = [(line.requirement, line.condition) for line in lines]
        for of_package in self._needs.values():
            needs += of_package
        for need, condition in needs:
            version = self._fit.version_of(normalize(need.name))
            is_other = version and (need.url or not allows(need, version))
            if is_other and not condition.holds(self._here):
                yield from environments_where(condition)

    def _without_wheels(self) -> Iterator[Environment]:
        """Yield the platforms that had a wheel, and have none of the new release."""
        lost: set[Platform] = set()
        for name, new in self._fit.changes.items():
            if new and name in self._request:
                lost |= self._served(self._request[name].requirement) - self._served_after(new)
        for pin in self._fit.additions:
            had = self._served(Requirement(pin.name)) | self._served_by_parents(pin.name)
            lost |= had - self._served_after(pin)
        for platform in lost:
            yield platform.environment(self._here["python_version"])

    def _served_by_parents(self, name: str) -> set[Platform]:
        """Return the parents' platforms. Their other wheels may not depend on the package."""
        served = set()
        for (parent, _), needs in self._needs.items():
            wheel = self._wheels.get(parent)
            is_parent = any(normalize(need.name) == normalize(name) for need, _ in needs)
            if wheel and is_parent and wheel.platform == self._listing.interpreter.platform:
                served |= self._served(Requirement(f"{parent}=={wheel.version}"))
        return served

    def _served_after(self, new: Requirement) -> set[Platform]:
        if normalize(new.name) not in self._fit.from_index:
            return self._served(new)
        declared = self._checker.planner.offers.declared(normalize(new.name))
        return served_by(wheel for wheel in declared if allows(new, wheel.version))

    def _served(self, requirement: Requirement) -> set[Platform]:
        name = normalize(requirement.name)
        indexes = self._request[name].indexes if name in self._request else self._listing.indexes
        offer = self._checker.planner.offers.first_of(name, indexes or [self._listing.options])
        return served_by(wheel for wheel in offer.wheels if allows(requirement, wheel.version))


def _node_of(requirement: Requirement) -> _Node:
    return normalize(requirement.name), frozenset(map(normalize, requirement.extras))


def written_in(manifest: Manifest, texts: Mapping[str, str], listing: Listing) -> list[Written]:
    """Return the requirements and constraints on wheels. `texts` has the text of each file."""
    written: list[Written] = []
    if manifest.format in (Format.REQUIREMENTS, Format.ENVIRONMENT):
        for path, text in texts.items():
            if manifest.format is Format.ENVIRONMENT and path == manifest.path:
                text = environment.pip_text(text)
            for line in logical_lines(text):
                written += _parsed(line.text.partition(" -")[0])
        return written

    document = manifest.document
    tools = document.table("tool")
    for project in (document, *members_of(document)):
        for group, text in pyproject.requirements_in(project.values):
            written += _parsed(text, group)
        for group, paths in dynamic_files(project).items():
            for path in paths:
                for line in logical_lines(texts[path]):
                    written += _parsed(line.text, group)
    for item in tools.table("uv").items("constraint-dependencies"):
        written += _parsed(item)
    if listing.installer == "poetry":
        written += _in_poetry(tools.table("poetry"), "dependencies" in document.table("project"))
    elif listing.installer == "pixi":
        written += _in_pixi(tools.table("pixi") if "pixi" in tools else document)
    return written


def _parsed(text: str, group: str = "", condition: Condition = ALWAYS) -> Iterator[Written]:
    """Yield the requirement in a text, if it is one. `condition` is added to its marker."""
    try:
        requirement = Requirement(text)
        condition &= Condition.of(requirement.marker)
    except UNREADABLE:
        return
    requirement.marker = None
    yield Written(group, requirement, condition)


def _in_poetry(own: Table, has_standard: bool) -> Iterator[Written]:
    for group, table in dependency_tables(own):
        if has_standard and not group:
            continue
        for name in table:
            for variant in variants_of(table, name):
                highest = ranges_of(variant.text("version"))[0]
                text = f"{name}[{','.join(variant.texts('extras'))}]{highest}"
                extras = extras_with(own, name) if variant.flag("optional") else []
                for in_group in extras or [group]:
                    yield from _parsed(text, in_group, poetry.condition_of(variant.values))


def _in_pixi(manifest: Table) -> Iterator[Written]:
    for group, feature in feature_tables(manifest):
        targets = feature.table("target")
        for selector in ("", *targets):
            condition = pixi.condition_of(selector, platforms_of(manifest))
            for text in pypi_requirements(targets.table(selector) if selector else feature):
                yield from _parsed(text, group, condition)
