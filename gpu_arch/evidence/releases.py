"""Tells which of the catalog's releases are unfit for a machine, and which builds run on it."""

from __future__ import annotations

from collections.abc import Iterable

from gpu_arch.catalog.rows import CatalogBuild
from gpu_arch.catalog.rules import Rules
from gpu_arch.evidence.contents import contents_of_row
from gpu_arch.model import Machine


def unfit_releases(rows: Iterable[CatalogBuild], machine: Machine, rules: Rules) -> set[str]:
    """Return the versions of which every build in `rows` fails on the machine.

    A constraint or a pin bars a whole release, so one build that may run keeps it allowed.
    """
    failing, others = set(), set()
    for row in rows:
        if contents_of_row(row, rules).verdict_of_code(machine).fails:
            failing.add(row.version)
        else:
            others.add(row.version)
    return failing - others


def has_fit(rows: Iterable[CatalogBuild], machine: Machine, rules: Rules) -> bool:
    """Tell whether one of the builds is known to run on every GPU of the machine."""
    return any(contents_of_row(row, rules).verdict(machine).works for row in rows)
