"""Builds whose kernels do not run on the GPUs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from gpu_arch.catalog.rules import Rules
from gpu_arch.model import Machine, Outcome
from gpu_arch.policy.flaw import Certainty, Flaw, Move, Strength
from gpu_arch.policy.sets import ReleaseSet
from gpu_arch.report.words import why

_misfit = partial(Flaw, "misfit", of_kernels=True)


def misfits(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Each build has had its verdict. `why` labels one that was not measured."""
    for member in releases:
        assessment = member.assessment
        if not assessment:
            continue
        reason = why(assessment.verdict)
        if assessment.rejected or assessment.avoided:
            strength = Strength.FILTER if assessment.rejected else Strength.PREFER
            reason = f"will not run on the GPU: {reason}"
            yield _misfit(member, reason, strength, moves=(Move(member),))
        elif member.outcome is Outcome.FAILS:
            yield _misfit(member, f"will not run on the GPU: {reason}", Strength.WARN)
        elif member.outcome is Outcome.DOUBTFUL:
            reason = f"may not run on the GPU: {reason}"
            yield _misfit(member, reason, Strength.WARN, Certainty.POSSIBLE)


KINDS = [misfits]
