"""Finds a solution with no unfit build: judge one, exclude what fails, and solve again."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from conda_gpu_arch.attempts import UNSOLVABLE, Attempts, Solution, Spec
from conda_gpu_arch.inspector import Inspector
from conda_gpu_arch.records import TOOLKIT, Record, declared_ranges, label, same_file
from conda_gpu_arch.solvers.base import Plan
from gpu_arch.errors import GpuArchError
from gpu_arch.policy.screen import Assessment


class Finding(NamedTuple):
    record: Record
    assessment: Assessment


class NoFitError(Exception):
    """Without the unfit builds there is no solution. The cause is the solver's error, if any."""


class Search:
    """`replace` names the installed packages that must fit too. Others stay as they are."""

    def __init__(
        self,
        attempts: Attempts,
        inspector: Inspector,
        replace: Collection[str] = (),
        any_toolkit: bool = False,
        hide_arch: bool = False,
    ) -> None:
        self.attempts, self.inspector = attempts, inspector
        self.replace, self.any_toolkit, self.hide_arch = replace, any_toolkit, hide_arch
        #: The unfit builds that the solver chose, in its order of preference.
        self.set_aside: list[Finding] = []
        self._excluded: list[Record] = []
        self._replaced: list[Record] = []
        self._swept: set[tuple[str, bool]] = set()

    def is_new(self, record: Record) -> bool:
        return not same_file(record, self.attempts.installed.get(record.name))

    def findings(self, solution: Solution, names: Iterable[str]) -> Iterator[Finding]:
        """The verdicts on some packages of a solution."""
        inspector, packages = self.inspector, solution.packages
        for record in (packages[name] for name in sorted(names)):
            if not (record.name == TOOLKIT or declared_ranges(record) or self._covers(record)):
                continue
            if inspector.is_wrapper(record, packages):
                found = inspector.by_metadata(record)
            elif self.is_new(record):
                found = inspector.offered(record, read=not self.attempts.guessing)
            else:
                installed = self.attempts.installed[record.name]
                found = inspector.installed(installed, self.attempts.prefix)
            if found:
                yield Finding(record, found)

    def misfits(self, solution: Solution) -> list[Finding]:
        names = {n for n, one in solution.packages.items() if n in self.replace or self.is_new(one)}
        names -= {TOOLKIT} if self.any_toolkit else set()
        return [found for found in self.findings(solution, names) if found.assessment.rejected]

    def improve(self, solution: Solution, specs: list[Spec] | None = None) -> Solution:
        """The solver's best solution without misfits, starting from one that may have some."""
        wanted = [*(specs or self.attempts.specs), *self.attempts.history]
        needed = [spec.name for spec in wanted if spec.name in solution.packages]
        while misfits := [found for found in self.misfits(solution) if self._can_go(found.record)]:
            for found in misfits:
                self._exclude(found)
            solution = self._solve(specs)
            if not all(name in solution.packages for name in needed):
                raise NoFitError  # removing what the user wants is no way to make it fit
        return solution

    def trial(self, specs: list[Spec], without: Iterable[Record] = ()) -> Solution | None:
        """What another request would get."""
        self._excluded += without
        try:
            return self.improve(self._solve(specs), specs)
        except NoFitError:
            return None

    def fork(self, inspector: Inspector | None = None) -> Search:
        """One for trials, which starts from what this one has learnt about the same machine."""
        other = Search(
            self.attempts,
            inspector or self.inspector,
            self.replace,
            self.any_toolkit,
            self.hide_arch,
        )
        if not inspector:
            other._excluded, other._replaced = list(self._excluded), list(self._replaced)
            other._swept = set(self._swept)
        return other

    def works(self, solution: Solution, name: str) -> bool:
        """Whether a covered package of a solution is known to use every GPU."""
        family = solution.packages.keys() & self.inspector.family(name)
        return any(found.assessment.verdict.works for found in self.findings(solution, family))

    def denied(self, name: str) -> bool:
        return any(found.record.name == name for found in self.set_aside)

    def plan(self, without: Iterable[Record] = ()) -> Plan:
        return Plan([*self._excluded, *without], self._replaced, self.hide_arch)

    def _covers(self, record: Record) -> bool:
        return bool(self.inspector.family(record.name))

    def _solve(self, specs: list[Spec] | None) -> Solution:
        try:
            return self.attempts.again(self.plan(), specs)
        except UNSOLVABLE as error:
            if not self.attempts.solver.narrow:
                raise NoFitError from error
        self.attempts.solver.widen()
        self._swept.clear()
        return self._solve(specs)

    def _can_go(self, record: Record) -> bool:
        if not self.plan().excludes(record):
            return True
        if self.is_new(record):
            name = self.attempts.solver.solver_name
            raise GpuArchError(
                f"this release of the {name} solver took {label(record)} though told not to; "
                "upgrade gpu-arch"
            )
        return False  # the command does not let it change, as with --no-deps

    def _exclude(self, found: Finding) -> None:
        """Exclude a build, and spare later rounds by excluding its known unfit kin."""
        record, installed = found.record, self.attempts.installed.get(found.record.name)
        self.set_aside.append(found)
        self._excluded.append(record)
        # Past the limit on probes nothing is fetched, and what is unknown is set aside.
        unread = not found.assessment.verdict.fails
        if (record.name, unread) not in self._swept:
            self._swept.add((record.name, unread))
            for other in self.attempts.solver.offered(record.name):
                if not same_file(other, installed):
                    verdict = self.inspector.offered(
                        other, read=unread and not self.attempts.guessing
                    )
                    self._excluded += [other] if verdict and verdict.rejected else []
        if installed and record.name in self.replace and installed not in self._replaced:
            verdict = self.inspector.installed(installed, self.attempts.prefix)
            self._replaced += [installed] if verdict and verdict.rejected else []
