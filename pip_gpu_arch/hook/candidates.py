"""Reads pip's links, requirements and candidates into values of our own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from gpu_arch.evidence.placeholders import MAX_SIZE
from gpu_arch.names import normalize
from gpu_arch.packages.artifact import Artifact
from pip_gpu_arch.history import Need, Release

if TYPE_CHECKING:
    from gpu_arch.net.index import ProjectFiles


def base_of(candidate: Any) -> Any:
    """pip resolves `name[extra]` as a candidate of its own, which wraps that of `name`."""
    return getattr(candidate, "base", candidate)


def need_of(requirement: Any) -> Need:
    allows = partial(requirement.specifier.contains, prereleases=True)
    return Need(normalize(requirement.name), allows)


def releases_of(candidates: Iterable[Any]) -> list[Release]:
    """One release for each name and version, in order, with all the extras asked of it."""
    dists = {}
    asked: dict[tuple[str, str], set[str]] = {}
    for candidate in candidates:
        base = base_of(candidate)
        if not hasattr(base, "dist"):
            continue  # the candidate that stands for Python itself
        key = (str(base.project_name), str(base.version))
        dists[key] = base.dist
        asked.setdefault(key, set()).update(map(normalize, getattr(candidate, "extras", ())))

    releases = []
    for key, dist in dists.items():
        # Older pips know an extra only by the spelling in the metadata.
        provided = {normalize(extra): extra for extra in dist.iter_provided_extras()}
        active = [provided[extra] for extra in asked[key] & provided.keys()]
        needs = tuple(map(need_of, dist.iter_dependencies(active)))
        releases.append(Release(*key, needs, frozenset(provided), frozenset(asked[key])))
    return releases


def small_archive_of(candidate: Any, session: Any) -> bytes | None:
    """A candidate's wheel or sdist, if it is small enough to be a placeholder and can be read."""
    link = candidate.source_link
    if link is None or link.is_vcs:
        return None
    path = candidate.get_install_requirement().local_file_path
    with contextlib.suppress(OSError):  # which includes the errors of requests
        if path:
            with open(path, "rb") as file:
                data = file.read(MAX_SIZE + 1)
        else:  # so far, pip has fetched only its metadata
            with session.get(link.url_without_fragment, stream=True) as response:
                response.raise_for_status()
                data = next(response.iter_content(MAX_SIZE + 1), b"")
        if len(data) <= MAX_SIZE:
            return data
    return None


def project_files(finder: Any, name: str) -> ProjectFiles:
    """What pip's indexes have of a package, for the Python that it installs for."""
    from gpu_arch.net.index import ProjectFiles

    files = ProjectFiles([], [])
    for candidate in finder.find_all_candidates(name):
        link = candidate.link
        sha256 = link.hash if link.hash_name == "sha256" else None
        wheel = Artifact.named(link.filename, sha256, link.url_without_fragment)
        if wheel:
            files.wheels.append(replace(wheel, yanked=link.is_yanked))
        elif not link.is_yanked:
            files.sdist_versions.append(str(candidate.version))
    return files
