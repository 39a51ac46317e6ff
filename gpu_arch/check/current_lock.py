"""Finds the `uv.lock` that uv would install a project from."""

from __future__ import annotations

import os
from datetime import timedelta

from gpu_arch.errors import GpuArchError
from gpu_arch.manifests import read_listings
from gpu_arch.manifests.listing import UNREADABLE, Listing, Wanted, beside
from gpu_arch.manifests.uv_settings import parse_cutoff
from gpu_arch.manifests.values import Table, read_toml
from gpu_arch.names import normalize
from gpu_arch.packages.interpreter import allows


def current_lock(path: str, project: Listing, blank: Listing) -> Listing | None:
    """Read the lock beside a `pyproject.toml`. Return None if uv would resolve again."""
    lock_path = beside(path, "uv.lock")
    if os.path.basename(path) != "pyproject.toml" or not os.path.isfile(lock_path):
        return None
    try:
        (lock,) = read_listings([lock_path], blank)
        document = read_toml(lock_path)
        is_current = _meets(lock, project) and _has_no_more(document, project)
        is_current = is_current and _has_same_settings(document.table("options"), project)
    except (GpuArchError, *UNREADABLE):
        return None
    return lock if is_current and project.installer == "uv" else None


def _meets(lock: Listing, project: Listing) -> bool:
    for entry in project.entries:
        locked = [one for one in lock.entries if one.name == entry.name]
        versions = [
            one.asked.partition("==")[2] for one in locked if one.group in ("", entry.group)
        ]
        if not isinstance(entry.what, Wanted):
            return False  # a URL or a path may have changed under the same version
        if not any(allows(entry.what.requirement, version) for version in versions):
            return False
    for limit in (*project.constraints, *project.overrides):
        for one in lock.entries:
            is_limited = one.name == normalize(limit.name)
            if is_limited and not allows(limit, one.asked.partition("==")[2]):
                return False
    return True


def _has_same_settings(options: Table, project: Listing) -> bool:
    """Tell whether the lock was made with the project's `resolution` and `exclude-newer`."""
    if (options.text("resolution-mode") or "highest") != (project.resolution or "highest"):
        return False
    if set(options.table("exclude-newer-package")) != set(project.cutoffs.by_package):
        return False
    written = options.text("exclude-newer-span") or options.text("exclude-newer")
    locked, wanted = parse_cutoff(written) if written else None, project.cutoffs.usual
    if locked and wanted:
        return abs(locked - wanted) < timedelta(minutes=1)  # a span counts back from now
    return locked is wanted


def _has_no_more(lock: Table, project: Listing) -> bool:
    """Tell whether the project still has every requirement that the lock was made from."""
    names = {entry.name for entry in project.entries}
    groups = project.groups_seen if project.groups is None else project.groups
    for package in lock.tables("package"):
        metadata = package.table("metadata")
        requirements = metadata.tables("requires-dist")
        for group in groups:
            requirements += metadata.table("requires-dev").tables(group)
        for requirement in requirements:
            marker = requirement.text("marker")
            applies = any(project.holds(marker, extra=extra) for extra in ("", *groups))
            if applies and normalize(requirement.text("name")) not in names:
                return False
    return True
