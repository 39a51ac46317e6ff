"""Defines `Opener`, one small interface over pip's, conda's and our own HTTP client."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from gpu_arch.base.locations import redact
from gpu_arch.base.source import CHUNK
from gpu_arch.errors import FetchError, GpuArchError

TIMEOUT = 15.0
MAX_DOWNLOAD = 16 << 30
MAX_PAGE = 64 << 20
#: We give up on a server that sends fewer bytes a second than this.
MIN_SPEED = 1024
#: Files are wanted byte for byte, and parts of them must stay out of the host's HTTP cache.
FILE_HEADERS = {"Accept-Encoding": "identity", "Cache-Control": "no-cache, no-store"}


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    chunks: Iterator[bytes]


#: Makes a GET request with some headers.
Opener = Callable[[str, Mapping[str, str]], AbstractContextManager[Response]]


class TransientError(FetchError):
    """A failure that another try may not have. `retry_after` is the pause asked for, in seconds."""

    def __init__(self, message: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(message, status)
        self.retry_after = retry_after


def cannot_fetch(url: str, cause: str) -> str:
    return f"cannot fetch {redact(url)}: {cause}"


def too_slow(url: str) -> FetchError:
    return FetchError(cannot_fetch(url, "the server is too slow; try again later"))


@contextmanager
def as_fetch_error(url: str) -> Iterator[None]:
    """Turn any client's exception into a FetchError, whose message holds no credentials."""
    try:
        yield
    except GpuArchError:
        raise
    except Exception as error:
        raise _fetch_error(url, error) from None


def _fetch_error(url: str, error: Exception) -> FetchError:
    kind = type(error).__name__
    if kind == "InvalidURL":
        cause = "it is not a valid URL; percent-encode any / ? or # in its password"
        return FetchError(cannot_fetch(url, cause))
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        cause = "its certificate is not trusted; name its authority in pip's or conda's settings"
        return FetchError(cannot_fetch(url, cause))
    message = cannot_fetch(url, f"{kind}; check the address and network")
    if "Timeout" in kind or "Redirect" in kind or "timed out" in str(error):
        return FetchError(message)
    return TransientError(message)


def with_fetch_errors(url: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
    with as_fetch_error(url):
        yield from chunks


def first_bytes(chunks: Iterator[bytes], size: int) -> bytes:
    start = io.BytesIO()
    for chunk in chunks:
        start.write(chunk)
        if start.tell() >= size:
            break
    return start.getvalue()[:size]


def requests_opener(session: Any) -> Opener:
    """Use a host's `requests` session, with its proxies, certificates and credentials."""

    @contextmanager
    def opener(url: str, headers: Mapping[str, str]) -> Iterator[Response]:
        with as_fetch_error(url):
            reply = _without_retries_or_prompts(session).get(
                url, headers={**FILE_HEADERS, **headers}, stream=True, timeout=TIMEOUT
            )
        with reply:
            chunks = with_fetch_errors(url, reply.iter_content(CHUNK))
            yield Response(reply.status_code, reply.headers, chunks)

    return opener


def _without_retries_or_prompts(session: Any) -> Any:
    """Copy a session, sharing its connections and credentials.

    The host goes on using the original, perhaps while a request that we abandoned still runs.
    """
    copy = _shallow_copy(session, adapters=session.adapters.copy())
    # We retry by ourselves. The host's retries on top of ours would look like a hang.
    for prefix, adapter in session.adapters.items():
        if hasattr(adapter, "max_retries"):
            once = adapter.max_retries.new(total=0, respect_retry_after_header=False)
            copy.adapters[prefix] = _shallow_copy(adapter, max_retries=once)
    # An abandoned prompt for a password would keep the terminal from the host.
    if getattr(session.auth, "prompting", False):
        copy.auth = _shallow_copy(session.auth, prompting=False)
    return copy


def _shallow_copy(original: Any, **changes: Any) -> Any:
    """Copy an object. `copy.copy` follows requests' pickling, which drops a subclass's fields."""
    copy = object.__new__(type(original))
    vars(copy).update(vars(original), **changes)
    return copy
