"""Edits the tables of Poetry and pixi, which list dependencies by key."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from packaging.requirements import Requirement

from gpu_arch.fix import tables
from gpu_arch.fix.edit import Edit
from gpu_arch.fix.environment import needs_catalogued_channel
from gpu_arch.fix.pyproject import edit_standard
from gpu_arch.manifests import pixi, poetry
from gpu_arch.manifests.values import Table
from gpu_arch.names import normalize
from gpu_arch.packages.conda_spec import CondaSpec


def edit_poetry(document: Any, edit: Edit) -> None:
    has_standard = "dependencies" in tables.find(document, "project")
    edit_standard(document, edit if has_standard else replace(edit, additions=()))

    own = tables.find(document, "tool", "poetry")
    by_group = dict(_poetry_tables(own))
    for group, table in by_group.items():
        for key in list(table) if group in edit.groups else ():
            # Beside standard dependencies, an entry may hold no more than a source.
            if normalize(key) in edit.changes and (group or not has_standard):
                _change_poetry_entry(table, key, group, edit)
    for group, pin in () if has_standard else edit.additions:
        table = by_group.get(group) or by_group[""]
        _set_poetry_entry(table, pin.name, pin, edit)

    if edit.index:
        name, url, packages = edit.index
        for package in packages if has_standard else ():
            main = tables.ensure(document, "tool", "poetry", "dependencies")
            main[tables.key_for(main, package)] = tables.inline(source=name)
        own = tables.ensure(document, "tool", "poetry")
        tables.add_named(own, "source", name=name, url=url, priority="explicit")


def _poetry_tables(own: Any) -> Iterator[tuple[str, Any]]:
    yield "", tables.find(own, "dependencies")
    yield "dev", tables.find(own, "dev-dependencies")
    for group, table in tables.groups_in(tables.find(own, "group")):
        yield group, tables.find(table, "dependencies")


def _change_poetry_entry(table: Any, key: str, group: str, edit: Edit) -> None:
    new = edit.changes[normalize(key)]
    if not new or normalize(new.name) != normalize(key):
        _rename(table, key, new)
        key = new.name if new else ""
    if not new:
        return
    if not isinstance(table[key], list):
        _set_poetry_entry(table, key, new, edit)
        return
    for variant in table[key]:
        if poetry.applies(Table(variant.unwrap(), ""), group, edit.listing):
            _set_poetry_entry({key: variant}, key, new, edit)


def _set_poetry_entry(table: Any, key: str, new: Requirement, edit: Edit) -> None:
    more: dict[str, object] = {"extras": sorted(new.extras)} if new.extras else {}
    if index := edit.index_for(key):
        more["source"] = index.name
    tables.set_fields(table, key, str(new.specifier).removeprefix("==") or "*", **more)


def _rename(table: Any, key: str, new: Requirement | None) -> None:
    entry = table.pop(key)
    if new:
        table[new.name] = entry


def edit_pixi(document: Any, edit: Edit) -> None:
    """For `pixi.toml`, and for `[tool.pixi]` with the standard tables beside it."""
    manifest = tables.find(document, "tool", "pixi") or document
    if manifest is not document:
        edit_standard(document, replace(edit, additions=()))

    unlisted = dict(edit.changes)
    for group, section in _pixi_sections(manifest, edit):
        if group not in edit.groups:
            continue
        for kind in pixi.CONDA_TABLES:
            _edit_conda_table(tables.find(section, kind), edit)
        table = tables.find(section, pixi.PYPI_TABLE)
        for key in [key for key in table if normalize(key) in edit.changes]:
            new = edit.changes[normalize(key)]
            unlisted.pop(normalize(key), None)
            if not new or normalize(new.name) != normalize(key):
                _rename(table, key, new)
            if new:
                _set_pixi_entry(table, tables.key_for(table, new.name), new, edit)

    # Only pixi's own table can name an index.
    pins = [("", new) for new in unlisted.values() if new and edit.index_for(new.name)]
    for group, pin in [*edit.additions, *pins]:
        path = ("feature", tables.key_for(tables.find(manifest, "feature"), group)) if group else ()
        _set_pixi_entry(tables.ensure(manifest, *path, pixi.PYPI_TABLE), pin.name, pin, edit)

    if edit.conda_changes and needs_catalogued_channel(edit.listing.channels):
        channels = (manifest.get("workspace") or manifest["project"])["channels"]
        if "conda-forge" in channels:
            channels.remove("conda-forge")
        channels.insert(0, "conda-forge")


def _pixi_sections(manifest: Any, edit: Edit) -> Iterator[tuple[str, Any]]:
    features = [("", manifest), *tables.groups_in(tables.find(manifest, "feature"))]
    for group, feature in features:
        yield group, feature
        targets = tables.find(feature, "target")
        for selector in pixi.selectors_for(list(targets), edit.listing.interpreter.platform):
            yield group, targets[selector]


def _set_pixi_entry(table: Any, key: str, new: Requirement, edit: Edit) -> None:
    more: dict[str, object] = {"extras": sorted(new.extras)} if new.extras else {}
    if index := edit.index_for(key):
        more["index"] = index.url
    tables.set_fields(table, key, str(new.specifier) or "*", **more)


def _edit_conda_table(table: Any, edit: Edit) -> None:
    for key in [key for key in table if key.lower() in edit.conda_changes]:
        text = edit.conda_changes[key.lower()]
        if not text:
            del table[key]
            continue
        spec = CondaSpec.parse(text)
        version = f"=={spec.plain_version}" if spec.versions else "*"
        tables.set_fields(table, key, version, **({"build": spec.build} if spec.build else {}))
        if isinstance(table[key], dict):
            table[key].pop("channel", None)
