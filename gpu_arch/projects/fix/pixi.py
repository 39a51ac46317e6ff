"""Edits pixi's tables. A change for one platform goes into that platform's `target` table."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import tomlkit
from packaging.requirements import Requirement

from gpu_arch.base.names import CONDA, normalize
from gpu_arch.base.processes import output_of
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.projects.fix import tables
from gpu_arch.projects.fix.conditions import ALWAYS, NEVER, PLATFORMS, Condition
from gpu_arch.projects.fix.edit import Edit
from gpu_arch.projects.fix.pyproject import edit_standard
from gpu_arch.projects.manifests.pixi import (
    CONDA_TABLES,
    PYPI_TABLE,
    PixiPlatform,
    feature_tables,
    platform_among,
    platforms_named_in,
    platforms_of,
    workspace_of,
)
from gpu_arch.projects.manifests.values import Table
from gpu_arch.resolve.conda_request import CONDA_FORGE, SUPERSEDED_CHANNELS

if TYPE_CHECKING:
    from gpu_arch.resolve.conda_advice import CondaAdvice
    from gpu_arch.resolve.conda_fit import CondaFit

#: The first releases of pixi that read `[constraints]`, and a table as a platform.
_WITH_CONSTRAINTS, _WITH_PLATFORM_TABLES = (0, 66), (0, 71)
#: A longer pattern would be harder to read than the pin that it replaces.
_MOST_BUILDS_BARRED = 3


def edit_pixi(document: Any, edit: Edit) -> None:
    """Edit the wheels of `pixi.toml`, or of `[tool.pixi]` and the standard tables beside it."""
    platform = edit.listing.interpreter.platform
    if _manifest_in(document).values is not document:
        edit_standard(document, replace(edit, additions=()))

    listed = set()
    for group, table in feature_tables(_manifest_in(document)):
        if group in edit.groups:
            listed |= _change_wheels(_FeatureEditor(table, document, platform), edit)

    # Only pixi's own table can name an index.
    pins = []
    for name, new in edit.changes.items():
        if new and name not in listed and edit.index_for(new.name):
            pins.append(("", new, edit.scope.here))
    pins += [(added.group, added.pin, added.condition) for added in edit.additions]
    for group, pin, condition in pins:
        feature = _feature_named(group, document, platform)
        is_local = not _holds_on_the_others(feature, condition, edit)
        _set_wheel(feature.table_to_add_to(PYPI_TABLE, is_local), pin, edit)


def _change_wheels(feature: _FeatureEditor, edit: Edit) -> set[str]:
    """Change a feature's wheels, and return the changed names that the feature lists."""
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


def _holds_on_the_others(feature: _FeatureEditor, condition: Condition, edit: Edit) -> bool:
    python = edit.listing.interpreter.markers["python_version"]
    subdirs = {other.subdir for other in feature.others}
    others = [platform for platform in PLATFORMS if platform.subdir in subdirs]
    return all(condition.holds(platform.environment(python)) for platform in others)


def _set_wheel(table: Any, new: Requirement, edit: Edit) -> None:
    more: dict[str, object] = {"extras": sorted(new.extras)} if new.extras else {}
    index = edit.index_for(new.name)
    if index:
        more["index"] = index.url
    tables.set_fields(table, tables.key_for(table, new.name), str(new.specifier) or "*", **more)


def with_builds_barred(text: str, advice: CondaAdvice, fit: CondaFit) -> CondaFit:
    """Bar a release's unfit builds by a pattern, where a fit pins its one good build instead.

    Such a pin would also bar each later build that is good. Only pixi has these patterns.
    """
    if _oldest_pixi(_manifest_in(tables.parse(text))) < _WITH_CONSTRAINTS:
        return fit
    constrained = {spec.name for spec in fit.asked.environment.constraints}
    for name, spec in fit.changes.items():
        if spec and spec.build and "*" not in spec.build and name not in constrained:
            as_asked = fit.asked.spec_of(name) if name in fit.asked.names else None
            barring = _barring(advice, fit, spec, as_asked)
            fit = barring or _barring(advice, fit, spec, replace(spec, build="")) or fit
    return fit


