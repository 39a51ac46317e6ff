"""Works out the edits that a listing needs, from its verdicts and the plan."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement

from gpu_arch.base.locations import redact
from gpu_arch.base.names import PYPI, normalize
from gpu_arch.context import Context
from gpu_arch.projects.check.checker import Checker
from gpu_arch.projects.check.listed import ListingCheck
from gpu_arch.projects.check.result import Result
from gpu_arch.projects.check.summary import Part
from gpu_arch.projects.fix.edit import Edit, NamedIndex, names_publisher_index
from gpu_arch.projects.fix.limits import EditLimits, Written
from gpu_arch.projects.manifests.listing import Listing, Wanted
from gpu_arch.report.advice import caveats, rebuild_notes, ways_out
from gpu_arch.report.commands import Invocation
from gpu_arch.report.words import some_of, why
from gpu_arch.resolve.advice import Advice
from gpu_arch.resolve.planner import Planner
from gpu_arch.resolve.working_set import WorkingSet


@dataclass
class Needed:
    edits: list[Edit] = field(default_factory=list)
    #: What the file leads to once it is edited, or as it is.
    outcomes: list[str] = field(default_factory=list)
    #: What no edit cures, with the ways out that there are.
    troubles: list[str] = field(default_factory=list)


class EditFinder:
    """`fixed` are the constraints that come from outside the file, and so cannot be moved."""

    def __init__(
        self,
        context: Context,
        listing: Listing,
        fixed: Sequence[Requirement],
        offline: bool,
        own_options: tuple[str, ...] = (),
    ) -> None:
        self._listing = listing
        self._checker = Checker(context, listing, offline)
        self._context = self._checker.context
        self._fixed = fixed
        self._invocation = Invocation(own_options=own_options)
        self._check = ListingCheck(self._checker)
        self._results = self._check.results()
        self.part = Part(self._checker, self._results, self._check.conda, is_file=True)
        self._needed = Needed()

    def misfits(self) -> list[Result]:
        """Those that fail or leave the GPU unused, unless another extra is there for this GPU."""
        misfits = []
        for result in self._results:
            is_misfit = result.verdict.fails or result.flaws
            if is_misfit and not self.part.other_extras.get(result.group):
                misfits.append(result)
        return misfits

    def find(self, written: Sequence[Written]) -> Needed:
        misfits = self.misfits()
        wanted = {one.origin for one in self._listing.entries if isinstance(one.what, Wanted)}
        failing = set(self._check.conflicting_groups)
        for misfit in misfits:
            if misfit.ecosystem == PYPI and misfit.origin in wanted:
                failing.add(misfit.group)
            elif misfit.ecosystem == PYPI:
                reason = why(misfit.verdict)
                self._needed.troubles.append(f"{misfit.origin} names a file, and {reason}.")
        for groups in self._sets_of_groups(failing):
            self._fix_wheels(groups, written)
        if not failing:
            self._needed.outcomes += self.part.notes()
        return self._needed

    # Wheels.

    def _sets_of_groups(self, failing: set[str]) -> Iterator[frozenset[str]]:
        """All together where they can be, since a lock must hold them all."""
        if not failing:
            return
        everything = {entry.group for entry in self._listing.entries}
        together = self._listing.wanted(*everything)
        if len(everything) == 1 or (
            not self._listing.conflicts and self._checker.resolution(together)
        ):
            yield frozenset(everything | {""})
            return
        for group in [""] if "" in failing else sorted(failing):
            yield frozenset(["", group])

    def _fix_wheels(self, groups: frozenset[str], written: Sequence[Written]) -> None:
        request = self._listing.wanted(*groups)
        movable = self._movable_constraints(request)
        constraints = [one for one in self._listing.constraints if one not in movable]
        listing = replace(self._listing, constraints=constraints)
        first = self._checker.planner
        planner = Planner(self._context, listing, first.offers, first.fit)
        indexes = {one.name: one.indexes for one in request}
        for constraint in movable:
            request.append(
                Wanted(constraint, indexes.get(normalize(constraint.name), listing.indexes))
            )

        is_index_named = self._uses_publisher_index(request)
        advice = Advice(planner, request, is_index_named)
        may_go_elsewhere = self._context.settings.publisher_index or is_index_named
        fit = advice.best if may_go_elsewhere else advice.ordinary
        if fit:
            wheels = planner.wheels_of(fit, request)
            limits = EditLimits(self._checker, written, groups, request, fit, wheels)
            self._needed.edits.append(self._edit(fit, groups, limits))
            packages = ", ".join(map(str, fit.packages))
            self._needed.outcomes.append(f"For {self._context.machine}: {packages}{caveats(fit)}")
            self._needed.outcomes += rebuild_notes(fit)
            if unread := sorted(set(fit.unfollowed).intersection(fit.applications)):
                self._needed.outcomes.append(
                    f"Not followed, so they may not allow these releases: {some_of(unread)}"
                )
        if not fit and not self._fails(groups):
            self._needed.outcomes += [
                str(flaw) for result in self._results for flaw in result.flaws
            ]
            return
        if not fit:
            self._needed.troubles.append(
                advice.doubt or f"No edit makes it fit {self._context.machine}."
            )
        if not may_go_elsewhere and advice.elsewhere:
            framework = advice.elsewhere[0].from_index[0]
            version = advice.elsewhere[0].version_of(framework)
            offer = f"--torch-index auto would take {framework} {version}."
            (self._needed.outcomes if fit else self._needed.troubles).append(offer)
        elif not fit:
            self._needed.troubles += ways_out(advice, self._invocation)

    def _fails(self, groups: frozenset[str]) -> bool:
        """False if all that is wrong with some groups may do no harm."""
        misfits = [misfit for misfit in self.misfits() if misfit.group in groups]
        if not misfits or groups.intersection(self._check.conflicting_groups):
            return True
        return any(one.fails for one in misfits)

    def _movable_constraints(self, request: Sequence[Wanted]) -> list[Requirement]:
        """The file's own, on the covered packages that it installs."""
        resolution = self._checker.resolution(request)
        installed = set(resolution.releases if resolution else (one.name for one in request))
        movable = []
        for constraint in self._listing.constraints:
            name = normalize(constraint.name)
            is_covered = self._context.rules.covering(PYPI, name)
            if is_covered and name in installed and constraint not in self._fixed:
                movable.append(constraint)
        return movable

    def _uses_publisher_index(self, request: Sequence[Wanted]) -> bool:
        for options in [self._listing.options, *(one for w in request for one in w.indexes)]:
            urls = [options.index_url or "", *options.extra_index_urls]
            if any(map(names_publisher_index, urls)):
                return True
        return False

    def _edit(self, fit: WorkingSet, groups: frozenset[str], limits: EditLimits) -> Edit:
        index = None
        if fit.index_url:
            name = f"{fit.from_index[0]}-{fit.index_tag}"
            index = NamedIndex(name, redact(fit.index_url), fit.from_index)
        additions = tuple(limits.additions())
        return Edit(
            self._listing, groups, fit.changes, fit.moved, additions, index, scope=limits.scope
        )
