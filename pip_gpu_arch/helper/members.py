"""pip's result, with what is installed beside it, as the set that the judge takes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from gpu_arch.names import PYPI
from gpu_arch.packages.metadata import Package
from gpu_arch.policy.sets import Member, ReleaseSet, Standing
from pip_gpu_arch.helper.history import History
from pip_gpu_arch.helper.releases import Described, Result
from pip_gpu_arch.helper.screen import Screen


def release_set(screen: Screen, result: Result) -> ReleaseSet:
    members = {}
    for name, release in result.chosen.items():
        members[name] = replace(
            release.member,
            standing=Standing.NEW if name in result.new else Standing.KEPT,
            is_requested=name in screen.request.asked_for,
            extras_asked=frozenset(release.extras_asked),
        )
    if screen.rejected:
        _add_what_we_displaced(members, screen)

    finished = _bystanders(screen, members)
    for name, member in members.items():
        file = result.chosen[name].distribution if name in screen.covered else None
        finished.append(screen.install.with_verdict(member, file))
    return ReleaseSet(finished)


def history_of(screen: Screen) -> History:
    return _history(*screen.pip.history(), screen)


def _history(tried: Sequence[Described], chosen: Sequence[Described], screen: Screen) -> History:
    return History(
        [release.tried for release in tried], [release.tried for release in chosen], screen.rejected
    )


def _bystanders(screen: Screen, chosen: Collection[str]) -> list[Member]:
    """Only the metadata of those with a rule is read, since an environment has hundreds."""
    members = []
    for name, version in screen.pip.installed.items():
        if name in chosen:
            continue
        if screen.rules.of(PYPI, name):
            package = screen.pip.installed_package(name)
        else:
            package = Package(PYPI, name, version)
        members.append(Member(package, standing=Standing.BYSTANDER))
    return members


def _add_what_we_displaced(members: dict[str, Member], screen: Screen) -> None:
    """pip's history shows most of it. Only a second resolve is sure, and that may be slow."""
    tried, chosen = screen.pip.history()
    history = _history(tried, chosen, screen)
    by_version = {(release.name, release.version): release for release in tried}
    for downgrade in history.downgrades():
        wanted = by_version[downgrade.name, downgrade.wanted].member
        members[downgrade.name] = replace(members[downgrade.name], displaced=wanted)

    # A release that lacks an extra, or holds nothing, is refused if we led pip to it.
    hollow = []
    for release in chosen:
        name, member = release.name, members[release.name]
        if history.given_up(name) and _is_placeholder(release, screen):
            members[name] = replace(member, is_placeholder=True)
            hollow.append(name)
        elif member.extras_asked - member.extras_provided and history.may_have_moved(name, set()):
            hollow.append(name)
    unfiltered = screen.pip.unfiltered() if hollow else {}
    for name in hollow:
        plain = unfiltered.get(name)
        displaced = plain.member if plain and plain.version != members[name].version else None
        members[name] = replace(members[name], displaced=displaced)


def _is_placeholder(release: Described, screen: Screen) -> bool:
    # A release with no files but with requirements is a metapackage.
    file = release.distribution
    if release.name in screen.covered or release.dependencies or not file:
        return False
    from gpu_arch.evidence.placeholders import is_placeholder_at

    return is_placeholder_at(release.path or file.location or "", screen.pip.opener)
