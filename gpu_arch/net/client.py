"""Provides our own HTTP client, for use outside pip and conda. It connects as pip would."""

from __future__ import annotations

import importlib
import math
import os
import ssl
import threading
import time
import urllib.request
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient
from unearth.utils import parse_netloc

from gpu_arch.base.locations import redact
from gpu_arch.base.source import CHUNK
from gpu_arch.errors import FetchError, InputError
from gpu_arch.net import http
from gpu_arch.net.deadline import BackgroundRequest, finishes_within
from gpu_arch.net.pip_settings import IndexOptions

_MAX_REDIRECTS = 10
#: A page must be whole after this many timeouts, even if it keeps coming.
_TIMEOUTS_FOR_PAGE = 20

# unearth is built on httpx or on httpx2, depending on its version.
_httpx = importlib.import_module(PyPIClient.__mro__[1].__module__.partition(".")[0])


class Page(NamedTuple):
    """A whole reply, under the names by which unearth reads one."""

    status_code: int
    reason_phrase: str
    headers: Mapping[str, str]
    encoding: str | None
    url: str
    content: bytes


class Client:
    """Never prompts for a password, and gives up on a server that is silent or drips."""

    def __init__(self, options: IndexOptions, index_urls: tuple[str, ...] = ()) -> None:
        self._timeout = options.timeout or http.TIMEOUT
        transport = _Transport(options)
        self._client: Any = PyPIClient(
            timeout=self._timeout,
            follow_redirects=True,
            max_redirects=_MAX_REDIRECTS,
            transport=transport,
            trusted_hosts=options.trusted_hosts,
            # unearth's own transport for these hosts would go round the proxy.
            mounts={f"all://{host}": transport for host in options.trusted_hosts},
        )
        self._client.auth = MultiDomainBasicAuth(prompting=False, index_urls=index_urls)

    def secure_origins(self) -> list[tuple[str, str, str]]:
        return list(self._client.iter_secure_origins())

    @contextmanager
    def open(self, url: str, headers: Mapping[str, str]) -> Iterator[http.Response]:
        """Make a GET request for a file. This is an `Opener`."""
        with BackgroundRequest() as request:
            reply = self._send(request, "GET", url, {**http.FILE_HEADERS, **headers})
            wait = partial(self._wait_while_progressing, url, reply, math.inf)
            chunks = http.with_fetch_errors(url, request.read(reply.iter_raw(CHUNK), wait))
            yield http.Response(reply.status_code, reply.headers, chunks)

    def page(self, method: str, url: str, headers: Mapping[str, str]) -> Page:
        """Read a reply whole. Unlike a file, it may be compressed on its way."""
        end = time.monotonic() + _TIMEOUTS_FOR_PAGE * self._timeout
        with BackgroundRequest() as request:
            reply = self._send(request, method, url, headers)
            wait = partial(self._wait_while_progressing, url, reply, end)
            chunks = http.with_fetch_errors(url, reply.iter_bytes())
            content = request.run(partial(http.first_bytes, chunks, http.MAX_PAGE + 1), wait)
        if len(content) > http.MAX_PAGE:
            raise FetchError(f"{redact(url)} has over {http.MAX_PAGE:,} bytes")
        status = reply.status_code, reply.reason_phrase
        return Page(*status, reply.headers, reply.encoding, str(reply.url), content)

    def _send(
        self, request: BackgroundRequest, method: str, url: str, headers: Mapping[str, str]
    ) -> Any:
        def wait(step: Future[Any]) -> None:
            # One timeout to connect, and one to answer.
            if not finishes_within(step, 2 * self._timeout):
                raise http.too_slow(url)

        with http.as_fetch_error(url):
            return request.open(self._client.stream(method, url, headers=headers), wait)

    def _wait_while_progressing(self, url: str, reply: Any, end: float, step: Future[Any]) -> None:
        while time.monotonic() < end:
            received = reply.num_bytes_downloaded
            if finishes_within(step, self._timeout):
                return
            if reply.num_bytes_downloaded - received < http.MIN_SPEED * self._timeout:
                break
        raise http.too_slow(url)


class _Transport:
    """Chooses the proxy and the check of certificates for each request, redirects included."""

    def __init__(self, options: IndexOptions) -> None:
        self._options = options
        self._transport_for = cache(self._new_transport)
        self._lock = threading.Lock()

    def handle_request(self, request: Any) -> Any:
        verify, proxy = not self._is_trusted(request.url), self._proxy_for(request.url)
        with self._lock:
            transport = self._transport_for(verify, proxy)
        return transport.handle_request(request)

    def _is_trusted(self, url: Any) -> bool:
        for trusted in self._options.trusted_hosts:
            host, port = parse_netloc(trusted)
            if host == url.host and port in (None, url.port or 443):
                return True
        return False

    def _proxy_for(self, url: Any) -> str | None:
        if self._options.proxy:
            return self._options.proxy
        if self._options.no_proxy_env or urllib.request.proxy_bypass(url.netloc.decode()):
            return None
        proxies = urllib.request.getproxies()
        return proxies.get(url.scheme) or proxies.get("all")

    def _new_transport(self, verify: bool, address: str | None) -> Any:
        context = _tls_context(self._options, verify)
        if not address:
            return _httpx.HTTPTransport(verify=context)
        if "://" not in address:
            address = f"http://{address}"
        try:
            proxy = _httpx.Proxy(address)
            if proxy.url.scheme == "https":
                proxy.ssl_context = _tls_context(self._options, verify=True)
            return _httpx.HTTPTransport(verify=context, proxy=proxy)
        except ImportError:
            raise FetchError("a SOCKS proxy needs the package socksio; install it") from None
        except (ValueError, _httpx.InvalidURL):
            raise InputError(
                f"the proxy {redact(address)} is not valid; write it like http://HOST:PORT"
            ) from None


def _tls_context(options: IndexOptions, verify: bool) -> ssl.SSLContext:
    context: ssl.SSLContext = _httpx.create_ssl_context(verify=verify)
    if verify and options.cert:
        try:
            if os.path.isdir(options.cert):
                context.load_verify_locations(capath=options.cert)
            else:
                context.load_verify_locations(cafile=options.cert)
        except OSError:
            raise InputError(
                f"pip's certificate file {options.cert} cannot be read; correct its `cert` setting"
            ) from None
    if options.client_cert:
        try:
            # With no password given, OpenSSL would prompt for that of an encrypted key.
            context.load_cert_chain(options.client_cert, password="")
        except OSError:
            raise InputError(
                f"pip's client certificate {options.client_cert} cannot be read; "
                "`client-cert` must name one PEM file with the certificate and its unencrypted key"
            ) from None
    return context
