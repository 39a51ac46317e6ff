"""Environment markers that can be combined, which packaging's can only be by nesting."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from packaging.markers import Marker

from gpu_arch.manifests.listing import UNREADABLE

_OPERAND = r"""(?:"[^"]*"|'[^']*'|[\w.]+)"""
_TOKEN = re.compile(rf"[()]|and\b|or\b|{_OPERAND} (?:not in|in|[<>=!~]+) {_OPERAND}")
_OF_EXTRA = re.compile(r"^extra | extra$")

#: The values of the variables that markers test.
Environment = Mapping[str, str]


@dataclass(frozen=True)
class Condition:
    """It holds if all the comparisons of any one alternative do."""

    alternatives: tuple[tuple[str, ...], ...]

    @classmethod
    def of(cls, marker: Marker | str | None) -> Condition:
        """Raises UNREADABLE."""
        if not marker:
            return ALWAYS
        text = str(Marker(str(marker)))
        return _read_up_to_bracket(iter(_TOKEN.findall(text)))

    def __or__(self, other: Condition) -> Condition:
        return _shortest([*self.alternatives, *other.alternatives])

    def __and__(self, other: Condition) -> Condition:
        pairs = []
        for left in self.alternatives:
            for right in other.alternatives:
                pairs.append(tuple(dict.fromkeys(left + right)))
        return _shortest(pairs)

    def __str__(self) -> str:
        """A marker. It is empty for a condition that always holds."""
        return " or ".join(" and ".join(comparisons) for comparisons in self.alternatives)

    def holds(self, environment: Environment) -> bool:
        if self in (ALWAYS, NEVER):
            return self == ALWAYS
        try:
            return Marker(str(self)).evaluate(dict(environment))
        except UNREADABLE:
            return False

    def given_extras(self, extras: Iterable[str]) -> Condition:
        """What is left of a package's own marker, once it is known which extras are asked of it."""
        left = []
        for comparisons in self.alternatives:
            of_extra = tuple(filter(_OF_EXTRA.search, comparisons))
            if any(Condition((of_extra,)).holds({"extra": extra}) for extra in ("", *extras)):
                left.append(tuple(text for text in comparisons if text not in of_extra))
        return _shortest(left)


ALWAYS, NEVER = Condition(((),)), Condition(())


def _read_up_to_bracket(tokens: Iterator[str]) -> Condition:
    finished, current = NEVER, ALWAYS
    for token in tokens:
        if token == ")":
            break
        if token == "or":
            finished, current = finished | current, ALWAYS
        elif token == "(":
            current &= _read_up_to_bracket(tokens)
        elif token != "and":
            # Single quotes need no escape in the usual TOML string.
            comparison = token if "'" in token else token.replace('"', "'")
            current &= Condition(((comparison,),))
    return finished | current


def _shortest(alternatives: list[tuple[str, ...]]) -> Condition:
    """Less each alternative that only repeats another, or asks for more."""
    kept: list[tuple[str, ...]] = []
    for comparisons in sorted(alternatives, key=len):
        if not any(set(shorter) <= set(comparisons) for shorter in kept):
            kept.append(comparisons)
    return Condition(tuple(kept))