def _barring(
    advice: CondaAdvice, fit: CondaFit, pin: CondaSpec, looser: CondaSpec | None
) -> CondaFit | None:
    """Loosen a pin, and bar the failing builds of its release until the solver takes its build."""
    request = fit.request.changing(pin.name, looser)
    environment = request.environment
    barred = ""
    for _ in range(_MOST_BUILDS_BARRED + 1):
        trial = advice.anew(request)
        member = trial.plain.get(pin.name, CONDA) if trial.plain else None
        if not trial.plain or not member or not pin.allows_version(member.version):
            return None
        if not trial.flaws:
            # With nothing barred, the pin is there to break a tie.
            is_proven = barred and member.package.build == pin.build
            return replace(fit, request=request, releases=trial.plain) if is_proven else None
        barred += f"(?!{re.escape(member.package.build)}$)"
        constraints = (*environment.constraints, CondaSpec(pin.name, build=f"^{barred}.*$"))
        request = replace(request, environment=replace(environment, constraints=constraints))
    return None


def edit_conda_packages(text: str, fit: CondaFit) -> str:
    """Write a solution's specs, channels and CUDA version into a manifest.

    Pins go into the environment's last feature, which other environments are least likely to
    share. An earlier feature's entry changes only if it rules the solution out.
    """
    document = tables.parse(text)
    groups, platform = fit.asked.environment.groups, fit.asked.platform
    features = [_feature_named(group, document, platform) for group in groups]
    *shared, last = features
    for name, spec in fit.changes.items():
        for feature in shared:
            if not spec or _rules_out(feature, name, fit):
                _change_conda_package(feature, name, spec and CondaSpec(name), fit)
        if not _change_conda_package(last, name, spec, fit) and spec:
            _set_conda_entry(last.table_to_add_to("dependencies", is_local=True), spec)
    for spec in fit.request.environment.constraints:
        if spec not in fit.asked.environment.constraints:
            _set_conda_entry(last.table_to_add_to("constraints", is_local=True), spec)

    workspace = workspace_of(_manifest_in(document)).values
    if fit.channels is not None:
        for table in (workspace, *(feature.table for feature in features)):
            _move_to_conda_forge(table.get("channels", []))
        if not fit.asked.environment.channels:
            workspace["channels"] = [CONDA_FORGE]
    if fit.cuda is not None:
        _state_cuda(features, _manifest_in(document), fit.cuda)
    return tomlkit.dumps(document)


def _rules_out(feature: _FeatureEditor, name: str, fit: CondaFit) -> bool:
    member = fit.releases.get(name, CONDA)
    is_listed = any(feature.tables_listing(kind, name, feature.here) for kind in CONDA_TABLES)
    if not member or not is_listed:
        return False
    for spec in fit.asked.specs:
        is_met = spec.matches(member.version, member.package.build)
        if spec.name == name and (not is_met or spec.channel in SUPERSEDED_CHANNELS):
            return True
    return False


def _change_conda_package(
    feature: _FeatureEditor, name: str, spec: CondaSpec | None, fit: CondaFit
) -> bool:
    """Change a package's entry for this platform, and tell whether the feature lists it.

    Other platforms were not solved and keep their entry, unless its channel is being dropped.
    """
    is_listed = False
    for kind in CONDA_TABLES:
        if not spec and fit.channels is not None:
            found = feature.tables_listing(kind, name, None)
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
    """Put conda-forge in the place of the first channel that it supersedes, and drop the rest."""
    numbers = []
    for number, item in enumerate(channels):
        name = item.get("channel") if isinstance(item, dict) else item
        if name in (CONDA_FORGE, *SUPERSEDED_CHANNELS):
            numbers.append(number)
    for number in reversed(numbers[1:]):
        del channels[number]
    if numbers:
        channels[numbers[0]] = CONDA_FORGE


