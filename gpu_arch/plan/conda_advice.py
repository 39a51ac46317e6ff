"""What some conda specs give as they stand, and what to advise in their place."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from gpu_arch.context import Context
from gpu_arch.errors import FetchError, GpuArchError
from gpu_arch.model.architectures import NEWEST_TOOLKIT
from gpu_arch.names import CONDA
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.plan.conda_catalog import CatalogSolver
from gpu_arch.plan.conda_changes import Changes
from gpu_arch.plan.conda_fit import CondaFit
from gpu_arch.plan.conda_request import (
    CondaRequest,
)
from gpu_arch.plan.conda_sets import CondaSets, uses_gpu
from gpu_arch.plan.conda_solver import NoSolutionError, Solver
from gpu_arch.policy.conda.builds import artifact_of
from gpu_arch.policy.conda.records import by_name
from gpu_arch.policy.flaw import Flaw
from gpu_arch.policy.judge import flaws
from gpu_arch.policy.sets import Member, ReleaseSet
from gpu_arch.report.words import listed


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
        return bool(self.flaws or self.lacks_cuda)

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
        """Those that make `unguided` fail, or leave the GPU unused."""
        found = flaws(self.unguided or ReleaseSet([]), self._context.machine, self._context.rules)
        return [flaw for flaw in found if flaw.fails or flaw.leaves_gpu_unused]

    @cached_property
    def best(self) -> CondaFit | None:
        """If no channel can be read, it comes from the catalog, and says so."""
        try:
            fit = Changes(self._context, self._sets, self.request, self._meant).fit()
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
