"""Judges all that is installed together: what a file lists, or the arguments of `check`."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cached_property

from packaging.specifiers import SpecifierSet

from gpu_arch.base.locations import is_url
from gpu_arch.base.names import CONDA, PYPI, normalize
from gpu_arch.base.terminal import command_line
from gpu_arch.catalog.rules import Rule
from gpu_arch.errors import GpuArchError, describe
from gpu_arch.judge.decision import flaws
from gpu_arch.judge.flaw import Flaw
from gpu_arch.judge.kinds import loading
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.model import Outcome
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.packages.interpreter import allows
from gpu_arch.packages.metadata import Package
from gpu_arch.projects.check.checker import Checker
from gpu_arch.projects.check.conda import CondaCheck
from gpu_arch.projects.check.result import Result, with_flaws
from gpu_arch.projects.manifests import read_listings
from gpu_arch.projects.manifests.listing import (
    FROM_SOURCE,
    UNREADABLE,
    Listing,
    ListingEntry,
    Located,
    Locked,
    Unjudged,
    Wanted,
    beside,
)
from gpu_arch.projects.manifests.uv_settings import parse_cutoff
from gpu_arch.projects.manifests.values import Table, read_toml
from gpu_arch.resolve.candidates import pinned_version
from gpu_arch.resolve.conda_request import has_version_of_cuda
from gpu_arch.resolve.resolver import Resolution


class ListingCheck:
    """Entries are installed together if they are of one group, or if either has none.

    `is_typed` says that the user has named each entry on the command line. Then every one is
    judged, and one that cannot be is an error.
    """

    def __init__(self, checker: Checker, is_typed: bool = False) -> None:
        self._checker = checker
        self._is_typed = is_typed
        self._listing = checker.listing
        self._rules = checker.context.rules
        self.conda = CondaCheck(checker)
        self._resolutions: dict[str, Resolution | None] = {}
        self.dry_run = command_line(self._listing.dry_run)

    @cached_property
    def _lists_framework(self) -> bool:
        """Whether it names a framework, which answers for the libraries around it."""
        rules = map(self._rule, self._listing.entries)
        return any(rule and not rule.support_library for rule in rules)

    @property
    def conflicting_groups(self) -> list[str]:
        """Those that no installer could resolve, and whose entries were judged one by one."""
        unresolved = [group for group, found in self._resolutions.items() if not found]
        return unresolved if self._checker.follows else []

    def results(self) -> list[Result]:
        """In the listing's order."""
        # Each build has its verdict first.
        entries = self._listing.entries
        results = [self._judge_or_excuse(entry) for entry in entries]

        # Then each set has its own.
        flaws_by_group = {}
        for group in {entry.group for entry in entries}:
            flaws_by_group[group] = self._flaws(group, results)
        finished = []
        for entry, result in zip(entries, results, strict=True):
            found = flaws_by_group[entry.group]
            result = with_flaws(self._with_culprits(entry, result, found), found)
            result = replace(result, origin=entry.origin, group=entry.group)
            finished.append(replace(result, routine=self._is_routine(result)))
        return finished

    def _is_routine(self, result: Result) -> bool:
        if self._is_typed or result.flaws:
            return False
        is_covered = self._rules.covering(result.ecosystem, result.name)
        return result.routine or (result.verdict.outcome is Outcome.CPU and not is_covered)

    # Sets.

    def unchecked(self, results: Sequence[Result]) -> list[str]:
        """Sentences on what only an installed set can show."""
        if not self._checker.context.machine.gpus or not self._checker.follows:
            return []
        return loading.unchecked(self._set_of("", results), self._rules)

    def _flaws(self, group: str, results: Sequence[Result]) -> dict[tuple[str, str], list[Flaw]]:
        """By culprit. With no GPU there is nothing to judge for."""
        context = self._checker.context
        by_culprit = defaultdict(list)
        if context.machine.gpus:
            for flaw in flaws(self._set_of(group, results), context.machine, self._rules):
                by_culprit[flaw.culprit.key].append(flaw)
        return by_culprit

    def _set_of(self, group: str, results: Sequence[Result]) -> ReleaseSet:
        resolved = self.conda.members(group)
        if resolution := self._resolutions.get(group):
            resolved += self._checker.planner.set_of(self._listing.wanted(group), resolution)

        listed = defaultdict(list)
        for entry, result in zip(self._listing.entries, results, strict=True):
            if entry.group not in ("", group) or (resolution and isinstance(entry.what, Wanted)):
                continue
            if member := result.member or _as_listed(entry):
                listed[member.key].append(replace(member, is_requested=True))
        # Two releases of one package are there to be compared, and not to be installed together.
        alone = [rivals[0] for rivals in listed.values() if len(set(map(str, rivals))) == 1]
        return ReleaseSet([*resolved, *alone])

    def _with_culprits(
        self, entry: ListingEntry, result: Result, found: dict[tuple[str, str], list[Flaw]]
    ) -> Result:
        """A package without a rule is shown under the one that brings it only if it is flawed."""
        resolution = self._resolutions.get(entry.group)
        if not resolution or not isinstance(entry.what, Wanted):
            return result
        shown = {brought.name for brought in result.brings}
        culprits = []
        for name, release in resolution.brought_by(entry.what.requirement).items():
            if (PYPI, name) in found and name not in shown:
                culprits.append(self._checker.check_brought(release))
        return replace(result, brings=(*result.brings, *culprits))

    # Builds.

    def _resolution(self, entry: ListingEntry, wanted: Wanted) -> Resolution | None:
        if entry.group not in self._resolutions:
            together = self._listing.wanted(entry.group)
            self._resolutions[entry.group] = self._checker.resolution(together)
        return self._resolutions[entry.group] or self._checker.resolution([wanted])

    def _rule(self, entry: ListingEntry) -> Rule | None:
        return self._rules.covering(_ecosystem(entry), entry.name)

    def _unknown(self, entry: ListingEntry, reason: str, routine: bool = False) -> Result:
        result = self._checker.unknown(entry.asked, entry.name, reason)
        return replace(result, routine=routine, ecosystem=_ecosystem(entry))

    def _judge_or_excuse(self, entry: ListingEntry) -> Result:
        try:
            return self._judge(entry)
        except (GpuArchError, ValueError) as error:  # urllib raises that on a malformed URL
            if self._is_typed:
                raise
            return self._unknown(entry, describe(error))

    def _judge(self, entry: ListingEntry) -> Result:
        what, checker = entry.what, self._checker
        if isinstance(what, Unjudged):
            return self._unknown(entry, what.reason)
        if self._is_harmless_library(entry):
            reason = "it is a support library, which may lack a GPU without harm"
            return self._unknown(entry, reason, routine=True)
        if isinstance(what, Located):
            result = checker.check_location(what.location)
            return result if self._is_typed else replace(result, asked=entry.asked)
        if isinstance(what, CondaSpec):
            return self.conda.judge(entry, what)
        if isinstance(what, Locked):
            return self._judge_locked(entry, what)
        if self._listing.from_source & {entry.name, ":all:"}:
            return self._unknown(entry, FROM_SOURCE)
        result = checker.check_requirement(what, self._resolution(entry, what))
        unread = not result.version and not result.brings and not self._rule(entry)
        return replace(result, routine=unread)

    def _is_harmless_library(self, entry: ListingEntry) -> bool:
        rule = self._rules.of(_ecosystem(entry), entry.name)
        if not rule or rule.covers or self._is_typed:
            return False
        return bool(rule.needed_only_for) or (rule.support_library and self._lists_framework)

    def _judge_locked(self, entry: ListingEntry, locked: Locked) -> Result:
        file = locked.files[0]
        if file.ecosystem == PYPI:
            interpreter = self._checker.interpreter
            if not (wheel := interpreter.choose(locked.files, SpecifierSet(), pre=True)):
                return self._unknown(entry, f"the lock has no wheel for {interpreter.platform}")
            file = wheel
        elif has_version_of_cuda(entry.name, self._rules):
            return self.conda.judge(entry, CondaSpec(file.name, file.version, file.build))
        elif is_url(file.location or "") and not file.stated_cuda and not self._rule(entry):
            reason = "nothing in its name speaks of CUDA, so it was not downloaded"
            return self._unknown(entry, reason, routine=True)
        result = self._checker.check_artifact(entry.asked, file)
        unread = result.verdict.outcome is Outcome.UNKNOWN and not self._rule(entry)
        return replace(result, routine=unread)


