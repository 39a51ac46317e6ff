"""`uv add`. It is rehearsed on copies, and so is any edit, before a file of the user's changes."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from gpu_arch.check.result import Result
from gpu_arch.cli.command import FINDING
from gpu_arch.context import Context
from gpu_arch.errors import GpuArchError
from gpu_arch.files import decode
from gpu_arch.fix.needed import EditFinder
from gpu_arch.fix.proposal import Proposal, propose
from gpu_arch.manifests import read_listings
from gpu_arch.manifests.listing import Listing
from gpu_arch.names import PYPI, normalize, required_name
from gpu_arch.net.index import IndexOptions
from gpu_arch.policy import messages
from gpu_arch.policy.flaw import Strength
from gpu_arch.settings import FILTER
from pip_gpu_arch.uv.add_edit import AddEdit, constraints_in
from pip_gpu_arch.uv.arguments import Arguments
from pip_gpu_arch.uv.faults import step_aside
from pip_gpu_arch.uv.program import Answer, Pin, Uv
from pip_gpu_arch.uv.sources import Sources, sources_among
from pip_gpu_arch.uv.sync import how_to_fix
from pip_gpu_arch.uv.view import file_in
from pip_gpu_arch.uv.workspace import Rehearsal, Workspace

if TYPE_CHECKING:
    from pip_gpu_arch.uv.builds import Builds


@dataclass
class _Decision:
    #: Why the command is not run.
    refusal: Sequence[str] = ()
    edit: AddEdit | None = None
    #: For when uv has succeeded.
    warnings: list[str] = field(default_factory=list)


def add(
    uv: Uv, arguments: Arguments, context: Context, scratch: str, run_uv: Callable[[], int]
) -> int:
    """`run_uv` runs the command as it was typed."""
    addition = None
    try:
        workspace = Workspace.find(uv, arguments)
        if not workspace:
            raise _NoRehearsalError("`uv workspace dir` finds no project")
        addition = _Addition(uv, arguments, workspace, context, scratch)
        decision = addition.decide()
    except _NoRehearsalError as error:
        # Nearly always the real command fails too, and then uv's own words are enough.
        decision = _Decision(warnings=[f"warning: nothing was checked: {error}"])
    except Exception as error:
        step_aside(error)
        decision = _Decision()

    if decision.refusal:
        context.say("\n".join([*decision.refusal, messages.LET_THROUGH]))
        return FINDING
    try:
        if addition and (builds := addition.builds()):
            run_uv = partial(builds.run, run_uv)
    except Exception as error:
        step_aside(error)
    if addition and decision.edit:
        code = _run_edited(decision.edit, run_uv, context)
        if code == 0:
            lines = decision.edit.describe(decision.edit.after)
            context.say("\n".join([*lines, addition.outcome()]))
    else:
        code = run_uv()
    for warning in decision.warnings if code == 0 else ():
        context.say(warning)
    return code


def _run_edited(edit: AddEdit, run_uv: Callable[[], int], context: Context) -> int:
    code = None
    try:
        edit.write()
        code = run_uv()
    finally:
        kept = edit.undo() if code != 0 else []
        if kept:
            context.say("\n".join([*edit.describe(kept), "That could not be undone, and stays."]))
    return code


def _may_stand(result: Result) -> bool:
    """Whether the worst of a locked release is a flaw that an installer lets through."""
    if any(flaw.strength is Strength.FILTER for flaw in result.flaws):
        return False
    return result.verdict.reason.endswith(tuple(flaw.reason for flaw in result.flaws))


class _NoRehearsalError(GpuArchError):
    pass


class _Addition:
    def __init__(
        self, uv: Uv, arguments: Arguments, workspace: Workspace, context: Context, scratch: str
    ) -> None:
        self._uv = uv
        self._arguments = arguments
        self._workspace = workspace
        self._context = context
        self._scratch = scratch
        self._is_offline = arguments.is_on("--offline")
        self._flawed_by_lock: dict[str, list[Result]] = {}
        #: The last rehearsal of the command as it will be run.
        self._last: tuple[Rehearsal, Answer] | None = None

    def decide(self) -> _Decision:
        """For the files as they are when it returns: the user may save one while uv resolves."""
        while True:
            contents = self._workspace.contents()
            decision = self._decide(AddEdit(self._workspace, contents))
            if not decision.edit or self._workspace.contents() == contents:
                return decision

    def builds(self) -> Builds | None:
        """After `decide`, those that the command will run."""
        if not self._last:
            return None
        rehearsal, answer = self._last
        lock, sources = Listing(), Sources(has_archives=answer.has_failed_build)
        pins: dict[str, Pin] = {}
        if answer.succeeded and not self._arguments.is_on("--no-sync"):
            lock, pins = self._read(rehearsal.files.lock), rehearsal.to_install()
            sdists = [name for name in pins if file_in(lock, pins[name]).filename[-4:] != ".whl"]
            sources = sources_among(pins.values(), sdists)
        if not sources:
            return None

        from pip_gpu_arch.uv.builds import Builds, Environment

        options = ["--python", self._workspace.environment]
        environment = Environment(options, pins, partial(file_in, lock))
        builds = Builds(self._uv, self._arguments, self._context, environment, sources)
        builds.change_after(answer)
        return builds

    def outcome(self) -> str:
        """What the real lock has."""
        covered = []
        for entry in self._read(self._workspace.lock).entries:
            rule = self._context.rules.covering(PYPI, entry.name)
            if rule and not rule.support_library:
                covered.append(entry.asked.replace("==", " "))
        return f"The lock now has {messages.listed(covered)}." if covered else "The lock now fits."

    def _decide(self, edit: AddEdit) -> _Decision:
        # What would plain uv do?
        rehearsal = self._rehearsal()
        answer = self._rehearse(rehearsal)
        if not answer.succeeded:
            errors = rehearsal.copy.with_real_paths(answer.errors.strip())
            raise _NoRehearsalError(f"uv failed on a copy of the project.\n{errors}")
        misfits = self._misfits(rehearsal)
        if not misfits:
            return _Decision(warnings=self._lesser_flaws(rehearsal))
        if self._context.settings.mode != FILTER:
            return _Decision(warnings=[f"warning: {self._trouble(misfits)}"])

        # What the command itself brings is cured by an edit, if uv then locks a fit.
        earlier = self._locked_without_it()
        brought = self._brought(rehearsal, earlier)
        new_misfits = [misfit for misfit in misfits if misfit.name in brought]
        if new_misfits:
            proposal = self._proposal(edit)
            has_older = new_misfits != misfits
            if not proposal.moved and not has_older:
                edit.take_requirements(proposal)
            edit.take_constraints(proposal, brought)
            rehearsal = self._rehearsal(edit)
            if not edit.after or not self._rehearse(rehearsal).succeeded:
                return self._refusal(new_misfits, proposal, has_older)
            misfits = self._misfits(rehearsal)
            if self._brought(rehearsal, earlier).intersection(misfit.name for misfit in misfits):
                return self._refusal(new_misfits, proposal, has_older)

        decision = _Decision(edit=edit if edit.after else None)
        decision.warnings += self._lesser_flaws(rehearsal)
        if misfits:
            self._leave_to_fix(misfits, rehearsal, decision)
        return decision

    def _leave_to_fix(
        self, misfits: Sequence[Result], rehearsal: Rehearsal, decision: _Decision
    ) -> None:
        """As for `uv sync`, a misfit that the project had stops only its own download."""
        fix = how_to_fix(self._workspace.project_file)
        coming = {} if self._arguments.is_on("--no-sync") else rehearsal.to_install()
        stopped = [misfit for misfit in misfits if misfit.name in coming]
        if stopped:
            way_round = "Nothing was added. To add without installing, give --no-sync."
            decision.refusal = [self._trouble(stopped), way_round, fix]
        else:
            decision.warnings.append(f"warning: {self._trouble(misfits)}\n{fix}")

    def _refusal(self, misfits: Sequence[Result], proposal: Proposal, has_older: bool) -> _Decision:
        lines = [self._trouble(misfits), "Nothing was added.", *proposal.troubles]
        if proposal.moved:
            lines += [f"{note}; ask for those." for note in proposal.notes[:1]]
        if has_older:
            lines.append(how_to_fix(self._workspace.project_file))
        elif not proposal.moved and not proposal.troubles:
            lines.append("No constraint was found with which uv locks a fit.")
        return _Decision(lines)

    def _trouble(self, misfits: Sequence[Result]) -> str:
        names = messages.listed(list(dict.fromkeys(misfit.name for misfit in misfits)))
        reason = messages.why(misfits[0].verdict)
        return f"{names} in uv's lock would not use the GPU: {reason}."

    # How uv is asked.

    def _rehearsal(self, edit: AddEdit | None = None) -> Rehearsal:
        edits = edit.after if edit else None
        return Rehearsal(self._uv, self._arguments, self._workspace, self._scratch, edits)

    def _rehearse(self, rehearsal: Rehearsal) -> Answer:
        answer = rehearsal.add()
        self._last = rehearsal, answer
        return answer

    def _locked_without_it(self) -> set[str]:
        """The real lock will not do: it may be absent, or behind the project."""
        rehearsal = self._rehearsal()
        rehearsal.lock_without_adding()
        if not os.path.isfile(rehearsal.files.lock):
            return set()
        return {entry.asked for entry in self._read(rehearsal.files.lock).entries}

    def _brought(self, rehearsal: Rehearsal, earlier: Collection[str]) -> set[str]:
        """The packages that the command names, or that it adds to the lock or moves in it."""
        names = {normalize(required_name(text)) for text in self._arguments.operands}
        for entry in self._read(rehearsal.files.lock).entries:
            if entry.asked not in earlier:
                names.add(entry.name)
        return names

    # What is wrong with its answer, and what `fix` would do about that.

    def _misfits(self, rehearsal: Rehearsal) -> list[Result]:
        return [result for result in self._flawed(rehearsal) if not _may_stand(result)]

    def _lesser_flaws(self, rehearsal: Rehearsal) -> list[str]:
        """A team's project is not edited for a preference."""
        warnings = []
        for result in filter(_may_stand, self._flawed(rehearsal)):
            warnings += [f"warning: {flaw}\n{flaw.cure}".strip() for flaw in result.flaws]
        return warnings

    def _flawed(self, rehearsal: Rehearsal) -> list[Result]:
        path = rehearsal.files.lock
        if path not in self._flawed_by_lock:
            finder = EditFinder(self._context, self._read(path), (), self._is_offline)
            self._flawed_by_lock[path] = finder.misfits()
        return self._flawed_by_lock[path]

    def _proposal(self, edit: AddEdit) -> Proposal:
        # Once uv has locked, it bounds a new requirement by the misfit's version.
        rehearsal = self._rehearsal()
        rehearsal.add_without_locking()
        blank = self._blank()
        if self._workspace.root_file != self._workspace.project_file:
            root = decode(edit.before[self._workspace.root_file])
            for text in constraints_in(root):
                blank.add_constraint(self._workspace.root_file, text, blank.constraints)
        proposal = propose(rehearsal.files.project_file, self._context, blank, self._is_offline)
        proposal.troubles = list(map(rehearsal.copy.with_real_paths, proposal.troubles))
        return proposal

    def _read(self, lock: str) -> Listing:
        (listing,) = read_listings([lock], self._blank())
        return listing

    def _blank(self) -> Listing:
        values = self._arguments.values
        options = IndexOptions(
            index_url=next(iter(values("--default-index") + values("--index-url")), None),
            extra_index_urls=tuple(values("--extra-index-url")),
            find_links=tuple(values("--find-links")),
            no_index=self._arguments.has("--no-index"),
        )
        return Listing(options=options, installer="uv")
