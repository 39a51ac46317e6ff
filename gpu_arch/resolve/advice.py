"""What to run instead. Every refusal, `suggest`, `check`, `fix` and the doctor ask here."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from packaging.requirements import Requirement
from packaging.version import Version

from gpu_arch.base.names import PYPI
from gpu_arch.catalog.rows import CatalogBuild
from gpu_arch.context import Context
from gpu_arch.judge.flaw import Flaw
from gpu_arch.model import Gpu, Machine
from gpu_arch.net.deadline import Deadline
from gpu_arch.packages.interpreter import Interpreter, release_of
from gpu_arch.projects.manifests.listing import Listing, Wanted
from gpu_arch.report.words import listed
from gpu_arch.resolve.fit import Fit
from gpu_arch.resolve.offers import Offers
from gpu_arch.resolve.planner import Planner
from gpu_arch.resolve.publisher_index import allowed_rows, fitting_rows
from gpu_arch.resolve.working_set import WorkingSet, pinned

_PYTHON_MINORS = range(8, 16)
_CPU_TAG = "cpu"
_ALTERNATIVES = 2


class Advice:
    """For one request. Each way out is worked out only when it is asked for.

    The set from the user's own index takes as long as it needs. All others share one deadline.
    """

    def __init__(
        self, planner: Planner, request: Sequence[Wanted], is_index_named: bool = False
    ) -> None:
        """`is_index_named` says that the user's own files name one of a publisher's indexes."""
        self._planner = planner
        self.request = request
        self._context = planner.fit.context
        self._timer = planner.offers.timer
        self.machine = self._context.machine
        # Whoever pins a build like 2.8.0+cu126 has chosen its index already.
        self._pins_build = any("+" in str(asked.requirement.specifier) for asked in request)
        is_chosen = is_index_named or self._pins_build
        self._may_offer_index = is_chosen or self._context.settings.offers_publisher_index

    @classmethod
    def offline(cls, context: Context, listing: Listing, request: Sequence[Wanted]) -> Advice:
        """From the catalog alone."""
        context = replace(context, opener=None, download=None, say=lambda _: None)
        return cls(Planner(context, listing, Offers(context, offline=True)), request)

    # The sets.

    @cached_property
    def _nearest(self) -> WorkingSet | None:
        return self._planner.working_set(self.request)

    @property
    def ordinary(self) -> WorkingSet | None:
        """From the user's own index."""
        return self._nearest if _is_worth_running(self._nearest) else None

    @property
    def incurable(self) -> list[Flaw]:
        """What fails whichever releases are taken."""
        return self._nearest.failures if self._nearest else []

    @cached_property
    def elsewhere(self) -> list[WorkingSet]:
        """From a publisher's indexes, the best first, where that beats the user's own index."""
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
        """Unless the user has asked for other indexes, one is taken only to keep the pins."""
        ordinary = self.ordinary
        is_asked_for = bool(self._context.settings.publisher_index)
        if ordinary and not ordinary.moved and not is_asked_for:
            return ordinary
        if self.elsewhere and (is_asked_for or not ordinary or not self.elsewhere[0].moved):
            return self.elsewhere[0]
        return ordinary

    def fits(self) -> list[WorkingSet]:
        """The user's own index's, and another's if that is nearer to what was asked for."""
        if self._context.settings.publisher_index:
            return [self.best] if self.best else []
        fits = [fit for fit in (self.ordinary, *self.elsewhere[:1]) if fit]
        if self._pins_build:
            fits.sort(key=lambda fit: bool(fit.moved))
        return fits

    def newer_elsewhere(self, version: str, count: int = 1) -> list[WorkingSet]:
        """Sets on a publisher's indexes that have a later release of its framework."""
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
        """The indexes that have a set for the request as it stands, the best first."""
        for tag in list(dict.fromkeys(self._tags_by_age())):
            if self._on_indexes([tag], may_move=False, count=1):
                yield tag

    # What would fit elsewhere, where nothing does here.

    def for_each_gpu(self) -> Iterator[tuple[Gpu, WorkingSet]]:
        if len(self.machine.distinct) < 2:
            return
        for gpu in self.machine.distinct:
            if fit := self._best_for(replace(self.machine, gpus=(gpu,))):
                yield gpu, fit

    def with_newer_driver(self) -> WorkingSet | None:
        return self._best_for(replace(self.machine, driver=None)) if self.machine.driver else None

    def with_framework_overridden(self, brought: Mapping[str, str]) -> WorkingSet | None:
        """Find the framework and companions that fit, whatever the applications require of them.

        `brought` has the versions that an installer has met, which the plan may not find.
        """
        rules = self._context.rules
        plain = self._timer.by(self._deadline, partial(self._planner.outline, self.request))
        versions = dict(brought)
        for name, release in plain.releases.items() if plain else ():
            versions.setdefault(name, release.version)
        names = [*filter(rules.is_framework, versions), *filter(rules.framework_of, versions)]
        if not names or all(asked.name in names for asked in self.request):
            return None
        pins = [Wanted(pinned(Requirement(name), versions[name])) for name in names]
        fit = self._timer.by(self._deadline, partial(self._planner.working_set, pins))
        if not fit or not fit.moved or fit.flaws:
            return None
        # The request must then work as it stands.
        planner = self._planner
        listing = replace(
            planner.listing, overrides=[*planner.listing.overrides, *fit.requirements()]
        )
        overridden = Planner(planner.context, listing, planner.offers, planner.fit)
        whole = self._alternative(overridden, "", may_move=False)
        is_enough = whole and not (whole.failures or whole.changes or whole.additions)
        return fit if is_enough else None

    def with_other_python(self) -> tuple[str, WorkingSet] | None:
        if self.incurable:
            return None
        planner = self._planner
        for interpreter in _other_pythons_nearest_first(planner.listing.interpreter):
            if fit := self._best_of(planner.with_interpreter(interpreter)):
                return "{}.{}".format(*interpreter.python), fit
        return None

    def on_cpu(self) -> WorkingSet | None:
        other = self._planner.with_fit(Fit(self._context, on_cpu=True))
        for tag in ("", _CPU_TAG) if self._may_offer_index else ("",):
            found = self._alternative(other, tag, may_move=False)
            if found and self._framework_version(found) and not found.failures:
                return found
        return None

    # The parts.

    @cached_property
    def _deadline(self) -> Deadline:
        return self._timer.deadline()

    def _alternative(self, planner: Planner, tag: str, may_move: bool) -> WorkingSet | None:
        search = partial(planner.working_set, self.request, tag, may_move)
        return self._timer.by(self._deadline, search)

    def _best_of(self, planner: Planner) -> WorkingSet | None:
        return self._timer.by(self._deadline, lambda: Advice(planner, self.request).best)

    def _best_for(self, machine: Machine) -> WorkingSet | None:
        fit = Fit(self._context.for_machine(machine), measured=self._planner.fit.measured)
        return self._best_of(self._planner.with_fit(fit))

    def _framework_version(self, fit: WorkingSet) -> str | None:
        """Of the package whose publisher has indexes of its own."""
        for package in fit.packages:
            rule = self._context.rules.covering(PYPI, package.name)
            if rule and rule.indexes:
                return package.version
        return None

    def _on_indexes(self, tags: Sequence[str], may_move: bool, count: int) -> list[WorkingSet]:
        """The first that have a set. Better is one that meets every preference, and then one that
        keeps the rest of the request newest.
        """
        if not self._may_offer_index or not self._may_use_other_indexes():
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

    def _may_use_other_indexes(self) -> bool:
        """A request that an installer cannot resolve may be for a build that only they have."""
        plain = self._timer.by(self._deadline, partial(self._planner.outline, self.request))
        return not plain or any(map(self._context.rules.publisher_of, plain.releases))

    @cached_property
    def _fitting_rows(self) -> list[CatalogBuild]:
        return fitting_rows(self._context, self._planner.listing.interpreter)

    def _tags_by_age(self, above: str = "0") -> list[str]:
        """The indexes that have a fit which the request allows, that with the newest first."""
        requirements = [asked.requirement for asked in self.request]
        rows = allowed_rows(self._fitting_rows, [*requirements, *self._planner.listing.constraints])
        return [row.index for row in rows if release_of(row.version) > release_of(above)]

    def _release_meant(self) -> Version | None:
        """The release of a framework that the request limits it to, if it does."""
        frameworks = {row.name for row in self._fitting_rows}
        for asked in self.request:
            if asked.name in frameworks and asked.requirement.specifier:
                return self._planner.release_meant(asked, self.request)
        return None


def _is_worth_running(fit: WorkingSet | None) -> bool:
    """A set in which something fails is offered only for the sake of the rest, which it mends."""
    if not fit:
        return False
    return not fit.failures or bool(fit.changes or fit.additions)


def _other_pythons_nearest_first(interpreter: Interpreter) -> list[Interpreter]:
    current = interpreter.python[1]
    minors = [minor for minor in _PYTHON_MINORS if minor != current]
    minors.sort(key=lambda minor: abs(minor - current))
    return [replace(interpreter, python=(3, minor)) for minor in minors]


def _distance(version: str, meant: Version | None) -> tuple[int, ...]:
    """How far a release is from the one that was meant. Going up comes first."""
    release = release_of(version)
    if meant and release >= meant:
        return 0, *release.release
    return 1, *(-number for number in release.release)
