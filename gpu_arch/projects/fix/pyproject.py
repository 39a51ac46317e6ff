"""Edits `pyproject.toml`, or a script's metadata: the standard tables, and those of uv and PDM."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import tomlkit
from packaging.requirements import Requirement

from gpu_arch.base.names import normalize, required_name
from gpu_arch.projects.fix import tables
from gpu_arch.projects.fix.conditions import ALWAYS, NEVER, Condition
from gpu_arch.projects.fix.edit import Addition, Edit, NamedIndex, with_condition
from gpu_arch.resolve.prebuilt import INDEX_PREFIX


def edit_standard(document: Any, edit: Edit) -> None:
    # A parent may be renamed by the edit.
    places = [array_of_parent(document, added) for added in edit.additions]
    for group, array in arrays_in(document):
        _edit_array(array, group, edit)
    for added, array in zip(edit.additions, places, strict=True):
        if array is None:
            array = dict(arrays_in(document)).get(added.group)
        if array is None:
            array = tables.ensure(document, "project").setdefault("dependencies", tomlkit.array())
        array.append(str(added))


def edit_plain(document: Any, edit: Edit) -> None:
    """Edit a project that names no installer. It may be a new one of uv's, which needs a source."""
    edit_standard(document, edit)
    if edit.index:
        add_uv_index(document, edit.index, edit)


def array_of_parent(document: Any, added: Addition) -> Any | None:
    """Find the array that lists a pin's parent. An extra and a group can share a name."""
    for group, array in arrays_in(document):
        names = {normalize(required_name(item)) for item in array if isinstance(item, str)}
        if group == added.group and names.intersection(added.parents):
            return array
    return None


def edit_uv(projects: Sequence[Any], root: Any, edit: Edit) -> None:
    """Edit the projects of a uv workspace, of which the user has named the first.

    Where a constraint in the `root` is enough, the requirement stays as written.
    """
    written = [pair for project in projects for pair in requirements_in(project)]
    own = tables.find(root, "tool", "uv")
    constraints = own.get("constraint-dependencies", tomlkit.array())
    constrained = {edit.name_changed_in(text) for text in constraints}
    _edit_array(constraints, "", edit)

    # A constraint will not do for a package from another index, since uv applies sources only to
    # direct dependencies. Nor will it with conflicting extras, since it applies to all of them.
    def is_constraint(name: str) -> bool:
        return not (edit.index_for(name) or edit.listing.conflicts or name in edit.unsourced)

    changes, additions, pins = {}, [], []
    for name, new in edit.changes.items():
        if new and is_constraint(name) and _allows_as_written(written, name, new):
            if name not in constrained:
                where = edit.scope.narrowed(_where_required(written, name, edit))
                pins.append(with_condition(f"{new.name}{new.specifier}", where))
        else:
            changes[name] = new
    for added in edit.additions:
        if is_constraint(added.pin.name) and not added.is_dependency:
            pins.append(str(added))
        else:
            additions.append(added)

    homes = [_home_of(added, projects) for added in additions]
    for project in projects:
        own_pins = [added for added, home in zip(additions, homes, strict=True) if home is project]
        edit_standard(project, replace(edit, changes=changes, additions=tuple(own_pins)))
    for text in dict.fromkeys(pins):
        constraints.append(text)
    if pins and "constraint-dependencies" not in own:
        tables.ensure(root, "tool", "uv")["constraint-dependencies"] = constraints
    for project in projects:
        # A member's own source would hide the root's.
        sources = map(normalize, tables.find(project, "tool", "uv", "sources"))
        if edit.index and (project is projects[0] or any(map(edit.index_for, sources))):
            add_uv_index(project, edit.index, edit)
        drop_uv_sources(project, edit.unsourced)


def _home_of(added: Addition, projects: Sequence[Any]) -> Any:
    """Find the project that lists a pin's parent, or else the first that lists anything."""
    parents = [project for project in projects if array_of_parent(project, added) is not None]
    return [*parents, *(project for project in projects if any(arrays_in(project))), *projects][0]


def edit_pdm(document: Any, edit: Edit) -> None:
    edit_standard(document, edit)
    if edit.index:
        name, url, packages = edit.index
        pdm = tables.ensure(document, "tool", "pdm")
        for source in pdm.get("source", ()):
            included = source.get("include_packages", [])
            for package in set(included).intersection(packages):
                included.remove(package)
        fields = {"include_packages": list(packages), "exclude_packages": ["*"]}
        tables.add_named(pdm, "source", name=name, url=url, **fields)


def arrays_in(document: Any) -> Iterator[tuple[str, Any]]:
    """Yield each group's name and its array of requirements."""
    if isinstance(document.get("dependencies"), list):  # a script's
        yield "", document["dependencies"]
    if "dependencies" in tables.find(document, "project"):
        yield "", document["project"]["dependencies"]
    for path in ("project.optional-dependencies", "dependency-groups", "tool.pdm.dev-dependencies"):
        groups = tables.find(document, *path.split("."))
        for key in list(groups):
            yield normalize(key), groups[key]
    if "dev-dependencies" in tables.find(document, "tool", "uv"):
        yield "dev", document["tool"]["uv"]["dev-dependencies"]


