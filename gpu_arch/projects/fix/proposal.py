"""Proposes new text for a project file so that it fits, and says what else the user must do.

A generated file, such as a lock, is never edited. The proposal has the command that renews it,
except for the lock of a uv project, which `uv_project` renews.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from packaging.requirements import Requirement

from gpu_arch.base.files import read_text
from gpu_arch.base.names import CONDA
from gpu_arch.context import Context
from gpu_arch.errors import InputError
from gpu_arch.model import Outcome
from gpu_arch.projects.check.checker import Checker, CheckResult
from gpu_arch.projects.check.listed import ListingCheck, current_lock
from gpu_arch.projects.fix import environment, pip_files, pixi, poetry, pyproject, tables
from gpu_arch.projects.fix.conda import edit_conda
from gpu_arch.projects.fix.edit import Edit
from gpu_arch.projects.fix.limits import written_in
from gpu_arch.projects.fix.needed import EditFinder, Proposal
from gpu_arch.projects.manifests import read_listings
from gpu_arch.projects.manifests.declared import dynamic_files
from gpu_arch.projects.manifests.formats import Format, Manifest, identify
from gpu_arch.projects.manifests.listing import FROM_SOURCE, Listing, Unjudged, Wanted, beside
from gpu_arch.projects.manifests.pip_file import PipReader
from gpu_arch.projects.manifests.uv import members_of, root_of
from gpu_arch.report import fixes
from gpu_arch.report.conda_advice import why_unsolved

_TOML_EDITORS: dict[str, Callable[[Any, Edit], None]] = {
    "pip": pyproject.edit_plain,
    "pdm": pyproject.edit_pdm,
    "poetry": poetry.edit_poetry,
    "pixi": pixi.edit_pixi,
}
_EDITABLE = (
    Format.REQUIREMENTS,
    Format.PYPROJECT,
    Format.SCRIPT,
    Format.PIXI,
    Format.ENVIRONMENT,
    Format.CONDA_SPECS,
)


def propose(
    path: str,
    context: Context,
    blank: Listing,
    offline: bool = False,
    own_options: tuple[str, ...] = (),
) -> Proposal:
    manifest = identify(path, read_text(path))
    (listing,) = read_listings([path], blank)
    if current := current_lock(path, listing, blank):
        check = ListingCheck(Checker(context, current, offline))
        if not check.misfits():
            held = _held_for_prebuilt(listing, current, context, offline)
            if not held:
                return _for_generated(manifest, check)
            listing = held
    check = ListingCheck(Checker(context, listing, offline))
    has_hashes = any(isinstance(one.what, Wanted) and one.what.hashes for one in listing.entries)
    if listing.is_lock or has_hashes or fixes.compiler_of(manifest):
        proposal = _for_generated(manifest, check)
        proposal.notes += listing.notes
        return proposal
    if manifest.format not in _EDITABLE:
        raise InputError(f"{path} is of a kind that is not edited; try `gpu-arch suggest -r`")

    texts = _texts(manifest, listing)
    proposal = Proposal(texts, dict(texts))
    edit_conda(manifest, blank, check.conda_in_need, context.machine, proposal)
    conda_troubles = list(proposal.troubles)
    names_indexes = manifest.format not in (Format.REQUIREMENTS, Format.ENVIRONMENT)
    lock_name = "conda-lock.yml" if listing.installer == "conda" else f"{listing.installer}.lock"
    lock = beside(path, lock_name)
    finder = EditFinder(check, blank.constraints, own_options, proposal, names_indexes, lock)
    edits = finder.find(written_in(manifest, texts, listing))
    for edit in edits:
        proposal.new = _edited(manifest, proposal.new, edit)
        proposal.moved |= edit.moved
        if edit.index and manifest.format is Format.PYPROJECT and listing.installer == "pip":
            proposal.notes.append(fixes.cannot_name_index(edit.index.url))
        if edit.index and edit.scope.spared and listing.installer == "pdm":
            proposal.notes.append(fixes.pdm_source_is_everywhere(edit.index.packages))
    if not proposal.changed and not proposal.troubles and not proposal.doubt:
        proposal.doubt = _why_unknown(check)
        proposal.notes += [] if proposal.doubt else _caveats(check)
    if edits or proposal.troubles != conda_troubles:
        proposal.notes += listing.cutoffs.notes_on_advice()
    proposal.notes += listing.notes

    has_lock = listing.installer not in ("pip", "uv") and os.path.isfile(lock)
    if has_lock and manifest.format is not Format.REQUIREMENTS:
        (locked,) = read_listings([lock], blank)
        names = [one.name for one in ListingCheck(Checker(context, locked, offline)).misfits()]
        if names or proposal.changed:
            proposal.renewal = fixes.renewal_of(identify(lock, read_text(lock)), names)
    return proposal


def _held_for_prebuilt(
    project: Listing, lock: Listing, context: Context, offline: bool
) -> Listing | None:
    """Hold a project to its locked framework, if the lock builds what could then be prebuilt."""
    built = {entry.name for entry in lock.entries if entry.what == Unjudged(FROM_SOURCE)}
    if not context.settings.prebuilt_index or built.isdisjoint(context.rules.prebuilt_names):
        return None
    pins = [Requirement(one.asked) for one in lock.entries if context.rules.is_framework(one.name)]
    held = replace(project, constraints=[*project.constraints, *pins])
    return held if ListingCheck(Checker(context, held, offline)).prebuilt_fits else None


def _for_generated(manifest: Manifest, check: ListingCheck) -> Proposal:
    # A library that the machine may have is no reason to call a generated file unfit.
    misfits = [
        one
        for one in check.misfits()
        if one.fails or not all(flaw.plain_additions for flaw in one.flaws)
    ]
    if not misfits:
        doubt = _why_unknown(check)
        return Proposal(notes=[] if doubt else _caveats(check), doubt=doubt)
    names = list(dict.fromkeys(misfit.name for misfit in misfits))
    troubles = fixes.unfit_generated(manifest, names, misfits[0].verdict)
    return Proposal(troubles=troubles, renewal=fixes.renewal_of(manifest, names))


def _texts(manifest: Manifest, listing: Listing) -> dict[str, str]:
    """Return the text of a file, and of the files that it includes or shares its settings with."""
    reader = PipReader(Listing())
    if manifest.format is Format.REQUIREMENTS:
        reader.read(manifest.path, read_text(manifest.path))
        return reader.texts
    if manifest.format is Format.ENVIRONMENT:
        pip_text = environment.pip_text(manifest.text)
        reader.read_items(manifest.path, [pip_text], os.path.dirname(manifest.path))
        return {manifest.path: manifest.text, **reader.texts}
    texts: dict[str, str] = {}
    for project in (manifest.document, *members_of(manifest.document)):
        for paths in dynamic_files(project).values():
            texts |= {path: read_text(path) for path in paths}
        texts[project.path] = (
            manifest.text if project is manifest.document else read_text(project.path)
        )
    if listing.installer == "uv" and (root := root_of(manifest.path)):
        texts[root.path] = read_text(root.path)
    return texts


def _edited(manifest: Manifest, texts: dict[str, str], edit: Edit) -> dict[str, str]:
    if manifest.format is Format.REQUIREMENTS:
        return pip_files.edit_requirements(texts, edit)
    if manifest.format is Format.ENVIRONMENT:
        return environment.edit_environment(texts, edit)
    projects = [manifest.document, *members_of(manifest.document)]
    lists: dict[str, str] = {}
    for files in map(dynamic_files, projects):
        lists |= pip_files.edit_dynamic_files(files, texts | lists, edit)
        additions = tuple(added for added in edit.additions if added.group not in files)
        edit = replace(edit, additions=additions)

    documents = {path: tables.parse_file(path, texts[path]) for path in texts if path not in lists}
    if edit.listing.installer == "uv":
        root = root_of(manifest.path) or manifest.document
        pyproject.edit_uv([documents[one.path] for one in projects], documents[root.path], edit)
    else:
        _TOML_EDITORS[edit.listing.installer](documents[manifest.path], edit)
    for path, document in documents.items():
        lists[path] = tables.file_text(path, texts[path], document)
    return {path: lists[path] for path in texts}


def _why_unknown(check: ListingCheck) -> str:
    """Say why too little was judged. Empty if every framework and some GPU build were."""
    for advice in check.conda.environments:
        if advice.has_no_solution:
            return why_unsolved(advice)
    unjudged = _unjudged(check)
    frameworks = [result for result in unjudged if _has_unknown_framework(result, check)]
    builds = [build for result in check.results for build in (result, *result.brings)]
    if not unjudged or (not frameworks and any(build.verdict.works for build in builds)):
        return ""
    unsolved = list(filter(None, map(why_unsolved, check.conda.environments)))
    return unsolved[0] if unsolved else _reasons(frameworks or unjudged)


def _caveats(check: ListingCheck) -> list[str]:
    """Say which builds start slowly or may not run, and which were not judged."""
    lines = list(check.conda.notes())
    for result in check.results:
        if result.verdict.outcome in (Outcome.JIT, Outcome.DOUBTFUL):
            lines.append(fixes.caveat(result.release, result.verdict))
    unjudged = [result for result in _unjudged(check) if not result.routine]
    return [*lines, fixes.not_judged(_reasons(unjudged))] if unjudged else lines


def _unjudged(check: ListingCheck) -> list[CheckResult]:
    """Return the unknown results that matter. With no rule, known dependencies are enough."""
    found = []
    for result in check.results:
        if result.verdict.outcome is not Outcome.UNKNOWN:
            continue
        is_covered = result.brings or check.is_covered(result)
        if check.checker.listing.is_lock:
            is_open = not result.version and not result.routine
        else:
            is_open = not result.version or bool(result.unfollowed)
        if is_covered or is_open or (result.ecosystem == CONDA and result.command):
            found.append(result)
    return found


def _has_unknown_framework(result: CheckResult, check: ListingCheck) -> bool:
    for build in (result, *result.brings):
        is_framework = check.checker.context.rules.is_framework(build.name, build.ecosystem)
        if is_framework and not build.kernels.known:
            return True
    return False


def _reasons(results: list[CheckResult]) -> str:
    return fixes.reasons([(one.asked, one.verdict, one.unfollowed) for one in results])
