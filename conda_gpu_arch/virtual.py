"""Provides `__cuda_arch` as CEP 46 defines it, and `__cuda` for a driver that the user names."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from conda.base.context import context
from conda.common.constants import NULL
from conda.plugins.types import CondaVirtualPackage

from conda_gpu_arch.configuration import override_of
from conda_gpu_arch.session import Session, current, has_stepped_aside
from conda_gpu_arch.solvers.base import running_plan
from gpu_arch.base.settings import OFF


def with_gpu_packages(packages: list[Any]) -> list[Any]:
    """Add our virtual packages to those of the other plugins."""
    session = current()
    if not session.installing:
        session.warn_of_mistake()
    named_driver = session.settings.driver or session.settings.least_driver
    if named_driver and not override_of("cuda"):
        cuda = CondaVirtualPackage("cuda", str(named_driver), "0")
        packages = [*_without(packages, "cuda"), cuda]
    # Solvers hold builds to `__cuda_arch`, so it must go whenever we say that nothing is filtered.
    target_is_unknown = session.warning and session.settings.mode == OFF
    if has_stepped_aside() or (target_is_unknown and not session.settings.gpus):
        return packages
    return _with_cuda_arch(packages, session)


def _with_cuda_arch(packages: list[Any], session: Session) -> list[Any]:
    others = _without(packages, "cuda_arch")
    plan = running_plan()
    if plan.hide_arch and plan.former_arch:
        return [*others, CondaVirtualPackage("cuda_arch", plan.former_arch, "0")]
    if plan.hide_arch:
        return others
    # Two plugins with one virtual package break conda. Theirs stands, unless the GPUs are named.
    if len(others) < len(packages) and not session.settings.gpus:
        return packages
    if not session.has_machine(context.subdirs):
        return others

    # conda waits for a child process of its own to find `__cuda`, and ours runs meanwhile.
    with ThreadPoolExecutor(1) as background:
        background.submit(_prepare, session)
        if not _has_cuda(packages):
            return others
    gpus = session.detection.machine.distinct
    if not gpus:
        return others
    lowest = gpus[0].capability
    return [*others, CondaVirtualPackage("cuda_arch", str(lowest), "0")]


def _prepare(session: Session) -> None:
    """Detect the GPUs, and load what an install needs. A failure here recurs where it matters."""
    if session.detection.machine.gpus and session.before:
        _ = session.watched, session.builds.context.catalog
        import conda_gpu_arch.solving.choice  # noqa: F401


def _has_cuda(packages: list[Any]) -> bool:
    """Tell whether there is a `__cuda`, without making a record of it.

    Each record made before the index is loaded leaves Python one key fewer to share among the
    records' dicts. One more than `__cuda_arch` doubles their size for the classic solver.
    """
    override = override_of("cuda")
    for package in packages:
        if package.name != "cuda":
            continue
        if override:
            return bool(override.text)
        version = package.version() if callable(package.version) else package.version
        if version is not NULL:
            return True
    return False


def _without(packages: list[Any], name: str) -> list[Any]:
    return [package for package in packages if package.name != name]
