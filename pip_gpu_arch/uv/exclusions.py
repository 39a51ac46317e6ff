"""Writes the constraints that keep uv from the releases that an exclusion bars."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from packaging.requirements import Requirement

from gpu_arch.base.names import PYPI, required_name
from gpu_arch.catalog.rows import CatalogBuild
from gpu_arch.context import Context
from gpu_arch.evidence.ladder import has_fit, unfit_releases
from gpu_arch.judge.search import Exclusion
from gpu_arch.judge.sources import is_known_project
from gpu_arch.judge.wheels import Distribution
from gpu_arch.packages.interpreter import allows, release_of, version_of
from gpu_arch.packages.metadata import Package
from gpu_arch.projects.manifests.listing import merged
from pip_gpu_arch.helper.install import Install
from pip_gpu_arch.uv.question import Limits, Trial
from pip_gpu_arch.uv.view import View


class Exclusions:
    """Turns exclusions into constraint lines for uv.

    `has_links` says that we have added a publisher's index to the user's. `movable` names the new
    packages of which uv may take another release.
    """

    def __init__(
        self, view: View, install: Install, has_links: bool, movable: Collection[str]
    ) -> None:
        self._movable = movable
        self._view = view
        self._install = install
        self._context = install.context
        self._has_links = has_links

    def lines(self, exclusion: Exclusion) -> Iterator[str]:
        name = exclusion.name
        if exclusion.move.within:
            yield f"{name}{exclusion.move.within}"
            return
        yield f"{name}!={exclusion.move.member.version}"
        if exclusion.flaw.of_kernels:
            yield from self._misfits_below(exclusion)
            return
        rows = self._context.catalog.builds(PYPI, name)
        for row in rows:
            if exclusion.bars(Package(PYPI, name, row.version, requires=row.requires)):
                yield f"{name}!={row.version}"
        if not rows:
            yield from self._barred_below(exclusion)

    def _barred_below(self, exclusion: Exclusion) -> Iterator[str]:
        """Bar older releases down to the first that passes. Each may cost a metadata request."""
        taken = version_of(exclusion.move.member.version)
        wheels = {}
        for wheel in self._view.project_files(exclusion.name).wheels:
            version = version_of(wheel.version)
            if version.is_prerelease and not taken.is_prerelease:
                yield f"{exclusion.name}!={version}"  # uv falls back on one unasked
            elif version < taken and not wheel.yanked:
                wheels[version] = wheel
        for version in sorted(wheels, reverse=True):
            if not exclusion.bars(self._view.with_requirements(wheels[version])):
                return
            yield f"{exclusion.name}!={version}"

    def _misfits_below(self, exclusion: Exclusion) -> Iterator[str]:
        """Bar older releases down to the first that may fit, so that uv is not asked about each."""
        name, version = exclusion.name, exclusion.move.member.version
        rule = self._context.rules.covering(PYPI, name)
        assert rule
        if rule.stub_sdists:
            yield f"--only-binary {name}"
        if rule.placeholders_below:
            yield f"{name}>={rule.placeholders_below}"

        tag = version.partition("+")[2]
        # `!=2.7.1` would also bar `2.7.1+cu126`, which a second index may have.
        sees_others = not tag and (self._has_links or self._view.indexes.has_several_sources)
        if sees_others and rule.built_against:
            return  # the catalog has no rows to say which of a companion's releases are there
        for rows in self._releases_below(name, version):
            if sees_others and has_fit(rows, self._context.machine, self._context.rules):
                return
            same_index = [row for row in rows if row.version.partition("+")[2] == tag]
            if not all(map(self._is_rejected, same_index)):
                newest = Package(PYPI, name, same_index[0].version)
                # The judge would find these companions too, but at the cost of another question.
                for companion in () if sees_others or tag else self._movable:
                    if self._context.rules.framework_of(companion) == name:
                        yield from self._releases_above_match(companion, newest)
                return
            if same_index:
                yield f"{name}!={same_index[0].version}"

    def _releases_above_match(self, name: str, framework: Package) -> list[str]:
        """Bar a companion's releases above the newest that suits the framework, if one does."""
        rows = self._context.catalog.builds(PYPI, name)
        here = {row.version: row for row in rows if row.platform == self._view.interpreter.platform}
        lines: list[str] = []
        for version in sorted(here, key=version_of, reverse=True):
            if "+" in version:
                continue
            companion = Package(PYPI, name, version, requires=here[version].requires)
            needs = [
                Requirement(text)
                for text in companion.requires
                if required_name(text) == framework.name
            ]
            is_allowed = all(need.marker or allows(need, framework.version) for need in needs)
            if is_allowed and not self._install.clash(framework, companion):
                return lines
            lines.append(f"{name}!={version}")
        return []

    def _releases_below(self, name: str, version: str) -> list[list[CatalogBuild]]:
        by_release = defaultdict(list)
        for row in self._context.catalog.builds(PYPI, name):
            if row.platform == self._view.interpreter.platform:
                by_release[release_of(row.version)].append(row)
        below = [release for release in by_release if release < release_of(version)]
        return [by_release[release] for release in sorted(below, reverse=True)]

    def _is_rejected(self, row: CatalogBuild) -> bool:
        if not row.files:
            return bool(unfit_releases([row], self._context.machine, self._context.rules))
        # For a file, the installer's filter also rejects a release that is only a poor fallback.
        wheel = row.artifact()
        return self._install.rejects(Distribution(wheel.filename, None, wheel.sha256))


def source_guards(view: View, first: Trial, context: Context) -> Iterator[str]:
    """Yield constraints that keep each package at the source where plain uv finds it.

    uv builds an sdist to read its metadata. So these must hold before it first backtracks.
    """
    rules = context.rules
    releases = {name: package.version for name, package in view.installed_releases.items()}
    for name in view.installed_by_url.difference(first.pins):
        if not rules.of(PYPI, name):
            yield f"{name}=={releases.pop(name)}"
    releases |= {name: pin.version for name, pin in first.pins.items() if not pin.url}

    for name, version in releases.items():
        # uv keeps to the first index that has a name, but mixes `--find-links` with that.
        places = view.indexes.of(name)
        others = [place.for_links(link) for place in places for link in place.find_links]
        others += [place.for_index(url) for place in places for url in place.extra_index_urls]
        offers = [view.offers.of(name, place) for place in others]
        if not any(offer.wheels or offer.sdists for offer in offers):
            continue
        offer = view.offers.of(name, merged(places))
        sources = offer.by_source(view.interpreter)
        origins = sources.with_version(version)
        if name in first.pins:
            file = view.files([first.pins[name]], Limits())[name]
            if is_known_project(file, context.catalog):
                continue
            origins = sources.with_file(file) or origins
        if offer.unread:
            yield f"{name}=={version}"
            continue
        for foreign in sorted(sources.foreign_versions(origins, context.catalog)):
            if foreign != version_of(version):
                yield f"{name}!={foreign}"
