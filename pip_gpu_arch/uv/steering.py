"""Decides whether a command builds anything that may be CUDA, and so needs our variables."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from gpu_arch.base.locations import local_path
from gpu_arch.base.settings import FILTER
from gpu_arch.context import Context
from gpu_arch.toolkit.frameworks import framework_name
from pip_gpu_arch.uv.output import Answer
from pip_gpu_arch.uv.question import Limits, Question, Trial
from pip_gpu_arch.uv.signs import cuda_trees
from pip_gpu_arch.uv.view import View

if TYPE_CHECKING:
    from pip_gpu_arch.uv.builds import Builds, Sources


class Steering:
    """A question builds sdists for their metadata, so it may need the variables as well."""

    def __init__(self, question: Question, view: View, context: Context) -> None:
        self._question = question
        self._view = view
        self._context = context
        self._framework = framework_name(context.rules)
        #: What questions have shown by failing.
        self._sources: Sources | None = None
        self._failures: list[Answer] = []
        #: For the questions after the first.
        self.variables: dict[str, str] = {}

    def ask_again_after(self, first: Trial) -> Trial:
        """If the first question has failed in a build that we can help, return a better answer."""
        question = self._question
        if not question.steers_builds or not first.answer.has_failed_build:
            return first
        from pip_gpu_arch.uv.builds import Sources, may_be_cured

        # The first question bars the framework from builds.
        asks = question.takes_build_constraint and first.answer.lacks_for_build(self._framework)
        self._sources = Sources(has_archives=True, asks_for_framework=asks)
        if not asks and not may_be_cured(first.answer, self._framework):
            return first
        self._failures = [] if asks else [first.answer]
        builds = self._builds(first, Limits(), self._sources)
        while True:
            self.variables = builds.variables
            with question.uv.given(self.variables):
                trial = question.ask(Limits())
            if not trial.answer.has_failed_build or not builds.change_after(trial.answer):
                return trial
            self._failures.append(trial.answer)

    def builds_of(self, trial: Trial, limits: Limits) -> Builds | None:
        """Return the builds that the real run will make, if any."""
        if not self._question.steers_builds or self._question.arguments.has("--dry-run"):
            return None
        trees = cuda_trees(trial.pins.values())
        has_archives = bool(self._sources) or self._has_archives(trial, limits)
        if not trees and not has_archives:
            return None
        from pip_gpu_arch.uv.builds import Sources

        return self._builds(trial, limits, self._sources or Sources(trees, has_archives))

    def _has_archives(self, trial: Trial, limits: Limits) -> bool:
        pins = [pin for pin in trial.pins.values() if pin.url or trial.answer.would_download]
        for file in self._view.files(pins, limits).values():
            is_folder = file.location and os.path.isdir(local_path(file.location))
            if not is_folder and not file.filename.partition("#")[0].endswith(".whl"):
                return True
        return False

    def _builds(self, trial: Trial, limits: Limits, sources: Sources) -> Builds:
        from pip_gpu_arch.uv.builds import BuildConstraint, Builds

        question, context = self._question, self._context
        constraint = None
        if question.takes_build_constraint and context.settings.mode == FILTER:
            path = Path(question.uv.scratch(), "build-constraints.txt")
            constraint = BuildConstraint(self._framework, path)
        pin = trial.pins.get(self._framework)
        coming = self._view.files([pin], limits)[pin.name] if pin else None
        builds = Builds(question, context, coming, sources, constraint)
        for failure in self._failures:
            builds.change_after(failure)
        return builds
