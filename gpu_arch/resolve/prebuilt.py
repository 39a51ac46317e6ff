"""Chooses prebuilt wheels for extensions of which the user's index has only sdists.

Each wheel is built for one release of the framework and one CUDA, so the two are chosen together.
"""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import tee
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpu_arch.base.locations import is_url, redact
from gpu_arch.base.names import PYPI
from gpu_arch.context import Context
from gpu_arch.evidence import Effort, contents_of, contents_of_row
from gpu_arch.judge.filter import Assessment
from gpu_arch.judge.kinds.cuda_versions import cuda_of
from gpu_arch.judge.kinds.prebuilt import Label
from gpu_arch.judge.sets import Member, is_within
from gpu_arch.model import CudaVersion
from gpu_arch.net.http import Opener
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import Interpreter, allows, release_of, version_of
from gpu_arch.packages.metadata import Package
from gpu_arch.resolve.publisher_index import IndexChoice

INDEX_PREFIX = "prebuilt-"
#: Each wheel is downloaded to be judged, so a project is given up after this many misfits.
_MOST_MISFITS = 3
#: The name, version and CUDA of an environment's framework, as `framework_in` finds them.
InstalledFramework = tuple[str, str, CudaVersion | None] | None


class FrameworkBuild(NamedTuple):
    package: Package
    #: Like `12.8`, or `12` if only the major is known. Empty for a CPU build.
    cuda: str
    is_installed: bool = False
    #: The publisher's index that it must be taken from, like `cu126`.
    tag: str = ""


class Prebuilt(NamedTuple):
    """Wheels from one index, by name, and the build of the framework that they are for."""

    framework: FrameworkBuild
    url: str
    tag: str
    wheels: Mapping[str, Artifact]

    @property
    def index_name(self) -> str:
        """The name that a project's file gives to the index."""
        return INDEX_PREFIX + self.tag

    def link(self, name: str) -> str:
        return f"{self.wheels[name].location}#sha256={self.wheels[name].sha256}"

    def page(self) -> str:
        """Return a page of only these wheels, for `--find-links`, where uv reads no JSON."""
        links = [f'<a href="{html.escape(self.link(name))}">{name}</a>' for name in self.wheels]
        return "\n".join(["<!DOCTYPE html>", *links])

    def requirement(self, name: str) -> Requirement:
        """Return a requirement that pip and uv can both install. It shows no password."""
        wheel = self.wheels[name]
        return Requirement(f"{name} @ {redact(wheel.location or '')}#sha256={wheel.sha256}")

    def __str__(self) -> str:
        wheels = ", ".join(map(str, self.wheels.values()))
        name, version = self.framework.package.name, self.framework.package.version
        return f"{wheels}, prebuilt for {name} {version}, from {redact(self.url)}"


