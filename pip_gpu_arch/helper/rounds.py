"""Reruns pip's resolver until the judge accepts or refuses its result, and reports the outcome."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gpu_arch.base.names import PYPI
from gpu_arch.errors import describe
from gpu_arch.judge.decision import Situation
from gpu_arch.judge.flaw import Flaw
from gpu_arch.judge.search import Exclusion, Settled
from gpu_arch.judge.sets import Member, Presence, ReleaseSet
from gpu_arch.packages.metadata import Package
from pip_gpu_arch.helper.candidate_filter import CandidateFilter, RoundLimits, TrialFailedError
from pip_gpu_arch.helper.install import Downgrade
from pip_gpu_arch.helper.job import Purpose
from pip_gpu_arch.helper.remote import (
    PipFailedError,
    PipRelease,
    RoundResult,
    allows,
    printable_lines,
)
from pip_gpu_arch.helper.sources import PrebuiltWheels, SourceGuard
from pip_gpu_arch.hook.channel import StopError


class Rounds:
    """The runs of pip's resolver for one request. The first result stands if it has no flaw."""

    def __init__(
        self,
        candidates: CandidateFilter,
        guard: SourceGuard,
        prebuilt: PrebuiltWheels,
        purpose: Purpose,
    ) -> None:
        self._filter = candidates
        self._install = candidates.install
        self._guard = guard
        self._prebuilt = prebuilt
        self._is_for_build = purpose is Purpose.BUILD
        #: The exclusions of pip's latest round, or None if that round failed.
        self._exclusions: Sequence[Exclusion] | None = ()
        #: An installed framework that must stay, and the flaws that keeping it has avoided.
        self._kept: Package | None = None
        self._escaped: list[Flaw] = []
        self._settled: Settled | None = None

    def finish(self, has_result: bool) -> dict[str, Any]:
        """Take over after the first round, which may have no result, and reply to the hook."""
        try:
            self._run(has_result)
            self._filter.pip.complete()
        except StopError as stop:
            return self._failure(str(stop))
        except PipFailedError:
            return self._failure("")
        return _reply(self._printable(self._describe_result))

    def _run(self, has_result: bool) -> None:
        """Leave pip with a result that the judge accepts, or raise the refusal."""
        candidates, install = self._filter, self._install
        if not has_result and candidates.stop and self._prebuilt.give_up():
            candidates.pip.forget_history()
            candidates.refusal = None
            has_result = candidates.start_round()
        candidates.tries_prebuilt = False
        result = self._finish_first_round(has_result)
        if not install.active:
            return
        situation = Situation(follows_dependencies=candidates.request.follows_dependencies)
        self._settled = install.settle(_release_set(candidates, result), self._try_again, situation)
        if flaw := self._settled.refusal:
            raise candidates.refuse(str(flaw.culprit), partial(install.explain_flaw, flaw))
        if self._exclusions is None or tuple(self._exclusions) != self._settled.exclusions:
            self._resolve(self._settled.exclusions)

    def _resolve(self, exclusions: Sequence[Exclusion]) -> RoundResult:
        self._exclusions = None
        result = self._filter.resolve(RoundLimits(exclusions, self._kept))
        self._exclusions = exclusions
        return result

    def _try_again(self, exclusions: Sequence[Exclusion]) -> ReleaseSet | None:
        try:
            result = self._resolve(exclusions)
        except (StopError, PipFailedError):
            # pip had a result before, so whatever it fails on now is no reason to stop it.
            self._filter.refusal = None
            return None
        return _release_set(self._filter, result)

    # The first round.

    def _finish_first_round(self, has_result: bool) -> RoundResult:
        """Return a first result that keeps a working installed framework, if that costs nothing.

        Once a companion is rejected, pip may backtrack to one that needs another framework. That
        cannot wait for the judge, since pip would download the other framework first.
        """
        candidates, limits = self._filter, self._filter.limits
        try:
            result = candidates.result_of_round(has_result)
        except TrialFailedError:
            # A build with a local version is from another index, which has its companions too.
            clash = limits.clashes[0]
            if any("+" in member.version for member in clash.beside):
                explain = partial(self._install.explain_flaw, clash)
                raise candidates.refuse(clash.culprit.name, explain) from None
        else:
            if not limits.clashes or not self._gave_up_others(result):
                self._kept, self._escaped = limits.kept, limits.clashes
                return result
        candidates.pip.forget_history()
        return candidates.resolve(RoundLimits())

    def _gave_up_others(self, result: RoundResult) -> bool:
        """Tell whether keeping the framework cost any package but a companion its best release."""
        tried, _ = self._filter.pip.history()
        for release in tried:
            chosen = result.chosen.get(release.name)
            is_given_up = chosen and chosen.version != release.version
            if is_given_up and not self._filter.rules.framework_of(release.name):
                return True
        return False

    # What the user is told.

    def explain_late_failure(self) -> list[str]:
        if not self._filter.rejected:
            return []
        # The failure is rarely ours, so it is not worth a search for advice.
        return self._printable(lambda: [self._install.explain_failure(with_advice=False)])

    def _failure(self, stop: str) -> dict[str, Any]:
        candidates = self._filter
        if not candidates.rejected and not candidates.refusal:
            return _reply([], stop)
        if self._is_for_build:
            explain = self._install.explain_build_requirement
            return _reply(self._printable(lambda: [explain(True)]), is_unfiltered=True)
        explain_failure = candidates.refusal or self._install.explain_failure
        return _reply(self._printable(lambda: [explain_failure(), *self._guard.notes()]), stop)

    def _describe_result(self) -> list[str]:
        candidates, settled = self._filter, self._settled
        if self._is_for_build:
            return [self._install.explain_build_requirement(False)] if candidates.rejected else []
        if not settled:
            return []
        downgrades, is_installing = [], True
        if candidates.rejected or settled.exclusions:
            downgrades = History(*candidates.pip.history(), candidates.rejected).downgrades()
            command = candidates.pip.asked(candidates.request.installer).invocation.installer[-1]
            is_installing = command == "install"
        messages = self._install.describe_result(settled, downgrades, is_installing, self._escaped)
        return self._prebuilt.notes(settled.releases) + messages

    def _printable(self, explain: Callable[[], list[str]]) -> list[str]:
        """Return the messages, or a bare account if `explain` fails. The choice stands anyway."""
        try:
            messages = explain()
        except Exception as error:
            lines = [f"warning: the choice cannot be explained in full: {describe(error)}"]
            for name, versions in self._filter.rejected.items():
                lines.append(f"Set aside {name} {', '.join(versions)} for the sake of the GPU.")
            if self._filter.rejected:
                lines.append("To let pip choose, set GPU_ARCH_MODE=warn.")
            messages = ["\n".join(lines)]
        return list(map(printable_lines, messages))


