"""Decides whether an install needs a publisher's index, which one, and what its files replace."""

from __future__ import annotations

import html
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple
from urllib.parse import urljoin

from gpu_arch.base.locations import is_url, local_path, redact, url_filename
from gpu_arch.base.names import PYPI
from gpu_arch.base.settings import FILTER, Settings
from gpu_arch.catalog.rules import Rule, Rules
from gpu_arch.context import Context
from gpu_arch.errors import FetchError, InputError
from gpu_arch.evidence import Effort, contents_of
from gpu_arch.model import Outcome
from gpu_arch.net.http import MAX_PAGE, Opener, first_bytes
from gpu_arch.net.pip_settings import IndexOptions
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import release_of, version_of

_INDEXES_TRIED = 3
#: An index that is kept in a storage bucket answers 403 for a page that it does not have.
_ABSENT = (403, 404)


def settings_for(settings: Settings, is_pypi: bool) -> Settings:
    """Drop a stored `auto`, unless the command takes its packages from PyPI alone.

    `setup` stores it unasked, and the same user may later work with a company's index.
    """
    if is_pypi and settings.mode == FILTER:
        return settings
    if "torch_index" in settings.stored_as_auto:
        settings = settings._replace(publisher_index="")
    if "prebuilt_index" in settings.stored_as_auto:
        settings = settings._replace(prebuilt_index="")
    return settings


def is_on_pypi(places: Iterable[IndexOptions], rules: Rules) -> bool:
    """Tell whether PyPI is the only index, apart from those that `uv add` names for us."""
    patterns = [rule.indexes for rule in rules if rule.indexes]
    patterns += [rule.prebuilt.indexes for rule in rules if rule.prebuilt]
    own = tuple(pattern.partition("{tag}")[0] for pattern in patterns)
    return all(place.is_pypi or (place.index_url or "").startswith(own) for place in places)


def is_configured_for_pypi(folder: str) -> bool:
    """Tell whether PyPI is the only index of pip, `uv pip` and uv's other commands in a folder."""
    from gpu_arch.projects.manifests.listing import Listing
    from gpu_arch.projects.manifests.uv_settings import UvSettings

    try:
        places = [IndexOptions.configured()]
        for is_pip in (True, False):
            listing = Listing()
            UvSettings.for_command({}, folder, is_pip).set_indexes(listing)
            places += listing.indexes
    except InputError:
        return False
    return all(place.is_pypi for place in places)


def needs_index(framework: Artifact, context: Context, follows_dependencies: bool) -> bool:
    """Tell whether to look for another build than the one that the installer would take."""
    # Only on Windows does a build bring its own CUDA libraries. Elsewhere it requires them.
    if not follows_dependencies and not framework.platform.startswith("win"):
        return False
    outcome = contents_of(framework, context).verdict(context.machine).outcome
    return outcome in (Outcome.CPU, Outcome.FAILS)


def pinned_tags(rule: Rule, requirements: Iterable[str], context: Context) -> list[str]:
    """Return the publisher's indexes that pins like `==2.8.0+cu126` name."""
    tags = re.findall(r"\+([\w.]+)", " ".join(requirements))
    if not tags:
        return []
    known = {row.index for row in context.catalog.builds(PYPI, *rule.pypi)}
    return [tag for tag in dict.fromkeys(tags) if tag in known]


class IndexOffer(NamedTuple):
    """The versions of one package that a publisher's index has for this Python."""

    page: str
    versions: list[str]
    #: Each page also lists old files that are not built for its CUDA, and that PyPI has yanked.
    stale: list[str]

    def replaces(self, file: Artifact, context: Context) -> bool:
        """Tell whether to hide a file of the user's index in favour of the publisher's builds.

        The user's index fills the gaps, so that an old pin still installs. But a build that may be
        for the CPU must not win only because it is newer.
        """
        releases = set(map(release_of, self.versions))
        if release_of(file.version) < min(releases):
            return False
        if release_of(file.version) in releases:
            return True
        contents = contents_of(file, context, Effort.RECALL)
        return contents.verdict(context.machine).outcome in (Outcome.CPU, Outcome.UNKNOWN)


