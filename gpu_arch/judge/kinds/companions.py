"""Whether a companion is the release that was built for the framework beside it.

A compiled extension beside another release of its framework fails on import, on any GPU.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from gpu_arch.base.names import CONDA, PYPI, normalize, required_name
from gpu_arch.catalog.rules import Rules
from gpu_arch.judge.flaw import Certainty, Flaw, Mend, Move, Strength
from gpu_arch.judge.sets import Member, ReleaseSet, is_within, value_for
from gpu_arch.model import Machine

COMPANION = "companion"


def mismatches(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """conda's own dependencies tie its companions to their framework."""
    for member in releases:
        if member.package.ecosystem == CONDA or not member.version:
            continue
        framework = releases.get(rules.framework_of(member.name) or "")
        if not framework or not framework.version:
            continue
        required = _required_range(member.package.requires, framework.name)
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
        COMPANION,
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
    """Whether an index that has some releases of a framework would have this of its companion."""
    rule = rules.covering(PYPI, name)
    pairs = rule.built_against.published_with if rule and rule.built_against else ()
    current = SpecifierSet(value_for(version, pairs))
    return any(is_within(other, current) for other in framework_versions)


def _declared_range(companion: Member, rules: Rules) -> SpecifierSet:
    """The releases of its framework that its rule pairs it with. Any, if that says nothing."""
    rule = rules.covering(PYPI, companion.name)
    pairs = rule.built_against.releases if rule and rule.built_against else ()
    return SpecifierSet(value_for(companion.version, pairs))


def _required_range(requires: Iterable[str], name: str) -> SpecifierSet:
    wanted = SpecifierSet()
    for text in requires:
        if normalize(required_name(text)) != name:
            continue
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        if not requirement.marker:
            wanted &= requirement.specifier
    return wanted


KINDS = [mismatches]
