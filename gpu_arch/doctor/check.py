"""Verdicts for requirements, files and URLs, before anything is installed."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from packaging.requirements import InvalidRequirement, Requirement

from gpu_arch.advice.resolve import pins_of
from gpu_arch.catalog.evidence import is_local
from gpu_arch.catalog.index import Index
from gpu_arch.catalog.measure import measure
from gpu_arch.catalog.rows import Artifact
from gpu_arch.catalog.target import Interpreter, version_of
from gpu_arch.errors import FetchError, InputError
from gpu_arch.model import KernelSet, Verdict, judge
from gpu_arch.names import PYPI, normalize
from gpu_arch.policy.context import Context
from gpu_arch.scan import scan
from gpu_arch.scan.http import is_url, local_path, redact, url_filename
from gpu_arch.scan.library import named_like_library

_ARCHIVES = (".whl", ".conda", ".tar.bz2", ".zip", ".tar.gz")


@dataclass(frozen=True)
class Result:
    """`brings` holds the covered packages that it pins, such as torch's cuDNN."""

    asked: str
    name: str
    version: str
    filename: str
    kernels: KernelSet
    verdict: Verdict
    brings: tuple[Result, ...] = ()


class Checker:
    """With no `index` it is offline, and answers from the catalog."""

    def __init__(self, context: Context, interpreter: Interpreter, index: Index | None) -> None:
        self.context, self.interpreter, self.index = context, interpreter, index

    def check(self, what: str) -> Result:
        """Judge a path, a URL or a requirement. A folder needs a slash, as it does for pip."""
        pathlike = "/" in what or os.sep in what or what.lower().endswith(_ARCHIVES)
        if "@" in what.partition("/")[0] and not os.path.exists(what):
            pathlike = False
        if pathlike or os.path.isfile(what) or named_like_library(what) or what in (".", ".."):
            return self.check_location(what)
        try:
            requirement = Requirement(what.strip())
        except InvalidRequirement:
            raise InputError(
                f"{redact(what)!r} is neither a file nor a requirement; write it like torch==2.4.1"
            ) from None
        if requirement.url:
            return self.check_location(requirement.url)
        return self.check_requirement(requirement)

    def check_location(self, location: str) -> Result:
        sources, asked = self.context.sources, redact(location)
        if is_url(location):
            sha256 = location.partition("#sha256=")[2][:64] or None
            subdir = location.partition("?")[0].split("/")[-2]
            if artifact := Artifact.named(url_filename(location), sha256, location, subdir):
                return self.check_artifact(asked, artifact)
            if not sources.opener:
                raise InputError(f"cannot fetch {asked} with --offline")
        with sources.activity(f"reading {asked}") as progress:
            found = scan(location, progress=progress, opener=sources.opener)
        filename = (
            url_filename(location) if is_url(location) else os.path.basename(local_path(location))
        )
        kernels = sources.catalog.kernels_of(found)
        name, version = found.package.name or filename or asked, found.package.version
        return Result(asked, name, version, filename, kernels, judge(kernels, self.context.machine))

    def check_requirement(self, requirement: Requirement) -> Result:
        """Judge the wheel that an unfiltered pip would take."""
        name, asked = normalize(requirement.name), str(requirement)
        catalog = self.context.catalog
        builds = catalog.builds(PYPI, name)
        listed = [wheel for build in builds for wheel in build.artifacts()]
        pre = bool(self.index and self.index.options.pre)
        offered = self._offered(name, fall_back=bool(builds))
        wheels = listed if offered is None else offered
        if wheel := self.interpreter.choose(wheels, requirement.specifier, pre):
            return self.check_artifact(asked, wheel)
        if wheel := self.interpreter.choose(listed, requirement.specifier, pre):
            return self.check_artifact(asked, wheel)
        for build in builds if "+" in str(requirement.specifier) else ():
            here = build.source and build.platform == self.interpreter.platform
            if here and version_of(build.version) in requirement.specifier:
                return self._result(asked, name, build.version, "", build.kernels, build.requires)
        if offered is None:
            return self._result(asked, name, "", "", KernelSet.unmeasured(), ())
        raise InputError(
            f"the index has no wheel of {asked} for {self.interpreter.platform}; "
            "check the name, the version and --platform"
        )

    def check_artifact(self, asked: str, artifact: Artifact) -> Result:
        """A covered project's file is probed if it is not known; any other is read whole."""
        sources, catalog = self.context.sources, self.context.catalog
        kernels = sources.at_hand(artifact)
        if not kernels and (
            is_local(artifact) or catalog.project(artifact.ecosystem, artifact.name)
        ):
            kernels = sources.read(artifact)
        kernels = kernels or catalog.inferred(artifact)
        if not kernels.known and sources.opener and artifact.location:
            kernels = sources.kernels(artifact, measure(artifact, sources)[0])
        build = catalog.build_of(artifact) or catalog.declared(artifact)
        pins = build.requires if build and artifact.ecosystem == PYPI else ()
        return self._result(
            asked, artifact.name, artifact.version, artifact.filename, kernels, pins
        )

    def _offered(self, name: str, fall_back: bool) -> list[Artifact] | None:
        try:
            return self.index.wheels(name) if self.index else None
        except FetchError as error:
            if not fall_back:
                raise
            self.context.say(f"warning: going by the catalog alone: {error}")
            self.index = None
            return None

    def _result(
        self,
        asked: str,
        name: str,
        version: str,
        filename: str,
        kernels: KernelSet,
        pins: tuple[str, ...],
    ) -> Result:
        offline = Checker(self.context, self.interpreter, None)
        brings = tuple(
            offline.check_requirement(pin)
            for pin in pins_of(pins, self.interpreter)
            if normalize(pin.name) != name
        )
        verdict = judge(kernels, self.context.machine)
        for pinned in brings:
            if pinned.verdict.fails and not verdict.fails:
                reason = f"it brings {pinned.name} {pinned.version}, and {pinned.verdict.reason}"
                verdict = replace(pinned.verdict, reason=reason)
        return Result(asked, name, version, filename, kernels, verdict, brings)
