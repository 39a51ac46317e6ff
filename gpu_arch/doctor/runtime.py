"""Runs the checks of `doctor --runtime`, each in a process of its own."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from gpu_arch import detect
from gpu_arch.base.processes import ProcessResult, run
from gpu_arch.context import Context
from gpu_arch.doctor import torch
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Action, Finding, Status, first_failure
from gpu_arch.doctor.flavour import TORCH
from gpu_arch.doctor.kernels import finding_id
from gpu_arch.doctor.overlap import OVERLAP
from gpu_arch.doctor.python import Python, script_path
from gpu_arch.doctor.wheel_transaction import recorded_files
from gpu_arch.evidence import contents_of
from gpu_arch.evidence.installed import Installed, installed_packages
from gpu_arch.judge.disk import cuda_contents

#: Beside the framework, the projects that `scripts/exercise.py` can run. Each names its module.
OTHER_MODULES = ("jax", "tensorflow", "cupy", "onnxruntime")
_LIBRARIES_LOADED = 3


_EXERCISE = script_path("exercise.py")
_NO_KERNEL = ("no kernel image", "NO_BINARY_FOR_GPU")
_NO_DRIVER = re.compile(r"libcuda\.so|nvcuda\.dll|libnvidia-ml|no NVIDIA driver|active drivers")


def check_runtime(python: Python, module: str, timeout: float, has_gpu: bool) -> Finding:
    """Import a framework, and run an operation with it."""
    # A kernel's error would otherwise surface at a later call, perhaps on another GPU.
    variables = {**os.environ, "CUDA_LAUNCH_BLOCKING": "1"}
    # Some frameworks take nearly all of a GPU's memory, which others may be using.
    variables.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    variables.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    child = run([python.executable, "-B", _EXERCISE, module], timeout, variables)
    return _finding(module, "ran an operation", child, timeout, has_gpu)


def check_import(python: Python, timeout: float, name: str, module: str) -> Finding:
    child = run([python.executable, "-B", _EXERCISE, module, "--import-only"], timeout)
    finding_id = f"{name}.import"
    if any(message.get("end") == "imported" for message in child.messages):
        return Finding(finding_id, Status.PASS, f"{name} imports", ("result: success",))
    failure = replace(_finding(name, "imports", child, timeout, has_gpu=False), id=finding_id)
    if _NO_DRIVER.search(" ".join(failure.evidence)):
        # The driver has its own findings, and is rightly absent on a login node.
        summary = f"{name} cannot be imported without NVIDIA's driver"
        return Finding(finding_id, Status.NOT_TESTED, summary, failure.evidence)
    return failure


def check_loading(name: str, libraries: Sequence[str], timeout: float) -> Finding:
    """Have the driver load some of a package's own code."""
    child = run([sys.executable, "-B", "-I", "-S", script_path("load.py"), *libraries], timeout)
    return _finding(name, "has code that the driver loaded", child, timeout, has_gpu=True)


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
        return Finding(finding_id, Status.FAIL, summary, evidence, Action(advice))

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
        return Finding(finding_id, Status.NOT_APPLICABLE, summary, ("result: no-cuda", error))
    if end["end"] == "no-cuda":
        advice = f"Check that `nvidia-smi` works in this shell, and that {name} is a CUDA build."
        return failure("no-cuda", f"{name} imports, but cannot use CUDA", advice, error)
    if any(gpus.values()):
        advice = "Check with `nvidia-smi` that the GPU is healthy and has free memory."
        return failure("error", f"an operation of {name} on a GPU failed", advice)
    summary = f"{name} {success} on {len(gpus)} GPU{'s' if len(gpus) > 1 else ''}"
    return Finding(finding_id, Status.PASS, summary, ("result: success", *each))


def _first_line(error: str) -> str:
    return error.strip().partition("\n")[0][:300]


#: Each imports torch, and holds some hundred megabytes.
_AT_ONCE = min(4, os.cpu_count() or 1)
_TOP_MODULE = re.compile(r"([A-Za-z]\w*)(?:/__init__\.py|\.py|\.[\w-]+\.(?:so|pyd))")
#: Wheels ship these by accident, and importing one may run a program.
_NOT_A_LIBRARY = re.compile(r"tests?|examples?|benchmarks?|docs?|scripts?|tools|setup|build")


def check_imports(
    context: Context, environment: Environment, timeout: float, imported: Collection[str]
) -> Iterator[Finding]:
    """`imported` are the modules that other checks have run."""
    modules = {}
    # With no prefix given, conda's Python packages are listed too, under their wheels' names.
    for package in installed_packages(environment.python.folders):
        if _is_concerned(package, context, environment):
            module = _main_module(package)
            if module and module not in imported:
                modules[package.name] = module
    check = partial(check_import, environment.python, timeout)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        yield from pool.map(check, modules.keys(), modules.values())


