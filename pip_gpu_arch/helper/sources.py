"""Decides where pip may take a package from: its usual source, or another index."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import Version

from gpu_arch.base.locations import is_url, redact
from gpu_arch.base.names import normalize, required_name
from gpu_arch.base.settings import FILTER
from gpu_arch.catalog.rules import Rule
from gpu_arch.catalog.store import Catalog
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.judge.sources import OfferedFile, Sources, is_known_project
from gpu_arch.judge.wheels import Distribution, artifact_of
from gpu_arch.packages.interpreter import release_of, specifier_on, version_of
from gpu_arch.resolve.publisher_index import (
    IndexChoice,
    IndexOffer,
    needs_index,
    pinned_tags,
)
from pip_gpu_arch.helper.candidate_filter import CandidateFilter
from pip_gpu_arch.helper.remote import PipRelease, RemotePip, allows, offered_file

if TYPE_CHECKING:
    from gpu_arch.resolve.prebuilt import Prebuilt, PrebuiltSearch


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
        if not any(offer.file == other.file for other in sources.offered):
            return False  # we have added it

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


class IndexAnswer(NamedTuple):
    """How the files of one package differ from those on pip's own indexes."""

    #: A page to add, and the versions to take from it.
    page: str = ""
    versions: Sequence[str] = ()
    #: The URLs of the files that pip must not see.
    displaced: Sequence[str] = ()
    #: Whether pip must resolve again, since it has been given files that no longer fit.
    is_late: bool = False
    #: The URLs of single files to add.
    links: Sequence[str] = ()


class PrebuiltWheels:
    """Keeps a choice of prebuilt wheels that meets every requirement that pip has come to."""

    def __init__(self, candidates: CandidateFilter) -> None:
        self._filter = candidates
        self._pip = candidates.pip
        self._install = candidates.install
        self._rules = candidates.rules
        settings, request = self._install.context.settings, candidates.request
        is_on = settings.prebuilt_index and settings.mode == FILTER
        self._open = self._rules.prebuilt_names.intersection(
            request.may_be_prebuilt if is_on else ()
        )
        #: The extensions that pip is to look for, and those that a choice has been made for.
        self._names = set(self._open.intersection(request.asked_for))
        if self._names and not request.upgrades:
            self._names -= self._pip.installed.keys()
        self._searched: set[str] = set()
        self._demands: list[Requirement] = []
        #: What the chosen wheels themselves require, which is no demand of the user's.
        self._own: set[Specifier] = set()
        self.chosen: Prebuilt | None = None

    @cached_property
    def _search(self) -> PrebuiltSearch:
        from gpu_arch.resolve.prebuilt import PrebuiltSearch

        asked = self._pip.asked(self._filter.request.installer)
        self._demands += map(Requirement, [*asked.requirements, *asked.constraints])
        context, interpreter = self._install.context, self._install.interpreter
        return PrebuiltSearch(
            context, self._pip.opener, interpreter, lambda name: self._pip.project_files(name).all
        )

    def hear(self, name: str, specifier: str) -> bool:
        """Note pip's requirement on a package, and choose again if need be. Tell of a change."""
        if not self._open:
            return False
        if name in self._open:
            self._names.add(name)
        if name in self._open or (self.chosen and self._rules.publisher_of(name)):
            parts = set(SpecifierSet(specifier)) - self._own
            self._demands.append(Requirement(name + ",".join(map(str, parts))))
        earlier = self.chosen
        if self._names == self._searched and (not earlier or self._works(earlier)):
            return False
        self._searched = set(self._names)
        self._choose()
        self._filter.tries_prebuilt = bool(self.chosen)
        return self.chosen != earlier

    def _choose(self) -> None:
        from gpu_arch.toolkit.frameworks import framework_in

        request, framework = self._filter.request, self._search.framework
        is_asked_for = framework in request.asked_for
        kept = None
        is_installed = framework in self._pip.installed
        if is_installed and (not is_asked_for or self._filter.installed_fits(framework)):
            kept = framework_in([self._pip.installed_files(framework).root], self._rules)
        # A lock would hold the password of a wheel's URL.
        is_lock = self._pip.asked(request.installer).invocation.installer[-1] == "lock"
        if is_lock and "@" in self._install.context.settings.prebuilt_index:
            return
        if not self._install.active or not (kept or is_asked_for or request.follows_dependencies):
            return
        upgrades = is_asked_for and request.upgrades
        self.chosen = self._search.choose(self._names, self._limit, kept, upgrades, self._works)
        for wheel in self.chosen.wheels.values() if self.chosen else ():
            file = Distribution(wheel.filename, wheel.location, wheel.sha256)
            for need in Member(self._install.release(file)).requirements_on(framework):
                self._own.update(need.specifier)

    def _limit(self, name: str) -> SpecifierSet:
        specifier, installed = specifier_on(name, self._demands), self._pip.installed.get(name)
        if name in self._open and installed and allows(str(specifier), installed):
            return specifier & f">={release_of(installed)}"  # an upgrade must not go back
        return specifier

    def _works(self, found: Prebuilt) -> bool:
        for release in [found.framework.package, *(one.package for one in found.wheels.values())]:
            if not allows(str(self._limit(release.name)), release.version):
                return False
        for name in {normalize(demand.name) for demand in self._demands}:
            if self._rules.framework_of(name):
                barred, limit = self.barred(name, found), str(self._limit(name))
                versions = {offer.version for offer in self._pip.offers(name)} - barred
                if not any(allows(limit, version) for version in versions):
                    return False
        return True

    def barred(self, name: str, found: Prebuilt) -> set[str]:
        """Return the versions on pip's indexes that do not go with a choice."""
        framework, barred = found.framework.package, set()
        for offer in self._pip.offers(name):
            if name == framework.name:
                is_barred = version_of(offer.version) != version_of(framework.version)
            elif self._rules.framework_of(name):
                is_barred = bool(self._install.clash(framework, self._install.release(offer.file)))
            else:
                is_barred = name in found.wheels
            if is_barred:
                barred.add(offer.version)
        return barred

    def give_up(self) -> bool:
        """Build from source after all. Tell whether that changes anything."""
        had_choice = bool(self.chosen)
        self._open, self.chosen, self._filter.tries_prebuilt = frozenset(), None, False
        return had_choice

    def notes(self, releases: ReleaseSet) -> list[str]:
        taken = [releases.get(name) for name in self.chosen.wheels] if self.chosen else []
        return [f"Taking {self.chosen}."] if any(one and one.is_new for one in taken) else []


