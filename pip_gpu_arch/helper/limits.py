"""What one round of pip's resolver leaves out, beside the builds that do not fit."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpu_arch.packages.metadata import Package
from gpu_arch.policy.flaw import Flaw
from gpu_arch.policy.search import Exclusion
from gpu_arch.policy.wheels import Distribution
from pip_gpu_arch.helper.install import Install


class Limits:
    """No release is taken that an exclusion bars, or that clashes with the installed `kept`.

    `kept_for` names that package, from the moment that another has a build rejected.
    """

    def __init__(
        self,
        exclusions: Sequence[Exclusion] = (),
        kept: Package | None = None,
        kept_for: Callable[[str], Package | None] = lambda _: None,
    ) -> None:
        self._exclusions = exclusions
        self._kept_for = kept_for
        self.kept = kept
        self.clashes: list[Flaw] = []
        self.names = {exclusion.name for exclusion in exclusions}
        #: Installed packages that the request does not lead to, and that must move too.
        self.also_wanted = [one.name for one in exclusions if one.is_of_bystander]

    @property
    def is_trial(self) -> bool:
        """Whether a failure would be of our making, so that pip must not report it."""
        return bool(self._exclusions or self.clashes)

    def note_rejection(self, name: str) -> None:
        self.kept = self.kept or self._kept_for(name)

    def leave_out(self, install: Install, package: Package, file: Distribution | None) -> bool:
        for exclusion in self._exclusions:
            if exclusion.name == package.name and install.bars(exclusion, package, file):
                return True
        clash = install.clash(self.kept, package) if self.kept else None
        if clash:
            self.clashes.append(clash)
        return clash is not None
