"""Describes what must change in a file, whatever its format."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.requirements import Requirement

from gpu_arch.base.names import normalize
from gpu_arch.projects.fix.conditions import ALWAYS, Condition, Scope
from gpu_arch.projects.manifests.listing import UNREADABLE, Listing

_NAME_AND_VERSIONS = re.compile(
    r"\s*(?P<head>[\w.-]+(?:\s*\[[^]]*\])?)"
    r"(?:\s*\(?(?:\s*,?\s*[<>=!~]{1,3}\s*[\w.*+!-]+)+(?:\s*\))?)?"
)
_PUBLISHER_INDEX = re.compile(r"(?:https?|file)://\S+/(?:cu\d+|cpu)(?=/?(?:\s|$))")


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


def names_publisher_index(text: str) -> bool:
    return bool(_PUBLISHER_INDEX.search(text))


def with_publisher_index(text: str, index: NamedIndex) -> str:
    """Point each publisher's index in some text at this index instead."""
    return _PUBLISHER_INDEX.sub(lambda _: index.url, text)
