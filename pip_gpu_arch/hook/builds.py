"""Passes the helper's variables into source builds, and their output back to the helper.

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
from .messages import tell
from .resolver import ResolveFilter
from .wrappers import Method, call_pip, replaced


class BuildWrappers:
    """Wraps the steps of pip's source builds. `command` is pip's subcommand and arguments."""

    def __init__(self, resolve: ResolveFilter, command: Sequence[str], options: Any) -> None:
        self._filter = resolve
        self._command = list(command)
        # We pin no build requirement if the user has given build constraints.
        self._may_pin = not getattr(options, "build_constraints", None)
        self._may_compile_cuda: dict[str, bool] = {}
        self._variables: dict[str, Mapping[str, str]] = {}
        #: The explanation of each failed build. It is printed only if the command fails too.
        self.remarks_on_failure: list[str] = []
        self.fault: Exception | None = None

    def wrap(self, stack: contextlib.ExitStack) -> None:
        """Wrap each step in which pip runs a build backend, so that all get the same variables."""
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
        with self._with_build_variables(source.req):
            requires = list(call_pip(original, source))
        # The requirements in pyproject.toml are installed by now, so only others are pinned.
        first = set(map(required_name, source.req.pyproject_requires))
        later = [text for text in requires if required_name(text) not in first]
        if self._names_covered(later):
            # The variables depend on a framework that is yet to be installed.
            self._variables.pop(source.req.unpacked_source_directory, None)
        return [text for text in requires if text not in later] + self._pinned(later)

    def _step(self, original: Method, ireq: Any, *args: Any, **kwargs: Any) -> Any:
        with self._with_build_variables(ireq):
            return call_pip(original, ireq, *args, **kwargs)

    def _build_wheel(self, original: Method, ireq: Any, *args: Any, **kwargs: Any) -> Any:
        with self._with_build_variables(ireq) as output:
            wheel = call_pip(original, ireq, *args, **kwargs)
        if output is not None and wheel:
            self._note_success(ireq, output, wheel)
        elif output is not None:
            self._note_failure(ireq, output)
        return wheel

    def _install(self, original: Method, ireq: Any, *args: Any, **kwargs: Any) -> Any:
        """Wrap the install too, since an older pip compiles in `setup.py install`."""
        if ireq.is_wheel:
            return call_pip(original, ireq, *args, **kwargs)
        with self._with_build_variables(ireq) as output:
            result = call_pip(original, ireq, *args, **kwargs)
        if output is not None:
            self._note_success(ireq, output, None)
        return result

    @contextlib.contextmanager
    def _with_build_variables(self, ireq: Any) -> Iterator[list[str] | None]:
        """Set a CUDA build's variables, and yield its output lines. Yield None for other builds."""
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
        with self._catching_fault():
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
        with self._catching_fault():
            if self._may_pin and self._names_covered(requires):
                return self._ask("pinned", requires) or requires
        return requires

    def _names_covered(self, requires: Sequence[str]) -> bool:
        client = self._filter.client
        names = set(map(required_name, requires))
        return bool(client and names & client.covered.names)

    def _note_success(self, ireq: Any, output: list[str], wheel: str | None) -> None:
        with self._catching_fault():
            source = ireq.unpacked_source_directory
            for remark in self._ask("remarks_on_success", source, "\n".join(output), wheel) or ():
                tell(remark)

    def _note_failure(self, ireq: Any, output: list[str]) -> None:
        with self._catching_fault():
            source, text = ireq.unpacked_source_directory, "\n".join(output)
            remarks = self._ask("remarks_on_failure", source, text, self._command, import_folders())
            self.remarks_on_failure += remarks or ()

    def _ask(self, question: str, *arguments: Any) -> Any:
        """Ask the helper about a build. Return None after a fault, or if filtering is off."""
        client = self._filter.client
        if self.fault or not client or not client.filters():
            return None
        return client.ask("builds", question, *arguments)

    @contextlib.contextmanager
    def _catching_fault(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.fault = error


def _around(original: Method, wrapper: Method) -> Method:
    """Wrap a method in a plain function, which a class binds as it bound the original."""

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
    """Collect a build's output. pip logs each line with `verbose`, shown or not."""
    subprocess_logger: Any = logging.getLogger("pip.subprocessor")
    lines: list[str] = []

    def record(original: Method, message: Any, *args: Any, **kwargs: Any) -> None:
        if not args:
            lines.append(str(message))
        original(message, *args, **kwargs)

    with replaced(subprocess_logger, "verbose", _around(subprocess_logger.verbose, record)):
        yield lines
