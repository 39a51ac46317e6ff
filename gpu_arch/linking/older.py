"""Finds the NVIDIA libraries that the loader picks, and that are too old for their user."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from gpu_arch.evidence.installed import Installed
from gpu_arch.linking.facts import Certainty, OlderLibrary
from gpu_arch.linking.loader import Link
from gpu_arch.linking.nvidia import nvidia_library
from gpu_arch.linking.site import Site
from gpu_arch.scan.tables import Tables


def older_libraries(
    site: Site, package: Installed, links: Sequence[Link], ceiling: Certainty
) -> list[OlderLibrary]:
    loaded = [link.found.tables for link in links if link.found]
    facts: dict[str, OlderLibrary] = {}
    for importer, name, found in links:
        library = nvidia_library(name)
        if not found or not library or (name in facts and facts[name].symbols):
            continue
        path = found.tables.file.path
        copies = site.copies(name)
        is_from_outside = not any(os.path.samefile(copy.path, path) for copy in copies)
        is_from_variable = is_from_outside and found.is_from_variable
        holder = copies[0].holder if copies else None

        symbols = _lacking_symbols(importer, name, library.stem, [found.tables, *loaded])
        if symbols and holder and is_from_outside:
            certainty = _certainty_beside_newer_copy(site, package, name)
        elif symbols:
            certainty = Certainty.MEASURED
        elif is_from_variable and holder and _has_lower_version(path, holder):
            certainty = Certainty.POSSIBLE
        else:
            continue
        facts[name] = OlderLibrary(
            package.package,
            path,
            importer.file.name,
            symbols,
            is_from_variable,
            holder.package if holder else None,
            min(certainty, ceiling),
        )
    return list(facts.values())


def _lacking_symbols(
    importer: Tables, name: str, stem: str, loaded: Sequence[Tables]
) -> tuple[str, ...]:
    """List the symbols that `importer` needs from library `name`, and that nothing loaded has."""
    lacking = []
    for symbol in importer.imports:
        # NCCL's symbols have no version, and so do not name their library.
        is_from_it = symbol.library == name if symbol.library else symbol.name.startswith(stem)
        if is_from_it and not any(tables.exports(symbol) for tables in loaded):
            lacking.append(symbol.name)
    return tuple(lacking)


def _has_lower_version(path: str, holder: Installed) -> bool:
    """Tell whether a library is older than `holder`'s, by the version in its link's target."""
    taken = _major_and_minor(os.path.realpath(path).rpartition(".so.")[2])
    hidden = _major_and_minor(holder.package.version)
    return len(taken) == 2 and taken[:1] == hidden[:1] and taken < hidden


def _major_and_minor(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def _certainty_beside_newer_copy(site: Site, package: Installed, name: str) -> Certainty:
    """Rate the risk from an old copy. A package avoids it by loading the right one by path."""
    stem = name.partition(".")[0]
    if any(stem in text for text in site.import_time(package).first_strings()):
        return Certainty.POSSIBLE
    # torch does so in its `__init__.py` or not at all. Others may in any of their modules.
    return Certainty.MEASURED if site.is_torch(package) else Certainty.LIKELY
