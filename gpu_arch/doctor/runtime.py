"""Runs the checks of `doctor --runtime`, each in a process of its own."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from gpu_arch import detect
from gpu_arch.base.processes import ProcessResult, run
from gpu_arch.doctor import torch
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Cure, Finding, Grade, first_failure
from gpu_arch.doctor.kernels import OVERLAP, finding_id
from gpu_arch.doctor.python import Python, script_path
from gpu_arch.doctor.torch import TORCH
from gpu_arch.doctor.wheel_transaction import recorded_files
from gpu_arch.evidence import contents_of
from gpu_arch.evidence.installed import Installed, installed_packages
from gpu_arch.judge.disk import cuda_contents

#: The modules other than torch with which `scripts/exercise.py` can run an operation.
OTHER_MODULES = ("jax", "tensorflow", "cupy", "onnxruntime")
_LIBRARIES_LOADED = 3
#: Each import loads torch, which takes hundreds of megabytes, so few run at once.
_AT_ONCE = min(4, os.cpu_count() or 1)
_TOP_MODULE = re.compile(r"([A-Za-z]\w*)(?:/__init__\.py|\.py|\.[\w-]+\.(?:so|pyd))")
#: Wheels ship these by accident, and importing one may run a program.
_NOT_A_LIBRARY = re.compile(r"tests?|examples?|benchmarks?|docs?|scripts?|tools|setup|build")
_EXERCISE = script_path("exercise.py")
_NO_KERNEL = ("no kernel image", "NO_BINARY_FOR_GPU")
_NO_DRIVER = re.compile(r"libcuda\.so|nvcuda\.dll|libnvidia-ml|no NVIDIA driver|active drivers")


def run_packages(
    environment: Environment, timeout: float | None, earlier: Sequence[Finding]
) -> list[Finding]:
    """Return the runtime findings. With no `timeout`, nothing is run."""
    by_id = {finding.id: finding for finding in earlier}
    if by_id[torch.INSTALLED].status is not Grade.PASS:
        of_torch = torch.without_torch(torch.RUNTIME, by_id[torch.INSTALLED])
    elif timeout is None:
        action = Cure("Add --runtime to import it and run an operation on each GPU.")
        of_torch = Finding(torch.RUNTIME, Grade.NOT_TESTED, "it was not run", action=action)
    else:
        is_for_nvidia = by_id[torch.BUILD].status is not Grade.NOT_APPLICABLE
        has_gpu = is_for_nvidia and bool(environment.context.machine.gpus)
        of_torch = _run_operation(environment.python, TORCH, timeout, has_gpu)
        of_torch = _with_cause(of_torch, (torch.BUILD, *torch.KERNELS), earlier)
    if timeout is None:
        return [of_torch]

    findings = [of_torch, *_run_frameworks(environment, timeout, earlier)]
    # GPUs that were named with --gpu are not here to load anything.
    if environment.context.detection.status is detect.Status.FOUND:
        findings += _load_kernels(environment, timeout, earlier)

    is_torch_broken = of_torch.result == "import-failed"
    on_torch = {package.name for package in environment.needing(TORCH)}
    for finding in _import_packages(environment, timeout):
        name = finding.id.removesuffix(".import")
        cause = _loading_failure([name], earlier)
        if not cause and name in on_torch:
            cause = torch.RUNTIME if is_torch_broken else first_failure([by_id[torch.INSTALLED]])
        if cause and finding.status is Grade.FAIL:
            finding = finding.caused_by(cause)
        findings.append(finding)
    return findings


def _run_frameworks(
    environment: Environment, timeout: float, earlier: Sequence[Finding]
) -> Iterator[Finding]:
    ids_by_module: dict[str, list[str]] = {}
    for package in environment.packages:
        rule = environment.rule_of(package)
        if rule and rule.name in OTHER_MODULES and environment.python.is_present:
            ids_by_module.setdefault(rule.name, []).append(finding_id(package))
    has_gpu = bool(environment.context.machine.gpus)
    for module, ids in ids_by_module.items():
        finding = _run_operation(environment.python, module, timeout, has_gpu)
        yield _with_cause(finding, ids, earlier)


def _load_kernels(
    environment: Environment, timeout: float, earlier: Sequence[Finding]
) -> Iterator[Finding]:
    """Have the driver load some code of each CUDA package that has run no operation."""
    by_id = {finding.id: finding for finding in earlier}
    for package in environment.packages:
        rule = environment.rule_of(package)
        if rule and (rule.name in OTHER_MODULES or rule is environment.framework_rule):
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


def _import_packages(environment: Environment, timeout: float) -> Iterator[Finding]:
    """Import each package that has a rule, holds CUDA code or requires the framework."""
    modules = {}
    framework = environment.framework_rule
    # With no prefix given, conda's Python packages are listed too, under their wheels' names.
    for package in installed_packages(environment.python.folders):
        if environment.is_support_library(package):
            continue
        is_built_on_it = framework and environment.requirement(package, framework.pypi[0])
        is_known = is_built_on_it or environment.rule_of(package)
        if is_known or cuda_contents(package, environment.context):
            module = _main_module(package)
            if module and module not in (TORCH, *OTHER_MODULES):
                modules[package.name] = module
    check = partial(_check_import, environment.python, timeout)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        yield from pool.map(check, modules.keys(), modules.values())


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


def _check_import(python: Python, timeout: float, name: str, module: str) -> Finding:
    child = run([python.executable, "-B", _EXERCISE, module, "--import-only"], timeout)
    finding_id = f"{name}.import"
    if any(message.get("end") == "imported" for message in child.messages):
        return Finding(finding_id, Grade.PASS, f"{name} imports", ("result: success",))
    failure = replace(_finding(name, "imports", child, timeout, has_gpu=False), id=finding_id)
    if _NO_DRIVER.search(" ".join(failure.evidence)):
        # The driver has its own findings, and is rightly absent on a login node.
        summary = f"{name} cannot be imported without NVIDIA's driver"
        return Finding(finding_id, Grade.NOT_TESTED, summary, failure.evidence)
    return failure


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
    if end["end"] == "import-failed":
        advice = f"Install what the error names, or install {name} again."
        return failure("import-failed", f"{name} cannot be imported", advice, error)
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


def _main_module(package: Installed) -> str | None:
    """Return the module named like the package, or else the one with the most files."""
    named_alike = package.name.replace("-", "_")
    files = recorded_files(package)
    sizes = {}
    for name in files:
        match = _TOP_MODULE.fullmatch(name)
        if not match or _NOT_A_LIBRARY.fullmatch(match[1]):
            continue
        if match[1].lower() == named_alike:
            return match[1]
        sizes[match[1]] = sum(other.startswith(f"{match[1]}/") for other in files)
    return max(sizes, key=sizes.__getitem__, default=None)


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
