"""Runs the judge's search on conda's own solver."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from conda.base.context import context
from conda.core.package_cache_data import PackageCacheData

from conda_gpu_arch.solvers.base import Plan
from conda_gpu_arch.solving.attempts import Attempts
from gpu_arch.errors import GpuArchError
from gpu_arch.judge.conda.records import Record, Solution, Spec, by_name, same_file, stem
from gpu_arch.judge.conda.search import Found, Search
from gpu_arch.judge.conda.sets import Members


class CommandSearch(Search):
    """Searches for a solution without flaws, for the request of the running command."""

    def __init__(self, attempts: Attempts, members: Members, hide_arch: bool = False) -> None:
        self.attempts = attempts
        self.hide_arch = hide_arch
        super().__init__(_HostSolver(attempts, hide_arch), members)

    def for_specs(self, specs: list[Spec], without: Iterable[Record] = ()) -> Found | None:
        """Return what the command would get with other specs."""
        return self.trial(_HostSolver(self.attempts, self.hide_arch, specs), without)


class _HostSolver(NamedTuple):
    """Runs conda's solver for `Search`, with the user's specs or with others."""

    attempts: Attempts
    hide_arch: bool
    specs: list[Spec] | None = None

    def offered(self, name: str) -> list[Record]:
        return self.attempts.solver.offered(name)

    def widen(self) -> bool:
        return self.attempts.solver.widen()

    def solve(self, excluded: Sequence[Record], replaced: Sequence[Record]) -> Solution | None:
        attempts = self.attempts
        # Once no installed package needs sparing, the solver is to see the real GPUs.
        spared = by_name(attempts.out_of_range).keys() - by_name(replaced).keys()
        plan = Plan(excluded, replaced, self.hide_arch and bool(spared), repeated=True)
        solution = attempts.again(plan, self.specs)
        if not solution:
            return None
        for name, record in solution.packages.items():
            if plan.excludes(record) and not same_file(record, attempts.installed.get(name)):
                raise GpuArchError(
                    f"this release of the {attempts.solver.solver_name} solver took "
                    f"{stem(record)} though told not to; upgrade gpu-arch"
                )
        if context.offline and not context.dry_run:
            for name, record in solution.packages.items():
                if not same_file(record, attempts.installed.get(name)) and _needs_download(record):
                    return None
        wanted = {spec.name for spec in (*(self.specs or attempts.specs), *attempts.history)}
        if (wanted & attempts.first_names) - solution.packages.keys():
            return None  # removing what the user wants is no way to make it fit
        return solution


def _needs_download(record: Record) -> bool:
    if str(record.url).startswith("file:"):
        return False
    return not any(PackageCacheData.query_all(f"{record.name}={record.version}={record.build}"))
