"""Reads pixi's manifest: `pixi.toml`, or `[tool.pixi]` in `pyproject.toml`.

A manifest has features, which list dependencies, and environments, which are sets of features
that are solved together. A feature's `target` tables override it for some platforms.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from gpu_arch.base.names import normalize, required_name
from gpu_arch.errors import InputError
from gpu_arch.net.index import IndexOptions
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.packages.interpreter import version_of
from gpu_arch.packages.platforms import platform_of, subdir_of
from gpu_arch.projects.manifests import known_keys
from gpu_arch.projects.manifests.conda_files import add_spec_text
from gpu_arch.projects.manifests.declared import standard_requirements
from gpu_arch.projects.manifests.listing import (
    FROM_SOURCE,
    CondaEnvironment,
    Listing,
    Unjudged,
    beside,
    direct_source,
    merged,
)
from gpu_arch.projects.manifests.values import Table, read_toml

CONDA_TABLES = ("dependencies", "host-dependencies", "build-dependencies")
PYPI_TABLE = "pypi-dependencies"


class PixiPlatform(NamedTuple):
    """A platform. Since pixi 0.71 it can have its own name, and state its CUDA, glibc and GPU."""

    name: str
    subdir: str
    cuda: str = ""
    glibc: str = ""
    #: The GPU's compute capability.
    arch: str = ""

    @classmethod
    def bare(cls, platform: str) -> PixiPlatform:
        subdir = "osx-arm64" if platform == "macos" else subdir_of(platform)
        return cls(subdir, subdir)

    @property
    def families(self) -> list[str]:
        system = self.subdir.partition("-")[0]
        return [system] if system == "win" else ["unix", system]

    def is_selected_by(self, selector: str) -> bool:
        return selector in (*self.families, self.subdir) or fnmatchcase(self.name, selector)


class _PixiFeature(NamedTuple):
    """A feature on one platform. `sections` are its table and then the targets that override it."""

    name: str
    sections: list[Table]
    cuda: str
    glibc: str


class _PixiDependency(NamedTuple):
    origin: str
    name: str
    fields: Table


def is_workspace(manifest: Table) -> bool:
    return any("channels" in manifest.table(key) for key in ("workspace", "project"))


def read_pixi_project(document: Table, listing: Listing) -> None:
    """Read a `pyproject.toml`, whose standard requirements come from PyPI."""
    manifest = document.table("tool").table("pixi")
    read_pixi(manifest, listing)

    # An entry in pixi's own tables, even a conda package, replaces a standard requirement.
    own = {(normalize(entry.name), entry.group) for entry in listing.entries}
    for origin, group, text in standard_requirements(document, listing):
        name = normalize(required_name(text))
        if (name, group) not in own and (name, "") not in own:
            listing.add_requirement(origin, text, group, listing.indexes)


def read_pixi(manifest: Table, listing: Listing) -> None:
    listing.dry_run = ["pixi", "lock", "--dry-run", "--manifest-path", manifest.path]
    workspace = workspace_of(manifest)
    default_options = [workspace.table("pypi-options"), manifest.table("pypi-options")]
    listing.indexes = _indexes(default_options, listing)
    for options in default_options:
        for override in _dependencies([options], ["dependency-overrides"]):
            listing.add_constraint(override.origin, _requirement(override), listing.overrides)

    environments = _chosen_environments(manifest, listing)
    features = list(_features_for(manifest, listing.interpreter.platform))
    _report_ignored(manifest, features, listing)
    listing.channels += _channels_of([*(feature.sections[0] for feature in features), workspace])
    _read_environments(manifest, environments, features, listing)
    for feature in features:
        if feature.name and not listing.reads_group(feature.name):
            continue
        for dependency in _dependencies(feature.sections, CONDA_TABLES):
            _add_conda(_inherited(dependency, workspace), feature.name, listing)

        own_options = [feature.sections[0].table("pypi-options")] if feature.name else []
        indexes = _indexes([*default_options, *own_options], listing)
        for dependency in _dependencies(feature.sections, [PYPI_TABLE]):
            _add_pypi(dependency, feature.name, indexes, listing)


def _chosen_environments(manifest: Table, listing: Listing) -> list[list[str]]:
    """Return the features of each environment to read. Naming one selects its features."""
    environments = _environments_of(manifest)
    chosen = [features for name, features in environments.items() if listing.reads_group(name)]
    in_use = {feature for features in environments.values() for feature in features}
    if listing.groups is not None:
        in_use = {feature for features in chosen for feature in features}
        listing.groups = listing.groups | in_use
    # A feature that is in none of these environments is judged with the default feature.
    for name in map(normalize, manifest.table("feature")):
        if name not in in_use and listing.reads_group(name):
            chosen.append(["", name])
    return chosen


def _read_environments(
    manifest: Table, environments: list[list[str]], features: list[_PixiFeature], listing: Listing
) -> None:
    served = {feature.name for feature in features}
    declared = set(map(normalize, [*manifest.table("feature"), *manifest.table("environments")]))
    has_cuda = any(feature.cuda for feature in features)
    for names in dict.fromkeys(map(tuple, environments)):
        if not served.issuperset(declared.intersection(names)):
            continue  # one of its features is for other platforms
        parts = [feature for name in names for feature in features if feature.name == name]
        environment = _environment(names, parts, workspace_of(manifest))
        is_for_cpu = (has_cuda and not environment.cuda) or "cpu" in names
        listing.conda_environments.append(replace(environment, is_for_cpu=is_for_cpu))


def _environment(
    names: tuple[str, ...], parts: list[_PixiFeature], workspace: Table
) -> CondaEnvironment:
    tables = [feature.sections[0] for feature in parts if feature.name]
    if "" in names or not _channels_of(tables):
        tables.append(workspace)
    priorities = filter(None, (table.text("channel-priority") for table in [*tables, workspace]))

    constraints = []
    for feature in parts:
        for constraint in _dependencies(feature.sections, ["constraints"]):
            try:
                constraints.append(CondaSpec.parse(_spec_text(_inherited(constraint, workspace))))
            except InputError as error:
                raise InputError(f"{constraint.origin}: {error}") from None
    return CondaEnvironment(
        names,
        tuple(_channels_of(tables)),
        adds_configured_channels=False,
        channel_priority=next(priorities, "strict"),
        constraints=tuple(constraints),
        cuda=_highest(feature.cuda for feature in parts),
        glibc=_highest(feature.glibc for feature in parts) or "2.28",  # pixi's default
    )


def _highest(versions: Iterable[str]) -> str:
    return max(filter(None, versions), key=version_of, default="")


def _channels_of(tables: Sequence[Table]) -> list[str]:
    """Return the tables' channels, by priority and then in the order written."""
    priorities: dict[str, int] = {}
    for table in tables:
        for item in table.items("channels"):
            fields = table.nested("channels", {"channel": item} if isinstance(item, str) else item)
            channel, priority = fields.text("channel"), fields.values.get("priority")
            if channel.startswith("."):
                channel = os.path.abspath(beside(table.path, channel))
            priorities.setdefault(channel, priority if isinstance(priority, int) else 0)
    return sorted(priorities, key=lambda channel: -priorities[channel])


