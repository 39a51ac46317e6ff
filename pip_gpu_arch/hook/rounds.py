"""How pip tries again, until the judge finds no flaw in its set that another round could end."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from pip_gpu_arch.hook.handover import raised_by_pip
from pip_gpu_arch.hook.limits import Limits
from pip_gpu_arch.hook.values import package_of
from pip_gpu_arch.hook.wrappers import NoSolutionError, WrappedResolver

if TYPE_CHECKING:
    from gpu_arch.packages.metadata import Package
    from gpu_arch.policy.flaw import Flaw
    from gpu_arch.policy.search import Exclusion, Settled
    from gpu_arch.policy.sets import ReleaseSet


class Rounds:
    """pip's own result stands if it has no flaw, or if there is no GPU."""

    def __init__(self, pip: WrappedResolver) -> None:
        self._pip = pip
        self._rules = pip.catalog.rules
        self._requirement_set: Any = None
        #: Those of the round that pip's state is from. None after one that failed.
        self._exclusions: Sequence[Exclusion] | None = ()
        #: An installed framework that must stay, and the flaws that keeping it has avoided.
        self._kept: Package | None = None
        self.escaped: list[Flaw] = []
        self.settled: Settled | None = None

    def run(self) -> Any:
        """pip's requirement set."""
        pip = self._pip
        self._first_round()
        if not pip.has_filter or not pip.install.active:
            return self._requirement_set

        self.settled = pip.install.settle(self._set(), self._try_again, pip.follows_dependencies)
        if flaw := self.settled.refusal:
            raise pip.refuse(str(flaw.culprit), partial(pip.install.explain_flaw, flaw))
        if self._exclusions is None or tuple(self._exclusions) != self.settled.exclusions:
            self._resolve(self.settled.exclusions)
        return self._requirement_set

    def _set(self) -> ReleaseSet:
        from pip_gpu_arch.hook.members import release_set

        return release_set(self._pip, self._requirement_set)

    def _resolve(self, exclusions: Sequence[Exclusion]) -> None:
        self._exclusions = None
        self._requirement_set = self._pip.resolve(Limits(exclusions, self._kept))
        self._exclusions = exclusions

    def _try_again(self, exclusions: Sequence[Exclusion]) -> ReleaseSet | None:
        pip = self._pip
        try:
            self._resolve(exclusions)
        except Exception as error:
            # pip had a result before, so whatever it fails on now is no reason to stop it.
            if isinstance(error, NoSolutionError) or error is pip.stop or raised_by_pip(error):
                pip.stop = pip.refusal = None
                return None
            raise
        return self._set()

    # The first round.

    def _first_round(self) -> None:
        """Where we reject a companion, pip must not take one that replaces a sound framework.

        This cannot wait for the finished set, since pip would download that other framework.
        """
        pip = self._pip
        limits = Limits(kept_for=self._framework_to_keep)
        try:
            self._requirement_set = pip.resolve(limits)
        except NoSolutionError:
            self._refuse_to_replace_publishers_build(limits.clashes[0])
        else:
            if not limits.clashes or not self._gave_up_others():
                self._kept, self.escaped = limits.kept, limits.clashes
                return
        pip.tried.clear()
        self._requirement_set = pip.resolve(Limits())

    def _framework_to_keep(self, companion: str) -> Package | None:
        pip = self._pip
        framework = self._rules.lead_of(companion)
        if not framework or framework not in pip.installed or framework in pip.asked_for:
            return None
        if not pip.installed_fits(framework):
            return None
        return package_of(framework, pip.installed[framework])

    def _refuse_to_replace_publishers_build(self, clash: Flaw) -> None:
        """A local version comes from another index, which has its companions too."""
        if any("+" in member.version for member in clash.beside):
            explain = partial(self._pip.install.explain_flaw, clash)
            raise self._pip.refuse(clash.culprit.name, explain)

    def _gave_up_others(self) -> bool:
        """Whether keeping the framework cost any package but a companion its best release."""
        chosen = self._pip.chosen
        for candidate in self._pip.tried:
            name = candidate.project_name
            is_given_up = name in chosen and chosen[name].version != candidate.version
            if is_given_up and not self._rules.lead_of(name):
                return True
        return False
