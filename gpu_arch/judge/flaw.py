"""Defines `Flaw`: one problem in a set of releases, with its cause and the ways to avoid it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from gpu_arch.base.names import CONDA
from gpu_arch.judge.sets import Member
from gpu_arch.linking.facts import Certainty as Certainty
from gpu_arch.model import Evidence, GpuVerdict, Outcome, Verdict


class Strength(Enum):
    """How hard an installer tries to avoid a flaw. See `decision.action_for`."""

    #: It is never installed. With no other way, the install is refused.
    FILTER = "filter"
    #: A result without it is tried for. If there is none, the host's own is kept, with a warning.
    PREFER = "prefer"
    #: It is installed, and the cure is named.
    WARN = "warn"


class Mend(Enum):
    """How a flaw is repaired once it is installed."""

    #: By the flaw's moves and additions.
    MOVE = auto()
    #: By choosing the framework and its companions again, together.
    FOLLOW_FRAMEWORK = auto()
    #: By installing the same file again.
    REINSTALL = auto()
    #: By providing a library, or by a release that needs only those that are there.
    PROVIDE_LIBRARY = auto()
    #: By another build of the compiled extension.
    REPLACE_EXTENSION = auto()


class Move(NamedTuple):
    """A way to avoid a flaw: take another release of one of the members involved.

    `within` is a range like `<2` that is free of the flaw. Without one, each release is judged in
    that member's place.
    """

    member: Member
    within: str = ""


@dataclass(frozen=True)
class Flaw:
    """One thing that is wrong with a set.

    `reason` completes a sentence that starts with the culprit: `cannot be imported ...`. Only
    `judge` and `report` read `kind`, `reason`, `strength` and `certainty`.
    """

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
    #: The same without the publisher's extras, if the additions only add and may be made unasked.
    plain_additions: tuple[str, ...] = ()
    #: Whether the preload file cures it.
    needs_preload: bool = False
    #: A sentence on what to do, where neither of those says it.
    cure: str = ""
    #: Targets, symbols and paths, which `--verbose` shows.
    evidence: tuple[str, ...] = ()
    #: Whether it is the verdict on the culprit's kernels, which commands show for every build.
    of_kernels: bool = False
    #: Whether the culprit works, but on the CPU alone.
    leaves_gpu_unused: bool = False
    #: Whether only files show it, so that it cannot be told before the download.
    needs_files: bool = False
    mend: Mend = Mend.MOVE
    #: The start of the doctor's id for it, where that is not made from the kind.
    finding: str = ""

    @property
    def fails(self) -> bool:
        """Tell whether `check` and the doctor count it as a failure."""
        return self.certainty > Certainty.LIKELY

    @property
    def is_measured(self) -> bool:
        return self.certainty is Certainty.MEASURED

    @property
    def finding_id(self) -> str:
        """Return the doctor's id, which tells a wheel from a conda package of the same name."""
        start = f"{self.kind}.conda" if self.culprit.key[0] == CONDA else self.kind
        return f"{self.finding or start}.{self.culprit.name}"

    @property
    def headline(self) -> str:
        """Return the flaw's sentence without its details, such as the list of targets."""
        return f"{self.culprit} {self.reason.partition(': ')[0]}"

    def verdict_beside(self, of_kernels: Verdict) -> Verdict:
        """Return the verdict that the flaw gives its culprit, on the GPUs of `of_kernels`."""
        is_forecast = self.plain_additions and not self.fails and not self.needs_files
        if self.of_kernels or self.leaves_gpu_unused or is_forecast:
            return of_kernels
        outcome = Outcome.FAILS if self.fails else Outcome.DOUBTFUL
        evidence = Evidence.DECLARED if self.certainty is Certainty.DECLARED else Evidence.MEASURED
        reason = f"it {self.reason}"
        gpus = tuple(GpuVerdict(ruling.gpu, outcome, reason) for ruling in of_kernels.gpus)
        return Verdict(outcome, reason, evidence, gpus)

    @property
    def involved(self) -> tuple[Member, ...]:
        return self.culprit, *self.beside

    @property
    def identity(self) -> tuple[str, ...]:
        """Return a key that is equal for the same flaw in two sets."""
        return self.kind, *map(str, self.involved)

    def __str__(self) -> str:
        return f"{self.culprit} {self.reason}"
