"""The wheels that pip could choose from: its indexes', or the catalog's where they are unread."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gpu_arch.catalog.rows import Build
from gpu_arch.context import Context
from gpu_arch.errors import FetchError
from gpu_arch.locations import is_url, redact
from gpu_arch.names import PYPI
from gpu_arch.net.index import Index, IndexOptions, ProjectFiles
from gpu_arch.packages.artifact import Artifact

_VARIANT = re.compile(r"cpu|xpu|cu\d+|rocm[\d.]+")
_PRERELEASES = ("nightly", "test")
#: An index kept in a storage bucket refuses the pages that it does not have.
_REFUSAL = 403


@dataclass
class Offer:
    """`unread` are the indexes that were not read, and `error` is why, unless it is `--offline`.

    `doubt` is one of them that is likely to have a build which the catalog does not know.
    `exclusive` says that the main index has variants of its own in place of the ordinary builds.
    """

    wheels: list[Artifact] = field(default_factory=list)
    sdists: dict[str, str] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)
    error: FetchError | None = None
    doubt: str = ""
    exclusive: bool = False


def stand_in(build: Build) -> Artifact:
    """A declared build in the shape of a wheel, so that it competes with real ones."""
    filename = f"{build.name.replace('-', '_')}-{build.version}-py3-none-{build.platform}.whl"
    identity = (PYPI, build.name, build.version, "", build.platform, filename)
    return Artifact(*identity, requires=build.requires, requires_python=build.requires_python)


class Offers:
    """When `offline`, only folders are read."""

    def __init__(self, context: Context, offline: bool) -> None:
        self._context = context
        self.offline = offline
        self._catalogued: dict[str, list[Artifact]] = {}
        self._indexes: dict[IndexOptions, Index] = {}
        self._pages: dict[tuple[IndexOptions, str], ProjectFiles] = {}
        self._down: dict[IndexOptions, FetchError] = {}

    def catalogued(self, name: str) -> list[Artifact]:
        if name not in self._catalogued:
            builds = [row for row in self._context.catalog.builds(PYPI, name) if not row.index]
            self._catalogued[name] = [wheel for build in builds for wheel in build.artifacts()]
        return self._catalogued[name]

    def declared(self, name: str) -> list[Artifact]:
        """What the catalog has of a project's own indexes."""
        wheels = []
        for build in self._context.catalog.builds(PYPI, name):
            if build.is_declared:
                wheels.append(stand_in(build))
            elif build.index:
                wheels += build.artifacts()
        return wheels

    def listed(self, name: str, index: IndexOptions) -> list[Artifact]:
        """What one index has, with no stand-in from the catalog."""
        files = self._read(name, index.index_url or "", index, Offer())
        return files.wheels if files else []

    def first_of(self, name: str, indexes: Sequence[IndexOptions]) -> Offer:
        """From the first of some indexes that has the package, as uv does it."""
        offer = Offer()
        for options in indexes:
            offer = self.of(name, options)
            if offer.wheels or offer.doubt:
                break
        return offer

    def of(self, name: str, options: IndexOptions) -> Offer:
        """Each index is asked apart, since pip carries on when one of them is down."""
        offer = Offer()
        bare = replace(options, pre=False, constraints=()).for_index(None)
        urls = [] if options.no_index else [options.index_url, *options.extra_index_urls]
        places = [(url or "", bare.for_index(url)) for url in urls]
        places += [(u, replace(bare, no_index=True, find_links=(u,))) for u in options.find_links]
        project = self._context.rules.covering(PYPI, name)
        pattern = project.indexes if project else ""
        for number, (url, place) in enumerate(places):
            is_main = bool(urls) and number == 0
            parts = url.rstrip("/").split("/")
            is_own = bool(pattern) and (
                bool(_VARIANT.fullmatch(parts[-1])) or parts[2:3] == pattern.split("/")[2:3]
            )
            offer.exclusive |= is_main and is_own and bool(_VARIANT.fullmatch(parts[-1]))
            files = self._read(name, url, place, offer)
            if files is not None:
                offer.wheels += files.wheels
                offer.sdists |= files.sdists
                continue
            offer.unread.append(url)
            if is_own:
                rows = [w for w in self.declared(name) if w.version.endswith(f"+{parts[-1]}")]
                if rows and not set(parts).intersection(_PRERELEASES):
                    offer.wheels += rows
                else:
                    offer.doubt = redact(url)
            elif is_main:
                offer.wheels += self.catalogued(name)
            elif self.offline and project:
                self._context.say(f"warning: {redact(url)} was not read, and may have other builds")
        return offer

    def _read(self, name: str, url: str, place: IndexOptions, offer: Offer) -> ProjectFiles | None:
        if self.offline and (is_url(url) or not url):
            return None
        if (place, name) not in self._pages and place not in self._down:
            try:
                self._pages[place, name] = self._list_files(name, place)
            except FetchError as error:
                if error.status == _REFUSAL and _VARIANT.fullmatch(url.strip("/").split("/")[-1]):
                    offer.error = error
                    return None
                self._down[place] = error
                self._context.say(f"warning: going by the catalog in place of an index: {error}")
        offer.error = self._down.get(place, offer.error)
        return self._pages.get((place, name))

    def _list_files(self, name: str, place: IndexOptions) -> ProjectFiles:
        """Inside pip, its own finder answers this."""
        return self._indexes.setdefault(place, Index(place)).files(name)
