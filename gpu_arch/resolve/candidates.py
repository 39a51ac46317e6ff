"""Lists the releases that our resolver can choose from, and the requirements of each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpu_arch.base.names import PYPI, normalize
from gpu_arch.base.settings import AUTO
from gpu_arch.context import Context
from gpu_arch.evidence.placeholders import is_placeholder_at
from gpu_arch.judge.kinds.companions import is_published_beside
from gpu_arch.judge.sources import Sources
from gpu_arch.net.index import IndexOptions
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import Interpreter, release_of, version_of
from gpu_arch.packages.metadata import Package
from gpu_arch.projects.manifests.listing import UNREADABLE, Listing, Wanted
from gpu_arch.resolve.metadata import Requires, requirements_of, sdist_requirements
from gpu_arch.resolve.offers import Offers


class Release(NamedTuple):
    """A candidate. Without a `wheel` its code is unknown. An empty `version` means any."""

    name: str
    version: str
    wheel: Artifact | None = None
    #: Only a release without a wheel has this.
    sdist: Artifact | None = None

    @property
    def location(self) -> str:
        file = self.wheel or self.sdist
        return (file.location or "") if file else ""

    @property
    def identity(self) -> Package:
        """Return the name and version alone, which needs no metadata to be fetched."""
        return Package(PYPI, self.name, self.version)

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


@dataclass(eq=False)
class Need:
    """A requirement whose marker holds. It caches `allows`, which every resolver round calls."""

    name: str
    extras: frozenset[str]
    specifier: SpecifierSet
    _allowed: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def of(cls, requirement: Requirement, overrides: Mapping[str, SpecifierSet]) -> Need:
        name = normalize(requirement.name)
        extras = frozenset(map(normalize, requirement.extras))
        return cls(name, extras, overrides.get(name, requirement.specifier))

    @cached_property
    def specifier_text(self) -> str:
        return str(self.specifier)

    @cached_property
    def is_pinned(self) -> bool:
        return pinned_version(self.specifier) is not None

    @cached_property
    def is_capped(self) -> bool:
        return any(part.operator in ("<", "<=", "~=", "==") for part in self.specifier)

    def allows(self, version: str) -> bool:
        if not version:
            return not self.is_pinned
        if version not in self._allowed:
            self._allowed[version] = self.specifier.contains(version_of(version), prereleases=True)
        return self._allowed[version]


def pinned_version(specifier: SpecifierSet) -> str | None:
    for part in specifier:
        if part.operator in ("==", "===") and "*" not in part.version:
            return part.version
    return None


def nearest_first(releases: Sequence[Release], meant: Version) -> list[Release]:
    """Sort releases: the one meant, then later ones ascending, then earlier ones as given."""
    later = [release for release in releases if release_of(release.version) >= meant]
    later.sort(key=lambda release: release_of(release.version))
    return later + [release for release in releases if release_of(release.version) < meant]


class Candidates:
    """Finds candidates for a listing's interpreter, indexes and overrides. It builds no sdist."""

    def __init__(
        self,
        context: Context,
        listing: Listing,
        offers: Offers,
        installed: Collection[Release] = (),
    ) -> None:
        self._installed = {release.name: release for release in installed}
        self._context = context
        self.holds_nothing = cache(partial(is_placeholder_at, opener=context.opener))
        self.timer = offers.timer
        self._listing = listing
        self._offers = offers
        self._releases: dict[object, list[Release]] = {}
        self._answers: dict[object, list[Release] | None] = {}
        self._expected: set[str] = set()
        #: What the user's indexes have of each package that is listed by more than one.
        self._sources: dict[str, Sources] = {}
        self._requires = cache(self._read_requirements)
        self.needs = cache(self._needs)
        self.overrides = _by_name(listing.overrides)

    def with_overrides(self, overrides: Iterable[Requirement]) -> Candidates:
        """Return the same releases, whose requirements give way to some more overrides."""
        other = copy(self)
        other.needs = cache(other._needs)
        other.overrides = self.overrides | _by_name(overrides)
        return other

    def releases(self, name: str, wanted: Wanted | None, tag: str = "") -> list[Release] | None:
        """Return a package's releases, the installed one first and then the newest.

        Return None for a package whose releases are not looked up. `wanted` is the user's own
        requirement on it. `tag` names one of a publisher's indexes.
        """
        key = (name, tag, wanted.indexes, wanted.hashes) if wanted else (name, tag)
        if key not in self._answers:
            self._answers[key] = self._offered(name, wanted, tag)
        offered = self._answers[key]
        if name not in self._installed:
            return offered
        installed = self._installed[name]
        others = [other for other in offered or () if other.version != installed.version]
        return [installed, *others]

    def expect(self, name: str, wanted: Wanted | None) -> None:
        """Start fetching a package's index pages in the background."""
        if name not in self._expected and not self._is_left_to_framework(name):
            self._expected.add(name)
            self._offers.expect(name, self._indexes_for(wanted)[0])

    def _is_left_to_framework(self, name: str) -> bool:
        """Tell whether a library can be skipped: a framework pins it, and we do not judge it."""
        rule = self._context.rules.of(PYPI, name)
        return bool(rule and rule.support_library and not rule.covers)

    def _indexes_for(self, wanted: Wanted | None) -> tuple[IndexOptions, ...]:
        return (wanted.indexes if wanted else self._listing.indexes) or (self._listing.options,)

    def _offered(self, name: str, wanted: Wanted | None, tag: str) -> list[Release] | None:
        if self._is_left_to_framework(name):
            return None
        rule = self._context.rules.of(PYPI, name)
        advised_tag = tag
        if self._listing.torch_backend != AUTO:  # which index uv picks by itself is not known
            tag = tag or self._listing.torch_backend
        publisher = self._context.rules.publisher_of(name)
        may_be_read = self._context.settings.publisher_index and not self._offers.offline
        if tag and publisher and may_be_read:
            url = self._context.publisher_index_url(publisher, tag)
            index = self._listing.options.for_index(url)
            listed = self._offers.listed(name, index)
            # A mirror may lack an index that the catalog knows.
            if listed or (listed is not None and rule and rule.indexes):
                return self._installable(name, listed, {})
        if tag and rule and rule.indexes:
            declared = self._offers.declared(name)
            wheels = [wheel for wheel in declared if wheel.version.endswith(f"+{tag}")]
            return self._installable(name, wheels, {})

        releases = self._on_users_indexes(name, wanted)
        framework = self._context.rules.framework_of(name)
        if not (advised_tag and framework and releases):
            return releases
        # The publisher's index is unread. Keep the companion's releases that it is likely to have.
        rules, rows = self._context.rules, self._context.catalog.builds(PYPI, framework)
        versions = {row.version for row in rows if row.index == advised_tag}
        return [one for one in releases if is_published_beside(name, one.version, versions, rules)]

    def _on_users_indexes(self, name: str, wanted: Wanted | None) -> list[Release] | None:
        listing = self._listing
        indexes = self._indexes_for(wanted)
        hashes = wanted.hashes if wanted else frozenset()
        offer = self._offers.first_of(name, indexes)
        if not (offer.wheels or offer.sdists or offer.is_whole):
            offer.wheels = self._offers.catalogued(name)
        if offer.doubt or not (offer.wheels or offer.sdists):
            return None
        if (name, indexes, hashes) not in self._releases:
            if offer.has_several_sources:
                self._sources[name] = offer.by_source(listing.interpreter)
            if listing.from_source & {name, ":all:"}:
                return None
            wheels = [wheel for wheel in offer.wheels if wheel.sha256 in hashes] or offer.wheels
            self._releases[name, indexes, hashes] = self._installable(name, wheels, offer.sdists)
        return self._releases[name, indexes, hashes]

    def _installable(
        self, name: str, wheels: Iterable[Artifact], sdists: Mapping[str, Artifact]
    ) -> list[Release]:
        interpreter = self._listing.interpreter
        by_version = defaultdict(list)
        # A release's wheels say which Pythons its sdist is for.
        for_other_pythons = set()
        for wheel in wheels:
            if not interpreter.allows(wheel.requires_python):
                for_other_pythons.add(version_of(wheel.version))
            elif interpreter.rank(wheel) is not None and not wheel.variant:
                by_version[version_of(wheel.version)].append(wheel)

        releases: dict[Version, Release] = {}
        for version, sdist in sdists.items():
            if version_of(version) not in for_other_pythons:
                releases[version_of(version)] = Release(name, version, sdist=sdist)
        for number, rivals in by_version.items():
            best = max(rivals, key=interpreter.preference) if len(rivals) > 1 else rivals[0]
            releases[number] = Release(name, best.version, best)
        return [releases[number] for number in sorted(releases, reverse=True)]

    def sources_of(self, release: Release) -> set[str]:
        """Return the sources that have a release's file, if several list the package's name."""
        sources = self._sources.get(release.name, Sources(()))
        for offer in sources.offered:
            if offer.file.location == release.location:
                return sources.with_file(offer.file)
        return sources.with_version(release.version)

    def foreign_versions(self, name: str, homes: Set[str]) -> set[Version]:
        """Return the versions for which an installer may take another project's file."""
        return self._sources.get(name, Sources(())).foreign_versions(homes, self._context.catalog)

    def is_followed(self, release: Release) -> bool:
        return self._requires(release).is_complete

    def package(self, release: Release) -> Package:
        """Return a release with its requirements, as far as they can be learnt."""
        return replace(release.identity, requires=self._requires(release).texts)

    def _needs(self, release: Release, extras: frozenset[str] = frozenset()) -> list[Need]:
        """Return the requirements that hold here, as the listing's overrides change them."""
        excluded, overrides = set(self._listing.excluded), dict(self.overrides)
        for scope in self._listing.scoped_rules:
            if scope.package == release.name and scope.version in ("", release.version):
                excluded |= scope.excluded
                overrides |= _by_name(scope.overrides)

        needs = []
        for text in self._requires(release).texts:
            requirement = _requirement_for(text, self._listing.interpreter, extras)
            if requirement and normalize(requirement.name) not in excluded:
                needs.append(Need.of(requirement, overrides))
        if extras:
            same = SpecifierSet(f"=={version_of(release.version)}" if release.version else "")
            needs.append(Need(release.name, frozenset(), same))
        return needs

    def _read_requirements(self, release: Release) -> Requires:
        self.timer.tick(release.name)
        if release.wheel:
            texts = requirements_of(release.wheel, self._context)
            return Requires(texts or (), is_complete=texts is not None)
        # What a CUDA build requires depends on the framework that it is compiled against.
        rules = self._context.rules
        compiles_cuda = any(release.name in rule.cuda_sdists for rule in rules)
        compiles_cuda |= release.name in rules.prebuilt_names
        if not release.sdist or compiles_cuda or rules.covering(PYPI, release.name):
            return Requires()
        requires = sdist_requirements(release.sdist, self._context)
        # Requirements that the author's build computed are likely to be those for Linux.
        if requires.is_complete or self._listing.interpreter.platform.startswith("linux"):
            return requires
        return Requires()


def _by_name(overrides: Iterable[Requirement]) -> dict[str, SpecifierSet]:
    return {normalize(rule.name): rule.specifier for rule in overrides}


_parsed = lru_cache(maxsize=16384)(Requirement)


@lru_cache(maxsize=16384)
def _requirement_for(
    text: str, interpreter: Interpreter, extras: frozenset[str]
) -> Requirement | None:
    """Parse a requirement. Return None if it is invalid, or its marker does not hold."""
    try:
        requirement = _parsed(text)
        for extra in ("", *extras):
            marker = requirement.marker
            if not marker or marker.evaluate(interpreter.markers | {"extra": extra}):
                return requirement
    except UNREADABLE:
        pass
    return None
