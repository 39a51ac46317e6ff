"""Starts the helper process, asks it about one resolve, and fetches URLs for it."""

from __future__ import annotations

import base64
import contextlib
import itertools
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from . import ToolLocation
from .candidates import normalize
from .channel import JsonChannel, StopError
from .covered import CoveredPackages
from .messages import HelperError, say

#: The seconds of silence after which the helper is given up, on top of the settings' timeouts.
PATIENCE = 30.0
#: The tool's folders go between the standard library and whatever `site` adds.
_PROGRAM = (
    "import site, sys; sys.path += sys.argv[2:]; site.main(); "
    "from pip_gpu_arch.helper.serve import main; main(sys.argv[1])"
)
#: What a resolve is for, by the names of the helper's `Purpose`.
INSTALL, ELSEWHERE, BUILD = "INSTALL", "ELSEWHERE", "BUILD"


class HelperProcess:
    """The helper's process. It exits when its input closes, so it never outlives pip."""

    def __init__(self, tool: ToolLocation) -> None:
        self.tool = tool
        #: What the helper may ask of the hook.
        self.handlers: dict[str, Callable[..., Any]] = {"say": say}
        self._process: Any = None
        self._channel: JsonChannel | None = None

    def connect(self) -> JsonChannel:
        """Start the process unless it runs already. It loads while pip goes on."""
        if self._channel:
            return self._channel
        # -I keeps the variables that are meant for pip's Python out of it.
        flags = ["-I", "-S"]
        # The owner of this gpu-arch could not remove root's bytecode.
        if os.name != "nt" and os.geteuid() == 0 and os.stat(self.tool.folders[0]).st_uid != 0:
            flags.append("-B")
        command = [self.tool.python, *flags, "-c", _PROGRAM, sys.prefix, *self.tool.folders]
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
            )
        except OSError as error:
            cause = f"cannot start {self.tool.python!a}: {error.strerror}; set gpu-arch up again"
            raise HelperError(cause) from None
        self._channel = JsonChannel(self._process.stdout, self._process.stdin, self.handlers)
        self._channel.patience = PATIENCE
        return self._channel

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        if self._process:
            self._process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):  # as on a dead file server
                self._process.wait(1)
        self._process = self._channel = None


class HelperClient:
    """Talks to the helper about one resolve, from the moment that a covered package appears."""

    def __init__(self, helper: HelperProcess, purpose: str, installer: Sequence[str]) -> None:
        self.helper = helper
        self._purpose = purpose
        self.covered = CoveredPackages(helper)
        #: The last error that we raised in pip on purpose.
        self.stop: Exception | None = None
        #: Whether a malformed setting was the cause of that.
        self.is_mistake = False
        self._installer = installer
        self._request: dict[str, Any] = {}
        self._ticket: int | None = None
        self._settings: Any = None

    def prepare(self, resolver: Any, root_reqs: Sequence[Any]) -> None:
        asked_for = set()
        for ireq in root_reqs:
            if ireq.name and not ireq.constraint and ireq.match_markers():
                asked_for.add(normalize(ireq.name))
        target = resolver.factory._finder.target_python
        self._request = {
            "purpose": ELSEWHERE if target.platforms else self._purpose,
            "installer": list(self._installer),
            "python": list(target.py_version_info[:2]),
            "platform": target.platforms[0] if target.platforms else None,
            "is_pypi": _is_on_pypi(resolver.factory._finder),
            "asked_for": sorted(asked_for),
            "may_be_prebuilt": _open_to_wheels(self.covered.prebuilt, resolver, root_reqs),
            "follows_dependencies": not resolver.ignore_dependencies,
            "upgrades": resolver.upgrade_strategy != "to-satisfy-only",
            # With -v, pip logs at a level of its own, just below INFO.
            "is_verbose": logging.getLogger().isEnabledFor(logging.INFO - 1),
        }
        fetcher = _SessionFetcher(resolver.factory.preparer._session)
        self.helper.handlers.update(open=fetcher.open, read=fetcher.read, close=fetcher.close)
        if asked_for & self.covered.names:
            self.begin()

    @property
    def has_begun(self) -> bool:
        return self._ticket is not None

    def begin(self) -> int:
        """Send the request to the helper, once, without waiting for the answer."""
        if self._ticket is None:
            self._ticket = self.helper.connect().post("begin", self._request)
        return self._ticket

    def filters(self) -> bool:
        """Return whether the settings allow filtering this resolve."""
        if self._settings is None:
            self._settings = self.helper.connect().wait(self.begin())
            self.helper.connect().patience = PATIENCE + self._settings["longest_wait"]
        return bool(self._settings["filters"])

    def ask(self, question: str, *arguments: Any) -> Any:
        """Call the helper. Return None if filtering is off, and raise pip's error on a refusal."""
        try:
            if self.filters():
                return self.helper.connect().call(question, *arguments)
            if self._settings["mistake"]:
                self.is_mistake = True
                raise StopError(self._settings["mistake"])
        except StopError as stop:
            raise self.stop_with(str(stop)) from None
        return None

    def stop_with(self, message: str) -> Exception:
        """Return the error to raise. One that pip has already seen is reused, with its cause."""
        # pip-compile takes this kind of error as a reason to drop an old pin and try again.
        from pip._internal.exceptions import DistributionNotFound

        if str(self.stop) != message or not self.stop:
            self.stop = DistributionNotFound(message)
        return self.stop


