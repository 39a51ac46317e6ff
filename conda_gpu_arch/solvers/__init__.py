"""Wraps each of conda's solvers in a subclass that can exclude builds.

conda has no hook that changes what a solver may choose from, and pins can neither name exact
builds nor sit beside the user's. So each module here overrides private methods of one solver.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from conda_gpu_arch.solvers.base import Filtered
from conda_gpu_arch.solvers.classic import FilteredClassic
from conda_gpu_arch.solvers.libmamba import FilteredLibmamba
from conda_gpu_arch.solvers.rattler import FilteredRattler

_KNOWN = {"classic": FilteredClassic, "libmamba": FilteredLibmamba, "rattler": FilteredRattler}


def filtered(solver: Any, solve_final_state: Callable[..., Any]) -> Any:
    """Copy a `CondaSolver`, with a backend that subclasses its own and replaces the solve."""
    bases = (_KNOWN.get(solver.name, Filtered), solver.backend)
    attributes = {
        "solver_name": solver.name,
        "unfiltered_class": solver.backend,
        "solve_final_state": solve_final_state,
    }
    try:
        backend = type(solver.backend.__name__, bases, attributes)
    except (TypeError, AttributeError):
        return solver  # not a class: what it installs is still judged afterwards
    if hasattr(solver, "_replace"):  # older releases have a named tuple
        return solver._replace(backend=backend)
    solver = copy.copy(solver)
    solver.backend = backend
    return solver
