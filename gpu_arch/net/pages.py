"""Parses the files on an index's page, or at a `--find-links` location."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

from unearth import Link, collector

from gpu_arch.base.locations import is_url, local_path, redact
from gpu_arch.errors import FetchError
from gpu_arch.net.client import Client, Page
from gpu_arch.net.remote import check_status, retrying

_JSON_PAGE = "application/vnd.pypi.simple.v1+json"
_SHA256_IN_FRAGMENT = re.compile(r"(?:^|&)sha256=([^&]+)")


class ListedFile(NamedTuple):
    filename: str
    url: str
    sha256: str | None
    requires_python: str
    is_yanked: bool
    size: int | None = None
    #: In RFC 3339, where the page says.
    uploaded: str = ""


def on_index(client: Client, url: str, is_needed: Callable[[str], bool]) -> Iterable[ListedFile]:
    """List the files whose names pass `is_needed`. `url` is a project's page, or a folder.

    A page that is absent has no files.
    """
    fetcher: Any = _Fetcher(client)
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
        return _in_json(page.content, page.link.url_without_fragment, is_needed)
    return (file for file in _in_html(page) if is_needed(file.filename))


def at_links(client: Client, location: str) -> Iterable[ListedFile]:
    fetcher: Any = _Fetcher(client)
    links = collector.collect_links_from_location(fetcher, _link(location), expand=True)
    return map(_of_link, links)


def _link(location: str) -> Link:
    return Link(location) if is_url(location) else Link.from_path(local_path(location))


def _in_json(
    content: bytes, page_url: str, is_needed: Callable[[str], bool]
) -> Iterator[ListedFile]:
    """Parse a JSON page. unearth's parser drops the sizes (PEP 700)."""
    folders: dict[str, str] = {}
    page = json.loads(content)
    version = str((page.get("meta") or {}).get("api-version", "1"))
    if version.partition(".")[0] != "1":  # a later major may redefine the fields (PEP 629)
        raise FetchError(
            f"{redact(page_url)} speaks version {version[:20]} of the index's API, and this "
            "release knows only version 1; upgrade gpu-arch, or use another index"
        )
    for file in page.get("files", []):
        if not is_needed(file["filename"]):
            continue
        url = _joined(page_url, file.get("url", "").partition("#")[0], folders)
        size = file.get("size")
        yield ListedFile(
            file["filename"],
            url,
            (file.get("hashes") or {}).get("sha256"),
            file.get("requires-python") or "",
            bool(file.get("yanked")),
            size if isinstance(size, int) else None,
            str(file.get("upload-time") or ""),
        )


def _in_html(page: collector.IndexPage) -> Iterator[ListedFile]:
    """Parse an HTML page. unearth's parser is slow, and misses an empty `data-yanked`."""
    parser = collector.IndexHTMLParser()
    parser.feed(page.content.decode(page.encoding or "utf-8"))
    base_url = parser.base_url or page.link.url_without_fragment
    folders: dict[str, str] = {}
    for anchor in parser.anchors:
        url, _, fragment = (anchor.get("href") or "").partition("#")
        url = _joined(base_url, url, folders)
        digest = _SHA256_IN_FRAGMENT.search(fragment)
        yield ListedFile(
            unquote(url.partition("?")[0].rpartition("/")[2]),
            url,
            digest[1] if digest else None,
            anchor.get("data-requires-python") or "",
            "data-yanked" in anchor,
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


def _of_link(link: Link) -> ListedFile:
    sha256 = (link.hashes or {}).get("sha256")
    if not sha256 and link.hash_name == "sha256":
        sha256 = link.hash
    url = link.url_without_fragment
    return ListedFile(link.filename, url, sha256, link.requires_python or "", link.is_yanked)


class _Fetcher:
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
