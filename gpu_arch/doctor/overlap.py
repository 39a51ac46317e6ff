"""Packages that install CUDA libraries under the same paths, and so overwrite each other."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import filterfalse

from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Action, Finding, Status
from gpu_arch.doctor.repair import Repair
from gpu_arch.evidence.installed import Installed, modified
from gpu_arch.policy.messages import listed

OVERLAP = "packages.overlap"


@dataclass(frozen=True)
class Overlap:
    """`keeper` is the one to keep. `lost` says that the files on disk are another's."""

    keeper: Installed
    others: tuple[Installed, ...]
    #: Those of the others that another package requires, and that stay under the keeper's files.
    required: tuple[Installed, ...]
    paths: tuple[str, ...]
    lost: bool


def find_overlaps(environment: Environment, is_cuda: Callable[[Installed], bool]) -> list[Overlap]:
    owners: dict[str, list[Installed]] = defaultdict(list)
    for one in environment.packages:
        if not one.is_conda:
            # Libraries found in a source folder have whole paths, and no record claims them.
            for library in filterfalse(os.path.isabs, one.libraries):
                owners[one.path(library)].append(one)
    shared: dict[tuple[Installed, ...], list[str]] = defaultdict(list)
    for path, sharing in owners.items():
        if len(set(sharing)) > 1:
            shared[tuple(dict.fromkeys(sharing))].append(path)

    def claim(package: Installed) -> tuple[bool, bool, bool, bool, int, float]:
        """A GPU build comes before its CPU twin, even if only the twin is required."""
        return (
            package in environment.framework_brings,
            # The files on disk may be the other's, so a rule says more than they do.
            bool(environment.rule_of(package)),
            is_cuda(package),
            bool(environment.needing(package.name)),
            len(package.libraries),
            modified(package.record),
        )

    overlaps = []
    for group, paths in shared.items():
        if any(map(is_cuda, group)):
            keeper = max(group, key=claim)
            others = tuple(one for one in group if one is not keeper)
            lost = _was_overwritten(keeper, others, paths)
            required = tuple(other for other in others if _is_required(other, environment))
            overlaps.append(Overlap(keeper, others, required, tuple(paths), lost))
    return overlaps


def _is_required(package: Installed, environment: Environment) -> bool:
    """NVIDIA's libraries require one another, which is no reason to keep any."""
    return not all(map(environment.is_support_library, environment.needing(package.name)))


def _was_overwritten(one: Installed, others: Sequence[Installed], paths: Sequence[str]) -> bool:
    """By the sizes in its record; where that has none, by which was installed last."""
    sizes = {one.path(library): size for library, size in one.libraries.items()}
    if any(sizes[path] is None for path in paths):
        return any(modified(other.record) > modified(one.record) for other in others)
    return any(sizes[path] != os.path.getsize(path) for path in filter(os.path.isfile, paths))


def check_overlaps(overlaps: Sequence[Overlap], repair: Repair) -> Finding:
    if not overlaps:
        return Finding(OVERLAP, Status.PASS, "no two packages install the same CUDA library")
    pairs = dict.fromkeys(" and ".join(map(str, (o.keeper, *o.others))) for o in overlaps)
    evidence = [f"both install {overlap.paths[0]}" for overlap in overlaps]
    lost = [overlap.keeper for overlap in overlaps if overlap.lost]
    evidence += (f"the files on disk are not those of {one}" for one in lost)
    summary = f"{'; '.join(pairs)} overwrite each other's files"

    keepers: list[Installed] = []
    spare: list[Installed] = []
    for overlap in overlaps:
        unneeded = [other for other in overlap.others if other not in overlap.required]
        if unneeded or overlap.lost:
            keepers.append(overlap.keeper)
            spare += unneeded
    if keepers:
        action = repair.reinstall(*dict.fromkeys(keepers), without=list(dict.fromkeys(spare)))
        return Finding(
            OVERLAP, Status.FAIL if lost else Status.WARN, summary, tuple(evidence), action
        )

    # All are required, and the right files lie on top: no other state is better.
    on_top = listed(list(dict.fromkeys(overlap.keeper.name for overlap in overlaps)))
    summary = f"{'; '.join(pairs)} share files, and those of {on_top} are on top"
    if any(repair.can_replace(other) for overlap in overlaps for other in overlap.others):
        action = Action("Both are GPU builds, and are required. Keep what needs each apart.")
        return Finding(OVERLAP, Status.WARN, summary, tuple(evidence), action)
    return Finding(OVERLAP, Status.PASS, summary, tuple(evidence), note=True)
