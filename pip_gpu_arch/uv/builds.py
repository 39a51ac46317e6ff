"""Gives uv's source builds our variables. uv has one environment for all builds of a command."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from gpu_arch.context import Context
from gpu_arch.evidence import Effort, contents_of
from gpu_arch.evidence.installed import installed_packages
from gpu_arch.judge.disk import cuda_contents
from gpu_arch.judge.wheels import Distribution, artifact_of
from gpu_arch.model import CudaVersion
from gpu_arch.toolkit.building import CudaBuild, explain_isolation, imports, speaks_of_cuda
from gpu_arch.toolkit.demand import Framework
from gpu_arch.toolkit.frameworks import framework_in, framework_name
from gpu_arch.toolkit.variables import HOST_OF_FRAMEWORK
from pip_gpu_arch.uv.output import Answer
from pip_gpu_arch.uv.question import Question

_NO_ISOLATION = "--no-build-isolation"
_HIGHEST_OWN_CODE = 2
_CHOOSE_COMPILERS = ("CUDA_HOME", *HOST_OF_FRAMEWORK)


class Sources(NamedTuple):
    """What a command builds."""

    #: Folders that show signs of CUDA.
    trees: Sequence[str] = ()
    #: sdists and repositories, which only uv sees the inside of.
    has_archives: bool = False
    #: Whether an isolated build is known to require the framework.
    asks_for_framework: bool = False


class BuildConstraint:
    """The release of the framework that isolated builds get. Only `uv pip` takes one."""

    def __init__(self, name: str, path: Path) -> None:
        self._name = name
        self._path = path
        self.variables: dict[str, str] = {}

    def hold_to(self, version: str | None) -> None:
        self.variables = {}
        if version:
            # The build's index may lack the local tag. Without one, any tag will do.
            self._path.write_text(f"{self._name}=={version.partition('+')[0]}\n", encoding="utf-8")
            # The variable is split at spaces, and a URL has none.
            self.variables = {"UV_BUILD_CONSTRAINT": self._path.as_uri()}

    def is_in_the_way(self, failure: Answer) -> bool:
        return bool(self.variables) and failure.lacks_for_build(self._name)


class Builds:
    """The builds of one command. `coming` is the framework's file, if the command installs one.

    uv does not tell whether an archive is an extension of the framework's. Where the compilers
    depend on that, it is built as a plain one first, and again if its failure shows otherwise.
    """

    def __init__(
        self,
        question: Question,
        context: Context,
        coming: Distribution | None,
        sources: Sources,
        constraint: BuildConstraint | None,
    ) -> None:
        self._question = question
        self._uv = question.uv
        self._arguments = arguments = question.arguments
        self._context = context
        self._sources = sources
        self._constraint = constraint
        self._name = framework_name(context.rules)
        self._folders = question.folders()

        framework = self._framework(coming)
        if constraint:
            constraint.hold_to(framework.version if framework else None)
        is_isolated = not arguments.is_on(_NO_ISOLATION)
        self._is_isolated = is_isolated and not arguments.has(f"{_NO_ISOLATION}-package")
        # The headers of a framework that is about to go are of no use.
        folders = [] if coming else self._folders
        self._extension = CudaBuild(context, framework, folders, os.environ, self._is_isolated)
        self._build = self._first_build()

    def _framework(self, coming: Distribution | None) -> Framework | None:
        if not coming:
            return framework_in(self._folders, self._context.rules)
        wheel = artifact_of(coming)
        major = contents_of(wheel, self._context, Effort.RECALL).kernels.cuda
        return Framework(self._name, wheel.version, CudaVersion(major, 0) if major else None)

    def _first_build(self) -> CudaBuild:
        sources = self._sources
        if sources.asks_for_framework or any(imports(tree, self._name) for tree in sources.trees):
            return self._extension
        if sources.has_archives and not self._is_isolated:
            return self._extension
        plain = CudaBuild(self._context, None, [], os.environ, self._is_isolated)
        ways = (plain.variables, self._extension.variables)
        is_alike = all(ways[0].get(name) == ways[1].get(name) for name in _CHOOSE_COMPILERS)
        # An extension's variables then only add its headers.
        return self._extension if sources.has_archives and is_alike else plain

    @property
    def variables(self) -> dict[str, str]:
        return {**self._build.variables, **(self._constraint.variables if self._constraint else {})}

    def change_after(self, failure: Answer) -> str | None:
        """Take another way if the failure shows one, and say how the next try differs."""
        if self._constraint and self._constraint.is_in_the_way(failure):
            self._constraint.hold_to(None)
            return f"with a {self._name} of the build's own choice"
        if self._build is not self._extension and failure.has_run(self._name):
            has_changed = self._build.variables != self._extension.variables
            self._build = self._extension
            return f"with the compilers that {self._name} needs" if has_changed else None
        return None

    def run(self, run_uv: Callable[[], int]) -> int:
        """Run uv, and again if a failure shows a better way. It installs only once all is built."""
        while True:
            with self._uv.given(self.variables), self._uv.overheard() as heard:
                code = run_uv()
            answer = Answer.of_overheard(code, heard)
            is_interrupted = code > _HIGHEST_OWN_CODE
            has_failed = answer.has_failed_build and not is_interrupted
            change = self.change_after(answer) if has_failed else None
            if not change:
                break
            self._context.say(f"note: building again, {change}")

        # A fault in a remark must not change how the install has ended.
        with contextlib.suppress(Exception):
            for remark in self._remarks(answer):
                self._context.say(remark)
        return code

    def _remarks(self, answer: Answer) -> list[str]:
        if answer.succeeded:
            messages = self._build.messages
            return messages if messages and self._has_kernels(answer.built) else []
        if not answer.has_failed_build:
            return []
        if self._build.missing_framework(answer.errors):
            return [self._explain_isolation(answer)]
        return self._build.remarks_on_failure(answer.errors)

    def _has_kernels(self, names: Collection[str]) -> bool:
        for package in installed_packages(self._question.folders(), names=names):
            contents = cuda_contents(package, self._context)
            if contents and contents.kernels.groups:
                return True
        return False

    def _explain_isolation(self, failure: Answer) -> str:
        name = failure.failed_package
        option = f"{_NO_ISOLATION}-package={name}" if name else _NO_ISOLATION
        # Our own options must come before the words of a program that `uv run` starts.
        options = self._context.machine_options
        again = ["gpu-arch", "uv", *self._arguments.as_typed(option, *options)]
        install = [*self._question.installer, *options]
        return explain_isolation(self._name, self._folders, install, again)


def may_be_cured(failure: Answer, framework: str) -> bool:
    """Tell whether a build that has failed in a dry run may succeed with our variables."""
    return speaks_of_cuda(failure.errors) or failure.has_run(framework)
