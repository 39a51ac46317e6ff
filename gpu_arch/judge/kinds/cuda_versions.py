"""Finds wheels that are built for another CUDA than the rest of their set.

conda's own dependencies keep its packages on one CUDA.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpu_arch.base.names import PYPI, normalize, required_name
from gpu_arch.catalog.rules import BuiltAgainst, Rules
from gpu_arch.judge.flaw import Certainty, Flaw, Move, Strength
from gpu_arch.judge.sets import Member, ReleaseSet, value_for
from gpu_arch.model import Machine, Outcome
from gpu_arch.packages.interpreter import version_of

#: Like `+cu126`.
_LOCAL_TAG = re.compile(r"\+cu(\d\d)(\d)(?!\d)")
#: The wheel of the CUDA runtime, and the metapackage that brings it.
_RUNTIME_NAME = r"(?:nvidia-cuda-runtime(?:-cu\d\d)?|cuda-toolkit)"
_RUNTIME = re.compile(_RUNTIME_NAME)
_RUNTIME_REQUIRED = re.compile(rf"{_RUNTIME_NAME}(?:\[[^]]*\])?[ (]*[=~]= *(\d+)\.(\d+)")


def refused_cudas(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield the companions that refuse to be imported beside a framework for another CUDA."""
    for companion in releases.wheels():
        rule = rules.covering(PYPI, companion.name)
        against = rule.built_against if rule else None
        if not against or not against.checks_cuda:
            continue
        framework = releases.get(against.package)
        if framework and (cudas := _differing_cudas(companion, framework, against)):
            ours, theirs = cudas
            reason = (
                f"is built for CUDA {ours}, and refuses to be imported beside {framework}, "
                f"which is for {theirs}"
            )
            yield Flaw(
                "refused-cuda",
                companion,
                reason,
                Strength.PREFER,
                Certainty.DECLARED,
                beside=(framework,),
                moves=(Move(companion), Move(framework)),
            )


def _differing_cudas(
    companion: Member, framework: Member, against: BuiltAgainst
) -> tuple[str, str] | None:
    """Return the two CUDA versions if they differ, at the precision that the companion checks."""
    ours, theirs = major_of(companion), major_of(framework)
    if not ours or not theirs:
        return None
    if ours != theirs:
        return str(ours), str(theirs)

    on_pypi = value_for(companion.version, against.checks_cuda_minor)
    if not on_pypi:
        return None
    our_minor = _tagged_cuda(companion) if "+" in companion.version else on_pypi
    their_minor = _tagged_cuda(framework) or _required_cuda(framework)
    if our_minor and their_minor and our_minor != their_minor:
        return our_minor, their_minor
    return None


def absent_cudas(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield the wheels that rely on others for CUDA's libraries, and get another major.

    This is never certain, since the system may have the right libraries. For a wheel on disk,
    `loading.py` has better evidence.
    """
    suppliers = _cuda_suppliers(releases, rules)
    for wheel in releases.wheels():
        rule = rules.covering(PYPI, wheel.name)
        needed = major_of(wheel) if rule and rule.borrows_cuda else None
        if not needed or not suppliers or needed in suppliers or wheel.on_disk:
            continue
        major, other = next(iter(suppliers.items()))
        reason = f"needs the libraries of CUDA {needed}, and {other} brings those of CUDA {major}"
        yield Flaw(
            "absent-cuda",
            wheel,
            reason,
            Strength.PREFER,
            Certainty.POSSIBLE,
            beside=(other,),
            moves=_ways_to_one_cuda(wheel, other, rules),
        )


def _cuda_suppliers(releases: ReleaseSet, rules: Rules) -> dict[int, Member]:
    """Map each CUDA major in a set to the member that brings its libraries, frameworks first."""
    suppliers: dict[int, Member] = {}
    for member in releases.wheels():
        if rules.is_framework(member.name) and (major := major_of(member)):
            suppliers.setdefault(major, member)
    for member in releases:
        if _RUNTIME.fullmatch(member.name):
            major = member.package.built_for_cuda or version_of(member.version).major
            if major:
                suppliers.setdefault(major, member)
    return suppliers


def _ways_to_one_cuda(wheel: Member, supplier: Member, rules: Rules) -> tuple[Move, ...]:
    if not rules.is_framework(supplier.name):
        return (Move(wheel),)
    required = {normalize(required_name(text)) for text in wheel.package.requires}
    if supplier.name in required and not rules.framework_of(wheel.name):
        # An earlier release would only bring an earlier framework with it.
        return (Move(supplier),)
    return Move(wheel), Move(supplier)


def major_of(member: Member) -> int | None:
    """Return the CUDA major that a wheel is built for. None for a CPU build, or if unknown."""
    if member.outcome is Outcome.CPU:
        return None
    if member.assessment and member.assessment.kernels.cuda:
        return member.assessment.kernels.cuda
    # A CPU build for Windows has the requirements of its namesake for Linux, so an installed wheel
    # that nobody has looked into is known only by its name.
    required = _required_cuda(member) if member.assessment or member.is_new else ""
    return member.package.built_for_cuda or int(required.partition(".")[0] or 0) or None


def cuda_of(member: Member) -> str:
    """Return the CUDA that a wheel is built for, like `12.8`, or else its major, if known."""
    return _tagged_cuda(member) or _required_cuda(member) or str(major_of(member) or "")


def _tagged_cuda(member: Member) -> str:
    tag = _LOCAL_TAG.search(member.version)
    return f"{tag[1]}.{tag[2]}" if tag else ""


def _required_cuda(member: Member) -> str:
    """Return the version of the CUDA runtime that a wheel requires, even if only in an extra."""
    for text in member.package.requires:
        if required := _RUNTIME_REQUIRED.match(text.replace("_", "-")):
            return f"{required[1]}.{required[2]}"
    return ""


KINDS = [refused_cudas, absent_cudas]
