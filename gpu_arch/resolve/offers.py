"""Lists the files that pip could choose from, by index or catalog, and times the searches."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, cached_property, lru_cache
from typing import TypeVar

from gpu_arch.base.locations import is_url, redact
from gpu_arch.base.names import PYPI
from gpu_arch.base.terminal import Say
from gpu_arch.catalog.rows import CatalogBuild
from gpu_arch.context import Context
from gpu_arch.errors import FetchError
from gpu_arch.judge.sources import OfferedFile, Sources
from gpu_arch.judge.wheels import Distribution
from gpu_arch.net.deadline import SLOW, Deadline, finishes_within, in_background
from gpu_arch.net.index import Index, IndexOptions, ProjectFiles
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import Interpreter
from gpu_arch.projects.manifests.listing import Cutoffs, parse_time

_VARIANT = re.compile(r"cpu|xpu|cu\d+|rocm[\d.]+")
_PRERELEASES = ("nightly", "test")
#: An index kept in a storage bucket refuses the pages that it does not have.
_REFUSAL = 403
_PAGES_AT_ONCE = 16
_T = TypeVar("_T")
CUT_SHORT = "warning: the search for alternatives was cut short, so more may fit than is named"
_LEAST_SECONDS = 20.0
_SECONDS_BETWEEN_REPORTS = 10.0
_SECONDS_BETWEEN_TICKS = 0.2


@dataclass
class Offer:
    """The files of one package, on a set of indexes.

    `unread` lists the indexes that were not read, and `error` says why, unless it is `--offline`.
    `doubt` is an unread index that probably has a build which the catalog lacks. `exclusive` says
    that the main index has its own variants in place of the ordinary builds. `has_newer` says that
    files were left out for being newer than the cutoff.
    """

    wheels: list[Artifact] = field(default_factory=list)
    sdists: dict[str, Artifact] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)
    error: FetchError | None = None
    doubt: str = ""
    exclusive: bool = False
    has_newer: bool = False
    #: What each index or folder that was read has listed.
    pages: list[tuple[str, ProjectFiles]] = field(default_factory=list)

    def add(self, files: ProjectFiles, source: str) -> None:
        self.wheels += files.wheels
        self.sdists |= files.sdists
        self.pages.append((source, files))

    @cached_property
    def sources(self) -> dict[str, set[str]]:
        """The indexes and folders that list each file, by its location."""
        sources: dict[str, set[str]] = {}
        for source, files in self.pages:
            for file in files.all:
                location = file.location or ""
                sources.setdefault(location, set()).update(files.sources.get(location, {source}))
        return sources

    @property
    def has_several_sources(self) -> bool:
        if len(self.pages) == 1 and not self.pages[0][1].sources:
            return False  # the usual case, in which no file need be looked at
        return len(set().union(*self.sources.values())) > 1

    def by_source(self, interpreter: Interpreter) -> Sources:
        """Return the files that an interpreter can install, each with where it is listed."""
        offered = []
        for file in (*self.sdists.values(), *self.wheels):
            if not file.is_wheel or interpreter.rank(file) is not None:
                listed = Distribution(file.filename, file.location, file.sha256)
                for source in self.sources.get(file.location or "", ()):
                    offered.append(OfferedFile(file.version, listed, source))
        return Sources(offered)

    @property
    def is_whole(self) -> bool:
        """Tell whether the offer is final, so that the catalog's builds must not be added."""
        return self.exclusive or self.has_newer


def _as_wheel(build: CatalogBuild) -> Artifact:
    """Make up a wheel for a declared build, so that it can be ranked with real ones."""
    filename = f"{build.name.replace('-', '_')}-{build.version}-py3-none-{build.platform}.whl"
    identity = (PYPI, build.name, build.version, "", build.platform, filename)
    return Artifact(*identity, requires=build.requires, requires_python=build.requires_python)


