"""Finds the set of wheels that works on the GPUs and is nearest to a request.

It resolves with only the builds that may be advised, has `settle` exclude the remaining flaws, and
moves the user's pins only if that finds nothing.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, cached_property, partial

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpu_arch.base.names import PYPI, normalize
from gpu_arch.catalog.rules import Rule
from gpu_arch.context import Context
from gpu_arch.judge.decision import Action, Situation, action_for, flaws
from gpu_arch.judge.search import Exclusion, settle
from gpu_arch.judge.sets import Member, ReleaseSet, System
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import Interpreter, allows, release_of, version_of
from gpu_arch.projects.manifests.listing import Listing, Wanted
from gpu_arch.resolve.candidates import Candidates, Release, nearest_first, pinned_version
from gpu_arch.resolve.offers import Offers
from gpu_arch.resolve.pin_search import Conflict, move_pins
from gpu_arch.resolve.pins import JudgedResolution, Pinner, broken_pins, clashing_pins
from gpu_arch.resolve.policy import BuildPolicy, SetBuilder
from gpu_arch.resolve.resolver import Resolution, Terms, resolve
from gpu_arch.resolve.working_set import WorkingSet, pinned

# Where nothing fits, a resolver would go back through every release of an application, at a
# request or two each. A publisher's index is worth offering only for the latest.
_RELEASES_TRIED = 40
_RELEASES_TRIED_ON_PUBLISHER_INDEX = 3
#: The version in an extra like `cuda13`, `cuda12x` or `cu128`.
_CUDA_IN_EXTRA = re.compile(r"(?:(?<=cu)|(?<=cuda))1\d+")


class Planner:
    """Resolves requests for one listing. `policy` may be for another machine than `context`."""

    def __init__(
        self, context: Context, listing: Listing, offers: Offers, policy: BuildPolicy | None = None
    ) -> None:
        self.context = context
        self.listing = listing
        self.offers = offers
        self.policy = policy or BuildPolicy(context)
        self.candidates = Candidates(context, listing, offers, self.policy.installed)
        self._unfiltered: dict[object, Resolution | None] = {}
        #: The planner for the user's own Python, which says where each package belongs.
        self._original = self
        #: The pinned packages that would have to move, and whose releases could not be listed.
        self.undecided: set[str] = set()

    @property
    def is_original(self) -> bool:
        return self.listing is self._original.listing

    def with_interpreter(self, interpreter: Interpreter) -> Planner:
        listing = replace(self.listing, interpreter=interpreter)
        other = Planner(self.context, listing, self.offers, self.policy)
        other._original = self._original
        return other

    def with_overrides(self, overrides: Sequence[Requirement]) -> Planner:
        listing = replace(self.listing, overrides=[*self.listing.overrides, *overrides])
        other = Planner(self.context, listing, self.offers, self.policy)
        other.candidates = self.candidates.with_overrides(overrides)
        return other

    def with_policy(self, policy: BuildPolicy) -> Planner:
        """Return a planner for another machine, which reuses what was read from the indexes."""
        if policy.installed != self.policy.installed:
            return Planner(self.context, self.listing, self.offers, policy)
        other = copy(self)
        other.policy = policy
        return other

    def unfiltered(self, wanted: Sequence[Wanted], tag: str = "") -> Resolution | None:
        """Resolve as an installer would without us. Return None on a conflict."""
        key = (tag, *wanted)
        if key not in self._unfiltered:
            # Later resolves find most of their pages fetched.
            is_first = self.is_original and not self._unfiltered
            terms = Terms(tag, reads_ahead=is_first and self.offers.reads_ahead)
            result = resolve(wanted, self.listing, self.candidates, terms)
            self._unfiltered[key] = result if isinstance(result, Resolution) else None
        return self._unfiltered[key]

    def outline(self, wanted: Sequence[Wanted]) -> Resolution | None:
        """Return roughly what a request brings. For another Python, this spares a resolve."""
        return self._original.unfiltered(wanted) or self.unfiltered(wanted)

    def homes(self, wanted: Sequence[Wanted]) -> dict[str, frozenset[str]]:
        """Return the sources that an installer takes each package from, where it has a choice.

        If the request has no solution, each requested package counts by itself.
        """
        planner = self._original
        if plain := planner.unfiltered(wanted):
            releases = list(plain.releases.values())
        else:
            releases = []
            for asked in wanted:
                offered = planner.candidates.releases(asked.name, asked) or []
                allowed = [one for one in offered if allows(asked.requirement, one.version)]
                releases += (allowed or offered)[:1]
        homes = {}
        for release in releases:
            if sources := planner.candidates.sources_of(release):
                homes[release.name] = frozenset(sources)
        return homes

    def set_of(self, wanted: Sequence[Wanted], resolution: Resolution) -> ReleaseSet:
        """Turn a result of `unfiltered` into a set for the judge."""
        requested = {asked.name for asked in wanted}
        return SetBuilder(self.candidates, self.policy, requested).set_of(resolution)

    def working_set(
        self, request: Sequence[Wanted], tag: str = "", may_move: bool = True
    ) -> WorkingSet | None:
        """Find the nearest working set. `tag` picks a publisher's index; `may_move` frees pins."""
        wanted = list(request)
        if may_move:
            wanted = [_under_fitting_name(asked, self.policy) for asked in request]
        fit = self._solved_as(request, wanted, tag, may_move)
        for other in self._with_other_cuda_extras(wanted) if may_move and not fit else ():
            if fit := self._solved_as(request, other, tag, may_move):
                break
        return fit

    def _with_other_cuda_extras(self, wanted: Sequence[Wanted]) -> Iterator[list[Wanted]]:
        """Yield the request with each sibling of an extra like `cuda13`, the newest CUDA first."""
        for asked in wanted:
            for extra in filter(_CUDA_IN_EXTRA.search, map(normalize, asked.requirement.extras)):
                offered = self.candidates.releases(asked.name, asked) or []
                allowed = [one for one in offered if allows(asked.requirement, one.version)]
                provided = (
                    Member(self.candidates.package(allowed[0])).extras_provided if allowed else ()
                )
                for other in sorted(provided, reverse=True):
                    is_sibling = _CUDA_IN_EXTRA.sub("", other) == _CUDA_IN_EXTRA.sub("", extra)
                    if is_sibling and other != extra:
                        renamed = Requirement(str(asked.requirement))
                        renamed.extras = set(map(normalize, renamed.extras)) - {extra} | {other}
                        new = replace(asked, requirement=renamed)
                        yield [new if one is asked else one for one in wanted]

    def _solved_as(
        self, request: Sequence[Wanted], wanted: Sequence[Wanted], tag: str, may_move: bool
    ) -> WorkingSet | None:
        """Find the working set of `wanted`, and describe it as a change of `request`."""
        plan = _Plan(self, wanted, tag)
        pins = {asked.name for asked in wanted if may_move and asked.requirement.specifier}
        libraries = {name for name in pins if self.context.rules.is_support_library(PYPI, name)}
        solution = move_pins(plan, pins, libraries)
        if not solution:
            return None
        if undecided := clashing_pins(wanted, solution.resolution, self.listing) - libraries:
            self.undecided |= undecided
            return None
        pinner = Pinner(self.listing, self.policy, self.unfiltered, plan.changes_source)
        fit = pinner.describe(request, wanted, solution, tag)
        if not self.policy.adds_libraries:
            return fit
        return replace(fit, libraries=tuple(self._libraries(solution.settled.releases)))

    def _libraries(self, releases: ReleaseSet) -> Iterator[tuple[Requirement, str]]:
        """Yield what an installer with our hook would add, held to releases that fit."""
        whole = ReleaseSet(releases, System.of(self.listing.interpreter.platform))
        for flaw in flaws(whole, self.policy.context.machine, self.context.rules):
            is_added = action_for(flaw, Situation(steps=[Action.ADD])) is Action.ADD
            libraries = list(map(Requirement, flaw.plain_additions if is_added else ()))
            if all(map(self._is_offered, libraries)):
                for library in libraries:
                    yield self._held_to_fit(library), flaw.culprit.name

    def _is_offered(self, library: Requirement) -> bool:
        offer = self.offers.first_of(library.name, self.listing.indexes or [self.listing.options])
        return bool(offer.unread) or any(allows(library, one.version) for one in offer.wheels)

    def _held_to_fit(self, library: Requirement) -> Requirement:
        offered = self.candidates.releases(library.name, None) or ()
        allowed = [release for release in offered if allows(library, release.version)]
        fitting = next(filter(self.policy.admits, allowed), None)
        return pinned(library, fitting.version) if fitting and fitting != allowed[0] else library

    def wheels_of(self, fit: WorkingSet, request: Sequence[Wanted]) -> dict[str, Artifact | None]:
        """Return the file of each package that an installer takes for a set's requirements."""
        indexes = {wanted.name: wanted.indexes for wanted in request}
        edited = []
        for requirement in fit.requirements():
            name = normalize(requirement.name)
            edited.append(Wanted(requirement, indexes.get(name, self.listing.indexes)))
        resolution = self.unfiltered(edited, fit.index_tag)
        releases = resolution.releases if resolution else {}
        return {name: release.wheel for name, release in releases.items()}

    def release_meant(self, wanted: Wanted, request: Sequence[Wanted], tag: str = "") -> Version:
        """Return the release that a request's pins and ranges on one package would select."""
        specifier = SpecifierSet()
        for asked in request:
            if asked.name == wanted.name:
                specifier &= asked.requirement.specifier
        if pin := pinned_version(specifier):
            return release_of(pin)
        for release in self.candidates.releases(wanted.name, wanted, tag) or ():
            if specifier.contains(version_of(release.version), prereleases=True):
                return release_of(release.version)
        return max(release_of(part.version.rstrip(".*")) for part in specifier)


