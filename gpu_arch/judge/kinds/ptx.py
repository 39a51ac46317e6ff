"""Finds builds that reach a GPU only through PTX, though their publisher says that they cannot."""

from __future__ import annotations

from collections.abc import Iterator

from gpu_arch.catalog.rules import Rules
from gpu_arch.judge.flaw import Certainty, Flaw, Move, Strength
from gpu_arch.judge.sets import ReleaseSet
from gpu_arch.model import Machine, Outcome
from gpu_arch.packages.interpreter import version_of
from gpu_arch.report.words import card


def unusable_ptx(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield a flaw for each build from before its rule's `ptx_since`, such as cuDNN 8."""
    for member in releases:
        assessment = member.assessment
        if not assessment or member.outcome is not Outcome.JIT:
            continue
        rule = rules.covering(*member.key)
        if not rule or not rule.ptx_since:
            continue
        release, cuda, source = rule.ptx_since
        is_for_older_cuda = (assessment.kernels.cuda or int(cuda)) < int(cuda)
        if version_of(member.version) >= version_of(release) and not is_for_older_cuda:
            continue
        gpu = next(one.gpu for one in assessment.verdict.gpus if one.outcome is Outcome.JIT)
        reason = (
            f"will not run on your {card(gpu)}: only release {release} and later, "
            f"for CUDA {cuda} and later, run on GPUs that are newer than they are"
        )
        yield Flaw(
            "unusable-ptx",
            member,
            reason,
            Strength.PREFER,
            Certainty.DECLARED,
            moves=(Move(member),),
            evidence=(f"see {source}",),
        )


KINDS = [unusable_ptx]
