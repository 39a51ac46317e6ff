"""Reads PDM's tables in `pyproject.toml`, and `pdm.lock`."""

from __future__ import annotations

import os
from dataclasses import replace
from fnmatch import fnmatchcase

from gpu_arch.base.names import normalize, required_name
from gpu_arch.errors import InputError
from gpu_arch.net.index import IndexOptions
from gpu_arch.projects.manifests import known_keys
from gpu_arch.projects.manifests.declared import Declared, standard_requirements
from gpu_arch.projects.manifests.listing import (
    FROM_SOURCE,
    UNREADABLE,
    UNREADABLE_MARKER,
    Listing,
    Unjudged,
    add_hashed_release,
    beside,
    located,
    merged,
)
from gpu_arch.projects.manifests.secrets import expand_variables
from gpu_arch.projects.manifests.values import Table, read_toml


def read_pdm_project(document: Table, listing: Listing) -> None:
    pdm = document.table("tool").table("pdm")
    resolution = pdm.table("resolution")
    listing.report_unknown(pdm, known_keys.PDM)
    listing.report_unknown(resolution, known_keys.PDM_RESOLUTION)
    if resolution.flag("allow-prereleases"):
        listing.options = replace(listing.options, pre=True)
    listing.excluded.update(map(normalize, resolution.texts("excludes")))
    overrides = resolution.table("overrides")
    for name in overrides:
        version = overrides.text(name)
        text = f"{name}=={version}" if version[:1].isdigit() else f"{name} {version}"
        listing.add_constraint(overrides.origin(name), text, listing.overrides)

    requirements = list(standard_requirements(document, listing))
    groups = pdm.table("dev-dependencies")
    for group in filter(listing.reads_group, groups):
        for text in groups.texts(group):
            requirements.append(Declared(groups.origin(group), normalize(group), text))

    listing.indexes = _indexes_for("", pdm, listing)
    for origin, group, text in requirements:
        if text.startswith("-e"):
            listing.add(origin, text, "", Unjudged(FROM_SOURCE), group)
        else:
            indexes = _indexes_for(normalize(required_name(text)), pdm, listing)
            listing.add_requirement(origin, _expanded(text, document.path), group, indexes)


def read_pdm_lock(document: Table, listing: Listing) -> None:
    metadata = document.table("metadata")
    if metadata.text("lock_version").partition(".")[0] != "4":
        raise InputError(
            f"{document.path} is not in version 4 of PDM's format; "
            "renew it with `pdm lock`, or upgrade gpu-arch"
        )
    targets = metadata.tables("targets")
    listing.require_python(*(target.text("requires_python") for target in targets))

    # The lock does not say which index a file is on, so the project's sources are used.
    project_path = beside(document.path, "pyproject.toml")
    pdm = Table({}, project_path)
    if os.path.isfile(project_path):
        pdm = read_toml(project_path).table("tool").table("pdm")
    excluded = set(map(normalize, pdm.table("resolution").texts("excludes")))

    for package in document.tables("package"):
        # A package that is wanted with extras is locked twice: with them, and without.
        if "extras" in package or normalize(package.text("name")) in excluded:
            continue
        group = listing.group_among(package.texts("groups") or ["default"], main="default")
        if group is not None:
            _add_locked(package, group, pdm, listing)


def _add_locked(package: Table, group: str, pdm: Table, listing: Listing) -> None:
    name = normalize(package.text("name"))
    try:
        if not listing.holds(package.text("marker")):
            return
    except UNREADABLE:
        listing.add(package.path, name, name, UNREADABLE_MARKER, group)
        return
    location = _expanded(package.text("url") or package.text("path"), package.path)
    if location or "git" in package:
        listing.add(package.path, name, name, located(beside(package.path, location)), group)
    else:
        indexes = _indexes_for(name, pdm, listing)
        add_hashed_release(package, package.tables("files"), indexes, group, listing)


def _indexes_for(name: str, pdm: Table, listing: Listing) -> tuple[IndexOptions, ...]:
    """Return the sources that include a package by name, or else all that allow it."""
    main = [listing.options]
    including = []
    others: list[IndexOptions] = []
    for source in pdm.tables("source"):
        url = _expanded(source.text("url"), pdm.path)
        index = listing.options.for_index(url) if url else listing.options
        if source.text("type") == "find_links":
            index = listing.options.for_links(url)
        is_main = source.text("name") == "pypi"
        if is_main:
            main = []
        if _matches(name, source.texts("include_packages")):
            including.append(index)
        elif not _matches(name, source.texts("exclude_packages")):
            (main if is_main else others).append(index)
    indexes = including or [*others, *main] or [listing.options]
    return (merged(tuple(indexes)),)


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, normalize(pattern)) for pattern in patterns)


def _expanded(text: str, path: str) -> str:
    root = os.path.dirname(os.path.abspath(path)).replace(os.sep, "/").lstrip("/")
    return expand_variables(text.replace("${PROJECT_ROOT}", root))
