"""One request to a solver. conda's own solution stands unless a build in it cannot run.

conda's own solve always comes first, so a failure there is known not to be ours.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from conda.base.context import context

from conda_gpu_arch.configuration import GpuSettingError
from conda_gpu_arch.messages.survival import warning_of_loss
from conda_gpu_arch.session import Session, current, has_stepped_aside
from conda_gpu_arch.solvers.base import Filtered
from conda_gpu_arch.solvers.plan import PLAN, NoSolutionError, Plan
from conda_gpu_arch.solving.attempts import UNSOLVABLE, Attempts
from gpu_arch.policy.conda.records import (
    ARCH,
    ARCH_FLOOR,
    Record,
    Solution,
    declared_ranges,
    needs_arch,
    same_file,
)


def solve(solver: Filtered, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Answer a call of `solve_final_state` that has these arguments."""
    if PLAN.get():
        # A solver has started this one, for `--update-deps`. Only the outer result is judged.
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
    warning = warning_of_loss(attempts.prefix, attempts.installed, solution.packages)
    if warning:
        session.say(warning)
    return attempts.finish(solution)


def _holds_misfit_by_range(session: Session, attempts: Attempts) -> bool:
    """Seeing `__cuda_arch`, a solver would remove such a package or refuse every command."""
    ranged = [record for record in attempts.installed.values() if declared_ranges(record)]
    attempts.out_of_range = [record for record in ranged if session.builds.out_of_range(record)]
    if any(record.name == ARCH_FLOOR for record in attempts.out_of_range):
        return True
    # It would do the same to one that needs `__cuda_arch`, if it did not see it.
    return bool(attempts.out_of_range) and not any(map(needs_arch, ranged))


def _solve_and_judge(session: Session, attempts: Attempts, hide_arch: bool) -> Solution:
    try:
        own = attempts.first(hide_arch)
    except UNSOLVABLE as error:
        # `__cuda_arch` is ours, so a failure that names it is ours to mend or to explain.
        if ARCH not in str(error) or has_stepped_aside() or not session.has_gpus():
            raise
        if hide_arch:
            return _solve_with_cuda_arch(session, attempts, error)
        raise _explain_range(session, attempts, error) from None
    spared = [old for old in attempts.out_of_range if same_file(old, own.packages.get(old.name))]
    if hide_arch and not spared and ARCH_FLOOR in own.packages:
        # The request has done away with the misfits, and `cuda-arch` is to follow the real GPUs.
        with suppress(NoSolutionError):
            own, hide_arch = attempts.again(Plan(repeated=True)), False
    return _judge(session, attempts, own, hide_arch)


def _solve_with_cuda_arch(session: Session, attempts: Attempts, error: Exception) -> Solution:
    """The request needs `__cuda_arch`, which was withheld to spare an installed misfit."""
    try:
        own = attempts.again(Plan(hide_arch=False, repeated=True))
    except NoSolutionError:
        attempts.rewind()
        raise error from None
    return _judge(session, attempts, own, hide_arch=False)


def _explain_range(session: Session, attempts: Attempts, error: Exception) -> Exception:
    """Our refusal, if the request can be met without `__cuda_arch`. Otherwise conda's error."""
    from conda_gpu_arch.solving.choice import refusal_by_range

    try:
        without_arch = attempts.again(Plan(hide_arch=True, repeated=True))
    except NoSolutionError:
        attempts.rewind()
        return error
    return refusal_by_range(session, attempts, without_arch, error)


def _judge(session: Session, attempts: Attempts, own: Solution, hide_arch: bool) -> Solution:
    if has_stepped_aside():
        # The hook for virtual packages failed during the solve, which may have seen half of ours.
        raise RuntimeError("the solve must be made again without the plugin")
    session.watch(attempts.prefix)
    _warn_of_missing_cuda(session)
    if any(map(session.concerns, own.packages.values())):
        session.has_gpus()  # trouble with the driver is told only where it matters
    if not session.detection.machine.gpus:
        return own
    from conda_gpu_arch.solving.choice import choose

    return choose(session, attempts, own, hide_arch)


def _warn_of_missing_cuda(session: Session) -> None:
    if not session.settings.gpus:
        return
    virtual_packages = context.plugin_manager.get_virtual_package_records()
    if not any(record.name == "__cuda" for record in virtual_packages):
        session.say(
            "warning: the GPUs are named, but conda sees no __cuda, so it may take CPU builds "
            "or those for a newer driver; set GPU_ARCH_DRIVER to the driver's CUDA version"
        )


def _solve_despite_mistake(session: Session, attempts: Attempts, hide_arch: bool) -> Solution:
    """conda's own solution, unless the malformed setting could have changed it."""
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