def _reply(messages: Sequence[str], stop: str = "", is_unfiltered: bool = False) -> dict[str, Any]:
    """Tell the hook to fail with `stop`, to resolve unfiltered, or else to keep its last round."""
    return {"messages": messages, "stop": stop, "is_unfiltered": is_unfiltered}


def _release_set(candidates: CandidateFilter, result: RoundResult) -> ReleaseSet:
    members = {}
    for name, release in result.chosen.items():
        members[name] = replace(
            release.member,
            presence=Presence.NEW if name in result.new else Presence.KEPT,
            is_requested=name in candidates.request.asked_for,
            extras_asked=frozenset(release.extras_asked),
        )
    if candidates.rejected:
        _add_plain_choices(members, candidates)

    finished = _bystanders(candidates, members)
    for name, member in members.items():
        file = result.chosen[name].distribution if name in candidates.covered else None
        finished.append(candidates.install.with_verdict(member, file))
    return ReleaseSet(finished)


def _bystanders(candidates: CandidateFilter, chosen: Collection[str]) -> list[Member]:
    """Return the installed packages outside the result. Only those with a rule are read."""
    members = []
    for name, version in candidates.pip.installed.items():
        if name in chosen:
            continue
        if candidates.rules.of(PYPI, name):
            package = candidates.pip.installed_package(name)
        else:
            package = Package(PYPI, name, version)
        members.append(Member(package, presence=Presence.BYSTANDER))
    return members


