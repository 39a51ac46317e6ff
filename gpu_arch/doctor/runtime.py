"""Runs the checks that use the GPU, each in a process of its own."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace

from gpu_arch.doctor.findings import Action, Finding, Status
from gpu_arch.doctor.python import Python, script_path
from gpu_arch.processes import ProcessResult, run

#: Beside the framework, the projects that `scripts/exercise.py` can run. Each names its module.
OTHER_MODULES = ("jax", "tensorflow", "cupy", "onnxruntime")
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
