"""Judges a listing, which is all that is installed together, and says what to run instead.

A listing holds the entries of a file, or the arguments of `check`. `Checker` judges each build,
and the judge then looks for flaws in each set.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpu_arch.base.locations import is_url
from gpu_arch.base.names import CONDA, PYPI, normalize
from gpu_arch.base.terminal import command_line
from gpu_arch.base.workspace import PROJECT_FILE, is_script
from gpu_arch.catalog.rules import Rule
from gpu_arch.errors import GpuArchError, describe
from gpu_arch.judge.decision import flaws
from gpu_arch.judge.flaw import Flaw
from gpu_arch.judge.kinds import loading
from gpu_arch.judge.sets import Member, ReleaseSet, System
from gpu_arch.model import Outcome
from gpu_arch.packages.conda_spec import CondaSpec, is_cuda_build
from gpu_arch.packages.interpreter import allows
from gpu_arch.packages.metadata import Package
from gpu_arch.projects.check.checker import Checker, CheckResult, with_flaws
from gpu_arch.projects.check.conda import CondaCheck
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
)
from gpu_arch.projects.manifests.uv import is_member, lock_path_of
from gpu_arch.projects.manifests.uv_settings import parse_cutoff
from gpu_arch.projects.manifests.values import Table, read_toml
from gpu_arch.report import conda_advice
from gpu_arch.report.advice import command_for, ways_out
from gpu_arch.report.commands import Invocation
from gpu_arch.report.words import listed, some_of
from gpu_arch.resolve.advice import Advice
from gpu_arch.resolve.candidates import pinned_version
from gpu_arch.resolve.conda_request import has_version_of_cuda
from gpu_arch.resolve.resolver import Resolution
from gpu_arch.resolve.working_set import WorkingSet, pinned

if TYPE_CHECKING:
    from gpu_arch.resolve.conda_advice import CondaAdvice


class ListingCheck:
    """Holds a result for each entry of a listing, in the listing's order.

    Entries are installed together if they share a group, or if either has none. Without `is_file`
    the user typed them, so each is judged, and one that cannot be judged is an error.
    """

    def __init__(self, checker: Checker, is_file: bool = True) -> None:
        self.checker = checker
        self.is_file = is_file
        self.conda = CondaCheck(checker)
        self._listing = checker.listing
        self._rules = checker.context.rules
        self._resolutions: dict[str, Resolution | None] = {}

        # Judge each build alone, and then add the flaws of the sets that the builds form.
        entries = self._listing.entries
        self.results = [self._judge_or_unknown(entry) for entry in entries]
        flaws_by_group = {group: self._flaws(group) for group in {entry.group for entry in entries}}
        for position, entry in enumerate(entries):
            found = flaws_by_group[entry.group]
            result = with_flaws(self._with_culprits(entry, self.results[position], found), found)
            is_plain_cpu = result.verdict.outcome is Outcome.CPU and not self.is_covered(result)
            is_routine = is_file and not result.flaws and (result.routine or is_plain_cpu)
            self.results[position] = replace(
                result, origin=entry.origin, group=entry.group, routine=is_routine
            )

    @cached_property
    def _lists_framework(self) -> bool:
        """Tell whether the listing names a framework, whose verdict covers its libraries."""
        rules = map(self._rule, self._listing.entries)
        return any(rule and not rule.support_library for rule in rules)

    @property
    def conflicting_groups(self) -> list[str]:
        """Return the groups that do not resolve, whose entries were judged one by one."""
        unresolved = [group for group, found in self._resolutions.items() if not found]
        return unresolved if self.checker.follows else []

    @cached_property
    def other_extras(self) -> dict[str, list[str]]:
        """Map each failing group to the groups that fit and can be installed in its place."""
        failing = {result.group for result in self.results if result.fails}
        return {group: self._listing.alternatives(group, failing) for group in failing}

    def _flawed(self) -> list[CheckResult]:
        return [result for result in self.results if result.verdict.fails or result.flaws]

    def misfits(self) -> list[CheckResult]:
        """Return the results with a flaw, except in an extra that another extra can replace."""
        return [result for result in self._flawed() if not self.other_extras.get(result.group)]

    @property
    def fails(self) -> bool:
        return not all(self.other_extras.values())

    @cached_property
    def conda_in_need(self) -> list[CondaAdvice]:
        return self.conda.in_need(self.results)

    def notes(self) -> Iterator[str]:
        for group, others in sorted(self.other_extras.items()):
            if others:
                yield f"The extra {group} does not fit, but {listed(others)} does: use that."
        if self.fails:
            yield from self._listing.cutoffs.notes_on_advice()
        unfollowed = sorted({name for result in self.results for name in result.unfollowed})
        is_followed = all(self.is_covered(result) for result in self.results)
        if unfollowed and not is_followed:
            dry_run = command_line(self._listing.dry_run)
            how = f" To see: {dry_run}" if dry_run else ""
            yield f"Not followed, so what they bring is not judged: {some_of(unfollowed)}.{how}"

    def is_covered(self, result: CheckResult) -> bool:
        return self._rules.covering(result.ecosystem, result.name) is not None

    def advice(self, invocation: Invocation) -> Iterator[str]:
        """Yield a command for each set that has a flaw, or that would leave the GPU unused."""
        for advice in self.conda_in_need:
            yield from self._conda_lines(advice)

        for for_wheels in self.wheel_advice:
            for line in ways_out(for_wheels, invocation, most_fits=2):
                yield line[0].lower() + line[1:]
        for fit in self.prebuilt_fits.values():
            yield f"to compile nothing, take {fit.prebuilt}: {command_for(fit, invocation)}"

    @cached_property
    def prebuilt_fits(self) -> dict[str, WorkingSet]:
        """Return, by group, the sets in which prebuilt wheels would replace sdists."""
        fits = {}
        for group, resolution in self._resolutions.items():
            if not resolution or not self.checker.context.settings.prebuilt_index:
                continue
            if (
                self._rules.prebuilt_names & resolution.unfollowed
                and self.checker.context.machine.gpus
            ):
                advice = Advice(self.checker.planner, self._listing.wanted(group))
                if advice.best and (fit := advice.with_prebuilt(advice.best)).prebuilt:
                    fits[group] = fit
        return fits

    @cached_property
    def wheel_advice(self) -> list[Advice]:
        """Return the advice for each set of wheels that has a flaw."""
        requests = []
        groups = {misfit.group for misfit in self._flawed() if misfit.ecosystem == PYPI}
        for group in [""] if "" in groups else sorted(groups):
            if not self.other_extras.get(group) and not self._names_failing_file(group):
                requests += self._requests(group)
        return [Advice(self.checker.planner, request) for request in requests]

    @property
    def is_worth_fixing(self) -> bool:
        """Tell whether `fix` has anything to change."""
        has_fit = any(advice.fits() for advice in self.wheel_advice)
        return bool(self.conda_in_need) or (self.fails and has_fit)

    def _names_failing_file(self, group: str) -> bool:
        """Tell whether the list names a failing wheel by its location, which no pin overrules."""
        if not self.is_file or self._listing.is_lock:
            return False
        for entry, result in zip(self._listing.entries, self.results, strict=True):
            if isinstance(entry.what, Located) and entry.group in ("", group) and result.fails:
                return True
        return False

    def _conda_lines(self, advice: CondaAdvice) -> Iterator[str]:
        fit = advice.best
        if not fit:
            yield from conda_advice.why_nothing_fits(advice, self.checker.context.machine)
        elif fit.needs_change or not advice.plain:
            is_edited = self.is_file and bool(self.conda.environments)
            command = conda_advice.command_for(fit, self._listing.installer)
            yield f"this fits: {conda_advice.summary(fit) if is_edited else command}"
            yield from conda_advice.notes(fit)

    def _requests(self, group: str) -> list[list[Wanted]]:
        """Return one request for a group, or one for each failure if releases are compared."""
        listing = self._listing
        request = [] if listing.is_lock else listing.wanted(group)
        # An entry of a lock, or a wheel's path, becomes a pin of its release.
        found = [flaw for result in self.results for flaw in result.flaws]
        culprits = {member.name for flaw in found for member in flaw.involved}
        for entry, result in zip(listing.entries, self.results, strict=True):
            if entry.what in request or entry.group not in ("", group):
                continue
            if not result.version or result.ecosystem != PYPI:
                continue
            # A framework brings the libraries under it.
            is_support = self._rules.is_support_library(PYPI, result.name)
            if is_support and len(self.results) > 1:
                continue
            if self.is_covered(result) or result.name in culprits:
                pin = pinned(Requirement(result.name), result.version)
                request.append(Wanted(pin, listing.indexes))
        if self.is_file or len({asked.name for asked in request}) == len(request):
            return [request] if request else []
        failing = {result.asked for result in self.results if result.fails}
        return [[asked] for asked in request if str(asked.requirement) in failing]

    def unchecked(self) -> list[str]:
        """Say what can be checked only after the install."""
        if not self.checker.context.machine.gpus or not self.checker.follows:
            return []
        return loading.unchecked(self._set_of(""), self._rules)

    def _flaws(self, group: str) -> dict[tuple[str, str], list[Flaw]]:
        """Return the flaws of a group's set, by culprit."""
        context = self.checker.context
        by_culprit = defaultdict(list)
        if context.machine.gpus:
            for flaw in flaws(self._set_of(group), context.machine, self._rules):
                by_culprit[flaw.culprit.key].append(flaw)
        return by_culprit

    def _set_of(self, group: str) -> ReleaseSet:
        resolved = self.conda.members(group)
        if resolution := self._resolutions.get(group):
            resolved += self.checker.planner.set_of(self._listing.wanted(group), resolution)

        listed = defaultdict(list)
        for entry, result in zip(self._listing.entries, self.results, strict=True):
            if entry.group not in ("", group) or (resolution and isinstance(entry.what, Wanted)):
                continue
            if member := result.member or _as_listed(entry):
                listed[member.key].append(replace(member, is_requested=True))
        # A user who names two releases of one package wants to compare them, so leave both out.
        alone = [rivals[0] for rivals in listed.values() if len(set(map(str, rivals))) == 1]
        # Only a whole set shows what is absent from it.
        is_whole = self.checker.planner.policy.adds_libraries and (
            resolution or self._listing.is_lock
        )
        system = System.of(self._listing.interpreter.platform) if is_whole else None
        return ReleaseSet([*resolved, *alone], system)

    def _with_culprits(
        self, entry: ListingEntry, result: CheckResult, found: dict[tuple[str, str], list[Flaw]]
    ) -> CheckResult:
        """Add the flawed dependencies that have no rule to what a result brings."""
        resolution = self._resolutions.get(entry.group)
        if not resolution or not isinstance(entry.what, Wanted):
            return result
        shown = {brought.name for brought in result.brings}
        culprits = []
        for name, release in resolution.brought_by(entry.what.requirement).items():
            if (PYPI, name) in found and name not in shown:
                culprits.append(self.checker.check_brought(release))
        return replace(result, brings=(*result.brings, *culprits))

    def _rule(self, entry: ListingEntry) -> Rule | None:
        return self._rules.covering(_ecosystem(entry), entry.name)

    def _unknown(self, entry: ListingEntry, reason: str, routine: bool = False) -> CheckResult:
        result = self.checker.unknown(entry.asked, entry.name, reason)
        return replace(result, routine=routine, ecosystem=_ecosystem(entry))

    def _judge_or_unknown(self, entry: ListingEntry) -> CheckResult:
        try:
            return self._judge(entry)
        except (GpuArchError, ValueError) as error:  # urllib raises that on a malformed URL
            if not self.is_file:
                raise
            return self._unknown(entry, describe(error))

    def _judge(self, entry: ListingEntry) -> CheckResult:
        what, checker = entry.what, self.checker
        if isinstance(what, Unjudged):
            return self._unknown(entry, what.reason)
        if self._is_harmless_library(entry):
            reason = "it is a support library, which may lack a GPU without harm"
            return self._unknown(entry, reason, routine=True)
        if isinstance(what, Located):
            result = checker.check_location(what.location)
            return replace(result, asked=entry.asked) if self.is_file else result
        if isinstance(what, CondaSpec):
            return self.conda.judge(entry, what)
        if isinstance(what, Locked):
            return self._judge_locked(entry, what)
        if self._listing.from_source & {entry.name, ":all:"}:
            return self._unknown(entry, FROM_SOURCE)
        if entry.group not in self._resolutions:
            self._resolutions[entry.group] = checker.resolution(self._listing.wanted(entry.group))
        resolution = self._resolutions[entry.group] or checker.resolution([what])
        result = checker.check_requirement(what, resolution)
        unread = not result.version and not result.brings and not self._rule(entry)
        return replace(result, routine=unread)

    def _is_harmless_library(self, entry: ListingEntry) -> bool:
        rule = self._rules.of(_ecosystem(entry), entry.name)
        if not rule or rule.covers or not self.is_file:
            return False
        return bool(rule.needed_only_for) or (rule.support_library and self._lists_framework)

    def _judge_locked(self, entry: ListingEntry, locked: Locked) -> CheckResult:
        file = locked.files[0]
        if file.ecosystem == PYPI:
            interpreter = self.checker.interpreter
            if not (wheel := interpreter.choose(locked.files, SpecifierSet(), pre=True)):
                return self._unknown(entry, f"the lock has no wheel for {interpreter.platform}")
            file = wheel
        elif has_version_of_cuda(entry.name, self._rules):
            return self.conda.judge(entry, CondaSpec(file.name, file.version, file.build))
        elif is_url(file.location or "") and not (
            file.stated_cuda or is_cuda_build(file.build) or self._rule(entry)
        ):
            reason = "its build string does not speak of CUDA, so it was not downloaded"
            return self._unknown(entry, reason, routine=True)
        result = self.checker.check_artifact(entry.asked, file)
        unread = result.verdict.outcome is Outcome.UNKNOWN and not self._rule(entry)
        return replace(result, routine=unread)