def _add_plain_choices(members: dict[str, Member], candidates: CandidateFilter) -> None:
    """Record what plain pip would have taken. Resolve again only if pip's history is unclear."""
    tried, chosen = candidates.pip.history()
    history = History(tried, chosen, candidates.rejected)
    by_version = {(release.name, release.version): release for release in tried}
    for downgrade in history.downgrades():
        wanted = by_version[downgrade.name, downgrade.wanted].member
        members[downgrade.name] = replace(members[downgrade.name], displaced=wanted)

    # A release that lacks an extra, or holds nothing, is refused if we led pip to it.
    suspects = []
    for release in chosen:
        name, member = release.name, members[release.name]
        if history.given_up(name) and _is_placeholder(release, candidates):
            members[name] = replace(member, is_placeholder=True)
            suspects.append(name)
        elif member.extras_asked - member.extras_provided and history.may_have_moved(name, set()):
            suspects.append(name)
    unfiltered = candidates.pip.unfiltered() if suspects else {}
    for name in suspects:
        plain = unfiltered.get(name)
        displaced = plain.member if plain and plain.version != members[name].version else None
        members[name] = replace(members[name], displaced=displaced)


def _is_placeholder(release: PipRelease, candidates: CandidateFilter) -> bool:
    # A release with no files but with requirements is a metapackage.
    file = release.distribution
    if release.name in candidates.covered or release.dependencies or not file:
        return False
    from gpu_arch.evidence.placeholders import is_placeholder_at

    return is_placeholder_at(release.path or file.location or "", candidates.pip.opener)


class History:
    """The releases that pip tried, best first, those it chose, and the versions we rejected."""

    def __init__(
        self,
        tried: Sequence[PipRelease],
        chosen: Sequence[PipRelease],
        rejected: Mapping[str, Collection[str]],
    ) -> None:
        self._chosen = {release.name: release for release in chosen}
        self._rejected = rejected
        self._tried: dict[str, list[PipRelease]] = {}
        for release in tried:
            self._tried.setdefault(release.name, []).append(release)

    def downgrades(self) -> list[Downgrade]:
        """Find the packages that pip downgraded because of the filter."""
        downgrades = []
        for name, taken in self._chosen.items():
            if name in self._rejected:
                continue  # it is reported as a substitution
            for wanted in self.given_up(name):
                cause = self._rejected_dependency(wanted, set())
                if cause:
                    downgrades.append(Downgrade(name, taken.version, wanted.version, cause))
                    break
        return downgrades

    def given_up(self, name: str) -> list[PipRelease]:
        """Return the releases that pip tried before the one that it chose."""
        given_up = []
        for release in self._tried.get(name, ()):
            if release.version == self._chosen[name].version:
                break
            given_up.append(release)
        return given_up

    def may_have_moved(self, name: str, seen: set[str]) -> bool:
        """Tell whether a package, or any that needs it, is not at pip's first choice."""
        if name in self._rejected or self.given_up(name):
            return True
        seen.add(name)
        for parent in self._chosen.values():
            is_parent = any(needed == name for needed, _ in parent.dependencies)
            if is_parent and parent.name not in seen and self.may_have_moved(parent.name, seen):
                return True
        return False

    def _rejected_dependency(self, release: PipRelease, seen: set[tuple[str, str]]) -> str | None:
        """Return the package of which a release needs a rejected version, directly or not."""
        seen.add((release.name, release.version))
        for name, specifier in release.dependencies:
            taken = self._chosen.get(name)
            if taken and allows(specifier, taken.version):
                continue
            if any(allows(specifier, version) for version in self._rejected.get(name, ())):
                return name
            for child in self._tried.get(name, ()):
                if (child.name, child.version) in seen or not allows(specifier, child.version):
                    continue
                cause = self._rejected_dependency(child, seen)
                if cause:
                    return cause
        return None
