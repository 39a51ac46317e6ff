"""The smallest change to some conda specs with which they give a set that uses the GPUs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from gpu_arch.context import Context
from gpu_arch.errors import FetchError, GpuArchError
from gpu_arch.model import Outcome
from gpu_arch.model.architectures import NEWEST_TOOLKIT
from gpu_arch.names import CONDA
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.conda_spec import CondaSpec, conda_version_key
from gpu_arch.plan.conda_catalog import CatalogSolver
from gpu_arch.plan.conda_fit import CondaFit, Goal, pinned
from gpu_arch.plan.conda_request import (
    CUDA_VERSION,
    CondaRequest,
    has_version_of_cuda,
    is_cuda_selector,
    reach,
)
from gpu_arch.plan.conda_sets import CondaSets, Limits, uses_gpu
from gpu_arch.plan.conda_solver import NoSolutionError, Solver
from gpu_arch.policy.conda.builds import artifact_of
from gpu_arch.policy.conda.records import by_name
from gpu_arch.policy.flaw import Flaw
from gpu_arch.policy.judge import flaws
from gpu_arch.policy.messages import listed
from gpu_arch.policy.sets import Member, ReleaseSet

#: Each costs a few solves. After these, the newest release that fits is taken.
_MOST_RELEASES_TRIED = 6


def advice_on(
    requests: Sequence[CondaRequest], context: Context, offline: bool = False
) -> list[CondaAdvice]:
    sets = CondaSets(context, CatalogSolver(context) if offline else Solver(context))
    return [CondaAdvice(context, sets, request) for request in requests]


class CondaAdvice:
    def __init__(self, context: Context, sets: CondaSets, request: CondaRequest) -> None:
        self._context = context
        self._sets = sets
        self.request = request
        #: What the request gives as it stands. If that is not known, `trouble` says why.
        self.unguided: ReleaseSet | None = None
        self.trouble: GpuArchError | None = None
        #: Why `best` had to go by the catalog.
        self.why_unread = ""
        if not sets.solver.reads_channels:
            self.trouble = FetchError("no channel is read with --offline")
            self.why_unread = str(self.trouble)
            return
        try:
            self.unguided = sets.plain(request)
        except (NoSolutionError, FetchError) as error:
            self.trouble = error

    @property
    def why_unsolved(self) -> str:
        if self.lacks_cuda and self.request.environment.cuda is None:
            return "they need a newer driver, and so have no solution"
        if self.lacks_cuda:
            return "pixi finds no solution, since the file states no CUDA that is new enough"
        if isinstance(self.trouble, NoSolutionError):
            return f"there is no solution: {self.trouble}"
        return str(self.trouble or "")

    @property
    def has_no_solution(self) -> bool:
        return isinstance(self.trouble, NoSolutionError)

    @property
    def is_in_need(self) -> bool:
        return bool(self.flaws or self.cpu_builds or self.lacks_cuda)

    @property
    def is_known_to_fail(self) -> bool:
        """Whether it is a finding that there is no `best`, and not a want of facts."""
        return self.is_exhaustive and self.is_in_need

    @property
    def why_unknown(self) -> str:
        unknown = [one for one in self.unguided or () if one.assessment]
        return (
            self.why_unread
            or self.why_unsolved
            or f"{listed(list(map(str, unknown)))} has not been measured"
        )

    def why_nothing_fits(self) -> Iterator[str]:
        if self.why_unread:
            yield f"Could not tell what fits {self._context.machine}: {self.why_unread}."
            return
        yield f"No known conda build fits {self._context.machine}."
        if python := self.other_python():
            yield f"With Python {python} one does: ask for python={python}."

    @property
    def is_exhaustive(self) -> bool:
        """Whether the channels were read, so that no `best` means that nothing known fits."""
        return not self.why_unread

    @property
    def lacks_cuda(self) -> bool:
        """Whether there is no solution only for the driver, or the CUDA that a pixi file states."""
        return not self.unguided and self._meant is not None

    @cached_property
    def _meant(self) -> ReleaseSet | None:
        """What the user gets, or would get with a CUDA that is new enough."""
        if not self.has_no_solution:
            return self.unguided
        for cuda in (self._sets.solver.driver, str(NEWEST_TOOLKIT)):
            with contextlib.suppress(NoSolutionError):
                return self._sets.plain(self.request.with_cuda(cuda))
        return None

    def artifact_of(self, member: Member) -> Artifact:
        """The file of a member of `unguided`."""
        return artifact_of(by_name(self._sets.solver.solve(self.request))[member.name])

    @cached_property
    def flaws(self) -> list[Flaw]:
        """Those that make `unguided` fail."""
        found = flaws(self.unguided or ReleaseSet([]), self._context.machine, self._context.rules)
        return [flaw for flaw in found if flaw.fails]

    @cached_property
    def cpu_builds(self) -> list[Member]:
        """Those in `unguided` that were not asked for."""
        return self._sets.cpu_builds(self.request, self.unguided) if self.unguided else []

    @cached_property
    def best(self) -> CondaFit | None:
        """If no channel can be read, it comes from the catalog, and says so."""
        try:
            fit = self._search()
        except FetchError as error:
            self.why_unread = str(error)
            return advice_on([self.request], self._context, offline=True)[0].best
        # The catalog cannot say that packages which it does not know are free of CUDA.
        return None if fit and fit.from_catalog and not uses_gpu(fit.releases) else fit

    def other_python(self) -> str | None:
        """A Python with which there is a fit, for when the one that was asked for has none."""
        environment = self.request.environment
        constraints = tuple(spec for spec in environment.constraints if spec.name != "python")
        freed = replace(self.request, environment=replace(environment, constraints=constraints))
        if "python" in freed.names:
            freed = freed.changing("python", CondaSpec("python"))
        if freed == self.request or not self.is_exhaustive:
            return None
        fit = self.anew(freed).best
        python = fit.releases.get("python", CONDA) if fit else None
        return ".".join(python.version.split(".")[:2]) if python else None

    def why_no_solution(self, request: CondaRequest) -> str:
        """Of another request, whose builds need no verdict. Empty if it has one."""
        try:
            self._sets.solver.solve(request)
        except (NoSolutionError, FetchError) as error:
            return str(error)
        return ""

    def anew(self, request: CondaRequest) -> CondaAdvice:
        """For another request, with the channels that have been read for this one."""
        return CondaAdvice(self._context, self._sets, request)

    def _search(self) -> CondaFit | None:
        *earlier, widest = self._bases()
        for base in earlier:
            try:
                fit = self._within(base)
            except FetchError:
                continue  # a later base may do without that channel
            if fit:
                return fit
        return self._within(widest) or self._pinned(self._with_other_releases(widest))

    def _bases(self) -> list[CondaRequest]:
        """The request, and then with more and more of what surrounds its specs changed."""
        bases = [self.request]
        if self.request.environment.cuda is not None:
            bases.append(self.request.with_cuda(self._sets.solver.driver))
        is_left_to_condarc = not self.request.environment.channels and self._has_own_channels()
        if not is_left_to_condarc:
            bases.append(bases[-1].on_conda_forge(self._context.rules))
        # With no channel named anywhere, conda-forge was assumed, so the advice must name it.
        is_assumed = (
            not self.request.environment.channels and not self._sets.solver.condarc.channels
        )
        if is_assumed or not self._sets.solver.reads_channels:
            return bases[-1:]
        return list(dict.fromkeys(bases))

    def _has_own_channels(self) -> bool:
        return not {"defaults"}.issuperset(self._sets.solver.condarc.channels)

    def _within(self, base: CondaRequest) -> CondaFit | None:
        """With the releases that the user asked for, for that CUDA if it can be, or for another."""
        rules = self._context.rules
        specs = []
        for spec in base.specs:
            if has_version_of_cuda(spec.name, rules):
                specs += [] if is_cuda_selector(spec.name, rules) else [CondaSpec(spec.name)]
            else:
                specs.append(replace(spec, build="") if self._bears_on_gpu(spec) else spec)
        for request in dict.fromkeys([base, base.with_specs(specs)]):
            fit = self._pinned(self._goal(request))
            if fit:
                return fit
        return None

    def _pinned(self, goal: Goal | None) -> CondaFit | None:
        return pinned(self._context, self._sets, self.request, goal) if goal else None

    # Moving the user's pins.

    def _with_other_releases(self, base: CondaRequest) -> Goal | None:
        """Frees every pin that may be in the way, and then restores as many as it can."""
        rules = self._context.rules
        request, freed = base, []
        for spec in base.specs:
            if is_cuda_selector(spec.name, rules):
                request = request.changing(spec.name, None)
            elif self._bears_on_gpu(spec):
                request = request.changing(spec.name, replace(spec, versions="", build=""))
                freed += [replace(spec, build="")] if spec.versions else []
        goal = self._goal(request) if freed else None
        if not goal:
            return None

        moved = []
        for spec in sorted(freed, key=self._is_framework):
            restored = self._goal(goal.request.changing(spec.name, spec))
            goal = restored or goal
            moved += [] if restored else [spec]
        # The rest follow the last, which is a framework if any has moved.
        for spec in moved[-1:]:
            for version in self._nearest_releases(goal.request, spec):
                nearer = self._goal(
                    goal.request.changing(spec.name, replace(spec, versions=version))
                )
                if nearer:
                    return nearer
        return goal

    def _nearest_releases(self, request: CondaRequest, spec: CondaSpec) -> list[str]:
        """Later ones before earlier ones, since code is likelier to run on those."""
        offered = {record.version for record in self._sets.solver.offered(request, spec.name)}
        allowed = list(filter(spec.allows_version, offered)) or [spec.plain_version]
        meant = max(map(conda_version_key, allowed))
        if self._sets.builds.is_judged(spec.name):
            offered &= set(self._working_releases(request, spec.name))
        ascending = sorted(offered.difference(allowed), key=conda_version_key)
        later = [version for version in ascending if conda_version_key(version) > meant]
        earlier = [version for version in ascending if conda_version_key(version) < meant]
        return [*later, *reversed(earlier)][:_MOST_RELEASES_TRIED]

    def _working_releases(self, request: CondaRequest, name: str) -> Iterator[str]:
        for relative in self._sets.family(name):
            for record in self._sets.solver.offered(request, relative):
                assessment = self._sets.builds.offered(record)
                if assessment and assessment.verdict.works:
                    yield record.version

    def _bears_on_gpu(self, spec: CondaSpec) -> bool:
        rules = self._context.rules
        if has_version_of_cuda(spec.name, rules) or rules.is_support_library(CONDA, spec.name):
            return True
        names = {spec.name, *reach(self._meant or ReleaseSet([]), [spec.name])}
        return CUDA_VERSION in names or any(map(self._sets.builds.is_judged, names))

    def _is_framework(self, spec: CondaSpec) -> bool:
        return self._sets.is_framework(spec.name)

    # One request.

    def _goal(self, request: CondaRequest) -> Goal | None:
        """A set that the request allows, and that is known to use the GPUs if it has CUDA code."""
        goal = self._with_cuda_builds(request, Limits())
        if not goal:
            return None
        doubted = set()
        for member in goal.releases:
            if not member.assessment or member.outcome is not Outcome.UNKNOWN:
                continue
            # A build that nobody has measured is no better a bet than those that were set aside.
            if member.name in goal.steered or not uses_gpu(goal.releases):
                doubted.add(member.name)
        limits = Limits(measured=frozenset(doubted))
        if doubted:
            goal = self._with_cuda_builds(request, limits)

        # Where we have chosen a build that has only PTX for a GPU, another may have machine code.
        slow = set()
        for member in goal.releases if goal else ():
            if member.displaced and member.outcome is Outcome.JIT:
                slow.add(member.name)
        if not slow:
            return goal
        faster = self._with_cuda_builds(request, replace(limits, native=frozenset(slow)))
        return faster if faster and uses_gpu(faster.releases) else goal

    def _with_cuda_builds(self, request: CondaRequest, limits: Limits) -> Goal | None:
        goal = self._settled(request, limits)
        tolerated: set[str] = set()
        while goal:
            names = [
                cpu.name for cpu in self._sets.cpu_builds(request, goal.releases, self.unguided)
            ]
            names = [name for name in names if name not in tolerated | limits.cuda_builds]
            if not names:
                break
            stricter = replace(limits, cuda_builds=limits.cuda_builds | {names[0]})
            better = self._settled(request, stricter)
            if better:
                goal, limits = replace(better, steered=better.steered | goal.steered), stricter
            elif uses_gpu(goal.releases) and not self._sets.is_framework(names[0]):
                tolerated.add(names[0])  # like a torchaudio that has no CUDA build for this torch
            else:
                return None
        return goal

    def _settled(self, request: CondaRequest, limits: Limits) -> Goal | None:
        settled = self._sets.settled(request, limits, self._meant)
        if not settled:
            return None
        excluded = {exclusion.name for exclusion in settled.exclusions}
        return Goal(request, settled.releases, limits.names | excluded)
