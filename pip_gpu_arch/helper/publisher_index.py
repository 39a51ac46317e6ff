"""Adds a publisher's index to pip's, for its project and that one's companions alone.

pip's `--extra-index-url` holds for every package, and that index has old copies of many.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING

from gpu_arch.catalog.rules import Rule
from gpu_arch.packages.interpreter import version_of
from gpu_arch.policy.wheels import artifact_of
from pip_gpu_arch.helper.screen import Screen

if TYPE_CHECKING:
    from gpu_arch.plan.publisher_index import IndexChoice


class PublisherIndex:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._pip = screen.pip
        self._context = screen.install.context

    @cached_property
    def _index(self) -> IndexChoice:
        from gpu_arch.plan.publisher_index import IndexChoice

        return IndexChoice(self._context, self._pip.versions_at)

    def for_package(self, name: str, specifier: str) -> tuple[str, list[str | None]] | None:
        """The page to add, and the URLs of the usual files that give way to those on it."""
        if not self._context.settings.publisher_index or not self._context.rules.publisher_of(name):
            return None
        usual = self._pip.offers(name)
        # A local tag shows that the user has named such an index.
        is_named = any(version_of(offer.version).local for offer in usual)
        if is_named or not self._screen.install.active:
            return None
        page = self._index.page_of(name, partial(self._tags, name + specifier))
        if not page:
            return None

        from gpu_arch.plan.publisher_index import gives_way

        versions = self._pip.versions_at(page)
        displaced = []
        for offer in usual:
            if gives_way(artifact_of(offer.file), versions, self._context):
                displaced.append(offer.file.location)
        return page, displaced

    def _tags(self, requirement: str, rule: Rule) -> Iterable[str]:
        """The indexes to try for a project, given what pip has just asked for."""
        framework, request = rule.pypi[0], self._screen.request
        installed = self._pip.installed.get(framework)
        is_upgraded = framework in request.asked_for and request.upgrades
        if installed and not is_upgraded and self._screen.installed_fits(framework):
            return filter(None, [version_of(installed).local])  # companions must be built like it
        return self._screen.install.publisher_index_tags(framework, requirement)
