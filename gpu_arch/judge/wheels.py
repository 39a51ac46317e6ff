"""Filters the wheels and sdists that pip, uv or a provider is about to choose from."""

from __future__ import annotations

from typing import NamedTuple

from gpu_arch.base.names import PYPI, normalize
from gpu_arch.context import Context
from gpu_arch.judge.decision import flaws
from gpu_arch.judge.filter import Assessment, BuildFilter
from gpu_arch.judge.kinds.fallbacks import FALLBACKS, RELIC
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import version_of
from gpu_arch.packages.platforms import ANY_PLATFORM


class Distribution(NamedTuple):
    """A wheel or an sdist. With a `location`, a URL or a path, an unknown wheel can be read."""

    filename: str
    location: str | None = None
    sha256: str | None = None


def artifact_of(file: Distribution) -> Artifact:
    wheel = Artifact.named(file.filename, file.sha256, file.location)
    if wheel:
        return wheel
    stem = file.filename.removesuffix(".zip").partition(".tar")[0]
    name, _, version = stem.rpartition("-")
    return Artifact(PYPI, normalize(name), version, "", ANY_PLATFORM, file.filename)


class WheelFilter:
    """Judges files for one command. Pass them in the order in which the resolver prefers them."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.builds = BuildFilter(context)
        #: A release of each package that was too old. What is older still need not be read.
        self._relics: dict[str, Artifact] = {}

    def assess(self, file: Distribution) -> Assessment | None:
        """Judge a file. Return None if no rule applies to it."""
        artifact = artifact_of(file)
        assessment = None
        # Try the file name first, which may make reading the wheel unnecessary.
        reason = self._fallback_reason(artifact, None)
        if not reason and artifact.is_wheel:
            assessment = self.builds.assess(artifact)
            reason = self._fallback_reason(artifact, assessment)
        return self.builds.set_aside(artifact, reason) if reason else assessment

    def awaits_download(self, file: Distribution) -> bool:
        return self.builds.awaits_download(artifact_of(file))

    def assess_download(self, file: Distribution, path: str) -> Assessment | None:
        return self.builds.assess_download(artifact_of(file), path)

    def rejections(self, name: str) -> list[Assessment]:
        return [rejected for rejected in self.builds.rejections if rejected.artifact.name == name]

    def member(self, artifact: Artifact, assessment: Assessment | None) -> Member:
        """Make a release's member, displacing the first rejected build of its package, if any."""
        rejections = self.rejections(artifact.name)
        displaced = Member(rejections[0].artifact.package, rejections[0]) if rejections else None
        return Member(artifact.package, assessment, displaced=displaced)

    def _fallback_reason(self, artifact: Artifact, assessment: Assessment | None) -> str | None:
        """Say why a file is a useless fallback after a rejection. Return None if it may help.

        Judging the finished set would show the same, but by then pip may have downloaded the file.
        """
        rule = self.context.rules.covering(PYPI, artifact.name)
        rejections = self.rejections(artifact.name)
        if not rule or not rejections:
            return None
        relic = self._relics.get(artifact.name)
        if relic and version_of(artifact.version) < version_of(relic.version):
            return f"it is older than {relic}, which is years older than the GPU"
        alone = ReleaseSet([self.member(artifact, assessment)])
        for flaw in flaws(alone, self.context.machine, self.context.rules):
            if flaw.kind == RELIC:
                self._relics[artifact.name] = artifact
            if flaw.kind in FALLBACKS:
                return f"it {flaw.reason}"
        if artifact.is_wheel:
            return None
        if rule.stub_sdists:
            return "its sdist only fetches a wheel, unchecked"
        version = version_of(artifact.version)
        if any(version_of(rejected.artifact.version) == version for rejected in rejections):
            return "its sdist is of a release that does not fit"
        return None
