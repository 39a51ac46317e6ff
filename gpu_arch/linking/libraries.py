"""Find the NVIDIA libraries that a package needs and that are missing or too old.

Only its main CUDA library is checked, with everything that this loads. The others are optional
back ends, such as onnxruntime's for TensorRT, whose dependencies may rightly be absent.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import filter as fnmatch_filter
from fnmatch import fnmatchcase
from functools import cached_property

from gpu_arch.base.names import PYPI
from gpu_arch.evidence.installed import Installed
from gpu_arch.linking.facts import (
    Certainty,
    Linking,
    MissingLibraries,
    MissingLibrary,
    MissingSystemLibrary,
)
from gpu_arch.linking.loader import FoundLibrary, Link, Loader
from gpu_arch.linking.nvidia import (
    NVIDIA_ELF_NAME,
    NVIDIA_PE_NAME,
    cuda_major,
    declared_libraries,
    file_name,
    nvidia_library,
)
from gpu_arch.linking.older import older_libraries
from gpu_arch.linking.site import TORCH, VERSIONS, LibraryCopy, Site, alternatives
from gpu_arch.linking.symbols import extension_libraries
from gpu_arch.linking.system_libraries import install_command, package_with
from gpu_arch.scan.pe import PeTables
from gpu_arch.scan.tables import Tables

#: `import torch` loads this first, for the sake of the libraries that it links.
_TORCH_LOADS_FIRST = "libtorch_global_deps.so"
#: The name of a library, and the one that opens it.
_Opening = tuple[str, Tables]


def cuda_libraries(site: Site, package: Installed) -> list[Tables]:
    """List a package's libraries that hold kernels or link NVIDIA's, the largest first."""
    libraries = []
    for tables in site.libraries_of(package):
        is_nvidias = nvidia_library(tables.file.name)
        if not is_nvidias and (tables.has_kernels or any(map(nvidia_library, tables.needed))):
            libraries.append(tables)
    return libraries


def _missing_from_toolkit(stem: str) -> list[MissingSystemLibrary]:
    """Look for a library as Python code does, which never finds those of NVIDIA's wheels."""
    from ctypes.util import find_library

    if find_library(stem.removeprefix("lib")):
        return []
    return [MissingSystemLibrary("NVIDIA's CUDA Toolkit", (f"{stem}.so",), ())]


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
        is_central = is_central or bool(declared_libraries(package.package, self._site.rules))
        ceiling = Certainty.MEASURED if is_central else Certainty.POSSIBLE
        facts = self._of_alternatives(package, groups[0], ceiling)

        # The kernels may lie in one library, and the calls to the runtime in another.
        for group in groups:
            if any("cudart" in name for name in group[0].needed):
                if group is not groups[0] and facts == Linking():
                    facts = self._of_alternatives(package, group, min(ceiling, Certainty.LIKELY))
                break
        return facts

    def of_system(self, package: Installed) -> Linking:
        """Find what a package's rule leaves to the system, where none of its builds finds that."""
        rule = self._site.rules.of(PYPI, package.name)
        facts: list[MissingSystemLibrary] = []
        for stem in rule.system_libraries if rule and not package.is_conda else ():
            if nvidia_library(f"{stem}.so.0"):
                facts += _missing_from_toolkit(stem)
                continue
            links = []
            for tables in self._site.libraries_of(package):
                links += [(name, tables) for name in tables.needed if name.startswith(f"{stem}.so")]
            if links and not any(self._find(package, *link) for link in links):
                names = tuple(sorted({name for name, _ in links}))
                known = package_with(names[0])
                command = install_command(known, package.path("../../..")) if known else ()
                facts.append(MissingSystemLibrary(known.title if known else stem, names, command))
        return Linking(system=tuple(facts))

    def _of_alternatives(
        self, package: Installed, group: Sequence[Tables], ceiling: Certainty
    ) -> Linking:
        trials = []
        for main in group:
            trial = self._of_library(package, main, ceiling, with_torch=False)
            if trial != Linking() and self._imports_torch(package):
                trial = self._of_library(package, main, ceiling, with_torch=True)
            if not trial.libraries and not trial.older:
                return trial
            trials.append(trial)
        return min(trials, key=_distance)

    def _imports_torch(self, package: Installed) -> bool:
        site = self._site
        return (
            bool(site.torch)
            and package not in site.torch
            and site.import_time(package).imports(TORCH)
        )

    def _of_library(
        self, package: Installed, main: Tables, ceiling: Certainty, with_torch: bool
    ) -> Linking:
        loaded: dict[str, FoundLibrary] = {}
        links = self._links(package, main, loaded, with_torch)
        cuda = cuda_major([*main.needed, *(link.name for link in links if not link.found)])
        cuda = cuda or package.package.built_for_cuda or cuda_major(_names_in(main))
        cuda = cuda or package.package.stated_cuda or package.package.offered_cuda
        declared = self._declared(package, main, cuda)
        opened = self._opened(
            package, [*declared, *self._named(package, main, links, cuda)], loaded
        )
        older = tuple(older_libraries(self._site, package, links, ceiling))

        lacking: dict[str, Link] = {}
        for link in (*links, *opened):
            if nvidia_library(link.name) and (not link.found or link.found.is_unreached):
                lacking.setdefault(link.name, link)
        if not lacking:
            return Linking(older=older)
        preloads = (
            self._preloads(package, list(lacking.values())) if ceiling > Certainty.POSSIBLE else ()
        )
        table = self._site.preloaded
        if preloads and all(table[name].issuperset(preloads) for name in package.modules):
            return Linking(older=older, preloads=preloads)

        is_linked = any(link.name in lacking for link in links)
        if not is_linked:
            is_declared = any(name in lacking for name, _ in declared)
            ceiling = min(ceiling, Certainty.DECLARED if is_declared else Certainty.LIKELY)
        missing = self._missing(package, main, list(lacking.values()), is_linked, cuda, ceiling)
        return Linking(libraries=(missing,), older=older, preloads=preloads)

    def _links(
        self, package: Installed, main: Tables, loaded: dict[str, FoundLibrary], with_torch: bool
    ) -> list[Link]:
        if self._site.is_torch(package):
            return self._torch_links
        if not with_torch and not extension_libraries(self._site, package):
            return self._loader.load(main, package, loaded)
        # An extension finds torch's libraries, and those under it, because torch came first.
        for link in self._torch_links:
            if link.found:
                loaded[link.name] = link.found._replace(is_unreached=False)
        lacking = {link.name for link in self._torch_links if not link.found}
        links = self._loader.load(main, package, loaded)
        # Problems with torch's own libraries are reported for torch.
        return [link for link in links if link.name not in lacking and self._is_own(link, package)]

    def _is_own(self, link: Link, package: Installed) -> bool:
        is_unreached = bool(link.found and link.found.is_unreached)
        return is_unreached or link.importer in self._site.libraries_of(package)

    @cached_property
    def _torch_links(self) -> list[Link]:
        links: list[Link] = []
        loaded: dict[str, FoundLibrary] = {}
        for part in self._site.torch:
            libraries = cuda_libraries(self._site, part)
            first = [tables for tables in libraries if tables.file.name == _TORCH_LOADS_FIRST]
            for main in (*first, *libraries[:1]):
                links += self._loader.load(main, part, loaded)
        return links

    # The libraries that are opened by name, at run time.

    def _declared(self, package: Installed, main: Tables, cuda: int | None) -> list[_Opening]:
        """List what its rule says that it opens. The name may be put together at run time."""
        rule = self._site.rules.of(PYPI, package.name)
        if not cuda or package.is_conda or not rule or not rule.libraries:
            return []
        pattern = rule.libraries.opened_by or main.file.name
        names = []
        for declared in declared_libraries(package.package, self._site.rules):
            names.append(file_name(declared, cuda, isinstance(main, PeTables)))
        for opener in self._site.libraries_of(package):
            if fnmatchcase(opener.file.name, pattern):
                return [(name, opener) for name in names]
        return []

    def _named(
        self, package: Installed, main: Tables, links: list[Link], cuda: int | None
    ) -> list[_Opening]:
        """List one name for each of NVIDIA's projects that the package's own files mention."""
        site = self._site
        if not main.has_kernels or package.is_conda or site.is_torch(package):
            return []
        openers = [main, *(link.found.tables for link in links if link.found)]
        linked = {library.project.wheel for library in map(nvidia_library, main.needed) if library}
        by_project = defaultdict(list)
        for opener in filter(site.libraries_of(package).__contains__, dict.fromkeys(openers)):
            for name in _names_in(opener):
                library = nvidia_library(name)
                if library and library.project.wheel not in linked and name != opener.file.name:
                    by_project[library.project.wheel].append((name, opener))

        named = []
        for wheel, openings in by_project.items():
            rule = site.rules.of(PYPI, wheel)
            if rule and rule.needed_only_for:
                continue
            found = {one: self._find(package, *one) for one in openings}
            there = [one for one in openings if found[one]]
            is_reached = any(not library.is_unreached for library in filter(None, found.values()))
            own = [one for one in openings if cuda_major([one[0]]) in (cuda, None)]
            # Any one of several names will do. A package that lists its libraries is trusted.
            if not is_reached and (there or not self._lists_libraries(package)):
                named += there or own or openings
        return named

    def _lists_libraries(self, package: Installed) -> bool:
        rules, names = self._site.rules, self._site.names_required_by(package)
        return any(rules.is_support_library(PYPI, n) or rules.is_framework(n) for n in names)

    def _find(self, package: Installed, name: str, opener: Tables) -> FoundLibrary | None:
        return self._loader.find(name, opener, package, self._loader.rpath_of(opener, package))

    def _opened(
        self, package: Installed, openings: Sequence[_Opening], loaded: dict[str, FoundLibrary]
    ) -> list[Link]:
        """Follow the libraries that are opened by name, and what must be preloaded below them."""
        links = []
        for name, opener in openings:
            found = loaded.get(name) or self._find(package, name, opener)
            links.append(Link(opener, name, found))
            if found and found.is_unreached and name not in loaded:
                loaded[name] = found
                links += self._loader.load(found.tables, package, loaded, is_preloaded=True)
        return links

    # What is lacking.

    def _preloads(self, package: Installed, lacking: Sequence[Link]) -> tuple[str, ...]:
        """Return the paths that make a package whole if they are preloaded, or else none."""
        if package.is_conda or not package.modules or not all(link.found for link in lacking):
            return ()
        paths = []
        # torch's copies come first, before another library can lead to a namesake.
        under_torch = self._site.under_torch
        copies = [self._copy_behind(link) for link in reversed(lacking)]
        for holder, path in sorted(copies, key=lambda copy: copy.holder not in under_torch):
            # On Windows, cuDNN and NVRTC do not look for their parts in their own folder.
            stem = os.path.basename(path).partition("64_")[0]
            parts = fnmatch_filter(holder.libraries, f"*/{stem}[_-][a-z]*.dll")
            root = package.root if holder.is_conda else holder.root
            for whole in (path, *map(holder.path, parts)):
                paths.append(os.path.relpath(whole, root).replace(os.sep, "/"))
        return tuple(dict.fromkeys(paths))

    def _copy_behind(self, link: Link) -> LibraryCopy:
        assert link.found
        path = link.found.tables.file.path
        return next(copy for copy in self._site.copies(link.name) if copy.path == path)

    def _missing(
        self,
        package: Installed,
        main: Tables,
        lacking: Sequence[Link],
        is_linked: bool,
        cuda: int | None,
        most: Certainty,
    ) -> MissingLibraries:
        installed_cuda = cuda_major(name for name in self._site.copies_by_name if "cudart" in name)
        cuda = cuda or cuda_major(link.name for link in lacking) or installed_cuda
        libraries = []
        for link in lacking:
            library = nvidia_library(link.name)
            assert library
            missing = MissingLibrary(link.name, library.provider(cuda))
            if link.found:
                holder, path = self._copy_behind(link)
                missing = replace(missing, folder=os.path.dirname(path), holder=holder.package)
            libraries.append(missing)

        certainty, is_needed = most, most > Certainty.POSSIBLE
        if not installed_cuda and all("cudart" in link.name for link in lacking):
            # The program, or the framework that it requires, may bring the runtime.
            certainty, is_needed = Certainty.POSSIBLE, is_needed and not self._is_built_on(package)
        found = (package.package, main.file.path, tuple(libraries), is_linked)
        return MissingLibraries(*found, cuda, installed_cuda, certainty, is_needed)

    def _is_built_on(self, package: Installed) -> bool:
        """Tell whether a package is a foundation, or requires one."""
        rule = self._site.rules.of(package.package.ecosystem, package.name)
        return bool(rule and (rule.foundation or rule.built_against)) or self._lists_libraries(
            package
        )


def _names_in(tables: Tables) -> list[str]:
    if isinstance(tables, PeTables):
        return sorted(tables.strings(b".dll\0", NVIDIA_PE_NAME))
    return sorted(tables.strings(b".so.", NVIDIA_ELF_NAME))


def _distance(facts: Linking) -> tuple[int, int, int]:
    """Return a sort key that puts first the build that is nearest to loading."""
    certainty = max(fact.certainty for fact in facts.libraries + facts.older)
    if facts.libraries:
        fact = facts.libraries[0]
        return certainty, fact.cuda != fact.installed_cuda, -(fact.cuda or 0)
    return certainty, 0, 0
