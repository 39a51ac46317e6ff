"""Decides where pip may take a package from: its usual source, or its publisher's index."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from gpu_arch.base.locations import is_url, redact
from gpu_arch.base.names import normalize, required_name
from gpu_arch.catalog.rules import Rule
from gpu_arch.catalog.store import Catalog
from gpu_arch.judge.sources import OfferedFile, Sources, is_known_project
from gpu_arch.judge.wheels import Distribution, artifact_of
from gpu_arch.packages.interpreter import version_of
from gpu_arch.resolve.publisher_index import (
    IndexChoice,
    IndexOffer,
    needs_index,
    pinned_tags,
)
from pip_gpu_arch.helper.candidate_filter import CandidateFilter
from pip_gpu_arch.helper.remote import PipRelease, RemotePip, allows, offered_file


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
    """Adds a publisher's own index, such as PyTorch's, where pip's has no build that fits."""

    def __init__(self, candidates: CandidateFilter) -> None:
        self._filter = candidates
        self._pip = candidates.pip
        self._context = candidates.install.context
        self._index = IndexChoice(self._context, self._pip.opener, self._pip.versions_at)
        #: The specifier that pip last had for each package.
        self._specifiers: dict[str, str] = {}
        self._considered: set[tuple[str, str]] = set()

    def for_package(
        self, name: str, specifier: str
    ) -> tuple[str, list[str], list[str | None], bool] | None:
        """Return a page to add, the versions to take from it, and the URLs that they replace.

        The last value says that pip must resolve again, since it has companions from elsewhere.
        """
        rule = self._context.rules.publisher_of(name)
        if not rule or not self._context.settings.publisher_index:
            return None
        usual = self._pip.offers(name)
        # A local tag shows that the user has named such an index.
        is_named = any(version_of(offer.version).local for offer in usual)
        if is_named or not self._filter.install.active:
            return None

        # pip learns of an application's pin on the framework after it has asked about both.
        has_given_companion = any(other not in rule.pypi for other in self._specifiers)
        self._specifiers[name] = specifier
        earlier = self._index.url
        is_open = not earlier or (name in rule.pypi and not self._offer(name, specifier))
        if is_open and (name, specifier) not in self._considered:
            self._considered.add((name, specifier))
            self._index.choose(rule, self._tags(rule, name))
        own = self._offer(name, specifier)
        if not own:
            return None

        displaced = []
        for offer in usual:
            if own.replaces(artifact_of(offer.file), self._context):
                displaced.append(offer.file.location)
        is_late = has_given_companion and self._index.url != earlier
        return own.page, own.versions, displaced, is_late

    def _offer(self, name: str, specifier: str) -> IndexOffer | None:
        """Return what the chosen index has of a package, if that meets a specifier."""
        own = self._index.offer_of(name)
        return own if own and any(allows(specifier, version) for version in own.versions) else None

    def _tags(self, rule: Rule, name: str) -> Iterable[str]:
        """Return the indexes to try, such as `cu126`, for pip's latest requirement on a package."""
        framework, request, install = rule.pypi[0], self._filter.request, self._filter.install
        asked = self._pip.asked(request.installer)
        limits = [self._specifiers.get(framework, "")]
        limits += _specifiers_on(framework, [*asked.requirements, *asked.constraints])
        pinned = pinned_tags(rule, [*limits, self._specifiers[name]], self._context)
        if pinned:
            return pinned

        installed = self._pip.installed.get(framework)
        # pip looks at an index for an installed package only to replace it.
        is_replaced = framework in request.asked_for and (request.upgrades or name == framework)
        is_kept = installed and not is_replaced and allows(",".join(limits), installed)
        if installed and is_kept and self._filter.installed_fits(framework):
            return pinned_tags(rule, [installed], self._context)  # companions must match it

        best = self._best(framework, limits)
        companion = self._best(name, [self._specifiers[name]]) if name != framework else None
        if companion:
            requires = install.release(companion).requires
            best = self._best(framework, [*limits, *_specifiers_on(framework, requires)]) or best
        probing, follows = install.wheels.builds.context, request.follows_dependencies
        if best and not needs_index(artifact_of(best), probing, follows):
            return []
        return install.adviser().publisher_index_tags(framework, name + self._specifiers[name])

    def _best(self, name: str, specifiers: Sequence[str]) -> Distribution | None:
        """Return the file that pip would try first on its own index."""
        specifier = ",".join(specifiers)
        allowed = [offer for offer in self._pip.offers(name) if allows(specifier, offer.version)]
        return max(allowed, key=_preference).file if allowed else None


def _preference(offer: OfferedFile) -> tuple[bool, bool, Version, bool]:
    version = version_of(offer.version)
    is_wheel = offer.file.filename.endswith(".whl")
    return not offer.is_yanked, not version.is_prerelease, version, is_wheel


def _specifiers_on(name: str, requirements: Iterable[str]) -> list[str]:
    texts = [text for text in requirements if normalize(required_name(text)) == name]
    return [str(Requirement(text).specifier) for text in texts]
