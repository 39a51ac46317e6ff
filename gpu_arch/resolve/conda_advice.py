"""Solves conda specs as they are written, and finds what to advise if the result does not work."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import rattler

from gpu_arch.base.names import CONDA, required_name
from gpu_arch.catalog.rows import CatalogBuild
from gpu_arch.context import Context
from gpu_arch.errors import FetchError, GpuArchError
from gpu_arch.evidence.lookup import cuda_of_row
from gpu_arch.judge.conda.builds import artifact_of
from gpu_arch.judge.conda.records import TOOLKIT, by_name
from gpu_arch.judge.decision import flaws
from gpu_arch.judge.flaw import Flaw
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.model.architectures import NEWEST_TOOLKIT
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.packages.interpreter import Interpreter
from gpu_arch.packages.platforms import subdir_of
from gpu_arch.projects.manifests.listing import CondaEnvironment
from gpu_arch.resolve.conda_changes import Goal, SpecSearch, uses_gpu
from gpu_arch.resolve.conda_fit import AdvisedBuilds, CondaFit, CondaSets, pinned
from gpu_arch.resolve.conda_request import CondaRequest, is_companion
from gpu_arch.resolve.conda_solver import (
    ChannelListing,
    ChannelSolver,
    NoSolutionError,
    build_string,
)

#: rattler wants a URL. Nothing is ever fetched from one with this scheme.
_ADDRESS = "catalog://rows"
_PYTHON_TAG = re.compile(r"py(\d)\.?(\d+)")
_BUILD_NUMBER = re.compile(r"_(\d+)(?:_[a-z]+)?$")


def advice_on(
    requests: Sequence[CondaRequest], context: Context, offline: bool = False
) -> list[CondaAdvice]:
    solver = CatalogSolver(context) if offline else ChannelSolver(context)
    sets = CondaSets(AdvisedBuilds(context), solver)
    return [CondaAdvice(context, sets, request) for request in requests]


class CondaAdvice:
    def __init__(self, context: Context, sets: CondaSets, request: CondaRequest) -> None:
        self._context = context
        self._sets = sets
        self.request = request
        #: What the request gives as it stands. If that is not known, `trouble` says why.
        self.plain: ReleaseSet | None = None
        self.trouble: GpuArchError | None = None
        #: Why no channel could be read, so that `best` goes by the catalog.
        self.why_unread = ""
        if not sets.solver.reads_channels:
            self.trouble = FetchError("no channel is read with --offline")
            self.why_unread = str(self.trouble)
            return
        try:
            self.plain = sets.plain(request)
        except (NoSolutionError, FetchError) as error:
            self.trouble = error

    @property
    def has_no_solution(self) -> bool:
        return isinstance(self.trouble, NoSolutionError)

    @property
    def is_in_need(self) -> bool:
        """Tell whether the specs need a change, or there is one to offer."""
        return bool(self.flaws or self.lacks_cuda or self.faster)

    @property
    def lacks_cuda(self) -> bool:
        """Tell whether only the driver, or the CUDA in a pixi file, prevents a solution."""
        return not self.plain and self._meant is not None

    @cached_property
    def _meant(self) -> ReleaseSet | None:
        """Return what the user gets, or would get with a CUDA that is new enough."""
        if not self.has_no_solution:
            return self.plain
        for cuda in (self._sets.solver.driver, str(NEWEST_TOOLKIT)):
            with contextlib.suppress(NoSolutionError):
                return self._sets.plain(self.request.with_cuda(cuda))
        return None

    def artifact_of(self, member: Member) -> Artifact:
        """Return the file of a member of `plain`."""
        return artifact_of(by_name(self._sets.solver.solve(self.request))[member.name])

    @cached_property
    def flaws(self) -> list[Flaw]:
        """Return the flaws that make `plain` fail, or leave the GPU unused."""
        found = flaws(self.plain or ReleaseSet([]), self._context.machine, self._context.rules)
        return [flaw for flaw in found if flaw.fails or flaw.leaves_gpu_unused]

    @cached_property
    def best(self) -> CondaFit | None:
        """Find the least change that works. If no channel can be read, go by the catalog."""
        try:
            fit = self._search() or self._on_cpu()
        except FetchError as error:
            self.why_unread = str(error)
            return advice_on([self.request], self._context, offline=True)[0].best
        # The catalog cannot say that packages which it does not know are free of CUDA.
        return None if fit and fit.from_catalog and not uses_gpu(fit.releases) else fit

    @cached_property
    def faster(self) -> CondaFit | None:
        """Find a change that gives machine code, where the specs work only through PTX."""
        sets = replace(self._sets, baseline=self.plain)
        goal = SpecSearch(sets, self.request, self.plain).with_machine_code()
        return pinned(self._sets, self.request, goal) if goal else None

    def _search(self) -> CondaFit | None:
        """Try the user's versions with each CUDA and channel, and only then move the versions."""
        sets = replace(self._sets, baseline=self._meant or ReleaseSet([]))
        *earlier, widest = self._requests_to_try()

        def advice_for(goal: Goal | None) -> CondaFit | None:
            return pinned(self._sets, self.request, goal) if goal else None

        for request in earlier:
            with contextlib.suppress(FetchError):  # a later request may do without that channel
                if fit := advice_for(SpecSearch(sets, request, self._meant).keeping_pins()):
                    return fit
        search = SpecSearch(sets, widest, self._meant)
        return advice_for(search.keeping_pins()) or advice_for(search.moving_pins())

    def _on_cpu(self) -> CondaFit | None:
        """Pin the CPU builds that the plugin would take, unless another Python has a fit."""
        sets = replace(self._sets, baseline=self.plain)
        goal = SpecSearch(sets, self.request, self.plain).on_cpu()
        return pinned(self._sets, self.request, goal) if goal and not self.other_python() else None

    def _requests_to_try(self) -> list[CondaRequest]:
        """Return the request as it is, then with the driver's CUDA, then on conda-forge."""
        solver, environment = self._sets.solver, self.request.environment
        requests = [self.request]
        if environment.cuda == "" and any(flaw.leaves_gpu_unused for flaw in self.flaws):
            requests.clear()  # only very old CUDA builds install where a pixi file states no CUDA
        if environment.cuda is not None:
            requests.append(self.request.with_cuda(solver.driver))
        if environment.channels or {"defaults"}.issuperset(solver.condarc.channels):
            requests.append(requests[-1].on_conda_forge(self._context.rules))
        # With no channel named anywhere, conda-forge was assumed, so the advice must name it.
        if not solver.reads_channels or not (environment.channels or solver.condarc.channels):
            return requests[-1:]
        return list(dict.fromkeys(requests))

    def other_python(self) -> str | None:
        """Find a Python with which there is a fit, if the user's own has none."""
        environment = self.request.environment
        constraints = tuple(spec for spec in environment.constraints if spec.name != "python")
        freed = replace(self.request, environment=replace(environment, constraints=constraints))
        if "python" in freed.names:
            freed = freed.changing("python", CondaSpec("python"))
        if freed == self.request or self.why_unread:
            return None
        fit = self.anew(freed).best
        python = fit.releases.get("python", CONDA) if fit and uses_gpu(fit.releases) else None
        return ".".join(python.version.split(".")[:2]) if python else None

    def why_no_solution(self, request: CondaRequest) -> str:
        """Say why another request has no solution. Empty if it has one."""
        try:
            self._sets.solver.solve(request)
        except (NoSolutionError, FetchError) as error:
            return str(error)
        return ""

    def anew(self, request: CondaRequest) -> CondaAdvice:
        """Advise on another request, with the channels that have been read for this one."""
        return CondaAdvice(self._context, self._sets, request)


