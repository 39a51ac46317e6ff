"""Which builds may be advised. Advice asks more than the filter does: it allows no doubt."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from gpu_arch.base.names import PYPI
from gpu_arch.base.settings import FILTER
from gpu_arch.catalog import rules
from gpu_arch.context import Context
from gpu_arch.evidence import Contents, Effort, contents_of, placeholders
from gpu_arch.evidence.contents import unmeasured
from gpu_arch.evidence.releases import has_fit
from gpu_arch.judge.filter import Assessment, BuildFilter
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.model import Outcome
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import release_of
from gpu_arch.resolve.candidates import Candidates, Release
from gpu_arch.resolve.resolver import Resolution


class Fit:
    """For one machine. With `on_cpu`, a framework's CPU builds are wanted and no others.

    `installed` holds the releases that are in place and have been found sound, with their contents.
    """

    def __init__(
        self,
        context: Context,
        on_cpu: bool = False,
        installed: Mapping[Release, Contents] | None = None,
        measured: dict[str, Contents] | None = None,
    ) -> None:
        self.context = context
        self.installed = installed or {}
        self.on_cpu = on_cpu
        #: What `check` has read in this run, by file name.
        self.measured = measured or {}
        quiet = replace(context, settings=context.settings._replace(mode=FILTER), say=_say_nothing)
        self._filter = BuildFilter(quiet)
        self._admitted: dict[Release, bool] = {}
        self._has_fit: dict[str, bool] = {}

    def is_stand_in(self, release: Release, tag: str) -> bool:
        """A publisher's index has its companions too, built like it. PyPI's give their pins."""
        return bool(tag and release.wheel and self.context.rules.framework_of(release.name))

    def contents(self, release: Release) -> Contents | None:
        """Of a package with no rule, only what has been measured already."""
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
        """None for a build whose kernels do not count, or are in a dependency."""
        rule = self.context.rules.of(PYPI, release.name)
        if not release.version or (rule and not rule.covers):
            return None
        # Of an sdist nothing is known but what its rule declares.
        artifact = release.wheel or Artifact(PYPI, release.name, release.version, "", "", "")
        contents = self.contents(release) or unmeasured(artifact, self.context.rules)
        if contents.in_dependency or not (rule or contents.kernels.known):
            return None
        return Assessment.of(artifact, contents, self.context.machine)

    def admits(self, release: Release) -> bool:
        if release not in self._admitted:
            self._admitted[release] = self._may_be_advised(release)
        return self._admitted[release]

    def _may_be_advised(self, release: Release) -> bool:
        rule = self.context.rules.covering(PYPI, release.name)
        if not rule or not release.version or release in self.installed:
            return True
        # Where no release of such a package fits, it must not stand in the way of the others.
        is_optional = rule.action == rules.WARN
        if is_optional and not self.has_fit(release.name):
            return True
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

    def has_fit(self, name: str) -> bool:
        """Whether the catalog has a build of a package that uses every GPU."""
        if name not in self._has_fit:
            context = self.context
            rows = reversed(context.catalog.builds(PYPI, name))
            self._has_fit[name] = has_fit(rows, context.machine, context.rules)
        return self._has_fit[name]


def _say_nothing(_: str) -> None:
    pass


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
