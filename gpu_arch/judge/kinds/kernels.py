"""Finds releases without kernels, of projects that people install only for their kernels."""

from __future__ import annotations

from collections.abc import Iterator

from gpu_arch.base.names import PYPI
from gpu_arch.catalog.rules import FILTER, Rules
from gpu_arch.judge.flaw import Certainty, Flaw, Move, Strength
from gpu_arch.judge.sets import ReleaseSet
from gpu_arch.model import Machine, Outcome


def lost_kernels(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield a possible flaw for each: the kernels may have moved to another package.

    Frameworks, their companions and builds labelled `cpu` are skipped, as they lack kernels on
    purpose.
    """
    for member in releases.wheels():
        rule = rules.covering(PYPI, member.name)
        if not rule or rule.action != FILTER or rule.foundation or rule.built_against:
            continue
        if not machine.gpus or not member.assessment or member.assessment.artifact.says_cpu:
            continue
        if member.outcome is Outcome.CPU:
            reason = "has no GPU kernels"
            moves = (Move(member),)
            yield Flaw(
                "lost-kernels", member, reason, Strength.PREFER, Certainty.POSSIBLE, moves=moves
            )


KINDS = [lost_kernels]