def _is_on_pypi(finder: Any) -> bool:
    """Return whether PyPI is pip's only index. A cutoff needs the dates that only PyPI has."""
    from pip._internal.models.index import PyPI

    urls = {url.rstrip("/") for url in finder.index_urls}
    has_cutoff = bool(getattr(finder, "uploaded_prior_to", None))
    is_off = getattr(finder.search_scope, "no_index", False)
    return urls == {PyPI.simple_url} and not is_off and not has_cutoff


def _open_to_wheels(names: Iterable[str], resolver: Any, root_reqs: Sequence[Any]) -> list[str]:
    """Select the packages that no hash, URL, `--no-binary` or `--no-index` holds to a file."""
    finder = resolver.factory._finder
    has_hashes = resolver.factory.preparer.require_hashes
    if has_hashes or any(ireq.hash_options for ireq in root_reqs) or not finder.index_urls:
        return []
    located = {normalize(ireq.name) for ireq in root_reqs if ireq.name and ireq.link}
    formats = finder.format_control.get_allowed_formats
    return [name for name in names if name not in located and "binary" in formats(name)]


class _SessionFetcher:
    """Fetches through pip's session, to use its credentials, proxies and certificates.

    A failure is returned as its type and text, which the helper words without secrets.
    """

    def __init__(self, session: Any) -> None:
        self._session = session
        self._numbers = itertools.count()
        self._replies: dict[int, tuple[Any, Any]] = {}

    def open(self, url: str, headers: dict[str, str], timeout: float, chunk_size: int) -> Any:
        try:
            reply = self._quiet_session().get(url, headers=headers, stream=True, timeout=timeout)
        except Exception as error:
            return _failure(error)
        number = next(self._numbers)
        self._replies[number] = reply, reply.iter_content(chunk_size)
        return {"number": number, "status": reply.status_code, "headers": dict(reply.headers)}

    def read(self, number: int) -> Any:
        try:
            chunk = next(self._replies[number][1], b"")
        except Exception as error:
            return _failure(error)
        return {"chunk": base64.b64encode(chunk).decode()}

    def close(self, number: int) -> None:
        self._replies.pop(number)[0].close()

    def _quiet_session(self) -> Any:
        """Copy pip's session, without its retries and its password prompts."""
        session = _copy(self._session)
        session.adapters = session.adapters.copy()
        for prefix, adapter in self._session.adapters.items():
            if hasattr(adapter, "max_retries"):
                once = adapter.max_retries.new(total=0, respect_retry_after_header=False)
                session.adapters[prefix] = _copy(adapter, max_retries=once)
        if getattr(session.auth, "prompting", False):
            session.auth = _copy(session.auth, prompting=False)
        return session


def _copy(original: Any, **changes: Any) -> Any:
    """Copy an object. `copy.copy` follows requests' pickling, which drops what pip adds."""
    copy = object.__new__(type(original))
    vars(copy).update(vars(original), **changes)
    return copy


def _failure(error: Exception) -> Any:
    return {"failure": [type(error).__name__, str(error)]}
