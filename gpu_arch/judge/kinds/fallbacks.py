"""Finds old releases that a resolver falls back on after our rejections, and that do not help.

A release that the installer would take without us is never reported: the user asked for it.
"""

from __future__ import annotations

from collections.abc import Iterator

from gpu_arch.base.names import PYPI, normalize, required_name
from gpu_arch.catalog.rules import Rules
from gpu_arch.judge.flaw import Certainty, Flaw, Move, Strength
from gpu_arch.judge.sets import ReleaseSet
from gpu_arch.model import Machine, Outcome
from gpu_arch.model.architectures import first_toolkit_for
from gpu_arch.packages.interpreter import release_of, version_of
from gpu_arch.report.words import card

LOST_EXTRA, PLACEHOLDER, RELIC = FALLBACKS = ("lost-extra", "placeholder", "relic")


def lost_extras(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield the releases that lack a requested extra which the displaced release had."""
    for member in releases:
        if not member.displaced:
            continue
        expected = member.extras_asked & member.displaced.extras_provided
        for extra in sorted(expected - member.extras_provided):
            # Another package may be able to give way instead.
            moves = (Move(member, f">{release_of(member.version)}"),)
            yield Flaw(LOST_EXTRA, member, f"has no extra {extra!r}", Strength.FILTER, moves=moves)


def lost_frameworks(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield the old releases that avoid a conflict only by not requiring their framework.

    Such a release may be from before its project used the framework, so it is not refused.
    """
    for member in releases.wheels():
        if not member.displaced:
            continue
        for text in member.displaced.package.requires:
            name = normalize(required_name(text))
            # What has a marker may not have applied.
            if ";" in text or not rules.is_framework(name):
                continue
            if not any(map(releases.get, rules.family(PYPI, name))):
                reason = f"brings no {name}, unlike {member.displaced}, and may fail without one"
                yield Flaw("lost-framework", member, reason, Strength.WARN, Certainty.POSSIBLE)
                break


def placeholders(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield the releases that only reserve a name. A covered project's rule lists its own."""
    for member in releases:
        if not member.displaced:
            continue
        rule = rules.covering(*member.key)
        first_real = rule.placeholders_below if rule else ""
        is_early = bool(first_real) and version_of(member.version) < version_of(first_real)
        # All that NVIDIA's cuda-toolkit holds is in its extras.
        is_metapackage = rules.is_support_library(*member.key) or bool(
            member.extras_asked & member.extras_provided
        )
        if is_early or (member.is_placeholder and not is_metapackage):
            yield Flaw(PLACEHOLDER, member, "is an empty placeholder", Strength.FILTER)


def relics(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield the builds from a CUDA major before the GPU's own. They run only by their PTX."""
    for member in releases:
        assessment = member.assessment
        if not member.displaced or not assessment or not assessment.kernels.cuda:
            continue
        cuda = assessment.kernels.cuda
        for ruling in assessment.verdict.gpus:
            first = first_toolkit_for(ruling.gpu.capability)
            if ruling.outcome is Outcome.JIT and first and cuda < first.major:
                reason = f"is a CUDA {cuda} build, years older than your {card(ruling.gpu)}"
                yield Flaw(RELIC, member, reason, Strength.FILTER, moves=(Move(member),))
                break


KINDS = [lost_extras, placeholders, relics, lost_frameworks]
