"""uv's builds from source. uv has one environment for all of them, so the whole run is steered."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from gpu_arch.context import Context
from gpu_arch.evidence import Effort, contents_of
from gpu_arch.evidence.installed import installed_packages
from gpu_arch.model import CudaVersion
from gpu_arch.policy.disk import cuda_contents
from gpu_arch.policy.wheels import Distribution, artifact_of
from gpu_arch.toolkit.building import Build, imports
from gpu_arch.toolkit.demand import Framework
from gpu_arch.toolkit.failures import explain_isolation, speaks_of_cuda
from gpu_arch.toolkit.frameworks import framework_in, framework_name
from gpu_arch.toolkit.steering import HOST_OF_FRAMEWORK
from pip_gpu_arch.uv.arguments import Arguments
from pip_gpu_arch.uv.program import Answer, Pin, Uv
from pip_gpu_arch.uv.sources import BuildConstraint, Sources

_NO_ISOLATION = "--no-build-isolation"
_HIGHEST_OWN_CODE = 2
_CHOOSE_COMPILERS = ("CUDA_HOME", *HOST_OF_FRAMEWORK)


class Environment(NamedTuple):
    """That which is installed into."""

    #: For `uv pip show`.
    options: Sequence[str]
    #: What the command is about to install, once that is known.
    pins: Mapping[str, Pin]
    file_of: Callable[[Pin], Distribution]


class Builds:
    """uv does not tell whether an archive is an extension of the framework's. Where the compilers
    depend on that, it is built as a plain one first, and again if its failure shows otherwise."""

    def __init__(
        self,
        uv: Uv,
        arguments: Arguments,
        context: Context,
        environment: Environment,
        sources: Sources,
        constraint: BuildConstraint | None = None,
    ) -> None:
        self._uv = uv
        self._arguments = arguments
        self._context = context
        self._environment = environment
        self._sources = sources
        self._constraint = constraint
        self._name = framework_name(context.rules)
        self._folders = uv.folders_of([self._name, "setuptools"], environment.options)

        framework = self._framework()
        if constraint:
            constraint.hold_to(framework.version if framework else None)
        is_isolated = not arguments.is_on(_NO_ISOLATION)
        self._is_isolated = is_isolated and not arguments.has(f"{_NO_ISOLATION}-package")
        # The headers of a framework that is about to go are of no use.
        folders = [] if self._name in environment.pins else self._folders
        self._extension = Build(context, framework, folders, os.environ, self._is_isolated)
        self._build = self._first_build()

    def _framework(self) -> Framework | None:
        pin = self._environment.pins.get(self._name)
        if not pin:
            return framework_in(self._folders, self._context.rules)
        wheel = artifact_of(self._environment.file_of(pin))
        major = contents_of(wheel, self._context, Effort.RECALL).kernels.cuda
        return Framework(pin.name, wheel.version, CudaVersion(major, 0) if major else None)

    def _first_build(self) -> Build:
        sources = self._sources
        if sources.asks_for_framework or any(imports(tree, self._name) for tree in sources.trees):
            return self._extension
        if sources.has_archives and not self._is_isolated:
            return self._extension
        plain = Build(self._context, None, [], os.environ, self._is_isolated)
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
        """uv installs nothing until every build has succeeded, so it can be run again."""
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
        folders = self._uv.folders_of(names, self._environment.options) if names else []
        for package in installed_packages(folders, names=names):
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
        is_project = self._arguments.command[0] != "pip"
        install = ["gpu-arch", "uv", *(["add"] if is_project else ["pip", "install"]), *options]
        return explain_isolation(self._name, self._folders, install, again)


def may_be_cured(failure: Answer, framework: str) -> bool:
    """Whether a build that has failed in a dry run is worth another, steered."""
    return speaks_of_cuda(failure.errors) or failure.has_run(framework)
