"""Works out from the candidates that pip tried which packages our rejections have held back."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from pip_gpu_arch.helper.install import Downgrade
from pip_gpu_arch.helper.remote import PipRelease, allows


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
