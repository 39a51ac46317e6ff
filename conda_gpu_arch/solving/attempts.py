"""Runs one solver several times on one request, and leaves it as the chosen run left it.

conda's own solve waits for this module's imports, so it must not import the judge.
"""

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
    CondaError,
    PackagesNotFoundError,
    ResolvePackageNotFound,
    SpecsConfigurationConflictError,
    UnsatisfiableError,
)
from conda.history import History

from conda_gpu_arch.host import no_update_notice
from conda_gpu_arch.solvers.base import PLAN, Filtered, Plan
from gpu_arch.judge.conda.records import ARCH_FLOOR, Environment, Record, Solution, Spec, by_name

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


class UnfitError(UnsatisfiableError):  # type: ignore[misc]
    """Refuses a request. conda may retry after this kind of error, and prints only the last."""

    def __init__(self, text: str, allow_retry: bool) -> None:
        self.allow_retry = allow_retry
        CondaError.__init__(self, text)  # the parent would compose a text of its own

    def __repr__(self) -> str:
        return str(self)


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
        #: The solver's error, if the last further solve found no solution.
        self.failure: Exception | None = None

    def option(self, name: str) -> Any:
        """Return an option of the solve. Those that were not passed come from conda's settings."""
        value = self._options.get(name, NULL)
        return getattr(context, name, False) if value is NULL else value

    def may_retry(self, error: BaseException | None) -> bool:
        """Tell whether conda should try again after an error, with nothing frozen."""
        frozen = self.option("update_modifier") == UpdateModifier.FREEZE_INSTALLED
        return bool(frozen and self.installed and getattr(error, "allow_retry", True))

    def will_retry(self, error: BaseException | None) -> bool:
        """Tell whether conda is sure to try again, so that this error will never be shown."""
        return self.may_retry(error) and bool(self.option("should_retry_solve"))

    @cached_property
    def installed(self) -> Environment:
        return by_name(PrefixData(self.prefix).iter_records())

    @cached_property
    def history(self) -> list[Spec]:
        """Return the specs that the user gave earlier, for packages that this command omits."""
        if self.option("prune"):
            return []
        asked = {spec.name for spec in self.specs}
        specs = History(self.prefix).get_requested_specs_map()
        return [spec for name, spec in specs.items() if name not in asked]

    @property
    def wanted(self) -> list[Spec]:
        return [*self.specs, *self.history]

    @cached_property
    def pins(self) -> list[Spec]:
        return [] if self.option("ignore_pinned") else list(get_pinned_specs(self.prefix))

    def first(self, hide_arch: bool) -> Solution:
        """Run conda's own solve, with its own output and its own errors."""
        return self._run(Plan(hide_arch=hide_arch), self._args, self._kwargs)

    def again(self, plan: Plan, specs: Iterable[Spec] | None = None) -> Solution | None:
        """Solve once more, perhaps for other specs. Return None if there is no solution."""
        self.rewind()
        self.failure = None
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
            self.failure = error
            self.rewind()  # conda may try again, with fewer packages frozen
            return None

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
        """Put the solver back as it was before the first solve, but keep its index."""
        self.solver.rewind()
        self.solver.restore(self._initial_state)

    def finish(self, solution: Solution) -> Any:
        """Return a solution to conda, which also writes the history from the solver's state."""
        self.solver.restore(solution.state)
        return solution.answer


def build_patterns(specs: Iterable[Spec]) -> list[tuple[str, str]]:
    """Return what `Request.patterns` holds."""
    return [(spec.name, spec.get_raw_value("build") or "") for spec in specs]