class _Plan:
    """Solves one request on one index, for `move_pins`."""

    def __init__(self, planner: Planner, wanted: Sequence[Wanted], tag: str) -> None:
        self._planner = planner
        self._wanted = wanted
        self._tag = tag
        self._policy = planner.policy
        self._rules = planner.context.rules
        self._plain = planner.outline(wanted)
        self._homes = planner.homes(wanted)
        self._taken_plainly = self._plain.releases if self._plain and planner.is_original else {}
        self._foreign_versions = cache(planner.candidates.foreign_versions)
        self._applications = self._leading_to_cuda()

    @cached_property
    def _members(self) -> SetBuilder:
        requested = {asked.name for asked in self._wanted}
        plain = self._planner.unfiltered(self._wanted)
        return SetBuilder(self._planner.candidates, self._policy, requested, plain, self._tag)

    def _leading_to_cuda(self) -> set[str]:
        """Name the packages without a rule that depend, or may depend, on one with a rule."""
        if not self._plain:
            names = {asked.name for asked in self._wanted}
        else:
            covered = [name for name in self._plain.releases if self._rules.covering(PYPI, name)]
            names = set().union(*Conflict.among(covered, self._plain.parents).suspects)
        return {name for name in names if not self._rules.covering(PYPI, name)}

    def changes_source(self, release: Release) -> bool:
        """Tell whether a release may be of another project than the one that the request means."""
        name = release.name
        if name not in self._homes or release == self._taken_plainly.get(name):
            return False
        return version_of(release.version) in self._foreign_versions(name, self._homes[name])

    def solve(self, freed: set[str], held: Mapping[str, str]) -> JudgedResolution | Conflict:
        wanted = []
        near = {}
        for asked in self._wanted:
            if asked.name in held:
                asked = Wanted(pinned(asked.requirement, held[asked.name]), asked.indexes)
            elif asked.name in freed:
                near[asked.name] = self._planner.release_meant(asked, self._wanted, self._tag)
                unpinned = Requirement(str(asked.requirement))
                unpinned.specifier = SpecifierSet()
                asked = replace(asked, requirement=unpinned, hashes=frozenset())
            wanted.append(asked)

        # Where every build fits, the installer's own resolution is the first.
        plain = self._plain if self._planner.is_original else None
        is_as_asked = not (freed or held or self._tag)
        if plain and is_as_asked and all(map(partial(self._admits, ()), plain.releases.values())):
            first: Resolution | Conflict = plain
        else:
            first = self._resolve(wanted, near, ())
        if isinstance(first, Conflict):
            return first
        first_set = self._members.set_of(first)
        resolutions = {first_set: first}

        def try_again(exclusions: Sequence[Exclusion]) -> ReleaseSet | None:
            result = self._resolve(wanted, near, exclusions)
            if isinstance(result, Conflict):
                return None
            releases = self._members.set_of(result)
            resolutions[releases] = result
            return releases

        settled = settle(first_set, try_again, self._policy.context.machine, self._rules)
        resolution = resolutions[settled.releases]
        if settled.refusal:
            names = [member.name for member in settled.refusal.involved]
            return Conflict.among(names, resolution.parents)
        return JudgedResolution(resolution, settled)

    def _resolve(
        self, wanted: Sequence[Wanted], near: Mapping[str, Version], exclusions: Sequence[Exclusion]
    ) -> Resolution | Conflict:
        freed = frozenset(near)
        terms = Terms(
            self._tag,
            near=near,
            turn_of=cache(partial(self._turn_of, freed)),
            admits=cache(partial(self._admits, exclusions)),
            most_releases=partial(self._most_releases, freed),
        )
        return resolve(wanted, self._planner.listing, self._planner.candidates, terms)

    def _turn_of(self, freed: frozenset[str], name: str) -> int:
        """Return a package's priority in the resolver. The lowest is chosen first.

        A framework comes before the applications, except on a publisher's index: that has every
        release, so the applications can stay at their newest. Packages unrelated to CUDA come last,
        or each conflict would undo all of them.
        """
        if self._rules.is_framework(name):
            return 0 if name in freed else 2
        if name in self._applications:
            return 1 if self._tag else 3
        return 3 if self._rules.covering(PYPI, name) else 4

    def _admits(self, exclusions: Sequence[Exclusion], release: Release) -> bool:
        if self.changes_source(release):
            return False
        if not self._policy.is_proxy(release, self._tag) and not self._policy.admits(release):
            return False
        # An application's sdist is never built, so it would only seem to bring no misfit.
        taken = self._plain.releases.get(release.name) if self._plain else None
        if taken and taken.wheel and not release.wheel and release.name in self._applications:
            return False
        for exclusion in exclusions:
            if exclusion.name != release.name:
                continue
            # The version alone may decide, which saves fetching the metadata.
            if exclusion.bars(release.identity):
                return False
            member = self._members.of(release)
            if exclusion.bars(member.package, member.assessment):
                return False
        return True

    def _most_releases(self, freed: frozenset[str], name: str) -> int | None:
        if self._rules.covering(PYPI, name):
            return None  # the catalog answers for these
        most = _RELEASES_TRIED
        if self._tag and name in self._applications and name not in freed:
            most = _RELEASES_TRIED_ON_PUBLISHER_INDEX

        # Releases that a plain installer backtracks past do not count against the limit.
        taken = self._plain.releases.get(name) if self._plain else None
        if not taken or any(asked.name == name for asked in self._wanted):
            return most
        releases = self._planner.candidates.releases(name, None, self._tag) or []
        versions = [release.version for release in releases]
        return most + versions.index(taken.version) if taken.version in versions else most

    def broken_pins(self, solution: JudgedResolution) -> set[str]:
        return broken_pins(self._wanted, solution.resolution, self._planner.listing)

    def nearer_releases(
        self, freed: set[str], solution: JudgedResolution
    ) -> Iterator[tuple[str, str]]:
        for asked in self._wanted:
            if asked.name not in freed or not self._rules.is_framework(asked.name):
                continue
            releases = self._planner.candidates.releases(asked.name, asked, self._tag) or []
            meant = self._planner.release_meant(asked, self._wanted, self._tag)
            for release in nearest_first(releases, meant):
                if release == solution.resolution.releases[asked.name]:
                    break
                if self._policy.admits(release):
                    yield release.name, release.version


