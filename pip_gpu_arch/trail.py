"""What a resolver tried on its way, from which we can tell whom a rejection held back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

#: Whether a requirement allows a version.
Allows = Callable[[str], bool]


class Trail:
    def __init__(self) -> None:
        self._first: dict[str, str] = {}
        self._needs: dict[tuple[str, str], dict[str, Allows]] = {}

    def tried(self, name: str, version: str) -> None:
        """A resolver tries its favourite first."""
        self._first.setdefault(name, version)

    def needs(self, parent: str, version: str, child: str, allows: Allows) -> None:
        self._needs.setdefault((parent, version), {})[child] = allows

    def held_back(
        self, chosen: Mapping[str, str], rejected: Mapping[str, list[str]]
    ) -> Iterator[tuple[str, str, str]]:
        """Each package whose favourite version was given up for us: it, that version, the cause."""
        for name, favourite in self._first.items():
            given_up = chosen.get(name, favourite) != favourite and name not in rejected
            if given_up and (cause := self._cause(name, favourite, chosen, rejected, set())):
                yield name, favourite, cause

    def _cause(
        self,
        name: str,
        version: str,
        chosen: Mapping[str, str],
        rejected: Mapping[str, list[str]],
        seen: set[tuple[str, str]],
    ) -> str | None:
        seen.add((name, version))
        for child, allows in self._needs.get((name, version), {}).items():
            if child in chosen and allows(chosen[child]):
                continue
            if any(map(allows, rejected.get(child, ()))):
                return child
            for tried in [key for key in self._needs if key[0] == child and allows(key[1])]:
                if tried not in seen and (cause := self._cause(*tried, chosen, rejected, seen)):
                    return cause
        return None
