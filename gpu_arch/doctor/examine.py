"""Runs the doctor's checks on the machine and on each environment."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gpu_arch.base import workspace
from gpu_arch.base.pythons import is_in, locate
from gpu_arch.base.settings import AUTO
from gpu_arch.context import Context
from gpu_arch.doctor import torch
from gpu_arch.doctor.driver import cards_on_bus, check_driver, check_library
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Cure, Finding, Grade, Report, first_problem, in_order
from gpu_arch.doctor.imports import Imports
from gpu_arch.doctor.journal import Journal
from gpu_arch.doctor.kernels import OVERLAP
from gpu_arch.doctor.packages import check_packages
from gpu_arch.doctor.protection import check_conda, check_mamba, check_pip, check_uv
from gpu_arch.doctor.python import Python, check_on_path, inspect
from gpu_arch.doctor.runtime import run_packages
from gpu_arch.report import cures
from gpu_arch.report.commands import render
from gpu_arch.report.words import some_of

UNFINISHED = "repair.unfinished"
_ON_PATH = "python.on-path"
_NEED_AN_INTERPRETER = (_ON_PATH, torch.INSTALLED, torch.BUILD, OVERLAP, torch.RUNTIME)


class Trials(NamedTuple):
    """What is run, beyond reading the files. `timeout` limits each import and use of the GPU."""

    imports: bool = False
    uses_gpu: bool = False
    timeout: float = 0


def examine(
    context: Context, pythons: Sequence[str], trials: Trials, again: Sequence[str], fix: bool
) -> list[Report]:
    """Return the machine's report, followed by one for each interpreter.

    `again` is the command that repeats this examination, less its interpreters. `fix` says that
    the repairs will be run.
    """
    paths = list(dict.fromkeys(map(locate, pythons)))
    accepted = context.settings.accepted
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    machine = check_driver(context.detection, cards_on_bus(), visible)
    driver_problem = first_problem(machine)
    machine.append(check_library(context.detection, context.settings.timeout))
    machine = _accepting(in_order(machine), accepted)
    mamba = check_mamba(context)

    reports = []
    for_all = list(again)
    for path in paths:
        python, findings = inspect(path, context.settings.timeout)
        findings += _check_unfinished(path, python)
        if python:
            environment = Environment(python, context, reads_index=fix)
            imports = None
            if trials.imports and python.is_present:
                imports = Imports(environment, trials.timeout, of_dependents=trials.uses_gpu)
            project = _uv_project_of(python)
            is_for_shell = len(paths) == 1 and not project
            findings += _check_interpreter(context, python, is_for_shell)
            findings += check_packages(environment, driver_problem, imports)
            if imports:
                findings += imports.findings([*machine, *findings])
            timeout = trials.timeout if trials.uses_gpu else None
            findings += run_packages(environment, timeout, [*machine, *findings])
            findings.append(mamba)
            if project:
                findings = [_for_project(finding, project, context) for finding in findings]
        else:
            cause, summary = first_problem(findings), "the interpreter cannot be inspected"
            for name in _NEED_AN_INTERPRETER:
                findings.append(Finding(name, Grade.NOT_TESTED, summary, cause=cause))
        findings = _accepting(in_order(findings), accepted)
        completed = _complete(in_order(findings), machine, [*again, "--python", path])
        reports.append(Report(path, str(python or "Python"), completed))
        for_all += ["--python", path]
    return [Report(None, str(context.machine), _complete(machine, (), for_all)), *reports]


def _check_interpreter(context: Context, python: Python, is_for_shell: bool) -> list[Finding]:
    if not python.is_present:
        return [Finding(_ON_PATH, Grade.NOT_APPLICABLE, "the environment has no Python")]
    if is_for_shell:
        on_path = check_on_path(python, context.settings.timeout)
    else:
        on_path = Finding(_ON_PATH, Grade.NOT_APPLICABLE, "it need not be the shell's")
    findings = [on_path, check_pip(python.executable), check_conda(), check_uv()]
    if context.machine.gpus:
        return findings
    # With no GPU there is nothing to be protected from, so it is not worth a note.
    return [replace(finding, note=False) for finding in findings]


def _uv_project_of(python: Python) -> str | None:
    """Return the folder of the locked project that `uv sync` keeps this environment to."""
    name = os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv"
    for folder in (os.path.dirname(python.prefix), *workspace.folders_above(os.curdir)):
        is_locked = os.path.isfile(os.path.join(folder, "uv.lock"))
        if is_locked and is_in(python.executable, os.path.join(folder, name)):
            return folder
    return None


def _for_project(finding: Finding, project: str, context: Context) -> Finding:
    """Replace a repair that the next `uv sync` would undo by a change of the project."""
    change = finding.action.change
    if not change or change.is_conda or change.is_preload:
        return finding
    if change.restored and not change.removed:
        return finding
    if change.searched:
        return replace(finding, action=Cure(change.searched.otherwise))
    if change.restored:
        advice = cures.DROP.format(some_of([pin.name for pin in change.removed]))
        sync = ["uv", "sync", "--directory", project]
        for pin in change.restored:
            sync += ["--reinstall-package", pin.name]
        return replace(finding, action=Cure(advice, command=tuple(sync)))
    if change.asked:
        command = ("uv", "--directory", project, "add", *change.asked)
    else:
        command = ("fix", os.path.join(project, "pyproject.toml"), "--write", "--sync")
    options = list(context.machine_options)
    if change.index_urls:
        options += ["--torch-index", str(context.settings.publisher_index)]
    return replace(finding, action=Cure(cures.BY_PROJECT, command=("gpu-arch", *command, *options)))


def _accepting(findings: Sequence[Finding], accepted: Sequence[str]) -> list[Finding]:
    """Turn each problem that the user accepts into a note, and its effects too."""
    ids = set(accepted) - {UNFINISHED}
    result = []
    for finding in findings:
        if finding.is_problem and (finding.id in ids or finding.cause in ids):
            ids.add(finding.id)
            summary = f"accepted: {finding.summary}"
            finding = replace(
                finding,
                status=Grade.PASS,
                summary=summary,
                action=Cure(),
                note=True,
                is_accepted=True,
            )
        result.append(finding)
    return result


def _complete(
    findings: Sequence[Finding], others: Sequence[Finding], again: Sequence[str]
) -> tuple[Finding, ...]:
    """Give each finding its verifying command, and the action of its cause if it has none."""
    actions = {finding.id: finding.action for finding in others}
    done = []
    for finding in findings:
        action = finding.action
        if action.change or finding.id == UNFINISHED:
            action = replace(action, command=(*again, "--fix"))
        if action.alternative:
            # An alternative is always on a publisher's index.
            command = (*again, "--torch-index", AUTO, "--fix")
            action = replace(action, alternative=replace(action.alternative, command=command))
        if not str(action):
            action = actions.get(finding.cause or "", action)
        actions[finding.id] = action

        verify = list(again)
        if finding.id.endswith(".runtime") and "--runtime" not in again:
            verify = [word for word in again if word != "--no-import"] + ["--runtime"]
        done.append(replace(finding, action=action, verify=render(verify)))
    return tuple(done)


def journals_left(path: str, python: Python | None) -> list[Journal]:
    """Return the journals of killed repairs. `python` is None if it no longer starts."""
    if python:
        parents = [python.prefix, python.site, python.user_site]
    else:
        parents = [os.path.dirname(path), os.path.dirname(os.path.dirname(path))]
    journals = [Journal(parent) for parent in parents if parent]
    return [journal for journal in journals if os.path.isdir(journal.folder)]


def _check_unfinished(path: str, python: Python | None) -> list[Finding]:
    journals = journals_left(path, python)
    if not journals:
        return []
    evidence = tuple(journal.folder for journal in journals)
    if any(journal.is_half_done for journal in journals):
        summary = "a repair is half done, so packages may be missing or mixed"
        action = Cure("Undo it, and repair again:")
        return [Finding(UNFINISHED, Grade.FAIL, summary, evidence, action)]
    summary = "a repair has not ended, and its work folder is still there"
    action = Cure("Unless it is still running, delete the folder and repair again:")
    return [Finding(UNFINISHED, Grade.WARN, summary, evidence, action)]