def _indexes(layers: list[Table], listing: Listing) -> tuple[IndexOptions, ...]:
    """Return the indexes in search order. pixi installs with uv, so the first match is used."""
    main = listing.options
    extra: list[IndexOptions] = []
    strategy = ""
    for options in layers:
        if "index-url" in options:
            main = main.for_index(options.text("index-url"))
        extra += map(listing.options.for_index, options.texts("extra-index-urls"))
        for link in options.tables("find-links"):
            location = beside(link.path, link.text("url") or link.text("path"))
            main = replace(main, find_links=(*main.find_links, location))
        strategy = options.text("index-strategy") or strategy
        if options.text("index-strategy") == "unsafe-first-match":
            listing.pass_over(options.origin("index-strategy"))
    if strategy == "unsafe-best-match":
        return (merged((*extra, main)),)
    return (*extra, main)


def _dependencies(sections: list[Table], keys: Sequence[str]) -> list[_PixiDependency]:
    """Return what the sections list under some keys. A later entry replaces an earlier one."""
    by_name = {}
    for section in sections:
        for table in map(section.table, keys):
            for name in table:
                fields = table.expanded(name, "version")
                by_name[name.lower()] = _PixiDependency(table.origin(name), name, fields)
    return list(by_name.values())


def pypi_requirements(section: Table) -> list[str]:
    """Return the `pypi-dependencies` of a feature or target, as PEP 508 requirements."""
    return [_requirement(dependency) for dependency in _dependencies([section], [PYPI_TABLE])]


