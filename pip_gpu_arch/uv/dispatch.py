"""Runs one uv command: asks uv what it would install, and filters only if that involves CUDA."""

from __future__ import annotations

import contextlib
import os
import time
from functools import partial
from importlib import import_module

from gpu_arch.base.names import required_name
from gpu_arch.base.settings import OFF, written_value
from gpu_arch.errors import describe
from pip_gpu_arch.own_options import OWN_OPTIONS, export_own_options
from pip_gpu_arch.uv import signs, venvs
from pip_gpu_arch.uv.arguments import Arguments, parse
from pip_gpu_arch.uv.output import Answer
from pip_gpu_arch.uv.program import Uv
from pip_gpu_arch.uv.question import Limits, Question, Trial

#: The commands that are filtered, each with the module and the class of its question.
QUESTIONS = {
    ("pip", "install"): ("pip_question", "InstallQuestion"),
    ("pip", "sync"): ("pip_question", "InstallQuestion"),
    ("pip", "compile"): ("pip_question", "CompileQuestion"),
    ("tool", "install"): ("tool_question", "ToolQuestion"),
    ("tool", "run"): ("tool_question", "ToolQuestion"),
    ("tool", "upgrade"): ("tool_question", "UpgradeQuestion"),
    ("tool", "update"): ("tool_question", "UpgradeQuestion"),
    ("sync",): ("sync_question", "SyncQuestion"),
    ("check",): ("sync_question", "SyncQuestion"),
    ("run",): ("sync_question", "RunQuestion"),
    ("add",): ("project_question", "EditQuestion"),
    ("remove",): ("project_question", "EditQuestion"),
    ("version",): ("project_question", "EditQuestion"),
    ("lock",): ("project_question", "LockQuestion"),
    ("export",): ("project_question", "LockQuestion"),
    ("tree",): ("project_question", "LockQuestion"),
    ("audit",): ("project_question", "LockQuestion"),
}
_FILTERING = "pip_gpu_arch.uv.filtering"
_NOT_ASKED = Trial(Answer(True), {})


def main(program: str, words: list[str]) -> int:
    """Run `uv` or `uvx`, given by name or path. Where possible, uv replaces this process."""
    uv = Uv(program)
    arguments = parse(["tool", "run", *words] if uv.is_uvx else words)
    if arguments.has(*OWN_OPTIONS):
        export_own_options({option: arguments.values(option) for option in OWN_OPTIONS})

    with uv.running():
        is_ours = arguments.command in (*QUESTIONS, *venvs.COMMANDS)
        if not is_ours or arguments.has("--help", "--version") or not _enter(uv, arguments):
            uv.become(arguments.as_typed())
        if arguments.command in venvs.COMMANDS:
            return venvs.make(uv, arguments)
        if written_value("mode").lower() == OFF:
            uv.become(arguments.as_typed())

        module, name = QUESTIONS[arguments.command]
        kind: type[Question] = getattr(import_module(f"{__package__}.{module}"), name)
        return _run(kind(uv, arguments.without({*OWN_OPTIONS, "--directory"})))


def _enter(uv: Uv, arguments: Arguments) -> bool:
    """Follow `--directory`, as uv does before all else. Return False if that fails."""
    variable = os.environ.get("UV_WORKING_DIR") or os.environ.get("UV_WORKING_DIRECTORY")
    folder = [variable, *arguments.values("--directory")][-1]
    return not folder or uv.enter(folder)


def _run(question: Question) -> int:
    first, involves_cuda = _ask(question)
    overlay = question.overlay()
    if overlay:
        first_of_overlay, overlay_involves_cuda = _ask(overlay)
        if overlay_involves_cuda:
            from pip_gpu_arch.uv.filtering import filter_overlay

            filter_overlay(overlay, first_of_overlay, question)
        has_failed = not first_of_overlay.answer.succeeded
        question.has_overlay_to_check = (
            overlay_involves_cuda or has_failed or "pip" in first_of_overlay.pins
        )
        if has_failed and not involves_cuda:
            first = first_of_overlay
    if not involves_cuda:
        return _run_plain(question, first)

    parts = question.parts()
    if parts:
        return max([question.uv.exit_code_of(partial(_run, part)) for part in parts])
    from pip_gpu_arch.uv.filtering import run_filtered

    return run_filtered(question, first)


def _ask(question: Question) -> tuple[Trial, bool]:
    """Ask uv about a command as it was typed. Return its answer, and whether to filter."""
    try:
        question.arguments = question.uv.pipes.drain(question.arguments)
        if not question.is_needed():
            return _NOT_ASKED, False
        if signs.names_cuda(question):
            question.uv.import_meanwhile += [_FILTERING, "gpu_arch.projects.manifests.pylock"]
        first = question.ask_first()
        if not signs.involves_cuda(question, first):
            return first, False
        import_module(_FILTERING)  # if gpu-arch is half installed, uv must still run
    except Exception as error:
        return Trial(Answer(False, errors=describe(error)), {}), False
    return first, True


def _run_plain(question: Question, first: Trial) -> int:
    """Run the command as it was typed. Afterwards, check any CUDA code that it has installed."""
    uv = question.uv
    at_risk = signs.builds_losing_twin(question, first)
    needs_look = at_risk or not first.answer.succeeded or _needs_look(question, first)
    if not question.can_wait or not needs_look:
        uv.become(question.arguments.as_typed())

    start = time.time()
    uv.import_meanwhile.append("pip_gpu_arch.hook.cuda_code")
    code = question.install(Limits())
    if code != 0:
        return code
    # A fault of ours must not change how the install has ended.
    with contextlib.suppress(Exception):
        venvs.link_after_install(question, start)
        names = question.new_names(start, {*first.pins, *at_risk})
        if signs.has_installed_cuda(names, question.folders()) or _keeps_borrower(question):
            _check_installed(question, first, names)
    return uv.become(question.program_words(Limits())) if question.starts_program else code


def _needs_look(question: Question, first: Trial) -> bool:
    """Tell whether we must wait for an install that has shown no CUDA package."""
    if question.has_overlay_to_check:
        return True
    if not question.is_installing:
        return False
    if not first.pins:
        return first is not _NOT_ASKED and _keeps_borrower(question)
    if question.scans_every_install:
        return True
    # A new package may overwrite the files of one that is for CUDA.
    return "pip" in first.pins or signs.has_cuda_package(question)


def _keeps_borrower(question: Question) -> bool:
    with contextlib.suppress(Exception):  # uv says what is wrong with a receipt
        return bool(signs.kept_borrowers(question, map(required_name, question.requirements)))
    return False


def _check_installed(question: Question, first: Trial, names: set[str]) -> None:
    try:
        from pip_gpu_arch.uv.filtering import check_unfiltered

        check_unfiltered(question, first, names)
    except Exception as error:
        from gpu_arch.base.terminal import say

        say(f"warning: what was installed has not been checked: {describe(error)}")
