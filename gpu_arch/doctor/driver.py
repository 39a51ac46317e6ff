"""Checks that the NVIDIA driver works, and that programs can see the GPUs."""

from __future__ import annotations

import contextlib
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

from gpu_arch import detect
from gpu_arch.detect import ask_cuda_library
from gpu_arch.doctor.findings import Confidence, Cure, Finding, Grade, first_problem

_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_LIBRARY = "driver.library"
_MISMATCH, _FORWARD_COMPATIBILITY = 803, 804
_REBOOT = "Reboot. If that does not help, reinstall the driver; `nvidia-smi` may say more."
_CONTAINER = "In a container, start it with `--gpus all`."
#: NVIDIA's guide for WSL forbids a Linux driver there, which would overwrite the one from Windows.
_ON_WSL = (
    "Under WSL the driver belongs to Windows: install or update it there, and run "
    "`wsl --shutdown`. Install no driver inside Linux, and remove any that is there. " + _CONTAINER
)

#: Each has an id, kinds of problem, summaries for failure and success, and a remedy. Causes first.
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
        _REBOOT,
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
    """Return the PCI addresses of NVIDIA's GPUs, which Linux lists even without a driver."""
    cards = []
    for vendor in sorted(devices.glob("*/vendor")):
        with contextlib.suppress(OSError):
            kind = vendor.with_name("class").read_text()
            if vendor.read_text().strip() == _NVIDIA and kind.startswith(_DISPLAY_CLASS):
                cards.append(vendor.parent.name)
    return cards


def check_driver(found: detect.Detection, cards: list[str], visible: str | None) -> list[Finding]:
    """Check the driver and its GPUs. `visible` is the value of CUDA_VISIBLE_DEVICES."""
    if found.status is detect.Status.OVERRIDE:
        ids = (*(check[0] for check in _CHECKS), "gpu.visible")
        return [Finding(one, Grade.NOT_APPLICABLE, "the GPUs were named") for one in ids]
    findings = list(_driver_findings(found, cards))
    if found.machine.gpus:
        lost = sum(problem.kind == "lost" for problem in found.problems)
        return [*findings, _visibility(visible, len(found.machine.gpus) + lost)]
    cause = first_problem(findings)
    return [*findings, Finding("gpu.visible", Grade.NOT_TESTED, "no GPU was found", cause=cause)]


def check_library(found: detect.Detection, timeout: float) -> Finding:
    """Check that libcuda starts. NVML can list GPUs while libcuda refuses them or is missing."""
    if found.status is not detect.Status.FOUND:
        return Finding(_LIBRARY, Grade.NOT_APPLICABLE, "no GPU of this machine is being judged")
    library = ask_cuda_library(timeout)
    path = (f"loaded: {library.path}",) if library.path else ()
    problems = [problem for problem in library.problems if problem.kind != "lost"]
    if not problems:
        return Finding(_LIBRARY, Grade.PASS, "CUDA starts", path)

    code = (f"cuInit gave error {library.status}",) if library.status else ()
    evidence = (*(problem.text for problem in problems), *code, *path)
    folder = os.path.dirname(library.path)
    if library.status == _FORWARD_COMPATIBILITY or "compat" in folder:
        summary = "a forward-compatibility library is loaded, and refuses this GPU or driver"
        remedy = (
            f"Take {folder or 'its folder'} off LD_LIBRARY_PATH and out of /etc/ld.so.conf.d, "
            "or remove the cuda-compat package. A reboot will not help."
        )
        return Finding(_LIBRARY, Grade.FAIL, summary, evidence, Cure(remedy))
    if library.status == _MISMATCH:
        summary = "the CUDA library does not belong to the driver that is running"
        remedy = (
            f"Take {folder or 'the folder of any other libcuda'} off the loader's path if it is "
            "not the driver's own, as with cuda-compat. Otherwise, finish the driver's update."
        )
    elif problems[0].kind == "no-driver":
        summary = "the driver sees a GPU, but its CUDA library (libcuda) is missing"
        remedy = (
            "In a container, add `compute` to NVIDIA_DRIVER_CAPABILITIES. Otherwise install the "
            "driver's compute libraries, and take any `stubs` folder off LD_LIBRARY_PATH."
        )
    else:
        summary = "the driver sees a GPU, but CUDA does not start"
        remedy = _REBOOT
    return Finding(_LIBRARY, Grade.FAIL, summary, evidence, _cure_of_driver(remedy))


def _cure_of_driver(remedy: str) -> Cure:
    return Cure(_ON_WSL if "microsoft" in platform.release().lower() else remedy)


def _driver_findings(found: detect.Detection, cards: list[str]) -> Iterator[Finding]:
    cause = None
    for name, kinds, bad, good, remedy in _CHECKS:
        evidence = tuple(text for kind, text in found.problems if kind in kinds)
        status = Grade.FAIL
        if evidence and name in _ABSENCES:
            # A machine without an NVIDIA card is not broken.
            evidence += tuple(f"there is an NVIDIA GPU at PCI address {card}" for card in cards)
            status = Grade.FAIL if cards else Grade.WARN
        if evidence:
            action = _cure_of_driver(remedy) if name.startswith("driver.") else Cure(remedy)
            yield Finding(name, status, bad, evidence, action, cause=cause)
        elif cause and not found.machine.gpus:
            yield Finding(name, Grade.NOT_TESTED, "the driver found no GPU", cause=cause)
        else:
            yield Finding(name, Grade.PASS, good, (str(found.machine),))
        cause = cause or (name if evidence else None)


def _visibility(visible: str | None, count: int) -> Finding:
    if visible is None:
        return Finding("gpu.visible", Grade.PASS, "CUDA_VISIBLE_DEVICES is not set")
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
        return Finding("gpu.visible", Grade.PASS, summary, evidence, confidence=confidence)
    hidden = f"{count - len(shown)} of the {count} GPUs" if shown else "every GPU"
    return Finding(
        "gpu.visible",
        Grade.WARN if shown else Grade.FAIL,
        f"CUDA_VISIBLE_DEVICES hides {hidden}",
        evidence,
        Cure("Unset CUDA_VISIBLE_DEVICES, unless you or a job scheduler meant to set it."),
        confidence,
    )
