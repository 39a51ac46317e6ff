"""Finds GPU builds whose files another package has overwritten, or deleted when it was removed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from gpu_arch.catalog.rules import Rules
from gpu_arch.judge.flaw import Certainty, Flaw, Mend, Strength
from gpu_arch.judge.kinds.loading import member_for
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.linking.facts import SharedFiles, is_named_for_cuda
from gpu_arch.model import Machine
from gpu_arch.report.words import listed

_overwritten = partial(Flaw, "overwritten", needs_files=True, mend=Mend.REINSTALL)


def overwritten_builds(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield a flaw for each build that must be installed again."""
    shared: dict[SharedFiles, None] = {}
    for member in releases:
        if not member.on_disk:
            continue
        shared |= dict.fromkeys(member.on_disk.shared)
        for removed in member.on_disk.removed:
            if removed.certainty is Certainty.MEASURED and not member.on_disk.shared:
                reason = "has lost its files, as happens when a package that shared them is removed"
                evidence = (f"{removed.paths[0]} is gone",)
                yield _overwritten(member, reason, Strength.WARN, evidence=evidence)
    for fact in shared:
        if flaw := _of_shared_files(fact, releases, rules):
            yield flaw


def _of_shared_files(fact: SharedFiles, releases: ReleaseSet, rules: Rules) -> Flaw | None:
    sharers = [member_for(package, releases) for package in fact.sharers]
    on_top = sharers[0]
    under_framework = _under_frameworks(releases, rules)

    def priority(member: Member) -> tuple[bool, ...]:
        """Rank a GPU build above its CPU counterpart, even if only the latter is required."""
        is_gpu_build = is_named_for_cuda(*member.key, rules)
        return member.name in under_framework, is_gpu_build, is_required(member, releases, rules)

    # In a tie the first wins, which is the package whose files are on disk.
    wanted = max(sharers, key=priority)
    others = tuple(member for member in sharers if member is not wanted)
    evidence = (f"both install {fact.paths[0]}",)
    if wanted is not on_top and fact.certainty is not Certainty.POSSIBLE:
        reason = f"has been overwritten by {on_top}"
        rule = rules.of(*wanted.key)
        # Another CUDA's build of a side library serves most programs as well.
        is_minor = rule and rule.needed_only_for and is_named_for_cuda(*on_top.key, rules)
        certainty = Certainty.POSSIBLE if is_minor else Certainty.MEASURED
        if not is_named_for_cuda(*on_top.key, rules):
            reason += ", which cannot use the GPU"
        return _overwritten(wanted, reason, Strength.WARN, certainty, others, evidence=evidence)

    # A required CPU build must stay installed under the GPU build, or a requirement is unmet.
    if all(
        is_required(m, releases, rules) and not is_named_for_cuda(*m.key, rules) for m in others
    ):
        return None
    reason = f"and {listed([str(other) for other in others])} overwrite each other's files"
    return _overwritten(
        wanted, reason, Strength.WARN, Certainty.POSSIBLE, others, evidence=evidence
    )


def is_required(member: Member, releases: ReleaseSet, rules: Rules) -> bool:
    """Tell whether another member requires this one. NVIDIA's libraries do not count as such."""
    for other in releases:
        if member.name in other.package.required_names() and not rules.is_support_library(
            *other.key
        ):
            return True
    return False


def _under_frameworks(releases: ReleaseSet, rules: Rules) -> set[str]:
    """Name the frameworks and their dependencies, including the extras of `cuda-toolkit`."""
    pending = [member for member in releases if rules.is_framework(member.name)]
    names = {member.name for member in pending}
    while pending:
        member = pending.pop()
        for name in member.package.required_names(rules.is_support_library(*member.key)) - names:
            names.add(name)
            if required := releases.get(name):
                pending.append(required)
    return names


KINDS = [overwritten_builds]
