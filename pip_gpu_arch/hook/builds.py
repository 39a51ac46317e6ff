"""Passes the helper's variables into builds from source, and their output back to it.

The helper hears only of a source that shows signs of CUDA. A fault here leaves the build as pip
would run it, and is reported when the command ends.
"""

from __future__ import annotations

import contextlib
import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .candidates import import_folders, required_name
from .cuda_code import may_compile_cuda
from .handover import Method, call_pip, replaced
from .resolver import Filter
from .speech import tell


class Builds:
    """`command` is pip's subcommand, and its arguments."""

    def __init__(self, resolve: Filter, command: Sequence[str], options: Any) -> None:
        self._filter = resolve
        self._command = list(command)
        # The user's own choice of a build's requirements stands.
        self._may_pin = not getattr(options, "build_constraints", None)
        self._may_compile_cuda: dict[str, bool] = {}
        self._variables: dict[str, Mapping[str, str]] = {}
        #: What there is to say of each build that has failed, if the command does too.
        self.remarks_on_failure: list[str] = []
        self.fault: Exception | None = None

    def wrap(self, stack: contextlib.ExitStack) -> None:
        """pip runs a build in several steps, far apart. Each gets the same variables."""
        from pip._internal.distributions.sdist import SourceDistribution
        from pip._internal.req.req_install import InstallRequirement

        wrappers: list[tuple[Any, str, Method]] = [
            (SourceDistribution, "_prepare_build_backend", self._install_backend),
            (SourceDistribution, "_get_build_requires_wheel", self._get_requires),
            (SourceDistribution, "_get_build_requires_editable", self._get_requires),
            (InstallRequirement, "prepare_metadata", self._step),
            (InstallRequirement, "install", self._install),
            (sys.modules.get("pip._internal.wheel_builder"), "_build_one", self._build_wheel),
        ]
        for owner, name, wrapper in wrappers:
            if hasattr(owner, name):  # `pip download` builds no wheel
                stack.enter_context(replaced(owner, name, _around(getattr(owner, name), wrapper)))

    # The wrappers. Each takes pip's function first.

    def _install_backend(self, original: Method, source: Any, *args: Any, **kwargs: Any) -> Any:
        source.req.pyproject_requires = self._pinned(source.req.pyproject_requires)
        return call_pip(original, source, *args, **kwargs)

    def _get_requires(self, original: Method, source: Any) -> Any:
        with self._steered(source.req):
            requires = list(call_pip(original, source))
        # What the first requirements have brought is installed by now, and stays.
        first = set(map(required_name, source.req.pyproject_requires))
        later = [text for text in requires if required_name(text) not in first]
        if self._names_covered(later):
            self._variables.pop(source.req.unpacked_source_directory, None)  # its torch is to come
        return [text for text in requires if text not in later] + self._pinned(later)

    def _step(self, original: Method, ireq: Any, *args: Any, **kwargs: Any) -> Any:
        with self._steered(ireq):
            return call_pip(original, ireq, *args, **kwargs)

    def _build_wheel(self, original: Method, ireq: Any, *args: Any, **kwargs: Any) -> Any:
        with self._steered(ireq) as output:
            wheel = call_pip(original, ireq, *args, **kwargs)
        if output is not None and wheel:
            self._note_success(ireq, output, wheel)
        elif output is not None:
            self._note_failure(ireq, output)
        return wheel

    def _install(self, original: Method, ireq: Any, *args: Any, **kwargs: Any) -> Any:
        """An older pip may compile here, by `setup.py install` or `setup.py develop`."""
        if ireq.is_wheel:
            return call_pip(original, ireq, *args, **kwargs)
        with self._steered(ireq) as output:
            result = call_pip(original, ireq, *args, **kwargs)
        if output is not None:
            self._note_success(ireq, output, None)
        return result

    # The parts.

    @contextlib.contextmanager
    def _steered(self, ireq: Any) -> Iterator[list[str] | None]:
        """Gives the lines that the step prints, or None for a build that is left alone."""
        variables = self._variables_for(ireq)
        if variables is None:
            yield None
            return
        with _added_to_environment(variables), _recorded_output() as output:
            try:
                yield output
            except Exception as error:
                # A backend that cannot be imported prints nothing, and its error holds the cause.
                causes = [getattr(cause, "traceback", "") for cause in (error, error.__context__)]
                self._note_failure(ireq, [*output, *map(str, causes)])
                raise

    def _variables_for(self, ireq: Any) -> Mapping[str, str] | None:
        with self._noting_fault():
            source = ireq.unpacked_source_directory
            if source not in self._may_compile_cuda:
                self._may_compile_cuda[source] = may_compile_cuda(source)
            if self._may_compile_cuda[source] and source not in self._variables:
                own = getattr(ireq.build_env, "lib_dirs", getattr(ireq.build_env, "_lib_dirs", []))
                folders = own or import_folders()
                self._variables[source] = self._ask(
                    "steer", source, folders, dict(os.environ), bool(own)
                )
            return self._variables.get(source)
        return None

    def _pinned(self, requires: list[str]) -> list[str]:
        with self._noting_fault():
            if self._may_pin and self._names_covered(requires):
                return self._ask("pinned", requires) or requires
        return requires

    def _names_covered(self, requires: Sequence[str]) -> bool:
        consultation = self._filter.consultation
        names = set(map(required_name, requires))
        return bool(consultation and names & consultation.watch.covered)

    def _note_success(self, ireq: Any, output: list[str], wheel: str | None) -> None:
        with self._noting_fault():
            source = ireq.unpacked_source_directory
            for remark in self._ask("remarks_on_success", source, "\n".join(output), wheel) or ():
                tell(remark)

    def _note_failure(self, ireq: Any, output: list[str]) -> None:
        with self._noting_fault():
            source, text = ireq.unpacked_source_directory, "\n".join(output)
            remarks = self._ask("remarks_on_failure", source, text, self._command, import_folders())
            self.remarks_on_failure += remarks or ()

    def _ask(self, question: str, *arguments: Any) -> Any:
        """None if this command is left alone, for whatever reason."""
        consultation = self._filter.consultation
        if self.fault or not consultation or not consultation.filters():
            return None
        return consultation.ask("builds", question, *arguments)

    @contextlib.contextmanager
    def _noting_fault(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.fault = error


def _around(original: Method, wrapper: Method) -> Method:
    """A plain function, which a class binds as it did the original."""

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return wrapped


@contextlib.contextmanager
def _added_to_environment(variables: Mapping[str, str]) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(earlier)


@contextlib.contextmanager
def _recorded_output() -> Iterator[list[str]]:
    """pip hands each line of a build to this method, whether or not it is shown."""
    subprocess_logger: Any = logging.getLogger("pip.subprocessor")
    lines: list[str] = []

    def record(original: Method, message: Any, *args: Any, **kwargs: Any) -> None:
        if not args:
            lines.append(str(message))
        original(message, *args, **kwargs)

    with replaced(subprocess_logger, "verbose", _around(subprocess_logger.verbose, record)):
        yield lines
