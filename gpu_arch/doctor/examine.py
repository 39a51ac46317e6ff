"""Runs the doctor's checks on the machine and on each environment."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from gpu_arch.base.pythons import locate
from gpu_arch.base.settings import AUTO
from gpu_arch.base.terminal import command_line
from gpu_arch.context import Context
from gpu_arch.doctor import torch
from gpu_arch.doctor.driver import cards_on_bus, check_driver, check_library
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Action, Finding, Report, Status, in_order
from gpu_arch.doctor.overlap import OVERLAP
from gpu_arch.doctor.packages import check_packages
from gpu_arch.doctor.protection import check_conda, check_pip, check_uv
from gpu_arch.doctor.python import Python, check_on_path, inspect
from gpu_arch.doctor.runtime import run_packages
from gpu_arch.doctor.unfinished import UNFINISHED, check_unfinished

_ON_PATH = "python.on-path"
_NEED_AN_INTERPRETER = (_ON_PATH, torch.INSTALLED, torch.BUILD, OVERLAP, torch.RUNTIME)


def examine(
    context: Context, pythons: Sequence[str], runtime: float | None, again: Sequence[str]
) -> list[Report]:
    """The machine's report, then one for each interpreter.

    `runtime` is the time limit for each use of the GPU, or None for no use. `again` is the command
    that repeats this examination, less its interpreters.
    """
    paths = list(dict.fromkeys(map(locate, pythons)))
    accepted = context.settings.accepted
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    machine = check_driver(context.detection, cards_on_bus(), visible)
    machine.append(check_library(context.detection, context.settings.timeout))
    machine = _accepting(in_order(machine), accepted)

    reports = []
    for_all = list(again)
    for path in paths:
        python, findings = inspect(path, context.settings.timeout)
        findings += check_unfinished(path, python)
        if python:
            findings += _check_interpreter(context, python, is_alone=len(paths) == 1)
            environment = Environment(python, context.rules)
            findings += check_packages(context, environment)
            findings += run_packages(context, environment, runtime, [*machine, *findings])
        else:
            findings += _not_tested_because_of(findings)
        findings = _accepting(in_order(findings), accepted)
        completed = _complete(in_order(findings), machine, [*again, "--python", path])
        reports.append(Report(path, str(python or "Python"), completed))
        for_all += ["--python", path]
    return [Report(None, str(context.machine), _complete(machine, (), for_all)), *reports]


def _check_interpreter(context: Context, python: Python, is_alone: bool) -> list[Finding]:
    if not python.is_present:
        return [Finding(_ON_PATH, Status.NOT_APPLICABLE, "the environment has no Python")]
    if is_alone:
        on_path = check_on_path(python, context.settings.timeout)
    else:
        on_path = Finding(_ON_PATH, Status.NOT_APPLICABLE, "several were inspected")
    # With no GPU there is nothing to be protected from, so it is not worth a note.
    note = bool(context.machine.gpus)
    return [on_path, check_pip(python.executable, note), check_conda(note), check_uv(note)]


def _not_tested_because_of(findings: Sequence[Finding]) -> list[Finding]:
    cause = next(finding.id for finding in findings if finding.is_problem)
    summary = "the interpreter cannot be inspected"
    return [Finding(name, Status.NOT_TESTED, summary, cause=cause) for name in _NEED_AN_INTERPRETER]


def _accepting(findings: Sequence[Finding], accepted: Sequence[str]) -> list[Finding]:
    """A problem that the user accepts is only a note, and so is all that follows from it."""
    ids = set(accepted) - {UNFINISHED}
    result = []
    for finding in findings:
        if finding.is_problem and (finding.id in ids or finding.cause in ids):
            ids.add(finding.id)
            summary = f"accepted: {finding.summary}"
            finding = replace(
                finding,
                status=Status.PASS,
                summary=summary,
                action=Action(),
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
            action = _with_fix_command(action, again)
        if action.alternative:
            # An alternative is always on a publisher's index.
            alternative = _with_fix_command(action.alternative, [*again, "--torch-index", AUTO])
            action = replace(action, alternative=alternative)
        if not str(action):
            action = actions.get(finding.cause or "", action)
        actions[finding.id] = action

        verify = list(again)
        if finding.id.endswith(".runtime") and "--runtime" not in again:
            verify.append("--runtime")
        done.append(replace(finding, action=action, verify=command_line(verify)))
    return tuple(done)


def _with_fix_command(action: Action, again: Sequence[str]) -> Action:
    """It is also the command to run where the installer has none that is safe."""
    fix_command = (*again, "--fix")
    commands = action.commands or ((*fix_command, "--yes"),)
    return replace(action, commands=commands, fix_command=fix_command)