def _as_listed(entry: ListingEntry) -> Member | None:
    """The release that an entry names, where no build of it has been judged."""
    if isinstance(entry.what, Locked):
        return Member(entry.what.files[0].package)
    if isinstance(entry.what, Wanted):
        version = pinned_version(entry.what.requirement.specifier)
        return Member(Package(PYPI, entry.name, version)) if version else None
    return None


def _ecosystem(entry: ListingEntry) -> str:
    if isinstance(entry.what, Locked):
        return entry.what.files[0].ecosystem
    return CONDA if isinstance(entry.what, CondaSpec) else PYPI


def current_lock(path: str, project: Listing, blank: Listing) -> Listing | None:
    """Read the lock beside a `pyproject.toml`. Return None if uv would resolve again."""
    lock_path = beside(path, "uv.lock")
    if os.path.basename(path) != "pyproject.toml" or not os.path.isfile(lock_path):
        return None
    try:
        (lock,) = read_listings([lock_path], blank)
        document = read_toml(lock_path)
        is_current = _meets(lock, project) and _has_no_more(document, project)
        is_current = is_current and _has_same_settings(document.table("options"), project)
    except (GpuArchError, *UNREADABLE):
        return None
    return lock if is_current and project.installer == "uv" else None


def _meets(lock: Listing, project: Listing) -> bool:
    for entry in project.entries:
        locked = [one for one in lock.entries if one.name == entry.name]
        versions = [
            one.asked.partition("==")[2] for one in locked if one.group in ("", entry.group)
        ]
        if not isinstance(entry.what, Wanted):
            return False  # a URL or a path may have changed under the same version
        if not any(allows(entry.what.requirement, version) for version in versions):
            return False
    for limit in (*project.constraints, *project.overrides):
        for one in lock.entries:
            is_limited = one.name == normalize(limit.name)
            if is_limited and not allows(limit, one.asked.partition("==")[2]):
                return False
    return True


def _has_same_settings(options: Table, project: Listing) -> bool:
    """Tell whether the lock was made with the project's `resolution` and `exclude-newer`."""
    if (options.text("resolution-mode") or "highest") != (project.resolution or "highest"):
        return False
    if set(options.table("exclude-newer-package")) != set(project.cutoffs.by_package):
        return False
    written = options.text("exclude-newer-span") or options.text("exclude-newer")
    locked, wanted = parse_cutoff(written) if written else None, project.cutoffs.usual
    if locked and wanted:
        return abs(locked - wanted) < timedelta(minutes=1)  # a span counts back from now
    return locked is wanted


def _has_no_more(lock: Table, project: Listing) -> bool:
    """Tell whether the project still has every requirement that the lock was made from."""
    names = {entry.name for entry in project.entries}
    groups = project.groups_seen if project.groups is None else project.groups
    for package in lock.tables("package"):
        metadata = package.table("metadata")
        requirements = metadata.tables("requires-dist")
        for group in groups:
            requirements += metadata.table("requires-dev").tables(group)
        for requirement in requirements:
            marker = requirement.text("marker")
            applies = any(project.holds(marker, extra=extra) for extra in ("", *groups))
            if applies and normalize(requirement.text("name")) not in names:
                return False
    return True