def catalogued_pins(context: Context, name: str, interpreter: Interpreter) -> list[CondaSpec]:
    """Pin the newest measured build of an installed package that fits, by the catalog alone."""
    family = context.rules.family(CONDA, name) or (name,)
    python = CondaSpec("python", "{}.{}.*".format(*interpreter.python))
    # The catalog may lack the twin for this Python, which a glob finds all the same.
    for constraints in ((python,), ()):
        environment = CondaEnvironment(constraints=constraints)
        request = CondaRequest((CondaSpec(name),), environment, interpreter.platform)
        fit = advice_on([request], context, offline=True)[0].best
        if not fit:
            continue
        pins = []
        for member in fit.releases:
            spec = fit.changes.get(member.name)
            if not spec or not context.catalog.has_rows(CONDA, member.name):
                continue
            build = spec.build or member.package.build
            if constraints or "py" not in build:
                pins.append(CondaSpec(member.name, member.version, build))
        if any(pin.name in family for pin in pins):
            return sorted(pins, key=lambda pin: (pin.name not in family, pin.name))
    return []


class CatalogSolver(ChannelSolver):
    """Solves from the catalog's rows, for when no channel can be read."""

    reads_channels = False

    def _specs_to_solve(self, request: CondaRequest) -> Sequence[CondaSpec]:
        """Replace each package that has no rows by the first of its project that has some."""
        specs = []
        rules = self._context.rules
        has_framework = any(rules.is_framework(name, CONDA) for name in request.names)
        for spec in request.specs:
            if has_framework and is_companion(spec.name, rules):
                continue  # few of its builds are measured, and conda ties it to its framework
            if self._has_rows(spec.name):
                specs.append(CondaSpec(spec.name, spec.versions, spec.build))
                continue
            family = rules.family(CONDA, spec.name)
            for name in list(filter(self._has_rows, family))[:1]:
                specs.append(CondaSpec(name, spec.versions))
        return specs

    def _from_other_channels(self, request: CondaRequest, spec: CondaSpec) -> set[str]:
        return set()

    def _listings_for(self, request: CondaRequest) -> list[ChannelListing]:
        listing: dict[str, list[rattler.RepoDataRecord]] = {TOOLKIT: self._toolkits(request)}
        pending = [spec.name for spec in self._specs_to_solve(request)]
        while pending:
            name = pending.pop()
            if name in listing:
                continue
            listing[name] = []
            for row in self._context.catalog.builds(CONDA, name):
                records = self._records_of(row, request)
                listing[name] += records
                pending += map(required_name, records[0].depends if records else ())
        return [listing]

    def _records_of(self, row: CatalogBuild, request: CondaRequest) -> list[rattler.RepoDataRecord]:
        catalog = self._context.catalog
        is_offered = row.platform == request.platform and not row.yanked
        if not is_offered or not request.allows_cuda_of(row, catalog):
            return []
        depends = list(filter(self._is_met, catalog.rules.pins(CONDA, row.requires)))
        if cuda := cuda_of_row(row, catalog):
            depends.append(f"{TOOLKIT} {cuda}.*")
        records = []
        for filename, file in row.files.items():
            named = Artifact.named(filename, file.sha256)
            if named and _is_for_python(named.build, request):
                records.append(_record(named, request, depends))
        return records

    def _toolkits(self, request: CondaRequest) -> list[rattler.RepoDataRecord]:
        """Make up a `cuda-version` for each major, which keeps a set to one of them."""
        versions = {str(major): str(major) for major in range(1, NEWEST_TOOLKIT.major + 1)}
        for spec in request.specs:
            if spec.name == TOOLKIT and spec.plain_version:
                versions[spec.plain_version.partition(".")[0]] = spec.plain_version
        records = []
        for version in versions.values():
            filename = f"{TOOLKIT}-{version}-0.conda"
            records.append(_record(Artifact(CONDA, TOOLKIT, version, "0", "", filename), request))
        return records

    def _has_rows(self, name: str) -> bool:
        return self._context.catalog.has_rows(CONDA, name)

    def _is_met(self, dependency: str) -> bool:
        """Tell whether the catalog meets a dependency. If not, it is dropped, and bars nothing."""
        spec = CondaSpec.parse(dependency)
        rows = self._context.catalog.builds(CONDA, spec.name)
        return any(row.files and spec.matches(row.version, row.build) for row in rows)


def _record(
    file: Artifact, request: CondaRequest, depends: Sequence[str] = ()
) -> rattler.RepoDataRecord:
    number = _BUILD_NUMBER.search(file.build)
    package = rattler.PackageRecord(
        file.name,
        file.version,
        build_string(file.build),
        int(number[1]) if number else 0,
        subdir_of(request.platform),
        depends=list(depends),
        sha256=bytes.fromhex(file.sha256) if file.sha256 else None,
    )
    return rattler.RepoDataRecord(package, file.filename, f"{_ADDRESS}/{file.filename}", _ADDRESS)


def _is_for_python(build: str, request: CondaRequest) -> bool:
    tag = _PYTHON_TAG.search(build)
    for spec in (*request.specs, *request.environment.constraints):
        if tag and spec.name == "python" and not spec.allows_series(f"{tag[1]}.{tag[2]}"):
            return False
    return True
