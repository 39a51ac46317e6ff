"""Reads files on servers, whole or by range, and retries after transient failures."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timezone
from email.utils import parsedate_to_datetime
from typing import NamedTuple, TypeVar

from gpu_arch.base.locations import is_url, local_path, redact, url_filename
from gpu_arch.base.source import LocalFile, Progress
from gpu_arch.errors import FetchError
from gpu_arch.net import http
from gpu_arch.net.deadline import LimitedOpener, in_background
from gpu_arch.net.http import MAX_DOWNLOAD, Opener, Response, TransientError, cannot_fetch

_T = TypeVar("_T")

#: In seconds, before each new try, unless the server asks for longer.
_PAUSES = (0.2, 1.0)
#: The longest `Retry-After` that is waited out where there is no deadline.
_MAX_PAUSE = 30.0
_RANGE_REFUSED = (416, 501)
_CONTENT_RANGE = re.compile(r"bytes (\d{1,15})-(\d{1,15})/(\d{1,15})", re.ASCII)
_NUMBER = re.compile(r"\d{1,15}", re.ASCII)


class NoRangesError(FetchError):
    """The server can only send the file whole."""


class RemoteIdentity(NamedTuple):
    """A remote file's size, and its ETag or Last-Modified header."""

    size: int | None
    validator: str | None


class _ContentRange(NamedTuple):
    start: int
    end: int  # exclusive, unlike the header's
    total: int


def check_status(url: str, status: int, headers: Mapping[str, str] | None = None) -> None:
    if status in (200, 206):
        return
    if status == 429 or status >= 500:
        message = cannot_fetch(url, f"HTTP {status}; try again later")
        raise TransientError(message, status, _retry_after(headers or {}))
    if status in (401, 403, 407):
        raise FetchError(cannot_fetch(url, f"HTTP {status}; check the credentials"), status)
    raise FetchError(cannot_fetch(url, f"HTTP {status}; check the address"), status)


def _retry_after(headers: Mapping[str, str]) -> float:
    """Parse Retry-After, a number or a date, into seconds."""
    value = headers.get("Retry-After", "").strip()
    if _NUMBER.fullmatch(value):
        return int(value)
    try:
        date = parsedate_to_datetime(value)
        return date.replace(tzinfo=date.tzinfo or timezone.utc).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0


class _Backoff:
    """The pauses between the tries of one request."""

    def __init__(self, opener: Opener | None) -> None:
        self._pauses = list(_PAUSES)
        self._deadline = opener.deadline if isinstance(opener, LimitedOpener) else None

    def pause_or_raise(self, error: TransientError) -> None:
        if not self._pauses:
            raise error
        seconds = max(self._pauses.pop(0), error.retry_after)
        longest = self._deadline.remaining if self._deadline else _MAX_PAUSE
        if error.retry_after > max(longest, 0):
            raise FetchError(f"{error} (it asks for {seconds:,.0f} s)", error.status) from None
        if self._deadline:
            self._deadline.wait_for(in_background(lambda: time.sleep(seconds)))
        else:
            time.sleep(seconds)


def retrying(attempt: Callable[[], _T], opener: Opener | None = None) -> _T:
    """Call `attempt` again after a transient failure. Pauses count against any deadline."""
    backoff = _Backoff(opener)
    while True:
        try:
            return attempt()
        except TransientError as error:
            backoff.pause_or_raise(error)


def identify(url: str, opener: Opener) -> RemoteIdentity:
    """Ask for a file's first byte, and read only the headers of the reply."""

    def ask(headers: Mapping[str, str]) -> RemoteIdentity:
        with opener(url, headers) as response:
            if not (headers and response.status in _RANGE_REFUSED):
                check_status(url, response.status, response.headers)
                validator = response.headers.get("ETag") or response.headers.get("Last-Modified")
                if response.status != 206:
                    return RemoteIdentity(_content_length(response), validator)
                sent = _content_range(response)
                return RemoteIdentity(sent.total if sent else None, validator)
        return ask({})

    return retrying(lambda: ask({"Range": "bytes=0-0"}), opener)


def read_whole(url: str, opener: Opener) -> bytes:
    """Download a small file into memory, in one try."""
    content = read_start(url, opener, http.MAX_PAGE + 1)
    _check_size(url, len(content), http.MAX_PAGE)
    return content


def read_start(location: str, opener: Opener | None, size: int) -> bytes:
    """Read the first `size` bytes at a path or URL, in one try. Offline, a URL has none."""
    if not is_url(location):
        with open(local_path(location), "rb") as file:
            return file.read(size)
    if not opener:
        return b""
    with opener(location, {}) as response:
        check_status(location, response.status, response.headers)
        return http.first_bytes(response.chunks, size)


