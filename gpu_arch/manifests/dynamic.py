"""The files from which a build backend takes a project's dynamic requirements."""

from __future__ import annotations

import os

from gpu_arch.errors import InputError
from gpu_arch.manifests.listing import beside
from gpu_arch.manifests.values import Table
from gpu_arch.names import normalize


def dynamic_files(document: Table) -> dict[str, list[str]]:
    """By extra, as setuptools or hatch-requirements-txt is told. The main group's name is empty."""
    dynamic = document.table("project").texts("dynamic")
    tools = document.table("tool")
    setuptools = tools.table("setuptools").table("dynamic")
    hatch = tools.table("hatch").table("metadata").table("hooks").table("requirements_txt")

    files = {}
    if "dependencies" in dynamic:
        files[""] = _paths(setuptools.table("dependencies"), "file")
        files[""] += _paths(hatch, "files") + _paths(hatch, "filename")
    if "optional-dependencies" in dynamic:
        extras = setuptools.table("optional-dependencies")
        for name in extras:
            files[normalize(name)] = _paths(extras.table(name), "file")
        extras = hatch.table("optional-dependencies")
        for name in extras:
            files[normalize(name)] = _paths(extras, name)
    return {group: paths for group, paths in files.items() if paths}


def _paths(table: Table, key: str) -> list[str]:
    names = [table.text(key)] if table.is_text(key) else table.texts(key)
    paths = [os.path.normpath(beside(table.path, name)) for name in names]
    for path in paths:
        if not os.path.isfile(path):
            raise InputError(f"{table.origin(key)}: {path} is not a file; correct the path")
    return paths
