"""Finds the least change to some conda specs that gives a set which uses the GPUs.

The plugin runs this search on conda's own solver. `suggest`, `check`, `fix` and the repair run it
on py-rattler. It first keeps the user's versions, and only then moves them, with `move_pins`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, Protocol

from gpu_arch.base.names import CONDA
from gpu_arch.catalog.rules import Rules
from gpu_arch.judge.conda.builds import CondaBuilds, is_for_cuda, package_of
from gpu_arch.judge.conda.records import TOOLKIT, Record
from gpu_arch.judge.decision import flaws
from gpu_arch.judge.kinds.misfits import is_misfit
from gpu_arch.judge.search import Settled
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.model import Outcome
from gpu_arch.packages.conda_spec import (
    CondaSpec,
    conda_version_key,
    is_cpu_build,
    is_cuda_build,
    variant_glob,
)
from gpu_arch.resolve.conda_request import (
    CondaRequest,
    has_version_of_cuda,
    is_cuda_selector,
    reach,
)
from gpu_arch.resolve.pin_search import Conflict, move_pins

#: Each release that is tried costs a few solves.
_MOST_RELEASES_TRIED = 6
_CUDA_AND_VERSION = re.compile(r"cuda\d[\d.]*")


class TrialSolver(Protocol):
    @property
    def builds(self) -> CondaBuilds: ...

    def offered(self, request: CondaRequest, name: str) -> list[Record]:
        """Return a package's builds in the channels."""

    def settled(self, request: CondaRequest, without: Sequence[Record]) -> Settled | None:
        """Solve without some builds, to a set that has no failure but for CPU builds."""


class Goal(NamedTuple):
    """Holds a working set that `request` allows, but that a solver may not choose by itself."""

    request: CondaRequest
    releases: ReleaseSet
    #: The packages whose flawed builds were excluded, as the plugin would exclude them too.
    excluded: frozenset[str]
    #: The packages whose CPU, unmeasured or PTX-only builds were barred. The plugin allows those.
    barred: frozenset[str]


