"""Finds companions that were built for another release of the framework than the set has.

A compiled extension beside another release of its framework fails on import, on any GPU.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from packaging.specifiers import SpecifierSet

from gpu_arch.base.names import PYPI
from gpu_arch.catalog.rules import Rules
from gpu_arch.judge.flaw import Certainty, Flaw, Mend, Move, Strength
from gpu_arch.judge.sets import Member, ReleaseSet, is_within, value_for
from gpu_arch.model import Machine


def mismatches(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield the mismatched wheels. conda's own dependencies already match its companions."""
    for member in releases.wheels():
        framework = releases.get(rules.framework_of(member.name) or "")
        if not framework or not framework.version:
            continue
        required = SpecifierSet()
        for requirement in member.requirements_on(framework.name):
            if not requirement.marker:
                required &= requirement.specifier
        declared = _declared_range(member, rules)
        if not is_within(framework.version, required):
            yield _mismatch(member, framework, required, Certainty.MEASURED)
        elif not is_within(framework.version, declared):
            yield _mismatch(member, framework, declared, Certainty.DECLARED)


def _mismatch(
    companion: Member, framework: Member, wanted: SpecifierSet, certainty: Certainty
) -> Flaw:
    reason = f"is built for {framework.name}{wanted}, and cannot be imported beside {framework}"
    # A companion follows its framework. Only if it cannot does the framework follow it.
    moves = (Move(companion), Move(framework, str(wanted)))
    return Flaw(
        "companion",
        companion,
        reason,
        Strength.FILTER,
        certainty,
        (framework,),
        moves,
        mend=Mend.FOLLOW_FRAMEWORK,
    )


def is_published_beside(
    name: str, version: str, framework_versions: Iterable[str], rules: Rules
) -> bool:
    """Tell whether an index with these framework versions would have this companion version."""
    rule = rules.covering(PYPI, name)
    pairs = rule.built_against.published_with if rule and rule.built_against else ()
    current = SpecifierSet(value_for(version, pairs))
    return any(is_within(other, current) for other in framework_versions)


def _declared_range(companion: Member, rules: Rules) -> SpecifierSet:
    """Return the framework releases that a companion's rule allows. By default that is all."""
    rule = rules.covering(PYPI, companion.name)
    pairs = rule.built_against.releases if rule and rule.built_against else ()
    return SpecifierSet(value_for(companion.version, pairs))


KINDS = [mismatches]
