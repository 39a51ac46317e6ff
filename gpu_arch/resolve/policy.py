"""Decides which wheels may be advised, and turns a resolution into a set for the judge.

Advice is stricter than the install-time filter: a build must be known to run.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache

from gpu_arch.base.names import PYPI
from gpu_arch.base.settings import FILTER
from gpu_arch.catalog import rules
from gpu_arch.context import Context
from gpu_arch.evidence import Contents, Effort, contents_of, placeholders
from gpu_arch.evidence.contents import unmeasured
from gpu_arch.evidence.ladder import has_fit
from gpu_arch.judge.filter import Assessment, BuildFilter
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.model import Outcome
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import release_of
from gpu_arch.resolve.candidates import Candidates, Release
from gpu_arch.resolve.resolver import Resolution


class BuildPolicy:
    """Admits the builds that may be advised for one machine.

    With `on_cpu`, it admits only a framework's CPU builds. `installed` holds the releases that are
    in place and known to work, with their contents. `unfit` has the name and version of those that
    were found on disk not to work, whatever the catalog says.
    """

    def __init__(
        self,
        context: Context,
        on_cpu: bool = False,
        installed: Mapping[Release, Contents] | None = None,
        measured: dict[str, Contents] | None = None,
        unfit: Collection[tuple[str, str]] = (),
        adds_libraries: bool = False,
    ) -> None:
        #: Whether advice names the libraries to add. An installer with our hook adds them itself.
        self.adds_libraries = adds_libraries
        self.context = context
        self.installed = installed or {}
        self._unfit = unfit
        self.on_cpu = on_cpu
        #: What `check` has read in this run, by file name.
        self.measured = measured or {}
        settings = context.settings._replace(mode=FILTER)
        self._filter = BuildFilter(replace(context, settings=settings, say=lambda _: None))
        self.admits = cache(self._admits)
        self.has_fit = cache(self._has_fit)

    def is_proxy(self, release: Release, tag: str) -> bool:
        """Tell whether a companion's PyPI wheel represents its build on a publisher's index."""
        return bool(tag and release.wheel and self.context.rules.framework_of(release.name))

    def contents(self, release: Release) -> Contents | None:
        """Return a release's CUDA code. A package with no rule is never read for this."""
        if not release.wheel or release in self.installed:
            return self.installed.get(release)
        if not self.context.rules.covering(PYPI, release.name):
            if release.wheel.filename in self.measured:
                return self.measured[release.wheel.filename]
            effort = Effort.RECALL
        elif release.wheel.is_local:
            effort = Effort.READ
        else:
            effort = Effort.RECOGNISE
        return contents_of(release.wheel, self.context, effort)

    def assessment(self, release: Release) -> Assessment | None:
        """Judge a release. Return None if its kernels do not count, or are in a dependency."""
        rule = self.context.rules.of(PYPI, release.name)
        if not release.version or (rule and not rule.covers):
            return None
        # Of an sdist nothing is known but what its rule declares.
        artifact = release.wheel or Artifact(PYPI, release.name, release.version, "", "", "")
        contents = self.contents(release) or unmeasured(artifact, self.context.rules)
        if contents.in_dependency or not (rule or contents.kernels.known):
            return None
        return Assessment.of(artifact, contents, self.context.machine)

    def _admits(self, release: Release) -> bool:
        rule = self.context.rules.covering(PYPI, release.name)
        if not rule or not release.version or release in self.installed:
            return True
        # Where no release of such a package fits, it must not stand in the way of the others.
        is_optional = rule.action == rules.WARN
        if is_optional and not self.has_fit(release.name):
            return True
        if (release.name, release.version) in self._unfit:
            return False
        # This reads a wheel that the catalog lacks, as an install would.
        filtered = self._filter.assess(release.wheel) if release.wheel else None
        if filtered and filtered.rejected:
            return False

        contents = self.contents(release)
        if not contents:
            return is_optional
        outcome = contents.verdict(self.context.machine).outcome
        if self.on_cpu and rule.foundation:
            return outcome is Outcome.CPU
        if outcome is Outcome.CPU:
            return is_optional or bool(rule.built_against)
        if outcome is Outcome.UNKNOWN:
            return is_optional or bool(contents.unknown_because)
        return outcome in (Outcome.RUNS, Outcome.JIT)

    def _has_fit(self, name: str) -> bool:
        """Tell whether the catalog has a build of a package that runs on every GPU."""
        rows = reversed(self.context.catalog.builds(PYPI, name))
        return has_fit(rows, self.context.machine, self.context.rules)


@dataclass(frozen=True)
class SetBuilder:
    """Turns the resolutions of one request into the sets that the judge takes."""

    candidates: Candidates
    policy: BuildPolicy
    requested: Collection[str]
    #: What an installer takes for the request without us.
    plain: Resolution | None = None
    tag: str = ""

    def set_of(self, resolution: Resolution) -> ReleaseSet:
        extras = resolution.extras_asked
        members = []
        for name, release in resolution.releases.items():
            displaced = None
            other = self.plain.releases.get(name) if self.plain else None
            if other and release_of(other.version) > release_of(release.version):
                displaced = self.of(other)
            member = replace(
                self.of(release),
                is_requested=name in self.requested,
                extras_asked=extras[name] if self._has_metadata(release) else frozenset(),
                is_placeholder=bool(displaced) and self._is_placeholder(release),
                displaced=displaced,
                is_cpu_expected=self.policy.on_cpu,
            )
            members.append(member)
        return ReleaseSet(members)

    def of(self, release: Release) -> Member:
        package = self.candidates.package(release)
        if self.policy.is_proxy(release, self.tag):
            return Member(package)  # the publisher's build has other kernels than PyPI's
        return Member(package, self.policy.assessment(release))

    def _has_metadata(self, release: Release) -> bool:
        """Tell whether all requirements are known. A declared build lists only the CUDA ones."""
        is_file = release.wheel and (release.wheel.location or release.wheel.sha256)
        return bool(is_file) and self.candidates.is_followed(release)

    def _is_placeholder(self, release: Release) -> bool:
        """Tell whether a release is empty. One that has requirements is a metapackage instead."""
        if self.policy.context.rules.covering(PYPI, release.name):
            return False  # its rule says which releases are
        if not release.location or any(self.candidates.needs(release)):
            return False
        if release.wheel and (release.wheel.size or 0) > placeholders.MAX_SIZE:
            return False
        return self.candidates.holds_nothing(release.location)
