"""`pyproject.toml`: the standard tables, as the project's own installer reads them."""

from __future__ import annotations

import os
from dataclasses import replace

from gpu_arch.errors import InputError
from gpu_arch.manifests import pdm, pixi, poetry, uv_rules
from gpu_arch.manifests.declared import Declared, standard_requirements
from gpu_arch.manifests.dynamic import dynamic_files
from gpu_arch.manifests.listing import (
    FROM_SOURCE,
    UNREADABLE,
    Listing,
    Unjudged,
    Wanted,
    What,
    beside,
    located,
)
from gpu_arch.manifests.uv_settings import UvSettings
from gpu_arch.manifests.uv_workspace import root_of
from gpu_arch.manifests.values import Table
from gpu_arch.names import normalize

#: The tables that show a tool to be a project's installer, and not only its build backend.
_SIGNS_OF_PDM = ("source", "resolution", "dev-dependencies")
_FILES_BESIDE = {"uv.lock": "uv", "uv.toml": "uv", "poetry.lock": "poetry", "pdm.lock": "pdm"}


def installer_of(document: Table) -> str:
    """The tool that installs a project: by its table, or else by its file beside the project."""
    tools = document.table("tool")
    if "pixi" in tools and pixi.is_workspace(tools.table("pixi")):
        return "pixi"
    if "poetry" in tools and "dependencies" in tools.table("poetry") and "project" not in document:
        return "poetry"
    for name in ("uv", "poetry"):
        if name in tools:
            return name
    if any(key in tools.table("pdm") for key in _SIGNS_OF_PDM):
        return "pdm"
    for filename, installer in _FILES_BESIDE.items():
        if os.path.isfile(beside(document.path, filename)):
            return installer
    return "uv" if root_of(document.path) else "pip"


def read_pyproject(document: Table, listing: Listing) -> None:
    listing.require_python(document.table("project").text("requires-python"))
    _report_dynamic(document, listing)
    installer = installer_of(document)
    if installer == "pip" and listing.installer == "uv":
        installer = "uv"
    listing.installer = installer

    folder = os.path.dirname(document.path) or os.curdir
    if installer == "pixi":
        pixi.read_pixi_project(document, listing)
    elif installer == "poetry":
        listing.dry_run = ["poetry", "install", "--dry-run", "--directory", folder]
        poetry.read_poetry_project(document, listing)
    elif installer == "pdm":
        listing.dry_run = ["pdm", "install", "--dry-run", "--project", folder]
        pdm.read_pdm_project(document, listing)
    elif installer == "uv":
        listing.dry_run = ["uv", "sync", "--dry-run", "--project", folder]
        _read_uv_project(document, listing)
    else:
        listing.dry_run = ["gpu-arch", "pip", "install", "--dry-run", os.path.join(folder, "")]
        for declared in standard_requirements(document, listing):
            listing.add_requirement(declared.origin, declared.text, declared.group)


def _report_dynamic(document: Table, listing: Listing) -> None:
    project = document.table("project")
    if "dependencies" in document.table("tool").table("poetry"):
        return
    groups = set(dynamic_files(document))
    is_read = {"dependencies": "" in groups, "optional-dependencies": bool(groups - {""})}
    for key in is_read:
        if key in project.texts("dynamic") and not is_read[key]:
            reason = "they are dynamic; check the file that the build backend reads them from"
            listing.add(project.origin(key), key, "", Unjudged(reason))


def _read_uv_project(document: Table, listing: Listing) -> None:
    own = document.table("tool").table("uv")
    root = (root_of(document.path) or document).table("tool").table("uv")
    settings = UvSettings.for_project(own, root.path)
    settings.set_indexes(listing)
    settings.set_choice_of_releases(listing)
    uv_rules.read_rules(root, listing)
    uv_rules.read_conflicts(own, listing)

    requirements = list(standard_requirements(document, listing))
    if "dev-dependencies" in own and listing.reads_group("dev"):
        for text in own.texts("dev-dependencies"):
            requirements.append(Declared(own.origin("dev-dependencies"), "dev", text))

    sources = {}
    for table in (root.table("sources"), own.table("sources")):
        for name in table:
            sources[normalize(name)] = table.tables(name)
    for origin, group, text in requirements:
        requirement = listing.add_requirement(origin, text, group)
        if not requirement:
            continue
        name = normalize(requirement.name)
        if name in listing.excluded:
            listing.entries.pop()
        else:
            wanted = Wanted(requirement, listing.indexes)
            listing.revise_last(
                _from_source(wanted, sources.get(name, []), group, settings, listing)
            )


def _from_source(
    wanted: Wanted, sources: list[Table], group: str, settings: UvSettings, listing: Listing
) -> What:
    """Where uv gets a package: from the first of its sources that applies."""
    for source in sources:
        only_for = normalize(source.text("extra") or source.text("group"))
        try:
            if only_for not in ("", group) or not listing.holds(source.text("marker")):
                continue
        except UNREADABLE:
            return Unjudged("the marker of its source cannot be read", is_mistake=True)

        if "index" in source:
            name = source.text("index")
            index = settings.named_index(name, listing)
            if index:
                return replace(wanted, indexes=(index,))
            if name.lower() == "pypi":
                return replace(wanted, indexes=())
            raise InputError(f"{source.origin('index')}: {name!r} is not defined; add it")
        if "url" in source or "path" in source:
            return located(beside(source.path, source.text("url") or source.text("path")))
        return Unjudged(FROM_SOURCE)
    return wanted
