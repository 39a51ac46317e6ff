"""Searches for the user's pins that must move, and for the pins that lead an installer to a set.

Neither search knows a package format: each asks its caller to solve.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

_Solution = TypeVar("_Solution")


class Conflict(NamedTuple):
    """A failure to resolve. `suspects` has the packages at fault, then each level of parents."""

    suspects: tuple[frozenset[str], ...]

    @classmethod
    def among(cls, names: Iterable[str], parents: Mapping[str, set[str]]) -> Conflict:
        suspects = []
        level = set(names)
        seen = set(level)
        while level:
            suspects.append(frozenset(level))
            above: set[str] = set()
            for name in level:
                above.update(parents.get(name, ()))
            level = above - seen
            seen |= level
        return cls(tuple(suspects))


class PinnedRequest(Protocol[_Solution]):
    def solve(self, freed: set[str], held: Mapping[str, str]) -> _Solution | Conflict:
        """Find a set that works, without the `freed` pins and with the `held` versions."""

    def broken_pins(self, solution: _Solution) -> set[str]:
        """Return the packages whose pins a solution does not meet."""

    def nearer_releases(self, freed: set[str], solution: _Solution) -> Iterable[tuple[str, str]]:
        """Yield names and versions that are nearer to a pin than the solution, nearest first."""


def move_pins(
    request: PinnedRequest[_Solution], pins: set[str], followers: set[str]
) -> _Solution | None:
    """Solve a request, moving as few of its `pins` as possible, and those as little as possible.

    `followers` are pinned only because another package pins them, so they move with any other pin.
    """
    # Free the pins nearest to each conflict until there is a solution.
    freed: set[str] = set()
    solution = request.solve(freed, {})
    while isinstance(solution, Conflict):
        left = pins - freed
        if not left:
            return None
        at_fault = next((left & level for level in solution.suspects if left & level), left)
        freed |= at_fault if at_fault <= followers else at_fault | followers
        solution = request.solve(freed, {})

    # Restore each pin whose conflict went away with a later one, unless that breaks another.
    for name in sorted(request.broken_pins(solution) - followers):
        if len(freed) == 1:
            break
        restored = request.solve(freed - {name}, {})
        if isinstance(restored, Conflict):
            continue
        if request.broken_pins(restored) < request.broken_pins(solution):
            freed.remove(name)
            solution = restored

    # Another package's newest release may have drawn a freed package further than need be.
    for name, version in request.nearer_releases(freed, solution):
        nearer = request.solve(freed - {name}, {name: version})
        if not isinstance(nearer, Conflict):
            return nearer
    return solution


def fewest_pins(names: Sequence[str], differing: Callable[[list[str]], set[str]]) -> list[str]:
    """Return the packages to pin, so that a plain installer comes to the chosen set.

    `names` has the likeliest causes of a difference first. `differing` solves with some of them
    pinned, and returns the packages that then differ from the chosen set.
    """
    pins: list[str] = []
    while True:
        unpinned = differing(pins).intersection(names).difference(pins)
        if not unpinned:
            return pins
        pins.append(min(unpinned, key=names.index))
