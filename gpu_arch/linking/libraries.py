"""Find the NVIDIA libraries that a package needs and that are missing or too old.

Only its main CUDA library is checked, with everything that this loads. The others are optional
back ends, such as onnxruntime's for TensorRT, whose dependencies may rightly be absent.
"""

from __future__ import annotations

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from gpu_arch.base.files import read_text
from gpu_arch.base.names import PYPI, required_name
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence.installed import Installed
from gpu_arch.linking import loader
from gpu_arch.linking.facts import (
    Certainty,
    Linking,
    MissingLibraries,
    MissingLibrary,
    OlderLibrary,
)
from gpu_arch.linking.loader import FoundLibrary, Link, Loader, cuda_major, nvidia_library
from gpu_arch.linking.site import VERSIONS, Site, alternatives
from gpu_arch.linking.symbols import extension_libraries
from gpu_arch.scan.pe import PeTables
from gpu_arch.scan.tables import Tables


def cuda_libraries(site: Site, package: Installed) -> list[Tables]:
    """List a package's libraries that hold kernels or link NVIDIA's, the largest first."""
    libraries = []
    for tables in site.libraries_of(package):
        is_nvidias = nvidia_library(tables.file.name)
        if not is_nvidias and (tables.has_kernels or any(map(nvidia_library, tables.needed))):
            libraries.append(tables)
    return libraries


class LibraryCheck:
    def __init__(self, site: Site, loader: Loader) -> None:
        self._site = site
        self._loader = loader

    def of(self, package: Installed) -> Linking:
        groups = alternatives(cuda_libraries(self._site, package), VERSIONS)
        if not groups:
            return Linking()
        # Some packages are mostly for the CPU, with a small part for CUDA that they can do without.
        largest = self._site.libraries_of(package)[0]
        is_central = groups[0][0].file.size * 2 >= largest.file.size or self._site.is_torch(package)
        ceiling = Certainty.MEASURED if is_central else Certainty.POSSIBLE
        facts = self._of_alternatives(package, groups[0], ceiling)

        # The kernels may lie in one library, and the calls to the runtime in another.
        for group in groups:
            if any("cudart" in name for name in group[0].needed):
                if group is not groups[0] and facts == Linking():
                    facts = self._of_alternatives(package, group, min(ceiling, Certainty.LIKELY))
                break
        return facts

    def _of_alternatives(
        self, package: Installed, group: Sequence[Tables], ceiling: Certainty
    ) -> Linking:
        trials = []
        for main in group:
            links = self._links(package, main)
            unfound = [link.name for link in links if not link.found and nvidia_library(link.name)]
            missing = []
            if unfound:
                missing.append(self._missing(package, main, unfound, True, ceiling))
            elif unfound := self._unfound_by_name(package, main, links):
                at_most = min(ceiling, Certainty.LIKELY)
                missing.append(self._missing(package, main, unfound, False, at_most))
            older = _older_libraries(self._site, package, links, ceiling)
            if not missing and not older:
                return Linking()
            trials.append(Linking(libraries=tuple(missing), older=tuple(older)))
        return min(trials, key=_distance)

    def _links(self, package: Installed, main: Tables) -> list[Link]:
        if self._site.is_torch(package):
            return self._torch_links
        if not extension_libraries(self._site, package):
            return self._loader.load(main, package, {})
        # An extension finds torch's libraries, and those under it, because torch came first.
        loaded = {link.name: link.found for link in self._torch_links if link.found}
        lacking = {link.name for link in self._torch_links if not link.found}
        links = self._loader.load(main, package, loaded)
        # Problems with torch's own libraries are reported for torch.
        own = {package.path(name) for name in package.libraries}
        return [
            link for link in links if link.name not in lacking and link.importer.file.path in own
        ]

    @cached_property
    def _torch_links(self) -> list[Link]:
        links: list[Link] = []
        loaded: dict[str, FoundLibrary] = {}
        for part in self._site.torch:
            for main in cuda_libraries(self._site, part)[:1]:
                links += self._loader.load(main, part, loaded)
        return links

    def _unfound_by_name(self, package: Installed, main: Tables, links: list[Link]) -> list[str]:
        """List the libraries that a package opens by name, where none of its candidates exists."""
        if not main.has_kernels or self._declares_libraries(package):
            return []
        own = {package.path(name) for name in package.libraries}
        openers = [main]
        openers += (link.found.tables for link in links if link.found)
        brought = self._site.within_reach(package)
        linked = {link.name for link in links}
        named = defaultdict(list)
        for opener in openers:
            if opener.file.path in own:
                for name in _names_in(opener):
                    library = nvidia_library(name)
                    if library and name.lower() not in linked and name != opener.file.name:
                        named[library.project.wheel].append((name, opener))
        unfound = []
        for wheel, names in named.items():
            rule = self._site.rules.of(PYPI, wheel)
            if rule and rule.needed_only_for:
                continue
            if not any(self._loader.find(name, opener, brought, ()) for name, opener in names):
                unfound += [name for name, _ in names]
        return unfound

    def _declares_libraries(self, package: Installed) -> bool:
        """Tell whether a package requires CUDA libraries. If it does, its list is trusted."""
        if package.is_conda or self._site.is_torch(package):
            return True
        rules = self._site.rules
        names = [required_name(requirement) for requirement in package.package.requires]
        return any(rules.is_support_library(PYPI, n) or rules.is_framework(n) for n in names)

    def _missing(
        self, package: Installed, main: Tables, names: list[str], is_linked: bool, most: Certainty
    ) -> MissingLibraries:
        installed_cuda = cuda_major(name for name in self._site.copies_by_name if "cudart" in name)
        cuda = cuda_major([*main.needed, *names]) or cuda_major(_names_in(main))
        cuda = cuda or package.package.stated_cuda or installed_cuda
        under_torch = set().union(*map(self._site.brought_by, self._site.torch))
        libraries, with_torch = [], []
        for name in dict.fromkeys(names):
            library = nvidia_library(name)
            assert library
            copies = self._site.copies(name)
            folder = os.path.dirname(copies[0].path) if copies else ""
            missing = MissingLibrary(name, library.provider(cuda), folder)
            if any(copy.holder in under_torch for copy in copies):
                with_torch.append(missing)
            else:
                libraries.append(missing)

        certainty = Certainty.MEASURED
        if not libraries:
            libraries, certainty = with_torch, Certainty.POSSIBLE  # torch may be imported first
        elif not installed_cuda and all("cudart" in name for name in names):
            certainty = Certainty.POSSIBLE  # a program, or a module, may bring the runtime later
        elif not installed_cuda or all(missing.folder for missing in libraries):
            # With no CUDA of its own, an environment may rely on a module that is loaded later.
            certainty = Certainty.LIKELY
        return MissingLibraries(
            package.package,
            main.file.path,
            tuple(libraries),
            is_linked,
            cuda,
            installed_cuda,
            min(certainty, most),
        )


