"""Runs the search for advice on py-rattler, and pins its result for a solver with no plugin."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from gpu_arch.base.names import CONDA
from gpu_arch.base.settings import FILTER
from gpu_arch.context import Context
from gpu_arch.evidence import Effort, contents_of
from gpu_arch.evidence.lookup import declared_row
from gpu_arch.judge.conda.builds import CondaBuilds, artifact_of
from gpu_arch.judge.conda.records import TOOLKIT, Record, Solution, by_name
from gpu_arch.judge.conda.search import Search
from gpu_arch.judge.conda.sets import CPU_ONLY, Members, Request
from gpu_arch.judge.decision import flaws
from gpu_arch.judge.filter import Assessment
from gpu_arch.judge.search import Settled
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.model import Evidence, Outcome, Verdict
from gpu_arch.packages.conda_spec import CondaSpec, is_cuda_build
from gpu_arch.resolve.conda_changes import Goal, with_pin, with_pins, with_specs_restored
from gpu_arch.resolve.conda_request import CondaRequest, is_companion, reach
from gpu_arch.resolve.conda_solver import ChannelSolver, NoSolutionError
from gpu_arch.resolve.pin_search import fewest_pins

_BEST_FIRST = list(Outcome)


def _allows(spec: str, version: str) -> bool:
    return CondaSpec.parse(spec).matches(version, "0")


class AdvisedBuilds(CondaBuilds):
    """Rejects every misfit, even one that a rule or a setting lets an installer take."""

    def __init__(self, context: Context) -> None:
        # A solve meets many builds of hundreds of megabytes, so none is downloaded whole.
        context = replace(context, download=None, settings=context.settings._replace(mode=FILTER))
        super().__init__(context, _allows, is_choosing=False)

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


@dataclass(frozen=True)
class _RepeatedSolve:
    """Solves one request again and again, for `Search`."""

    solver: ChannelSolver
    request: CondaRequest

    def offered(self, name: str) -> list[Record]:
        return self.solver.offered(self.request, name)

    def solve(self, excluded: Sequence[Record], replaced: Sequence[Record]) -> Solution | None:
        try:
            return Solution(by_name(self.solver.solve(self.request, excluded)))
        except NoSolutionError:
            return None

    def widen(self) -> bool:
        return False


@dataclass(frozen=True)
class CondaSets:
    """Solves requests with py-rattler, and has the results judged. It is a `TrialSolver`."""

    builds: CondaBuilds
    solver: ChannelSolver
    #: What the user's own request gives. `settled` marks each other build as our choice.
    baseline: ReleaseSet | None = None

    def offered(self, request: CondaRequest, name: str) -> list[Record]:
        return self.solver.offered(request, name)

    def plain(self, request: CondaRequest) -> ReleaseSet:
        """Return what a solver takes with no plugin. Raises as `ChannelSolver.solve` does."""
        return self._members(request).of(by_name(self.solver.solve(request)))

    def _members(self, request: CondaRequest) -> Members:
        patterns = [(CPU_ONLY, "")] if request.environment.is_for_cpu else []
        for spec in request.specs:
            patterns.append((spec.name, "*cpu*" if "cpu" in spec.flags else spec.build))
        asked = Request(request.names, patterns=patterns, offered=partial(self.offered, request))
        return Members(self.builds, asked)

    def settled(self, request: CondaRequest, without: Sequence[Record]) -> Settled | None:
        retries = _RepeatedSolve(self.solver, request)
        search = Search(retries, self._members(request), self.baseline)
        found = search.trial(retries, without)
        if not found or any(one.fails and not one.leaves_gpu_unused for one in found.settled.flaws):
            return None
        return found.settled

    def allows_unfit_build(self, request: CondaRequest, member: Member) -> bool:
        """Tell whether the request also allows a failing build of the member's release."""
        others, has_unfit = [], False
        for record in self.offered(request, member.name):
            assessment = self.builds.offered(record) if record.version == member.version else None
            if assessment and assessment.verdict.fails:
                has_unfit = True
            else:
                others.append(record)
        solution = _RepeatedSolve(self.solver, request).solve(others, ()) if has_unfit else None
        return bool(solution and member.name in solution.packages)


