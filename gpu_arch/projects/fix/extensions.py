"""Makes the edits by which a file takes prebuilt wheels, or gives up a source that has none."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence

from packaging.requirements import Requirement

from gpu_arch.base.files import read_text
from gpu_arch.base.locations import redact
from gpu_arch.base.names import normalize
from gpu_arch.packages.interpreter import version_of
from gpu_arch.projects.check.listed import ListingCheck
from gpu_arch.projects.fix import tables
from gpu_arch.projects.fix.conditions import Scope
from gpu_arch.projects.fix.edit import Edit, NamedIndex, without_prebuilt_pin
from gpu_arch.projects.fix.limits import EditLimits
from gpu_arch.projects.manifests.listing import Wanted
from gpu_arch.report import fixes
from gpu_arch.resolve.metadata import sdist_requirements
from gpu_arch.resolve.prebuilt import INDEX_PREFIX, Prebuilt
from gpu_arch.resolve.working_set import pinned


class ExtensionEdits:
    """The edits for the extensions of some `groups`, in the files whose `texts` are given."""

    def __init__(
        self,
        check: ListingCheck,
        groups: frozenset[str],
        texts: Mapping[str, str],
        names_indexes: bool,
        lock: str,
    ) -> None:
        self._context = check.checker.context
        self._listing = check.checker.listing
        self._offers = check.checker.planner.offers
        self._groups = groups
        self._texts = texts
        self._names_indexes = names_indexes
        self._lock = lock
        self.notes: list[str] = []

        #: The extensions whose recorded source is chosen again, as they would be without it.
        self._freed: dict[str, Wanted] = {}
        if self._is_pairing_at_fault(check):
            for wanted in filter(self._is_recorded, self._listing.wanted(*groups)):
                requirement = Requirement(without_prebuilt_pin(str(wanted.requirement)))
                self._freed[wanted.name] = Wanted(requirement, self._listing.indexes)

    def without_sources(self, request: Sequence[Wanted]) -> list[Wanted]:
        """Return a request in which no outdated source decides the framework's release."""
        return [self._freed.get(wanted.name, wanted) for wanted in request]

    def _is_pairing_at_fault(self, check: ListingCheck) -> bool:
        rules = self._context.rules
        for misfit in check.misfits():
            for build in (misfit, *misfit.brings):
                is_paired = rules.is_framework(build.name) or build.name in rules.prebuilt_names
                if is_paired and build.fails:
                    return True
        return bool(check.conflicting_groups)

    def _is_recorded(self, wanted: Wanted) -> bool:
        """Tell whether a requirement has a uv source that `uv add` or `fix` gave it."""
        context = self._context
        if self._listing.installer != "uv" or wanted.name not in context.rules.prebuilt_names:
            return False
        url = (wanted.indexes[0].index_url or "").rstrip("/") if wanted.indexes else ""
        tag = url.rpartition("/")[2]
        if not url or redact(url) != redact(context.prebuilt_index_url(tag)):
            return False
        is_named = any(INDEX_PREFIX + tag in text for text in self._texts.values())
        # If the index does not answer, finding no wheel is no reason to drop the source.
        return is_named and not self._offers.first_of(wanted.name, wanted.indexes).unread

    def edits(self, found: Prebuilt | None, limits: EditLimits) -> Iterator[Edit]:
        unsourced = frozenset(self._freed).difference(found.wheels if found else ())
        if unsourced:
            changes = {name: self._freed[name].requirement for name in unsourced}
            yield Edit(self._listing, self._groups, changes, unsourced=unsourced)
            self.notes.append(fixes.no_prebuilt_suits(sorted(unsourced)))
        if found:
            yield self._taking(found, limits)
            self.notes.append(f"This takes {found}.")

    def _taking(self, found: Prebuilt, limits: EditLimits) -> Edit:
        """Give a project the prebuilt index as a source, and a list of requirements each URL."""
        listing, index, here = self._listing, None, self._listing.interpreter.markers
        if self._names_indexes:
            index = NamedIndex(found.index_name, redact(found.url), tuple(found.wheels))
            new = {
                name: pinned(Requirement(name), one.version) for name, one in found.wheels.items()
            }
            scope = Scope.of_platform(here) if self._spares_other_platforms(found) else Scope()
        else:
            new = {name: found.requirement(name) for name in found.wheels}
            # A file is for one Python and platform. The others keep the requirement as it is.
            scope = Scope.of_platform(here, {**here, "python_version": "3.0"})

        listed = {wanted.name: wanted.requirement for wanted in listing.wanted(*self._groups)}
        changes = {}
        for name in listed.keys() & new.keys():
            changes[name] = new.pop(name)
            changes[name].extras = listed[name].extras
        additions = []
        for added in limits.libraries((pin, name) for name, pin in new.items()):
            additions.append(added._replace(condition=scope.narrowed(added.condition)))
        return Edit(listing, self._groups, changes, frozenset(), tuple(additions), index, scope)

    def _spares_other_platforms(self, found: Prebuilt) -> bool:
        if found.wheels.keys() <= self._freed.keys():
            return self._has_marked_source(found)
        if self._can_lock_sdists(found):
            return True
        self.notes.append(fixes.prebuilt_is_everywhere(list(found.wheels)))
        return False

    def _has_marked_source(self, found: Prebuilt) -> bool:
        """Tell whether a recorded source is for this platform alone, as its pin must then be."""
        for path, text in self._texts.items():
            document = tables.parse_file(path, text) if INDEX_PREFIX in text else {}
            for name, source in tables.find(document, "tool", "uv", "sources").items():
                if normalize(name) in found.wheels:
                    return isinstance(source, list) or "marker" in source
        return False

    def _can_lock_sdists(self, found: Prebuilt) -> bool:
        """Tell whether other platforms can keep the sdists, which a lock would have to build."""
        if self._listing.installer == "pixi":  # it resolves each platform apart
            return True
        locked = read_text(self._lock) if os.path.isfile(self._lock) else ""
        for name in found.wheels:
            sdists = self._offers.first_of(name, self._listing.indexes).sdists
            newest = sdists[max(sdists, key=version_of)] if sdists else None
            is_static = newest and sdist_requirements(newest, self._context).is_complete
            if not is_static and f'name = "{name}"' not in locked:
                return False
        return True
