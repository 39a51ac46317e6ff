"""pip's result, with what is installed beside it, as the set that the judge takes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gpu_arch.evidence.placeholders import is_placeholder
from gpu_arch.names import PYPI, normalize
from gpu_arch.packages.metadata import Package
from gpu_arch.policy.sets import Member, ReleaseSet, Standing
from pip_gpu_arch.history import History
from pip_gpu_arch.hook.candidates import base_of, extras_asked, small_archive_of, tried_releases
from pip_gpu_arch.hook.values import file_of, package_of
from pip_gpu_arch.hook.wrappers import WrappedResolver


def release_set(pip: WrappedResolver, requirement_set: Any) -> ReleaseSet:
    chosen = _by_name(pip.chosen.values())
    extras = extras_asked(pip.chosen.values())
    members = {}
    for name, candidate in chosen.items():
        is_new = name in requirement_set.requirements
        members[name] = replace(
            _member(candidate),
            standing=Standing.NEW if is_new else Standing.KEPT,
            is_requested=name in pip.asked_for,
            extras_asked=extras[name, str(candidate.version)],
        )
    if pip.rejected:
        _add_what_we_displaced(members, chosen, pip)

    finished = _bystanders(pip, set(chosen))
    for name, member in members.items():
        link = chosen[name].source_link
        file = file_of(link) if link and name in pip.covered else None
        finished.append(pip.install.with_verdict(member, file))
    return ReleaseSet(finished)


def history_of(pip: WrappedResolver) -> History:
    return History(tried_releases(pip.tried), tried_releases(pip.chosen.values()), pip.rejected)


def _by_name(candidates: Any) -> dict[str, Any]:
    """Less the candidate that stands for Python itself."""
    bases = map(base_of, candidates)
    return {str(base.project_name): base for base in bases if hasattr(base, "dist")}


def _member(candidate: Any) -> Member:
    package = package_of(candidate.project_name, candidate.dist)
    declared = frozenset(map(normalize, candidate.dist.iter_provided_extras()))
    return Member(package, extras_declared=declared)


def _bystanders(pip: WrappedResolver, chosen: set[str]) -> list[Member]:
    """Only the metadata of those with a rule is read, since an environment has hundreds."""
    members = []
    for name, dist in pip.installed.items():
        if name in chosen:
            continue
        if pip.catalog.rules.of(PYPI, name):
            package = package_of(name, dist)
        else:
            package = Package(PYPI, str(name), str(dist.version))
        members.append(Member(package, standing=Standing.BYSTANDER))
    return members


def _add_what_we_displaced(
    members: dict[str, Member], chosen: dict[str, Any], pip: WrappedResolver
) -> None:
    """pip's history shows most of it. Only a second resolve is sure, and that may be slow."""
    history = history_of(pip)
    tried = {(str(one.project_name), str(one.version)): base_of(one) for one in pip.tried}
    for downgrade in history.downgrades():
        wanted = _member(tried[downgrade.name, downgrade.wanted])
        members[downgrade.name] = replace(members[downgrade.name], displaced=wanted)

    # A release that lacks an extra, or holds nothing, is refused if we led pip to it.
    hollow = []
    for name, member in members.items():
        if history.given_up(name) and _is_placeholder(member, chosen[name], pip):
            members[name] = replace(member, is_placeholder=True)
            hollow.append(name)
        elif member.extras_asked - member.extras_provided and history.may_have_moved(name, set()):
            hollow.append(name)
    unfiltered = _by_name(pip.unfiltered_candidates()) if hollow else {}
    for name in hollow:
        plain = unfiltered.get(name)
        is_other = plain is not None and plain.version != chosen[name].version
        members[name] = replace(members[name], displaced=_member(plain) if is_other else None)


def _is_placeholder(member: Member, candidate: Any, pip: WrappedResolver) -> bool:
    # A release with no files but with requirements is a metapackage.
    if member.name in pip.covered or any(True for _ in candidate.dist.iter_dependencies()):
        return False
    archive = small_archive_of(candidate, pip.session)
    return archive is not None and is_placeholder(archive)
