"""Runs a command that involves CUDA: finds constraints, runs uv with them, and checks the disk."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from gpu_arch.base.settings import OFF, project_values, read_host_settings
from gpu_arch.context import Context
from gpu_arch.errors import GpuArchError, InputError, describe
from gpu_arch.judge.filter import BuildFilter
from gpu_arch.projects.manifests.secrets import shown
from gpu_arch.report.words import listed
from gpu_arch.toolkit.building import lacks_module
from gpu_arch.toolkit.frameworks import framework_name
from pip_gpu_arch.helper.job import Job, Purpose, job_for
from pip_gpu_arch.uv import venvs
from pip_gpu_arch.uv.builds import BuildPlanner, UvBuilds
from pip_gpu_arch.uv.finishing import Finishing, say
from pip_gpu_arch.uv.folders import content_of, records_in
from pip_gpu_arch.uv.indexes import settings_of
from pip_gpu_arch.uv.narrowing import Narrowing, RefusalError
from pip_gpu_arch.uv.project_question import EditQuestion, ProjectQuestion
from pip_gpu_arch.uv.question import Limits, Question, Trial
from pip_gpu_arch.uv.signs import builds_losing_twin, cuda_names
from pip_gpu_arch.uv.view import View

_REFUSED = 1


class _Narrowed(NamedTuple):
    planner: BuildPlanner
    narrowing: Narrowing
    notes: list[str]


class _Plan(NamedTuple):
    context: Context
    view: View
    first: Trial
    narrowing: Narrowing
    planner: BuildPlanner
    builds: UvBuilds | None


def run_filtered(question: Question, first: Trial) -> int:
    """Filter and run a command. `first` is uv's answer to the command as it was typed."""
    uv = question.uv
    plan = _plan(question, first)
    if not plan:
        uv.become(question.arguments.as_typed())
    first, limits, edit = plan.first, plan.narrowing.limits, plan.narrowing.edit
    if _installs_framework_first(question, plan):
        return run_filtered(question, question.ask_first())
    at_risk = builds_losing_twin(question, first)
    has_work = (
        question.taken or question.has_overlay_to_check or plan.builds or not first.answer.succeeded
    )
    if question.starts_program and not (has_work and question.can_wait):
        uv.become(question.arguments.as_typed(*question.options(limits)), limits.variables)

    start = time.time()
    uv.import_meanwhile.append("gpu_arch.projects.check.after_install")
    install = partial(question.install, limits)
    if plan.builds:
        install = partial(plan.builds.run, install)
    code = edit.around(install) if edit else install()
    if code != 0:
        return code

    # A fault of ours must not change how the install has ended.
    with contextlib.suppress(Exception):
        venvs.link_after_install(question, start)
        names = question.new_names(start, {*question.taken, *at_risk})
        _warn_of_unchecked(first, names, plan.context)
        built = plan.builds.built if plan.builds else ()
        if not question.is_second:
            finishing = Finishing(question, plan.view, plan.context, run_filtered)
            if question.is_installing and not question.arguments.has("--dry-run"):
                plan.planner.build_again(names.difference(built), limits)
                finishing.on_disk([*names, *plan.narrowing.install.unfinished()])
            else:
                finishing.without_disk(plan.narrowing.install.forecast())
    if question.starts_program:
        # The environment is ready, and the builds' variables are not for the user's program.
        uv.become(question.program_words(limits), limits.variables)
    return code


def _installs_framework_first(question: Question, plan: _Plan) -> bool:
    """Install a requested framework by itself, if a build imports it and does not require it."""
    name, arguments = framework_name(plan.context.rules), question.arguments
    is_lacking = lacks_module(plan.first.answer.errors, name) and name in plan.view.asked_for
    is_real = arguments.command == ("pip", "install") and not arguments.has("--dry-run")
    if not is_lacking or not is_real or name in records_in(question.folders()):
        return False
    with contextlib.suppress(GpuArchError):  # the user is then told to install it
        return Finishing(question, plan.view, plan.context, run_filtered).install_first(name)
    return False


def filter_overlay(overlay: Question, first: Trial, base: Question) -> None:
    """Add to a command the options that make its `--with` requirements fit."""
    plan = _plan(overlay, first)
    if plan:
        limits = plan.narrowing.limits
        base.arguments = base.arguments.plus(overlay.options(limits))
        base.judged |= overlay.judged
        os.environ.update(limits.variables)