def _inherited(dependency: _PixiDependency, workspace: Table) -> _PixiDependency:
    """Fill in a `workspace = true` dependency from `[workspace.dependencies]`."""
    fields = dependency.fields
    if not fields.flag("workspace"):
        return dependency
    for shared in _dependencies([workspace], ["dependencies"]):
        if shared.name.lower() == dependency.name.lower():
            values = shared.fields.values | fields.values
            return dependency._replace(fields=Table(values, fields.path))
    raise InputError(
        f"{dependency.origin}: [workspace.dependencies] does not list it; add it there"
    )


def _spec_text(dependency: _PixiDependency) -> str:
    fields = dependency.fields
    channel = f"{fields.text('channel')}::" if "channel" in fields else ""
    version = fields.text("version") or "*"
    bracketed = []
    for key in ("flags", "extras"):
        if fields.texts(key):
            bracketed.append(f"{key}=[{', '.join(fields.texts(key))}]")
    for key in ("build-number", "when"):
        if fields.is_text(key):
            bracketed.append(f'{key.replace("-", "_")}="{fields.text(key)}"')
    text = f"{channel}{dependency.name} {version} {fields.text('build')}".strip()
    return f"{text}[{', '.join(bracketed)}]" if bracketed else text


def _add_conda(dependency: _PixiDependency, group: str, listing: Listing) -> None:
    fields = dependency.fields
    location = fields.text("url") or fields.text("path")
    if location.endswith((".conda", ".tar.bz2")):
        add_spec_text(dependency.origin, beside(fields.path, location), listing, group)
    elif location or "git" in fields:
        name = dependency.name.lower()
        listing.add(dependency.origin, name, name, Unjudged(FROM_SOURCE), group)
    else:
        listing.report_unknown(fields, known_keys.PIXI_CONDA_DEPENDENCY)
        if "when" in fields and not fields.is_text("when"):
            listing.pass_over(fields.origin("when"))
        add_spec_text(dependency.origin, _spec_text(dependency), listing, group)


def _requirement(dependency: _PixiDependency) -> str:
    fields = dependency.fields
    text = dependency.name
    if fields.texts("extras"):
        text += f"[{','.join(fields.texts('extras'))}]"
    if fields.text("version") != "*":
        text += fields.text("version")
    if "env-markers" in fields:
        text += f" ; {fields.text('env-markers')}"
    return text


def _add_pypi(
    dependency: _PixiDependency, group: str, indexes: tuple[IndexOptions, ...], listing: Listing
) -> None:
    fields = dependency.fields
    if "index" in fields:
        indexes = (listing.options.for_index(fields.text("index")),)
    if listing.add_requirement(dependency.origin, _requirement(dependency), group, indexes):
        direct = direct_source(fields)
        if direct:
            listing.revise_last(direct)


def workspace_of(manifest: Table) -> Table:
    """Return `[workspace]`, which used to be called `[project]`."""
    return manifest.table("workspace" if "workspace" in manifest else "project")


def platforms_of(manifest: Table) -> list[PixiPlatform]:
    workspace = workspace_of(manifest)
    platforms = []
    for item in workspace.items("platforms"):
        if isinstance(item, str):
            platforms.append(PixiPlatform(item, item))
            continue
        fields = workspace.nested("platforms", item)
        subdir = fields.text("platform") or fields.text("name")
        cuda = _version_in(fields, "cuda", "driver")
        name = fields.text("name") or subdir
        is_table = isinstance(fields.values.get("cuda"), dict)
        arch = _version_in(fields, "cuda", "arch") if is_table else ""
        platforms.append(PixiPlatform(name, subdir, cuda, _version_in(fields, "glibc"), arch))
    return platforms


def platforms_with_gpu(manifest: Table, platform: str) -> list[PixiPlatform]:
    """Return those of a system's platforms that name a GPU."""
    declared = platforms_of(manifest)
    return [known for known in declared if known.arch and platform_of(known.subdir) == platform]


def manifest_of(path: str) -> Table | None:
    """Read pixi's tables in a file, or beside a `pixi.lock`. Return None if there are none."""
    names = [os.path.basename(path)]
    if names == ["pixi.lock"]:
        names = ["pixi.toml", "pyproject.toml"]
    for name in names:
        file = os.path.join(os.path.dirname(path), name)
        if name.endswith(".toml") and os.path.isfile(file):
            document = read_toml(file)
            for manifest in (document, document.table("tool").table("pixi")):
                if is_workspace(manifest):
                    return manifest
    return None


