"""Edits Poetry's tables, where a dependency can have a variant for each kind of machine."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import tomlkit
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpu_arch.base.names import normalize
from gpu_arch.projects.fix import tables
from gpu_arch.projects.fix.conditions import ALWAYS, NEVER, Condition
from gpu_arch.projects.fix.edit import Addition, Edit
from gpu_arch.projects.fix.pyproject import array_of_parent, edit_standard
from gpu_arch.projects.manifests import poetry
from gpu_arch.projects.manifests.listing import UNREADABLE
from gpu_arch.projects.manifests.values import Table

Variant = dict[str, Any]


def edit_poetry(document: Any, edit: Edit) -> None:
    has_standard = "dependencies" in tables.find(document, "project")
    standard = []
    for added in edit.additions:
        is_main = has_standard and not added.group
        if is_main or array_of_parent(document, added) is not None:
            standard.append(added)
    edit_standard(document, replace(edit, additions=tuple(standard)))

    own = Table(tables.find(document, "tool", "poetry"), "")
    for group, dependencies in poetry.dependency_tables(own):
        table = dependencies.values
        for key in [key for key in table if normalize(key) in edit.changes]:
            # Beside standard dependencies, an entry may hold no more than a source.
            has_range = any("version" in variant for variant in _variants(table, key))
            if group in edit.groups and (group or has_range or not has_standard):
                _change(table, key, [group, *poetry.extras_with(own, key)], edit)
    for added in edit.additions:
        if added not in standard:
            _add(own, added, edit)

    if edit.index:
        name, url, packages = edit.index
        for package in packages if has_standard else ():
            main = tables.ensure(document, "tool", "poetry", "dependencies")
            key = tables.key_for(main, package)
            kept = _left_for_elsewhere(_variants(main, key), [""], edit)
            _set_variants(main, key, [_only_where({"source": name}, edit.scope.here), *kept])
        table = tables.ensure(document, "tool", "poetry")
        tables.add_named(table, "source", name=name, url=url, priority="explicit")


def _variants(table: Any, key: str) -> list[Variant]:
    """Return a dependency's variants as plain values, detached from the document."""
    plain = {key: table[key].unwrap()} if key in table else {}
    return [variant.values for variant in poetry.variants_of(Table(plain, ""), key)]


def condition_of(variant: Variant) -> Condition:
    """Return a variant's marker. An unreadable one counts as true, as it does in `check`."""
    try:
        condition = Condition.of(variant.get("markers"))
        if "platform" in variant:
            condition &= Condition.of(f"sys_platform == {variant['platform']!r}")
        return condition & _condition_of_pythons(variant.get("python", "*"))
    except UNREADABLE:
        return ALWAYS


def _condition_of_pythons(constraint: str) -> Condition:
    pythons = NEVER
    for text in poetry.ranges_of(constraint):
        comparisons = []
        for part in sorted(SpecifierSet(text), key=str):
            variable = "python_full_version" if part.version.count(".") > 1 else "python_version"
            comparisons.append(f"{variable} {part.operator} '{part.version}'")
        pythons |= Condition.of(" and ".join(comparisons))
    return pythons


def _applies(variant: Variant, groups: list[str], edit: Edit) -> bool:
    return any(poetry.variant_applies(Table(variant, ""), group, edit.listing) for group in groups)


def _change(table: Any, key: str, groups: list[str], edit: Edit) -> None:
    new = edit.changes[normalize(key)]
    variants = _variants(table, key)
    applying = [variant for variant in variants if _applies(variant, groups, edit)]
    kept = _left_for_elsewhere(variants, groups, edit)
    if not applying:
        return
    if not new:
        _set_variants(table, key, [variant for variant in variants if variant not in applying])
        return

    changed = []
    for variant in applying:
        where = edit.scope.here if edit.scope.cuts(condition_of(variant)) else ALWAYS
        changed.append(_only_where({**variant, **_fields_of(new, edit)}, where))
    if normalize(new.name) != normalize(key):
        _set_variants(table, key, kept)
        _set_variants(table, new.name, changed)
    elif len(changed) + len(kept) > len(variants):
        _set_variants(table, key, [*changed, *kept])
    elif isinstance(table[key], list):
        for variant in table[key]:
            if variant.unwrap() in applying:
                variant.update(_fields_of(new, edit))
    else:
        tables.set_fields(table, key, **_fields_of(new, edit))


def _left_for_elsewhere(variants: list[Variant], groups: list[str], edit: Edit) -> list[Variant]:
    kept = []
    for variant in variants:
        if not _applies(variant, groups, edit):
            kept.append(variant)
        elif edit.scope.cuts(condition_of(variant)):
            kept.append(_only_where(variant, edit.scope.elsewhere))
    return kept


def _add(own: Table, added: Addition, edit: Edit) -> None:
    """Add a pin to the table that lists its parents. It is optional if they are."""
    table, parents = None, []
    for group, candidate in poetry.dependency_tables(own):
        keys = [key for key in candidate if normalize(key) in added.parents]
        if keys and group in ("", added.group):
            table = candidate.values
            parents = [variant for key in keys for variant in _variants(table, key)]
    if table is None:
        table = tables.ensure(own.values, "dependencies")

    variant = _only_where(_fields_of(added.pin, edit), added.condition)
    extras = tables.find(own.values, "extras")
    extra = tables.key_for(extras, added.group)
    is_in_extra = any(added.group in poetry.extras_with(own, parent) for parent in added.parents)
    if is_in_extra or (parents and all(parent.get("optional") for parent in parents)):
        variant["optional"] = True
    if is_in_extra and added.group not in poetry.extras_with(own, added.pin.name):
        extras[extra].append(added.pin.name)

    key = tables.key_for(table, added.pin.name)
    others = _variants(table, key)
    if variant not in others:
        _set_variants(table, key, [*others, variant])


def _fields_of(new: Requirement, edit: Edit) -> Variant:
    fields: Variant = {"version": str(new.specifier).removeprefix("==") or "*"}
    if new.extras:
        fields["extras"] = sorted(new.extras)
    index = edit.index_for(new.name)
    if index:
        fields["source"] = index.name
    return fields


def _only_where(variant: Variant, condition: Condition) -> Variant:
    if condition == ALWAYS:
        return variant
    return {**variant, "markers": str(Condition.of(variant.get("markers")) & condition)}


def _set_variants(table: Any, key: str, variants: list[Variant]) -> None:
    if not variants:
        del table[key]
    elif len(variants) > 1:
        array = tomlkit.array()
        array.extend(tables.inline(**variant) for variant in variants)
        table[key] = array.multiline(True)
    elif list(variants[0]) == ["version"]:
        table[key] = variants[0]["version"]
    else:
        table[key] = tables.inline(**variants[0])
