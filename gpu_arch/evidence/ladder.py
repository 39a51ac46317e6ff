"""Find what a build holds, trying the catalog, the cache, the server and the file in turn.

A file name is only a hint. A hash, a size or the bytes themselves identify a file.
`unfit_releases` and `has_fit` judge whole releases, by the catalog alone.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from enum import IntEnum

from gpu_arch.base.locations import redact
from gpu_arch.base.names import CONDA
from gpu_arch.catalog.rows import CatalogBuild
from gpu_arch.catalog.rules import Rules
from gpu_arch.context import Context
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence import lookup, reading
from gpu_arch.evidence.contents import Contents, contents_of_row, interpret, unmeasured
from gpu_arch.model import Evidence, KernelSet, Machine
from gpu_arch.packages.artifact import Artifact, InstalledFiles
from gpu_arch.scan import Scan


class Effort(IntEnum):
    """The amount of work to spend on a published build that is not known yet."""

    #: Use only the catalog and the cache.
    RECALL = 0
    #: Also ask the server for the size of a file that has no hash, to match it to the catalog.
    RECOGNISE = 1
    #: Also read the file: its start if its rule allows probing, and otherwise all of it.
    READ = 2
    #: Also read the whole file if the probe is inconclusive and there is no twin or declaration.
    READ_WHOLE = 3


def contents_of(
    build: Artifact | InstalledFiles, context: Context, effort: Effort = Effort.READ
) -> Contents:
    """Return what a build holds, by the best available evidence. Read errors go in `error`."""
    artifact = build.artifact if isinstance(build, InstalledFiles) else build
    rules = context.rules
    rule = rules.of(artifact.ecosystem, artifact.name)
    if rule and rule.compiles_at_run_time:
        return unmeasured(artifact, rules)

    # A known hash means that this exact file has been read before.
    if artifact.sha256:
        if listed := measured_contents_of(artifact, context):
            return listed
        scanned = reading.cached_scan(artifact.sha256, artifact, context)
        if cached := _of_scan(artifact, scanned, context):
            return cached

    # Trust a published name that says "CPU". A wheel on disk may have been given any name.
    is_on_disk = isinstance(build, InstalledFiles) or artifact.is_local
    if artifact.says_cpu and (artifact.ecosystem == CONDA or not is_on_disk):
        return interpret(artifact, KernelSet(evidence=Evidence.DECLARED), rules)

    if not is_on_disk:
        return _published(artifact, context, effort)
    unread = replace(unmeasured(artifact, rules), settled=False)
    try:
        if isinstance(build, InstalledFiles):
            return interpret(artifact, reading.scan_installed(build, context), rules)
        if effort >= Effort.READ:
            return interpret(artifact, reading.scan_local(artifact.location or "", context), rules)
    except GpuArchError as error:
        return replace(unread, error=error)
    return unread


def measured_contents_of(artifact: Artifact, context: Context) -> Contents | None:
    """Return the catalog's measurement of the file with this hash, and never a guess."""
    row = lookup.row_with_hash(artifact, context.catalog)
    return _of_listed(artifact, row, context) if row else None


def _published(artifact: Artifact, context: Context, effort: Effort) -> Contents:
    namesakes = lookup.rows_with_name(artifact, context.catalog)
    if confirmed := _confirmed_by_size(artifact, namesakes, context):
        return confirmed

    # conda twins come from one recipe, so a twin is trusted. A wheel is read if possible.
    twin = None if namesakes else lookup.twin_row(artifact, context.catalog)
    if twin and artifact.ecosystem == CONDA:
        return interpret(artifact, twin.code, context.rules).of_twin()
    # A `.tar.bz2` cannot be probed and is too costly to download, so prefer a declaration.
    if artifact.filename.endswith(".tar.bz2") and not namesakes:
        declared = _best_guess(artifact, None, context)
        if declared.kernels.evidence is Evidence.DECLARED:
            return declared

    can_ask = effort > Effort.RECALL and bool(context.opener and artifact.location)
    guess = _best_guess(artifact, twin, context)
    if not can_ask:
        # Without a server, a row that lists this file name is the best evidence.
        if namesakes and not artifact.sha256:
            listed_size = namesakes[0].files[artifact.filename].size
            if not artifact.size or not listed_size or artifact.size == listed_size:
                guess = _of_listed(artifact, namesakes[0], context)
        return replace(guess, settled=False)

    if effort is Effort.READ_WHOLE and guess.kernels.known:
        effort = Effort.READ
    try:
        from_server = _from_server(artifact, namesakes, context, effort)
    except GpuArchError as error:
        return replace(guess, settled=False, error=error)
    return from_server or replace(guess, settled=False)