class SpecSearch:
    """Searches for a `Goal`. `plain` is what the request gives with no help, if that is known."""

    def __init__(
        self, solver: TrialSolver, request: CondaRequest, plain: ReleaseSet | None
    ) -> None:
        self._solver = solver
        self._builds = solver.builds
        self._machine, self._rules = solver.builds.context.machine, solver.builds.context.rules
        self._request = request
        self._plain = plain or ReleaseSet([])
        self._for_any_cuda = request.with_specs(self._specs_for_any_cuda())
        self._goal = cache(self._find_goal)
        #: The freed pins that the solution meets anyway. Later tries must keep them.
        self._still_met: set[str] = set()

    def keeping_pins(self) -> Goal | None:
        """Find a set with the user's versions, for their CUDA or else for another."""
        return self._goal(self._request) or self._goal(self._for_any_cuda)

    def moving_pins(self) -> Goal | None:
        """Find a set with as few other versions as possible."""
        pinned = [spec for spec in self._for_any_cuda.specs if spec.versions]
        return move_pins(self, {spec.name for spec in pinned if self._bears_on_gpu(spec)}, set())

    def with_machine_code(self) -> Goal | None:
        """Find a set in which the builds that have only PTX for a GPU give way, at any version."""
        slow: list[Record] = []
        for member in self._plain:
            if member.outcome is Outcome.JIT:
                slow += self._builds_of(member.name, Outcome.UNKNOWN, Outcome.JIT)
        if not slow:
            return None
        request = self._for_any_cuda
        for spec in filter(self._bears_on_gpu, request.specs):
            request = request.changing(spec.name, replace(spec, versions=""))
        goal = self._with_cuda_builds(request, slow)
        return goal if goal and uses_gpu(goal.releases) else None

    def on_cpu(self) -> Goal | None:
        """Find the set that the plugin falls back on, if the request gives one that crashes."""
        crashes = any(map(is_misfit, flaws(self._plain, self._machine, self._rules)))
        goal = self._solve(self._request, []) if crashes else None
        found = flaws(goal.releases, self._machine, self._rules) if goal else []
        return goal if any(flaw.leaves_gpu_unused for flaw in found) else None

    def _specs_for_any_cuda(self) -> Iterator[CondaSpec]:
        for spec in self._request.specs:
            if not has_version_of_cuda(spec.name, self._rules):
                yield replace(spec, build="") if spec.build and self._bears_on_gpu(spec) else spec
            elif not is_cuda_selector(spec.name, self._rules):
                yield CondaSpec(spec.name)

    def _bears_on_gpu(self, spec: CondaSpec) -> bool:
        names = {spec.name, *reach(self._plain, [spec.name])}
        if TOOLKIT in names or any(map(self._builds.is_judged, names)):
            return True
        culprits = {flaw.culprit.name for flaw in flaws(self._plain, self._machine, self._rules)}
        return bool(names & culprits) or self._rules.is_support_library(CONDA, spec.name)

    def solve(self, freed: set[str], held: Mapping[str, str]) -> Goal | Conflict:
        request = self._for_any_cuda
        for name in sorted((freed - self._still_met).union(held)):
            spec = replace(request.spec_of(name), versions=held.get(name, ""))
            request = request.changing(name, spec)
        return self._goal(request) or Conflict(())

    def broken_pins(self, solution: Goal) -> set[str]:
        return self._for_any_cuda.unmet_versions(solution.releases)

    def nearer_releases(self, freed: set[str], solution: Goal) -> Iterator[tuple[str, str]]:
        """Yield the releases between a pin and the solution. The other packages follow that one."""
        broken = sorted(self.broken_pins(solution))
        self._still_met = freed.difference(broken)
        frameworks = [name for name in broken if self._rules.is_framework(name, CONDA)]
        for name in (frameworks or broken)[-1:]:
            spec, member = self._request.spec_of(name), solution.releases.get(name, CONDA)
            assert member
            versions = {record.version for record in self._solver.offered(self._request, name)}
            allowed = list(filter(spec.allows_version, versions)) or [spec.plain_version]
            asked, taken = max(map(conda_version_key, allowed)), conda_version_key(member.version)
            if self._builds.is_judged(name):
                # A pin that must move anyway moves to machine code, where there is any.
                versions &= self._releases(name, Outcome.RUNS) or self._releases(name, Outcome.JIT)
            low, high = sorted([asked, taken])
            between = [version for version in versions if low < conda_version_key(version) < high]
            between.sort(key=conda_version_key, reverse=taken < asked)
            # Holding even the solution's own release spares the pins that newer ones called for.
            for version in [*between[:_MOST_RELEASES_TRIED], member.version]:
                yield name, version

    def _releases(self, name: str, outcome: Outcome) -> set[str]:
        versions: set[str] = set()
        for relative in self._builds.family(name) or [name]:
            versions.update(record.version for record in self._builds_of(relative, outcome))
        return versions

    def _find_goal(self, request: CondaRequest) -> Goal | None:
        """Find a set that the request allows, and whose CUDA builds are known to run."""
        goal = self._with_cuda_builds(request, [])
        if not goal:
            return None

        # A build that nobody has measured is no safer than those that were excluded.
        unmeasured: list[Record] = []
        for member in goal.releases:
            is_in_doubt = member.name in goal.excluded | goal.barred or not uses_gpu(goal.releases)
            if member.assessment and member.outcome is Outcome.UNKNOWN and is_in_doubt:
                unmeasured += self._builds_of(member.name, Outcome.UNKNOWN)
        if unmeasured:
            goal = self._with_cuda_builds(request, unmeasured)

        # Where we chose a build that has only PTX for a GPU, another may have machine code.
        slow: list[Record] = []
        for member in goal.releases if goal else ():
            if member.displaced and member.outcome is Outcome.JIT:
                slow += self._builds_of(member.name, Outcome.UNKNOWN, Outcome.JIT)
        faster = self._with_cuda_builds(request, unmeasured + slow) if slow else None
        return faster if faster and uses_gpu(faster.releases) else goal

    def _builds_of(self, name: str, *outcomes: Outcome) -> Iterator[Record]:
        for record in self._solver.offered(self._request, name):
            assessment = self._builds.offered(record)
            if assessment and assessment.verdict.outcome in outcomes:
                yield record

    def _with_cuda_builds(self, request: CondaRequest, barred: list[Record]) -> Goal | None:
        """Solve, and bar the CPU builds of each package that leaves the GPU unused."""
        goal = self._solve(request, barred)
        tried: set[str] = set()
        while goal:
            found = flaws(goal.releases, self._machine, self._rules)
            names = {flaw.culprit.name for flaw in found if flaw.leaves_gpu_unused} - tried
            if not names:
                break
            frameworks = {name for name in names if self._rules.is_framework(name, CONDA)}
            name = min(frameworks or names)
            tried.add(name)
            offered = self._solver.offered(request, name)
            stricter = barred + [one for one in offered if not is_for_cuda(package_of(one))]
            better = self._solve(request, stricter)
            if better:
                goal, barred = better._replace(excluded=better.excluded | goal.excluded), stricter
            elif frameworks or not uses_gpu(goal.releases):
                return None
            # Otherwise it stays, like a torchaudio that has no CUDA build for this torch.
        return goal

    def _solve(self, request: CondaRequest, barred: list[Record]) -> Goal | None:
        settled = self._solver.settled(request, barred)
        if not settled:
            return None
        excluded = frozenset(exclusion.name for exclusion in settled.exclusions)
        return Goal(request, settled.releases, excluded, frozenset(one.name for one in barred))


