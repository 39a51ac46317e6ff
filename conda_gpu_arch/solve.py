"""One solve. conda's own solution stands unless a build in it cannot run.

It is skipped only where a forecast is borne out. Otherwise it is made, so that a failure of conda's
is known not to be ours, and after a fault of ours conda's own result is at hand.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from conda.base.context import context

from conda_gpu_arch.attempts import UNSOLVABLE, Attempts, Solution
from conda_gpu_arch.records import ARCH, declared_ranges, needs_arch
from conda_gpu_arch.session import Session, current
from conda_gpu_arch.solvers.base import Filtered, Plan
from gpu_arch.settings import FILTER

if TYPE_CHECKING:
    from conda_gpu_arch.forecast import Forecast

_log = logging.getLogger(f"conda.{__name__}")


def solve(
    solver: Filtered, own: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Stands in for `own`, the solver's `solve_final_state`."""
    session, attempts, hide_arch = current(), None, False
    with session.guard():
        if session.applies(solver.subdirs):
            attempts = Attempts(solver, own, args, kwargs)
            hide_arch = _holds_misfit_by_range(session, attempts)
    try:
        if not attempts:
            return own(*args, **kwargs)
        if solver.specs_to_remove:
            return attempts.first(Plan(hide_arch=hide_arch)).answer
        return attempts.finish(_filtered(session, attempts, hide_arch))
    finally:
        solver.release()


def _holds_misfit_by_range(session: Session, attempts: Attempts) -> bool:
    """Seeing `__cuda_arch`, a solver would remove such a package or refuse every command."""
    ranged = [record for record in attempts.installed.values() if declared_ranges(record)]
    return not any(map(needs_arch, ranged)) and any(
        session.inspector.out_of_range(record) for record in ranged
    )


def _filtered(session: Session, attempts: Attempts, hide_arch: bool) -> Solution:
    try:
        plain, final = _first(session, attempts, hide_arch)
    except UNSOLVABLE as error:
        if ARCH not in str(error) or not (other := _other_way(session, attempts, not hide_arch)):
            raise
        if not hide_arch:
            with session.guard():
                from conda_gpu_arch.choice import refusal_by_range

                error = refusal_by_range(session, attempts, other, error)
            raise error from None
        plain, final, hide_arch = other, False, False
    with session.guard():
        session.watch(attempts.prefix)
        _warn_of_missing_cuda(session)
        concerned = any(map(session.concerns, plain.packages.values()))
        if final or not concerned or not session.has_gpus():
            return plain
        from conda_gpu_arch.choice import choose
    return plain if session.stepped_aside else choose(session, attempts, plain, hide_arch)


def _first(session: Session, attempts: Attempts, hide_arch: bool) -> tuple[Solution, bool]:
    """conda's own solution or, with True, the one to install.

    A fault on the short way is only logged. If it matters, the long way meets it too, and says so.
    """
    forecast: Forecast | None = None

    def revise() -> Plan | None:
        nonlocal forecast
        try:
            if session.detection.machine.gpus and session.settings.mode == FILTER:
                from conda_gpu_arch.forecast import foresee

                forecast = foresee(session, attempts)
            return forecast.plan() if forecast else None
        except Exception:
            forecast = None
            _log.debug("no forecast", exc_info=True)
            return None

    plan, first = Plan(hide_arch=hide_arch), None
    plan.revise = None if hide_arch else revise
    try:
        first = attempts.first(plan)
        if not forecast:
            return first, False
        if solution := forecast.finish(first):
            return solution, True
    except Exception:
        if not forecast:
            raise
        _log.debug("the forecast failed", exc_info=True)
    return attempts.first_anew(after_failure=first is None), False


def _other_way(session: Session, attempts: Attempts, hide_arch: bool) -> Solution | None:
    """The solution without `__cuda_arch` if it was there, and the other way round."""
    with session.guard():
        try:
            return attempts.again(Plan(hide_arch=hide_arch)) if session.has_gpus() else None
        except UNSOLVABLE:
            attempts.rewind()
    return None


def _warn_of_missing_cuda(session: Session) -> None:
    if session.settings.gpus:
        virtual = context.plugin_manager.get_virtual_package_records()
        if not any(record.name == "__cuda" for record in virtual):
            session.say(
                "warning: the GPUs are named, but conda sees no __cuda, so it may take CPU builds "
                "or those for a newer driver; set GPU_ARCH_DRIVER to the driver's CUDA version"
            )
