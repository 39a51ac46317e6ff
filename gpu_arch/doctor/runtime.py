"""Runs the checks of `doctor --runtime`, each in a process of its own."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_arch import detect
from gpu_arch.base.processes import ProcessResult, run
from gpu_arch.doctor import torch
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Cure, Finding, Grade, first_failure
from gpu_arch.doctor.imports import FRAMEWORKS
from gpu_arch.doctor.kernels import OVERLAP, finding_id
from gpu_arch.doctor.python import Python, script_path
from gpu_arch.doctor.torch import TORCH
from gpu_arch.evidence import contents_of
from gpu_arch.evidence.installed import Installed

_LIBRARIES_LOADED = 3
_EXERCISE = script_path("exercise.py")
_NO_KERNEL = ("no kernel image", "NO_BINARY_FOR_GPU")


def run_packages(
    environment: Environment, timeout: float | None, earlier: Sequence[Finding]
) -> list[Finding]:
    """Return the runtime findings. With no `timeout`, nothing is run."""
    by_id = {finding.id: finding for finding in earlier}
    if by_id[torch.INSTALLED].status is not Grade.PASS:
        of_torch = torch.without_torch(torch.RUNTIME, by_id[torch.INSTALLED])
    elif timeout is None:
        action = Cure("Add --runtime to run an operation on each GPU.")
        of_torch = Finding(torch.RUNTIME, Grade.NOT_TESTED, "it was not run", action=action)
    else:
        is_for_nvidia = by_id[torch.BUILD].status is not Grade.NOT_APPLICABLE
        has_gpu = is_for_nvidia and bool(environment.context.machine.gpus)
        of_torch = _not_imported(TORCH, [TORCH], earlier) or _with_cause(
            _run_operation(environment.python, TORCH, timeout, has_gpu),
            (torch.BUILD, *torch.KERNELS),
            earlier,
        )
    if timeout is None:
        return [of_torch]

    findings = [of_torch, *_run_frameworks(environment, timeout, earlier)]
    # GPUs that were named with --gpu are not here to load anything.
    if environment.context.detection.status is detect.Status.FOUND:
        findings += _load_kernels(environment, timeout, earlier)
    return findings


def _run_frameworks(
    environment: Environment, timeout: float, earlier: Sequence[Finding]
) -> Iterator[Finding]:
    by_module: dict[str, list[Installed]] = {}
    for package in environment.packages:
        rule = environment.rule_of(package)
        if rule and rule.name in FRAMEWORKS and rule.name != TORCH:
            by_module.setdefault(rule.name, []).append(package)
    has_gpu = bool(environment.context.machine.gpus)
    for module, packages in by_module.items() if environment.python.is_present else ():
        finding = _not_imported(module, [package.name for package in packages], earlier)
        if not finding:
            finding = _run_operation(environment.python, module, timeout, has_gpu)
            finding = _with_cause(finding, list(map(finding_id, packages)), earlier)
        yield finding


def _not_imported(module: str, names: Sequence[str], earlier: Sequence[Finding]) -> Finding | None:
    """Return the finding of a framework that cannot run, as its import did not pass."""
    ids = [f"{name}.import" for name in names]
    for finding in earlier:
        if finding.id in ids and finding.status is not Grade.PASS:
            return replace(finding.caused_by(finding.id), id=f"{module}.runtime")
    return None


def _load_kernels(
    environment: Environment, timeout: float, earlier: Sequence[Finding]
) -> Iterator[Finding]:
    """Have the driver load some code of each CUDA package that has run no operation."""
    by_id = {finding.id: finding for finding in earlier}
    for package in environment.packages:
        rule = environment.rule_of(package)
        if rule and rule.name in FRAMEWORKS:
            continue
        judged = by_id.get(finding_id(package))
        if not judged or judged.status is Grade.NOT_TESTED or judged.is_excused:
            continue
        libraries = contents_of(package.files, environment.context).libraries
        largest = sorted(libraries, key=lambda library: -library.size)[:_LIBRARIES_LOADED]
        if largest:
            paths = [package.path(library.name) for library in largest]
            child = run([sys.executable, "-B", "-I", "-S", script_path("load.py"), *paths], timeout)
            success = "has code that the driver loaded"
            finding = _finding(package.name, success, child, timeout, has_gpu=True)
            yield _with_cause(finding, [judged.id], earlier)


def _run_operation(python: Python, module: str, timeout: float, has_gpu: bool) -> Finding:
    """Import a framework, and run an operation with it."""
    # A kernel's error would otherwise surface at a later call, perhaps on another GPU.
    variables = {**os.environ, "CUDA_LAUNCH_BLOCKING": "1"}
    # Some frameworks take nearly all of a GPU's memory, which others may be using.
    variables.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    variables.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    child = run([python.executable, "-B", _EXERCISE, module], timeout, variables)
    finding = _finding(module, "ran an operation", child, timeout, has_gpu)
    return replace(finding, runs_operation=True)


def _finding(
    name: str, success: str, child: ProcessResult, timeout: float, has_gpu: bool
) -> Finding:
    """Turn a script's messages into a finding, whose first evidence is `result: WORD`."""
    finding_id = f"{name}.runtime"
    step = "starting"
    end = None
    gpus = {}
    for message in child.messages:
        step = message.get("step", step)
        if "end" in message:
            end = message
        if "gpu" in message:
            gpus[message["gpu"]] = _first_line(message["error"])
    each = [f"GPU {index}: {error or 'ok'}" for index, error in gpus.items()]

    def failure(result: str, summary: str, advice: str, *evidence: str) -> Finding:
        evidence = (f"result: {result}", *each, *evidence)
        return Finding(finding_id, Grade.FAIL, summary, evidence, Cure(advice), result=result)

    if any(words in error for words in _NO_KERNEL for error in gpus.values()):
        advice = f"Install a {name} that fits: `gpu-arch suggest {name}` says which."
        return failure("no-kernel-image", f"{name} has no kernel image for a GPU", advice)
    if not end and child.code is None:
        summary = f"{name} was still {step} after {timeout:g} seconds"
        return failure("timeout", summary, "Allow more time with --runtime-timeout.")
    if not end:
        advice = f"Check LD_LIBRARY_PATH for other CUDA libraries, or install {name} again."
        summary = f"Python crashed while {step}"
        return failure("crashed", summary, advice, *child.describe_failure())
    error = _first_line(end["error"])
    if end["end"] == "no-cuda" and not has_gpu:
        summary = f"{name} imports, and there is no GPU for it to use"
        return Finding(finding_id, Grade.NOT_APPLICABLE, summary, ("result: no-cuda", error))
    if end["end"] == "no-cuda":
        advice = f"Check that `nvidia-smi` works in this shell, and that {name} is a CUDA build."
        return failure("no-cuda", f"{name} imports, but cannot use CUDA", advice, error)
    if any(gpus.values()):
        advice = "Check with `nvidia-smi` that the GPU is healthy and has free memory."
        return failure("error", f"an operation of {name} on a GPU failed", advice)
    summary = f"{name} {success} on {len(gpus)} GPU{'s' if len(gpus) > 1 else ''}"
    return Finding(finding_id, Grade.PASS, summary, ("result: success", *each))


def _first_line(error: str) -> str:
    return error.strip().partition("\n")[0][:300]


def _with_cause(finding: Finding, ids: Sequence[str], earlier: Sequence[Finding]) -> Finding:
    """Link a failure to its cause. `ids` name the earlier findings about the same package."""
    if finding.status is not Grade.FAIL:
        return finding
    explaining = {
        "no-cuda": ("driver.", "gpu.", *ids),
        "no-kernel-image": tuple(ids),
        "error": ("gpu.", *ids),
    }.get(finding.result, (OVERLAP,))
    cause = first_failure(other for other in earlier if other.id.startswith(explaining))
    cause = cause or _loading_failure([name.rpartition(".")[2] for name in ids], earlier)
    return finding.caused_by(cause) if cause else finding


def _loading_failure(names: Sequence[str], earlier: Sequence[Finding]) -> str | None:
    """Return the id of a failure that stops a named package from loading, if any."""
    endings = tuple(f".{name}" for name in names)
    about_them = [finding for finding in earlier if finding.id.endswith(endings)]
    return first_failure(one for one in about_them if not one.id.startswith(("kernels.", "torch.")))
