"""Finds the wheels that would bring a missing library of NVIDIA's.

On disk, `loading.py` has the facts. Before the download, a rule's `libraries` tell what is needed.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from gpu_arch.base.names import CONDA, PYPI, normalize, required_name
from gpu_arch.catalog.rules import Rules
from gpu_arch.judge.flaw import Certainty, Flaw, Mend, Move, Strength
from gpu_arch.judge.kinds.cuda_versions import major_of
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.linking.facts import MissingLibraries, MissingLibrary, Provider
from gpu_arch.linking.nvidia import declared_libraries, file_name, nvidia_library
from gpu_arch.model import Machine, Outcome
from gpu_arch.packages.interpreter import allows, version_of
from gpu_arch.report.words import listed, some_of

_MOST_NAMED = 3
#: The metapackage that has an extra for each library of the toolkit, under the library's name.
_TOOLKIT = "cuda-toolkit"
_EXTRA = re.compile(r"""extra *== *["']([^"']+)""")
_CUDA_SUFFIX = re.compile(r"-cu\d\d$")


def borrowed_libraries(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield the wheels that need libraries which neither their set nor the system has."""
    system = releases.system
    for member in releases.wheels() if system and machine.gpus else ():
        names = declared_libraries(member.package, rules)
        cuda = major_of(member) if names else None
        if (
            not system
            or not cuda
            or member.outcome is Outcome.FAILS
            or _extra_for_gpu(member, rules)
        ):
            continue
        is_windows = system.platform.startswith("win")
        frameworks = [one for one in releases.wheels() if rules.is_framework(one.name)]
        if is_windows and any(major_of(framework) == cuda for framework in frameworks):
            continue  # there, a framework holds the libraries itself
        absent = []
        for name in (file_name(declared, cuda, is_windows) for declared in names):
            library = nvidia_library(name)
            missing = MissingLibrary(name, library.provider(cuda)) if library else None
            if missing and name not in system.libraries and not _is_brought(missing, releases):
                absent.append(missing)
        if absent:
            fact = MissingLibraries(
                member.package, member.name, tuple(absent), False, cuda, None, Certainty.POSSIBLE
            )
            flaw = libraries_flaw(member, fact, releases, machine, rules)
            if flaw.plain_additions:
                yield replace(flaw, certainty=Certainty.POSSIBLE, needs_files=False, cure="")


def _is_brought(library: MissingLibrary, releases: ReleaseSet) -> bool:
    """Tell whether a set has a library's wheel, or requires it where that was not followed."""
    if releases.get(library.provider.wheel):
        return True
    for member in releases:
        for extra, requirement in _requirements(member):
            if (not extra or extra in member.extras_asked) and _provides(requirement, library):
                return True
    return False


def libraries_flaw(
    member: Member, fact: MissingLibraries, releases: ReleaseSet, machine: Machine, rules: Rules
) -> Flaw:
    absent = [library for library in fact.libraries if not library.folder]
    names = [library.name for library in absent or fact.libraries]
    verb = "links" if fact.is_linked else "opens, once it uses the GPU,"
    lack = "nothing here provides" if absent else "the loader does not find by itself"
    evidence = [f"{fact.file} needs {listed(names)}"]
    if fact.is_for_another_cuda:
        evidence.append(f"the environment has the runtime of CUDA {fact.installed_cuda}")

    holders = []
    if absent:
        remedy = _remedy_for(member, absent, fact, releases, rules)
    else:
        remedy = _Remedy(cure=_search_path_line(fact.libraries))
        packages = dict.fromkeys(filter(None, (library.holder for library in fact.libraries)))
        holders = [releases.counterpart(Member(package)) for package in packages]
    # A library is of no use beside a driver that is too old for it.
    is_usable = not (fact.cuda and machine.driver and fact.cuda > machine.driver.major)
    return Flaw(
        "library",
        member,
        f"{verb} {some_of(names, _MOST_NAMED)}, which {lack}",
        Strength.WARN,
        beside=tuple(filter(None, holders)),
        moves=(Move(member),) if remedy.wants_another_release else (),
        additions=remedy.additions,
        plain_additions=remedy.plain_additions if fact.is_needed and is_usable else (),
        needs_preload=bool(member.on_disk and member.on_disk.preloads),
        cure=remedy.cure,
        needs_files=True,
        mend=Mend.PROVIDE_LIBRARY,
        finding="links",
        evidence=tuple(evidence),
    )


class _Remedy(NamedTuple):
    additions: tuple[str, ...] = ()
    plain_additions: tuple[str, ...] = ()
    cure: str = ""
    #: Whether another release of the package is the better way, or the only one.
    wants_another_release: bool = False


def _remedy_for(
    member: Member,
    absent: Sequence[MissingLibrary],
    fact: MissingLibraries,
    releases: ReleaseSet,
    rules: Rules,
) -> _Remedy:
    providers = list(dict.fromkeys(library.provider for library in absent))
    if member.package.ecosystem == CONDA:
        return _Remedy(tuple(provider.conda for provider in providers))

    other_release = ""
    if fact.is_for_another_cuda:
        other_release = (
            f"It is for CUDA {fact.cuda}, and the rest for CUDA {fact.installed_cuda}; "
            f"`gpu-arch matrix {member.name}` shows whether it has a release for that."
        )
    if not all(provider.wheel for provider in providers):
        return _Remedy(
            cure=other_release or "Install the CUDA toolkit.", wants_another_release=True
        )
    if extra := _extra_for_gpu(member, rules):
        return _Remedy((f"{member.name}[{extra}]=={member.version}",))
    for provider in providers:
        if blocked := _blocked_by_installed(provider, member, releases):
            return blocked

    plain = tuple(pin_on(one.wheel, member, releases) or one.requirement for one in providers)
    # An extension runs in its framework's process, and a wheel that is there would have to change.
    is_mixed = fact.is_for_another_cuda and bool(member.on_disk and member.on_disk.extensions)
    if is_mixed or any(releases.get(provider.wheel) for provider in providers):
        return _Remedy(plain, (), other_release, fact.is_for_another_cuda)
    return _Remedy(_by_extras(member, absent, releases) or plain, plain)


def _extra_for_gpu(member: Member, rules: Rules) -> str:
    rule = rules.of(PYPI, member.name)
    return rule.libraries.only_with_extra if rule and rule.libraries else ""


def _by_extras(
    member: Member, absent: Sequence[MissingLibrary], releases: ReleaseSet
) -> tuple[str, ...]:
    """Return the publisher's extras for some libraries, and the wheels that those do not name."""
    by_extra: dict[str, list[Requirement]] = {}
    for extra, requirement in _requirements(member):
        by_extra.setdefault(extra, []).append(requirement)
    chosen, left = [], list(absent)
    for extra in sorted(filter(None, by_extra), key=lambda extra: len(by_extra[extra])):
        requirements = by_extra[extra]
        provided = [one for one in left if any(_provides(need, one) for need in requirements)]
        if provided and all(_only_adds_library(need, releases) for need in requirements):
            chosen.append(extra)
            left = [one for one in left if one not in provided]
    if not chosen:
        return ()
    wheels = dict.fromkeys(library.provider.requirement for library in left)
    return f"{member.name}[{','.join(sorted(chosen))}]", *wheels


def _only_adds_library(requirement: Requirement, releases: ReleaseSet) -> bool:
    name = normalize(requirement.name)
    if installed := releases.get(name):
        return allows(requirement, installed.version)
    return name.startswith(("nvidia-", _TOOLKIT)) and not _overwritten_by(name, releases)


def _requirements(member: Member) -> Iterator[tuple[str, Requirement]]:
    """Yield a member's requirements that may be on a library, each with its extra, if any."""
    texts = member.package.requires
    extras = {
        extra
        for text in texts
        if "nvidia" in text or _TOOLKIT in text
        for extra in _EXTRA.findall(text)
    }
    for text in texts:
        extra = "".join(_EXTRA.findall(text)[:1])
        if extra in extras or (not extra and ("nvidia" in text or _TOOLKIT in text)):
            with suppress(InvalidRequirement):
                yield normalize(extra), Requirement(text)


def _provides(requirement: Requirement, library: MissingLibrary) -> bool:
    known = nvidia_library(library.name)
    if normalize(requirement.name) != _TOOLKIT or not known:
        return normalize(requirement.name) == library.provider.wheel
    major = "".join(re.findall(r"-cu(\d\d)$", library.provider.wheel)) or "13"
    is_same_cuda = any(part.version.startswith(major) for part in requirement.specifier)
    return is_same_cuda and any(re.fullmatch(known.project.stems, e) for e in requirement.extras)


def _overwritten_by(wheel: str, releases: ReleaseSet) -> Member | None:
    """Return the same library's wheel for another CUDA, which installs the same paths."""
    stem = _CUDA_SUFFIX.sub("-cu", wheel)
    for member in releases:
        if member.name != wheel and _CUDA_SUFFIX.sub("-cu", member.name) == stem:
            return member
    return None


def _blocked_by_installed(
    provider: Provider, member: Member, releases: ReleaseSet
) -> _Remedy | None:
    """Return the remedy for a missing library whose wheel would change one that is installed."""
    installed = releases.get(provider.wheel)
    if installed and SpecifierSet(provider.releases).contains(version_of(installed.version), True):
        return _Remedy(cure=f"Reinstall {installed}, whose files are gone.")
    pin = pin_on(provider.wheel, member, ReleaseSet([]))
    if installed and pin and not allows(Requirement(pin), installed.version):
        return None
    obstacle = installed or _overwritten_by(provider.wheel, releases)
    if not obstacle:
        return None
    cure = f"Install a release of {member.name} that is built for {obstacle}."
    return _Remedy(cure=cure, wants_another_release=True)


def pin_on(wheel: str, member: Member, releases: ReleaseSet) -> str:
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


def _search_path_line(libraries: Sequence[MissingLibrary]) -> str:
    folders = list(dict.fromkeys(library.folder for library in libraries))
    if libraries[0].name.endswith(".dll"):
        return f"Add {listed(folders)} to PATH."
    joined = shlex.quote(os.pathsep.join(folders))
    # An empty entry would put the working folder on the path.
    kept = "${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    return f'Before you start Python, run: export LD_LIBRARY_PATH={joined}"{kept}"'


KINDS = [borrowed_libraries]
