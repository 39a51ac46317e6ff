"""What `check` says of one requirement or file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpu_arch.base.names import CONDA, PYPI
from gpu_arch.judge.filter import Assessment
from gpu_arch.judge.flaw import Flaw
from gpu_arch.judge.sets import Member
from gpu_arch.model import KernelSet, Outcome, Verdict
from gpu_arch.packages.artifact import Artifact

_BEST_FIRST = list(Outcome)


@dataclass(frozen=True)
class Result:
    """`brings` holds the packages that would be installed with it, if they are covered or flawed.

    `command` settles what could not be judged. A `routine` result needs no line of its own.
    """

    asked: str
    name: str
    version: str
    filename: str
    kernels: KernelSet
    verdict: Verdict
    brings: tuple[Result, ...] = ()
    ecosystem: str = PYPI
    origin: str = ""
    command: str = ""
    routine: bool = False
    group: str = ""
    #: The packages under it whose own requirements could not be learnt.
    unfollowed: tuple[str, ...] = ()
    #: The build that was judged, with its requirements.
    artifact: Artifact | None = None
    #: What the judge has found in it and in what it brings, beside their kernels.
    flaws: tuple[Flaw, ...] = ()

    @property
    def fails(self) -> bool:
        return self.verdict.fails or any(flaw.fails for flaw in self.flaws)

    @property
    def member(self) -> Member | None:
        if not self.artifact:
            return None
        assessment = Assessment(self.artifact, self.kernels, self.verdict)
        # A conda build that no solve has chosen was named by its build string.
        return Member(self.artifact.package, assessment, is_cpu_expected=self.ecosystem == CONDA)


def with_flaws(result: Result, flaws: Mapping[tuple[str, str], Sequence[Flaw]]) -> Result:
    """The worst of its own verdict, its flaws, and what it brings. `flaws` are by culprit."""
    verdict = result.verdict
    found = []
    for flaw in flaws.get((result.ecosystem, result.name), ()):
        verdict = _worse(verdict, flaw.verdict_beside(result.verdict))
        if not flaw.of_kernels:
            found.append(flaw)

    brings = tuple(with_flaws(brought, flaws) for brought in result.brings)
    for brought in brings:
        subject = f"{brought.name} {brought.version}".strip()
        reason = f"it brings {subject}, and {brought.verdict.reason}"
        verdict = _worse(verdict, replace(brought.verdict, reason=reason))
        found += brought.flaws
    return replace(result, verdict=verdict, brings=brings, flaws=tuple(found))


def _worse(first: Verdict, second: Verdict) -> Verdict:
    """Of two that are equally bad, the first."""
    is_worse = _BEST_FIRST.index(second.outcome) > _BEST_FIRST.index(first.outcome)
    return second if is_worse else first