def _version_in(table: Table, key: str, field: str = "version") -> str:
    """Return a version that is written as text, as a number, or as a field of a table."""
    value = table.values.get(key, "")
    if isinstance(value, dict):
        return _version_in(table.table(key), field)
    return str(value) if isinstance(value, int | float) else table.text(key)


def feature_tables(manifest: Table) -> Iterator[tuple[str, Table]]:
    """Yield each feature's name and table. The default feature's name is empty.

    What an environment lists in its own table is a feature with the environment's name.
    """
    yield "", manifest
    for key in ("feature", "environments"):
        parent = manifest.table(key)
        for name in parent:
            if key == "feature" or isinstance(parent.values[name], dict):
                yield normalize(name), parent.table(name)


def _features_for(manifest: Table, platform: str) -> Iterator[_PixiFeature]:
    """Yield the features that apply to a platform."""
    declared = platforms_of(manifest)
    default = platform_among(declared, platform) or PixiPlatform.bare(platform)
    for name, table in feature_tables(manifest):
        named = platforms_named_in(table, declared) if name else []
        here = platform_among(named, platform) if named else default
        if not here:
            continue
        targets = table.table("target")
        selected = [targets.table(key) for key in targets if here.is_selected_by(key)]
        system = table.table("system-requirements")
        cuda = _version_in(system, "cuda") or here.cuda
        glibc = _version_in(system, "libc") or here.glibc
        yield _PixiFeature(name, [table, *selected], cuda, glibc)


def _environments_of(manifest: Table) -> dict[str, list[str]]:
    """Return the features of each environment, with the default feature first."""
    environments = {"default": [""]}
    table = manifest.table("environments")
    for name in table:
        if isinstance(table.values[name], list):
            features = ["", *map(normalize, table.texts(name))]
        else:
            fields = table.table(name)
            features = [] if fields.flag("no-default-feature") else [""]
            features += map(normalize, fields.texts("features"))
            if set(fields) - {"features", "solve-group", "no-default-feature"}:
                features.append(normalize(name))
        environments[normalize(name)] = list(dict.fromkeys(features))
    return environments


def platforms_named_in(feature: Table, declared: list[PixiPlatform]) -> list[PixiPlatform]:
    """Return the platforms that a feature is limited to. The workspace need not declare them."""
    named = []
    for name in feature.items("platforms"):
        if isinstance(name, str):
            matching = [known for known in declared if name in (known.name, known.subdir)]
            named += matching or [PixiPlatform(str(name), str(name))]
    return named


def platform_among(platforms: Sequence[PixiPlatform], platform: str) -> PixiPlatform | None:
    """Pick the platform for a system. If two match, take the one with a GPU, or with CUDA."""
    matching = [known for known in platforms if platform_of(known.subdir) == platform]
    return min(matching, key=lambda known: (not known.arch, not known.cuda), default=None)


def _report_ignored(manifest: Table, features: list[_PixiFeature], listing: Listing) -> None:
    """Report the settings that pixi follows and our solve does not."""
    tables = [(workspace_of(manifest), known_keys.PIXI_WORKSPACE)]
    for feature in features:
        own, *targets = feature.sections
        tables.append((own, known_keys.PIXI_FEATURE if feature.name else known_keys.PIXI))
        tables += [(target, known_keys.PIXI_TARGET) for target in targets]
    for table, known in tables:
        listing.report_unknown(table, known)
        listing.report_unknown(table.table("pypi-options"), known_keys.PIXI_PYPI_OPTIONS)
        for channel in table.items("channels"):
            if isinstance(channel, dict):
                listing.report_unknown(table.nested("channels", channel), known_keys.PIXI_CHANNEL)

    # A solve group matters only once a second environment joins it.
    solve_groups = set()
    environments = manifest.table("environments")
    for name, fields in environments.values.items():
        group = environments.table(name).text("solve-group") if isinstance(fields, dict) else ""
        if group and group in solve_groups:
            listing.pass_over(environments.table(name).origin("solve-group"))
        solve_groups.add(group)

    for folder in (
        beside(manifest.path, ".pixi"),
        os.environ.get("PIXI_HOME") or os.path.expanduser("~/.pixi"),
        os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "pixi"),
        "/etc/pixi",
    ):
        path = os.path.join(folder, "config.toml")
        if os.path.isfile(path) and read_toml(path).values.get("mirrors"):
            listing.pass_over(f"{path}, mirrors")
