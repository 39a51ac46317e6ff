"""Runs a command that involves CUDA: finds constraints, runs uv with them, and checks the disk."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection
from functools import partial

from gpu_arch.base.settings import OFF, read_host_settings
from gpu_arch.base.terminal import say
from gpu_arch.context import Context
from gpu_arch.errors import describe
from gpu_arch.judge.filter import BuildFilter
from gpu_arch.projects.manifests.secrets import shown
from gpu_arch.report.words import listed
from pip_gpu_arch.helper.job import Job, Purpose, job_for
from pip_gpu_arch.uv.builds import BuildPlanner
from pip_gpu_arch.uv.indexes import settings_of
from pip_gpu_arch.uv.narrowing import Narrowing, RefusalError
from pip_gpu_arch.uv.question import Question, Trial
from pip_gpu_arch.uv.signs import cuda_names
from pip_gpu_arch.uv.view import View

_REFUSED = 1


def run_filtered(question: Question, first: Trial) -> int:
    """Filter and run a command. `first` is uv's answer to the command as it was typed."""
    uv, arguments = question.uv, question.arguments
    job = _job(question)
    try:
        context = Context.create(job.settings) if job else None
        if not job or not context or not BuildFilter(context).active:
            uv.become(arguments.as_typed())
        view = View(question, settings_of(question), context, first.answer)
        planner = BuildPlanner(question, view, context)
        first = planner.ask_again_after(first)
        narrowing = Narrowing(question, view, job, context, first)
        with uv.given(planner.variables):
            notes = narrowing.narrow() if first.answer.succeeded else []
        limits, question.taken = narrowing.limits, narrowing.trial.pins
        builds = planner.builds_of(narrowing.trial, limits)
        words = arguments.as_typed(*question.options(limits))
    except RefusalError as refusal:
        say(str(refusal))
        return _REFUSED
    except Exception as error:
        say(f"warning: nothing is filtered, because of this error: {describe(error)}")
        uv.become(arguments.as_typed())

    for note in notes:
        say(note)
    if question.starts_program and first.answer.succeeded and not builds:
        uv.become(words, limits.variables)

    start = time.time()
    uv.import_meanwhile.append("gpu_arch.projects.check.after_install")
    install = partial(question.install, limits)
    if builds:
        install = partial(builds.run, install)
    code = narrowing.edit.around(install) if narrowing.edit else install()
    if code != 0:
        return code

    # A fault of ours must not change how the install has ended.
    with contextlib.suppress(Exception):
        if not first.answer.succeeded:
            check_unfiltered(question, first, question.new_names(start))
        elif question.taken and question.environment_folders():
            _check_installed(question, context, question.taken, narrowing.install.judged)
    if question.starts_program:
        # The environment is ready, and the builds' variables are not for the user's program.
        uv.become(arguments.as_typed(*(["--no-sync"] if builds else [])))
    return code


def check_unfiltered(question: Question, first: Trial, names: Collection[str]) -> None:
    """Warn about the packages `names`, which were installed without the judge's verdict."""
    job = _job(question)
    if not job:
        return
    context = Context.create(job.settings)
    unchecked = sorted(cuda_names(names), key=lambda name: (name.startswith("nvidia-"), name))
    if unchecked and not first.answer.succeeded and BuildFilter(context).active:
        which = listed(unchecked[:3]) + (", among others," if unchecked[3:] else "")
        cause = shown(first.answer.cause)
        say(f"warning: uv took {which} unchecked, since our question to it failed: {cause}")
    _check_installed(question, context, names, ())


def _check_installed(
    question: Question, context: Context, names: Collection[str], judged: Collection[str]
) -> None:
    if question.arguments.has("--dry-run"):
        return
    from gpu_arch.projects.check.after_install import warnings_after_install

    folders = question.folders()
    installer = ["uv", "pip", "install"]
    destination = question.arguments.only({"--prefix", "--python", "--system", "--target"})
    if destination and question.arguments.command[0] == "pip":
        installer += [*question.uv.directory_option, *destination]
    if folders and question.arguments.command[0] == "tool":
        installer += ["--python", os.path.normpath(os.path.join(folders[0], "../../.."))]
    is_verbose = question.arguments.has("--verbose")
    for warning in warnings_after_install(context, names, folders, judged, installer, is_verbose):
        say(warning)


def _job(question: Question) -> Job | None:
    """Return the job, or None if nothing is to be filtered. Raise for a malformed variable."""
    host = read_host_settings()
    if host.warning:
        say(host.warning)
    if host.settings.mode == OFF:
        return None
    if host.mistake:
        raise host.mistake
    is_for_others = question.arguments.has("--python-platform", "--universal")
    with contextlib.suppress(Exception):  # uv says what is wrong with its own settings
        settings = settings_of(question)
        is_universal = question.arguments.command[-1] == "compile" and settings.flag("universal")
        is_for_others = is_universal or bool(settings.text("python-platform"))
    purpose = Purpose.ELSEWHERE if is_for_others else Purpose.INSTALL
    return job_for(purpose, host, question.installer, question.arguments.has("--verbose"))