class Offers:
    """Reads and caches index pages. `offline` reads only folders. `platform` skips other wheels."""

    #: Whether pages can be fetched in the background, before the resolver asks for them.
    reads_ahead = True

    def __init__(
        self,
        context: Context,
        offline: bool,
        timer: SearchTimer | None = None,
        cutoffs: Cutoffs | None = None,
        platform: str = "",
    ) -> None:
        self._platform = platform
        self._cutoffs = cutoffs or Cutoffs()
        #: The packages that a cutoff could not be applied to: those whose index gives no upload
        #: times, and those whose index was not read.
        self.undated: set[str] = set()
        self.dates_unread: set[str] = set()
        self._context = context
        self.offline = offline
        self.timer = timer or SearchTimer(context.say)
        self.catalogued = cache(self._catalogued)
        self._indexes: dict[IndexOptions, Index] = {}
        self._pages: dict[tuple[IndexOptions, str], Future[ProjectFiles]] = {}
        self._turns = threading.Semaphore(_PAGES_AT_ONCE)
        self._down: dict[IndexOptions, FetchError] = {}

    def _catalogued(self, name: str) -> list[Artifact]:
        builds = [row for row in self._context.catalog.builds(PYPI, name) if not row.index]
        return [wheel for build in builds for wheel in build.artifacts()]

    def declared(self, name: str) -> list[Artifact]:
        """Return the wheels that the catalog knows on a publisher's indexes."""
        wheels = []
        for build in self._context.catalog.builds(PYPI, name):
            if build.is_declared:
                wheels.append(_as_wheel(build))
            elif build.index:
                wheels += build.artifacts()
        return wheels

    def listed(self, name: str, index: IndexOptions) -> list[Artifact] | None:
        """Return the wheels on one index, or None if it was not read."""
        files = self._read(name, index.index_url or "", index, Offer())
        return None if files is None else files.wheels

    def expect(self, name: str, options: IndexOptions) -> None:
        """Start fetching the pages of a package that will soon be asked for."""
        for url, place in _places(options):
            if self.reads_ahead and self._may_read(url) and place not in self._down:
                self._page(name, place)

    def first_of(self, name: str, indexes: Sequence[IndexOptions]) -> Offer:
        """Return the offer of the first index that has the package, as uv does."""
        offer = Offer()
        for options in indexes:
            offer = self.of(name, options)
            if offer.wheels or offer.doubt or offer.has_newer:
                break
        return offer

    def files_of(self, name: str, indexes: Sequence[IndexOptions]) -> list[Artifact]:
        """Return the wheels and sdists of the first index that has the package."""
        offer = self.first_of(name, indexes)
        return [*offer.wheels, *offer.sdists.values()]

    def of(self, name: str, options: IndexOptions) -> Offer:
        offer = Offer()
        project = self._context.rules.covering(PYPI, name)
        pattern = project.indexes if project else ""
        for number, (url, place) in enumerate(_places(options)):
            is_main = number == 0 and not options.no_index
            parts = url.rstrip("/").split("/")
            is_variant = bool(pattern and _VARIANT.fullmatch(parts[-1]))
            is_own = is_variant or (pattern and parts[2:3] == pattern.split("/")[2:3])
            offer.exclusive |= is_main and is_variant
            files = self._read(name, url, place, offer)
            # uv applies no cutoff to a flat list of files.
            cutoff = None if place.find_links else self._cutoffs.of(name, url)
            if cutoff and files is None:
                self.dates_unread.add(name)
            elif cutoff and files:
                files = self._before(cutoff, name, files, offer)
            if files is not None:
                offer.add(files, url)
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

    def _before(
        self, cutoff: datetime, name: str, files: ProjectFiles, offer: Offer
    ) -> ProjectFiles:
        """Drop the files uploaded after a cutoff. If the index has no times, note that instead."""
        dated = [file for file in files.all if file.uploaded]
        if files.all and not dated:
            self.undated.add(name)
            return files
        earlier = ProjectFiles([], {}, files.sources)
        for file in dated:
            if _is_before(file.uploaded, cutoff):
                earlier.add(file)
            else:
                offer.has_newer = True
        return earlier

    def _may_read(self, url: str) -> bool:
        """Tell whether a location may be read. An empty `url` means the default index."""
        is_remote = is_url(url) or not url
        return not (self.offline and is_remote)

    def _read(self, name: str, url: str, place: IndexOptions, offer: Offer) -> ProjectFiles | None:
        if not self._may_read(url):
            return None
        page = self._pages.get((place, name))
        has_arrived = page is not None and page.done() and not page.exception()
        if place in self._down and not has_arrived:
            offer.error = self._down[place]
            return None
        try:
            return self._files(name, place)
        except FetchError as error:
            offer.error = error
            if error.status != _REFUSAL:
                self._down[place] = error
                self._context.say(f"warning: going by the catalog in place of an index: {error}")
            elif not _VARIANT.fullmatch(url.strip("/").split("/")[-1]):
                self._context.say(
                    f"warning: {redact(url) or 'the index'} refuses some pages with HTTP 403; "
                    "if it has those packages, check the credentials"
                )
            return None

    def _files(self, name: str, place: IndexOptions) -> ProjectFiles:
        """Fetch a package's files. Inside an installer, a subclass asks the installer's finder."""
        return self.timer.result_of(self._page(name, place), name)

    def _page(self, name: str, place: IndexOptions) -> Future[ProjectFiles]:
        if (place, name) not in self._pages:
            index = self._indexes.setdefault(place, Index(place))

            def read() -> ProjectFiles:
                with self._turns:
                    return index.files(name, self._platform)

            self._pages[place, name] = in_background(read)
        return self._pages[place, name]


