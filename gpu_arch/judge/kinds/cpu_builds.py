"""Finds CPU builds that leave the GPU unused, though the user did not ask for them."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.requirements import Requirement

from gpu_arch.base.names import CONDA, PYPI
from gpu_arch.catalog.rules import Rule, Rules
from gpu_arch.judge.flaw import Certainty, Flaw, Move, Strength
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.model import Machine, Outcome
from gpu_arch.packages.conda_spec import is_cpu_build, is_cuda_build


def cpu_builds(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield one flaw for each project. Only a framework's CPU build counts as a failure.

    conda offers both kinds under one name, so there a CUDA build can be preferred.
    """
    for member in releases:
        if not machine.gpus or not _is_unwanted(member):
            continue
        project = _project_of(member, releases, rules)
        fails = rules.is_framework(member.name, member.key[0])
        is_conda = member.key[0] == CONDA
        is_avoided = is_conda and (member.name in rules.preferring_cuda or _is_our_doing(member))
        # Small conda packages often need another's CPU build, so only some CPU builds count.
        is_named = is_conda and any(other.is_requested for other in project)
        if not (fails or is_avoided or is_named) or _follows_cpu_framework(member, releases, rules):
            continue
        if member is next(filter(_is_unwanted, project)):
            yield Flaw(
                "cpu-build",
                member,
                "is a CPU build, and will not use the GPU",
                Strength.PREFER if is_avoided else Strength.WARN,
                Certainty.MEASURED if fails else Certainty.POSSIBLE,
                moves=(Move(member),) if is_avoided else (),
                leaves_gpu_unused=True,
            )


def without_plugin(releases: ReleaseSet, rule: Rule) -> Iterator[Flaw]:
    """Yield a flaw for a project like JAX, whose CUDA code is an extra, if that is missing.

    Only the doctor asks, since whoever installs plain `jax` has chosen the CPU.
    """
    if not rule.requested_as:
        return
    request = Requirement(rule.requested_as[0][1])
    has_plugin = any(map(releases.get, rule.pypi))
    for member in releases if request.extras else ():
        if member.key == (PYPI, request.name) and not has_plugin:
            reason = "has no CUDA plugin, and cannot use the GPU"
        elif member.name in rule.conda and is_cpu_build(member.package.build):
            reason = "is a CPU build, which cannot use the GPU"
        else:
            continue
        yield Flaw("cpu-build", member, reason, Strength.WARN, Certainty.POSSIBLE)


def _is_unwanted(member: Member) -> bool:
    if not member.is_new or member.is_cpu_expected:
        return False
    if not member.assessment:
        return _is_cpu(member) and member.is_requested and _is_our_doing(member)
    # A wheel like `2.7.1+cpu` comes from an index that the user has chosen.
    is_chosen = member.key[0] == PYPI and member.assessment.artifact.says_cpu
    return _is_cpu(member) and (not is_chosen or _is_our_doing(member))


def _is_cpu(member: Member) -> bool:
    if member.key[0] == PYPI:
        return member.outcome is Outcome.CPU
    build = member.package.build
    return is_cpu_build(build) or (member.outcome is Outcome.CPU and not is_cuda_build(build))


def _is_our_doing(member: Member) -> bool:
    return member.displaced is not None and not _is_cpu(member.displaced)


def _project_of(member: Member, releases: ReleaseSet, rules: Rules) -> list[Member]:
    """Return the members of the same project, the one that people ask for first."""
    ecosystem = member.key[0]
    found = [releases.get(name, ecosystem) for name in rules.family(*member.key)]
    return [*filter(None, found), member]


def _follows_cpu_framework(member: Member, releases: ReleaseSet, rules: Rules) -> bool:
    rule = rules.covering(*member.key)
    if not rule or not rule.built_against:
        return False
    framework = rules.covering(PYPI, rule.built_against.package)
    builds = [releases.get(name, CONDA) for name in framework.conda] if framework else []
    return any(map(_is_cpu, filter(None, builds)))


KINDS = [cpu_builds]
