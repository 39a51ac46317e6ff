"""Finds broken version limits that are not requirements, and that no installer therefore checks."""

from __future__ import annotations

import re
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from gpu_arch.base.names import CONDA, normalize, required_name
from gpu_arch.catalog.rules import Bound, Rules
from gpu_arch.judge.flaw import Certainty, Flaw, Move, Strength
from gpu_arch.judge.sets import Member, ReleaseSet, is_within
from gpu_arch.model import Machine
from gpu_arch.packages.interpreter import release_of, version_of

_ONLY_AN_EXTRA = re.compile(r'extra == "([^"]+)"')


def declared_bounds(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield the broken bounds that rules declare: the first for each pair of packages."""
    for member in releases:
        rule = rules.of(*member.key) if member.version else None
        # Its own files may have shown the same of NumPy.
        reported = {fact.numpy.name for fact in member.on_disk.numpy} if member.on_disk else set()
        for bound in rule.bounds if rule else ():
            other = releases.get(bound.package, member.key[0])
            is_whole = releases.system or member.on_disk
            if bound.is_required and is_whole and not other and _holds_for(bound, member):
                wanted = (bound.package + bound.within,)
                reason = f"needs {wanted[0]}: without it, {bound.reason}"
                yield Flaw(
                    "declared-bound",
                    member,
                    reason,
                    Strength.WARN,
                    Certainty.DECLARED,
                    additions=wanted,
                    plain_additions=wanted,
                    needs_files=bool(member.on_disk),
                )
            if not other or not other.version or other.name in reported:
                continue
            is_met = is_within(other.version, SpecifierSet(bound.within))
            if _holds_for(bound, member) and not is_met:
                reported.add(other.name)
                yield _broken_bound(member, other, bound, rules)


def _holds_for(bound: Bound, member: Member) -> bool:
    if member.key[0] == CONDA:
        # A release's other variants, like pytorch with OpenBLAS, never load the package.
        uses_it = bound.package in map(required_name, member.package.requires)
        if not (uses_it and bound.conda_subdir and bound.conda_subdir == member.package.subdir):
            return False
    elif bound.conda_subdir:
        return False
    release = release_of(version_of(member.version).base_version)
    if bound.since and release < release_of(bound.since):
        return False
    return not bound.below or release < release_of(bound.below)


def _broken_bound(member: Member, other: Member, bound: Bound, rules: Rules) -> Flaw:
    # The framework was chosen for the GPU, so it is the other that gives way.
    if rules.is_framework(other.name):
        move = Move(member, f"<{bound.since}" if bound.since else "")
    else:
        move = Move(other, bound.within)
    reason = f"needs {other.name}{bound.within}: beside {other}, {bound.reason}"
    return Flaw(
        "declared-bound", member, reason, Strength.PREFER, Certainty.DECLARED, (other,), (move,)
    )


def stated_bounds(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield the packages whose extra asks for a later framework than the one we held back to.

    A package that can do without the framework states in that extra what it needs in order to use
    it. Combinations that the user chose are not reported.
    """
    for framework in releases.wheels():
        if not framework.displaced or not rules.is_framework(framework.name):
            continue
        for member in releases.wheels():
            least = _least_in_extra(member, framework.name)
            if not is_within(framework.version, least):
                reason = f"asks for {framework.name}{least}, and may not work with {framework}"
                yield Flaw(
                    "stated-bound",
                    member,
                    reason,
                    Strength.PREFER,
                    Certainty.POSSIBLE,
                    beside=(framework,),
                    moves=(Move(member),),
                )


def _least_in_extra(member: Member, name: str) -> SpecifierSet:
    """Return the lower bound on a package in the extra of the same name, like `app[torch]`."""
    least = SpecifierSet()
    for requirement in member.requirements_on(name):
        extra = _ONLY_AN_EXTRA.fullmatch(str(requirement.marker))
        if not extra or normalize(extra[1]) != name:
            continue
        for part in requirement.specifier:
            if part.operator in (">=", ">"):
                least &= str(part)
    return least


KINDS = [declared_bounds, stated_bounds]