class IndexChoice:
    """The index that one command takes a project and its companions from, if any.

    They all come from one, since builds from two do not work together. `versions_at` has the
    installer list a page. It may retry for minutes, so each page is first read under a deadline.
    """

    def __init__(
        self,
        context: Context,
        opener: Opener,
        versions_at: Callable[[str], Sequence[str]] = lambda _: (),
    ) -> None:
        self._context = context.probing_with(opener)
        self._versions_at = versions_at
        self._wheels: dict[str, list[Artifact]] = {}
        self._offer_at = cache(self._read)
        self.has_failed = False
        #: The URL of the chosen index.
        self.url = ""

    def choose(self, rule: Rule, tags: Iterable[str]) -> None:
        """Take the first of some indexes, such as `cu126`, that has the project."""
        urls = []
        for tag in () if self.has_failed else islice(tags, _INDEXES_TRIED):
            urls.append(self._context.publisher_index_url(rule, tag))
            if self._offer_at(f"{urls[-1]}/{rule.pypi[0]}/"):
                self.url = urls[-1]
                self._context.say(f"note: {rule.name} is looked for at {redact(self.url)}")
                return
        if urls and not self.url:
            self.give_up(f"{redact(urls[0])} offers no {rule.name}")

    def offer_of(self, name: str) -> IndexOffer | None:
        return self._offer_at(f"{self.url}/{name}/") if self.url else None

    def give_up(self, cause: str) -> None:
        """Use no index for the rest of the command, and warn once."""
        if not self.has_failed:
            self._context.say(f"warning: {cause}, so your own index is used")
        self.has_failed, self.url = True, ""

    def wheels_at(self, page: str) -> list[Artifact]:
        """List a page's wheels, under the deadline. After a failure, no page has any."""
        if page not in self._wheels and not self.has_failed and self._context.opener:
            try:
                self._wheels[page] = _wheels_at(page, self._context.opener)
            except FetchError as error:
                # The error's advice is for an address that the user has typed.
                self.give_up(str(error).partition("; ")[0])
        return [] if self.has_failed else self._wheels[page]

    def _read(self, page: str) -> IndexOffer | None:
        everywhere = [wheel.version for wheel in self.wheels_at(page)]
        if self.has_failed or (is_url(page) and not everywhere):
            return None
        here = list(dict.fromkeys(self._versions_at(page)))

        # Some CUDA builds for aarch64 have no local version either, but none is older than these.
        tagged = [release_of(version) for version in (*everywhere, *here) if "+" in version]
        offer = IndexOffer(page, [], [])
        for version in here:
            if tagged and release_of(version) >= min(tagged):
                offer.versions.append(version)
            else:
                offer.stale.append(version)
        return offer if offer.versions else None


def _wheels_at(page: str, opener: Opener) -> list[Artifact]:
    """List the wheels on a page. Raise FetchError if the page, or its newest file, fails."""
    from gpu_arch.net.remote import check_status, identify, read_start, retrying

    def read() -> bytes:
        if not is_url(page):
            path = os.path.join(local_path(page), "index.html")
            return read_start(path, None, MAX_PAGE) if os.path.isfile(path) else b""
        with opener(page, {"Accept": "text/html"}) as response:
            if response.status in _ABSENT:
                return b""
            check_status(page, response.status, response.headers)
            return first_bytes(response.chunks, MAX_PAGE)

    text = retrying(read, opener).decode(errors="replace")
    try:
        wheels = list(filter(None, _files_in(text, page)))
    except (ValueError, LookupError, TypeError, AttributeError):
        return []
    if wheels and is_url(page):
        identify(max(wheels, key=lambda wheel: version_of(wheel.version)).location or "", opener)
    return wheels


def _files_in(text: str, page: str) -> Iterator[Artifact | None]:
    """Parse a page. Some indexes send JSON unasked. pip's helper does without `net.pages`."""
    if text.lstrip().startswith("{"):
        for file in json.loads(text)["files"]:
            yield Artifact.named(
                file["filename"],
                file["hashes"].get("sha256"),
                urljoin(page, file["url"].partition("#")[0]),
                requires_python=file.get("requires-python") or "",
                yanked=bool(file.get("yanked")),
            )
        return
    for link in map(html.unescape, re.findall(r"""href=["']?([^"'>\s]+)""", text)):
        url, _, fragment = link.partition("#")
        sha256 = fragment.partition("sha256=")[2][:64]
        yield Artifact.named(url_filename(url), sha256, urljoin(page, url))
