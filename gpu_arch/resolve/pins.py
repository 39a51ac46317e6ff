"""Finds the fewest pins that make an installer without our hook take a chosen solution."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import chain
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpu_arch.base.names import CONDA, PYPI, normalize, required_name
from gpu_arch.base.settings import AUTO
from gpu_arch.catalog.rules import Rules
from gpu_arch.context import Context
from gpu_arch.judge.search import Settled
from gpu_arch.model import Evidence, Outcome
from gpu_arch.packages.interpreter import allows, version_of
from gpu_arch.packages.platforms import ANY_PLATFORM
from gpu_arch.projects.manifests.listing import Listing, Wanted
from gpu_arch.resolve.candidates import Release
from gpu_arch.resolve.pin_search import fewest_pins
from gpu_arch.resolve.policy import BuildPolicy
from gpu_arch.resolve.resolver import Resolution
from gpu_arch.resolve.working_set import CudaPackage, WorkingSet, pinned

#: What an installer would take for some requirements, from the index with some tag.
Unfiltered = Callable[[Sequence[Wanted], str], Resolution | None]


class JudgedResolution(NamedTuple):
    """A resolution, with the flaws and exclusions that the judge found for it."""

    resolution: Resolution
    settled: Settled


def broken_pins(wanted: Sequence[Wanted], result: Resolution, listing: Listing) -> set[str]:
    broken = set()
    for asked in wanted:
        version = result.releases[asked.name].version
        if version and not allows(asked.requirement, version):
            broken.add(asked.name)
    return broken - {normalize(override.name) for override in listing.overrides}


def clashing_pins(wanted: Sequence[Wanted], result: Resolution, listing: Listing) -> set[str]:
    """Return the pins that a resolution rules out, with no known release to put in their place."""
    clashing = set()
    for asked in wanted:
        if result.releases[asked.name].version:
            continue
        specifier = asked.requirement.specifier
        for need in chain.from_iterable(result.needs.values()):
            if need.name == asked.name:
                specifier &= need.specifier
        if specifier.is_unsatisfiable():
            clashing.add(asked.name)
    return clashing - {normalize(override.name) for override in listing.overrides}


def frameworks_and_companions(names: Collection[str], rules: Rules) -> list[str]:
    return [*filter(rules.is_framework, names), *filter(rules.framework_of, names)]


class Pinner:
    """Describes a solution as the changes that the user must make to a request."""

    def __init__(
        self,
        listing: Listing,
        policy: BuildPolicy,
        unfiltered: Unfiltered,
        changes_source: Callable[[Release], bool],
    ) -> None:
        self._changes_source = changes_source
        self._listing = listing
        self._policy = policy
        self._context = policy.context
        self._rules = policy.context.rules
        self._unfiltered = unfiltered

    def describe(
        self,
        request: Sequence[Wanted],
        wanted: Sequence[Wanted],
        solution: JudgedResolution,
        tag: str,
    ) -> WorkingSet:
        """Describe a solution. `wanted` is `request` with packages renamed to ones that fit."""
        result = solution.resolution

        # Change the requirements that cannot stay as they are written.
        rewrite = _Rewrite(request)
        broken = broken_pins(wanted, result, self._listing)
        for asked, renamed in zip(request, wanted, strict=True):
            if renamed.name in broken:
                version = result.releases[renamed.name].version
                rewrite.changes[asked.name] = pinned(renamed.requirement, version)
            elif renamed is not asked:
                rewrite.changes[asked.name] = renamed.requirement
        moved = frozenset(rewrite.changes)
        stale = self._stale_libraries(request, result) if moved else []
        for name in (*stale, *sorted(clashing_pins(wanted, result, self._listing))):
            rewrite.limited.add(name)
            rewrite.changes[name] = None

        # Add pins. Only a pin tells a publisher's build from the ordinary one.
        packages = self._cuda_packages(wanted, result, tag)
        packages = [package for package in packages if package.name not in stale]
        names = [package.name for package in packages]
        from_index = frameworks_and_companions(names, self._rules) if tag else []
        for name in from_index:
            rewrite.pin(name, result.releases[name].version)
        rewrite = self._with_the_rest_pinned(rewrite, solution, tag)

        rule = self._rules.covering(PYPI, from_index[0]) if from_index else None
        unfollowed = []
        for name in sorted(result.unfollowed):
            if not self._rules.is_support_library(PYPI, name):
                unfollowed.append(name)
        applications = {}
        for asked in wanted:
            if not frameworks_and_companions([asked.name], self._rules):
                applications[asked.name] = result.releases[asked.name].version
        held_back = set()
        for member in solution.settled.releases:
            if member.is_requested and member.displaced and not self._rules.covering(*member.key):
                held_back.add(member.name)
        return WorkingSet(
            packages=tuple(packages),
            request=tuple(asked.requirement for asked in request),
            changes=rewrite.changes,
            additions=tuple(rewrite.additions),
            moved=moved,
            unfollowed=tuple(unfollowed),
            unlisted=frozenset(name for name in unfollowed if not result.releases[name].sdist),
            applications=applications,
            index_url=self._context.publisher_index_url(rule, tag) if rule else "",
            from_index=tuple(from_index),
            index_setting=self._context.settings.publisher_index or AUTO,
            flaws=solution.settled.flaws,
            held_back=frozenset(held_back),
            dependents=_compiled_dependents(result, self._unfiltered(request, ""), self._context),
        )

    def _stale_libraries(self, request: Sequence[Wanted], result: Resolution) -> list[str]:
        """Name the pinned libraries that only the replaced framework needed. They now clash."""
        frameworks = [asked for asked in request if self._rules.is_framework(asked.name)]
        before = self._unfiltered(frameworks, "")
        still_needed = result.parents
        stale = []
        for asked in request:
            if not before or asked.name not in before.releases or asked.name in still_needed:
                continue
            if self._rules.is_support_library(PYPI, asked.name):
                stale.append(asked.name)
        return stale

    def _cuda_packages(
        self, wanted: Sequence[Wanted], result: Resolution, tag: str
    ) -> list[CudaPackage]:
        names = [asked.name for asked in wanted] + sorted(result.releases, key=self._rank)
        packages = []
        for name in dict.fromkeys(names):
            release = result.releases[name]
            if self._policy.is_proxy(release, tag):
                packages.append(CudaPackage(name, release.version, Outcome.RUNS, Evidence.DECLARED))
                continue
            is_covered = self._rules.covering(PYPI, name)
            if not is_covered and not self._context.catalog.builds(PYPI, name):
                continue
            contents = self._policy.contents(release)
            if not contents or not (is_covered or contents.kernels.groups):
                continue
            verdict = contents.verdict(self._context.machine)
            # To a user who is choosing a release, its twins are one and the same build.
            is_twin = verdict.evidence is Evidence.SIBLING
            evidence = Evidence.MEASURED if is_twin else verdict.evidence
            cuda = contents.kernels.cuda
            packages.append(CudaPackage(name, release.version, verdict.outcome, evidence, cuda))
        return packages

    def _rank(self, name: str) -> tuple[bool, bool, bool, str]:
        """Return a sort key: frameworks, other CUDA packages, the rest, then support libraries."""
        rules = self._rules
        is_other = not rules.covering(PYPI, name)
        return not rules.is_framework(name), rules.is_support_library(PYPI, name), is_other, name

    def _with_the_rest_pinned(
        self, rewrite: _Rewrite, solution: JudgedResolution, tag: str
    ) -> _Rewrite:
        """Add the pins without which an installer would come to another set."""
        chosen = solution.resolution.releases
        ranges = {}
        for exclusion in solution.settled.exclusions:
            ranges[exclusion.name] = exclusion.move.within
        matters = {*ranges, *(asked.name for asked in rewrite.request)}
        matters.update(name for name in chosen if self._rules.covering(PYPI, name))

        def with_pins(names: list[str]) -> _Rewrite:
            longer = rewrite.copy()
            for name in names:
                # A bound leaves the user freer than a pin. A CUDA build needs its pin.
                if ranges.get(name) and not self._rules.covering(PYPI, name):
                    longer.bound(name, SpecifierSet(ranges[name]))
                else:
                    longer.pin(name, chosen[name].version)
            return longer

        def differing(names: list[str]) -> set[str]:
            plain = self._unfiltered(with_pins(names).wanted(), tag)
            if not plain:
                return matters
            found = matters - plain.releases.keys()
            for name in chosen.keys() & plain.releases.keys():
                taken = plain.releases[name]
                # Without a pin of its own, a package could backtrack to a stranger's release.
                counts = name in matters or self._changes_source(taken)
                if counts and version_of(taken.version) != version_of(chosen[name].version):
                    found.add(name)
            return found

        open_names = [name for name in chosen.keys() - rewrite.limited if chosen[name].version]
        return with_pins(fewest_pins(sorted(open_names, key=self._rank), differing))


class _Rewrite:
    """A request, and what has been changed in it and added to it so far."""

    def __init__(self, request: Sequence[Wanted]) -> None:
        self.request = request
        #: By the name in the request. None drops a requirement.
        self.changes: dict[str, Requirement | None] = {}
        self.additions: list[Requirement] = []
        self.limited: set[str] = set()

    def copy(self) -> _Rewrite:
        other = _Rewrite(self.request)
        other.changes, other.additions = dict(self.changes), list(self.additions)
        return other

    def pin(self, name: str, version: str) -> None:
        written_as, requirement = self._requirement_on(name)
        self._set(written_as, pinned(requirement, version))

    def bound(self, name: str, within: SpecifierSet) -> None:
        written_as, requirement = self._requirement_on(name)
        bounded = Requirement(str(requirement))
        bounded.specifier &= within
        self._set(written_as, bounded)

    def wanted(self) -> list[Wanted]:
        wanted = []
        for asked in self.request:
            if asked.name not in self.changes:
                wanted.append(asked)
            elif changed := self.changes[asked.name]:
                wanted.append(Wanted(changed, asked.indexes))
        return [*wanted, *map(Wanted, self.additions)]

    def _requirement_on(self, name: str) -> tuple[str | None, Requirement]:
        """Return the name under which the request has a package, if any, and its requirement."""
        for asked in self.request:
            current = self.changes.get(asked.name, asked.requirement)
            if current and normalize(current.name) == name:
                return asked.name, current
        return None, Requirement(name)

    def _set(self, written_as: str | None, requirement: Requirement) -> None:
        self.limited.add(normalize(requirement.name))
        if written_as:
            self.changes[written_as] = requirement
        else:
            self.additions.append(requirement)


def _compiled_dependents(
    result: Resolution, plain: Resolution | None, context: Context
) -> tuple[str, ...]:
    """Name the compiled packages that may break, since their framework differs from `plain`'s."""
    dependents = set()
    for framework in result.releases.values():
        before = plain.releases.get(framework.name) if plain else None
        is_kept = before is not None and before.version == framework.version
        if is_kept or not context.rules.is_framework(framework.name):
            continue
        for release in result.releases.values():
            if release != framework and _may_break(release, framework.name, result, context):
                dependents.add(release.name)
    return tuple(sorted(dependents))


def _may_break(release: Release, framework: str, result: Resolution, context: Context) -> bool:
    if context.rules.framework_of(release.name):
        return False  # its rule has matched it with the framework
    if any(need.name == release.name for need in result.needs[framework, frozenset()]):
        return False  # the framework has chosen it, as torch does triton
    if not release.wheel:
        return _is_extension_on_conda(release.name, framework, context)
    if release.wheel.platform == ANY_PLATFORM:
        return False
    needs = [need for need in result.needs[release.name, frozenset()] if need.name == framework]
    return bool(needs) and not any(need.is_pinned for need in needs)


def _is_extension_on_conda(name: str, framework: str, context: Context) -> bool:
    """Tell whether conda's build of a package needs the framework. Its sdist does not say."""
    rule = context.rules.covering(PYPI, framework)
    framework_names = rule.conda if rule else ()
    for build in context.catalog.builds(CONDA, name):
        if any(required_name(text) in framework_names for text in build.requires):
            return True
    return False
