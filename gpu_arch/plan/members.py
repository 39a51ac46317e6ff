"""A resolution, as the set that the judge takes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from gpu_arch.evidence import placeholders
from gpu_arch.names import PYPI
from gpu_arch.packages.interpreter import release_of
from gpu_arch.plan.candidates import Candidates, Release
from gpu_arch.plan.fit import Fit
from gpu_arch.plan.resolve import Resolution
from gpu_arch.policy.sets import Member, ReleaseSet


class Members:
    """For one request. `plain` is what an installer takes for it without us, if anything."""

    def __init__(
        self,
        candidates: Candidates,
        fit: Fit,
        requested: Collection[str],
        plain: Resolution | None,
        tag: str,
    ) -> None:
        self._candidates = candidates
        self._fit = fit
        self._requested = requested
        self._plain = plain.releases if plain else {}
        self._tag = tag

    def set_of(self, resolution: Resolution) -> ReleaseSet:
        extras = resolution.extras_asked
        members = []
        for name, release in resolution.releases.items():
            displaced = self._displaced_by(release)
            member = replace(
                self.of(release),
                is_requested=name in self._requested,
                extras_asked=extras[name] if self._has_metadata(release) else frozenset(),
                is_placeholder=bool(displaced) and self._is_placeholder(release),
                displaced=displaced,
                is_cpu_expected=self._fit.on_cpu,
            )
            members.append(member)
        return ReleaseSet(members)

    def of(self, release: Release) -> Member:
        package = self._candidates.package(release)
        if self._fit.is_stand_in(release, self._tag):
            return Member(package)  # its kernels are not those of the wheel that stands in
        return Member(package, self._fit.assessment(release))

    def _has_metadata(self, release: Release) -> bool:
        """A declared build has only the requirements that matter to the GPU."""
        is_file = release.wheel and (release.wheel.location or release.wheel.sha256)
        return bool(is_file) and self._candidates.is_followed(release)

    def _displaced_by(self, release: Release) -> Member | None:
        other = self._plain.get(release.name)
        if not other or release_of(other.version) <= release_of(release.version):
            return None
        return self.of(other)

    def _is_placeholder(self, release: Release) -> bool:
        """A release with no files but with requirements is a metapackage."""
        if self._fit.context.rules.covering(PYPI, release.name):
            return False  # its rule says which releases are
        if not release.location or any(self._candidates.needs(release)):
            return False
        if release.wheel and (release.wheel.size or 0) > placeholders.MAX_SIZE:
            return False
        return self._candidates.holds_nothing(release.location)
