"""From a file to its new text, and to what the user must do besides."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import tomlkit

from gpu_arch.check.current_lock import current_lock
from gpu_arch.context import Context
from gpu_arch.errors import InputError
from gpu_arch.files import read_text
from gpu_arch.fix import doubts, environment, locks, pip_files, pixi, poetry, pyproject, tables
from gpu_arch.fix.conda import edit_conda
from gpu_arch.fix.edit import Edit
from gpu_arch.fix.limits import written_in
from gpu_arch.fix.needed import EditFinder
from gpu_arch.fix.saved import save_text
from gpu_arch.manifests import read_listings
from gpu_arch.manifests.declared import dynamic_files
from gpu_arch.manifests.formats import Format, Manifest, identify
from gpu_arch.manifests.listing import Listing
from gpu_arch.manifests.uv import root_of
from gpu_arch.manifests.values import Table, read_toml
from gpu_arch.report.commands import relock_command
from gpu_arch.report.words import listed, why
from gpu_arch.terminal import command_line

_TOML_EDITORS: dict[str, Callable[[Any, Edit], None]] = {
    "pip": pyproject.edit_standard,
    "uv": pyproject.edit_uv,
    "pdm": pyproject.edit_pdm,
    "poetry": poetry.edit_poetry,
    "pixi": pixi.edit_pixi,
}
_EDITABLE = (
    Format.REQUIREMENTS,
    Format.PYPROJECT,
    Format.PIXI,
    Format.ENVIRONMENT,
    Format.CONDA_SPECS,
)


@dataclass
class Proposal:
    #: The text of each file, before and after.
    old: dict[str, str] = field(default_factory=dict)
    new: dict[str, str] = field(default_factory=dict)
    #: The requirements that allowed no fit as they were written.
    moved: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    #: What is still wrong once the files are written.
    troubles: list[str] = field(default_factory=list)
    #: Why it could not be told whether the file fits, or which edit would make it.
    doubt: str = ""
    #: The command that brings the project's lock up to date.
    renewal: str | None = None

    @property
    def changed(self) -> list[str]:
        return [path for path in self.new if self.new[path] != self.old[path]]

    def diff(self) -> Iterator[str]:
        for path in self.changed:
            old, new = self.old[path].splitlines(), self.new[path].splitlines()
            yield from difflib.unified_diff(old, new, path, path, lineterm="")

    def write(self) -> None:
        for path in self.changed:
            save_text(path, self.new[path])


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
        finder = EditFinder(context, current, (), offline)
        if not finder.misfits():
            return _for_generated(manifest, finder)
    finder = EditFinder(context, listing, blank.constraints, offline, own_options)
    if locks.is_generated(manifest, listing):
        proposal = _for_generated(manifest, finder)
        proposal.notes += listing.notes
        return proposal
    if manifest.format not in _EDITABLE:
        raise InputError(f"{path} is of a kind that is not edited; try `gpu-arch suggest -r`")

    texts = _texts(manifest, listing)
    needed = finder.find(written_in(manifest, texts, listing))
    conda = edit_conda(manifest, blank, finder.part.conda_in_need, context.machine)
    proposal = Proposal(
        texts,
        texts | {path: conda.text} if conda.text != manifest.text else texts,
        conda.moved,
        notes=[*conda.outcomes, *needed.outcomes],
        troubles=[*conda.troubles, *needed.troubles],
        doubt=conda.doubt,
    )
    for edit in needed.edits:
        proposal.new = _edited(manifest, proposal.new, edit)
        proposal.moved |= edit.moved
        if edit.index and manifest.format is Format.PYPROJECT and listing.installer == "pip":
            option = command_line(["--extra-index-url", edit.index.url])
            proposal.notes.append(f"This file cannot name an index, so give pip {option}")
        if edit.index and edit.scope.spared and listing.installer == "pdm":
            packages = listed(edit.index.packages)
            proposal.notes.append(f"PDM will look for {packages} only there, on every platform.")
    if not proposal.changed and not proposal.troubles and not proposal.doubt:
        proposal.doubt = doubts.why_untold(finder.part)
        proposal.notes += [] if proposal.doubt else doubts.reservations(finder.part)
    if needed.edits or needed.troubles:
        proposal.notes += listing.cutoffs.notes_on_advice()
    proposal.notes += listing.notes

    lock = locks.lock_beside([*texts][-1] if listing.installer == "uv" else path, listing)
    if lock and manifest.format is not Format.REQUIREMENTS:
        (locked,) = read_listings([lock], blank)
        names = [one.name for one in EditFinder(context, locked, (), offline).misfits()]
        if names and not proposal.changed and listing.installer == "uv":
            proposal.renewal = relock_command(names, own_options)
        elif names or proposal.changed:
            proposal.renewal = locks.renewal(identify(lock, read_text(lock)), names)
    return proposal


def _for_generated(manifest: Manifest, finder: EditFinder) -> Proposal:
    misfits = finder.misfits()
    if not misfits:
        doubt = doubts.why_untold(finder.part)
        return Proposal(notes=[] if doubt else doubts.reservations(finder.part), doubt=doubt)
    names = list(dict.fromkeys(misfit.name for misfit in misfits))
    renewal = locks.renewal(manifest, names)
    troubles = [
        f"{listed(names)} in {manifest.path} will not use the GPU: {why(misfits[0].verdict)}.",
        "A generated file is not edited.",
    ]
    source = locks.source_of(manifest) if renewal else None
    if source:
        troubles.append(f"First run: {command_line(['gpu-arch', 'fix', '--write', source])}")
    elif renewal:
        troubles.append("First run `gpu-arch fix --write` on the file that it was made from.")
    else:
        troubles.append("To repair the environment that it describes: gpu-arch doctor --fix")
    return Proposal(troubles=troubles, renewal=renewal)


def _texts(manifest: Manifest, listing: Listing) -> dict[str, str]:
    if manifest.format is Format.REQUIREMENTS:
        return pip_files.with_included(manifest.path)
    if manifest.format is Format.ENVIRONMENT:
        return environment.with_pip_files(manifest.path, manifest.text)
    texts: dict[str, str] = {}
    for paths in dynamic_files(manifest.document).values():
        texts |= {path: read_text(path) for path in paths}
    texts[manifest.path] = manifest.text
    # The last is the one that a lock lies beside.
    if listing.installer == "uv" and (root := root_of(manifest.path)):
        texts[root.path] = read_text(root.path)
    return texts


def _edited(manifest: Manifest, texts: dict[str, str], edit: Edit) -> dict[str, str]:
    if manifest.format is Format.REQUIREMENTS:
        return pip_files.edit_requirements(texts, edit)
    if manifest.format is Format.ENVIRONMENT:
        return environment.edit_environment(texts, edit)
    files = dynamic_files(manifest.document)
    lists = pip_files.edit_dynamic_files(files, texts, edit)
    edit = replace(edit, additions=tuple(one for one in edit.additions if one.group not in files))

    documents = {path: tables.parse(texts[path]) for path in texts if path not in lists}
    document, *roots = documents.values()
    if roots:
        pyproject.edit_uv(document, edit, roots[0])
    else:
        _TOML_EDITORS[edit.listing.installer](document, edit)
    return lists | {path: tomlkit.dumps(document) for path, document in documents.items()}


def usual_file() -> str:
    """A `pyproject.toml` that only configures tools gives way to a file beside it."""
    names = ("pyproject.toml", "pixi.toml", "requirements.txt", "environment.yml")
    present = list(filter(os.path.isfile, names))
    if not present:
        raise InputError(f"this folder has no {', '.join(names)}; name the file to fix")
    for name in present[:-1]:
        if name != "pyproject.toml" or _lists_requirements(read_toml(name)):
            return name
    return present[-1]


def _lists_requirements(document: Table) -> bool:
    tools = document.table("tool")
    is_standard = "project" in document or "dependency-groups" in document
    return is_standard or "poetry" in tools or "pixi" in tools
