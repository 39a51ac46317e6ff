"""Checks of the driver and the GPUs."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from gpu_arch import detect
from gpu_arch.doctor.findings import Action, Confidence, Finding, Status

_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_CONTAINER = "In a container, start it with `--gpus all`."

#: Id, kinds of problem, what is said with and without them, and the remedy. Causes come first.
_CHECKS = (
    (
        "driver.installed",
        ("no-driver",),
        "there is no NVIDIA driver",
        "an NVIDIA driver is installed",
        f"If this machine has an NVIDIA GPU, install NVIDIA's driver. {_CONTAINER}",
    ),
    (
        "driver.matches",
        ("mismatch",),
        "the driver's libraries do not match its loaded kernel module",
        "the driver's libraries match its kernel module",
        "Reboot, which finishes a driver update. If that does not help, reinstall the driver.",
    ),
    (
        "driver.answers",
        ("timeout", "failed"),
        "the driver is installed, but does not work",
        "the driver answers",
        "Reboot. If that does not help, reinstall the driver; `nvidia-smi` may say more.",
    ),
    (
        "gpu.reachable",
        ("lost",),
        "the driver has lost a GPU",
        "the driver reaches every GPU",
        "Power the machine off and on. If it recurs, check the card's power, seating and cooling.",
    ),
    (
        "gpu.present",
        ("no-device",),
        "the driver sees no GPU",
        "there is a GPU",
        f"If this machine has an NVIDIA GPU, check that the driver supports it. {_CONTAINER}",
    ),
)
_ABSENCES = ("driver.installed", "gpu.present")


def cards_on_bus(devices: Path = Path("/sys/bus/pci/devices")) -> list[str]:
    """The PCI addresses of NVIDIA's GPUs, where Linux lists them. It needs no driver."""
    cards = []
    for vendor in sorted(devices.glob("*/vendor")):
        with contextlib.suppress(OSError):
            kind = vendor.with_name("class").read_text()
            if vendor.read_text().strip() == _NVIDIA and kind.startswith(_DISPLAY_CLASS):
                cards.append(vendor.parent.name)
    return cards


def check_driver(found: detect.Detection, cards: list[str], visible: str | None) -> list[Finding]:
    """`visible` is the value of CUDA_VISIBLE_DEVICES."""
    if found.status is detect.Status.OVERRIDE:
        ids = (*(check[0] for check in _CHECKS), "gpu.visible")
        return [Finding(one, Status.NOT_APPLICABLE, "the GPUs were named") for one in ids]
    findings = list(_driver_findings(found, cards))
    if found.machine.gpus:
        lost = sum(problem.kind == "lost" for problem in found.problems)
        return [*findings, _visibility(visible, len(found.machine.gpus) + lost)]
    cause = next((finding.id for finding in findings if finding.is_problem), None)
    return [*findings, Finding("gpu.visible", Status.NOT_TESTED, "no GPU was found", cause=cause)]


def _driver_findings(found: detect.Detection, cards: list[str]) -> Iterator[Finding]:
    cause = None
    for name, kinds, bad, good, remedy in _CHECKS:
        evidence = tuple(text for kind, text in found.problems if kind in kinds)
        if evidence and name in _ABSENCES:
            # A machine without an NVIDIA card is not broken.
            evidence += tuple(f"there is an NVIDIA GPU at PCI address {card}" for card in cards)
            status = Status.FAIL if cards else Status.WARN
            yield Finding(name, status, bad, evidence, Action(remedy), cause=cause)
        elif evidence:
            yield Finding(name, Status.FAIL, bad, evidence, Action(remedy), cause=cause)
        elif cause and not found.machine.gpus:
            yield Finding(name, Status.NOT_TESTED, "the driver found no GPU", cause=cause)
        else:
            yield Finding(name, Status.PASS, good, (str(found.machine),))
        cause = cause or (name if evidence else None)


def _visibility(visible: str | None, count: int) -> Finding:
    if visible is None:
        return Finding("gpu.visible", Status.PASS, "CUDA_VISIBLE_DEVICES is not set")
    evidence, shown = (f"CUDA_VISIBLE_DEVICES={visible!r}",), set()
    # CUDA stops reading the list at the first entry that names no GPU.
    for entry in map(str.strip, visible.split(",")):
        if re.fullmatch(r"\d{1,9}", entry, re.ASCII) and int(entry) < count:
            shown.add(str(int(entry)))
        elif entry.startswith(("GPU-", "MIG-")):
            shown.add(entry)
        else:
            break
    by_uuid = not all(map(str.isdigit, shown))
    confidence = Confidence.MEDIUM if by_uuid else Confidence.HIGH
    if len(shown) >= count:
        summary = "CUDA_VISIBLE_DEVICES hides no GPU"
        return Finding("gpu.visible", Status.PASS, summary, evidence, confidence=confidence)
    hidden = f"{count - len(shown)} of the {count} GPUs" if shown else "every GPU"
    return Finding(
        "gpu.visible",
        Status.WARN if shown else Status.FAIL,
        f"CUDA_VISIBLE_DEVICES hides {hidden}",
        evidence,
        Action("Unset CUDA_VISIBLE_DEVICES, unless you or a job scheduler meant to set it."),
        confidence,
    )
