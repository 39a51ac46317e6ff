"""Reads pip's links, requirements and candidates into values of our own."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from gpu_arch.evidence.placeholders import MAX_SIZE
from gpu_arch.names import normalize
from gpu_arch.packages.artifact import Artifact
from pip_gpu_arch.history import Dependency, Tried

if TYPE_CHECKING:
    from gpu_arch.net.index import ProjectFiles


def base_of(candidate: Any) -> Any:
    """pip resolves `name[extra]` as a candidate of its own, which wraps that of `name`."""
    return getattr(candidate, "base", candidate)


def extras_asked(candidates: Iterable[Any]) -> dict[tuple[str, str], frozenset[str]]:
    """All that are asked of each name and version."""
    asked: dict[tuple[str, str], frozenset[str]] = defaultdict(frozenset)
    for candidate in candidates:
        extras = frozenset(map(normalize, getattr(candidate, "extras", ())))
        asked[str(candidate.project_name), str(candidate.version)] |= extras
    return asked


def tried_releases(candidates: Collection[Any]) -> list[Tried]:
    """One release for each name and version, in order."""
    asked = extras_asked(candidates)
    dists = {}
    for base in map(base_of, candidates):
        if hasattr(base, "dist"):  # the candidate that stands for Python itself has none
            dists[str(base.project_name), str(base.version)] = base.dist

    releases = []
    for key, dist in dists.items():
        # Older pips know an extra only by the spelling in the metadata.
        active = [extra for extra in dist.iter_provided_extras() if normalize(extra) in asked[key]]
        releases.append(Tried(*key, tuple(map(_dependency, dist.iter_dependencies(active)))))
    return releases


def _dependency(requirement: Any) -> Dependency:
    allows = partial(requirement.specifier.contains, prereleases=True)
    return Dependency(normalize(requirement.name), allows)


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

    files = ProjectFiles([], {})
    for candidate in finder.find_all_candidates(name):
        link = candidate.link
        sha256 = link.hash if link.hash_name == "sha256" else None
        wheel = Artifact.named(link.filename, sha256, link.url_without_fragment)
        if wheel:
            files.wheels.append(replace(wheel, yanked=link.is_yanked))
        elif not link.is_yanked:
            files.sdists[str(candidate.version)] = link.url_without_fragment
    return files