def _as_listed(entry: ListingEntry) -> Member | None:
    """Return the release that an entry names, for an entry with no judged build."""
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


def read_lock(path: str, project: Listing, blank: Listing) -> Listing:
    """Read the lock of a uv project or script. Advice on it uses the project's indexes."""
    (lock,) = read_listings([lock_path_of(path)], blank)
    lock.indexes = project.indexes
    return lock


def as_uv_takes_it(path: str, project: Listing, blank: Listing) -> list[Listing]:
    """Return what to judge of a project: its lock, itself, or its lock and what it has gained."""
    if lock := current_lock(path, project, blank):
        return [lock]
    if (
        project.installer != "uv"
        or not _can_have_lock(path)
        or not os.path.isfile(lock_path_of(path))
    ):
        return [project]
    project.notes.append(f"{lock_path_of(path)} is out of date; run `uv lock`.")
    try:
        lock = read_lock(path, project, blank)
        kept = [
            entry
            for entry in project.entries
            if any(one.name == entry.name for one in lock.entries)
        ]
        is_grown = len(kept) < len(project.entries) and _meets(lock, replace(project, entries=kept))
        document = read_toml(lock_path_of(path))
        is_grown = (
            is_grown and _has_same_settings(document, project) and _has_no_more(document, project)
        )
    except (GpuArchError, *UNREADABLE):
        return [project]
    new = [entry for entry in project.entries if entry not in kept]
    return [lock, replace(project, entries=new)] if is_grown else [project]


