"""From a conda solver's result to a set that the judge can take, and on to one without flaws."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gpu_arch.context import Context
from gpu_arch.evidence import Effort, contents_of, contents_of_row
from gpu_arch.evidence.lookup import declared_row
from gpu_arch.model import Outcome
from gpu_arch.names import CONDA
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.plan.conda_request import CondaRequest, is_framework
from gpu_arch.plan.conda_solver import NoSolutionError, Solver
from gpu_arch.policy.conda.builds import CondaBuilds, artifact_of, is_for_cuda, package_of
from gpu_arch.policy.conda.records import Environment, Record, Solution, by_name
from gpu_arch.policy.conda.search import Search
from gpu_arch.policy.conda.sets import CPU_ONLY, Members, Request, asks_for_cpu
from gpu_arch.policy.filter import Assessment
from gpu_arch.policy.judge import flaws
from gpu_arch.policy.search import Settled
from gpu_arch.policy.sets import Member, ReleaseSet
from gpu_arch.settings import FILTER


@dataclass(frozen=True)
class Limits:
    """The packages that must be more than free of flaws."""

    cuda_builds: frozenset[str] = frozenset()
    measured: frozenset[str] = frozenset()
    #: They must have machine code for the GPUs, and not only PTX.
    native: frozenset[str] = frozenset()

    @property
    def names(self) -> frozenset[str]:
        return self.cuda_builds | self.measured | self.native


class _Builds(CondaBuilds):
    """Whatever a rule or a setting lets an installer do about a misfit, it is never advised."""

    def __init__(self, context: Context) -> None:
        # A solve meets many builds of hundreds of megabytes, so none is downloaded whole.
        context = replace(context, download=None, settings=context.settings._replace(mode=FILTER))
        super().__init__(context, _allows, is_choosing=False)

    def is_judged(self, name: str) -> bool:
        """Whether it is covered, or has no rule and has been seen to hold kernels."""
        catalog, rules = self.context.catalog, self.context.rules
        if rules.of(CONDA, name) or not catalog.has_rows(CONDA, name):
            return bool(self.family(name))
        return any(
            contents_of_row(row, rules).kernels.groups for row in catalog.builds(CONDA, name)
        )

    def offered(self, record: Record, read: bool = False) -> Assessment | None:
        if read and self.family(record.name) and not artifact_of(record).is_local:
            # The retired channel's files are over a gigabyte, in a format with no index.
            read = not declared_row(artifact_of(record), self.context.catalog)
        assessment = super().offered(record, read)
        if assessment:
            return replace(assessment, rejected=assessment.rejected or assessment.verdict.fails)
        if self.family(record.name) or not self.is_judged(record.name):
            return None
        # An installer has nothing to say of such a package's CPU and unmeasured builds, but we do.
        artifact = artifact_of(record)
        contents = contents_of(artifact, self.context, Effort.RECALL)
        return Assessment.of(artifact, contents, self.context.machine)


class _Members(Members):
    """A build that the user would not have got is our choice, and the judge is stricter with it."""

    def __init__(self, builds: _Builds, request: Request, unguided: ReleaseSet | None) -> None:
        super().__init__(builds, request)
        self._unguided = unguided or ReleaseSet([])

    def of(
        self, packages: Environment, first: ReleaseSet | None = None, stuck: Collection[str] = ()
    ) -> ReleaseSet:
        members = []
        for member in super().of(packages):
            before = self._unguided.counterpart(member)
            is_same = before and before.package == member.package
            members.append(member if is_same else replace(member, displaced=before or member))
        return ReleaseSet(members)


@dataclass(frozen=True)
class _Attempts:
    """One request within some limits, as `Search` has it solved again."""

    solver: Solver
    request: CondaRequest
    outside: Sequence[Record]

    def offered(self, name: str) -> list[Record]:
        return self.solver.offered(self.request, name)

    def solve(self, excluded: Sequence[Record], replaced: Sequence[Record]) -> Solution | None:
        try:
            return Solution(by_name(self.solver.solve(self.request, [*self.outside, *excluded])))
        except NoSolutionError:
            return None

    def widen(self) -> bool:
        return False


class CondaSets:
    def __init__(self, context: Context, solver: Solver) -> None:
        self._context = context
        self.builds = _Builds(context)
        self.solver = solver

    def plain(self, request: CondaRequest) -> ReleaseSet:
        """What the solver takes if nobody guides it. Raises as `Solver.solve` does."""
        return Members(self.builds, self._asked(request)).of(by_name(self.solver.solve(request)))

    def _asked(self, request: CondaRequest) -> Request:
        for_cpu = [CPU_ONLY] if request.environment.is_for_cpu else []
        for spec in request.specs:
            if asks_for_cpu(spec.name, " ".join([spec.build, *spec.flags])):
                for_cpu.append(spec.name)
        return Request(
            request.names, for_cpu=for_cpu, offered=partial(self.solver.offered, request)
        )

    def settled(
        self, request: CondaRequest, limits: Limits, unguided: ReleaseSet | None
    ) -> Settled | None:
        """The best result with no failing flaw. `unguided` is what the user would have got."""
        attempts = _Attempts(self.solver, request, self._outside(request, limits))
        first = attempts.solve((), ())
        if not first:
            return None
        members = _Members(self.builds, self._asked(request), unguided)
        settled = Search(attempts, members).improve(first).settled
        # The caller answers a CPU build with stricter limits.
        fails = any(flaw.fails and not flaw.leaves_gpu_unused for flaw in settled.flaws)
        return None if settled.refusal or fails else settled

    def _outside(self, request: CondaRequest, limits: Limits) -> list[Record]:
        outside = []
        for name in limits.cuda_builds:
            for record in self.solver.offered(request, name):
                if not is_for_cuda(package_of(record)):
                    outside.append(record)
        for name in limits.measured | limits.native:
            unwanted = (
                [Outcome.UNKNOWN, Outcome.JIT] if name in limits.native else [Outcome.UNKNOWN]
            )
            for record in self.solver.offered(request, name):
                assessment = self.builds.offered(record)
                if assessment and assessment.verdict.outcome in unwanted:
                    outside.append(record)
        return outside

    def has_unfit_rival(self, request: CondaRequest, member: Member) -> bool:
        """Whether the request also allows a build of the same release that fails."""
        others, has_rival = [], False
        for record in self.solver.offered(request, member.name):
            assessment = self.builds.offered(record) if record.version == member.version else None
            if assessment and assessment.verdict.fails:
                has_rival = True
            else:
                others.append(record)
        solution = _Attempts(self.solver, request, others).solve((), ()) if has_rival else None
        return bool(solution and member.name in solution.packages)

    def cpu_builds(self, releases: ReleaseSet) -> list[Member]:
        """Return the builds that leave the GPU unused, those of frameworks first."""
        found = flaws(releases, self._context.machine, self._context.rules)
        members = [flaw.culprit for flaw in found if flaw.leaves_gpu_unused]
        return sorted(members, key=lambda member: not self.is_framework(member.name))

    def family(self, name: str) -> tuple[str, ...]:
        """The packages of its project, the one that people ask for first."""
        return self._context.rules.family(CONDA, name) or (name,)

    def is_framework(self, name: str) -> bool:
        return is_framework(name, self._context.rules)


def uses_gpu(releases: ReleaseSet) -> bool:
    return any(member.assessment and member.assessment.verdict.works for member in releases)


def _allows(spec: str, version: str) -> bool:
    return CondaSpec.parse(spec).matches(version, "0")
