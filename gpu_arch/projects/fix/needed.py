"""Defines the `Proposal` that `fix` fills in, and finds the edits that a listing's wheels need."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement

from gpu_arch.base.locations import redact
from gpu_arch.base.names import PYPI, normalize
from gpu_arch.base.settings import AUTO
from gpu_arch.projects.check.listed import ListingCheck
from gpu_arch.projects.fix.edit import Edit, NamedIndex, tagged_indexes_in
from gpu_arch.projects.fix.extensions import ExtensionEdits
from gpu_arch.projects.fix.limits import EditLimits, Written
from gpu_arch.projects.fix.saved import all_or_nothing, save_text
from gpu_arch.projects.manifests.listing import Listing, Wanted
from gpu_arch.report import fixes
from gpu_arch.report.advice import ways_out
from gpu_arch.report.commands import Invocation
from gpu_arch.resolve.advice import Advice
from gpu_arch.resolve.planner import Planner
from gpu_arch.resolve.policy import BuildPolicy
from gpu_arch.resolve.working_set import WorkingSet
from gpu_arch.toolkit.frameworks import framework_name


@dataclass
class Proposal:
    #: The text of each file, before and after.
    old: dict[str, str] = field(default_factory=dict)
    new: dict[str, str] = field(default_factory=dict)
    #: The requirements that had to change, since they allowed no fit.
    moved: set[str] = field(default_factory=set)
    #: Whether the edits do more than hold packages to releases that the file allows already.
    widens: bool = False
    notes: list[str] = field(default_factory=list)
    #: What is still wrong once the files are written.
    troubles: list[str] = field(default_factory=list)
    #: Why it is not known whether the file fits, or which edit it needs.
    doubt: str = ""
    #: The command that brings the project's lock up to date.
    renewal: str | None = None
    #: The lock of a uv project, if writing the proposal renews it.
    lock: str | None = None

    @property
    def changed(self) -> list[str]:
        return [path for path in self.new if self.new[path] != self.old[path]]

    def diff(self) -> Iterator[str]:
        for path in self.changed:
            old, new = self.old[path].splitlines(), self.new[path].splitlines()
            yield from difflib.unified_diff(old, new, path, path, lineterm="")

    def write(self) -> None:
        with all_or_nothing(self.changed):
            for path in self.changed:
                save_text(path, self.new[path])


class EditFinder:
    """Finds edits, and adds notes and troubles to a proposal. `fixed` constraints cannot move."""

    def __init__(
        self,
        check: ListingCheck,
        fixed: Sequence[Requirement],
        own_options: tuple[str, ...],
        proposal: Proposal,
        names_indexes: bool,
        lock: str,
    ) -> None:
        self._names_indexes = names_indexes
        self._lock = lock
        self._check = check
        self._checker = check.checker
        self._listing = check.checker.listing
        self._context = check.checker.context
        self._fixed = fixed
        self._invocation = Invocation(
            own_options=own_options, gpus_file=self._context.settings.gpus_file
        )
        self._proposal = proposal

    def find(self, written: Sequence[Written]) -> list[Edit]:
        wanted = {one.origin for one in self._listing.entries if isinstance(one.what, Wanted)}
        failing = {*self._check.conflicting_groups, *self._check.prebuilt_fits}
        for misfit in self._check.misfits():
            if misfit.ecosystem == PYPI and misfit.origin in wanted:
                failing.add(misfit.group)
            elif misfit.ecosystem == PYPI:
                trouble = fixes.names_unfit_file(misfit.origin, misfit.verdict)
                self._proposal.troubles.append(trouble)
        if not failing:
            self._proposal.notes += self._check.notes()
            return []
        edits = []
        for groups in self._sets_of_groups(failing):
            edits += self._fix_wheels(groups, written)
        return edits

    def _sets_of_groups(self, failing: set[str]) -> list[frozenset[str]]:
        """Choose the groups to fix together: all of them if they resolve, as a lock has all."""
        everything = {entry.group for entry in self._listing.entries}
        together = self._listing.wanted(*everything)
        if len(everything) == 1 or (
            not self._listing.conflicts and self._checker.resolution(together)
        ):
            return [frozenset(everything | {""})]
        if "" in failing:
            return [frozenset([""])]
        return [frozenset(["", group]) for group in sorted(failing)]

    def _fix_wheels(self, groups: frozenset[str], written: Sequence[Written]) -> list[Edit]:
        texts = self._proposal.old
        extensions = ExtensionEdits(self._check, groups, texts, self._names_indexes, self._lock)
        request = extensions.without_sources(self._listing.wanted(*groups))
        movable = self._movable_constraints(request)
        constraints = [one for one in self._listing.constraints if one not in movable]
        listing = replace(self._listing, constraints=constraints)
        indexes = {one.name: one.indexes for one in request}
        for constraint in movable:
            request.append(
                Wanted(constraint, indexes.get(normalize(constraint.name), listing.indexes))
            )

        tagged = self._tagged_indexes(request)
        is_index_named = any(tagged.values())
        planner = self._planner(listing, [url for url in tagged if tagged[url]])
        advice = Advice(planner, request, is_index_named)
        may_go_elsewhere = self._context.settings.publisher_index or is_index_named
        fit = advice.best if may_go_elsewhere else advice.ordinary
        edits = []
        if fit:
            fit = advice.with_prebuilt(fit)
            wheels = planner.wheels_of(fit, request)
            limits = EditLimits(self._checker, written, groups, request, fit, wheels)
            others = frozenset(url for url, has_framework in tagged.items() if not has_framework)
            edits.append(replace(self._edit(fit, groups, limits), extension_indexes=others))
            edits += extensions.edits(fit.prebuilt, limits)
            self._proposal.notes += extensions.notes
            self._proposal.widens |= bool(fit.moved or fit.index_url or fit.libraries or edits[1:])
            self._proposal.notes += fixes.notes_on(fit, self._context.machine)
        if not fit and not self._fails(groups):
            for result in self._check.results:
                self._proposal.notes += map(str, result.flaws)
            return []
        if not fit:
            self._proposal.troubles.append(advice.doubt or fixes.no_edit_fits(advice.machine))
        if not may_go_elsewhere and advice.elsewhere:
            offer = fixes.with_publisher_index(advice.elsewhere[0])
            (self._proposal.notes if fit else self._proposal.troubles).append(offer)
        elif not fit:
            self._proposal.troubles += ways_out(advice, self._invocation)
        return edits

    def _fails(self, groups: frozenset[str]) -> bool:
        """Tell whether some groups fail or conflict, and do not merely have harmless flaws."""
        misfits = [misfit for misfit in self._check.misfits() if misfit.group in groups]
        if not misfits or groups.intersection(self._check.conflicting_groups):
            return True
        return any(one.fails for one in misfits)

    def _movable_constraints(self, request: Sequence[Wanted]) -> list[Requirement]:
        """Return the file's own constraints on the covered packages that it installs."""
        resolution = self._checker.resolution(request)
        installed = set(resolution.releases if resolution else (one.name for one in request))
        movable = []
        for constraint in self._listing.constraints:
            name = normalize(constraint.name)
            is_covered = self._context.rules.covering(PYPI, name)
            if is_covered and name in installed and constraint not in self._fixed:
                movable.append(constraint)
        return movable

    def _planner(self, listing: Listing, publisher_urls: Sequence[str]) -> Planner:
        """Make a planner. If the file names a mirror of a publisher's index, it keeps to that."""
        context, first = self._context, self._checker.planner
        pattern = publisher_urls[0].rpartition("/")[0] + "/{tag}" if publisher_urls else ""
        own = tuple(rule.indexes.partition("{tag}")[0] for rule in context.rules if rule.indexes)
        is_mirror = pattern and not pattern.startswith(own)
        if not is_mirror or context.settings.publisher_index not in ("", AUTO):
            return Planner(context, listing, first.offers, first.policy)
        context = replace(context, settings=context.settings._replace(publisher_index=pattern))
        policy = BuildPolicy(context, measured=first.policy.measured, adds_libraries=True)
        return Planner(context, listing, first.offers, policy)

    def _tagged_indexes(self, request: Sequence[Wanted]) -> dict[str, bool]:
        """Map each index with a tag like `cu121` to whether it may have the framework."""
        rules, offers = self._context.rules, self._checker.planner.offers
        places = [self._listing.options, *self._listing.indexes]
        for wanted in request:
            places += wanted.indexes if rules.publisher_of(wanted.name) else ()
        has_framework = {}
        for options in places:
            for url in filter(None, [options.index_url, *options.extra_index_urls]):
                for tagged in tagged_indexes_in(url):
                    offer = offers.of(framework_name(rules), options.for_index(url))
                    has_framework[tagged] = bool(offer.wheels or offer.unread)
        return has_framework

    def _edit(self, fit: WorkingSet, groups: frozenset[str], limits: EditLimits) -> Edit:
        index = None
        if fit.index_url:
            name = f"{fit.from_index[0]}-{fit.index_tag}"
            index = NamedIndex(name, redact(fit.index_url), fit.from_index)
        additions = (*limits.additions(), *limits.libraries(fit.libraries))
        return Edit(
            self._listing, groups, fit.changes, fit.moved, additions, index, scope=limits.scope
        )
