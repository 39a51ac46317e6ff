"""Finds the build that an installer would take for a requirement, and judges its kernels."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpu_arch.base.locations import is_url, local_path, redact, url_filename
from gpu_arch.base.names import CONDA, PYPI, normalize
from gpu_arch.context import Context
from gpu_arch.errors import FetchError, GpuArchError, InputError
from gpu_arch.evidence import Contents, Effort, contents_of, contents_of_row, contents_of_scan
from gpu_arch.evidence.lookup import carriers
from gpu_arch.evidence.reading import scan_local
from gpu_arch.judge.filter import Assessment
from gpu_arch.judge.flaw import Flaw
from gpu_arch.judge.sets import Member
from gpu_arch.model import Evidence, GpuVerdict, KernelSet, Outcome, Verdict
from gpu_arch.net.index import Index
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import version_of
from gpu_arch.projects.manifests.listing import Listing, Wanted
from gpu_arch.resolve.candidates import Release, pinned_version
from gpu_arch.resolve.offers import Offer, Offers
from gpu_arch.resolve.pin_search import Conflict
from gpu_arch.resolve.planner import Planner
from gpu_arch.resolve.policy import BuildPolicy
from gpu_arch.resolve.publisher_index import is_on_pypi, settings_for
from gpu_arch.resolve.resolver import Resolution
from gpu_arch.scan import scan

_ONLY_AN_SDIST = "it has only an sdist here, so its kernels depend on the build"


@dataclass(frozen=True)
class CheckResult:
    """The verdict on one requirement, file or URL."""

    asked: str
    name: str
    version: str
    filename: str
    kernels: KernelSet
    verdict: Verdict
    #: The dependencies that have a rule or a flaw.
    brings: tuple[CheckResult, ...] = ()
    ecosystem: str = PYPI
    origin: str = ""
    #: A command that would settle an unknown verdict.
    command: str = ""
    #: Whether it is too ordinary for a line of its own in the output.
    routine: bool = False
    group: str = ""
    #: The dependencies whose own requirements could not be read.
    unfollowed: tuple[str, ...] = ()
    #: The build that was judged, with its requirements.
    artifact: Artifact | None = None
    #: The flaws of it and its dependencies, other than those of their kernels.
    flaws: tuple[Flaw, ...] = ()

    @classmethod
    def of(cls, asked: str, judged: Assessment) -> CheckResult:
        build = judged.artifact
        identity = (asked, build.name, build.version, build.filename)
        return cls(
            *identity, judged.kernels, judged.verdict, ecosystem=build.ecosystem, artifact=build
        )

    @property
    def release(self) -> str:
        return f"{self.name} {self.version}".strip()

    @property
    def fails(self) -> bool:
        return self.verdict.fails or any(flaw.fails for flaw in self.flaws)

    @property
    def member(self) -> Member | None:
        if not self.artifact:
            return None
        assessment = Assessment(self.artifact, self.kernels, self.verdict)
        # The user named this conda build by its build string, so a CPU build is no surprise.
        return Member(self.artifact.package, assessment, is_cpu_expected=self.ecosystem == CONDA)


def with_flaws(result: CheckResult, flaws: Mapping[tuple[str, str], Sequence[Flaw]]) -> CheckResult:
    """Give a result the worst verdict of itself, its flaws and its dependencies.

    `flaws` maps the ecosystem and name of each culprit to its flaws.
    """
    verdict = result.verdict
    found = []
    for flaw in flaws.get((result.ecosystem, result.name), ()):
        verdict = max(verdict, flaw.verdict_beside(result.verdict), key=badness)
        if not flaw.of_kernels:
            found.append(flaw)

    brings = tuple(with_flaws(brought, flaws) for brought in result.brings)
    for brought in brings:
        reason = f"it brings {brought.release}, and {brought.verdict.reason}"
        verdict = max(verdict, replace(brought.verdict, reason=reason), key=badness)
        found += brought.flaws
    return replace(result, verdict=verdict, brings=brings, flaws=tuple(found))


def badness(verdict: Verdict) -> int:
    return list(Outcome).index(verdict.outcome)


class Checker:
    """Judges single builds, with a listing's interpreter, indexes and constraints."""

    def __init__(
        self, context: Context, listing: Listing, offline: bool, follows: bool = True
    ) -> None:
        self.listing = listing
        self.follows = follows and not listing.is_lock
        self.interpreter = listing.interpreter
        self._offers = Offers(
            context, offline, cutoffs=listing.cutoffs, platform=self.interpreter.platform
        )
        # Files are fetched with the credentials of every index that the listing names.
        wanted = (entry.what for entry in listing.entries if isinstance(entry.what, Wanted))
        indexes = [*listing.indexes, *(index for one in wanted for index in one.indexes)]
        urls = {index.index_url for index in indexes if index.index_url}
        extra = (*listing.options.extra_index_urls, *sorted(urls))
        index = Index(replace(listing.options, extra_index_urls=extra))
        is_pypi = is_on_pypi([listing.options, *indexes], context.rules)
        context = replace(context, settings=settings_for(context.settings, is_pypi))
        self.context = context if offline else context.fetching_with(index.opener)
        self._overrides = _specifiers(listing.overrides)
        self._constraints = _specifiers(listing.constraints)
        self._brought: dict[Release, CheckResult] = {}
        policy = BuildPolicy(self.context, adds_libraries=follows)
        self.planner = Planner(self.context, listing, self._offers, policy)

    def resolution(self, wanted: Sequence[Wanted]) -> Resolution | None:
        """Resolve as a plain installer would. Return None on a conflict, or with `--no-deps`."""
        return self.planner.unfiltered(wanted) if self.follows else None

    def check_location(self, location: str) -> CheckResult:
        context, asked = self.context, redact(location)
        if is_url(location):
            sha256 = location.partition("#sha256=")[2][:64] or None
            subdir = location.partition("?")[0].split("/")[-2]
            filename = url_filename(location)
            if artifact := Artifact.named(filename, sha256, location, subdir):
                return self.check_artifact(asked, artifact)
            if not context.opener:
                raise InputError(f"cannot fetch {asked} with --offline")
        else:
            location = local_path(location)
            filename = os.path.basename(location)
        if os.path.isfile(location):
            found = scan_local(location, context)
        else:
            with context.activity(f"reading {asked}") as progress:
                found = scan(location, progress=progress, opener=context.opener)
        if os.path.isdir(location) and (project := _project_file_in(location)):
            hint = f"{asked} is a project; to check what it lists, write -r {project}"
            if not found.libraries:
                raise InputError(hint)
            context.say(f"note: only its libraries are judged. {hint}")
        package = found.package
        name = package.name or filename or asked
        identity = (package.ecosystem or PYPI, name, package.version, package.build)
        artifact = Artifact(*identity, self.interpreter.platform, filename)
        return self._result(asked, artifact, contents_of_scan(found, context.rules))

    def check_requirement(self, wanted: Wanted, resolution: Resolution | None) -> CheckResult:
        """Judge the wheel that an unfiltered installer would take, and all that it brings."""
        name, asked = wanted.name, str(wanted.requirement)
        if not resolution:
            return self._check_alone(wanted)
        if doubt := self._doubt_of_age(name, [self._specifier_of(wanted)]):
            return self.unknown(asked, name, doubt)
        wheel = resolution.releases[name].wheel
        result = self.check_artifact(asked, wheel) if wheel else self._check_alone(wanted)

        rules = self.context.rules
        brought = resolution.brought_by(wanted.requirement)
        brings = []
        for release in brought.values():
            if rules.covering(PYPI, release.name):
                brings.append(self._check_brought_in(resolution, release))
        unfollowed = []
        for other in resolution.unfollowed.intersection([name, *brought]):
            if not rules.is_support_library(PYPI, other):
                unfollowed.append(other)
        return replace(result, brings=tuple(brings), unfollowed=tuple(sorted(unfollowed)))

    def _check_brought_in(self, resolution: Resolution, release: Release) -> CheckResult:
        """Judge a dependency. It is unknown if `exclude-newer` leaves it or a parent in doubt."""
        if self._offers.undated or self._offers.dates_unread:
            for level in Conflict.among([release.name], resolution.parents).suspects:
                for name in sorted(level):
                    if doubt := self._doubt_of_age(name, self._asked_of(name, resolution)):
                        return self.unknown(release.name, release.name, doubt)
        return self.check_brought(release)

    def _asked_of(self, name: str, resolution: Resolution) -> list[SpecifierSet]:
        specifiers = [self._constraints.get(name, SpecifierSet())]
        for entry in self.listing.entries:
            if entry.name == name and isinstance(entry.what, Wanted):
                specifiers.append(self._specifier_of(entry.what))
        for (parent, _), needs in resolution.needs.items():
            specifiers += [need.specifier for need in needs if need.name == name != parent]
        return specifiers

    def _specifier_of(self, wanted: Wanted) -> SpecifierSet:
        own = self._overrides.get(wanted.name) or wanted.requirement.specifier
        return own & self._constraints.get(wanted.name, SpecifierSet())

    def _doubt_of_age(self, name: str, specifiers: Sequence[SpecifierSet]) -> str:
        """Say why the release that `exclude-newer` allows is not known. Empty if it is known."""
        start = f"could not tell which {name} exclude-newer allows"
        if name in self._offers.undated:
            return f"{start}: the index gives no upload times"
        if name in self._offers.dates_unread and not any(map(pinned_version, specifiers)):
            return f"{start}: the index, which has the upload times, was not read"
        return ""

    def check_brought(self, release: Release) -> CheckResult:
        asked = f"{release.name}=={release.version}" if release.version else release.name
        if not release.wheel:
            return self.unknown(asked, release.name, "no wheel of it was found")
        if release not in self._brought:
            try:
                self._brought[release] = self.check_artifact(asked, release.wheel)
            except GpuArchError as error:
                self._brought[release] = self.unknown(asked, release.name, str(error))
        return self._brought[release]

    def _check_alone(self, wanted: Wanted) -> CheckResult:
        """Judge a requirement without resolving, even if its wheels are for another Python."""
        name, asked = wanted.name, str(wanted.requirement)
        offer = self._offers.first_of(name, wanted.indexes or (self.listing.options,))
        own = self._overrides.get(name) or wanted.requirement.specifier
        constraints = self._constraints.get(name, SpecifierSet())
        if offer.doubt and "+" not in str(own & constraints):
            reason = f"{offer.doubt} was not read, and the catalog does not know its builds"
            return self.unknown(asked, name, reason)
        if doubt := self._doubt_of_age(name, [own, constraints]):
            return self.unknown(asked, name, doubt)
        for specifier in (own & constraints, own):
            if wheel := self._choose(name, specifier, offer, wanted.hashes):
                if constraints and specifier is own:
                    self.context.say(
                        f"warning: the constraint {name}{constraints} rules out {asked}, "
                        "so pip would refuse to install it"
                    )
                return self.check_artifact(asked, wheel)
        if offer.error:
            raise offer.error
        if offer.unread or (self.context.opener is None and not offer.wheels):
            return self.unknown(asked, name, "it has not been measured, and no index was read")
        if sdists := sorted(own.filter(offer.sdists), key=version_of):
            sdist = Artifact(PYPI, name, sdists[-1], "", self.interpreter.platform, "")
            contents = contents_of(sdist, self.context, Effort.RECALL)
            if not contents.kernels.known and not contents.unknown_because:
                contents = replace(contents, unknown_because=_ONLY_AN_SDIST)
            return self._result(asked, sdist, contents)
        if offer.has_newer:
            raise InputError(f"no wheel of {asked} is as old as exclude-newer asks; move that date")
        remedy = "check the name, the version and --platform"
        if other := self._choose(name, SpecifierSet(), offer, frozenset()):
            remedy = f"{other} has one"
        raise InputError(
            f"the index has no wheel of {asked} for {self.interpreter.platform}; {remedy}"
        )

    def _choose(
        self, name: str, specifier: SpecifierSet, offer: Offer, hashes: frozenset[str]
    ) -> Artifact | None:
        pools = [[wheel for wheel in offer.wheels if wheel.sha256 in hashes], offer.wheels]
        if not offer.is_whole:
            pools.append(self._offers.catalogued(name))
        if "+" in str(specifier):
            pools.append(self._offers.declared(name))
        pre = self.listing.options.pre
        if self.listing.takes_lowest(is_direct=True):
            pools = [self._of_lowest_release(pool, specifier) for pool in pools]
        return next(filter(None, (self.interpreter.choose(p, specifier, pre) for p in pools)), None)

    def _of_lowest_release(self, wheels: list[Artifact], specifier: SpecifierSet) -> list[Artifact]:
        usable = [w for w in wheels if self.interpreter.rank(w) is not None and not w.yanked]
        versions = [version_of(wheel.version) for wheel in usable]
        lowest = min(specifier.filter(versions, self.listing.options.pre or None), default=None)
        return [wheel for wheel in usable if version_of(wheel.version) == lowest] or wheels

    def check_artifact(self, asked: str, artifact: Artifact) -> CheckResult:
        contents = contents_of(artifact, self.context, Effort.READ_WHOLE)
        if contents.error:
            if not contents.kernels.known or not isinstance(contents.error, FetchError):
                raise contents.error
            self.context.say(f"warning: {artifact} was not read: {contents.error}")
        self.planner.policy.measured[artifact.filename] = contents
        if not artifact.location and not artifact.sha256:
            artifact = replace(artifact, filename="")  # a declared build has no real file
        return self._result(asked, artifact, contents)

    def unknown(self, asked: str, name: str, reason: str) -> CheckResult:
        gpus = tuple(
            GpuVerdict(one, Outcome.UNKNOWN, reason) for one in self.context.machine.distinct
        )
        verdict = Verdict(Outcome.UNKNOWN, reason, Evidence.NONE, gpus)
        return CheckResult(asked, name, "", "", KernelSet.unmeasured(), verdict)

    def _result(self, asked: str, artifact: Artifact, contents: Contents) -> CheckResult:
        if contents.in_dependency and artifact.ecosystem == CONDA:
            # Its kernels are in a dependency. Use them if all the candidates for that one agree.
            catalog = self.context.catalog
            rows = carriers(replace(artifact, requires=contents.requires), catalog)
            candidates = [contents_of_row(row, catalog.rules).of_twin() for row in rows]
            verdicts = [self.assess(artifact, candidate).verdict for candidate in candidates]
            if len({verdict.outcome for verdict in verdicts}) == 1:
                contents = replace(candidates[0], requires=contents.requires)
        return CheckResult.of(asked, self.assess(artifact, contents))

    def assess(self, artifact: Artifact, contents: Contents) -> Assessment:
        judged = replace(artifact, requires=contents.requires)
        return Assessment.of(judged, contents, self.context.machine)


def _project_file_in(folder: str) -> str | None:
    from gpu_arch.projects.manifests.formats import USUAL_FILES  # loads every reader

    paths = [os.path.join(folder, name) for name in USUAL_FILES]
    return next(filter(os.path.isfile, paths), None)


def _specifiers(requirements: Iterable[Requirement]) -> dict[str, SpecifierSet]:
    """Join the specifiers of each package's requirements."""
    joined: dict[str, SpecifierSet] = {}
    for requirement in requirements:
        name = normalize(requirement.name)
        joined[name] = joined.get(name, SpecifierSet()) & requirement.specifier
    return joined
