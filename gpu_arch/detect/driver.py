"""Runs the child that asks the driver, under a time limit, and weighs its answers."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from enum import Enum
from importlib.util import find_spec
from typing import Any, NamedTuple

from gpu_arch import processes
from gpu_arch.model import Capability, CudaVersion, Gpu, Machine
from gpu_arch.model.architectures import generation

_LIBRARIES = ("nvml", "cuda")
_HARMLESS = ("no-driver", "no-device")
#: A capability that the tables lack is a new GPU only from here on.
_OLDEST_OPEN_GENERATION = Capability(10, 0)


class Status(str, Enum):
    FOUND = "found"
    OVERRIDE = "override"
    NO_GPU = "no-gpu"
    ERROR = "error"


class Problem(NamedTuple):
    """`kind` is no-driver, no-device, mismatch, lost, timeout or failed."""

    kind: str
    text: str


@dataclass(frozen=True)
class Detection:
    status: Status
    machine: Machine
    problems: tuple[Problem, ...] = ()

    @property
    def trouble(self) -> str:
        """What went wrong, in a line. Having no driver or no GPU is not trouble."""
        return "; ".join(text for kind, text in self.problems if kind not in _HARMLESS)

    @property
    def notices(self) -> list[str]:
        """On each GPU that is newer than our tables."""
        notices = []
        for gpu in self.machine.distinct:
            if gpu.capability > _OLDEST_OPEN_GENERATION and not generation(gpu.capability):
                notices.append(
                    f"note: GPU {gpu} is newer than this gpu-arch, and is judged by CUDA's general "
                    "rules; upgrade gpu-arch"
                )
        return notices


def ask_driver(timeout: float) -> Detection:
    if sys.platform == "darwin":
        return Detection(Status.NO_GPU, Machine(), (Problem("no-driver", "macOS has no CUDA"),))
    answers = _run_child(_LIBRARIES, timeout)
    if answers[0].get("silent"):
        answers += _run_child(_LIBRARIES[1:], timeout / 2)
    best = max(answers, key=lambda answer: len(answer["gpus"]))
    gpus = tuple(Gpu(Capability(major, minor), name or None) for name, major, minor in best["gpus"])
    number = next((answer["driver"] for answer in answers if answer["driver"] > 0), 0)
    machine = Machine(gpus, CudaVersion(number // 1000, number % 1000 // 10) if number else None)
    told = [best] if gpus else answers
    problems = tuple(dict.fromkeys(Problem(*found) for one in told for found in one["problems"]))
    if gpus:
        return Detection(Status.FOUND, machine, problems)
    if any(problem.kind != "no-driver" for problem in problems):
        problems = tuple(problem for problem in problems if problem.kind != "no-driver")
    harmless = all(problem.kind in _HARMLESS for problem in problems)
    return Detection(Status.NO_GPU if harmless else Status.ERROR, machine, problems)


class CudaLibrary(NamedTuple):
    """What became of `cuInit`. With no `status`, it was not reached; `problems` then say why."""

    status: int | None
    path: str
    problems: tuple[Problem, ...]


def ask_cuda_library(timeout: float) -> CudaLibrary:
    """Slower than NVML, which installs go by; but it is what programs use."""
    answer = _run_child(("cuda",), timeout)[0]
    problems = tuple(Problem(*problem) for problem in answer["problems"])
    return CudaLibrary(answer.get("status"), answer.get("path", ""), problems)


def _run_child(libraries: tuple[str, ...], timeout: float) -> list[dict[str, Any]]:
    pynvml = find_spec("pynvml")
    folder = os.path.dirname(pynvml.origin) if pynvml and pynvml.origin else os.devnull
    script = os.path.join(os.path.dirname(__file__), "child.py")
    # An environment outlives a shell, so every GPU counts, visible or not.
    environment = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
    flags = ["-I", "-S", "-B"] if sys.dont_write_bytecode else ["-I", "-S"]
    command = [sys.executable, *flags, script, folder, *libraries]
    try:
        result = processes.run(command, timeout, environment)
    except OSError as error:
        return [_no_answer("failed", f"cannot start Python to ask the driver: {error.strerror}")]
    if result.code is None:
        return [*result.messages, _no_answer("timeout", "the driver did not answer in time")]
    if result.code:
        return [*result.messages, _no_answer("failed", "the driver library crashed")]
    return result.messages or [_no_answer("failed", "the driver library gave no answer")]


def _no_answer(kind: str, text: str) -> dict[str, Any]:
    return {"silent": True, "driver": 0, "gpus": [], "problems": [(kind, text)]}