class PrebuiltSearch:
    """The search of one command. `files` lists what the user's indexes have of a package."""

    def __init__(
        self,
        context: Context,
        opener: Opener,
        interpreter: Interpreter,
        files: Callable[[str], Sequence[Artifact]],
    ) -> None:
        rule = context.rules.with_prebuilt
        assert rule
        assert rule.prebuilt
        self.framework = rule.pypi[0]
        self._source = rule.prebuilt
        self._context = context.fetching_with(opener)
        self._probing = context.probing_with(opener)
        self.index = IndexChoice(context, opener)
        self._interpreter = interpreter
        self._files = files
        self._misfits: set[Artifact] = set()

    def choose(
        self,
        names: Iterable[str],
        limit: Callable[[str], SpecifierSet],
        installed: InstalledFramework = None,
        upgrades: bool = False,
        works: Callable[[Prebuilt], bool] = lambda _: True,
    ) -> Prebuilt | None:
        """Find wheels for as many of `names` as possible, and then for the newest framework.

        `limit` gives the range that is asked of a package. An `installed` framework stays, unless
        the command `upgrades` it. `works` tells whether the rest of the request allows a choice.
        """
        wanted = {name: limit(name) for name in names if self._would_be_built(name, limit(name))}
        places = self._places(self._frameworks(limit(self.framework), installed, upgrades))
        for count in range(len(wanted), 0, -1):
            places, again = tee(places)
            for framework, tag in again:
                while len((found := self._newest(wanted, framework, tag)).wheels) == count:
                    if not works(found):
                        break
                    if all(self._fits(wheel, framework) for wheel in found.wheels.values()):
                        return found
        return None

    def _would_be_built(self, name: str, specifier: SpecifierSet) -> bool:
        """Tell whether the user has no wheel of a package, and no folder of their own with it."""
        for file in self._files(name):
            is_usable = file.is_wheel and self._interpreter.rank(file) is not None
            if not is_url(file.location or "") or (
                is_usable and is_within(file.version, specifier)
            ):
                return False
        return True

    # The builds of the framework.

    def _frameworks(
        self, specifier: SpecifierSet, installed: InstalledFramework, upgrades: bool
    ) -> Iterator[FrameworkBuild]:
        """Yield the builds that the command may end with, the best first."""
        name, version, cuda = installed or ("", "", None)
        if not installed or not is_within(version, specifier):
            yield from self._published(specifier)
            return
        if upgrades:
            yield from self._published(specifier & f">{release_of(version)}")
        yield FrameworkBuild(Package(PYPI, name, version), str(cuda or ""), is_installed=True)

    def _published(self, specifier: SpecifierSet) -> Iterator[FrameworkBuild]:
        """Yield a build of each release that runs: the user's index's, or else its publisher's."""
        context, machine = self._probing, self._context.machine
        wheels = []
        for file in self._files(self.framework):
            if file.is_wheel and not file.yanked and self._interpreter.rank(file) is not None:
                wheels.append(file)
        rows = []
        if context.settings.publisher_index or "+" in str(specifier):
            for row in context.catalog.builds(PYPI, self.framework):
                if row.index and row.installs_on(self._interpreter):
                    rows.append(row)
        wheels = [wheel for wheel in wheels if is_within(wheel.version, specifier)]
        rows = [row for row in rows if is_within(row.version, specifier)]
        rows.sort(key=lambda row: version_of(row.version), reverse=True)

        versions = [wheel.version for wheel in wheels] + [row.version for row in rows]
        for release in sorted(set(map(release_of, versions)), reverse=True):
            own = [wheel for wheel in wheels if release_of(wheel.version) == release]
            builds = []
            if own:
                best = max(own, key=self._interpreter.preference)
                builds.append((best, contents_of(best, context), ""))
            for row in rows:
                if release_of(row.version) == release:
                    builds.append((row.artifact(), contents_of_row(row, context.rules), row.index))
            for build, contents, index in builds:
                if contents.verdict(machine).works:
                    package = Package(PYPI, build.name, build.version, requires=contents.requires)
                    member = Member(package, Assessment.of(build, contents, machine))
                    yield FrameworkBuild(package, cuda_of(member), tag=index)
                    break

    def _places(self, builds: Iterable[FrameworkBuild]) -> Iterator[tuple[FrameworkBuild, str]]:
        """Pair each build with the indexes for its CUDA. A nightly has no stable symbols."""
        for build in builds:
            if build.cuda and not version_of(build.package.version).is_prerelease:
                for tag in self._source.tags:
                    if tag.startswith("cu" + build.cuda.replace(".", "")):
                        yield build, tag

    # The wheels.

    def _newest(
        self, wanted: Mapping[str, SpecifierSet], framework: FrameworkBuild, tag: str
    ) -> Prebuilt:
        """Take the newest wheel of each package that, by its name, suits a framework."""
        url = self._context.prebuilt_index_url(tag)
        misfits = Counter(wheel.name for wheel in self._misfits)
        wheels = {}
        for name, specifier in wanted.items():
            suitable = []
            for wheel in self.index.wheels_at(f"{url}/{name}/"):
                is_open = wheel not in self._misfits and misfits[name] < _MOST_MISFITS
                if is_open and wheel.name == name and self._suits(wheel, framework, tag):
                    suitable.append(wheel)
            if best := self._interpreter.choose(suitable, specifier):
                wheels[name] = best
        return Prebuilt(framework, url, tag, wheels)

    def _suits(self, wheel: Artifact, framework: FrameworkBuild, tag: str) -> bool:
        label = Label.of(wheel.version)
        if not label or not wheel.sha256 or self._interpreter.rank(wheel) is None:
            return False
        is_for_tag = f"cu{label.cuda.major}{label.cuda.minor}" == tag
        version = framework.package.version
        if not is_for_tag or not label.is_for(version, self._source.cxx11_abi_since):
            return False
        # A rule may declare these GPUs unsupported, which saves the download.
        known = contents_of(wheel, self._context, Effort.RECALL)
        return not known.verdict(self._context.machine).fails

    def _fits(self, wheel: Artifact, framework: FrameworkBuild) -> bool:
        """Judge a wheel by its bytes, since a label can be wrong."""
        contents = contents_of(wheel, self._context, Effort.READ_WHOLE)
        if contents.error:
            self.index.give_up(str(contents.error).partition("; ")[0])
        member = Member(Package(PYPI, wheel.name, wheel.version, requires=contents.requires))
        needs = [need for need in member.requirements_on(self.framework) if not need.marker]
        fits = (
            contents.verdict(self._context.machine).works
            and contents.kernels.cuda in (None, int(framework.cuda.partition(".")[0]))
            and all(allows(need, framework.package.version) for need in needs)
        )
        if not fits:
            self._misfits.add(wheel)
        return fits
