"""Keeps the toolkit rule from costing more CUDA majors than it must."""

from __future__ import annotations

from conda.models.version import VersionOrder

from conda_gpu_arch.solving.search import CommandSearch
from gpu_arch.names import required_name
from gpu_arch.policy.conda.records import TOOLKIT, same_file, toolkit_major
from gpu_arch.policy.conda.search import Found


def with_newest_toolkit(search: CommandSearch, found: Found) -> Found:
    """Denied CUDA 13, libmamba may pass over a release's CUDA 12 build for its CUDA 11 one.

    The newest major that fits is taken instead, if that gives the same releases.
    """
    taken = found.solution.packages.get(TOOLKIT)
    if not search.has_set_aside(TOOLKIT) or not taken or not search.members.is_new(taken):
        return found

    majors = {}
    for record in search.attempts.solver.offered(TOOLKIT):
        if not search.members.builds.by_metadata(record):
            majors[record] = toolkit_major(record) or 0
    newest = max(majors.values(), default=0)
    if newest <= (toolkit_major(taken) or 0):
        return found

    older = [record for record, major in majors.items() if major < newest]
    other = search.for_specs(search.attempts.specs, without=older)
    if other and _is_as_good(search, other, found):
        return other
    return found


def _is_as_good(search: CommandSearch, other: Found, found: Found) -> bool:
    """Whether it changes nothing more that is installed, and lowers nothing that matters here."""
    if TOOLKIT not in other.solution.packages or len(other.settled.flaws) > len(
        found.settled.flaws
    ):
        return False
    wanted = {spec.name for spec in (*search.attempts.specs, *search.attempts.history)}
    for name, record in found.solution.packages.items():
        rival = other.solution.packages.get(name)
        if not search.members.is_new(record) and not same_file(record, rival):
            return False
        matters = name in wanted or TOOLKIT in map(required_name, record.depends)
        if matters and rival and VersionOrder(rival.version) < VersionOrder(record.version):
            return False
    return True
