"""Takes pip's resolver through its rounds, until the judge accepts or refuses its set."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gpu_arch.base.names import PYPI
from gpu_arch.errors import describe
from gpu_arch.judge.decision import Situation
from gpu_arch.judge.flaw import Flaw
from gpu_arch.judge.search import Exclusion, Settled
from gpu_arch.judge.sets import Member, ReleaseSet, Standing
from gpu_arch.packages.metadata import Package
from pip_gpu_arch.helper.history import History
from pip_gpu_arch.helper.job import Purpose
from pip_gpu_arch.helper.releases import Described, Result
from pip_gpu_arch.helper.remote import PipFailedError, printable_lines
from pip_gpu_arch.helper.screen import Limits, NoSolutionError, Screen
from pip_gpu_arch.helper.sources import SourceGuard
from pip_gpu_arch.hook.channel import StopError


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


class Rounds:
    """pip's own result stands if it has no flaw, or if there is no GPU."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._install = screen.install
        #: Those of the round that pip's state is from. None after one that failed.
        self._exclusions: Sequence[Exclusion] | None = ()
        #: An installed framework that must stay, and the flaws that keeping it has avoided.
        self._kept: Package | None = None
        self.escaped: list[Flaw] = []
        self.settled: Settled | None = None

    def run(self, has_result: bool) -> None:
        """Go on from the first round, and leave pip with the result to install."""
        screen, install = self._screen, self._install
        result = self._finish_first_round(has_result)
        if not install.active:
            return
        situation = Situation(follows_dependencies=screen.request.follows_dependencies)
        self.settled = install.settle(release_set(screen, result), self._try_again, situation)
        if flaw := self.settled.refusal:
            raise screen.refuse(str(flaw.culprit), partial(install.explain_flaw, flaw))
        if self._exclusions is None or tuple(self._exclusions) != self.settled.exclusions:
            self._resolve(self.settled.exclusions)

    def _resolve(self, exclusions: Sequence[Exclusion]) -> Result:
        self._exclusions = None
        result = self._screen.resolve(Limits(exclusions, self._kept))
        self._exclusions = exclusions
        return result

    def _try_again(self, exclusions: Sequence[Exclusion]) -> ReleaseSet | None:
        try:
            result = self._resolve(exclusions)
        except (StopError, PipFailedError):
            # pip had a result before, so whatever it fails on now is no reason to stop it.
            self._screen.refusal = None
            return None
        return release_set(self._screen, result)

    # The first round.

    def _finish_first_round(self, has_result: bool) -> Result:
        """Where we reject a companion, pip must not take one that replaces a sound framework.

        This cannot wait for the finished set, since pip would download that other framework.
        """
        screen, limits = self._screen, self._screen.limits
        try:
            result = screen.result_of_round(has_result)
        except NoSolutionError:
            self._refuse_to_replace_publishers_build(limits.clashes[0])
        else:
            if not limits.clashes or not self._gave_up_others(result):
                self._kept, self.escaped = limits.kept, limits.clashes
                return result
        screen.pip.forget_history()
        return screen.resolve(Limits())

    def _refuse_to_replace_publishers_build(self, clash: Flaw) -> None:
        """A local version comes from another index, which has its companions too."""
        if any("+" in member.version for member in clash.beside):
            explain = partial(self._install.explain_flaw, clash)
            raise self._screen.refuse(clash.culprit.name, explain)

    def _gave_up_others(self, result: Result) -> bool:
        """Whether keeping the framework cost any package but a companion its best release."""
        tried, _ = self._screen.pip.history()
        for release in tried:
            chosen = result.chosen.get(release.name)
            is_given_up = chosen and chosen.version != release.version
            if is_given_up and not self._screen.rules.framework_of(release.name):
                return True
        return False


class Ending:
    def __init__(self, screen: Screen, guard: SourceGuard, purpose: Purpose) -> None:
        self._screen = screen
        self._guard = guard
        self._install = screen.install
        self._rounds = Rounds(screen)
        self._is_for_build = purpose is Purpose.BUILD

    def finish(self, has_result: bool) -> dict[str, Any]:
        """`has_result` is of the first round."""
        try:
            self._rounds.run(has_result)
            self._screen.pip.complete()
        except StopError as stop:
            return self._failure(str(stop))
        except PipFailedError:
            return self._failure("")
        return _orders(self._worded(self._describe_result))

    def explain_late_failure(self) -> list[str]:
        if not self._screen.rejected:
            return []
        # Every install that we changed words this, so it must not cost a search for advice.
        return self._worded(lambda: [self._install.explain_failure(with_advice=False)])

    def _failure(self, stop: str) -> dict[str, Any]:
        screen = self._screen
        if not screen.rejected and not screen.refusal:
            return _orders([], stop)
        if self._is_for_build:
            explain = self._install.explain_build_requirement
            return _orders(self._worded(lambda: [explain(True)]), is_unfiltered=True)
        explain_failure = screen.refusal or self._install.explain_failure
        return _orders(self._worded(lambda: [explain_failure(), *self._guard.notes()]), stop)

    def _describe_result(self) -> list[str]:
        screen, settled = self._screen, self._rounds.settled
        if self._is_for_build:
            return [self._install.explain_build_requirement(False)] if screen.rejected else []
        if not settled:
            return []
        downgrades = history_of(screen).downgrades() if screen.rejected else []
        return self._install.describe_result(settled, downgrades, self._rounds.escaped)

    def _worded(self, explain: Callable[[], list[str]]) -> list[str]:
        """A fault in mere wording must not undo a right choice."""
        try:
            messages = explain()
        except Exception as error:
            messages = [self._bare_account(error)]
        return list(map(printable_lines, messages))

    def _bare_account(self, error: Exception) -> str:
        lines = [f"warning: the choice cannot be explained in full: {describe(error)}"]
        for name, versions in self._screen.rejected.items():
            lines.append(f"Set aside {name} {', '.join(versions)} for the sake of the GPU.")
        if self._screen.rejected:
            lines.append("To let pip choose, set GPU_ARCH_MODE=warn.")
        return "\n".join(lines)


def _orders(messages: Sequence[str], stop: str = "", is_unfiltered: bool = False) -> dict[str, Any]:
    """pip fails with `stop`, or resolves again unfiltered. Otherwise its last round stands."""
    return {"messages": messages, "stop": stop, "is_unfiltered": is_unfiltered}
