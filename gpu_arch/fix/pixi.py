"""Edits pixi's tables. What is for one platform alone goes into that platform's target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import tomlkit
from packaging.requirements import Requirement

from gpu_arch.fix import tables
from gpu_arch.fix.conditions import Condition
from gpu_arch.fix.edit import Edit
from gpu_arch.fix.pixi_tables import Feature, feature_named, features_in, manifest_in, workspace_in
from gpu_arch.fix.platforms import PLATFORMS
from gpu_arch.fix.pyproject import edit_standard
from gpu_arch.manifests.pixi import CONDA_TABLES, PYPI_TABLE
from gpu_arch.names import CONDA, normalize
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.plan.conda_request import CONDA_FORGE, SUPERSEDED_CHANNELS

if TYPE_CHECKING:
    from gpu_arch.plan.conda_fit import CondaFit


# Wheels.


def edit_pixi(document: Any, edit: Edit) -> None:
    """For `pixi.toml`, and for `[tool.pixi]` with the standard tables beside it."""
    platform = edit.listing.interpreter.platform
    if manifest_in(document) is not document:
        edit_standard(document, replace(edit, additions=()))

    listed = set()
    for group, table in features_in(document):
        if group in edit.groups:
            listed |= _change_wheels(Feature(table, document, platform), edit)

    # Only pixi's own table can name an index.
    pins = []
    for name, new in edit.changes.items():
        if new and name not in listed and edit.index_for(new.name):
            pins.append(("", new, edit.scope.here))
    pins += [(added.group, added.pin, added.condition) for added in edit.additions]
    for group, pin, condition in pins:
        feature = feature_named(group, document, platform)
        is_local = not _holds_on_the_others(feature, condition, edit)
        _set_wheel(feature.table_to_add_to(PYPI_TABLE, is_local), pin, edit)


def _change_wheels(feature: Feature, edit: Edit) -> set[str]:
    """Returns the names that the feature lists."""
    listed = set()
    is_local = not _holds_on_the_others(feature, edit.scope.here, edit)
    for name, new in edit.changes.items():
        removes = not new or normalize(new.name) != name
        for table in feature.tables_to_edit(PYPI_TABLE, name, is_local, removes):
            listed.add(name)
            entry = table.pop(tables.key_for(table, name)) if removes else None
            if new and removes:
                table[new.name] = entry
            if new:
                _set_wheel(table, new, edit)
    return listed


def _holds_on_the_others(feature: Feature, condition: Condition, edit: Edit) -> bool:
    python = edit.listing.interpreter.markers["python_version"]
    subdirs = {other.subdir for other in feature.others}
    others = [platform for platform in PLATFORMS if platform.subdir in subdirs]
    return all(condition.holds(platform.environment(python)) for platform in others)


def _set_wheel(table: Any, new: Requirement, edit: Edit) -> None:
    more: dict[str, object] = {"extras": sorted(new.extras)} if new.extras else {}
    if index := edit.index_for(new.name):
        more["index"] = index.url
    tables.set_fields(table, tables.key_for(table, new.name), str(new.specifier) or "*", **more)


# conda packages.


def edit_conda_packages(text: str, fit: CondaFit) -> str:
    """The pins go to the environment's last feature, which other environments are least likely to
    share. An earlier feature's entry changes only if it is in the way."""
    document = tables.parse(text)
    groups, platform = fit.asked.environment.groups, fit.asked.platform
    features = [feature_named(group, document, platform) for group in groups]
    *shared, last = features
    for name, spec in fit.changes.items():
        for feature in shared:
            if not spec or _is_in_the_way(feature, name, fit):
                _change_conda_package(feature, name, spec and CondaSpec(name), fit)
        if not _change_conda_package(last, name, spec, fit) and spec:
            _set_conda_entry(last.table_to_add_to("dependencies", is_local=True), spec)

    if fit.channels is not None:
        for table in (workspace_in(document), *(feature.table for feature in features)):
            _move_to_conda_forge(table.get("channels", []))
        if not fit.asked.environment.channels:
            workspace_in(document)["channels"] = [CONDA_FORGE]
    if fit.cuda is not None:
        _state_cuda(features, document, fit.cuda)
    return tomlkit.dumps(document)


def _is_in_the_way(feature: Feature, name: str, fit: CondaFit) -> bool:
    member = fit.releases.get(name, CONDA)
    is_listed = any(feature.tables_listing(kind, name, feature.here) for kind in CONDA_TABLES)
    for spec in fit.asked.specs if member and is_listed else ():
        is_met = member and spec.matches(member.version, member.package.build)
        if spec.name == name and (not is_met or spec.channel in SUPERSEDED_CHANNELS):
            return True
    return False


def _change_conda_package(
    feature: Feature, name: str, spec: CondaSpec | None, fit: CondaFit
) -> bool:
    """Whether the feature lists it. Only this platform has been solved, so the others keep theirs.

    A package of a channel that is given up goes for all of them.
    """
    is_listed = False
    for kind in CONDA_TABLES:
        if not spec and fit.channels is not None:
            found = feature.all_tables_listing(kind, name)
        else:
            found = feature.tables_to_edit(kind, name, is_local=True, removes=not spec)
        for table in found:
            is_listed = True
            if spec:
                _set_conda_entry(table, spec)
            else:
                del table[tables.key_for(table, name)]
    return is_listed


def _set_conda_entry(table: Any, spec: CondaSpec) -> None:
    key = tables.key_for(table, spec.name)
    entry = table.get(key)
    if isinstance(entry, dict):
        for field in ("build", "workspace", *(() if spec.channel else ("channel",))):
            entry.pop(field, None)
    versions = spec.versions or "*"
    if versions == spec.plain_version:
        versions = f"=={versions}"
    tables.set_fields(table, key, versions, **({"build": spec.build} if spec.build else {}))


def _move_to_conda_forge(channels: Any) -> None:
    """It takes the place of the first channel that it supersedes, and the others go."""
    numbers = []
    for number, item in enumerate(channels):
        name = item.get("channel") if isinstance(item, dict) else item
        if name in (CONDA_FORGE, *SUPERSEDED_CHANNELS):
            numbers.append(number)
    for number in reversed(numbers[1:]):
        del channels[number]
    if numbers:
        channels[numbers[0]] = CONDA_FORGE


def _state_cuda(features: Sequence[Feature], document: Any, cuda: str) -> None:
    """Where it is stated already; or else in the way in which the file describes its platforms."""
    stating = [one for one in features if "cuda" in tables.find(one.table, "system-requirements")]
    platforms = workspace_in(document).get("platforms", [])
    if stating or not any(isinstance(item, dict) for item in platforms):
        for feature in stating or features[-1:]:
            tables.ensure(feature.table, "system-requirements")["cuda"] = cuda
        return

    number = features[-1].declared.index(features[-1].here)
    item = platforms[number]
    if not isinstance(item, dict):
        platforms[number] = tables.inline(name=str(item), platform=str(item), cuda=cuda)
    elif isinstance(item.get("cuda"), dict):
        item["cuda"]["driver"] = cuda
    else:
        item["cuda"] = cuda
