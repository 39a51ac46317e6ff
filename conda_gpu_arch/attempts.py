"""Runs one solver several times on one request, and leaves it as the chosen run left it."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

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

from conda_gpu_arch.records import Environment, by_name
from conda_gpu_arch.solvers.base import PLAN, Filtered, Plan

#: conda's `MatchSpec`.
Spec = Any

#: The ways in which solvers say that there is no solution.
UNSOLVABLE = (
    UnsatisfiableError,
    PackagesNotFoundError,
    ResolvePackageNotFound,
    SpecsConfigurationConflictError,
)
_OPTIONS = "update_modifier deps_modifier prune ignore_pinned force_remove should_retry_solve"
_REQUEST = ("specs_to_add", "unmerged_specs_to_add", "_unmerged_specs_to_add")
_STATE = (*_REQUEST, "neutered_specs")


class Solution(NamedTuple):
    """`answer` is what the solver returned, and `state` what conda reads from it afterwards."""

    answer: Any
    packages: Environment
    state: dict[str, Any]


class Attempts:
    def __init__(
        self,
        solver: Filtered,
        solve: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> None:
        self.solver, self._solve = solver, solve
        self._args, self._kwargs = args, kwargs
        self._options = dict(zip(_OPTIONS.split(), args, strict=False)) | kwargs
        self._start = self._state()
        self.prefix = str(solver.prefix)
        self.specs: list[Spec] = sorted(solver.specs_to_add, key=str)

    def option(self, name: str) -> Any:
        value = self._options.get(name, NULL)
        return getattr(context, name, False) if value is NULL else value

    @property
    def repodata(self) -> str:
        """The name of the channels' files that the solver reads."""
        return str(self.solver._repodata_fn)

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

    def first(self, plan: Plan) -> Solution:
        """conda's own solve, with its own output."""
        token = PLAN.set(plan)
        try:
            answer = self._solve(*self._args, **self._kwargs)
        finally:
            PLAN.reset(token)
        return Solution(answer, by_name(answer), self._state())

    def again(self, plan: Plan, specs: Iterable[Spec] | None = None) -> Solution:
        """Solve once more and in silence, perhaps for other specs."""
        self.rewind()
        if specs is not None:
            vars(self.solver).update(dict.fromkeys(_REQUEST, frozenset(specs)))
        options = dict(self._options)
        if plan.replaced and self.option("update_modifier") == UpdateModifier.FREEZE_INSTALLED:
            options["update_modifier"] = UpdateModifier.UPDATE_SPECS
        token = PLAN.set(plan)
        try:
            with _silence():
                answer = self._solve(**options)
        finally:
            PLAN.reset(token)
        return Solution(answer, by_name(answer), self._state())

    def rewind(self) -> None:
        self.solver.rewind()
        vars(self.solver).update(self._start)

    def finish(self, solution: Solution) -> Any:
        vars(self.solver).update(solution.state)
        return solution.answer

    def _state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self.solver).items() if name in _STATE}


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    # The classic solver can spend minutes on hints, which would only blame the wrong thing.
    with (
        contextlib.redirect_stdout(io.StringIO()),
        context._override("notify_outdated_conda", False),
        context._override("unsatisfiable_hints", False),
    ):
        yield
