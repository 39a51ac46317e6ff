"""Finds builds whose kernels do not run on the GPUs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from gpu_arch.catalog.rules import Rules
from gpu_arch.judge.flaw import Certainty, Flaw, Move, Strength
from gpu_arch.judge.sets import ReleaseSet
from gpu_arch.model import Machine, Outcome
from gpu_arch.report.words import details, why


def misfits(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Turn each build's verdict into a flaw."""
    for member in releases:
        assessment = member.assessment
        if not assessment:
            continue
        verdict = assessment.verdict
        misfit = partial(Flaw, "misfit", member, evidence=(details(verdict),), of_kernels=True)
        reason = f"will not run: {why(verdict)}"
        if assessment.rejected or assessment.avoided:
            strength = Strength.FILTER if assessment.rejected else Strength.PREFER
            yield misfit(reason, strength, moves=(Move(member),))
        elif member.outcome is Outcome.FAILS:
            yield misfit(reason, Strength.WARN)
        elif member.outcome is Outcome.DOUBTFUL:
            yield misfit(f"may not run: {why(verdict)}", Strength.WARN, Certainty.POSSIBLE)


def is_misfit(flaw: Flaw) -> bool:
    """Tell whether a build fails whatever is beside it, so that a CPU build is the lesser harm."""
    return flaw.fails and not flaw.beside and not flaw.leaves_gpu_unused


KINDS = [misfits]
