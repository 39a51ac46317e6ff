"""Tells which installer a `pyproject.toml` is for, and reads the project as that one does."""

from __future__ import annotations

import os

from gpu_arch.manifests import pdm, pixi, poetry, uv
from gpu_arch.manifests.declared import dynamic_files, standard_requirements
from gpu_arch.manifests.listing import Listing, Unjudged, beside
from gpu_arch.manifests.values import Table

#: The tables that show a tool to be a project's installer, and not only its build backend.
_SIGNS_OF_PDM = ("source", "resolution", "dev-dependencies")
_FILES_BESIDE = {"uv.lock": "uv", "uv.toml": "uv", "poetry.lock": "poetry", "pdm.lock": "pdm"}


def _installer_of(document: Table) -> str:
    """Name a project's installer, from its `[tool]` tables or else from the files beside it."""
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
    return "uv" if uv.root_of(document.path) else "pip"


def read_pyproject(document: Table, listing: Listing) -> None:
    listing.require_python(document.table("project").text("requires-python"))
    _report_dynamic(document, listing)
    installer = _installer_of(document)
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
        uv.read_uv_project(document, listing)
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
