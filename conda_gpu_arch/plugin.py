"""Registers our hooks with conda.

Every conda command loads this module, so each hook imports its code only when it is called.
Each hook also runs under `_guard`, so that no error of ours reaches conda.
"""

# mypy: allow-untyped-decorators

from __future__ import annotations

import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from conda.exceptions import CondaError
from conda.plugins import hookimpl, types

_INSTALLING = {"create", "install", "update", "env_create", "env_update"}
_SETTINGS = {
    "override": "The GPUs to install for, like 6.1,12.0, in place of this machine's.",
    "driver": "The driver's CUDA version, like 12.8, in place of this machine's.",
    "mode": "filter, warn or off: what to do about builds that cannot run on the GPUs.",
    "catalog": "More catalog files, with a site's own builds and projects.",
    "cache": "The folder where scans are kept.",
    "timeout": "The seconds that the driver has to answer.",
    "probe_timeout": "The seconds that one command may spend reading builds on servers.",
    "torch_index": "off, auto or a mirror's URL: whether `pip:` sections use PyTorch's indexes.",
    "prebuilt_index": "The same, for the index with prebuilt wheels of extensions.",
}

#: A hook that sees, and may replace, what all other plugins gave.
Wrapper = Generator[None, list[Iterable[Any]], list[Iterable[Any]]]


@hookimpl(wrapper=True)
def conda_virtual_packages() -> Wrapper:
    results = yield
    packages = [package for result in results for package in result]
    with _guard():
        from conda_gpu_arch.virtual import with_gpu_packages

        packages = with_gpu_packages(packages)
    return [packages]


@hookimpl(wrapper=True)
def conda_solvers() -> Wrapper:
    results = yield
    solvers = [solver for result in results for solver in result]
    with _guard():
        from conda_gpu_arch.solvers import filtered

        solvers = [filtered(solver, _solve_final_state) for solver in solvers]
    return [solvers]


def _solve_final_state(solver: Any, *args: Any, **kwargs: Any) -> Any:
    """Replace the method of this name in each solver."""
    attributes = dict(vars(solver))
    with _guard(passes=(CondaError,)):  # that error is conda's own failure, or our refusal
        from conda_gpu_arch.solving.solve import solve

        return solve(solver, args, kwargs)

    # The fault may have left exclusions behind, or may lie in a method that we override. So the
    # solver starts again as it came, under its own class.
    filtered_class = type(solver)
    solver.__dict__ = attributes
    solver.__class__ = filtered_class.unfiltered_class
    try:
        return solver.solve_final_state(*args, **kwargs)
    finally:
        solver.__class__ = filtered_class


@hookimpl
def conda_settings() -> Iterator[Any]:
    from conda.common.configuration import PrimitiveParameter

    for key, description in _SETTINGS.items():
        parameter = PrimitiveParameter("", element_type=str)
        yield types.CondaSetting(f"gpu_arch_{key}", description, parameter)


@hookimpl
def conda_pre_commands() -> Iterator[Any]:
    yield types.CondaPreCommand("gpu-arch", _before_install, _INSTALLING)


def _before_install(command: str) -> None:
    with _guard(passes=(CondaError,)):  # that error reports a malformed setting
        from conda_gpu_arch.transaction import before_install

        before_install(command)


@hookimpl
def conda_post_commands() -> Iterator[Any]:
    yield types.CondaPostCommand("gpu-arch", _after_install, _INSTALLING)


def _after_install(_command: str) -> None:
    with _guard():
        from conda_gpu_arch.transaction import after_install

        after_install()


@hookimpl
def conda_health_checks() -> Iterator[Any]:
    yield types.CondaHealthCheck("gpu-arch", _check_health)


def _check_health(prefix: str, verbose: bool) -> None:
    with _guard():
        from conda_gpu_arch.health import check

        check(prefix, verbose)


@hookimpl
def conda_subcommands() -> Iterator[Any]:
    summary = "Find CUDA builds that run on your GPUs."
    yield types.CondaSubcommand(name="gpu-arch", summary=summary, action=_run_subcommand)


def _run_subcommand(arguments: Sequence[str]) -> int:
    from conda_gpu_arch.configuration import run_subcommand

    return run_subcommand(arguments)


@contextmanager
def _guard(passes: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Turn any error of ours into one warning, after which nothing more is filtered."""
    try:
        yield
    except passes:
        raise
    except Exception as error:
        try:
            from conda_gpu_arch.session import step_aside

            step_aside(error)
        except Exception as second_error:
            # A part of gpu-arch, or a package that it needs, is missing.
            _ask_to_reinstall(str(second_error))


@cache
def _ask_to_reinstall(cause: str) -> None:
    warning = f"gpu-arch: warning: nothing is filtered; reinstall gpu-arch ({cause})\n"
    with suppress(OSError, ValueError, AttributeError):  # the stream may be closed
        sys.stderr.write(warning)
