"""Describes what must change in a file, whatever its format."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.requirements import Requirement

from gpu_arch.base.locations import redact
from gpu_arch.base.names import normalize
from gpu_arch.projects.fix.conditions import ALWAYS, Condition, Scope
from gpu_arch.projects.manifests.listing import UNREADABLE, Listing

_NAME_AND_VERSIONS = re.compile(
    r"\s*(?P<head>[\w.-]+(?:\s*\[[^]]*\])?)"
    r"(?:\s*\(?(?:\s*,?\s*[<>=!~]{1,3}\s*[\w.*+!-]+)+(?:\s*\))?)?"
)
_TAGGED_INDEX = re.compile(r"(?:https?|file)://\S+/(?:cu\d+|cpu)(?=/?(?:\s|$))")
_PREBUILT_PIN = re.compile(r"==\s*([\w.]+)\+cu[\w.]+")


class NamedIndex(NamedTuple):
    """A publisher's index, with the name that files call it and the packages it supplies."""

    name: str
    url: str
    packages: tuple[str, ...]


class Addition(NamedTuple):
    """A new pin on an indirect dependency of `parents` in `group`, where `condition` holds."""

    pin: Requirement
    group: str
    condition: Condition
    parents: tuple[str, ...]
    #: Whether nothing else brings it, so that a constraint would not do.
    is_dependency: bool = False

    def __str__(self) -> str:
        return with_condition(str(self.pin), self.condition)


@dataclass(frozen=True)
class Edit:
    """The changes to the requirements of `groups`, which are installed together."""

    listing: Listing
    groups: frozenset[str] = frozenset([""])
    #: The replacement for each requirement, by name. None removes the requirement.
    changes: Mapping[str, Requirement | None] = field(default_factory=dict)
    #: The changed requirements that allowed no working build as they were written.
    moved: frozenset[str] = frozenset()
    additions: tuple[Addition, ...] = ()
    index: NamedIndex | None = None
    scope: Scope = field(default_factory=Scope)
    #: The file's indexes that end like a publisher's, as in `/cu121`, but serve only extensions.
    extension_indexes: frozenset[str] = frozenset()
    #: The packages whose source is a prebuilt index that no longer has a wheel for them.
    unsourced: frozenset[str] = frozenset()

    def name_changed_in(self, text: str, group: str = "") -> str | None:
        """Return a requirement's name if the requirement applies here and must change."""
        try:
            requirement = self.listing.parse(text, group)
        except UNREADABLE:
            return None
        if not requirement or requirement.url or group not in self.groups:
            return None
        name = normalize(requirement.name)
        return name if name in self.changes else None

    def in_place_of(self, text: str) -> list[str]:
        """Return a requirement's replacements. The old one stays for the spared platforms."""
        old = Requirement(text)
        new = self.changes[normalize(old.name)]
        if not new:
            return []
        condition = Condition.of(old.marker)
        if not self.scope.cuts(condition):
            return [_rewritten(text, new)]
        return [
            with_condition(_rewritten(text, new), condition & self.scope.here),
            with_condition(text, condition & self.scope.elsewhere),
        ]

    def index_for(self, name: str) -> NamedIndex | None:
        return self.index if self.index and normalize(name) in self.index.packages else None

    def with_index(self, text: str) -> str:
        """Point each publisher's index in some text at this edit's index instead."""
        if not self.index:
            return text
        server, _, tag = self.index.url.rpartition("/")
        for url in self.publisher_indexes_in(text):
            # On the same server only the tag changes, so that a password stays.
            written = url.rpartition("/")[0]
            text = text.replace(url, f"{written if redact(written) == server else server}/{tag}")
        return text

    def publisher_indexes_in(self, text: str) -> list[str]:
        return [url for url in tagged_indexes_in(text) if url not in self.extension_indexes]


def with_condition(text: str, condition: Condition) -> str:
    """Replace the marker of a requirement's text."""
    head = text.partition(";")[0].rstrip()
    return head if condition == ALWAYS else f"{head} ; {condition}"


def _rewritten(text: str, new: Requirement) -> str:
    """Replace the versions in a requirement's text. Its spelling, marker and comment stay."""
    match = _NAME_AND_VERSIONS.match(text)
    assert match
    old = Requirement(match["head"])
    is_same = normalize(old.name) == normalize(new.name) and old.extras == new.extras
    start = f"{match['head']}{new.specifier}" if is_same else str(new)
    if new.url:
        # A marker must stand apart from a URL.
        start = f"{match['head']} @ {new.url}" + (" " if text[match.end() :][:1] == ";" else "")
    return text[: match.start("head")] + start + text[match.end() :]


def tagged_indexes_in(text: str) -> list[str]:
    """Find the URLs that end in a tag like `cu121`, as a publisher's indexes do."""
    return _TAGGED_INDEX.findall(text)


def without_prebuilt_pin(text: str) -> str:
    """Turn a requirement's pin on a prebuilt wheel, as `fix` writes it, into a lower bound."""
    return _PREBUILT_PIN.sub(r">=\1", text)
