"""Runs one solver several times on one request, and leaves it as the chosen run left it."""

from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from conda.base.constants import UpdateModifier
from conda.base.context import context
from conda.common.constants import NULL
from conda.core.prefix_data import PrefixData
from conda.core.solve import get_pinned_specs
from conda.exceptions import (
    PackagesNotFoundError,
    ResolvePackageNotFound,
    SpecsConfigurationConflictError,
    UnsatisfiableError,
)
from conda.history import History

from conda_gpu_arch.host import no_update_notice
from conda_gpu_arch.solvers.base import Filtered
from conda_gpu_arch.solvers.plan import PLAN, NoSolutionError, Plan
from gpu_arch.policy.conda.records import ARCH_FLOOR, Environment, Record, Solution, Spec, by_name

#: The ways in which solvers say that there is no solution.
UNSOLVABLE = (
    UnsatisfiableError,
    PackagesNotFoundError,
    ResolvePackageNotFound,
    SpecsConfigurationConflictError,
)
#: The parameters of `solve_final_state`, which callers pass by position or by name.
_OPTIONS = (
    "update_modifier",
    "deps_modifier",
    "prune",
    "ignore_pinned",
    "force_remove",
    "should_retry_solve",
)


class Attempts:
    def __init__(self, solver: Filtered, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.solver = solver
        self.prefix = str(solver.prefix)
        #: What this command asks for.
        self.specs: list[Spec] = sorted(solver.specs_to_add, key=str)
        self._args, self._kwargs = args, kwargs
        self._options = dict(zip(_OPTIONS, args, strict=False)) | kwargs
        self._initial_state = solver.state()
        #: The installed packages whose declared range leaves out a GPU.
        self.out_of_range: list[Record] = []
        #: The packages of the first solution.
        self.first_names: set[str] = set()

    def option(self, name: str) -> Any:
        """An option of the solve. Solvers take those that were not passed from conda's settings."""
        value = self._options.get(name, NULL)
        return getattr(context, name, False) if value is NULL else value

    def may_retry(self, error: BaseException | None) -> bool:
        """Whether conda should try again after an error, with nothing frozen."""
        frozen = self.option("update_modifier") == UpdateModifier.FREEZE_INSTALLED
        return bool(frozen and self.installed and getattr(error, "allow_retry", True))

    def will_retry(self, error: BaseException | None) -> bool:
        """Whether conda is sure to, so that this error will never be shown."""
        return self.may_retry(error) and bool(self.option("should_retry_solve"))

    @cached_property
    def installed(self) -> Environment:
        return by_name(PrefixData(self.prefix).iter_records())

    @cached_property
    def history(self) -> list[Spec]:
        """What the user asked for earlier, and does not ask for anew."""
        if self.option("prune"):
            return []
        asked = {spec.name for spec in self.specs}
        specs = History(self.prefix).get_requested_specs_map()
        return [spec for name, spec in specs.items() if name not in asked]

    @cached_property
    def pins(self) -> list[Spec]:
        return [] if self.option("ignore_pinned") else list(get_pinned_specs(self.prefix))

    def first(self, hide_arch: bool) -> Solution:
        """conda's own solve, with its own output and its own errors."""
        return self._run(Plan(hide_arch=hide_arch), self._args, self._kwargs)

    def again(self, plan: Plan, specs: Iterable[Spec] | None = None) -> Solution:
        """Solve once more, perhaps for other specs. Raises `NoSolutionError`."""
        self.rewind()
        if specs is not None:
            self.solver.ask_for(specs)
        options = dict(self._options)
        if plan.replaced and self.option("update_modifier") == UpdateModifier.FREEZE_INSTALLED:
            options["update_modifier"] = UpdateModifier.UPDATE_SPECS  # frozen misfits cannot go

        # A slow solver keeps its progress line, so that the user sees why conda is still busy.
        silent = self.solver.quick or specs is not None
        output = io.StringIO() if silent else sys.stdout
        try:
            with contextlib.redirect_stdout(output), no_update_notice():
                return self._run(plan, (), options)
        except UNSOLVABLE as error:
            raise NoSolutionError from error

    def _run(self, plan: Plan, args: Sequence[Any], kwargs: dict[str, Any]) -> Solution:
        for record in self.out_of_range:
            if record.name == ARCH_FLOOR:
                # It cannot stay without `__cuda_arch`, so it is shown the GPU that it came for.
                plan.former_arch = record.version
        token = PLAN.set(plan)
        try:
            answer = self.solver.solve_once(*args, **kwargs)
        finally:
            PLAN.reset(token)
        self.first_names = self.first_names or {record.name for record in answer}
        return Solution(by_name(answer), answer, self.solver.state())

    def rewind(self) -> None:
        """Put the solver back as it was before the first solve, but for its index."""
        self.solver.rewind()
        self.solver.restore(self._initial_state)

    def finish(self, solution: Solution) -> Any:
        """What to hand back to conda, which also writes the history from the solver's state."""
        self.solver.restore(solution.state)
        return solution.answer
