"""Inspect the libraries of an environment, or of a wheel as if it were installed there."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gpu_arch.base.source import Source
from gpu_arch.catalog.rules import Rules
from gpu_arch.errors import GpuArchError, InputError
from gpu_arch.evidence.installed import Installed
from gpu_arch.evidence.reading import is_library
from gpu_arch.linking import preload, symbols
from gpu_arch.linking.facts import Linking, is_named_for_cuda
from gpu_arch.linking.libraries import LibraryCheck, cuda_libraries
from gpu_arch.linking.loader import Loader
from gpu_arch.linking.site import Site, removed_files
from gpu_arch.packages.metadata import Package, is_metadata
from gpu_arch.scan import zips
from gpu_arch.scan.packages import Findings, zip_files

_CUDA_DEPENDENCY = re.compile(r"(__)?cuda|(py|lib)torch")


def inspect_environment(
    packages: Sequence[Installed],
    rules: Rules,
    variables: Mapping[str, str] = os.environ,
    new: Collection[Installed] | None = None,
) -> dict[Installed, Linking]:
    """Inspect each package that uses CUDA or torch, or only those that `new` ones may affect."""
    site = Site(packages, rules)
    libraries = LibraryCheck(site, Loader(site, variables))
    facts = {}
    for package in _affected(site, site.packages if new is None else new):
        try:
            facts[package] = _inspect_package(site, package, libraries)
        except GpuArchError as error:
            facts[package] = Linking(unchecked=(f"one of its libraries is damaged: {error}",))
        shared = tuple(fact for fact in site.shared_files if package.package in fact.sharers)
        facts[package] += Linking(shared=shared)
    return facts


def update_preloads(packages: Sequence[Installed], rules: Rules, folders: Sequence[str]) -> bool:
    """Make the preload files of some folders just what is needed. Return whether any has changed.

    A package in another folder, such as that of a venv's base, is served from the first.
    """
    tables: dict[str, dict[str, tuple[str, ...]]] = {folder: {} for folder in folders}
    needed = inspect_environment(packages, rules)
    # What a variable of this shell makes needless stays, for the sake of other shells.
    for package, facts in inspect_environment(packages, rules, {}).items():
        folder = package.root if package.root in tables else folders[0]
        paths = needed[package].preloads or facts.preloads
        for name in package.modules if paths else ():
            is_served = folder != package.root and name in preload.written(package.root)
            if (needed[package].preloads and not is_served) or name in preload.written(folder):
                tables[folder][name] = paths
    changes = [preload.write(folder, table) for folder, table in tables.items()]
    return any(changes)


def is_cuda_involved(
    packages: Sequence[Installed], rules: Rules, new: Collection[Installed]
) -> bool:
    """Tell whether `inspect_environment` would inspect any package."""
    return bool(_affected(Site(packages, rules), new))


def _affected(site: Site, new: Collection[Installed]) -> list[Installed]:
    touched = {package.package for package in new}
    is_foundation_new = False
    for package in new:
        is_nvidias = site.rules.is_support_library(package.package.ecosystem, package.name)
        is_foundation_new |= is_nvidias or site.is_torch(package) or package.name == "numpy"
        for fact in site.shared_files:
            if package.package in fact.sharers:
                touched.update(fact.sharers)
    affected = []
    for package in site.packages:
        if (is_foundation_new or package.package in touched) and _uses_cuda_or_torch(site, package):
            affected.append(package)
    return affected


def _uses_cuda_or_torch(site: Site, package: Installed) -> bool:
    if not package.libraries:
        return False
    # The name counts, since a CPU build may have overwritten all of its CUDA code.
    if is_named_for_cuda(package.package.ecosystem, package.name, site.rules):
        return True
    # conda's dependencies are generated and reliable, so most packages need not be opened.
    if package.is_conda and not any(map(_CUDA_DEPENDENCY.match, package.package.requires)):
        return False
    return bool(cuda_libraries(site, package) or symbols.extension_libraries(site, package))


def _inspect_package(site: Site, package: Installed, libraries: LibraryCheck) -> Linking:
    removed = removed_files(package)
    linking = Linking(removed=(removed,) if removed else ())
    # NVIDIA's libraries are judged as part of whatever loads them.
    if site.rules.is_support_library(package.package.ecosystem, package.name):
        return linking
    if site.is_torch(package) and package not in site.torch:
        return linking

    extensions = symbols.extension_libraries(site, package)
    if extensions:
        linking += Linking(extensions=tuple(tables.file.path for tables in extensions))
        # The NVIDIA libraries that an extension gets depend on its torch, so torch comes first.
        torch = symbols.torch_libraries(site)
        if not torch:
            reason = "torch's libraries were not found" if site.torch else "torch is not installed"
            return replace(linking, unchecked=(reason,))
        if missing := symbols.missing_symbols(site, package, torch):
            return replace(linking, symbols=(missing,))
    linking += libraries.of(package) + libraries.of_system(package)
    if numpy := symbols.old_numpy_abi(site, package):
        linking += Linking(numpy=(numpy,))
    return linking


def inspect_wheel(
    wheel: Source,
    packages: Sequence[Installed],
    rules: Rules,
    variables: Mapping[str, str] = os.environ,
) -> tuple[Package, Linking]:
    """Inspect a wheel as if it replaced its installed release in the environment.

    Its libraries are unpacked into a temporary folder, so the paths in the facts are gone.
    """
    with tempfile.TemporaryDirectory(prefix="gpu-arch-") as folder:
        try:
            unpacked = _unpack(wheel, folder)
        except OSError as error:
            raise InputError(
                f"cannot unpack {wheel.name} into {folder}: {error.strerror}; "
                "set TMPDIR to a folder with room"
            ) from None
        others = [package for package in packages if package.name != unpacked.name]
        facts = inspect_environment([*others, unpacked], rules, variables, [unpacked])
        return unpacked.package, facts.get(unpacked, Linking())


def _unpack(wheel: Source, folder: str) -> Installed:
    findings = Findings(wheel.size)
    members = []
    for member in zips.members(wheel, findings.budget):
        stays_inside = ".." not in member.name and not re.search(r"^/|[:\\\0]", member.name)
        if is_metadata(member.name) or (is_library(member.name) and stays_inside):
            members.append(member)
    libraries = {}
    for run in zips.runs(members):
        for name, size, stream in zip_files(wheel, run, findings.budget):
            if is_metadata(name):
                findings.read([(name, size, stream)])
                continue
            path = os.path.join(folder, name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                file.writelines(stream.take(size))
            stream.drain()
            libraries[name] = size
    return Installed(findings.package(), folder, "", libraries)
