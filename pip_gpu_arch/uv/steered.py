"""`uv pip install` and `uv pip sync`, steered from the first dry run on where they build."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from gpu_arch.context import Context
from gpu_arch.settings import FILTER
from gpu_arch.toolkit.frameworks import framework_name
from pip_gpu_arch.uv.faults import step_aside
from pip_gpu_arch.uv.program import Answer
from pip_gpu_arch.uv.requests import Limits, Request, Trial
from pip_gpu_arch.uv.sources import BuildConstraint, Sources, sources_among
from pip_gpu_arch.uv.view import View

if TYPE_CHECKING:
    from pip_gpu_arch.uv.builds import Builds


class SteeredRequest:
    """A request that has no environment is left as it is."""

    def __init__(self, request: Request, context: Context) -> None:
        self._request = request
        self._context = context
        self._framework = framework_name(context.rules)
        #: What dry runs have shown by failing.
        self._sources = Sources()
        self._failures: list[Answer] = []
        #: For the dry runs after the first.
        self.variables: dict[str, str] = {}

        is_users = request.arguments.has("--build-constraints") or os.getenv("UV_BUILD_CONSTRAINT")
        may_hold = request.has_environment and context.settings.mode == FILTER and not is_users
        self._constraint = BuildConstraint(self._framework, request.folder) if may_hold else None

    def first_trial(self, limits: Limits) -> Trial:
        constraint = self._constraint
        if constraint:
            constraint.bar()
        trial = self._try(limits, constraint.variables if constraint else {})
        if not self._request.has_environment or not trial.answer.has_failed_build:
            return trial

        from pip_gpu_arch.uv.builds import may_be_cured

        asks = bool(constraint and constraint.is_in_the_way(trial.answer))
        self._sources = Sources(has_archives=True, asks_for_framework=asks)
        if not asks and not may_be_cured(trial.answer, self._framework):
            return trial
        self._failures = [] if asks else [trial.answer]
        builds = self._builds(trial, limits, self._sources)
        while True:
            self.variables = builds.variables
            trial = self._try(limits, self.variables)
            if not trial.answer.has_failed_build or not builds.change_after(trial.answer):
                return trial
            self._failures.append(trial.answer)

    def run(self, trial: Trial, limits: Limits, run_uv: Callable[[], int]) -> int:
        """`trial` is the dry run of what `run_uv` does."""
        if not self._request.has_environment:
            return run_uv()
        try:
            sources = self._sources or sources_among(trial.pins.values(), trial.answer.sdists)
            builds = self._builds(trial, limits, sources) if sources else None
        except Exception as error:
            step_aside(error)
            builds = None
        return builds.run(run_uv) if builds else run_uv()

    def _try(self, limits: Limits, variables: dict[str, str]) -> Trial:
        with self._request.uv.given(variables):
            return self._request.try_with(limits)

    def _builds(self, trial: Trial, limits: Limits, sources: Sources) -> Builds:
        from pip_gpu_arch.uv.builds import Builds, Environment

        request, context = self._request, self._context
        view = View(request, context)
        environment = Environment(
            request.environment_options, trial.pins, lambda pin: view.files([pin], limits)[pin.name]
        )
        builds = Builds(
            request.uv, request.arguments, context, environment, sources, self._constraint
        )
        for failure in self._failures:
            builds.change_after(failure)
        return builds