@dataclass(frozen=True)
class CondaFit:
    """Holds advice: `request` replaces `asked`, and a plain solve of it gave `releases`."""

    asked: CondaRequest
    request: CondaRequest
    releases: ReleaseSet
    #: False if `asked` gives a set that is as good.
    needs_change: bool
    #: Whether the catalog was used in place of the channels.
    from_catalog: bool

    @property
    def changes(self) -> dict[str, CondaSpec | None]:
        return self.asked.changes_to(self.request)

    @property
    def channels(self) -> tuple[str, ...] | None:
        """Return the new channels, or None if they stay."""
        channels = self.request.environment.channels
        return None if channels == self.asked.environment.channels else channels

    @property
    def cuda(self) -> str | None:
        """Return the CUDA that a pixi file must state instead, if any."""
        cuda = self.request.environment.cuda
        return None if cuda == self.asked.environment.cuda else cuda

    @property
    def changes_only_specs(self) -> bool:
        """Tell whether adding specs to pixi's default feature is all that it takes."""
        is_default = self.asked.environment.groups == ("",)
        return is_default and all(self.changes.values()) and not (self.channels or self.cuda)

    @property
    def moved(self) -> list[str]:
        return sorted(self.asked.unmet_versions(self.releases))

    @property
    def packages(self) -> list[Member]:
        """Return the members that have a verdict, or that a changed spec names."""
        # The catalog's `cuda-version` is no real build.
        changes = {} if self.from_catalog else self.changes
        members = [one for one in self.releases if one.assessment or one.name in changes]
        return sorted(members, key=lambda one: (one.name not in self.asked.names, one.name))

    def verdict_of(self, member: Member) -> Verdict:
        """Return a member's own verdict, or else the worst among its dependencies."""
        if member.assessment:
            return member.assessment.verdict
        brought = reach(self.releases, [member.name]).values()
        verdicts = [other.assessment.verdict for other in brought if other.assessment]
        no_code = Verdict(Outcome.CPU, "it has no CUDA code", Evidence.DECLARED)
        return max(verdicts, key=lambda one: _BEST_FIRST.index(one.outcome), default=no_code)


def pinned(sets: CondaSets, asked: CondaRequest, goal: Goal) -> CondaFit | None:
    """Add the pins that lead a solver with no plugin to the goal, and solve them to be sure."""
    rules, from_catalog = sets.builds.context.rules, not sets.solver.reads_channels
    request, unmet = with_specs_restored(asked, goal)
    for spec in request.specs if from_catalog and unmet else ():
        if is_companion(spec.name, rules):
            request = request.changing(spec.name, CondaSpec(spec.name))
    names = unmet | goal.excluded | goal.barred
    needs_change = bool(names) or goal.request != asked

    # Solvers break ties differently: one takes a CUDA build where another takes the CPU build.
    for member in goal.releases:
        is_named = not asked.names.isdisjoint([member.name, *sets.builds.family(member.name)])
        if member.assessment and member.assessment.verdict.works and (is_named or from_catalog):
            names.add(member.name)
    request = with_pins(request, names, goal, rules)
    toolkit = goal.releases.get(TOOLKIT, CONDA)
    if from_catalog and toolkit and not any(is_cuda_build(spec.build) for spec in request.specs):
        request = with_pin(request, toolkit)  # the channel may have builds for another CUDA too

    for candidate in _with_least_cuda(request, asked, goal):
        with suppress(NoSolutionError):
            exact = _with_exact_builds(sets, candidate, goal)
            if exact:
                return CondaFit(asked, exact, sets.plain(exact), needs_change, from_catalog)
    return None


def _with_least_cuda(
    request: CondaRequest, asked: CondaRequest, goal: Goal
) -> Iterator[CondaRequest]:
    """Try the lowest CUDA first, since pixi refuses a driver that is older than its file states."""
    if request.environment.cuda != asked.environment.cuda:
        majors = [member.package.stated_cuda for member in goal.releases if member.assessment]
        toolkit = goal.releases.get(TOOLKIT, CONDA)
        if toolkit:
            yield request.with_cuda(toolkit.version.partition(".")[0])
        elif any(majors):
            yield request.with_cuda(str(max(filter(None, majors))))
    yield request


def _with_exact_builds(sets: CondaSets, request: CondaRequest, goal: Goal) -> CondaRequest | None:
    """Name the exact build of each package for which a solver might still take a worse one."""
    members = {member.name: member for member in goal.releases}
    requested = {name for name in members if members[name].is_requested}

    def pinning(names: list[str]) -> CondaRequest:
        exact = request
        for name in names:
            version, build = members[name].version, members[name].package.build
            spec = replace(exact.spec_of(name), versions=version, build=build)
            exact = exact.changing(name, spec)
        return exact

    def differing(names: list[str]) -> set[str]:
        exact = pinning(names)
        releases = sets.plain(exact)
        worse = _worse_builds(sets.builds.context, releases, goal.releases)
        if worse:
            # A package that the goal does without is kept out by pinning what was asked for.
            return worse.intersection(members) or requested
        # Where two builds of a release tie, another solver may take the one that fails.
        judged = [one for one in releases if one.assessment and sets.solver.reads_channels]
        return {member.name for member in judged if sets.allows_unfit_build(exact, member)}

    names = fewest_pins(list(members), differing)
    return None if differing(names) else pinning(names)


def _worse_builds(context: Context, found: ReleaseSet, goal: ReleaseSet) -> set[str]:
    """Name the packages whose builds make a set worse than the goal."""
    suspects = [flaw.culprit for flaw in flaws(found, context.machine, context.rules)]
    for member in found:
        wanted = goal.counterpart(member)
        is_uncertain = member.outcome in (Outcome.UNKNOWN, Outcome.JIT)
        is_other = not wanted or wanted.outcome != member.outcome
        lost_kernels = wanted and member.outcome is Outcome.CPU
        if member.assessment and is_other and (is_uncertain or lost_kernels):
            suspects.append(member)
    return {member.name for member in suspects if str(goal.counterpart(member)) != str(member)}
