"""Answers one request to a solver. conda's own solution stands unless it has a flaw.

conda's own solve always comes first, so a failure there is known not to be ours.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from conda.base.context import context

from conda_gpu_arch.configuration import GpuSettingError
from conda_gpu_arch.session import Session, current, has_stepped_aside
from conda_gpu_arch.solvers.base import PLAN, Filtered, Plan
from conda_gpu_arch.solving.attempts import UNSOLVABLE, Attempts
from gpu_arch.base.names import CONDA_LINK
from gpu_arch.judge.conda.records import (
    ARCH,
    ARCH_FLOOR,
    Environment,
    Record,
    Solution,
    declared_ranges,
    needs_arch,
    same_file,
)

_DISTRIBUTION = "gpu-arch"


def solve(solver: Filtered, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Answer a call of `solve_final_state` that has these arguments."""
    if PLAN.get():
        # For `--update-deps` a solver starts a second one. Only the outer result is judged.
        return solver.solve_once(*args, **kwargs)
    try:
        return _solve(current(), solver, args, kwargs)
    finally:
        solver.release()


def _solve(session: Session, solver: Filtered, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    applies = session.applies(solver.subdirs)
    if not applies and not session.mistake_can_stop():
        return solver.solve_once(*args, **kwargs)

    attempts = Attempts(solver, args, kwargs)
    hide_arch = applies and _holds_misfit_by_range(session, attempts)
    if solver.specs_to_remove:
        return attempts.first(hide_arch).answer
    if session.mistake_can_stop():
        return _solve_despite_mistake(session, attempts, hide_arch).answer
    solution = _solve_and_judge(session, attempts, hide_arch)
    if "conda" in solution.packages:
        _warn_of_losing_plugin(session, attempts, solution.packages)
    return attempts.finish(solution)


def _holds_misfit_by_range(session: Session, attempts: Attempts) -> bool:
    """Tell whether to hide `__cuda_arch`, lest a solver remove an installed package or refuse."""
    ranged = [record for record in attempts.installed.values() if declared_ranges(record)]
    attempts.out_of_range = [record for record in ranged if session.builds.out_of_range(record)]
    if any(record.name == ARCH_FLOOR for record in attempts.out_of_range):
        return True
    # Hiding it would do the same to an installed package that needs `__cuda_arch`.
    return bool(attempts.out_of_range) and not any(map(needs_arch, ranged))


def _solve_and_judge(session: Session, attempts: Attempts, hide_arch: bool) -> Solution:
    try:
        own = attempts.first(hide_arch)
    except UNSOLVABLE as error:
        # `__cuda_arch` is ours, so a failure that names it is ours to mend or to explain.
        if ARCH not in str(error) or has_stepped_aside() or not session.has_gpus():
            raise
        other = attempts.again(Plan(hide_arch=not hide_arch, repeated=True))
        if not other:
            raise
        if hide_arch:  # it was hidden to spare an installed misfit, but the request needs it
            return _judge(session, attempts, other, hide_arch=False)
        from conda_gpu_arch.solving.choice import refusal_by_range

        raise refusal_by_range(session, attempts, other, error) from None
    spared = [old for old in attempts.out_of_range if same_file(old, own.packages.get(old.name))]
    if hide_arch and not spared and ARCH_FLOOR in own.packages:
        # The request has removed the misfits, so `cuda-arch` is to follow the real GPUs.
        other = attempts.again(Plan(repeated=True))
        if other:
            own, hide_arch = other, False
    return _judge(session, attempts, own, hide_arch)


def _judge(session: Session, attempts: Attempts, own: Solution, hide_arch: bool) -> Solution:
    if has_stepped_aside():
        # The hook for virtual packages failed during the solve, which may have seen half of ours.
        raise RuntimeError("the solve must be made again without the plugin")
    session.watch(attempts.prefix)
    if session.settings.gpus:
        virtual_packages = context.plugin_manager.get_virtual_package_records()
        if not any(record.name == "__cuda" for record in virtual_packages):
            from gpu_arch.report.conda import NO_CUDA

            session.say(NO_CUDA)
    if any(map(session.concerns, own.packages.values())):
        session.has_gpus()  # trouble with the driver is told only where it matters
    if not session.detection.machine.gpus:
        return own
    from conda_gpu_arch.solving.choice import choose

    return choose(session, attempts, own, hide_arch)


def _solve_despite_mistake(session: Session, attempts: Attempts, hide_arch: bool) -> Solution:
    """Return conda's own solution, unless the malformed setting could have changed it."""
    try:
        own = attempts.first(hide_arch)
    except UNSOLVABLE as error:
        if "__cuda" in str(error):  # our settings decide both this and `__cuda_arch`
            raise GpuSettingError(str(session.mistake)) from None
        raise

    requested = {spec.name for spec in attempts.specs}
    for name, record in own.packages.items():
        is_new = not same_file(record, attempts.installed.get(name))
        if (is_new or name in requested) and _is_governed(session, record):
            raise GpuSettingError(str(session.mistake))
    # The virtual packages may have turned the solver away from a build that asks for them.
    for name in requested:
        if any(_is_governed(session, record) for record in attempts.solver.offered(name)):
            raise GpuSettingError(str(session.mistake))
    session.warn_of_mistake()
    return own


def _is_governed(session: Session, record: Record) -> bool:
    return session.concerns(record) or any(spec.startswith("__cuda") for spec in record.depends)


def _warn_of_losing_plugin(session: Session, attempts: Attempts, after: Environment) -> None:
    """Warn of a new Python in conda's base. conda moves only its own packages to the new one."""
    before = attempts.installed
    if _DISTRIBUTION in {*before, *after} or "python" not in before or "python" not in after:
        return
    if _site_packages(before["python"]) == _site_packages(after["python"]):
        return
    from importlib.metadata import distributions

    from gpu_arch.report.conda import loss_of_plugin

    folder = os.path.join(attempts.prefix, _site_packages(before["python"]))
    new_folder = os.path.join(attempts.prefix, _site_packages(after["python"]))
    if os.path.exists(os.path.join(new_folder, CONDA_LINK)):
        return
    if os.path.exists(os.path.join(folder, CONDA_LINK)):
        session.say(loss_of_plugin(after["python"].version, ["gpu-arch", "setup"]))
    elif any(distributions(name=_DISTRIBUTION, path=[folder])):
        pip = ["conda", "run", "-p", attempts.prefix, "python", "-m", "pip"]
        session.say(loss_of_plugin(after["python"].version, [*pip, "install", _DISTRIBUTION]))


def _site_packages(python: Record) -> str:
    from conda.common.path import get_major_minor_version, get_python_site_packages_short_path

    # A free-threaded Python names its own folder.
    folder = python.get("python_site_packages_path", None)
    if not folder:
        folder = get_python_site_packages_short_path(get_major_minor_version(python.version))
    return str(folder)
