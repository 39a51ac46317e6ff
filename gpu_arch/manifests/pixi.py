"""pixi's manifest: `pixi.toml`, or `[tool.pixi]` in `pyproject.toml`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpu_arch.errors import InputError
from gpu_arch.manifests import known_keys
from gpu_arch.manifests.conda_environments import CondaEnvironment
from gpu_arch.manifests.conda_files import add_spec_text
from gpu_arch.manifests.declared import standard_requirements
from gpu_arch.manifests.known_keys import name_others
from gpu_arch.manifests.listing import (
    FROM_SOURCE,
    Listing,
    Unjudged,
    Wanted,
    beside,
    located,
    merged,
)
from gpu_arch.manifests.pixi_features import (
    Feature,
    environments_of,
    features_of,
    version_in,
    workspace_of,
)
from gpu_arch.manifests.pixi_unread import name_unread
from gpu_arch.manifests.values import Table
from gpu_arch.names import normalize, required_name
from gpu_arch.net.index import IndexOptions
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.packages.interpreter import version_of

CONDA_TABLES = ("dependencies", "host-dependencies", "build-dependencies")
PYPI_TABLE = "pypi-dependencies"
_DEFAULT_GLIBC = "2.28"


class _Dependency(NamedTuple):
    origin: str
    name: str
    fields: Table


def is_workspace(manifest: Table) -> bool:
    return any("channels" in manifest.table(key) for key in ("workspace", "project"))


def read_pixi_project(document: Table, listing: Listing) -> None:
    """Read a `pyproject.toml`, whose standard requirements come from PyPI."""
    manifest = document.table("tool").table("pixi")
    read_pixi(manifest, listing)

    # What pixi's own tables list, conda packages included, takes the place of a requirement.
    own = {(normalize(entry.name), entry.group) for entry in listing.entries}
    for origin, group, text in standard_requirements(document, listing):
        name = normalize(required_name(text))
        if (name, group) in own or (name, "") in own:
            continue
        requirement = listing.add_requirement(origin, text, group)
        if requirement:
            listing.revise_last(Wanted(requirement, listing.indexes))


def read_pixi(manifest: Table, listing: Listing) -> None:
    listing.dry_run = ["pixi", "lock", "--dry-run", "--manifest-path", manifest.path]
    workspace = workspace_of(manifest)
    default_options = [workspace.table("pypi-options"), manifest.table("pypi-options")]
    listing.indexes = _indexes(default_options, listing)
    for options in default_options:
        for override in _dependencies([options], ["dependency-overrides"]):
            listing.add_constraint(override.origin, _requirement(override), listing.overrides)

    environments = _chosen_environments(manifest, listing)
    features = list(features_of(manifest, listing.interpreter.platform))
    name_unread(manifest, features, listing)
    listing.channels += _channels_of([*(feature.sections[0] for feature in features), workspace])
    _read_environments(manifest, environments, features, listing)
    for feature in features:
        if feature.name and not listing.reads_group(feature.name):
            continue
        for dependency in _dependencies(feature.sections, CONDA_TABLES):
            _add_conda(_inherited(dependency, workspace), feature.name, listing)

        indexes = listing.indexes
        if feature.name:
            indexes = _indexes(
                [*default_options, feature.sections[0].table("pypi-options")], listing
            )
        for dependency in _dependencies(feature.sections, [PYPI_TABLE]):
            _add_pypi(dependency, feature.name, indexes, listing)


def _chosen_environments(manifest: Table, listing: Listing) -> list[list[str]]:
    """The features of each. One that was asked for by name stands for its features."""
    environments = environments_of(manifest)
    chosen = [features for name, features in environments.items() if listing.reads_group(name)]
    in_use = {feature for features in environments.values() for feature in features}
    if listing.groups is not None:
        in_use = {feature for features in chosen for feature in features}
        listing.groups = listing.groups | in_use
    # A feature that none of those has is judged beside the default one.
    for name in map(normalize, manifest.table("feature")):
        if name not in in_use and listing.reads_group(name):
            chosen.append(["", name])
    return chosen


def _read_environments(
    manifest: Table, environments: list[list[str]], features: list[Feature], listing: Listing
) -> None:
    served = {feature.name for feature in features}
    declared = set(map(normalize, [*manifest.table("feature"), *manifest.table("environments")]))
    has_cuda = any(map(_cuda_of, features))
    for names in dict.fromkeys(map(tuple, environments)):
        if not served.issuperset(declared.intersection(names)):
            continue  # one of its features is for other platforms
        parts = [feature for name in names for feature in features if feature.name == name]
        environment = _environment(names, parts, workspace_of(manifest))
        is_for_cpu = (has_cuda and not environment.cuda) or "cpu" in names
        listing.conda_environments.append(replace(environment, is_for_cpu=is_for_cpu))


def _environment(
    names: tuple[str, ...], parts: list[Feature], workspace: Table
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
        cuda=_highest(map(_cuda_of, parts)),
        glibc=_highest(map(_glibc_of, parts)) or _DEFAULT_GLIBC,
    )


def _cuda_of(feature: Feature) -> str:
    stated = version_in(feature.sections[0].table("system-requirements"), "cuda")
    return stated or feature.platform.cuda


def _glibc_of(feature: Feature) -> str:
    stated = version_in(feature.sections[0].table("system-requirements"), "libc")
    return stated or feature.platform.glibc


def _highest(versions: Iterable[str]) -> str:
    return max(filter(None, versions), key=version_of, default="")


def _channels_of(tables: Sequence[Table]) -> list[str]:
    """In the order of the tables, but for those that are given a priority."""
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
    """pixi installs with uv, so the first index that has a package is used."""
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


def _dependencies(sections: list[Table], keys: Sequence[str]) -> list[_Dependency]:
    """What some tables list. A later section replaces what an earlier one says of a package."""
    by_name = {}
    for section in sections:
        for table in map(section.table, keys):
            for name in table:
                if table.is_text(name):
                    fields = table.nested(name, {"version": table.text(name)})
                else:
                    fields = table.table(name)
                by_name[name.lower()] = _Dependency(table.origin(name), name, fields)
    return list(by_name.values())


def _inherited(dependency: _Dependency, workspace: Table) -> _Dependency:
    """`workspace = true` stands for what `[workspace.dependencies]` says of the package."""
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


def _spec_text(dependency: _Dependency) -> str:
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


def _add_conda(dependency: _Dependency, group: str, listing: Listing) -> None:
    fields = dependency.fields
    location = fields.text("url") or fields.text("path")
    if location.endswith((".conda", ".tar.bz2")):
        add_spec_text(dependency.origin, beside(fields.path, location), listing, group)
    elif location or "git" in fields:
        name = dependency.name.lower()
        listing.add(dependency.origin, name, name, Unjudged(FROM_SOURCE), group)
    else:
        name_others(fields, known_keys.PIXI_CONDA_DEPENDENCY, listing)
        if "when" in fields and not fields.is_text("when"):
            listing.pass_over(fields.origin("when"))
        add_spec_text(dependency.origin, _spec_text(dependency), listing, group)


def _requirement(dependency: _Dependency) -> str:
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
    dependency: _Dependency, group: str, indexes: tuple[IndexOptions, ...], listing: Listing
) -> None:
    fields = dependency.fields
    requirement = listing.add_requirement(dependency.origin, _requirement(dependency), group)
    if not requirement:
        return
    location = fields.text("url") or fields.text("path")
    if location:
        listing.revise_last(located(beside(fields.path, location)))
    elif "git" in fields:
        listing.revise_last(Unjudged(FROM_SOURCE))
    elif "index" in fields:
        listing.revise_last(Wanted(requirement, (listing.options.for_index(fields.text("index")),)))
    else:
        listing.revise_last(Wanted(requirement, indexes))
