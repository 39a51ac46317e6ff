"""One small interface over the HTTP clients that we meet: pip's, conda's and our own."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from gpu_arch.errors import FetchError, GpuArchError, InputError
from gpu_arch.scan.limits import MAX_REDIRECTS
from gpu_arch.scan.stream import CHUNK

TIMEOUT = 15.0
_HEADERS = {"Accept-Encoding": "identity", "Cache-Control": "no-cache, no-store"}
_URL = re.compile(r"\b[a-z][a-z0-9+]{1,15}://[^\s'\"]+", re.IGNORECASE)


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    chunks: Iterator[bytes]


#: Makes a GET request with some headers.
Opener = Callable[[str, Mapping[str, str]], AbstractContextManager[Response]]


class TransientError(FetchError):
    """A failure that another try may not have."""


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def url_filename(url: str) -> str:
    return unquote(url.partition("#")[0].partition("?")[0].rpartition("/")[2])


def local_path(location: str) -> str:
    """The path in a `file:` URL. A path is returned as it is."""
    if not location.lower().startswith("file:"):
        return location
    from urllib.request import url2pathname

    try:
        parts = urlsplit(location)
    except ValueError:
        raise InputError(f"{location!r} is not a valid URL; give the file's path") from None
    host = "" if parts.netloc in ("", "localhost") else f"//{parts.netloc}"
    return url2pathname(host + parts.path)


def redact(text: str) -> str:
    """Take passwords, tokens and signed queries out of every URL in a text."""

    def clean(match: re.Match[str]) -> str:
        url = re.sub(r"(?<=://)[^/]*@", "", match[0], count=1)
        return re.sub(r"/t/[^/]+/", "/", url.partition("?")[0], count=1)

    return _URL.sub(clean, text)


@contextmanager
def as_fetch_error(url: str) -> Iterator[None]:
    """Each client has its own exceptions, and their messages may quote credentials."""
    try:
        yield
    except GpuArchError:
        raise
    except Exception as error:
        kind = type(error).__name__
        lasting = "Timeout" in kind or "Redirect" in kind or "timed out" in str(error)
        failure = FetchError if lasting else TransientError
        raise failure(
            f"cannot fetch {redact(url)}: {kind}; check the address and network"
        ) from None


def _guarded(url: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
    with as_fetch_error(url):
        yield from chunks


@contextmanager
def _without_retries(adapter: Any) -> Iterator[None]:
    """We retry what is worth it. On top of that, a host's own retries would look like a hang."""
    retries = getattr(adapter, "max_retries", None)
    if retries is None:
        yield
        return
    adapter.max_retries = retries.new(total=0, respect_retry_after_header=False)
    try:
        yield
    finally:
        adapter.max_retries = retries


def requests_opener(session: Any) -> Opener:
    """Use a host's `requests` session, with its proxies, certificates and credentials."""

    @contextmanager
    def opener(url: str, headers: Mapping[str, str]) -> Iterator[Response]:
        with as_fetch_error(url), _without_retries(session.get_adapter(url)):
            reply = session.get(url, headers={**_HEADERS, **headers}, stream=True, timeout=TIMEOUT)
        with reply:
            yield Response(
                reply.status_code, reply.headers, _guarded(url, reply.iter_content(CHUNK))
            )

    return opener


def httpx_opener(client: Any) -> Opener:
    @contextmanager
    def opener(url: str, headers: Mapping[str, str]) -> Iterator[Response]:
        with as_fetch_error(url):
            request = client.build_request("GET", url, headers={**_HEADERS, **headers})
            reply = client.send(request, stream=True)
        try:
            yield Response(reply.status_code, reply.headers, _guarded(url, reply.iter_raw(CHUNK)))
        finally:
            reply.close()

    return opener


def new_client(
    index_urls: tuple[str, ...] = (), timeout: float | None = None, **options: Any
) -> Any:
    """Our own client, for use outside pip and conda. It never prompts for a password."""
    from unearth.auth import MultiDomainBasicAuth
    from unearth.fetchers import PyPIClient

    client = PyPIClient(
        timeout=timeout or TIMEOUT, follow_redirects=True, max_redirects=MAX_REDIRECTS, **options
    )
    client.auth = MultiDomainBasicAuth(prompting=False, index_urls=index_urls)
    return client