def uses_gpu(releases: ReleaseSet) -> bool:
    return any(member.assessment and member.assessment.verdict.works for member in releases)


def with_specs_restored(asked: CondaRequest, goal: Goal) -> tuple[CondaRequest, set[str]]:
    """Put the user's specs into the goal's request, and name those that the goal does not meet."""
    specs, unmet = [], set()
    for spec in asked.specs:
        member = goal.releases.get(spec.name, CONDA)
        if member and not spec.matches(member.version, member.package.build):
            unmet.add(spec.name)
        if member or spec.name in goal.request.names:
            specs.append(replace(spec, channel=goal.request.spec_of(spec.name).channel))
    return goal.request.with_specs(specs), unmet


def with_pins(
    request: CondaRequest, names: Iterable[str], goal: Goal, rules: Rules
) -> CondaRequest:
    """Pin the projects of some packages to the goal's releases, by the names that people use.

    For `libtorch` that is `pytorch`. For `jaxlib` it is `jax`, and `jaxlib` for its build.
    """
    asked = request.names
    for name in sorted(names):
        member = goal.releases.get(name, CONDA)
        if not member:
            continue
        relatives = [goal.releases.get(other, CONDA) for other in rules.family(CONDA, name)]
        family = list(filter(None, relatives)) or [member]
        chosen = [other for other in family if other.name in asked] or family[:1]
        pins_cuda = any(is_cuda_build(other.package.build) for other in chosen)
        if not pins_cuda and is_cuda_build(member.package.build):
            chosen.append(member)
        for other in chosen:
            request = with_pin(request, other)
    return request


def with_pin(request: CondaRequest, member: Member) -> CondaRequest:
    """Pin a release and its CUDA. A glob like `cuda129*` allows other Pythons and rebuilds."""
    old, build = request.spec_of(member.name), member.package.build
    if old.build == build and old.allows_version(member.version):
        return request
    new = replace(old, versions=f"{member.version}.*", build="")
    if is_cuda_build(build):
        word = _CUDA_AND_VERSION.search(build)
        glob = variant_glob(build) or ""
        if word:
            glob = f"*{word[0]}*" if word.start() else f"{word[0]}*"
        new = replace(old, versions=member.version, build=glob)
    elif is_cpu_build(build) and member.displaced and is_for_cuda(member.displaced.package):
        new = replace(old, build=variant_glob(build) or "")
    return request.changing(member.name, new)
