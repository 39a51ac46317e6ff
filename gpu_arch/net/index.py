"""Lists the files on the Python package indexes that the user has configured."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from gpu_arch.base.locations import is_url, local_path
from gpu_arch.base.names import normalize
from gpu_arch.errors import FetchError
from gpu_arch.net.http import Response
from gpu_arch.net.pip_settings import IndexOptions
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import UNPARSED, version_of
from gpu_arch.packages.platforms import ANY_PLATFORM, platform_of

if TYPE_CHECKING:
    from gpu_arch.net.client import Client

__all__ = ["Index", "IndexOptions", "ProjectFiles"]


class ProjectFiles(NamedTuple):
    """A project's files. Yanked wheels are marked, and yanked sdists are left out."""

    wheels: list[Artifact]
    #: By version.
    sdists: dict[str, Artifact]
    #: The indexes and folders that list each file, by its location, if several were asked at once.
    sources: Mapping[str, set[str]] = {}

    def add(self, file: Artifact) -> None:
        if file.is_wheel:
            self.wheels.append(file)
        elif not file.yanked:
            self.sdists[file.version] = file

    @property
    def all(self) -> list[Artifact]:
        return [*self.wheels, *self.sdists.values()]


class Index:
    def __init__(self, options: IndexOptions) -> None:
        self.options = options

    def opener(self, url: str, headers: Mapping[str, str]) -> AbstractContextManager[Response]:
        """Make a GET request with this index's settings and credentials. This is an `Opener`."""
        return self._client.open(url, headers)

    def wheels(self, name: str) -> list[Artifact]:
        return self.files(name).wheels

    def files(self, name: str, platform: str = "") -> ProjectFiles:
        """List a project's files, with one request to each place. Newer wheels come first.

        With a `platform`, each release keeps only one of its wheels for other platforms, which
        shows that the release exists. They are most of a large page.
        """
        name = normalize(name)
        files = ProjectFiles([], {})
        try:
            for file in self._files_listed(name, partial(_is_needed, platform, set())):
                if file.name == name and version_of(file.version) is not UNPARSED:
                    files.add(file)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise FetchError(
                f"the index's page for {name} is corrupt, or its address is not a valid URL; "
                "check the address, or try again later"
            ) from None
        files.wheels.sort(key=lambda wheel: version_of(wheel.version), reverse=True)
        return files

    def _files_listed(self, name: str, is_needed: Callable[[str], bool]) -> Iterator[Artifact]:
        from gpu_arch.net import pages

        for url in _reachable(self._urls, name):
            yield from pages.on_index(self._client, f"{url.rstrip('/')}/{name}/", is_needed)
        for location in _reachable(self.options.find_links):
            yield from pages.at_links(self._client, location)

    @cached_property
    def _urls(self) -> tuple[str, ...]:
        from unearth import PackageFinder

        if self.options.no_index:
            return ()
        main = self.options.index_url or PackageFinder().sources[0]["url"]
        return (main, *self.options.extra_index_urls)

    @cached_property
    def _client(self) -> Client:
        from gpu_arch.net.client import Client

        return Client(self.options, self._urls)


def _reachable(locations: tuple[str, ...], project: str = "") -> list[str]:
    """Drop local folders that do not exist, as pip does."""
    reachable = []
    for location in locations:
        path = os.path.join(local_path(location), project).rstrip(os.sep)
        if is_url(location) or os.path.exists(path):
            reachable.append(location)
    return reachable


def _is_needed(platform: str, foreign_releases: set[str], filename: str) -> bool:
    """Tell whether a file is for a platform, or is the first of its release for another."""
    # A name with more parts has a build tag or a variant's label.
    if not platform or not filename.endswith(".whl") or filename.count("-") != 4:
        return True
    release, _, _, tags = filename[:-4].rsplit("-", 3)
    if platform_of(tags) in (platform, ANY_PLATFORM):
        return True
    is_first = release not in foreign_releases
    foreign_releases.add(release)
    return is_first
