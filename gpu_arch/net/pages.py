"""Parses the files on an index's page, or at a `--find-links` location."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote, urljoin

from unearth import Link, collector
from unearth.collector import IndexPage

from gpu_arch.base.locations import is_url, local_path, redact
from gpu_arch.base.names import PYPI, normalize
from gpu_arch.errors import FetchError
from gpu_arch.net.client import Client, Page
from gpu_arch.net.remote import check_status, retrying
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.platforms import ANY_PLATFORM

_JSON_PAGE = "application/vnd.pypi.simple.v1+json"
_SHA256_IN_FRAGMENT = re.compile(r"(?:^|&)sha256=([^&]+)")
_SDIST = re.compile(r"(.+)-([^-]+)\.(?:tar\.gz|tar\.bz2|tgz|zip)")


def on_index(client: Client, url: str, is_needed: Callable[[str], bool]) -> Iterable[Artifact]:
    """List the wheels and sdists whose names pass `is_needed`, on a project's page or folder.

    A page that is absent has no files.
    """
    fetcher: Any = _PageFetcher(client)
    link = _link(url)
    if link.is_file:
        link = Link.from_path(link.file_path / "index.html")
    if not collector.is_secure_origin(fetcher, link):
        return ()
    try:
        page = collector.fetch_page(fetcher, link)
    except collector.LinkCollectError:
        return ()
    if page.content_type.lower().startswith(_JSON_PAGE):
        return filter(None, _in_json(page, is_needed))
    return filter(None, _in_html(page, is_needed))


def at_links(client: Client, location: str) -> Iterable[Artifact]:
    fetcher: Any = _PageFetcher(client)
    links = collector.collect_links_from_location(fetcher, _link(location), expand=True)
    return filter(None, map(_of_link, links))


def _link(location: str) -> Link:
    return Link(location) if is_url(location) else Link.from_path(local_path(location))


def _in_json(page: IndexPage, is_needed: Callable[[str], bool]) -> Iterator[Artifact | None]:
    """Parse a JSON page. unearth's parser drops the sizes (PEP 700)."""
    folders: dict[str, str] = {}
    page_url = page.link.url_without_fragment
    content = json.loads(page.content)
    version = str((content.get("meta") or {}).get("api-version", "1"))
    if version.partition(".")[0] != "1":  # a later major may redefine the fields (PEP 629)
        raise FetchError(
            f"{redact(page_url)} speaks version {version[:20]} of the index's API, and this "
            "release knows only version 1; upgrade gpu-arch, or use another index"
        )
    for file in content.get("files", []):
        if not is_needed(file["filename"]):
            continue
        size = file.get("size")
        yield _wheel_or_sdist(
            file["filename"],
            (file.get("hashes") or {}).get("sha256"),
            _joined(page_url, file.get("url", "").partition("#")[0], folders),
            requires_python=file.get("requires-python") or "",
            yanked=bool(file.get("yanked")),
            size=size if isinstance(size, int) else None,
            uploaded=str(file.get("upload-time") or ""),
        )


def _in_html(page: IndexPage, is_needed: Callable[[str], bool]) -> Iterator[Artifact | None]:
    """Parse an HTML page. unearth's parser is slow, and misses an empty `data-yanked`."""
    parser = collector.IndexHTMLParser()
    parser.feed(page.content.decode(page.encoding or "utf-8"))
    base_url = parser.base_url or page.link.url_without_fragment
    folders: dict[str, str] = {}
    for anchor in parser.anchors:
        url, _, fragment = (anchor.get("href") or "").partition("#")
        url = _joined(base_url, url, folders)
        filename = unquote(url.partition("?")[0].rpartition("/")[2])
        if not is_needed(filename):
            continue
        digest = _SHA256_IN_FRAGMENT.search(fragment)
        yield _wheel_or_sdist(
            filename,
            digest[1] if digest else None,
            url,
            requires_python=anchor.get("data-requires-python") or "",
            yanked="data-yanked" in anchor,
            uploaded=anchor.get("data-upload-time") or "",
        )


def _joined(page_url: str, relative: str, folders: dict[str, str]) -> str:
    """Resolve a relative link. Shared prefixes are cached, as `urljoin` would take seconds."""
    if is_url(relative):
        return relative
    rest = relative.lstrip("./")
    start = relative[: len(relative) - len(rest)]
    if start.startswith("//") or not start.endswith("/"):
        return urljoin(page_url, relative)
    if start not in folders:
        folders[start] = urljoin(page_url, start)
    return folders[start] + rest


def _of_link(link: Link) -> Artifact | None:
    sha256 = (link.hashes or {}).get("sha256")
    if not sha256 and link.hash_name == "sha256":
        sha256 = link.hash
    listed = {"requires_python": link.requires_python or "", "yanked": link.is_yanked}
    return _wheel_or_sdist(link.filename, sha256, link.url_without_fragment, **listed)


def _wheel_or_sdist(filename: str, sha256: str | None, url: str, **listed: Any) -> Artifact | None:
    if filename.endswith(".whl"):
        return Artifact.named(filename, sha256, url, **listed)
    match = _SDIST.fullmatch(filename)
    if not match:
        return None
    name, version = normalize(match[1]), match[2]
    return Artifact(PYPI, name, version, "", ANY_PLATFORM, filename, sha256, url, **listed)


class _PageFetcher:
    """Fetches pages for unearth, which by itself takes a failed request for an empty page."""

    def __init__(self, client: Client) -> None:
        logging.getLogger("unearth").setLevel(logging.ERROR)  # it warns of each 404
        self._client = client
        self.iter_secure_origins = client.secure_origins

    def head(self, url: str, *, headers: Mapping[str, str] | None = None) -> Page:
        return self._client.page("HEAD", url, headers or {})

    def get(self, url: str, *, headers: Mapping[str, str] | None = None) -> Page:
        return retrying(lambda: self._get(url, headers or {}))

    def _get(self, url: str, headers: Mapping[str, str]) -> Page:
        page = self._client.page("GET", url, headers)
        if page.status_code != 404:
            check_status(url, page.status_code, page.headers)
        return page
