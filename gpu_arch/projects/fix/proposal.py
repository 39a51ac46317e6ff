"""From a file to its new text, and to what the user must do besides."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import tomlkit

from gpu_arch.base.files import read_text
from gpu_arch.base.names import CONDA
from gpu_arch.base.terminal import command_line
from gpu_arch.context import Context
from gpu_arch.errors import InputError
from gpu_arch.model import Outcome
from gpu_arch.projects.check.listed import current_lock
from gpu_arch.projects.check.result import Result
from gpu_arch.projects.check.summary import Part
from gpu_arch.projects.fix import environment, pip_files, pixi, poetry, pyproject, tables
from gpu_arch.projects.fix.conda import edit_conda
from gpu_arch.projects.fix.edit import Edit
from gpu_arch.projects.fix.limits import written_in
from gpu_arch.projects.fix.needed import EditFinder
from gpu_arch.projects.fix.saved import save_text
from gpu_arch.projects.manifests import read_listings
from gpu_arch.projects.manifests.declared import dynamic_files
from gpu_arch.projects.manifests.formats import Format, Manifest, identify
from gpu_arch.projects.manifests.listing import Listing, Wanted, beside
from gpu_arch.projects.manifests.uv import root_of
from gpu_arch.projects.manifests.values import Table, read_toml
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
    if is_generated(manifest, listing):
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
        proposal.doubt = why_untold(finder.part)
        proposal.notes += [] if proposal.doubt else reservations(finder.part)
    if needed.edits or needed.troubles:
        proposal.notes += listing.cutoffs.notes_on_advice()
    proposal.notes += listing.notes

    lock = lock_beside([*texts][-1] if listing.installer == "uv" else path, listing)
    if lock and manifest.format is not Format.REQUIREMENTS:
        (locked,) = read_listings([lock], blank)
        names = [one.name for one in EditFinder(context, locked, (), offline).misfits()]
        if names and not proposal.changed and listing.installer == "uv":
            proposal.renewal = relock_command(names, own_options)
        elif names or proposal.changed:
            proposal.renewal = renewal_of(identify(lock, read_text(lock)), names)
    return proposal


def _for_generated(manifest: Manifest, finder: EditFinder) -> Proposal:
    misfits = finder.misfits()
    if not misfits:
        doubt = why_untold(finder.part)
        return Proposal(notes=[] if doubt else reservations(finder.part), doubt=doubt)
    names = list(dict.fromkeys(misfit.name for misfit in misfits))
    renewal = renewal_of(manifest, names)
    troubles = [
        f"{listed(names)} in {manifest.path} will not use the GPU: {why(misfits[0].verdict)}.",
        "A generated file is not edited.",
    ]
    source = source_of(manifest) if renewal else None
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


def why_untold(part: Part) -> str:
    """Empty if enough was judged: every framework, and some build that uses the GPU."""
    for advice in part.conda.environments:
        if advice.has_no_solution:
            return why_unsolved(advice)
    unjudged = _unjudged(part)
    frameworks = [result for result in unjudged if _has_unknown_framework(result, part)]
    builds = [build for result in part.results for build in (result, *result.brings)]
    if not unjudged or (not frameworks and any(build.verdict.works for build in builds)):
        return ""
    unsolved = list(filter(None, map(why_unsolved, part.conda.environments)))
    return unsolved[0] if unsolved else _reasons(frameworks or unjudged)


def reservations(part: Part) -> list[str]:
    """On what runs only slowly or perhaps, and on what was not judged beside what was."""
    lines = list(part.conda.notes())
    for result in part.results:
        if result.verdict.outcome in (Outcome.JIT, Outcome.DOUBTFUL):
            subject = f"{result.name} {result.version}".strip()
            lines.append(f"{result.verdict.outcome.value}: {subject}: {why(result.verdict)}")
    unjudged = [result for result in _unjudged(part) if not result.routine]
    return [*lines, f"Not judged: {_reasons(unjudged)}."] if unjudged else lines


def _unjudged(part: Part) -> list[Result]:
    """Of a package without a rule, it is enough to know what it brings."""
    checker = part.checker
    found = []
    for result in part.results:
        if result.verdict.outcome is not Outcome.UNKNOWN:
            continue
        is_covered = bool(
            result.brings or checker.context.rules.covering(result.ecosystem, result.name)
        )
        if checker.listing.is_lock:
            is_open = not result.version and not result.routine
        else:
            is_open = not result.version or bool(result.unfollowed)
        if is_covered or is_open or (result.ecosystem == CONDA and result.command):
            found.append(result)
    return found


def _has_unknown_framework(result: Result, part: Part) -> bool:
    for build in (result, *result.brings):
        rule = part.checker.context.rules.covering(build.ecosystem, build.name)
        is_framework = rule and rule.foundation and not rule.support_library
        if is_framework and not build.kernels.known:
            return True
    return False


def _reasons(results: list[Result]) -> str:
    reasons = [f"{result.asked}: {_reason(result)}" for result in results[:_MOST_SHOWN]]
    more = len(results) - _MOST_SHOWN
    return "; ".join([*reasons, f"and {more} more"] if more > 0 else reasons)


def _reason(result: Result) -> str:
    if result.unfollowed:
        return f"the requirements of {result.unfollowed[0]} could not be read"
    return result.verdict.reason


class _Tool(NamedTuple):
    lock: str
    project: str
    command: tuple[str, ...]
    #: What stands before each package that is to move. None if packages cannot be named.
    before_package: tuple[str, ...] | None = ()


_TOOLS = {
    Format.UV_LOCK: _Tool("uv.lock", "pyproject.toml", ("uv", "lock"), ("--upgrade-package",)),
    Format.POETRY_LOCK: _Tool("poetry.lock", "pyproject.toml", ("poetry", "update", "--lock")),
    Format.PDM_LOCK: _Tool("pdm.lock", "pyproject.toml", ("pdm", "update", "--no-sync")),
    Format.PIXI_LOCK: _Tool("pixi.lock", "pixi.toml", ("pixi", "update")),
    Format.CONDA_LOCK: _Tool(
        "conda-lock.yml", "environment.yml", ("conda-lock", "--file", "environment.yml"), None
    ),
}
_LOCK_OF_INSTALLER = {
    "uv": Format.UV_LOCK,
    "poetry": Format.POETRY_LOCK,
    "pdm": Format.PDM_LOCK,
    "pixi": Format.PIXI_LOCK,
    "conda": Format.CONDA_LOCK,
}
_COMPILED_BY = re.compile(r"^# +(?:gpu-arch )?(uv pip compile|pip-compile|uv export)\b", re.M)


def is_generated(manifest: Manifest, listing: Listing) -> bool:
    wanted = (entry.what for entry in listing.entries if isinstance(entry.what, Wanted))
    return listing.is_lock or any(one.hashes for one in wanted) or bool(_compiler(manifest))


def lock_beside(path: str, listing: Listing) -> str | None:
    kind = _LOCK_OF_INSTALLER.get(listing.installer)
    lock = beside(path, _TOOLS[kind].lock) if kind else ""
    return lock if os.path.isfile(lock) else None


def source_of(manifest: Manifest) -> str | None:
    """The file that it was made from, if that is where it usually is."""
    names = [os.path.splitext(os.path.basename(manifest.path))[0] + ".in", "pyproject.toml"]
    if manifest.format in _TOOLS:
        names = [_TOOLS[manifest.format].project, "pyproject.toml"]
    paths = (beside(manifest.path, name) for name in names)
    return next((path for path in paths if os.path.isfile(path)), None)


def renewal_of(manifest: Manifest, packages: Sequence[str]) -> str | None:
    """A tool keeps what it has locked, so the packages that must move are named."""
    tool = _TOOLS.get(manifest.format)
    files = (source_of(manifest) or "requirements.in", "--output-file", manifest.path)
    if manifest.format is Format.PYLOCK or _compiler(manifest).startswith("uv"):
        tool = _Tool("", "", ("uv", "pip", "compile", *files), ("--upgrade-package",))
    elif manifest.format is Format.REQUIREMENTS:
        tool = _Tool("", "", ("pip-compile", *files), ("--upgrade-package",))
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