class PublisherIndex:
    """Adds files from other indexes: PyTorch's, where pip's do not fit, and prebuilt wheels."""

    def __init__(self, candidates: CandidateFilter, prebuilt: PrebuiltWheels) -> None:
        self._prebuilt = prebuilt
        self._has_answered = False
        self._filter = candidates
        self._pip = candidates.pip
        self._context = candidates.install.context
        self._index = IndexChoice(self._context, self._pip.opener, self._pip.versions_at)
        #: The specifier that pip last had for each package.
        self._specifiers: dict[str, str] = {}
        self._considered: set[tuple[str, str]] = set()

    def for_package(self, name: str, specifier: str) -> IndexAnswer | None:
        if self._prebuilt.hear(name, specifier) and self._has_answered:
            return IndexAnswer(is_late=True)
        self._has_answered = True
        found, pin = self._prebuilt.chosen, self._pin_of(name)
        answer = self._from_publisher(name, pin or specifier)
        if not found:
            return answer

        answer = answer or IndexAnswer()
        barred = self._prebuilt.barred(name, found)
        usual = [offer.file.location for offer in self._pip.offers(name) if offer.version in barred]
        # The publisher's build of a companion needs the same framework as its release on PyPI.
        versions = [one for one in answer.versions if pin or str(release_of(one)) not in barred]
        return answer._replace(
            versions=[one for one in versions if not pin or pin == f"=={one}"],
            displaced=[*answer.displaced, *filter(None, usual)],
            links=[found.link(name)] if name in found.wheels else [],
        )

    def _pin_of(self, name: str) -> str:
        """Return the specifier to which prebuilt wheels hold the framework, if they do."""
        framework = self._prebuilt.chosen.framework.package if self._prebuilt.chosen else None
        return f"=={framework.version}" if framework and framework.name == name else ""

    def _from_publisher(self, name: str, specifier: str) -> IndexAnswer | None:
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
                displaced.append(offer.file.location or "")
        is_late = has_given_companion and self._index.url != earlier
        return IndexAnswer(own.page, own.versions, displaced, is_late)

    def _offer(self, name: str, specifier: str) -> IndexOffer | None:
        """Return what the chosen index has of a package, if that meets a specifier."""
        own = self._index.offer_of(name)
        return own if own and any(allows(specifier, version) for version in own.versions) else None

    def _tags(self, rule: Rule, name: str) -> Iterable[str]:
        """Return the indexes to try, such as `cu126`, for pip's latest requirement on a package."""
        framework, request, install = rule.pypi[0], self._filter.request, self._filter.install
        asked = self._pip.asked(request.installer)
        limits = [self._specifiers.get(framework, ""), self._pin_of(framework)]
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
