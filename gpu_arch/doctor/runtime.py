"""The one check that runs the environment's code: torch, in a process of its own."""

from __future__ import annotations

import os

from gpu_arch.doctor.child import run_script
from gpu_arch.doctor.findings import Action, Finding, Status
from gpu_arch.doctor.python import Python

RUNTIME = "torch.runtime"
_NO_KERNEL = "no kernel image"


def check_runtime(python: Python, timeout: float, has_gpu: bool) -> Finding:
    """The first item of the evidence is `result: ` and a word that programs can rely on."""
    # A kernel's error would otherwise surface at a later call, perhaps on another GPU.
    variables = {**os.environ, "CUDA_LAUNCH_BLOCKING": "1"}
    ended = run_script(python.executable, [], "exercise.py", variables, timeout)
    steps = [message["step"] for message in ended.messages if "step" in message]
    step = steps[-1] if steps else "starting"
    end = next((message for message in ended.messages if "end" in message), None)
    gpus = {m["gpu"]: _first_line(m["error"]) for m in ended.messages if "gpu" in m}
    each = [f"GPU {index}: {error or 'ok'}" for index, error in gpus.items()]

    def failure(result: str, summary: str, advice: str, *evidence: str) -> Finding:
        evidence = (f"result: {result}", *each, *evidence)
        return Finding(RUNTIME, Status.FAIL, summary, evidence, Action(advice))

    if any(_NO_KERNEL in error for error in gpus.values()):
        advice = "Install a torch that fits: `gpu-arch suggest torch` says which."
        return failure("no-kernel-image", "torch has no kernel image for a GPU", advice)
    if not end and ended.code is None:
        summary = f"torch was still {step} after {timeout:g} seconds"
        return failure("timeout", summary, "Allow more time with --runtime-timeout.")
    if not end:
        advice = "Check LD_LIBRARY_PATH for other CUDA libraries, or install torch again."
        summary = f"Python crashed while {step}"
        return failure("crashed", summary, advice, ended.how, *ended.last_errors)
    error = _first_line(end["error"])
    if end["end"] == "import-failed":
        advice = "Install what the error names, or install torch again."
        return failure("import-failed", "torch cannot be imported", advice, error)
    if end["end"] == "no-cuda" and not has_gpu:
        summary = "torch imports, and there is no GPU for it to use"
        return Finding(RUNTIME, Status.NOT_APPLICABLE, summary, ("result: no-cuda", error))
    if end["end"] == "no-cuda":
        advice = "Check that `nvidia-smi` works in this shell, and that torch is a CUDA build."
        return failure("no-cuda", "torch imports, but cannot use CUDA", advice, error)
    if any(gpus.values()):
        advice = "Check with `nvidia-smi` that the GPU is healthy and has free memory."
        return failure("error", "an operation on a GPU failed", advice)
    summary = f"torch ran an operation on {len(gpus)} GPU{'s' if len(gpus) > 1 else ''}"
    return Finding(RUNTIME, Status.PASS, summary, ("result: success", *each))


def _first_line(error: str) -> str:
    return error.strip().partition("\n")[0][:300]