def _names_in(tables: Tables) -> list[str]:
    if isinstance(tables, PeTables):
        return sorted(tables.strings(b".dll\0", loader.NVIDIA_PE_NAME))
    return sorted(tables.strings(b".so.", loader.NVIDIA_ELF_NAME))


def _distance(facts: Linking) -> tuple[int, int, int]:
    """Return a sort key that puts first the build that is nearest to loading."""
    certainty = max(fact.certainty for fact in facts.libraries + facts.older)
    if facts.libraries:
        fact = facts.libraries[0]
        return certainty, fact.cuda != fact.installed_cuda, -(fact.cuda or 0)
    return certainty, 0, 0


def _older_libraries(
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
    if any(stem in text for text in _strings_of_import(package)):
        return Certainty.POSSIBLE
    # torch does so in its `__init__.py` or not at all. Others may in any of their modules.
    return Certainty.MEASURED if site.is_torch(package) else Certainty.LIKELY


def _strings_of_import(package: Installed) -> Iterator[str]:
    """Yield the strings in a package's `__init__.py`, except in handlers, which run too late."""
    path = package.path(f"{package.name.replace('-', '_')}/__init__.py")
    try:
        pending: list[ast.AST] = [ast.parse(read_text(path))]
    except (GpuArchError, SyntaxError, RecursionError):
        return
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif not isinstance(node, ast.ExceptHandler):
            pending += ast.iter_child_nodes(node)
