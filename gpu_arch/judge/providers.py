"""Works out what to install or set so that a package finds the NVIDIA libraries that it lacks."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpu_arch.base.names import CONDA, normalize, required_name
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.linking.facts import MissingLibraries, Provider
from gpu_arch.packages.interpreter import version_of
from gpu_arch.report.words import listed


class Remedy(NamedTuple):
    additions: tuple[str, ...] = ()
    cure: str = ""
    #: Whether another release of the package is the better way, or the only one.
    wants_another_release: bool = False


def remedy(member: Member, fact: MissingLibraries, releases: ReleaseSet) -> Remedy:
    is_windows = fact.libraries[0].name.endswith(".dll")
    absent = list(dict.fromkeys(one.provider for one in fact.libraries if not one.folder))
    if not absent:
        folders = list(dict.fromkeys(library.folder for library in fact.libraries))
        return Remedy(cure=_search_path_line(folders, is_windows))
    if member.package.ecosystem == CONDA:
        return Remedy(tuple(provider.conda for provider in absent))

    other_release = ""
    if fact.is_for_another_cuda:
        other_release = (
            f"It is for CUDA {fact.cuda}, and the rest for CUDA {fact.installed_cuda}; "
            f"`gpu-arch matrix {member.name}` shows whether it has a release for that."
        )
    if any(not provider.wheel for provider in absent):
        return Remedy((), other_release or "Install the CUDA toolkit.", True)
    for provider in absent:
        if blocked := _blocked_by_installed(provider, member, releases):
            return blocked

    pins = [_pin(provider.wheel, member, releases) for provider in absent]
    additions = [pin or provider.requirement for pin, provider in zip(pins, absent, strict=True)]
    sentences = [other_release]
    # A package that requires a wheel finds that wheel's libraries by itself.
    if not any(pins):
        variable = "PATH" if is_windows else "LD_LIBRARY_PATH"
        sentences.append(
            f"A wheel's library is found only once its folder is on {variable}; "
            "`gpu-arch doctor` gives the line for that."
        )
    return Remedy(tuple(additions), " ".join(sentences).strip(), fact.is_for_another_cuda)


def later_release(holder: Member, user: Member, releases: ReleaseSet) -> str:
    """Return a requirement that upgrades `holder`, whose library is too old for `user`."""
    pin = _pin(holder.name, user, releases)
    if pin and not _allows(str(Requirement(pin).specifier), holder):
        return pin
    return f"{holder.name}>{holder.version}"


def _blocked_by_installed(
    provider: Provider, member: Member, releases: ReleaseSet
) -> Remedy | None:
    """Return the remedy for a library that is missing although its wheel is installed."""
    installed = releases.get(provider.wheel)
    if not installed:
        return None
    if _allows(provider.releases, installed):
        return Remedy(cure=f"Reinstall {installed}, whose files are gone.")
    pin = _pin(provider.wheel, member, ReleaseSet([]))
    if pin and not _allows(str(Requirement(pin).specifier), installed):
        return None
    cure = f"Install a release of {member.name} that is built for {installed}."
    return Remedy((), cure, wants_another_release=True)


def _allows(specifier: str, member: Member) -> bool:
    return SpecifierSet(specifier).contains(version_of(member.version), prereleases=True)


def _pin(wheel: str, member: Member, releases: ReleaseSet) -> str:
    """Return a package's requirement on a wheel: its own, or that of a direct dependency."""
    askers = [member]
    for text in member.package.requires:
        if required := releases.get(normalize(required_name(text))):
            askers.append(required)
    for asker in askers:
        for requirement in asker.requirements_on(wheel):
            if requirement.specifier:
                return f"{wheel}{requirement.specifier}"
    return ""


def _search_path_line(folders: Sequence[str], is_windows: bool) -> str:
    if is_windows:
        return f"Add {listed(folders)} to PATH."
    joined = shlex.quote(os.pathsep.join(folders))
    # An empty entry would put the working folder on the path.
    kept = "${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    return f'Before you start Python, run: export LD_LIBRARY_PATH={joined}"{kept}"'
