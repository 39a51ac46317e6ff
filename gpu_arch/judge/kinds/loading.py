"""Finds installed packages that will not load, and their cures. Only a set on disk shows this."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpu_arch.base.names import CONDA, normalize, required_name
from gpu_arch.catalog.rules import Rules
from gpu_arch.judge.flaw import Certainty, Flaw, Mend, Move, Strength
from gpu_arch.judge.kinds.companions import mismatches
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.linking.facts import (
    Linking,
    MissingLibraries,
    MissingSymbols,
    OlderLibrary,
    Provider,
)
from gpu_arch.model import Machine
from gpu_arch.packages.interpreter import allows, version_of
from gpu_arch.packages.metadata import Package
from gpu_arch.report.words import listed

SYMBOLS, LIBRARY, OLDER, NUMPY_ABI = "symbols", "library", "older-library", "numpy-abi"
_MOST_NAMED = 3


def load_failures(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield the missing symbols, missing libraries and old libraries that may break a package."""
    for flaw, certainty in _suspicions(releases, machine, rules):
        if certainty is Certainty.MEASURED:
            yield flaw
        elif certainty is Certainty.LIKELY:
            yield replace(flaw, certainty=Certainty.POSSIBLE)


def numpy_abis(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    for member, facts in _read(releases):
        for fact in facts.numpy:
            numpy = member_for(fact.numpy, releases)
            yield Flaw(
                NUMPY_ABI,
                member,
                f"was built for NumPy 1, and cannot use {numpy}",
                Strength.WARN,
                beside=(numpy,),
                moves=(Move(numpy, "<2"), Move(member)),
                additions=("numpy<2",),
                evidence=(f"{fact.file} asks for the C interface of NumPy 1 alone",),
                needs_files=True,
            )


def harmless(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield the oddities that healthy environments have too. They deserve a note at most."""
    for flaw, certainty in _suspicions(releases, machine, rules):
        if certainty is Certainty.POSSIBLE:
            yield replace(flaw, certainty=Certainty.POSSIBLE)


def unchecked(releases: ReleaseSet, rules: Rules) -> list[str]:
    """Return a sentence on each check that was skipped because files were not available."""
    sentences = []
    for member, facts in _read(releases):
        for reason in facts.unchecked:
            sentences.append(f"Whether {member} loads was not checked: {reason}.")
    absent = [member for member in releases if member.on_disk is None]
    if any(rules.covering(*member.key) for member in absent):
        sentences.append(
            "Symbols and libraries are read from installed files; `gpu-arch doctor` checks them."
        )
    return sentences


def member_for(package: Package, releases: ReleaseSet) -> Member:
    return releases.counterpart(Member(package)) or Member(package)


def _read(releases: ReleaseSet) -> Iterator[tuple[Member, Linking]]:
    for member in releases:
        if member.on_disk:
            yield member, member.on_disk


def _suspicions(
    releases: ReleaseSet, machine: Machine, rules: Rules
) -> Iterator[tuple[Flaw, Certainty]]:
    """Yield each fact as a flaw, with the confidence that it matters on this machine."""
    for flaw, certainty in _facts_as_flaws(releases, machine, rules):
        rule = rules.of(*flaw.culprit.key)
        # With no GPU, only torch and its extensions need NVIDIA's libraries, to be imported at all.
        extensions = (flaw.culprit.on_disk or Linking()).extensions
        if rule and rule.needed_only_for:
            reason = f"{flaw.reason}; that matters only for {rule.needed_only_for}"
            yield replace(flaw, reason=reason), Certainty.POSSIBLE
        elif machine.gpus or extensions or (rule and rule.foundation):
            yield flaw, certainty
        else:
            yield flaw, Certainty.POSSIBLE


def _facts_as_flaws(
    releases: ReleaseSet, machine: Machine, rules: Rules
) -> Iterator[tuple[Flaw, Certainty]]:
    for member, facts in _read(releases):
        for symbols in facts.symbols:
            # A companion's mismatch says the same, and names the releases that belong together.
            if all(flaw.culprit is not member for flaw in mismatches(releases, machine, rules)):
                torch = member_for(symbols.torch, releases)
                yield _symbols_flaw(member, torch, symbols), symbols.certainty
    for member, facts in _read(releases):
        for missing in facts.libraries:
            yield _libraries_flaw(member, missing, releases), missing.certainty
    for member, facts in _read(releases):
        for older in facts.older:
            yield _older_flaw(member, older, releases), older.certainty


def _symbols_flaw(member: Member, torch: Member, fact: MissingSymbols) -> Flaw:
    file = os.path.basename(fact.file)
    if fact.libraries:
        reason = f"is built for another kind of torch: {torch} lacks the {fact.libraries[0]}"
        reason += f" that its {file} links"
    else:
        reason = f"is built for another torch: beside {torch}, its {file} has an undefined symbol"
    evidence = [fact.file, *(f"undefined: {symbol}" for symbol in fact.symbols[:_MOST_NAMED])]
    if len(fact.symbols) > _MOST_NAMED:
        evidence.append(f"and {len(fact.symbols) - _MOST_NAMED} more")
    return Flaw(
        SYMBOLS,
        member,
        reason,
        Strength.WARN,
        beside=(torch,),
        moves=(Move(member), Move(torch)),
        cure=f"Install a build of {member.name} for {torch}, or build it from source again.",
        needs_files=True,
        mend=Mend.REPLACE_EXTENSION,
        evidence=tuple(evidence),
    )


def _libraries_flaw(member: Member, fact: MissingLibraries, releases: ReleaseSet) -> Flaw:
    names = [library.name for library in fact.libraries]
    named = names
    if len(names) > _MOST_NAMED:
        named = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"]
    verb = "links" if fact.is_linked else "opens, once it uses the GPU,"
    if all(library.folder for library in fact.libraries):
        reason = f"{verb} {listed(named)}, which the loader does not find by itself"
    else:
        reason = f"{verb} {listed(named)}, which nothing here provides"
    evidence = [f"{fact.file} needs {listed(names)}"]
    if fact.is_for_another_cuda:
        evidence.append(f"the environment has the runtime of CUDA {fact.installed_cuda}")
    remedy = _remedy_for(member, fact, releases)
    return Flaw(
        LIBRARY,
        member,
        reason,
        Strength.WARN,
        moves=(Move(member),) if remedy.wants_another_release else (),
        additions=remedy.additions,
        cure=remedy.cure,
        needs_files=True,
        mend=Mend.PROVIDE_LIBRARY,
        finding="links",
        evidence=tuple(evidence),
    )


def _older_flaw(member: Member, fact: OlderLibrary, releases: ReleaseSet) -> Flaw:
    folder, name = os.path.split(fact.path)
    beside = (member_for(fact.holder, releases),) if fact.holder else ()
    additions: tuple[str, ...] = ()
    if fact.is_from_variable:
        reason = f"gets an older {name}, which LD_LIBRARY_PATH puts first"
        cure = f"Take {folder} out of LD_LIBRARY_PATH."
        if not beside:
            cure = f"Put a later {name} before {folder} on LD_LIBRARY_PATH."
    elif beside:
        reason = f"needs a later {name} than that of {beside[0]}"
        additions = (_later_release(beside[0], member, releases),)
        cure = ""
    else:
        reason = f"needs a later {name} than the system's"
        cure = f"Update the CUDA toolkit in {folder}."
    evidence = [fact.path]
    evidence += (f"{fact.needed_by} needs {symbol}" for symbol in fact.symbols[:_MOST_NAMED])
    return Flaw(
        OLDER,
        member,
        reason,
        Strength.WARN,
        beside=beside,
        additions=additions,
        cure=cure,
        needs_files=True,
        mend=Mend.PROVIDE_LIBRARY,
        evidence=tuple(evidence),
    )


class _Remedy(NamedTuple):
    additions: tuple[str, ...] = ()
    cure: str = ""
    #: Whether another release of the package is the better way, or the only one.
    wants_another_release: bool = False


def _remedy_for(member: Member, fact: MissingLibraries, releases: ReleaseSet) -> _Remedy:
    is_windows = fact.libraries[0].name.endswith(".dll")
    absent = list(dict.fromkeys(one.provider for one in fact.libraries if not one.folder))
    if not absent:
        folders = list(dict.fromkeys(library.folder for library in fact.libraries))
        return _Remedy(cure=_search_path_line(folders, is_windows))
    if member.package.ecosystem == CONDA:
        return _Remedy(tuple(provider.conda for provider in absent))

    other_release = ""
    if fact.is_for_another_cuda:
        other_release = (
            f"It is for CUDA {fact.cuda}, and the rest for CUDA {fact.installed_cuda}; "
            f"`gpu-arch matrix {member.name}` shows whether it has a release for that."
        )
    if any(not provider.wheel for provider in absent):
        return _Remedy((), other_release or "Install the CUDA toolkit.", True)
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
    return _Remedy(tuple(additions), " ".join(sentences).strip(), fact.is_for_another_cuda)


def _later_release(holder: Member, user: Member, releases: ReleaseSet) -> str:
    """Return a requirement that upgrades `holder`, whose library is too old for `user`."""
    pin = _pin(holder.name, user, releases)
    if pin and not allows(Requirement(pin), holder.version):
        return pin
    return f"{holder.name}>{holder.version}"


def _blocked_by_installed(
    provider: Provider, member: Member, releases: ReleaseSet
) -> _Remedy | None:
    """Return the remedy for a library that is missing although its wheel is installed."""
    installed = releases.get(provider.wheel)
    if not installed:
        return None
    if SpecifierSet(provider.releases).contains(version_of(installed.version), prereleases=True):
        return _Remedy(cure=f"Reinstall {installed}, whose files are gone.")
    pin = _pin(provider.wheel, member, ReleaseSet([]))
    if pin and not allows(Requirement(pin), installed.version):
        return None
    cure = f"Install a release of {member.name} that is built for {installed}."
    return _Remedy((), cure, wants_another_release=True)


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


KINDS = [load_failures, numpy_abis]
