"""Stops pip from backtracking to another source's project of the same name, on our account."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from gpu_arch.catalog.store import Catalog
from gpu_arch.locations import is_url, redact
from gpu_arch.packages.interpreter import version_of
from gpu_arch.policy.sources import OfferedFile, Sources, is_known_project
from pip_gpu_arch.helper.releases import Described, offered_file
from pip_gpu_arch.helper.remote import RemotePip


class SourceGuard:
    """Once a build is held back, allows a package only from where plain pip would take it."""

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
            installed_from |= {
                other.source for other in sources.offered if not is_url(other.source)
            }
        # A second resolve is slow, and most names plainly stand for one project.
        matches_installed = name not in self._pip.installed or offer.source in installed_from
        if matches_installed and sources.has_every_file(offer.source):
            return False

        plain = self._plain_result.get(name)
        if plain:
            homes = sources.with_file(plain.distribution) if plain.distribution else installed_from
        elif self._plain_result:
            return False  # plain pip would not install it at all
        else:
            newest = max(sources.offered, key=lambda other: version_of(other.version))
            homes = installed_from or sources.with_file(newest.file)
        if offer.source in homes:
            return False
        self._dropped.setdefault(name, offer)
        return True

    @cached_property
    def _plain_result(self) -> dict[str, Described]:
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