def _is_before(time: str, cutoff: datetime) -> bool:
    try:
        return parse_time(time) < cutoff
    except ValueError:
        return False


@lru_cache(maxsize=64)
def _places(options: IndexOptions) -> list[tuple[str, IndexOptions]]:
    """Split options into one for each index, since pip carries on when one index is down."""
    bare = replace(options, pre=False, constraints=())
    urls = [] if options.no_index else [options.index_url, *options.extra_index_urls]
    places = [(url or "", bare.for_index(url)) for url in urls]
    return places + [(links, bare.for_links(links)) for links in options.find_links]


class _OutOfTimeError(Exception):
    pass


class SearchTimer:
    """The clock of one command's searches. It starts at the first tick."""

    def __init__(self, say: Say) -> None:
        self._say = say
        self.was_cut_short = False
        self._started: float | None = None
        self._next_report = SLOW
        self._deadlines: list[Deadline] = []

    def _elapsed(self) -> float:
        if self._started is None:
            self._started = time.monotonic()
        return time.monotonic() - self._started

    def tick(self, name: str) -> None:
        """End the search if its time is up, or report that it has come to the package `name`."""
        if any(deadline.expired for deadline in self._deadlines):
            raise _OutOfTimeError
        elapsed = self._elapsed()
        if elapsed >= self._next_report:
            self._next_report = elapsed + _SECONDS_BETWEEN_REPORTS
            self._say(f"resolving for {elapsed:.0f} s, now at {name} ...")

    def result_of(self, step: Future[_T], name: str) -> _T:
        while not finishes_within(step, _SECONDS_BETWEEN_TICKS):
            self.tick(name)
        return step.result()

    def deadline(self) -> Deadline:
        """Allow a new search as long as all earlier work took, which suits a slow network."""
        return Deadline(max(_LEAST_SECONDS, self._elapsed()))

    def by(self, deadline: Deadline, search: Callable[[], _T]) -> _T | None:
        """Run a search. Return None if its deadline, or that of an outer search, cuts it short."""
        self._deadlines.append(deadline)
        try:
            with deadline.running():
                return search()
        except _OutOfTimeError:
            self.was_cut_short = True
            self._say(CUT_SHORT)
            return None
        finally:
            self._deadlines.pop()
