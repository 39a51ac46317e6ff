"""The specs that lead a solver with no plugin to a set that we have found."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from gpu_arch.context import Context
from gpu_arch.locations import redact
from gpu_arch.model import Evidence, Outcome, Verdict
from gpu_arch.names import CONDA
from gpu_arch.packages.conda_spec import CondaSpec, is_cuda_build, variant_glob
from gpu_arch.plan.conda_request import CONDA_FORGE, CUDA_VERSION, CondaRequest, is_companion, reach
from gpu_arch.plan.conda_sets import CondaSets
from gpu_arch.plan.conda_solver import NoSolutionError
from gpu_arch.policy.judge import flaws
from gpu_arch.policy.sets import Member, ReleaseSet
from gpu_arch.report.words import why

_BEST_FIRST = list(Outcome)
_CUDA_AND_VERSION = re.compile(r"cuda\d[\d.]*")


@dataclass(frozen=True)
class Goal:
    """A set without flaws, which `request` allows but may not lead to."""

    request: CondaRequest
    releases: ReleaseSet
    #: The packages of which the solver was denied some builds.
    steered: frozenset[str]


@dataclass(frozen=True)
class CondaFit:
    """`request` has been solved as it stands, and gave `releases`."""

    asked: CondaRequest
    request: CondaRequest
    releases: ReleaseSet
    #: Whether it had to be led there. If not, `asked` gives a set as good.
    is_steered: bool
    #: Whether the catalog stood in for the channels.
    from_catalog: bool

    @property
    def changes(self) -> dict[str, CondaSpec | None]:
        """What must stand in the place of a package's specs, or be added. None drops them."""
        changes: dict[str, CondaSpec | None] = {}
        for name in sorted(self.asked.names - self.request.names):
            changes[name] = None
        for spec in self.request.specs:
            if spec not in self.asked.specs:
                changes[spec.name] = spec
        return changes

    @property
    def channels(self) -> tuple[str, ...] | None:
        """None if they stay as they are."""
        channels = self.request.environment.channels
        return None if channels == self.asked.environment.channels else channels

    @property
    def cuda(self) -> str | None:
        """What a pixi file must state instead, if anything."""
        cuda = self.request.environment.cuda
        return None if cuda == self.asked.environment.cuda else cuda

    @property
    def changes_only_specs(self) -> bool:
        """Whether adding specs to pixi's default feature is all that it takes."""
        is_default = self.asked.environment.groups == ("",)
        return is_default and all(self.changes.values()) and not (self.channels or self.cuda)

    @property
    def moved(self) -> list[str]:
        """The packages whose release is none of those that were asked for."""
        moved = set()
        for spec in self.asked.specs:
            member = self.releases.get(spec.name, CONDA)
            if member and not spec.allows_version(member.version):
                moved.add(spec.name)
        return sorted(moved)

    @property
    def packages(self) -> list[Member]:
        """Those that have a verdict, or that a changed spec names."""
        # The catalog's `cuda-version` is no real build.
        changes = {} if self.from_catalog else self.changes
        members = [
            member for member in self.releases if member.assessment or member.name in changes
        ]
        return sorted(
            members, key=lambda member: (member.name not in self.asked.names, member.name)
        )

    def notes(self) -> Iterator[str]:
        """On whatever falls short of running, by measurement."""
        for member in self.packages:
            if not member.assessment or member.outcome is Outcome.CPU:
                continue
            verdict = member.assessment.verdict
            if member.outcome is not Outcome.RUNS or verdict.evidence is Evidence.DECLARED:
                yield f"{member.outcome.value}: {member}: {why(verdict)}"
        if self.moved:
            yield f"Changed, since nothing fits as asked: {', '.join(self.moved)}"
        if self.from_catalog:
            yield "No channel was read, so this is from the catalog alone, and has not been solved."

    @property
    def summary(self) -> str:
        """The changes, in a few words."""
        parts = [redact(str(spec or f"no {name}")) for name, spec in self.changes.items()]
        if self.cuda is not None:
            parts.append(f'cuda = "{self.cuda}"')
        source = f", from {CONDA_FORGE}" if self.channels is not None else ""
        return ", ".join(parts) + source

    def verdict_of(self, member: Member) -> Verdict:
        """One that has none of its own has the worst of what it brings."""
        verdicts = []
        for other in (
            [member] if member.assessment else reach(self.releases, [member.name]).values()
        ):
            verdicts += [other.assessment.verdict] if other.assessment else []
        no_code = Verdict(Outcome.CPU, "it has no CUDA code", Evidence.DECLARED)
        return max(
            verdicts, key=lambda verdict: _BEST_FIRST.index(verdict.outcome), default=no_code
        )

    def __str__(self) -> str:
        return ", ".join(map(str, self.packages)) or "it brings no CUDA package that is known"


