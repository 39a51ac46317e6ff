"""Passes the helper's variables into source builds, and their output back to the helper.

The helper hears only of a source that shows signs of CUDA. A fault here leaves the build as pip
would run it, and is reported when the command ends.
"""

from __future__ import annotations

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .candidates import import_folders, required_name
from .cuda_code import has_kernel_sources, may_compile_cuda
from .messages import tell
from .resolver import ResolveFilter
from .wrappers import Method, call_pip, replaced


class BuildWrappers:
    """Wraps the steps of pip's source builds."""

    def __init__(self, resolve: ResolveFilter, options: Any) -> None:
        self._filter = resolve
        # We pin no build requirement if the user has given build constraints.
        self._may_pin = not getattr(options, "build_constraints", None)
        self._may_compile_cuda: dict[str, bool] = {}
        self._variables: dict[str, Mapping[str, str]] = {}
        #: For each source that imports the framework without requiring it: the framework's pin,
        #: and whether the build borrows it from the environment.
        self._frameworks: dict[str, tuple[str, bool]] = {}
        #: Whether the step that has just failed can succeed if it is run again.
        self._is_cured = False
        #: The explanation of each failed build. It is printed only if the command fails too.
        self.remarks_on_failure: list[str] = []
        self.fault: Exception | None = None

    def wrap(self, stack: contextlib.ExitStack) -> None:
        """Wrap each step in which pip runs a build backend, so that all get the same variables."""
        from pip._internal.distributions.sdist import SourceDistribution
        from pip._internal.req.req_install import InstallRequirement

        wrappers: list[tuple[Any, str, Method]] = [
            (SourceDistribution, "prepare_distribution_metadata", self._retry),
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

    def _retry(self, step: Method, *args: Any, **kwargs: Any) -> Any:
        """Run a step, and again as long as its failure has a cure."""
        while True:
            self._is_cured = False
            try:
                return call_pip(step, *args, **kwargs)
            except Exception:
                if not self._is_cured:
                    raise

    def _install_backend(self, original: Method, source: Any, *args: Any, **kwargs: Any) -> Any:
        ireq = source.req
        ireq.pyproject_requires = self._pinned(ireq.pyproject_requires)
        pin, is_borrowed = self._frameworks.get(ireq.unpacked_source_directory, ("", False))
        if pin and not is_borrowed:
            ireq.pyproject_requires = [*ireq.pyproject_requires, pin]
        result = call_pip(original, source, *args, **kwargs)
        if is_borrowed:  # an older pip has only now made the build's environment
            with self._catching_fault():
                _lend_environment(ireq)
        return result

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
        self._warn_before(ireq)
        while True:
            self._is_cured = False
            with self._with_build_variables(ireq) as output:
                wheel = call_pip(original, ireq, *args, **kwargs)
            if output is not None and wheel:
                # The libraries of an editable package are not in its wheel.
                self._note_success(ireq, output, None if ireq.editable else wheel)
            elif output is not None:
                self._note_failure(ireq, output)
            if wheel or not self._is_cured:
                return wheel

    def _install(self, original: Method, ireq: Any, *args: Any, **kwargs: Any) -> Any:
        """Wrap the install too, since an older pip compiles in `setup.py install`."""
        if ireq.is_wheel:
            return call_pip(original, ireq, *args, **kwargs)
        return self._retry(self._install_source, original, ireq, *args, **kwargs)

    def _install_source(self, original: Method, ireq: Any, *args: Any, **kwargs: Any) -> Any:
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

        def is_hidden(output: list[str]) -> bool:
            return bool(self._lacking_framework(ireq, output))

        with _added_to_environment(variables), _recorded_output(is_hidden) as output:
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
                own = _own_folders(ireq)
                _, is_borrowed = self._frameworks.get(source, ("", False))
                folders = own if own and not is_borrowed else [*own, *import_folders()]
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

    def _warn_before(self, ireq: Any) -> None:
        with self._catching_fault():
            source = ireq.unpacked_source_directory
            if self._variables_for(ireq) is not None and has_kernel_sources(source):
                for warning in self._ask("warnings_before", source, ireq.name) or ():
                    tell(warning)

    def _note_success(self, ireq: Any, output: list[str], wheel: str | None) -> None:
        with self._catching_fault():
            source, text = ireq.unpacked_source_directory, "\n".join(output)
            for remark in self._ask("remarks_on_success", source, ireq.name, text, wheel) or ():
                tell(remark)

    def _note_failure(self, ireq: Any, output: list[str]) -> None:
        """Change what the build gets, if that may cure its failure. Otherwise explain it."""
        with self._catching_fault():
            source, text = ireq.unpacked_source_directory, "\n".join(output)
            framework = self._lacking_framework(ireq, output)
            if framework:
                pin, is_borrowed = self._frameworks[source] = framework
                del self._variables[source]
                if is_borrowed:
                    _lend_environment(ireq)
                tell(f"note: building again with {pin}, which it imports and does not require")
                self._is_cured = True
                return
            variables = self._ask("without_switches", source)
            if variables is not None:
                self._variables[source], self._is_cured = variables, True
                return
            remarks = self._ask("remarks_on_failure", source, text, import_folders())
            self.remarks_on_failure += remarks or ()

    def _lacking_framework(self, ireq: Any, output: list[str]) -> Any:
        """Return an entry for `_frameworks` if an isolated build has failed for want of one."""
        with self._catching_fault():
            if _own_folders(ireq) and ireq.unpacked_source_directory not in self._frameworks:
                return self._ask("framework_for", "\n".join(output), import_folders())
        return None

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


def _own_folders(ireq: Any) -> list[str]:
    """Return the folders of a build's isolated environment, if it has one."""
    return list(getattr(ireq.build_env, "lib_dirs", getattr(ireq.build_env, "_lib_dirs", [])))


def _lend_environment(ireq: Any) -> None:
    """Let an isolated build import the environment's packages, after its own requirements."""
    folder = _own_folders(ireq)[-1]
    lent = [path for path in import_folders() if path.endswith("-packages")]
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, "gpu-arch-lent.pth"), "w", encoding="ascii") as file:
        file.write(f"import sys; sys.path += {lent!a}\n")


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
def _recorded_output(is_hidden: Callable[[list[str]], bool]) -> Iterator[list[str]]:
    """Collect a build's output. pip logs each line with `verbose`, shown or not.

    `is_hidden` tells from the output whether to leave out pip's report of a failure.
    """
    subprocess_logger: Any = logging.getLogger("pip.subprocessor")
    lines: list[str] = []

    def record(original: Method, message: Any, *args: Any, **kwargs: Any) -> None:
        if not args:
            lines.append(str(message))
        original(message, *args, **kwargs)

    def report(original: Method, *args: Any, **kwargs: Any) -> None:
        if not is_hidden(lines):
            original(*args, **kwargs)

    with contextlib.ExitStack() as stack:
        for name, wrapper in (("verbose", record), ("error", report)):
            wrapped = _around(getattr(subprocess_logger, name), wrapper)
            stack.enter_context(replaced(subprocess_logger, name, wrapped))
        yield lines
