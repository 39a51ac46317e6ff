"""Detects this machine's GPUs and driver, and applies the user's override.

The driver's libraries can hang or crash, so `child.py` asks them in a process of its own.
"""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, replace
from enum import Enum
from importlib.util import find_spec
from typing import Any, NamedTuple

from gpu_arch.base import processes
from gpu_arch.base.settings import Settings, load_settings
from gpu_arch.model import Capability, CudaVersion, Gpu, Machine
from gpu_arch.model.architectures import canonical, generation

_LIBRARIES = ("nvml", "cuda")
_HARMLESS = ("no-driver", "no-device")
#: An unlisted capability counts as a new GPU only above this one.
_OLDEST_OPEN_GENERATION = Capability(10, 0)
__all__ = ["Detection", "Problem", "Status", "detect"]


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
        """Describe in one line what went wrong. Having no driver or no GPU does not count."""
        return "; ".join(text for kind, text in self.problems if kind not in _HARMLESS)

    @property
    def notices(self) -> list[str]:
        """Return a note on each GPU that is newer than our tables."""
        notices = []
        for gpu in self.machine.distinct:
            if gpu.capability > _OLDEST_OPEN_GENERATION and not generation(gpu.capability):
                notices.append(
                    f"note: GPU {gpu} is newer than this gpu-arch, and is judged by CUDA's general "
                    "rules; upgrade gpu-arch"
                )
        return notices

    def joined(self, named: Machine) -> Detection:
        """Return the GPUs of both, with the older driver. A driver with no GPU does not count."""
        gpus = {canonical(gpu.capability): gpu for gpu in named.gpus}
        drivers = [named.driver]
        for gpu in self.machine.gpus:
            gpus.setdefault(canonical(gpu.capability), gpu)
            drivers.append(self.machine.driver)
        machine = Machine(tuple(gpus.values()), min(filter(None, drivers), default=None))
        return Detection(Status.OVERRIDE if named.gpus else self.status, machine, self.problems)


def ask_driver(timeout: float) -> Detection:
    if sys.platform == "darwin":
        return Detection(Status.NO_GPU, Machine(), (Problem("no-driver", "macOS has no CUDA"),))
    answers = _run_child(_LIBRARIES, timeout)
    if answers[0].get("silent"):
        answers += _run_child(_LIBRARIES[1:], timeout / 2)
    best = max(answers, key=lambda answer: len(answer["gpus"]))
    gpus = tuple(Gpu(Capability(major, minor), name or None) for name, major, minor in best["gpus"])
    driver = None
    all_problems = []
    for answer in answers:
        if not driver and answer["driver"] > 0:
            driver = CudaVersion(answer["driver"] // 1000, answer["driver"] % 1000 // 10)
        if answer is best or not gpus:
            all_problems += [Problem(*problem) for problem in answer["problems"]]
    machine, problems = Machine(gpus, driver), tuple(dict.fromkeys(all_problems))
    if gpus:
        return Detection(Status.FOUND, machine, problems)
    if any(problem.kind != "no-driver" for problem in problems):
        problems = tuple(problem for problem in problems if problem.kind != "no-driver")
    harmless = all(problem.kind in _HARMLESS for problem in problems)
    return Detection(Status.NO_GPU if harmless else Status.ERROR, machine, problems)


class CudaLibrary(NamedTuple):
    """The result of `cuInit`. If `status` is None it was not called, and `problems` say why."""

    status: int | None
    path: str
    problems: tuple[Problem, ...]


def ask_cuda_library(timeout: float) -> CudaLibrary:
    """Initialise libcuda, as programs do. Installs ask NVML first, which is faster."""
    answer = _run_child(("cuda",), timeout)[0]
    problems = tuple(Problem(*problem) for problem in answer["problems"])
    return CudaLibrary(answer.get("status"), answer.get("path", ""), problems)


def _run_child(libraries: tuple[str, ...], timeout: float) -> list[dict[str, Any]]:
    pynvml = find_spec("pynvml")
    folder = os.path.dirname(pynvml.origin) if pynvml and pynvml.origin else os.devnull
    script = os.path.join(os.path.dirname(__file__), "child.py")
    # What is installed outlasts this shell, so GPUs that the shell hides count too.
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


def detect(settings: Settings | None = None) -> Detection:
    """Return the machine to install for. A broken driver is a status, never an exception."""
    settings = settings or load_settings()
    names = {card.capability: card.name for card in settings.cards if card.name}
    named = tuple(Gpu(capability, names.get(capability)) for capability in settings.gpus)
    if named and (settings.driver or settings.least_driver):
        return Detection(Status.OVERRIDE, Machine(named, settings.driver))
    found = ask_driver(settings.timeout)
    if not named:
        driver = settings.driver or found.machine.driver
        return replace(found, machine=Machine(found.machine.gpus, driver))
    here = {canonical(gpu.capability): gpu for gpu in found.machine.gpus}
    if all(canonical(gpu.capability) in here for gpu in named):
        present = tuple(here[canonical(gpu.capability)] for gpu in named)
        return Detection(Status.OVERRIDE, Machine(present, found.machine.driver))
    return Detection(Status.OVERRIDE, Machine(named))
