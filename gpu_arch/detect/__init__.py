"""This machine's GPUs and driver, or the user's override."""

from __future__ import annotations

from dataclasses import replace

from gpu_arch.detect.driver import Detection, Problem, Status, ask_driver
from gpu_arch.model import Gpu, Machine
from gpu_arch.model.architectures import canonical
from gpu_arch.settings import Settings, load_settings

__all__ = ["Detection", "Problem", "Status", "detect"]


def detect(settings: Settings | None = None) -> Detection:
    """The machine to install for. A broken driver is a status, never an exception."""
    settings = settings or load_settings()
    names = {card.capability: card.name for card in settings.cards if card.name}
    named = tuple(Gpu(capability, names.get(capability)) for capability in settings.gpus)
    if named and (settings.driver or settings.least_driver):
        return Detection(Status.OVERRIDE, Machine(named, settings.driver))
    found = ask_driver(settings.timeout)
    if not named:
        return replace(
            found, machine=Machine(found.machine.gpus, settings.driver or found.machine.driver)
        )
    here = {canonical(gpu.capability): gpu for gpu in found.machine.gpus}
    if all(canonical(gpu.capability) in here for gpu in named):
        present = tuple(here[canonical(gpu.capability)] for gpu in named)
        return Detection(Status.OVERRIDE, Machine(present, found.machine.driver))
    return Detection(Status.OVERRIDE, Machine(named))
