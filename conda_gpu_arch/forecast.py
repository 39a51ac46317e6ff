"""Spares conda's own solve where it would plainly end on a build that is known to be unfit."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from conda.base.constants import DepsModifier, UpdateModifier
from conda.models.version import VersionOrder

from conda_gpu_arch import intent
from conda_gpu_arch.attempts import Attempts, Solution
from conda_gpu_arch.choice import tell
from conda_gpu_arch.inspector import artifact_of
from conda_gpu_arch.records import TOOLKIT, Environment, Record, reach, toolkit_major
from conda_gpu_arch.search import NoFitError, Search
from conda_gpu_arch.session import Session
from conda_gpu_arch.sketch import Sketch, stated_cuda
from conda_gpu_arch.solvers.base import Plan
from conda_gpu_arch.toolkit import with_newest_toolkit
from gpu_arch.model import KernelSet, Machine, judge
from gpu_arch.names import CONDA, required_name

#: A CUDA major beyond all known ones, which lacks every GPU that any of them has dropped.
_LAST_CUDA = 99
_MODIFIERS = (
    UpdateModifier.FREEZE_INSTALLED,
    UpdateModifier.UPDATE_SPECS,
    UpdateModifier.UPDATE_ALL,
)


class Forecast:
    """`own` is the guess at conda's solution, and `fit` the guess at ours."""

    def __init__(
        self, session: Session, search: Search, sketch: Sketch, own: Solution, fit: Solution
    ) -> None:
        self._session, self._search, self._sketch = session, search, sketch
        self._own, self._fit = own.packages, fit.packages

    def plan(self) -> Plan:
        """The one solve that is expected to do."""
        toolkits = self._sketch.solver.offered(TOOLKIT)
        older = [one for one in toolkits if (toolkit_major(one) or 0) < self._least_major]
        plan = self._search.plan(older)
        plan.repeated = True
        requested = self._fit.keys() & {spec.name for spec in self._sketch.specs}
        if len(requested) == 1:  # between several, the solver weighs which is to give way
            plan.floors = {name: self._fit[name].version for name in requested}
        return plan

    def finish(self, first: Solution) -> Solution | None:
        """The solution to install. None if only conda's own solve can tell what we have changed."""
        if not self._came_true(first.packages):
            self._search.attempts.remember(self.plan(), first)
            return None
        search = self._search
        solution = search.improve(first)
        if solution is not first or TOOLKIT not in self._fit:
            solution = with_newest_toolkit(search, solution)
        plain = first._replace(packages={**first.packages, **self._own})
        asked = intent.asked_for(search.attempts, search.inspector, solution.packages)
        tell(self._session, search, plain, solution, asked)
        return solution

    @cached_property
    def _least_major(self) -> int:
        """The CUDA major to keep to where the toolkit rule applies, or 0."""
        toolkit = self._fit.get(TOOLKIT)
        applies = self._search.denied(TOOLKIT) and TOOLKIT not in self._sketch.installed
        return (toolkit_major(toolkit) or 0) if toolkit and applies else 0

    def _came_true(self, packages: Environment) -> bool:
        """Whether a solution has lost nothing that the forecast does not account for."""
        sketch = self._sketch
        watched = {name for name, record in packages.items() if self._session.concerns(record)}
        wanted = {spec.name for spec in (*sketch.specs, *sketch.history)} & packages.keys()
        at_stake = {
            name for name in wanted if name in self._fit or watched & reach(packages, [name])
        }
        return (
            self._search.any_toolkit == intent.chose_toolkit(sketch, packages)
            and not any(self._is_older(packages[name]) for name in at_stake)
            and not any(self._may_have_lost_cuda(packages[name]) for name in watched)
            and not any(map(self._is_older_for_the_major, packages.values()))
        )

    def _is_older(self, record: Record) -> bool:
        name = record.name
        best = [self._fit[name]] if name in self._fit else self._sketch.candidates(name)[:1]
        return any(_is_newer(other, record) for other in best)

    def _may_have_lost_cuda(self, record: Record) -> bool:
        own = self._own.get(record.name, record)
        if not artifact_of(record).says_cpu or not artifact_of(own).says_cpu:
            return False
        rivals = (one for one in self._sketch.candidates(record.name) if not _is_newer(record, one))
        return not all(artifact_of(one).says_cpu for one in rivals)

    def _is_older_for_the_major(self, record: Record) -> bool:
        built_for_one = TOOLKIT in map(required_name, record.depends)
        if not self._least_major or not built_for_one or record.name in self._fit:
            return False
        newer = (one for one in self._sketch.solver.offered(record.name) if _is_newer(one, record))
        return any(0 < (stated_cuda(one) or 0) < self._least_major for one in newer)