def _can_have_lock(path: str) -> bool:
    return os.path.basename(path) == PROJECT_FILE or is_script(path)


def current_lock(path: str, project: Listing, blank: Listing) -> Listing | None:
    """Read the lock of a `pyproject.toml` or a script. Return None if uv would resolve again."""
    if (
        not _can_have_lock(path)
        or project.installer != "uv"
        or not os.path.isfile(lock_path_of(path))
    ):
        return None
    try:
        lock = read_lock(path, project, blank)
        document = read_toml(lock_path_of(path))
        if not project.entries and document.table("manifest").texts("members"):
            return lock  # the members' own files are absent, as in an early layer of an image
        is_current = _meets(lock, project) and _has_same_settings(document, project)
        return lock if is_current and _has_no_more(document, project) else None
    except (GpuArchError, *UNREADABLE):
        return None


def _meets(lock: Listing, project: Listing) -> bool:
    for entry in project.entries:
        locked = [one for one in lock.entries if one.name == entry.name]
        versions = [
            one.asked.partition("==")[2] for one in locked if one.group in ("", entry.group)
        ]
        if locked and entry.what == Unjudged(FROM_SOURCE):
            continue  # only the lock knows what it brings
        if not isinstance(entry.what, Wanted):
            return False  # a wheel's URL or path may have changed under the same version
        if not any(allows(entry.what.requirement, version) for version in versions):
            return False
    for limit in (*project.constraints, *project.overrides):
        for one in lock.entries:
            is_limited = one.name == normalize(limit.name)
            if is_limited and not allows(limit, one.asked.partition("==")[2]):
                return False
    return True


def _has_same_settings(lock: Table, project: Listing) -> bool:
    """Tell whether the lock was made with the project's `resolution` and `exclude-newer`."""
    options = lock.table("options")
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
    members = lock.table("manifest").texts("members")
    names = {entry.name for entry in project.entries}.union(members)
    groups = project.groups_seen if project.groups is None else project.groups
    requirements = lock.table("manifest").tables("requirements")  # those of a script
    for package in lock.tables("package"):
        if not is_member(package, members):
            continue
        metadata = package.table("metadata")
        requirements += metadata.tables("requires-dist")
        for group in groups:
            requirements += metadata.table("requires-dev").tables(group)
    for requirement in requirements:
        marker = requirement.text("marker")
        applies = any(project.holds(marker, extra=extra) for extra in ("", *groups))
        if applies and normalize(requirement.text("name")) not in names:
            return False
    return True