def _is_concerned(package: Installed, context: Context, environment: Environment) -> bool:
    if environment.is_support_library(package):
        return False
    rule = environment.framework_rule
    if rule and environment.requirement(package, rule.pypi[0]):
        return True
    return bool(environment.rule_of(package) or cuda_contents(package, context))


def _main_module(package: Installed) -> str | None:
    """The one that is named like the package; failing that, the one with the most files."""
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


def run_packages(
    context: Context, environment: Environment, timeout: float | None, earlier: Sequence[Finding]
) -> list[Finding]:
    """Return the runtime findings. With no `timeout`, nothing is run."""
    by_id = {finding.id: finding for finding in earlier}
    of_torch = _run_torch(context, environment, timeout, by_id)
    if timeout is None:
        return [of_torch]
    findings = [of_torch, *_run_frameworks(context, environment, timeout, earlier)]
    # Only the machine's own GPUs can be asked.
    if context.detection.status is detect.Status.FOUND:
        findings += _load_kernels(context, environment, timeout, by_id)

    imported = (TORCH, *OTHER_MODULES)
    is_torch_broken = "result: import-failed" in of_torch.evidence
    on_torch = {package.name for package in environment.needing(TORCH)}
    for finding in check_imports(context, environment, timeout, imported):
        name = finding.id.removesuffix(".import")
        cause = _loading_failure([name], earlier)
        if not cause and name in on_torch:
            cause = torch.RUNTIME if is_torch_broken else first_failure([by_id[torch.INSTALLED]])
        if cause and finding.status is Status.FAIL:
            finding = finding.caused_by(cause)
        findings.append(finding)
    return findings


def _run_torch(
    context: Context, environment: Environment, timeout: float | None, by_id: dict[str, Finding]
) -> Finding:
    if by_id[torch.INSTALLED].status is not Status.PASS:
        return torch.without_torch(torch.RUNTIME, by_id[torch.INSTALLED])
    if timeout is None:
        action = Action("Add --runtime to import it and run an operation on each GPU.")
        return Finding(torch.RUNTIME, Status.NOT_TESTED, "it was not run", action=action)
    is_for_nvidia = by_id[torch.BUILD].status is not Status.NOT_APPLICABLE
    has_gpu = is_for_nvidia and bool(context.machine.gpus)
    finding = check_runtime(environment.python, TORCH, timeout, has_gpu)
    return _with_cause(finding, (torch.BUILD, *torch.KERNELS), list(by_id.values()))


def _run_frameworks(
    context: Context, environment: Environment, timeout: float, earlier: Sequence[Finding]
) -> Iterator[Finding]:
    ids_by_module: dict[str, list[str]] = {}
    for package in environment.packages:
        rule = environment.rule_of(package)
        if rule and rule.name in OTHER_MODULES and environment.python.is_present:
            ids_by_module.setdefault(rule.name, []).append(finding_id(package))
    for module, ids in ids_by_module.items():
        finding = check_runtime(environment.python, module, timeout, bool(context.machine.gpus))
        yield _with_cause(finding, ids, earlier)


def _load_kernels(
    context: Context, environment: Environment, timeout: float, by_id: dict[str, Finding]
) -> Iterator[Finding]:
    for package in environment.packages:
        rule = environment.rule_of(package)
        if rule and (rule.name in OTHER_MODULES or rule is environment.framework_rule):
            continue  # it has run an operation
        judged = by_id.get(finding_id(package))
        if not judged or judged.status is Status.NOT_TESTED or judged.is_excused:
            continue
        libraries = contents_of(package.files, context).libraries
        largest = sorted(libraries, key=lambda library: -library.size)[:_LIBRARIES_LOADED]
        if largest:
            paths = [package.path(library.name) for library in largest]
            finding = check_loading(package.name, paths, timeout)
            yield _with_cause(finding, [judged.id], list(by_id.values()))


def _with_cause(finding: Finding, ids: Sequence[str], earlier: Sequence[Finding]) -> Finding:
    """Link a failure to its cause. `ids` name the earlier findings about the same package."""
    if finding.status is not Status.FAIL:
        return finding
    explaining = {
        "result: no-cuda": ("driver.", "gpu.", *ids),
        "result: no-kernel-image": tuple(ids),
        "result: error": ("gpu.", *ids),
    }.get(finding.evidence[0], (OVERLAP,))
    cause = first_failure(other for other in earlier if other.id.startswith(explaining))
    cause = cause or _loading_failure([name.rpartition(".")[2] for name in ids], earlier)
    return finding.caused_by(cause) if cause else finding


def _loading_failure(names: Sequence[str], earlier: Sequence[Finding]) -> str | None:
    """Return the id of a failure that stops a named package from loading, if any."""
    endings = tuple(f".{name}" for name in names)
    about_them = [finding for finding in earlier if finding.id.endswith(endings)]
    return first_failure(one for one in about_them if not one.id.startswith(("kernels.", "torch.")))