def _content_length(response: Response) -> int | None:
    length = response.headers.get("Content-Length", "")
    is_encoded = response.headers.get("Content-Encoding", "identity") != "identity"
    if is_encoded or not _NUMBER.fullmatch(length):
        return None
    return int(length)


def _content_range(response: Response) -> _ContentRange | None:
    match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if not match:
        return None
    return _ContentRange(int(match[1]), int(match[2]) + 1, int(match[3]))


class RemoteFile:
    """A `Source` that is read with range requests, and must not change between them."""

    def __init__(self, url: str, opener: Opener, progress: Progress | None = None) -> None:
        self._url = url
        self._opener = opener
        self._progress = progress
        self._identity: RemoteIdentity | None = None
        self.name = url_filename(url)
        self.size = 0
        # The reply for the first byte gives the size, and shows that the server serves ranges.
        b"".join(self.chunks(0, 1))

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        backoff = _Backoff(self._opener)
        while start < end:
            try:
                for chunk in self._read(start, end):
                    start += len(chunk)
                    if self._progress:
                        self._progress(len(chunk), self.size)
                    yield chunk
            except TransientError as error:
                backoff.pause_or_raise(error)

    def _read(self, start: int, end: int) -> Iterator[bytes]:
        """Yield a range of bytes, asking again if the server sends only a part of it."""
        began = time.monotonic()
        position = start
        while position < end:
            # A server that sends a few bytes in each reply would never hit a timeout.
            if time.monotonic() - began > http.TIMEOUT + (position - start) / http.MIN_SPEED:
                raise http.too_slow(self._url)
            with self._opener(self._url, {"Range": f"bytes={position}-{end - 1}"}) as response:
                sent = self._accept(response, position, end)
                for chunk in response.chunks:
                    position += len(chunk)
                    if position > sent.end:
                        raise FetchError(
                            cannot_fetch(self._url, "the server sent more than was asked for")
                        )
                    yield chunk
            if position < sent.end:
                raise TransientError(cannot_fetch(self._url, "the server stopped early"))

    def _accept(self, response: Response, start: int, end: int) -> _ContentRange:
        if response.status == 200 or response.status in _RANGE_REFUSED:
            raise NoRangesError(cannot_fetch(self._url, "the server does not serve ranges"))
        check_status(self._url, response.status, response.headers)
        sent = _content_range(response)
        if not sent:
            raise NoRangesError(
                cannot_fetch(self._url, "the server did not say which range it sent")
            )
        # Last-Modified is left out, since the mirrors behind one address disagree on it.
        identity = RemoteIdentity(sent.total, response.headers.get("ETag"))
        if self._identity and self._identity != identity:
            raise FetchError(cannot_fetch(self._url, "the file changed while it was being read"))
        if sent.start != start or not start < sent.end <= end:
            raise NoRangesError(cannot_fetch(self._url, "the server sent the wrong range"))
        _check_size(self._url, sent.total, MAX_DOWNLOAD)
        self._identity = identity
        self.size = sent.total
        return sent


def _check_size(url: str, size: int, max_size: int) -> None:
    if size > max_size:
        raise FetchError(cannot_fetch(url, f"it has over {max_size:,} bytes"))


@contextmanager
def downloaded(
    url: str,
    opener: Opener,
    sha256: str | None = None,
    progress: Progress | None = None,
    max_size: int = MAX_DOWNLOAD,
) -> Iterator[LocalFile]:
    """Make a temporary copy of a remote file, and check its hash if that is known."""
    try:
        with tempfile.TemporaryDirectory(prefix="gpu-arch-") as folder:
            path = os.path.join(folder, "download")
            digest = retrying(lambda: _download(url, opener, path, progress, max_size), opener)
            if sha256 and digest != sha256:
                raise FetchError(f"{redact(url)} does not have the hash that its index gives")
            copy = LocalFile(path)
            copy.name = url_filename(url)
            yield copy
    except OSError as error:
        raise FetchError(
            f"cannot keep a temporary copy of {redact(url)}: {error.strerror}; "
            "set TMPDIR to a folder with room"
        ) from None


def _download(url: str, opener: Opener, path: str, progress: Progress | None, max_size: int) -> str:
    digest = hashlib.sha256()
    with opener(url, {}) as response, open(path, "wb") as file:
        check_status(url, response.status, response.headers)
        total = _content_length(response) or 0
        _check_size(url, total, max_size)
        for chunk in response.chunks:
            _check_size(url, file.tell() + len(chunk), max_size)
            digest.update(chunk)
            file.write(chunk)
            if progress:
                progress(len(chunk), total)
    return digest.hexdigest()
