"""Runs the doctor's checks, and links each finding to its cause."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_arch import detect
from gpu_arch.context import Context
from gpu_arch.doctor import torch
from gpu_arch.doctor.driver import cards_on_bus, check_driver, check_library
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Action, Finding, Report, Status, in_order
from gpu_arch.doctor.kernels import KernelCheck, finding_id
from gpu_arch.doctor.overlap import OVERLAP, check_overlaps, find_overlaps
from gpu_arch.doctor.protection import check_protection
from gpu_arch.doctor.python import Python, check_on_path, inspect
from gpu_arch.doctor.repair import Repair
from gpu_arch.doctor.runtime import OTHER_MODULES, check_loading, check_runtime
from gpu_arch.doctor.together import check_together
from gpu_arch.doctor.unfinished import UNFINISHED, check_unfinished
from gpu_arch.evidence import contents_of
from gpu_arch.pythons import locate
from gpu_arch.settings import AUTO
from gpu_arch.terminal import command_line

_NEED_AN_INTERPRETER = ("python.on-path", torch.INSTALLED, torch.BUILD, OVERLAP, torch.RUNTIME)
_LIBRARIES_LOADED = 3


def examine(
    context: Context, pythons: Sequence[str], runtime: float | None, again: Sequence[str]
) -> list[Report]:
    """The machine's report, then one for each interpreter.

    `runtime` is the time limit for each use of the GPU, or None for no use. `again` is the command
    that repeats this examination, less its interpreters.
    """
    paths = list(dict.fromkeys(map(locate, pythons)))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    driver = check_driver(context.detection, cards_on_bus(), visible)
    machine = in_order([*driver, check_library(context.detection, context.settings.timeout)])
    reports = []
    for path in paths:
        python, findings = inspect(path, context.settings.timeout)
        findings += check_unfinished(path, python)
        if python:
            environment = Environment(python, context.rules)
            findings.append(_on_path(context, python, alone=len(paths) == 1))
            findings.append(check_protection(python, bool(context.machine.gpus)))
            findings += _check_packages(context, environment)
            findings += _run(context, environment, runtime, [*machine, *findings])
        else:
            cause = next(finding.id for finding in findings if finding.is_problem)
            summary = "the interpreter cannot be inspected"
            for name in _NEED_AN_INTERPRETER:
                findings.append(Finding(name, Status.NOT_TESTED, summary, cause=cause))
        verified = _complete(in_order(findings), machine, [*again, "--python", path])
        reports.append(Report(path, str(python or "Python"), verified))
    every = [word for path in paths for word in ("--python", path)]
    return [Report(None, str(context.machine), _complete(machine, (), [*again, *every])), *reports]


def _on_path(context: Context, python: Python, alone: bool) -> Finding:
    if alone:
        return check_on_path(python, context.settings.timeout)
    return Finding("python.on-path", Status.NOT_APPLICABLE, "several were inspected")


def _check_packages(context: Context, environment: Environment) -> list[Finding]:
    repair = Repair(context, environment)
    framework = torch.check(environment, context.machine, repair)
    problem = next((finding.id for finding in framework if finding.status is Status.FAIL), None)
    check = KernelCheck(context, environment, repair)
    overlaps = find_overlaps(environment, check.has_cuda)
    kernels = check.findings(overlaps, problem)
    kernels += torch.unrecorded_code(environment, [*framework, *kernels])

    overlap = check_overlaps(overlaps, repair)
    unfit = [one for one in kernels if one.id in torch.KERNELS and one.status is Status.FAIL]
    cause = next((finding.id for finding in unfit if not finding.cause), None)
    if cause and overlaps and all(one.keeper in environment.framework_brings for one in overlaps):
        overlap = replace(overlap, cause=cause, action=Action())  # its replacement removes both
    if not context.machine.gpus:
        no_gpu = _no_gpu(context)
        for number, finding in enumerate(kernels):
            if finding.status is Status.NOT_TESTED:
                kernels[number] = replace(finding, cause=no_gpu)

    together = check_together(context, environment, repair)
    return _joined_by_repair([*framework, overlap, *kernels, *together])


def _joined_by_repair(findings: Sequence[Finding]) -> list[Finding]:
    """Problems that one command mends are reported once, under the first of the worst."""
    first: dict[object, str] = {}
    own = (torch.INSTALLED, torch.BUILD, *torch.KERNELS)
    ranked = sorted(findings, key=lambda one: (one.status is not Status.FAIL, one.id not in own))
    for finding in ranked:
        if finding.action.change and not finding.cause:
            first.setdefault(finding.action.change, finding.id)
    joined = []
    for finding in findings:
        cause = first.get(finding.action.change, finding.id)
        is_effect = cause != finding.id and not finding.cause
        joined.append(replace(finding, cause=cause, action=Action()) if is_effect else finding)
    return joined


def _no_gpu(context: Context) -> str | None:
    findings = check_driver(context.detection, [], None)
    return next((finding.id for finding in findings if finding.is_problem), None)


def _run(
    context: Context, environment: Environment, timeout: float | None, earlier: Sequence[Finding]
) -> list[Finding]:
    by_id = {finding.id: finding for finding in earlier}
    has_gpu = bool(context.machine.gpus)
    if by_id[torch.INSTALLED].status is not Status.PASS:
        findings = [torch.without_torch(torch.RUNTIME, by_id[torch.INSTALLED])]
    elif timeout is None:
        action = Action("Add --runtime to import it and run an operation on each GPU.")
        findings = [Finding(torch.RUNTIME, Status.NOT_TESTED, "it was not run", action=action)]
    else:
        is_judged = by_id[torch.BUILD].status is not Status.NOT_APPLICABLE
        finding = check_runtime(environment.python, torch.TORCH, timeout, is_judged and has_gpu)
        findings = [_with_cause(finding, (torch.BUILD, *torch.KERNELS), earlier)]
    if timeout is not None:
        findings += _run_others(context, environment, timeout, earlier)
    return findings


def _run_others(
    context: Context, environment: Environment, timeout: float, earlier: Sequence[Finding]
) -> Iterator[Finding]:
    has_gpu = bool(context.machine.gpus)
    projects: dict[str, list[str]] = {}
    for package in environment.packages:
        rule = environment.rule_of(package)
        if rule and rule.name in OTHER_MODULES:
            projects.setdefault(rule.name, []).append(finding_id(package))
    for module, own in projects.items():
        yield _with_cause(check_runtime(environment.python, module, timeout, has_gpu), own, earlier)

    # Only the machine's own GPUs can be asked, and what a note excuses need not load.
    if context.detection.status is not detect.Status.FOUND:
        return
    by_id = {finding.id: finding for finding in earlier}
    for package in environment.packages:
        rule = environment.rule_of(package)
        judged = by_id.get(finding_id(package))
        is_run = rule and (rule.name in projects or rule is environment.framework_rule)
        if is_run or not judged or judged.status is Status.NOT_TESTED:
            continue
        if judged.note and judged.evidence[1:]:
            continue
        libraries = sorted(contents_of(package.files, context).libraries, key=lambda one: -one.size)
        paths = [package.path(library.name) for library in libraries[:_LIBRARIES_LOADED]]
        if paths:
            yield _with_cause(check_loading(package.name, paths, timeout), [judged.id], earlier)


def _with_cause(finding: Finding, own: Sequence[str], earlier: Sequence[Finding]) -> Finding:
    """`own` holds the ids of the earlier findings about the same package."""
    if finding.status is not Status.FAIL:
        return finding
    explaining = {
        "result: no-cuda": ("driver.", "gpu.", *own),
        "result: no-kernel-image": tuple(own),
        "result: error": ("gpu.", *own),
    }.get(finding.evidence[0], (OVERLAP,))
    for other in earlier:
        if other.status is Status.FAIL and other.id.startswith(explaining):
            return replace(finding, cause=other.id, action=Action())
    return finding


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
        needs_runtime = finding.id.endswith(".runtime") and "--runtime" not in again
        verify = command_line([*again, *(["--runtime"] if needs_runtime else [])])
        done.append(replace(finding, action=actions[finding.id], verify=verify))
    return tuple(done)


def _with_fix_command(action: Action, again: Sequence[str]) -> Action:
    """It is also the command to run where the installer has none that is safe."""
    fix_command = (*again, "--fix")
    commands = action.commands or ((*fix_command, "--yes"),)
    return replace(action, commands=commands, fix_command=fix_command)