def _is_newer(one: Record, other: Record) -> bool:
    return bool(VersionOrder(one.version) > VersionOrder(other.version))


def foresee(session: Session, attempts: Attempts) -> Forecast | None:
    """None unless the best builds for a request are known to be unfit, and others are in sight."""
    if not _is_ordinary(attempts) or not _may_be_held_back(session, attempts):
        return None
    if not (roots := _roots(session.watched, attempts)):
        return None
    inspector, sketch = session.inspector, Sketch(attempts, session.watched, roots)
    search = Search(sketch, inspector, any_toolkit=bool(intent.toolchain_specs(attempts)))
    try:
        own = sketch.again(Plan())
        fit = with_newest_toolkit(search, search.improve(own))
    except NoFitError:
        return None
    if fit is own or _holds_misfit(session, attempts):
        return None
    search.attempts = attempts
    return Forecast(session, search, sketch, own, fit)


def _is_ordinary(attempts: Attempts) -> bool:
    return (
        attempts.option("update_modifier") in _MODIFIERS
        and attempts.option("deps_modifier") == DepsModifier.NOT_SET
        and not (attempts.option("prune") and attempts.installed)
    )


def _may_be_held_back(session: Session, attempts: Attempts) -> bool:
    """Whether a toolkit, a newest build or a requested package's is known to leave out a GPU."""
    inspector, shared = session.inspector, session.inspector.context
    requested = {name for spec in attempts.specs for name in inspector.family(spec.name)}
    gpus = Machine(shared.machine.gpus)  # solvers hold builds to the driver themselves
    for name in session.watched:
        sets = [one.kernels for one in shared.catalog.builds(CONDA, name) if one.kernels.groups]
        likely = sets if name in requested else sets[-1:]
        if any(judge(kernels, gpus).fails for kernels in likely):
            return True
    return judge(KernelSet.unmeasured(_LAST_CUDA), gpus).fails


def _roots(watched: frozenset[str], attempts: Attempts) -> list[str]:
    """The requested and installed packages that are watched, or depend on one that is."""

    def leads_there(name: str, builds: Iterable[Record]) -> bool:
        needs = {spec for build in builds for spec in build.depends}
        return name in watched or not watched.isdisjoint(map(required_name, needs))

    requested, installed = [spec.name for spec in attempts.specs], attempts.installed
    roots = [name for name in requested if leads_there(name, attempts.solver.offered(name))]
    if not roots and attempts.option("update_modifier") != UpdateModifier.UPDATE_ALL:
        return []
    wanted = {spec.name for spec in attempts.history}
    others = sorted(installed.keys() - roots, key=lambda name: (name not in wanted, name))
    return roots + [name for name in others if leads_there(name, [installed[name]])]


def _holds_misfit(session: Session, attempts: Attempts) -> bool:
    """Whether an installed misfit is to go depends on conda's own solution."""
    installed = attempts.installed
    found = (
        session.inspector.in_environment(record, installed, attempts.prefix)
        for record in filter(session.concerns, installed.values())
    )
    return any(one and one.rejected for one in found)
