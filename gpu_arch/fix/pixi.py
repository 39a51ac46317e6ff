"""Edits pixi's tables. What is for one platform alone goes into that platform's target."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from packaging.requirements import Requirement

from gpu_arch.fix import tables
from gpu_arch.fix.conditions import ALWAYS, NEVER, Condition
from gpu_arch.fix.edit import Edit
from gpu_arch.fix.environment import needs_catalogued_channel
from gpu_arch.fix.platforms import PLATFORMS
from gpu_arch.fix.pyproject import edit_standard
from gpu_arch.manifests.pixi import CONDA_TABLES, PYPI_TABLE
from gpu_arch.names import normalize
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.packages.platforms import subdir_of


def edit_pixi(document: Any, edit: Edit) -> None:
    """For `pixi.toml`, and for `[tool.pixi]` with the standard tables beside it."""
    manifest = _manifest_in(document)
    workspace = manifest.get("workspace") or manifest["project"]
    if manifest is not document:
        edit_standard(document, replace(edit, additions=()))

    listed = set()
    for group, table in features_in(document):
        if group in edit.groups:
            feature = _Feature(table, workspace, edit)
            feature.change_conda_packages()
            listed |= feature.change_wheels()

    # Only pixi's own table can name an index.
    pins = []
    for name, new in edit.changes.items():
        if new and name not in listed and edit.index_for(new.name):
            pins.append(("", new, edit.scope.here))
    pins += [(added.group, added.pin, added.condition) for added in edit.additions]
    for group, pin, condition in pins:
        path = ("feature", tables.key_for(tables.find(manifest, "feature"), group)) if group else ()
        table = tables.ensure(manifest, *path, is_parent=True)
        _Feature(table, workspace, edit).add(pin, condition)

    if edit.conda_changes and needs_catalogued_channel(edit.listing.channels):
        channels = workspace["channels"]
        if "conda-forge" in channels:
            channels.remove("conda-forge")
        channels.insert(0, "conda-forge")


def _manifest_in(document: Any) -> Any:
    return tables.find(document, "tool", "pixi") or document


def features_in(document: Any) -> list[tuple[str, Any]]:
    manifest = _manifest_in(document)
    return [("", manifest), *tables.groups_in(tables.find(manifest, "feature"))]


def sections_in(feature: Any) -> dict[str, Any]:
    """By selector. That of the feature's own table is empty."""
    return {"": feature, **tables.find(feature, "target")}


def condition_of(selector: str) -> Condition:
    condition = NEVER if selector else ALWAYS
    for platform in PLATFORMS:
        if selector in _selectors_of(platform.subdir):
            marker = f"sys_platform == '{platform.sys_platform}'"
            if selector == platform.subdir:
                marker += f" and platform_machine == '{platform.machine}'"
            condition |= Condition.of(marker)
    return condition


def _selectors_of(subdir: str) -> list[str]:
    """The weakest first."""
    system = subdir.partition("-")[0]
    return ["", system, subdir] if system == "win" else ["", "unix", system, subdir]


class _Feature:
    def __init__(self, table: Any, workspace: Any, edit: Edit) -> None:
        self._table = table
        self._edit = edit
        self._subdir = subdir_of(edit.listing.interpreter.platform)
        platforms = table.get("platforms") or workspace.get("platforms", ())
        self._others = [str(p) for p in platforms if isinstance(p, str) and p != self._subdir]

    def change_conda_packages(self) -> None:
        for kind in CONDA_TABLES:
            for name, text in self._edit.conda_changes.items():
                # The catalog's builds are those of one platform.
                for table in self._tables_to_edit(kind, name, is_local=True, removes=not text):
                    _set_conda_entry(table, tables.key_for(table, name), text)

    def change_wheels(self) -> set[str]:
        """Returns the names that the feature lists."""
        listed = set()
        is_local = not self._holds_on_the_others(self._edit.scope.here)
        for name, new in self._edit.changes.items():
            removes = not new or normalize(new.name) != name
            for table in self._tables_to_edit(PYPI_TABLE, name, is_local, removes):
                listed.add(name)
                entry = table.pop(tables.key_for(table, name)) if removes else None
                if new and removes:
                    table[new.name] = entry
                if new:
                    self._set_wheel(table, new)
        return listed

    def add(self, pin: Requirement, condition: Condition) -> None:
        path = () if self._holds_on_the_others(condition) else ("target", self._subdir)
        self._set_wheel(tables.ensure(self._table, *path, PYPI_TABLE), pin)

    def _holds_on_the_others(self, condition: Condition) -> bool:
        python = self._edit.listing.interpreter.markers["python_version"]
        others = [platform for platform in PLATFORMS if platform.subdir in self._others]
        return all(condition.holds(platform.environment(python)) for platform in others)

    def _tables_listing(self, kind: str, name: str, subdir: str) -> list[Any]:
        """Those that hold for a platform. The last replaces the others."""
        sections = sections_in(self._table)
        found = []
        for selector in _selectors_of(subdir):
            table = tables.find(sections, selector, kind)
            if tables.key_for(table, name) in table:
                found.append(table)
        return found

    def _tables_to_edit(self, kind: str, name: str, is_local: bool, removes: bool) -> list[Any]:
        """With `is_local`, the other platforms keep the entry that they have."""
        found = self._tables_listing(kind, name, self._subdir)
        if not found or not self._others or not (is_local or len(found) > 1):
            return found
        if not removes:
            return [self._copy_to_target(kind, name, self._subdir)]
        # A target can replace an entry, but not take it away.
        for subdir in self._others:
            if self._tables_listing(kind, name, subdir):
                self._copy_to_target(kind, name, subdir)
        own = self._copy_to_target(kind, name, self._subdir)
        for table in self._tables_listing(kind, name, self._subdir)[:-1]:
            del table[tables.key_for(table, name)]
        return [own]

    def _copy_to_target(self, kind: str, name: str, subdir: str) -> Any:
        source = self._tables_listing(kind, name, subdir)[-1]
        key = tables.key_for(source, name)
        entry = source[key].unwrap()
        target = tables.ensure(self._table, "target", subdir, kind)
        if tables.key_for(target, name) not in target:
            target[key] = tables.inline(**entry) if isinstance(entry, dict) else entry
        return target

    def _set_wheel(self, table: Any, new: Requirement) -> None:
        more: dict[str, object] = {"extras": sorted(new.extras)} if new.extras else {}
        if index := self._edit.index_for(new.name):
            more["index"] = index.url
        tables.set_fields(table, tables.key_for(table, new.name), str(new.specifier) or "*", **more)


def _set_conda_entry(table: Any, key: str, text: str | None) -> None:
    if not text:
        del table[key]
        return
    spec = CondaSpec.parse(text)
    version = f"=={spec.plain_version}" if spec.versions else "*"
    tables.set_fields(table, key, version, **({"build": spec.build} if spec.build else {}))
    if isinstance(table[key], dict):
        table[key].pop("channel", None)