def _plan(question: Question, first: Trial) -> _Plan | None:
    """Settle what a command takes, and tell the user. Return None if it is left unfiltered."""
    job = _job(question)
    try:
        context = _context(question, job) if job else None
        if not job or not context or not BuildFilter(context).active:
            return None
        view = View(question, settings_of(question), context, first.answer)
        narrow = partial(_narrow, question, view, job, context)
        narrowed = _with_prebuilt(question, view, context, first, narrow)
        planner, narrowing, notes = narrowed or narrow(first, Limits())
        first = narrowing.first
        question.taken = narrowing.trial.pins
        question.judged |= {question.taken[name] for name in narrowing.install.judged}
        builds = planner.builds_of(narrowing.trial, narrowing.limits)
        question.options(narrowing.limits)  # this writes files, and the disk may be full
    except RefusalError as refusal:
        say(str(refusal))
        sys.exit(_REFUSED)
    except Exception as error:
        say(f"warning: nothing is filtered, because of this error: {describe(error)}")
        return None
    for note in notes:
        say(note)
    return _Plan(context, view, first, narrowing, planner, builds)


def _narrow(
    question: Question, view: View, job: Job, context: Context, first: Trial, limits: Limits
) -> _Narrowed:
    planner = BuildPlanner(question, view, context)
    first = planner.ask_again_after(first, limits)
    narrowing = Narrowing(question, view, job, context, first, limits)
    with question.uv.given(planner.variables):
        is_answered = first.answer.succeeded or first.answer.has_no_solution
        return _Narrowed(planner, narrowing, narrowing.narrow() if is_answered else [])


def _with_prebuilt(
    question: Question,
    view: View,
    context: Context,
    first: Trial,
    narrow: Callable[[Trial, Limits], _Narrowed],
) -> _Narrowed | None:
    """Narrow a command to prebuilt wheels. Return None if it has none, or they do not work out."""
    if not context.settings.prebuilt_index:
        return None
    names = first.pins if first.answer.succeeded else view.asked_for | first.answer.unmet_builds
    has_source = isinstance(question, EditQuestion) and "prebuilt-" in content_of(
        question.project_file
    )
    if context.rules.prebuilt_names.isdisjoint(names) and not has_source:
        return None
    from pip_gpu_arch.uv.prebuilt import PrebuiltTrial

    prebuilt = PrebuiltTrial(question, view, context, first)
    with contextlib.suppress(RefusalError):
        if prebuilt.choose() and prebuilt.chosen:
            planner, narrowing, notes = narrow(prebuilt.trial, prebuilt.limits)
            framework = prebuilt.chosen.framework.package
            taken = narrowing.trial.pins.get(framework.name)
            is_matched = not taken or taken.version == framework.version
            if is_matched and not narrowing.trial.answer.has_no_solution:
                narrowing.edit = narrowing.edit or prebuilt.edit
                if narrowing.trial.pins.keys() & prebuilt.chosen.wheels.keys():
                    notes.insert(0, f"Taking {prebuilt.chosen}.")
                return _Narrowed(planner, narrowing, notes)
    if prebuilt.drop_outdated():
        planner, narrowing, notes = narrow(prebuilt.trial, Limits())
        narrowing.edit = narrowing.edit or prebuilt.edit
        notes.insert(0, "No prebuilt wheel suits this change, so the source is built.")
        return _Narrowed(planner, narrowing, notes)
    if isinstance(question, ProjectQuestion):
        question.edits = {}
    return None


def check_unfiltered(question: Question, first: Trial, names: Collection[str]) -> None:
    """Check the packages `names`, which were installed without the judge's verdict."""
    job = _job(question)
    if job:
        context = _context(question, job)
        _warn_of_unchecked(first, names, context)
        view = View(question, settings_of(question), context, first.answer)
        if question.is_installing and not question.arguments.has("--dry-run"):
            BuildPlanner(question, view, context).build_again(names, Limits())
            Finishing(question, view, context, run_filtered).on_disk(names)


def _warn_of_unchecked(first: Trial, names: Collection[str], context: Context) -> None:
    unchecked = sorted(cuda_names(names), key=lambda name: (name.startswith("nvidia-"), name))
    if unchecked and not first.answer.succeeded and BuildFilter(context).active:
        which = listed(unchecked[:3]) + (", among others," if unchecked[3:] else "")
        cause = shown(first.answer.cause)
        say(f"warning: uv took {which} unchecked, since our question to it failed: {cause}")


def _job(question: Question) -> Job | None:
    """Return the job, or None if nothing is to be filtered. Raise for a malformed variable."""
    try:
        table = project_values(question.records_gpus) if question.records_gpus else {}
    except InputError as error:
        say(f"warning: {error}. The project's GPUs are ignored.")
        table = {}
    host = read_host_settings(host=table if table and _obeys_table(question) else None)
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


def _obeys_table(question: Question) -> bool:
    """Tell whether the project's GPUs count. A lock that is only installed is for this machine."""
    if not isinstance(question, ProjectQuestion) or question.resolves:
        return True
    # With no GPU of its own, a Linux machine may be building an image for the project's.
    return (
        sys.platform == "linux" and not Context.create(read_host_settings().settings).machine.gpus
    )


def _context(question: Question, job: Job) -> Context:
    context = Context.create(job.settings)
    is_for_here = question.is_installing and job.purpose is Purpose.INSTALL
    return context.with_this_machine() if is_for_here else context