def _under_fitting_name(wanted: Wanted, policy: BuildPolicy) -> Wanted:
    """Rename a requirement if nothing fits under its name, but a sibling package does fit."""
    for rule in policy.context.rules.covered():
        by_own_name = {name: name for name in rule.pypi}
        for requests in (dict(rule.requested_as), by_own_name):
            package = _package_asked_for(wanted, requests)
            if not package or policy.has_fit(package):
                continue
            for other, request in requests.items():
                if policy.has_fit(other):
                    return _renamed(wanted, requests[package], request, rule)
    return wanted


def _package_asked_for(wanted: Wanted, requests: dict[str, str]) -> str | None:
    """Return the key of `requests` whose requirement, like `jax[cuda12]`, the user wrote."""
    extras = set(map(normalize, wanted.requirement.extras))
    for package, text in requests.items():
        request = Requirement(text)
        if request.name == wanted.name and request.extras <= extras:
            return package
    return None


def _renamed(wanted: Wanted, old: str, new: str, rule: Rule) -> Wanted:
    renamed = Requirement(new)
    renamed.extras |= wanted.requirement.extras - Requirement(old).extras
    # A vendor numbers the releases under each of its names apart, so those lose their pin.
    if not rule.vendor_binaries:
        renamed.specifier = wanted.requirement.specifier
    return Wanted(renamed, wanted.indexes)