def _from_server(
    artifact: Artifact, namesakes: list[CatalogBuild], context: Context, effort: Effort
) -> Contents | None:
    identity = artifact.sha256
    if not identity and context.opener and artifact.location:
        from gpu_arch.net.remote import identify

        remote = identify(artifact.location, context.opener)
        if confirmed := _confirmed_by_size(replace(artifact, size=remote.size), namesakes, context):
            return confirmed
        if remote.size:
            identity = f"url {redact(artifact.location)} {remote.size} {remote.validator}"

    scanned = reading.cached_scan(identity, artifact, context) if identity else None
    if known := _of_scan(artifact, scanned, context):
        return known
    if effort < Effort.READ:
        return None

    rule = context.rules.of(artifact.ecosystem, artifact.name)
    if rule and rule.probe:
        scanned = scanned or reading.probe_start(identity, artifact, context)
        if probed := _of_scan(artifact, scanned, context):
            return replace(probed, fetched=True)
        if effort < Effort.READ_WHOLE:
            return None
    if not context.download:
        return None
    whole = reading.scan_whole(artifact, context, identity)
    return replace(interpret(artifact, whole.scan, context.rules), fetched=True)


def _best_guess(artifact: Artifact, twin: CatalogBuild | None, context: Context) -> Contents:
    """Guess the contents of an unread file from its twin or from a declaration."""
    row = twin or lookup.declared_row(artifact, context.catalog)
    if not row:
        return unmeasured(artifact, context.rules)
    artifact = replace(artifact, requires=artifact.requires or row.requires)
    return interpret(artifact, row.code, context.rules).of_twin()


def _confirmed_by_size(
    artifact: Artifact, namesakes: list[CatalogBuild], context: Context
) -> Contents | None:
    """Match a file that has no hash to a catalog row by its name and size."""
    if artifact.sha256 or not artifact.size:
        return None
    for row in namesakes:
        if row.files[artifact.filename].size == artifact.size:
            return _of_listed(artifact, row, context)
    return None


def _of_listed(artifact: Artifact, row: CatalogBuild, context: Context) -> Contents:
    artifact = replace(artifact, requires=artifact.requires or row.requires)
    contents = interpret(artifact, row.code, context.rules)
    if artifact.sha256:
        is_the_scanned_file = artifact.sha256 == row.sha256
    else:
        is_the_scanned_file = artifact.filename == row.measured
    return contents if is_the_scanned_file else contents.of_twin()


def _of_scan(artifact: Artifact, scanned: Scan | None, context: Context) -> Contents | None:
    if not scanned or scanned == reading.INCONCLUSIVE:
        return None
    return interpret(artifact, scanned, context.rules)


def unfit_releases(rows: Iterable[CatalogBuild], machine: Machine, rules: Rules) -> set[str]:
    """Return the versions of which every build in `rows` fails on the machine.

    A constraint or a pin bars a whole release, so one build that may run keeps it allowed.
    """
    failing, others = set(), set()
    for row in rows:
        if contents_of_row(row, rules).verdict_of_code(machine).fails:
            failing.add(row.version)
        else:
            others.add(row.version)
    return failing - others


def has_fit(rows: Iterable[CatalogBuild], machine: Machine, rules: Rules) -> bool:
    """Tell whether one of the builds is known to run on every GPU of the machine."""
    return any(contents_of_row(row, rules).verdict(machine).works for row in rows)
