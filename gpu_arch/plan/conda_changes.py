"""The smallest change to some conda specs with which they give a set that uses the GPUs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpu_arch.context import Context
from gpu_arch.errors import FetchError
from gpu_arch.model import Outcome
from gpu_arch.names import CONDA
from gpu_arch.packages.conda_spec import CondaSpec, conda_version_key
from gpu_arch.plan.conda_fit import CondaFit, Goal, pinned
from gpu_arch.plan.conda_request import (
    CUDA_VERSION,
    CondaRequest,
    has_version_of_cuda,
    is_cuda_selector,
    reach,
)
from gpu_arch.plan.conda_sets import CondaSets, Limits, uses_gpu
from gpu_arch.policy.sets import ReleaseSet

#: Each costs a few solves. After these, the newest release that fits is taken.
_MOST_RELEASES_TRIED = 6


class Changes:
    """`unguided` is what the request gives as it stands, if that is known."""

    def __init__(
        self, context: Context, sets: CondaSets, request: CondaRequest, unguided: ReleaseSet | None
    ) -> None:
        self._context = context
        self._sets = sets
        self._request = request
        self._unguided = unguided

    def fit(self) -> CondaFit | None:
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
        bases = [self._request]
        if self._request.environment.cuda is not None:
            bases.append(self._request.with_cuda(self._sets.solver.driver))
        is_left_to_condarc = not self._request.environment.channels and self._has_own_channels()
        if not is_left_to_condarc:
            bases.append(bases[-1].on_conda_forge(self._context.rules))
        # With no channel named anywhere, conda-forge was assumed, so the advice must name it.
        is_assumed = (
            not self._request.environment.channels and not self._sets.solver.condarc.channels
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
        return pinned(self._context, self._sets, self._request, goal) if goal else None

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
        names = {spec.name, *reach(self._unguided or ReleaseSet([]), [spec.name])}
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
            names = [cpu.name for cpu in self._sets.cpu_builds(goal.releases)]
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
        settled = self._sets.settled(request, limits, self._unguided)
        if not settled:
            return None
        excluded = {exclusion.name for exclusion in settled.exclusions}
        return Goal(request, settled.releases, limits.names | excluded)
