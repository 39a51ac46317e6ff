"""Proposes new text for a project file so that it fits, and says what else the user must do.

A generated file, such as a lock, is never edited. The proposal has the command that renews it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import tomlkit

from gpu_arch.base.files import read_text
from gpu_arch.base.names import CONDA
from gpu_arch.base.terminal import command_line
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
from gpu_arch.projects.manifests.formats import Format, Manifest, identify, lists_requirements
from gpu_arch.projects.manifests.listing import Listing, Wanted, beside
from gpu_arch.projects.manifests.pip_file import PipReader
from gpu_arch.projects.manifests.uv import root_of
from gpu_arch.projects.manifests.values import read_toml
from gpu_arch.report.commands import relock_command
from gpu_arch.report.conda_advice import why_unsolved
from gpu_arch.report.words import listed, why

_MOST_SHOWN = 3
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
            return _for_generated(manifest, check)
    check = ListingCheck(Checker(context, listing, offline))
    has_hashes = any(isinstance(one.what, Wanted) and one.what.hashes for one in listing.entries)
    if listing.is_lock or has_hashes or _compiler(manifest):
        proposal = _for_generated(manifest, check)
        proposal.notes += listing.notes
        return proposal
    if manifest.format not in _EDITABLE:
        raise InputError(f"{path} is of a kind that is not edited; try `gpu-arch suggest -r`")

    texts = _texts(manifest, listing)
    proposal = Proposal(texts, dict(texts))
    edit_conda(manifest, blank, check.conda_in_need, context.machine, proposal)
    conda_troubles = list(proposal.troubles)
    finder = EditFinder(check, blank.constraints, own_options, proposal)
    edits = finder.find(written_in(manifest, texts, listing))
    for edit in edits:
        proposal.new = _edited(manifest, proposal.new, edit)
        proposal.moved |= edit.moved
        if edit.index and manifest.format is Format.PYPROJECT and listing.installer == "pip":
            option = command_line(["--extra-index-url", edit.index.url])
            proposal.notes.append(f"This file cannot name an index, so give pip {option}")
        if edit.index and edit.scope.spared and listing.installer == "pdm":
            packages = listed(edit.index.packages)
            proposal.notes.append(f"PDM will look for {packages} only there, on every platform.")
    if not proposal.changed and not proposal.troubles and not proposal.doubt:
        proposal.doubt = _why_unknown(check)
        proposal.notes += [] if proposal.doubt else _caveats(check)
    if edits or proposal.troubles != conda_troubles:
        proposal.notes += listing.cutoffs.notes_on_advice()
    proposal.notes += listing.notes

    lock_name = "conda-lock.yml" if listing.installer == "conda" else f"{listing.installer}.lock"
    lock = beside([*texts][-1] if listing.installer == "uv" else path, lock_name)
    has_lock = listing.installer != "pip" and os.path.isfile(lock)
    if has_lock and manifest.format is not Format.REQUIREMENTS:
        (locked,) = read_listings([lock], blank)
        names = [one.name for one in ListingCheck(Checker(context, locked, offline)).misfits()]
        if names and not proposal.changed and listing.installer == "uv":
            proposal.renewal = relock_command(names, own_options)
        elif names or proposal.changed:
            proposal.renewal = _renewal_of(identify(lock, read_text(lock)), names)
    return proposal


def _for_generated(manifest: Manifest, check: ListingCheck) -> Proposal:
    misfits = check.misfits()
    if not misfits:
        doubt = _why_unknown(check)
        return Proposal(notes=[] if doubt else _caveats(check), doubt=doubt)
    names = list(dict.fromkeys(misfit.name for misfit in misfits))
    renewal = _renewal_of(manifest, names)
    troubles = [
        f"{listed(names)} in {manifest.path} will not use the GPU: {why(misfits[0].verdict)}.",
        "A generated file is not edited.",
    ]
    source = _source_of(manifest) if renewal else None
    if source:
        troubles.append(f"First run: {command_line(['gpu-arch', 'fix', '--write', source])}")
    elif renewal:
        troubles.append("First run `gpu-arch fix --write` on the file that it was made from.")
    else:
        troubles.append("To repair the environment that it describes: gpu-arch doctor --fix")
    return Proposal(troubles=troubles, renewal=renewal)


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
    for paths in dynamic_files(manifest.document).values():
        texts |= {path: read_text(path) for path in paths}
    texts[manifest.path] = manifest.text
    # The workspace's root comes last, since `propose` looks for the lock beside the last file.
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
    """Find the file to fix in this folder. Skip a `pyproject.toml` that only configures tools."""
    names = ("pyproject.toml", "pixi.toml", "requirements.txt", "environment.yml")
    present = list(filter(os.path.isfile, names))
    if not present:
        raise InputError(f"this folder has no {', '.join(names)}; name the file to fix")
    for name in present[:-1]:
        if name != "pyproject.toml" or lists_requirements(read_toml(name)):
            return name
    return present[-1]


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
            lines.append(f"{result.verdict.outcome.value}: {result.release}: {why(result.verdict)}")
    unjudged = [result for result in _unjudged(check) if not result.routine]
    return [*lines, f"Not judged: {_reasons(unjudged)}."] if unjudged else lines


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
    reasons = []
    for result in results[:_MOST_SHOWN]:
        reason = result.verdict.reason
        if result.unfollowed:
            reason = f"the requirements of {result.unfollowed[0]} could not be read"
        reasons.append(f"{result.asked}: {reason}")
    if len(results) > _MOST_SHOWN:
        reasons.append(f"and {len(results) - _MOST_SHOWN} more")
    return "; ".join(reasons)


class _Tool(NamedTuple):
    command: tuple[str, ...]
    #: The option before each package to upgrade. None if the tool takes no package names.
    before_package: tuple[str, ...] | None = ()
    project: str = "pyproject.toml"


_TOOLS = {
    Format.UV_LOCK: _Tool(("uv", "lock"), ("--upgrade-package",)),
    Format.POETRY_LOCK: _Tool(("poetry", "update", "--lock")),
    Format.PDM_LOCK: _Tool(("pdm", "update", "--no-sync")),
    Format.PIXI_LOCK: _Tool(("pixi", "update"), project="pixi.toml"),
    Format.CONDA_LOCK: _Tool(("conda-lock", "--file", "environment.yml"), None, "environment.yml"),
}
_COMPILED_BY = re.compile(r"^# +(?:gpu-arch )?(uv pip compile|pip-compile|uv export)\b", re.M)


def _source_of(manifest: Manifest) -> str | None:
    """Find the file that a generated file was made from, if it is in the usual place."""
    names = [os.path.splitext(os.path.basename(manifest.path))[0] + ".in", "pyproject.toml"]
    if manifest.format in _TOOLS:
        names = [_TOOLS[manifest.format].project, "pyproject.toml"]
    paths = (beside(manifest.path, name) for name in names)
    return next((path for path in paths if os.path.isfile(path)), None)


def _renewal_of(manifest: Manifest, packages: Sequence[str]) -> str | None:
    """Render the command that renews a lock. It names `packages`, or the tool would keep them."""
    tool = _TOOLS.get(manifest.format)
    files = (_source_of(manifest) or "requirements.in", "--output-file", manifest.path)
    if manifest.format is Format.PYLOCK or _compiler(manifest).startswith("uv"):
        tool = _Tool(("uv", "pip", "compile", *files), ("--upgrade-package",))
    elif manifest.format is Format.REQUIREMENTS:
        tool = _Tool(("pip-compile", *files), ("--upgrade-package",))
    if not tool:
        return None
    words = list(tool.command)
    if manifest.format is Format.REQUIREMENTS and "--hash" in manifest.text:
        words.append("--generate-hashes")
    if tool.before_package is not None:
        words += [word for name in packages for word in (*tool.before_package, name)]
    return command_line(words)


def _compiler(manifest: Manifest) -> str:
    match = _COMPILED_BY.search(manifest.text[:1000])
    return match[1] if match and manifest.format is Format.REQUIREMENTS else ""
