"""One finding for all the packages that write over each other's CUDA libraries."""

from __future__ import annotations

from collections.abc import Iterable

from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Action, Finding, Status
from gpu_arch.doctor.repair import Repair
from gpu_arch.evidence.installed import Installed
from gpu_arch.judge.flaw import Flaw, Mend
from gpu_arch.judge.kinds.overwritten import is_required
from gpu_arch.judge.sets import ReleaseSet

OVERLAP = "packages.overlap"


def is_overlap(flaw: Flaw) -> bool:
    return flaw.mend is Mend.REINSTALL and bool(flaw.beside)


class Overlaps:
    def __init__(self, environment: Environment, releases: ReleaseSet, flaws: Iterable[Flaw]):
        self._environment = environment
        self._releases = releases
        self._flaws = list(filter(is_overlap, flaws))
        #: The builds whose files belong on top, and those of them whose files are not.
        self.keepers = [environment.package_of(flaw.culprit) for flaw in self._flaws]
        self.overwritten = {environment.package_of(f.culprit) for f in self._flaws if f.fails}

    @property
    def displaced(self) -> set[Installed]:
        """Those whose recorded libraries are another's on disk, or will be after the repair."""
        keys: set[tuple[str, str]] = set()
        for flaw in self._flaws:
            keys.update(member.key for member in flaw.beside)
        for member in self._releases:
            for shared in member.on_disk.shared if member.on_disk else ():
                if member.package in shared.beneath:
                    keys.add(member.key)
        members = [member for member in self._releases if member.key in keys]
        return set(map(self._environment.package_of, members)) - set(self.keepers)

    def finding(self, repair: Repair) -> Finding:
        if not self._flaws:
            return Finding(OVERLAP, Status.PASS, "no package overwrites another's CUDA library")
        summary = "; ".join(dict.fromkeys(map(str, self._flaws)))
        evidence = tuple(line for flaw in self._flaws for line in flaw.evidence)
        status = Status.FAIL if self.overwritten else Status.WARN
        return Finding(OVERLAP, status, summary, evidence, self._action(repair))

    def _action(self, repair: Repair) -> Action:
        """What something requires stays, under the keeper's files."""
        environment = self._environment
        keepers: dict[Installed, None] = {}
        spare: dict[Installed, None] = {}
        for flaw in self._flaws:
            keeper = environment.package_of(flaw.culprit)
            if flaw.fails:
                keepers[keeper] = None
            for member in flaw.beside:
                other = environment.package_of(member)
                if other.is_conda or is_required(member, self._releases, environment.rules):
                    continue
                keepers[keeper] = spare[other] = None
        if not keepers:
            return Action("Each is required. Keep what needs them in separate environments.")
        if any(keeper.is_conda for keeper in keepers):
            return Action("conda and pip have both installed it. Remove both, and install one.")
        return repair.reinstall(*keepers, without=list(spare))
