"""How pip tries again, until the judge finds no flaw in its set that another round could end."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from gpu_arch.packages.metadata import Package
from gpu_arch.policy.flaw import Flaw
from gpu_arch.policy.judge import Situation
from gpu_arch.policy.search import Exclusion, Settled
from gpu_arch.policy.sets import ReleaseSet
from pip_gpu_arch.helper.limits import Limits
from pip_gpu_arch.helper.members import release_set
from pip_gpu_arch.helper.releases import Result
from pip_gpu_arch.helper.remote import PipFailedError
from pip_gpu_arch.helper.screen import NoSolutionError, Screen
from pip_gpu_arch.hook.channel import StopError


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