def _state_cuda(features: Sequence[_FeatureEditor], manifest: Table, cuda: str) -> None:
    """Set the CUDA version where it is already stated, or else in the form that pixi reads."""
    stating = [one for one in features if "cuda" in tables.find(one.table, "system-requirements")]
    here, declared = features[-1].here, features[-1].declared
    if stating or here not in declared or not _states_cuda_in_platforms(manifest):
        for feature in stating or features[-1:]:
            tables.ensure(feature.table, "system-requirements")["cuda"] = cuda
        return

    platforms, number = workspace_of(manifest).values["platforms"], declared.index(here)
    item = platforms[number]
    # pixi refuses a virtual package in a platform that is named after its subdir.
    if not isinstance(item, dict) or item.get("name") == here.subdir:
        platforms[number] = tables.inline(platform=str(here.subdir), cuda=cuda)
    elif isinstance(item.get("cuda"), dict):
        item["cuda"]["driver"] = cuda
    else:
        item["cuda"] = cuda


def _states_cuda_in_platforms(manifest: Table) -> bool:
    """Choose between `platforms` and `[system-requirements]`, which a new pixi warns about."""
    if _has_platform_tables(manifest):
        return True
    # A platform's CUDA holds for every environment, also for one that is meant for the CPU.
    if any(key in manifest for key in ("system-requirements", "feature", "environments")):
        return False
    return _oldest_pixi(manifest) >= _WITH_PLATFORM_TABLES


def _has_platform_tables(manifest: Table) -> bool:
    return any(isinstance(item, dict) for item in workspace_of(manifest).items("platforms"))


def _oldest_pixi(manifest: Table) -> tuple[int, ...]:
    """Return the oldest pixi that must read a manifest: the one it requires, or else the user's."""
    if _has_platform_tables(manifest):
        return _WITH_PLATFORM_TABLES
    stated = workspace_of(manifest).text("requires-pixi") or output_of("pixi", "--version")
    version = re.match(r"(?:pixi|[>=~]*) *(\d+)\.(\d+)", stated)
    return (int(version[1]), int(version[2])) if version else ()


def _manifest_in(document: Any) -> Table:
    """Wrap pixi's tables for the reader's functions. Their `values` can still be edited."""
    return Table(tables.find(document, "tool", "pixi") or document, "")


def _feature_named(group: str, document: Any, platform: str) -> _FeatureEditor:
    """Return a group's feature. A group of the standard tables gets a new one if it has none."""
    manifest = _manifest_in(document)
    for name, table in feature_tables(manifest):
        only_lists_features = table.values and set(table) <= {"features", "solve-group"}
        if name == group and not only_lists_features:
            return _FeatureEditor(table, document, platform)
    created = tables.ensure(manifest.values, "feature", group, is_parent=True)
    return _FeatureEditor(Table(created, ""), document, platform)


def condition_of(selector: str, declared: list[PixiPlatform]) -> Condition:
    """Return the marker that is equivalent to a target's selector."""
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
    declared = platforms_of(_manifest_in(document))
    return list(dict.fromkeys(str(platform.subdir) for platform in declared))


class _FeatureEditor:
    """One feature's tables, as seen from the platform that is being fixed."""

    def __init__(self, table: Table, document: Any, platform: str) -> None:
        self.table: Any = table.values
        self.declared = platforms_of(_manifest_in(document))
        served = platforms_named_in(table, self.declared) or self.declared
        self.here = platform_among(served, platform) or PixiPlatform.bare(platform)
        self.others = [other for other in served if other != self.here]

    def tables_listing(self, kind: str, name: str, platform: PixiPlatform | None) -> list[Any]:
        """Return the tables that list a package for a platform, or for any. The last one wins."""
        sections = [self.table]
        for selector, target in tables.find(self.table, "target").items():
            if not platform or platform.is_selected_by(selector):
                sections.append(target)
        found = [tables.find(section, kind) for section in sections]
        return [table for table in found if tables.key_for(table, name) in table]

    def table_to_add_to(self, kind: str, is_local: bool) -> Any:
        path = ("target", self.here.name) if is_local and self.others else ()
        return tables.ensure(self.table, *path, kind)

    def tables_to_edit(self, kind: str, name: str, is_local: bool, removes: bool) -> list[Any]:
        """Return the tables to edit. With `is_local`, other platforms keep their entry."""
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