def requirements_in(document: Any) -> Iterator[tuple[str, str]]:
    """Yield the group and the text of each requirement in the arrays."""
    for group, array in arrays_in(document):
        for item in array:
            if isinstance(item, str):
                yield group, item


def _edit_array(array: Any, group: str, edit: Edit) -> None:
    for number in reversed(range(len(array))):
        item = array[number]
        if not isinstance(item, str) or not edit.name_changed_in(item, group):
            continue
        is_literal = item.as_string().startswith("'")  # type: ignore[attr-defined]
        new = []
        for text in edit.in_place_of(str(item)):
            new.append(tomlkit.string(text, literal=is_literal and "'" not in text))
        if not new:
            del array[number]
            continue
        array[number] = new[0]
        for other in new[1:]:
            array.insert(number + 1, other)


def _where_required(written: Sequence[tuple[str, str]], name: str, edit: Edit) -> Condition:
    """Combine the markers of the requirements on a package that apply here."""
    where = NEVER
    for group, text in written:
        if edit.name_changed_in(text, group) == name:
            where |= Condition.of(Requirement(text).marker).given_extras([group])
    return ALWAYS if where == NEVER else where


def _allows_as_written(written: Sequence[tuple[str, str]], name: str, new: Requirement) -> bool:
    if normalize(new.name) != name or len(new.specifier) != 1:
        return False
    version = next(iter(new.specifier)).version
    # A dynamic requirement is not written here, and is changed in its own file.
    is_written = False
    for _, text in written:
        if normalize(required_name(text)) == name:
            old = Requirement(text)
            if old.extras != new.extras or not old.specifier.contains(version, prereleases=True):
                return False
            is_written = True
    return is_written


def add_uv_index(document: Any, index: NamedIndex, edit: Edit) -> None:
    sources = tables.ensure(document, "tool", "uv", "sources")
    for name in index.packages:
        key = tables.key_for(sources, name)
        old = sources[key].unwrap() if key in sources else []
        new = _uv_sources(old if isinstance(old, list) else [old], index, edit)
        sources[key] = new[0] if len(new) == 1 else tomlkit.array()
        if len(new) > 1:
            sources[key].extend(new)
    uv = tables.ensure(document, "tool", "uv")
    _rename_unused_index(uv, index)
    tables.add_named(uv, "index", name=index.name, url=index.url, explicit=True)


def _rename_unused_index(uv: Any, index: NamedIndex) -> None:
    """Reuse the table of a prebuilt index that is left, since deleting it could delete comments."""
    names = [table.get("name", "") for table in uv.get("index", ())]
    if not index.name.startswith(INDEX_PREFIX) or index.name in names:
        return
    used = set().union(*indexes_by_package(uv).values())
    for name, table in zip(names, uv.get("index", ()), strict=True):
        if name.startswith(INDEX_PREFIX) and table.get("explicit") and name not in used:
            table["name"] = index.name
            return


def drop_uv_sources(document: Any, names: Collection[str]) -> None:
    sources = tables.find(document, "tool", "uv", "sources")
    for name in names:
        sources.pop(tables.key_for(sources, name), None)


def indexes_by_package(uv: Any) -> dict[str, set[str]]:
    """Return the names of each package's indexes in `[tool.uv]`. Any other source is ""."""
    indexes = {}
    for name, value in uv.get("sources", {}).items():
        sources = value if isinstance(value, list) else [value]
        indexes[normalize(name)] = {source.get("index", "") for source in sources}
    return indexes


def _uv_sources(old: list[dict[str, Any]], index: NamedIndex, edit: Edit) -> list[Any]:
    """Return a package's new sources. Those for other platforms and extras stay."""
    here = edit.listing.interpreter.markers
    new: list[dict[str, Any]] = []
    kept = []
    for source in old:
        condition = Condition.of(source.get("marker"))
        only_for: dict[str, Any] = {key: source[key] for key in ("extra", "group") if key in source}
        is_edited = all(normalize(group) in edit.groups for group in only_for.values())
        if not is_edited or not condition.holds(here):
            kept.append(source)
            continue
        new.append({"index": index.name, **only_for, "marker": edit.scope.narrowed(condition)})
        if edit.scope.cuts(condition):  # uv rejects sources whose markers overlap
            kept.append({**source, "marker": condition & edit.scope.elsewhere})
    if not new:
        where = edit.scope.here
        if kept:
            where &= Condition.of(f"sys_platform == '{here.get('sys_platform')}'")
        new.append({"index": index.name, "marker": where})

    sources = []
    for source in [*new, *kept]:
        marker = str(source.pop("marker", ""))
        sources.append(tables.inline(**source, **({"marker": marker} if marker else {})))
    return sources
