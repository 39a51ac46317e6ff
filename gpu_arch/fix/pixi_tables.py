"""Finds the tables of a pixi manifest that an edit for one platform must go into."""

from __future__ import annotations

from typing import Any

from gpu_arch.fix import tables
from gpu_arch.fix.conditions import ALWAYS, NEVER, Condition
from gpu_arch.fix.platforms import PLATFORMS
from gpu_arch.manifests.pixi_features import (
    PixiPlatform,
    platform_among,
    platforms_of,
    platforms_served,
)
from gpu_arch.manifests.values import Table


def manifest_in(document: Any) -> Any:
    return tables.find(document, "tool", "pixi") or document


def workspace_in(document: Any) -> Any:
    manifest = manifest_in(document)
    return manifest.get("workspace") or manifest["project"]


def features_in(document: Any) -> list[tuple[str, Any]]:
    """With the environments that have tables of their own."""
    manifest = manifest_in(document)
    features = [("", manifest), *tables.groups_in(tables.find(manifest, "feature"))]
    for name, table in tables.groups_in(tables.find(manifest, "environments")):
        if isinstance(table, dict):
            features.append((name, table))
    return features


def feature_named(group: str, document: Any, platform: str) -> Feature:
    """A group of the standard tables becomes a feature if it is none yet."""
    for name, table in features_in(document):
        is_only_a_list = isinstance(table, dict) and set(table) <= {"features", "solve-group"}
        if name == group and (not is_only_a_list or not table):
            return Feature(table, document, platform)
    table = tables.ensure(manifest_in(document), "feature", group, is_parent=True)
    return Feature(table, document, platform)


def sections_in(feature: Any) -> dict[str, Any]:
    """By selector, the weakest first. That of the feature's own table is empty."""
    return {"": feature, **tables.find(feature, "target")}


def condition_of(selector: str, document: Any) -> Condition:
    """Where a target holds, as a marker."""
    declared = _declared_in(document)
    condition = NEVER if selector else ALWAYS
    for platform in PLATFORMS:
        named = [known for known in declared if known.subdir == platform.subdir]
        bare = PixiPlatform(platform.subdir, platform.subdir)
        if not any(known.is_selected_by(selector) for known in named or [bare]):
            continue
        marker = f"sys_platform == '{platform.sys_platform}'"
        if selector not in bare.families:
            marker += f" and platform_machine == '{platform.machine}'"
        condition |= Condition.of(marker)
    return condition


def subdirs_in(document: Any) -> list[str]:
    return list(dict.fromkeys(platform.subdir for platform in _declared_in(document)))


def _declared_in(document: Any) -> list[PixiPlatform]:
    return platforms_of(Table(manifest_in(document).unwrap(), ""))


class Feature:
    def __init__(self, table: Any, document: Any, platform: str) -> None:
        self.table = table
        self.declared = _declared_in(document)
        names = [str(item) for item in table.get("platforms", ()) if isinstance(item, str)]
        served = platforms_served(names, self.declared) if names else self.declared
        self.here = platform_among(served, platform) or PixiPlatform.bare(platform)
        self.others = [other for other in served if other != self.here]

    def tables_listing(self, kind: str, name: str, platform: PixiPlatform) -> list[Any]:
        """Those that hold for a platform. The last replaces the others."""
        found = []
        for selector, section in sections_in(self.table).items():
            table = tables.find(section, kind)
            holds = not selector or platform.is_selected_by(selector)
            if holds and tables.key_for(table, name) in table:
                found.append(table)
        return found

    def all_tables_listing(self, kind: str, name: str) -> list[Any]:
        every = [tables.find(section, kind) for section in sections_in(self.table).values()]
        return [table for table in every if tables.key_for(table, name) in table]

    def table_to_add_to(self, kind: str, is_local: bool) -> Any:
        path = ("target", self.here.name) if is_local and self.others else ()
        return tables.ensure(self.table, *path, kind)

    def tables_to_edit(self, kind: str, name: str, is_local: bool, removes: bool) -> list[Any]:
        """With `is_local`, the other platforms keep the entry that they have."""
        found = self.tables_listing(kind, name, self.here)
        if not found or not self.others or not (is_local or len(found) > 1):
            return found
        if not removes:
            return [self._copy_to_target(kind, name, self.here)]
        # A target can replace an entry, but not take it away.
        for platform in self.others:
            if self.tables_listing(kind, name, platform):
                self._copy_to_target(kind, name, platform)
        own = self._copy_to_target(kind, name, self.here)
        for table in self.tables_listing(kind, name, self.here)[:-1]:
            del table[tables.key_for(table, name)]
        return [own]

    def _copy_to_target(self, kind: str, name: str, platform: PixiPlatform) -> Any:
        source = self.tables_listing(kind, name, platform)[-1]
        key = tables.key_for(source, name)
        entry = source[key].unwrap()
        target = tables.ensure(self.table, "target", platform.name, kind)
        if tables.key_for(target, name) not in target:
            target[key] = tables.inline(**entry) if isinstance(entry, dict) else entry
        # A wider target that comes later in the file would overrule it.
        return self.tables_listing(kind, name, platform)[-1]
