"""Fetches for the helper through pip's session, with its credentials, proxies and certificates."""

from __future__ import annotations

import base64
import itertools
from typing import Any


class Fetcher:
    """A failure is answered with its kind and its text, which the helper words without secrets."""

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
        """It neither retries, which the helper does, nor asks for a password."""
        session = _twin(self._session)
        session.adapters = session.adapters.copy()
        for prefix, adapter in self._session.adapters.items():
            if hasattr(adapter, "max_retries"):
                once = adapter.max_retries.new(total=0, respect_retry_after_header=False)
                session.adapters[prefix] = _twin(adapter, max_retries=once)
        if getattr(session.auth, "prompting", False):
            session.auth = _twin(session.auth, prompting=False)
        return session


def _twin(original: Any, **changes: Any) -> Any:
    """`copy.copy` goes by requests' rules for pickling, which drop what pip adds."""
    twin = object.__new__(type(original))
    vars(twin).update(vars(original), **changes)
    return twin


def _failure(error: Exception) -> Any:
    return {"failure": [type(error).__name__, str(error)]}
