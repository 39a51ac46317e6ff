"""Decides where pip may take a package from: its usual source, or its publisher's index."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

from gpu_arch.base.locations import is_url, redact
from gpu_arch.catalog.rules import Rule
from gpu_arch.catalog.store import Catalog
from gpu_arch.judge.sources import OfferedFile, Sources, is_known_project
from gpu_arch.judge.wheels import artifact_of
from gpu_arch.packages.interpreter import version_of
from gpu_arch.resolve.publisher_index import IndexChoice, gives_way
from pip_gpu_arch.helper.candidate_filter import CandidateFilter
from pip_gpu_arch.helper.remote import PipRelease, RemotePip, offered_file


class SourceGuard:
    """Keeps pip from backtracking to another index, where the name may be another project."""

    def __init__(self, pip: RemotePip, catalog: Catalog) -> None:
        self._pip = pip
        self._catalog = catalog
        self._sources: dict[str, Sources] = {}
        #: The first file of each package that was kept from pip.
        self._dropped: dict[str, OfferedFile] = {}

    def changes_source(self, name: str, fields: Sequence[Any], is_installed_by_url: bool) -> bool:
        """Tell whether pip must skip a file. It is asked before pip fetches or builds the file."""
        offer = offered_file(fields)
        if is_known_project(offer.file, self._catalog):
            return False
        if name not in self._sources:
            self._sources[name] = Sources(self._pip.offers(name))
        sources = self._sources[name]

        installed_from = set()
        if name in self._pip.installed and not is_installed_by_url:
            installed_from = sources.with_version(self._pip.installed[name])
            # pip records no origin, and a wheelhouse of the user's rarely keeps old releases.
            for other in sources.offered:
                if not is_url(other.source):
                    installed_from.add(other.source)
        # A second resolve is slow, and most names plainly stand for one project.
        matches_installed = name not in self._pip.installed or offer.source in installed_from
        if matches_installed and sources.has_every_file(offer.source):
            return False

        plain = self._plain_result.get(name)
        if plain and plain.distribution:
            origins = sources.with_file(plain.distribution)
        elif plain:
            origins = installed_from
        elif self._plain_result:
            return False  # plain pip would not install it at all
        else:
            newest = max(sources.offered, key=lambda other: version_of(other.version))
            origins = installed_from or sources.with_file(newest.file)
        if offer.source in origins:
            return False
        self._dropped.setdefault(name, offer)
        return True

    @cached_property
    def _plain_result(self) -> dict[str, PipRelease]:
        return self._pip.unfiltered()

    def notes(self) -> list[str]:
        """Say what was skipped, for an install that has failed."""
        notes = []
        for name, offer in self._dropped.items():
            notes.append(
                f"note: {name} {offer.version} at {redact(offer.source)} was not tried. pip would "
                f"take {name} from elsewhere, so that may be another project of the same name."
            )
        return notes


class PublisherIndex:
    """Adds a publisher's own index, such as PyTorch's, if the user has opted in."""

    def __init__(self, candidates: CandidateFilter) -> None:
        self._filter = candidates
        self._pip = candidates.pip
        self._context = candidates.install.context
        self._index = IndexChoice(self._context, self._pip.versions_at)

    def for_package(self, name: str, specifier: str) -> tuple[str, list[str | None]] | None:
        """Return the page to add, and the URLs of the usual files that its files replace."""
        if not self._context.settings.publisher_index or not self._context.rules.publisher_of(name):
            return None
        usual = self._pip.offers(name)
        # A local tag shows that the user has named such an index.
        is_named = any(version_of(offer.version).local for offer in usual)
        if is_named or not self._filter.install.active:
            return None
        page = self._index.page_of(name, partial(self._tags, name + specifier))
        if not page:
            return None

        versions = self._pip.versions_at(page)
        displaced = []
        for offer in usual:
            if gives_way(artifact_of(offer.file), versions, self._context):
                displaced.append(offer.file.location)
        return page, displaced

    def _tags(self, requirement: str, rule: Rule) -> Iterable[str]:
        """Return the tags of the indexes to try, such as `cu126`, for pip's latest requirement."""
        framework, request = rule.pypi[0], self._filter.request
        installed = self._pip.installed.get(framework)
        is_upgraded = framework in request.asked_for and request.upgrades
        if installed and not is_upgraded and self._filter.installed_fits(framework):
            return filter(None, [version_of(installed).local])  # companions must be built like it
        return self._filter.install.adviser().publisher_index_tags(framework, requirement)
