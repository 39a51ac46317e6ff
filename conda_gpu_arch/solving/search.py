"""conda's running solver, in the form in which the search tries it again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from conda_gpu_arch.solvers.plan import NoSolutionError, Plan
from gpu_arch.errors import GpuArchError
from gpu_arch.policy.conda.records import Record, Solution, Spec, by_name, label, same_file
from gpu_arch.policy.conda.search import Found, Search
from gpu_arch.policy.conda.sets import Members

if TYPE_CHECKING:
    from conda_gpu_arch.solving.attempts import Attempts


class CommandSearch(Search):
    """The search for the request of the running command."""

    def __init__(self, attempts: Attempts, members: Members, hide_arch: bool = False) -> None:
        self.attempts = attempts
        self.hide_arch = hide_arch
        self._solver = _Solver(attempts, hide_arch)
        super().__init__(self._solver, members)

    @property
    def cause(self) -> BaseException | None:
        """The solver's last error."""
        return self._solver.cause

    def for_specs(self, specs: list[Spec], without: Iterable[Record] = ()) -> Found | None:
        """What the command would get with other specs."""
        return self.trial(_Solver(self.attempts, self.hide_arch, specs), without)

    def has_set_aside(self, name: str) -> bool:
        return any(exclusion.name == name for exclusion in self.set_aside)


class _Solver:
    def __init__(
        self, attempts: Attempts, hide_arch: bool, specs: list[Spec] | None = None
    ) -> None:
        self._attempts = attempts
        self._hide_arch = hide_arch
        self._specs = specs
        self.cause: BaseException | None = None

    def offered(self, name: str) -> list[Record]:
        return self._attempts.solver.offered(name)

    def widen(self) -> bool:
        if not self._attempts.solver.narrow:
            return False
        self._attempts.solver.widen()
        return True

    def solve(self, excluded: Sequence[Record], replaced: Sequence[Record]) -> Solution | None:
        attempts = self._attempts
        # Once no installed package needs sparing, the solver is to know the real GPUs.
        spared = by_name(attempts.out_of_range).keys() - by_name(replaced).keys()
        plan = Plan(excluded, replaced, self._hide_arch and bool(spared), repeated=True)
        try:
            solution = attempts.again(plan, self._specs)
        except NoSolutionError as error:
            self.cause = error.__cause__
            return None

        for name, record in solution.packages.items():
            if plan.excludes(record) and not same_file(record, attempts.installed.get(name)):
                raise GpuArchError(
                    f"this release of the {attempts.solver.solver_name} solver took "
                    f"{label(record)} though told not to; upgrade gpu-arch"
                )
        wanted = {spec.name for spec in (*(self._specs or attempts.specs), *attempts.history)}
        if (wanted & attempts.first_names) - solution.packages.keys():
            self.cause = None
            return None  # removing what the user wants is no way to make it fit
        return solution
