"""Finds installed packages that will not load, and their cures. Only a set on disk shows this."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement

from gpu_arch.catalog.rules import Rules
from gpu_arch.judge.flaw import Certainty, Flaw, Mend, Move, Strength
from gpu_arch.judge.kinds.companions import mismatches
from gpu_arch.judge.kinds.libraries import libraries_flaw, pin_on
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.linking.facts import (
    Linking,
    MissingSymbols,
    OlderLibrary,
)
from gpu_arch.model import Machine
from gpu_arch.packages.interpreter import allows
from gpu_arch.packages.metadata import Package
from gpu_arch.report.commands import render
from gpu_arch.report.words import listed

SYMBOLS, OLDER, NUMPY_ABI = "symbols", "older-library", "numpy-abi"
_MOST_NAMED = 3


def load_failures(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield the missing symbols, missing libraries and old libraries that may break a package."""
    for flaw, certainty in _suspicions(releases, machine, rules):
        if certainty > Certainty.LIKELY:
            yield replace(flaw, certainty=certainty)
        elif certainty is Certainty.LIKELY:
            yield replace(flaw, certainty=Certainty.POSSIBLE)


def system_libraries(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    for member, facts in _read(releases):
        for fact in facts.system:
            yield Flaw(
                "system-library",
                member,
                f"needs {fact.title}, whose libraries the loader does not find",
                Strength.WARN,
                cure=f"Install {fact.title}"
                + (f": {render(fact.command)}" if fact.command else "."),
                evidence=(f"it takes any of {listed(fact.names)}",),
                needs_files=True,
            )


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
            flaw = replace(flaw, reason=reason, plain_additions=(), needs_preload=False)
            yield flaw, Certainty.POSSIBLE
        elif rule and rule.libraries and rule.libraries.only_with_extra and flaw.additions:
            yield flaw, min(certainty, Certainty.LIKELY) if machine.gpus else Certainty.POSSIBLE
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
            yield libraries_flaw(member, missing, releases, machine, rules), missing.certainty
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


def _later_release(holder: Member, user: Member, releases: ReleaseSet) -> str:
    """Return a requirement that upgrades `holder`, whose library is too old for `user`."""
    pin = pin_on(holder.name, user, releases)
    if pin and not allows(Requirement(pin), holder.version):
        return pin
    return f"{holder.name}>{holder.version}"


KINDS = [load_failures, system_libraries, numpy_abis]
