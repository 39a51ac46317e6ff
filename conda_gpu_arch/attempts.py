"""Runs one solver several times on one request, and leaves it as the chosen run left it."""

from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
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

from conda_gpu_arch.host import no_update_notice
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


class Solution(NamedTuple):
    """`answer` is what the solver returned, and `state` what conda reads from it afterwards."""

    answer: Any
    packages: Environment
    state: dict[str, Any]


class Attempts:
    #: Whether its solutions are guesses, which are not worth reading a file for.
    guessing = False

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
        self._start = self.solver.state()
        self._solved: dict[Hashable, Solution] = {}
        self.prefix = str(solver.prefix)
        self.specs: list[Spec] = sorted(solver.specs_to_add, key=str)

    def option(self, name: str) -> Any:
        value = self._options.get(name, NULL)
        return getattr(context, name, False) if value is NULL else value

    def may_retry(self, error: BaseException | None) -> bool:
        """Whether conda should try again after an error, with nothing frozen."""
        frozen = self.option("update_modifier") == UpdateModifier.FREEZE_INSTALLED
        return bool(frozen and self.installed and getattr(error, "allow_retry", True))

    def will_retry(self, error: BaseException | None) -> bool:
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

    def first(self, plan: Plan) -> Solution:
        """conda's own solve, with its own output."""
        return self._run(plan, self._args, self._kwargs)

    def first_anew(self, after_failure: bool) -> Solution:
        """conda's own solve and diagnosis, after a solve of ours has taken the first turn."""
        self.rewind()
        with self._repeating(silent=self.solver.quick and not after_failure):
            return self.first(Plan())

    def _run(self, plan: Plan, args: Sequence[Any], kwargs: dict[str, Any]) -> Solution:
        token = PLAN.set(plan)
        try:
            answer = self._solve(*args, **kwargs)
        finally:
            PLAN.reset(token)
        return Solution(answer, by_name(answer), self.solver.state())

    def again(self, plan: Plan, specs: Iterable[Spec] | None = None) -> Solution:
        """Solve once more, perhaps for other specs."""
        if specs in (None, self.specs) and plan.key in self._solved:
            return self._solved[plan.key]
        self.rewind()
        if specs is not None:
            self.solver.ask_for(specs)
        options = dict(self._options)
        if plan.replaced and self.option("update_modifier") == UpdateModifier.FREEZE_INSTALLED:
            options["update_modifier"] = UpdateModifier.UPDATE_SPECS
        plan.repeated = True
        with self._repeating(silent=self.solver.quick or specs is not None):
            return self._run(plan, (), options)

    def remember(self, plan: Plan, solution: Solution) -> None:
        self._solved[plan.key] = solution

    @contextlib.contextmanager
    def _repeating(self, silent: bool) -> Iterator[None]:
        output = io.StringIO() if silent else sys.stdout
        with contextlib.redirect_stdout(output), no_update_notice():
            yield

    def rewind(self) -> None:
        self.solver.rewind()
        self.solver.restore(self._start)

    def finish(self, solution: Solution) -> Any:
        self.solver.restore(solution.state)
        return solution.answer
