"""Finds what to install instead of a request for wheels that does not work.

It tries the user's own index first, then a publisher's indexes, and then other GPUs, drivers and
Pythons. Refusals, `suggest`, `check`, `fix` and the doctor all use it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.version import Version

from gpu_arch.base.names import PYPI, normalize
from gpu_arch.catalog.rows import CatalogBuild
from gpu_arch.context import Context
from gpu_arch.evidence.ladder import has_fit
from gpu_arch.judge.flaw import Flaw
from gpu_arch.model import CudaVersion, Gpu, Machine
from gpu_arch.net.deadline import Deadline
from gpu_arch.net.index import IndexOptions
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import allows, release_of, specifier_on, version_of
from gpu_arch.projects.manifests.listing import Listing, Wanted
from gpu_arch.report.words import listed
from gpu_arch.resolve.offers import Offers
from gpu_arch.resolve.pins import frameworks_and_companions
from gpu_arch.resolve.planner import Planner
from gpu_arch.resolve.policy import BuildPolicy
from gpu_arch.resolve.working_set import WorkingSet, pinned

if TYPE_CHECKING:
    from gpu_arch.resolve.prebuilt import FrameworkBuild, InstalledFramework, Prebuilt

_PYTHON_MINORS = range(8, 16)
_ALTERNATIVES = 2


class Advice:
    """The alternatives to one request. Each is computed only when it is asked for.

    The search on the user's own index has no time limit. All other searches share one deadline.
    """

    def __init__(
        self, planner: Planner, request: Sequence[Wanted], is_index_named: bool = False
    ) -> None:
        """`is_index_named` says that the user's own files name one of a publisher's indexes."""
        self._planner = planner
        self.request = request
        self._context = planner.policy.context
        self._timer = planner.offers.timer
        self.machine = self._context.machine
        # Whoever pins a build like 2.8.0+cu126 has chosen its index already.
        self._pins_build = any("+" in str(asked.requirement.specifier) for asked in request)
        is_chosen = is_index_named or self._pins_build
        self._may_offer_index = is_chosen or self._context.settings.offers_publisher_index

    @classmethod
    def offline(cls, context: Context, listing: Listing, request: Sequence[Wanted]) -> Advice:
        """Make advice from the catalog alone, without the network."""
        context = replace(context, opener=None, download=None, say=lambda _: None)
        return cls(Planner(context, listing, Offers(context, offline=True)), request)

    @cached_property
    def _nearest(self) -> WorkingSet | None:
        return self._planner.working_set(self.request)

    @property
    def ordinary(self) -> WorkingSet | None:
        """Return the working set from the user's own index, if it is worth installing."""
        return self._nearest if _is_worth_running(self._nearest) else None

    @property
    def incurable(self) -> list[Flaw]:
        """Return the failures that no choice of releases avoids."""
        return self._nearest.failures if self._nearest else []

    @cached_property
    def elsewhere(self) -> list[WorkingSet]:
        """Return the sets from a publisher's indexes that beat `ordinary`, the best first."""
        if self.incurable and not self.ordinary:
            return []
        if self.ordinary and not self.ordinary.moved:
            return self._better_than(self.ordinary)
        return self._keeping_pins() or self._nearer_to_pins()

    def _better_than(self, ordinary: WorkingSet) -> list[WorkingSet]:
        version = self._framework_version(ordinary)
        if not version:
            return []
        if not self._context.settings.publisher_index:
            return self.newer_elsewhere(version, _ALTERNATIVES)
        if not (ordinary.changes or ordinary.additions or ordinary.flaws or ordinary.held_back):
            return []  # a plain installer's choice fits
        fits = [fit for fit in self._keeping_pins() if fit.release >= release_of(version)]
        return [fit for fit in fits if not self._has_older_application(fit)]

    def _keeping_pins(self) -> list[WorkingSet]:
        return self._on_indexes(self._tags_by_age(), may_move=False, count=1)

    def _nearer_to_pins(self) -> list[WorkingSet]:
        meant = self._release_meant()
        rows = sorted(self._fitting_rows, key=lambda row: _distance(row.version, meant))
        fits = self._on_indexes([row.index for row in rows], may_move=True, count=1)
        if not fits or not self.ordinary:
            return fits
        here = self._framework_version(self.ordinary) or "0"
        if _distance(str(fits[0].release), meant) < _distance(here, meant):
            return fits
        return []

    @property
    def best(self) -> WorkingSet | None:
        """Return the set to advise. Another index wins only to keep pins, or by a setting."""
        ordinary = self.ordinary
        is_asked_for = bool(self._context.settings.publisher_index)
        if ordinary and not ordinary.moved and not is_asked_for:
            return ordinary
        if self.elsewhere and (is_asked_for or not ordinary or not self.elsewhere[0].moved):
            return self.elsewhere[0]
        return ordinary

    def fits(self) -> list[WorkingSet]:
        """Return the set from the user's own index, and another index's if that is nearer."""
        if self._context.settings.publisher_index:
            return [self.best] if self.best else []
        fits = [fit for fit in (self.ordinary, *self.elsewhere[:1]) if fit]
        if self._pins_build:
            fits.sort(key=lambda fit: bool(fit.moved))
        return fits

    def newer_elsewhere(self, version: str, count: int = 1) -> list[WorkingSet]:
        """Return sets from a publisher's indexes whose framework is later than `version`."""
        fits = self._on_indexes(self._tags_by_age(version), may_move=False, count=count)
        # A later release is not worth a flaw that the earlier one was taken to avoid.
        fits = [fit for fit in fits if fit.release > release_of(version) and not fit.unmet]
        return [fit for fit in fits if not self._has_older_application(fit)]

    def _has_older_application(self, fit: WorkingSet) -> bool:
        """Tell whether a set has an older requested package than the user's own index gives."""
        for name, version in fit.applications.items():
            at_home = self.ordinary.applications.get(name) if self.ordinary else None
            if at_home and release_of(version) < release_of(at_home):
                return True
        return False

    @property
    def doubt(self) -> str:
        """Return why it is not known whether any set fits, if that is so."""
        if self.ordinary or not self._planner.undecided:
            return ""
        names = listed(sorted(self._planner.undecided))
        return f"Cannot tell what fits: {names} must move too, and no index was read for that."

    def publisher_index_tags(self) -> Iterator[str]:
        """Yield the indexes that have a set for the unchanged request, the best first."""
        for tag in dict.fromkeys(self._tags_by_age()):
            if self._on_indexes([tag], may_move=False, count=1):
                yield tag

    def with_prebuilt(self, fit: WorkingSet, installed: InstalledFramework = None) -> WorkingSet:
        """Put prebuilt wheels in place of a set's sdists. An `installed` framework stays."""
        planner, context, listing = self._planner, self._context, self._planner.listing
        names = context.rules.prebuilt_names.intersection(fit.unfollowed) - fit.unlisted
        names -= {one.name for one in listing.entries if not isinstance(one.what, Wanted)}
        indexes = {asked.name: asked.indexes for asked in self.request if asked.indexes}
        is_held = listing.options.no_index or any(asked.hashes for asked in self.request)
        if not (names and context.settings.prebuilt_index and context.opener) or is_held:
            return fit
        from gpu_arch.resolve.prebuilt import PrebuiltSearch

        def files(name: str) -> list[Artifact]:
            places = indexes.get(name) or listing.indexes or [listing.options]
            return planner.offers.files_of(name, places)

        def beside(framework: FrameworkBuild) -> WorkingSet | None:
            name, version = framework.package.name, framework.package.version
            if framework.is_installed or fit.version_of(name) == version:
                return fit
            if fit.moved and name not in fit.moved:
                return None
            places = indexes.get(name, listing.indexes)
            return self._holding(fit, name, version, framework.tag, places)

        demands = [*(fit.requirements() if fit.moved else fit.request), *listing.constraints]
        plain = planner.outline(self.request)
        for need in chain.from_iterable(plain.needs.values()) if plain else ():
            if need.name in names:
                demands.append(Requirement(f"{need.name}{need.specifier}"))
        search = PrebuiltSearch(context, context.opener, listing.interpreter, files)

        def choose(limits: Sequence[Requirement]) -> Prebuilt | None:
            return search.choose(
                [name for name in names if indexes.get(name, listing.indexes) == listing.indexes],
                lambda name: specifier_on(name, limits),
                installed,
                works=lambda choice: bool(beside(choice.framework)),
            )

        found = choose(demands)
        if not found and search.framework in fit.moved:
            # A pin that must move anyway may move further, to a release that has the wheels.
            found = choose([one for one in demands if normalize(one.name) != search.framework])
        if not found:
            return fit
        other = beside(found.framework) or fit
        unfollowed = tuple(name for name in other.unfollowed if name not in found.wheels)
        return replace(
            other,
            prebuilt=found,
            unfollowed=unfollowed,
            dependents=tuple(name for name in other.dependents if name not in found.wheels),
        )

    def _holding(
        self, fit: WorkingSet, name: str, version: str, tag: str, indexes: tuple[IndexOptions, ...]
    ) -> WorkingSet | None:
        """Return the set with another release of the framework, if it holds nothing else back."""
        pin = pinned(Requirement(name), version)
        kept = [asked for asked in self.request if asked.name != name or name not in fit.moved]
        other = self._planner.working_set([*kept, Wanted(pin, indexes)], tag, bool(fit.moved))
        if not other or other.failures or self._has_older_application(other):
            return None
        if not other.moved <= fit.moved - {name}:
            return None
        changes = {key: new for key, new in other.changes.items() if key != name}
        for asked in self.request:
            if asked.name == name:
                changes[name] = pinned(asked.requirement, version)
        additions = other.additions if name in changes else (pin, *other.additions)
        return replace(
            other, request=fit.request, changes=changes, additions=additions, moved=fit.moved
        )

    def for_each_gpu(self) -> Iterator[tuple[Gpu, WorkingSet]]:
        if len(self.machine.distinct) < 2:
            return
        for gpu in self.machine.distinct:
            if fit := self._best_for(replace(self.machine, gpus=(gpu,))):
                yield gpu, fit

    def with_newer_driver(self) -> WorkingSet | None:
        """Return the set for the oldest driver that helps, and moves no more pins than any."""
        driver = self.machine.driver
        newest = self._best_for(replace(self.machine, driver=None)) if driver else None
        if not driver or not newest:
            return None
        cuda = max((package.cuda or 0 for package in newest.packages), default=0)
        for major in range(driver.major + 1, cuda):
            fit = self._best_for(replace(self.machine, driver=CudaVersion(major, 0)))
            if fit and fit.moved <= newest.moved and not fit.flaws:
                return fit
        return newest

    def with_framework_overridden(self, brought: Mapping[str, str]) -> WorkingSet | None:
        """Find the framework and companions that fit, whatever the applications require of them.

        `brought` has the versions that an installer has met, which the plan may not find.
        """
        plain = self._timer.by(self._deadline, partial(self._planner.outline, self.request))
        versions = dict(brought)
        for name, release in plain.releases.items() if plain else ():
            versions.setdefault(name, release.version)
        names = frameworks_and_companions(versions, self._context.rules)
        if not names or all(asked.name in names for asked in self.request):
            return None
        pins = [Wanted(pinned(Requirement(name), versions[name])) for name in names]
        fit = self._timer.by(self._deadline, partial(self._planner.working_set, pins))
        if not fit or not fit.moved or fit.flaws:
            return None
        # The request must then work as it stands.
        overridden = self._planner.with_overrides(fit.requirements())
        # A misfit in the installer's own choice would need one more pin, so the search can stop.
        taken = self._timer.by(self._deadline, partial(overridden.unfiltered, self.request))
        if not taken or not all(map(overridden.policy.admits, taken.releases.values())):
            return None
        whole = self._alternative(overridden, "", may_move=False)
        is_enough = whole and not (whole.failures or whole.changes or whole.additions)
        return fit if is_enough else None

    def with_other_python(self) -> tuple[str, WorkingSet] | None:
        if self.incurable:
            return None
        current = self._planner.listing.interpreter
        minors = [minor for minor in _PYTHON_MINORS if minor != current.python[1]]
        minors.sort(key=lambda minor: abs(minor - current.python[1]))
        for minor in minors:
            planner = self._planner.with_interpreter(replace(current, python=(3, minor)))
            if fit := self._best_of(planner):
                return f"3.{minor}", fit
        return None

    def on_cpu(self) -> WorkingSet | None:
        other = self._planner.with_policy(BuildPolicy(self._context, on_cpu=True))
        for tag in ("", "cpu") if self._may_offer_index else ("",):
            found = self._alternative(other, tag, may_move=False)
            if found and self._framework_version(found) and not found.failures:
                return found
        return None

    @cached_property
    def _deadline(self) -> Deadline:
        return self._timer.deadline()

    def _alternative(self, planner: Planner, tag: str, may_move: bool) -> WorkingSet | None:
        search = partial(planner.working_set, self.request, tag, may_move)
        return self._timer.by(self._deadline, search)

    def _best_of(self, planner: Planner) -> WorkingSet | None:
        return self._timer.by(self._deadline, lambda: Advice(planner, self.request).best)

    def _best_for(self, machine: Machine) -> WorkingSet | None:
        policy = BuildPolicy(
            self._context.for_machine(machine), measured=self._planner.policy.measured
        )
        return self._best_of(self._planner.with_policy(policy))

    def _framework_version(self, fit: WorkingSet) -> str | None:
        """Return the version of the set's package whose publisher has its own indexes."""
        for package in fit.packages:
            rule = self._context.rules.covering(PYPI, package.name)
            if rule and rule.indexes:
                return package.version
        return None

    def _on_indexes(self, tags: Sequence[str], may_move: bool, count: int) -> list[WorkingSet]:
        """Return the best `count` sets: fewest unmet preferences, then fewest held back."""
        if not self._may_offer_index:
            return []
        # A request that does not resolve may be for a build that only a publisher has.
        plain = self._timer.by(self._deadline, partial(self._planner.outline, self.request))
        if plain and not any(map(self._context.rules.publisher_of, plain.releases)):
            return []
        fits = []
        unbeatable = 0
        for tag in dict.fromkeys(tags):
            fit = self._alternative(self._planner, tag, may_move)
            if fit and not fit.index_url:
                break  # the request leads to no project that has such indexes
            if fit and _is_worth_running(fit):
                fits.append(fit)
                if not fit.unmet and (may_move or not fit.held_back):
                    unbeatable += 1
            if unbeatable == count:
                break
        fits.sort(key=lambda fit: (len(fit.unmet), len(fit.held_back)))
        return fits[:count]

    @cached_property
    def _fitting_rows(self) -> list[CatalogBuild]:
        """Return the builds on publishers' indexes that run on every GPU, the newest first."""
        rules = self._context.rules
        names = [name for rule in rules.covered() if rule.indexes for name in rule.pypi]
        rows = []
        for row in self._context.catalog.builds(PYPI, *names):
            is_offered = row.index and row.installs_on(self._planner.listing.interpreter)
            if is_offered and has_fit([row], self.machine, rules):
                rows.append(row)
        return sorted(rows, key=lambda row: version_of(row.version), reverse=True)

    def _tags_by_age(self, above: str = "0") -> list[str]:
        """Return the indexes with an allowed build that runs, the newest build first."""
        requirements = [asked.requirement for asked in self.request]
        requirements += self._planner.listing.constraints
        tags = []
        for row in self._fitting_rows:
            own = [one for one in requirements if normalize(one.name) == row.name]
            is_allowed = all(allows(requirement, row.version) for requirement in own)
            if is_allowed and release_of(row.version) > release_of(above):
                tags.append(row.index)
        return tags

    def _release_meant(self) -> Version | None:
        """Return the framework release that the request pins or limits, if any."""
        frameworks = {row.name for row in self._fitting_rows}
        for asked in self.request:
            if asked.name in frameworks and asked.requirement.specifier:
                return self._planner.release_meant(asked, self.request)
        return None


def _is_worth_running(fit: WorkingSet | None) -> bool:
    """Tell whether to offer a set. One with a failure is offered only if it changes something."""
    if not fit:
        return False
    return not fit.failures or bool(fit.changes or fit.additions or fit.libraries)


def _distance(version: str, meant: Version | None) -> tuple[int, ...]:
    """Return a sort key for the distance from the release meant. Later releases sort first."""
    release = release_of(version)
    if meant and release >= meant:
        return 0, *release.release
    return 1, *(-number for number in release.release)
