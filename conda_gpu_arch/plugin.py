"""Registers our hooks. Every conda command loads this, so the work is imported when it is due."""

# mypy: allow-untyped-decorators

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from importlib import import_module
from typing import Any

from conda.plugins import hookimpl, types

_INSTALLING = {"create", "install", "update", "env_create", "env_update"}
_SETTINGS = {
    "override": "The GPUs to install for, like 6.1,12.0, in place of this machine's.",
    "driver": "The driver's CUDA version, like 12.8, in place of this machine's.",
    "mode": "filter, warn or off: what to do about builds that cannot run on the GPUs.",
    "catalog": "More catalog files, with a site's own builds and projects.",
    "cache": "The folder where scans are kept.",
    "timeout": "The seconds that the driver has to answer.",
}

#: A hook that sees, and may replace, what all other plugins gave.
Wrapper = Generator[None, list[Iterable[Any]], list[Iterable[Any]]]


def _lazy(module: str, function: str) -> Any:
    return lambda *args: getattr(import_module(f"conda_gpu_arch.{module}"), function)(*args)


@hookimpl(wrapper=True)
def conda_virtual_packages() -> Wrapper:
    from conda_gpu_arch.virtual import with_gpu_packages

    results = yield
    return [with_gpu_packages([package for packages in results for package in packages])]


@hookimpl(wrapper=True)
def conda_solvers() -> Wrapper:
    from conda_gpu_arch.solvers import filtered

    results = yield
    return [[filtered(solver) for solvers in results for solver in solvers]]


@hookimpl
def conda_settings() -> Iterator[Any]:
    from conda.common.configuration import PrimitiveParameter

    for key, description in _SETTINGS.items():
        parameter = PrimitiveParameter("", element_type=str)
        yield types.CondaSetting(f"gpu_arch_{key}", description, parameter)


@hookimpl
def conda_pre_commands() -> Iterator[Any]:
    yield types.CondaPreCommand("gpu-arch", _lazy("transaction", "before"), _INSTALLING)


@hookimpl
def conda_post_commands() -> Iterator[Any]:
    yield types.CondaPostCommand("gpu-arch", _lazy("transaction", "after"), _INSTALLING)


@hookimpl
def conda_health_checks() -> Iterator[Any]:
    yield types.CondaHealthCheck("gpu-arch", _lazy("health", "check"))


@hookimpl
def conda_subcommands() -> Iterator[Any]:
    summary = "Find CUDA builds that run on your GPUs."
    action = _lazy("subcommand", "run")
    yield types.CondaSubcommand(name="gpu-arch", summary=summary, action=action)
