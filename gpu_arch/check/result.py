"""What `check` says of one requirement or file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpu_arch.model import Evidence, GpuVerdict, KernelSet, Outcome, Verdict
from gpu_arch.names import PYPI
from gpu_arch.packages.artifact import Artifact
from gpu_arch.policy.filter import Assessment
from gpu_arch.policy.flaw import Certainty, Flaw
from gpu_arch.policy.kinds.misfits import MISFIT
from gpu_arch.policy.sets import Member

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
    #: Whether it is a conda package's CPU build, which nobody asked for.
    leaves_gpu_unused: bool = False

    @property
    def member(self) -> Member | None:
        if not self.artifact:
            return None
        return Member(self.artifact.package, Assessment(self.artifact, self.kernels, self.verdict))


def with_flaws(result: Result, flaws: Mapping[tuple[str, str], Sequence[Flaw]]) -> Result:
    """The worst of its own verdict, its flaws, and what it brings. `flaws` are by culprit."""
    verdict = result.verdict
    # A misfit is its verdict already.
    found = [flaw for flaw in flaws.get((result.ecosystem, result.name), ()) if flaw.kind != MISFIT]
    for flaw in found:
        verdict = _worse(verdict, _verdict_of(flaw, result.verdict))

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


def _verdict_of(flaw: Flaw, of_kernels: Verdict) -> Verdict:
    """It holds on every GPU."""
    outcome = Outcome.FAILS if flaw.fails else Outcome.DOUBTFUL
    evidence = Evidence.DECLARED if flaw.certainty is Certainty.DECLARED else Evidence.MEASURED
    reason = f"it {flaw.reason}"
    gpus = tuple(GpuVerdict(ruling.gpu, outcome, reason) for ruling in of_kernels.gpus)
    return Verdict(outcome, reason, evidence, gpus)