def pinned(context: Context, sets: CondaSets, asked: CondaRequest, goal: Goal) -> CondaFit | None:
    """Solvers break ties in their own ways, so each project that had to be steered is pinned."""
    from_catalog = not sets.solver.reads_channels
    request, changed = _with_specs_restored(asked, goal)
    for spec in request.specs if from_catalog and changed else ():
        if is_companion(spec.name, context.rules):
            request = request.changing(spec.name, CondaSpec(spec.name))
    names = changed | goal.steered
    # Left alone, one solver takes a CUDA build where another takes the CPU's.
    for member in goal.releases:
        is_named = not asked.names.isdisjoint(sets.family(member.name))
        if member.assessment and member.assessment.verdict.works and (is_named or from_catalog):
            names.add(member.name)
    for member in _to_pin(sorted(names), goal.releases, request, sets):
        request = _pin(request, member)
    toolkit = goal.releases.get(CUDA_VERSION, CONDA)
    if from_catalog and toolkit and not any(is_cuda_build(spec.build) for spec in request.specs):
        request = _pin(request, toolkit)  # the channel may have that release for another CUDA too

    is_steered = bool(changed or goal.steered) or goal.request != asked
    for candidate in _with_least_cuda(request, asked, goal):
        found = _confirmed(context, sets, candidate, goal)
        if found:
            return CondaFit(asked, *found, is_steered, from_catalog)
    return None


def _with_specs_restored(asked: CondaRequest, goal: Goal) -> tuple[CondaRequest, set[str]]:
    """Gives back the specs that were freed in vain, and names those that the goal does not meet."""
    specs, changed = [], set()
    channels = {spec.name: spec.channel for spec in goal.request.specs}
    for spec in asked.specs:
        member = goal.releases.get(spec.name, CONDA)
        if member and not spec.matches(member.version, member.package.build):
            changed.add(spec.name)
        if member or spec.name in channels:
            specs.append(replace(spec, channel=channels.get(spec.name, "")))
    return goal.request.with_specs(specs), changed


def _to_pin(
    names: Iterable[str], releases: ReleaseSet, request: CondaRequest, sets: CondaSets
) -> Iterator[Member]:
    """For `libtorch` that is `pytorch`. For `jaxlib` it is `jax`, and `jaxlib` for its build."""
    for name in names:
        member = releases.get(name, CONDA)
        if not member:
            continue
        family = list(filter(None, (releases.get(other, CONDA) for other in sets.family(name))))
        fronts = [other for other in family if other.name in request.names] or family[:1]
        yield from fronts
        tells_variant = any(is_cuda_build(front.package.build) for front in fronts)
        if is_cuda_build(member.package.build) and not tells_variant:
            yield member


def _pin(request: CondaRequest, member: Member) -> CondaRequest:
    """A glob leaves the solver the builds for other Pythons, and later rebuilds."""
    old = _spec_of(request, member)
    build = member.package.build
    glob = _glob_of(build)
    if old.build == build and old.allows_version(member.version):
        return request
    versions = member.version if glob else f"{member.version}.*"
    return request.changing(member.name, replace(old, versions=versions, build=glob))


def _spec_of(request: CondaRequest, member: Member) -> CondaSpec:
    for spec in request.specs:
        if spec.name == member.name:
            return spec
    return CondaSpec(member.name)


def _glob_of(build: str) -> str:
    """For the builds with the same CUDA, like `cuda129*`. Empty if the string does not tell."""
    if not is_cuda_build(build):
        return ""
    word = _CUDA_AND_VERSION.search(build)
    if not word:
        return variant_glob(build) or ""
    return f"*{word[0]}*" if word.start() else f"{word[0]}*"


def _with_least_cuda(
    request: CondaRequest, asked: CondaRequest, goal: Goal
) -> Iterator[CondaRequest]:
    """pixi will not install under a driver older than its file states, so that is kept low."""
    if request.environment.cuda != asked.environment.cuda:
        majors = [member.package.stated_cuda for member in goal.releases if member.assessment]
        toolkit = goal.releases.get(CUDA_VERSION, CONDA)
        if toolkit:
            yield request.with_cuda(toolkit.version.partition(".")[0])
        elif any(majors):
            yield request.with_cuda(str(max(filter(None, majors))))
    yield request


def _confirmed(
    context: Context, sets: CondaSets, request: CondaRequest, goal: Goal
) -> tuple[CondaRequest, ReleaseSet] | None:
    """Solves the request plainly, and names the very build of each package that goes astray."""
    while True:
        try:
            releases = sets.plain(request)
        except NoSolutionError:
            return None
        strays = _strays(context, releases, goal.releases)
        wanted = list(filter(None, map(goal.releases.counterpart, strays)))
        if not strays:
            # Where two builds of a release tie, another solver may take the one that fails.
            wanted = [member for member in releases if _is_open(sets, request, member)][:1]
            if not wanted:
                return request, releases
        before = request
        # A package that the goal does without is kept out by pinning what was asked for.
        for member in wanted or [member for member in goal.releases if member.is_requested]:
            exact = replace(_spec_of(request, member), versions=member.version)
            request = request.changing(member.name, replace(exact, build=member.package.build))
        if request == before:
            return None


def _is_open(sets: CondaSets, request: CondaRequest, member: Member) -> bool:
    is_judged = member.assessment and sets.solver.reads_channels
    return bool(is_judged) and sets.has_unfit_rival(request, member)


def _strays(context: Context, found: ReleaseSet, goal: ReleaseSet) -> list[Member]:
    """The builds that make a set worse than the goal."""
    suspects = [flaw.culprit for flaw in flaws(found, context.machine, context.rules)]
    for member in found:
        wanted = goal.counterpart(member)
        is_uncertain = member.outcome in (Outcome.UNKNOWN, Outcome.JIT)
        is_other = not wanted or wanted.outcome != member.outcome
        lost_kernels = wanted and member.outcome is Outcome.CPU
        if member.assessment and is_other and (is_uncertain or lost_kernels):
            suspects.append(member)
    return [member for member in suspects if str(goal.counterpart(member)) != str(member)]
