"""What can be wrong with a set."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from gpu_arch.policy.sets import Member

_DECLARED_LABEL = " [declared, not measured]"


class Strength(Enum):
    """What an installer does about a flaw."""

    #: It is never installed. With no other way, the install is refused.
    FILTER = "filter"
    #: A result without it is tried for. If there is none, the host's own stands, with a warning.
    PREFER = "prefer"
    #: It is installed, and the cure is named.
    WARN = "warn"


class Certainty(Enum):
    #: The package's own files or metadata show it.
    MEASURED = "measured"
    #: A rule says so, and cites its source.
    DECLARED = "declared"
    #: It may do no harm, so it never counts as a failure.
    POSSIBLE = "possible"


class Move(NamedTuple):
    """A way out of a flaw: another release of one of the members that have a part in it.

    `within` is a range like `<2` that is free of the flaw. Without one, each release is judged in
    that member's place.
    """

    member: Member
    within: str = ""


@dataclass(frozen=True)
class Flaw:
    """`reason` completes a sentence that starts with the culprit: `cannot be imported ...`."""

    kind: str
    culprit: Member
    reason: str
    strength: Strength
    certainty: Certainty = Certainty.MEASURED
    #: Every other member without which the flaw would not be found.
    beside: tuple[Member, ...] = ()
    #: What to exclude, the best way first.
    moves: tuple[Move, ...] = ()
    #: Requirements that cure it when they are installed too.
    additions: tuple[str, ...] = ()
    #: A sentence on what to do, where neither of those says it.
    cure: str = ""
    #: Symbols and paths, for one who wants to see for themselves.
    evidence: tuple[str, ...] = ()

    @property
    def fails(self) -> bool:
        return self.certainty is not Certainty.POSSIBLE

    @property
    def parties(self) -> tuple[Member, ...]:
        return self.culprit, *self.beside

    @property
    def identity(self) -> tuple[str, ...]:
        """The same for the same flaw in two sets."""
        return self.kind, *map(str, self.parties)

    def __str__(self) -> str:
        label = _DECLARED_LABEL if self.certainty is Certainty.DECLARED else ""
        return f"{self.culprit} {self.reason}{label}"
