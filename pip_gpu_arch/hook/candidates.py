"""Describes pip's links, candidates and installed packages as JSON, for the helper."""

from __future__ import annotations

import csv
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any


def normalize(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def required_name(text: str) -> str:
    """Return the normalized name that a requirement starts with."""
    return normalize(re.split(r"[^\w.-]", text.strip())[0])


def import_folders() -> list[str]:
    return list(filter(None, sys.path))


def base_of(candidate: Any) -> Any:
    """Return the candidate for `name`, given the one that pip makes for `name[extra]`."""
    return getattr(candidate, "base", candidate)


def file_of(link: Any) -> list[Any]:
    sha256 = link.hash if link.hash_name == "sha256" else None
    return [link.filename, link.url_without_fragment, sha256]


def offer_of(found: Any) -> list[Any]:
    """Describe a file that an index or a `--find-links` location lists."""
    return [str(found.version), file_of(found.link), source_of(found.link), found.link.is_yanked]


def source_of(link: Any) -> str:
    """Return the page that lists a link, or else the folder that holds its file."""
    page = getattr(link.comes_from, "url", link.comes_from)
    return str(page or link.url_without_fragment.rpartition("/")[0])


def is_installed_by_url(dist: Any) -> bool:
    """Return whether a package came from a file or a URL. conda's record one, but did not."""
    return bool(dist.direct_url) and dist.installer != "conda"


def installed_release(name: str, dist: Any) -> dict[str, Any]:
    requires = list(map(str, dist.metadata.get_all("Requires-Dist", ())))
    return {"name": name, "version": version_of(dist), "requires": requires}


def version_of(dist: Any) -> str:
    try:
        return str(dist.version)
    except ValueError:  # one that PEP 440 cannot read, as some of a system's packages have
        return "0"


def installed_files(dist: Any) -> list[Any]:
    """Return a distribution's folder, and the paths that it has installed there."""
    if hasattr(dist, "iter_declared_entries"):
        return [dist.location or "", list(dist.iter_declared_entries() or ())]
    try:  # pip 21.3
        record = dist.read_text("RECORD")
    except FileNotFoundError:
        record = ""
    return [dist.location or "", [row[0] for row in csv.reader(record.splitlines()) if row]]


def releases_of(candidates: Collection[Any], with_dependencies: bool = False) -> list[Any]:
    """Describe each distinct name and version, with all the extras that are asked of it."""
    asked: dict[tuple[str, str], set[str]] = defaultdict(set)
    bases = {}
    for candidate in candidates:
        base = base_of(candidate)
        if hasattr(base, "dist"):  # the candidate that stands for Python itself has none
            key = str(base.project_name), str(base.version)
            bases[key] = base
            asked[key].update(map(normalize, getattr(candidate, "extras", ())))

    releases = []
    for key, base in bases.items():
        release = {**release_of(base), "extras_asked": sorted(asked[key])}
        if with_dependencies:
            release["dependencies"] = _dependencies(base.dist, asked[key])
        releases.append(release)
    return releases


def release_of(base: Any) -> dict[str, Any]:
    release = installed_release(str(base.project_name), base.dist)
    release["extras"] = list(map(normalize, base.dist.iter_provided_extras()))
    if base.source_link and not base.source_link.is_vcs:
        release["file"] = file_of(base.source_link)
        release["path"] = base.get_install_requirement().local_file_path
    return release


def _dependencies(dist: Any, extras: Iterable[str]) -> list[list[str]]:
    # Older pips know an extra only by the spelling in the metadata.
    active = [extra for extra in dist.iter_provided_extras() if normalize(extra) in extras]
    return [[normalize(need.name), str(need.specifier)] for need in dist.iter_dependencies(active)]
