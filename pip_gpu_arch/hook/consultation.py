"""One resolve's dealings with the helper, which hears of it once a watched package shows up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .candidates import normalize
from .channel import StopError
from .fetch import Fetcher
from .handover import pip_error
from .process import Helper
from .watch import Watch

#: What a resolve is for, by the names of the helper's `Purpose`.
INSTALL, ELSEWHERE, BUILD = "INSTALL", "ELSEWHERE", "BUILD"


class Consultation:
    def __init__(self, helper: Helper, purpose: str, installer: Sequence[str]) -> None:
        self.helper = helper
        self.purpose = purpose
        self.watch = Watch(helper)
        #: The last error that we raised in pip on purpose.
        self.stop: Exception | None = None
        #: Whether a malformed setting was the cause of that.
        self.is_mistake = False
        self._installer = installer
        self._request: dict[str, Any] = {}
        self._ticket: int | None = None
        self._terms: Any = None

    def prepare(self, resolver: Any, root_reqs: Sequence[Any]) -> None:
        asked_for = set()
        for ireq in root_reqs:
            if ireq.name and not ireq.constraint and ireq.match_markers():
                asked_for.add(normalize(ireq.name))
        target = resolver.factory._finder.target_python
        self._request = {
            "purpose": ELSEWHERE if target.platforms else self.purpose,
            "installer": list(self._installer),
            "python": list(target.py_version_info[:2]),
            "platform": target.platforms[0] if target.platforms else None,
            "asked_for": sorted(asked_for),
            "follows_dependencies": not resolver.ignore_dependencies,
            "upgrades": resolver.upgrade_strategy != "to-satisfy-only",
        }
        self._ticket = self._terms = None
        fetcher = Fetcher(resolver.factory.preparer._session)
        self.helper.handlers.update(open=fetcher.open, read=fetcher.read, close=fetcher.close)
        if asked_for & self.watch.covered:
            self.begin()

    @property
    def has_begun(self) -> bool:
        return self._ticket is not None

    def begin(self) -> int:
        """It does not wait."""
        if self._ticket is None:
            self._ticket = self.helper.channel.post("begin", self._request)
        return self._ticket

    def filters(self) -> bool:
        """Whether the settings have this resolve filtered."""
        if self._terms is None:
            self._terms = self.helper.channel.wait(self.begin())
            self.helper.allow(self._terms["longest_wait"])
        return bool(self._terms["filters"])

    def ask(self, question: str, *arguments: Any) -> Any:
        """None if this resolve is left alone. If the helper says stop, pip's error is raised."""
        try:
            if self.filters():
                return self.helper.channel.call(question, *arguments)
            if self._terms["mistake"]:
                self.is_mistake = True
                raise StopError(self._terms["mistake"])
        except StopError as stop:
            raise self.stop_with(str(stop)) from None
        return None

    def stop_with(self, message: str) -> Exception:
        """The error to raise. One that pip has met already is kept, with its cause."""
        if str(self.stop) != message or not self.stop:
            self.stop = pip_error(message)
        return self.stop
