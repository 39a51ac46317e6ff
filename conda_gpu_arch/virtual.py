"""`__cuda_arch` as CEP 46 defines it, and `__cuda` for a driver that the user has named."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from conda.base.context import context
from conda.common.constants import NULL
from conda.plugins.types import CondaVirtualPackage

from conda_gpu_arch.configuration import override_of
from conda_gpu_arch.session import Session, current
from conda_gpu_arch.solvers.base import PLAN


def with_gpu_packages(packages: list[Any]) -> list[Any]:
    """The virtual packages of all other plugins, and ours."""
    session = current()
    with session.guard():
        return _with_arch(_with_driver(packages, session), session)
    return packages


def _has_cuda(packages: list[Any]) -> bool:
    """Found without `to_virtual_package`, which would make a record.

    Each record made before the index is loaded leaves Python one key fewer to share among the
    records' dicts. One more than `__cuda_arch` doubles their size for the classic solver.
    """
    versions = [one.version for one in packages if one.name == "cuda"]
    if override := override_of("cuda"):
        return bool(versions and override.text)
    return any((version() if callable(version) else version) is not NULL for version in versions)


def _without(packages: list[Any], name: str) -> list[Any]:
    return [package for package in packages if package.name != name]


def _with_driver(packages: list[Any], session: Session) -> list[Any]:
    if not session.settings.driver or override_of("cuda"):
        return packages
    named = CondaVirtualPackage("cuda", str(session.settings.driver), "0")
    return [*_without(packages, "cuda"), named]


def _with_arch(packages: list[Any], session: Session) -> list[Any]:
    others = _without(packages, "cuda_arch")
    if (plan := PLAN.get()) and plan.hide_arch:
        return others
    # Two plugins with one virtual package break conda. Theirs stands, unless the GPUs are named.
    theirs = len(others) < len(packages) and not session.settings.gpus
    without_ours = packages if theirs else others
    if not session.has_machine(context.subdirs) or (theirs and not session.before):
        return without_ours
    # conda waits for a child process of its own to find `__cuda`, and ours runs meanwhile.
    with ThreadPoolExecutor(1) as background:
        background.submit(session.prepare)
        if not _has_cuda(packages) or theirs:
            return without_ours
    gpus = session.detection.machine.distinct
    return [*others, *(CondaVirtualPackage("cuda_arch", str(g.capability), "0") for g in gpus[:1])]
