"""Runs one uv command: asks uv what it would install, and filters only if that involves CUDA."""

from __future__ import annotations

import contextlib
import os
import time
from importlib import import_module

from gpu_arch.base.settings import OFF, written_value
from gpu_arch.errors import describe
from pip_gpu_arch.own_options import OWN_OPTIONS, export_own_options
from pip_gpu_arch.uv import signs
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
    ("sync",): ("project_question", "SyncQuestion"),
    ("run",): ("project_question", "RunQuestion"),
    ("add",): ("project_question", "LockQuestion"),
    ("lock",): ("project_question", "LockQuestion"),
}
_FOR_FILTERING = ("pip_gpu_arch.uv.filtering", "gpu_arch.projects.manifests.pylock")


def main(program: str, words: list[str]) -> int:
    """Run `uv` or `uvx`, given by name or path. Where possible, uv replaces this process."""
    uv = Uv(program)
    arguments = parse(["tool", "run", *words] if uv.is_uvx else words)
    if arguments.has(*OWN_OPTIONS):
        export_own_options({option: arguments.values(option) for option in OWN_OPTIONS})

    with uv.running():
        question = _question_for(uv, arguments)
        if not question:
            uv.become(arguments.as_typed())

        try:
            question.arguments = uv.pipes.drain(question.arguments)
            is_needed = question.is_needed()
            if signs.names_cuda(question):
                uv.import_meanwhile += _FOR_FILTERING
            first = question.ask_first() if is_needed else Trial(Answer(True), {})
            involves_cuda = is_needed and signs.involves_cuda(question, first)
        except Exception as error:
            first, involves_cuda = Trial(Answer(False, errors=describe(error)), {}), False

        if involves_cuda:
            try:
                from pip_gpu_arch.uv.filtering import run_filtered
            except Exception as error:
                first = Trial(Answer(False, errors=describe(error)), {})
            else:
                return run_filtered(question, first)
        return _run_plain(question, first)


def _question_for(uv: Uv, arguments: Arguments) -> Question | None:
    """Return the question for a command, or None if the command goes straight to uv."""
    if arguments.command not in QUESTIONS or arguments.has("--help", "--version"):
        return None
    if written_value("mode").lower() == OFF:
        return None

    # uv changes to this folder before all else, and the paths that it is given start there.
    variable = os.environ.get("UV_WORKING_DIR") or os.environ.get("UV_WORKING_DIRECTORY")
    folder = [variable, *arguments.values("--directory")][-1]
    if folder and not uv.enter(folder):
        return None

    module, name = QUESTIONS[arguments.command]
    kind: type[Question] = getattr(import_module(f"{__package__}.{module}"), name)
    return kind(uv, arguments.without({*OWN_OPTIONS, "--directory"}))


def _run_plain(question: Question, first: Trial) -> int:
    """Run the command as it was typed. Afterwards, check any CUDA code that it has installed."""
    uv, typed = question.uv, question.arguments.as_typed()
    if first.answer.succeeded and not (first.pins and question.scans_every_install):
        uv.become(typed)

    start = time.time()
    uv.import_meanwhile.append("pip_gpu_arch.hook.cuda_code")
    code = question.install(Limits())
    if code != 0:
        return code
    # A fault of ours must not change how the install has ended.
    with contextlib.suppress(Exception):
        names = first.pins.keys() if first.answer.succeeded else question.new_names(start)
        if signs.has_installed_cuda(names, question.folders()):
            _check_installed(question, first, set(names))
    return uv.become(typed) if question.starts_program else code


def _check_installed(question: Question, first: Trial, names: set[str]) -> None:
    try:
        from pip_gpu_arch.uv.filtering import check_unfiltered

        check_unfiltered(question, first, names)
    except Exception as error:
        from gpu_arch.base.terminal import say

        say(f"warning: what was installed has not been checked: {describe(error)}")
