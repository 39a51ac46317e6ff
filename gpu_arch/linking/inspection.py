"""Reads the facts of an environment, or those of a wheel as if it were installed there."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gpu_arch.catalog.rules import Rules
from gpu_arch.errors import GpuArchError, InputError
from gpu_arch.evidence.installed import Installed
from gpu_arch.evidence.reading import is_library
from gpu_arch.linking import symbols
from gpu_arch.linking.facts import Linking, MissingLibraries, OlderLibrary
from gpu_arch.linking.libraries import LibraryCheck, cuda_libraries
from gpu_arch.linking.loader import Loader
from gpu_arch.linking.numpy_abi import old_numpy_abi
from gpu_arch.linking.overwritten import removed_files, shared_files
from gpu_arch.linking.site import Site
from gpu_arch.packages.metadata import is_metadata
from gpu_arch.scan import zips
from gpu_arch.scan.packages import Findings, zip_files
from gpu_arch.source import Source

_CUDA_DEPENDENCY = re.compile(r"(__)?cuda|(py|lib)torch")


def inspect_environment(
    packages: Sequence[Installed],
    rules: Rules,
    variables: Mapping[str, str] = os.environ,
    only: Collection[Installed] | None = None,
) -> Linking:
    """The facts about the packages that use CUDA or torch, or about those of them in `only`."""
    site = Site(packages, rules)
    libraries = LibraryCheck(site, Loader(site, variables))
    linking = Linking()
    examined = []
    for package in site.packages:
        if (only is None or package in only) and _is_concerned(site, package):
            examined.append(package.package)
            try:
                linking += _inspect_package(site, package, libraries)
            except GpuArchError as error:
                linking += Linking(unchecked=((package.package, f"a library is damaged: {error}"),))

    shared = []
    for fact in shared_files(site.packages):
        if any(sharer in examined for sharer in (fact.on_top, *fact.beneath)):
            shared.append(fact)
    return replace(linking, shared=tuple(shared))


def _is_concerned(site: Site, package: Installed) -> bool:
    if not package.libraries:
        return False
    # A CPU build that has overwritten it may have left no CUDA code to be seen.
    if site.rules.of(package.package.ecosystem, package.name):
        return True
    # conda's dependencies are written by its build tools, and spare us most of an environment.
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

    if symbols.extension_libraries(site, package):
        linking += _inspect_extension(site, package)
    if linking.symbols:
        return linking  # a build for this torch links other libraries too
    for fact in libraries.of(package):
        if isinstance(fact, MissingLibraries):
            linking += Linking(libraries=(fact,))
        elif isinstance(fact, OlderLibrary):
            linking += Linking(older=(fact,))
    if numpy := old_numpy_abi(site, package):
        linking += Linking(numpy=(numpy,))
    return linking


def _inspect_extension(site: Site, package: Installed) -> Linking:
    extension = Linking(extensions=(package.package,))
    torch = symbols.torch_libraries(site)
    if not torch:
        reason = "torch's libraries were not found" if site.torch else "torch is not installed"
        return replace(extension, unchecked=((package.package, reason),))
    missing = symbols.missing_symbols(site, package, torch)
    return replace(extension, symbols=(missing,) if missing else ())


def inspect_wheel(
    wheel: Source,
    packages: Sequence[Installed],
    rules: Rules,
    variables: Mapping[str, str] = os.environ,
) -> Linking:
    """The facts about a wheel for the environment's platform, in place of its installed release.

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
        return inspect_environment([*others, unpacked], rules, variables, only=[unpacked])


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
