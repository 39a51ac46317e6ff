"""Chooses the pins for mamba and micromamba, which have no plugins, and reads our rc file of them.

They join the `pinned_packages` of all rc files, and apply them to every environment. So a pin is
stored only if it leaves the existing environments and the user's own pins as they are.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
from typing import NamedTuple

from gpu_arch.base import settings
from gpu_arch.base.files import read_text
from gpu_arch.base.names import CONDA, PYPI
from gpu_arch.base.processes import output_of
from gpu_arch.base.terminal import command_line, printable
from gpu_arch.catalog.rules import FILTER, Rule
from gpu_arch.context import Context
from gpu_arch.doctor.python import conda_environments
from gpu_arch.errors import InputError
from gpu_arch.evidence import contents_of_row
from gpu_arch.evidence.ladder import unfit_releases
from gpu_arch.judge.conda.records import TOOLKIT
from gpu_arch.model import CudaVersion, Machine
from gpu_arch.model.architectures import NEWEST_TOOLKIT, oldest_capability
from gpu_arch.packages.conda_spec import CondaSpec, conda_version_key
from gpu_arch.packages.platforms import this_platform

_CUDA_MAJORS = range(11, 20)
#: Its pin keeps CuPy and OpenMM on a CUDA that fits, even where the toolkit's is left out.
_NVRTC = "cuda-nvrtc"
_HEADING = "# Written by `gpu-arch setup`: mamba pins 1. `gpu-arch setup --undo` removes it.\n"
_LOWEST_VERSION = re.compile(r"[>=~]*(\d+(\.\d+)*)")


class StoredPins(NamedTuple):
    #: The GPUs and the driver that they are for, in words.
    machine: str
    pins: list[str]

    def text(self) -> str:
        lines = [f"# For {self.machine}", "pinned_packages:"]
        lines += [f'  - "{pin}"' for pin in self.pins]
        return _HEADING + "\n".join(lines) + "\n"


class PinChoice(NamedTuple):
    to_store: StoredPins
    #: Why a pin is left out, and what to do about it. Empty if none is.
    obstacle: str = ""


def pins_path() -> str:
    """Return our rc file, which is in a folder that conda does not read."""
    return os.path.join(os.path.expanduser("~"), ".mamba", "mambarc.d", "gpu-arch.yaml")


def stored_pins() -> StoredPins | None:
    """Read our rc file. Return None if it is absent, or if `setup` did not write it."""
    try:
        text = read_text(pins_path())
    except InputError:
        return None
    machine = re.match(re.escape(_HEADING) + "# For (.*)", text)
    if not machine:
        return None
    return StoredPins(machine[1], re.findall(r'^  - "(.*)"$', text, re.MULTILINE))


def pins_read_by(program: str) -> list[str] | None:
    """Ask a mamba for the pins of all its rc files. mamba 1 reads only conda's, and gives None."""
    try:
        answer = json.loads(output_of(program, "config", "list", "pinned_packages", "--json"))
        return list(answer["pinned_packages"])
    except (ValueError, LookupError, TypeError):
        return None


def choose_pins(context: Context, program: str) -> PinChoice:
    """Choose the pins to store, given the environments and the settings of a mamba."""
    none = StoredPins(printable(str(context.machine)), [])
    if context.settings.mode != settings.FILTER:
        return PinChoice(none, f"gpu-arch's mode is {context.settings.mode}")
    needed, stored = _needed_pins(context), stored_pins()
    if not needed:
        return PinChoice(none)
    if os.path.lexists(pins_path()) and not stored:
        return PinChoice(none, f"{pins_path()} is not ours; rename it, and run `gpu-arch setup`")
    in_force, environments = pins_read_by(program), conda_environments(program)
    if in_force is None or environments is None:
        return PinChoice(none, f"{program} does not list its pins; it needs version 2 or later")
    own_pins = [text for text in in_force if text not in (stored or none).pins]
    for prefix in environments:
        with contextlib.suppress(InputError):  # most environments have no such file
            own_pins += read_text(os.path.join(prefix, "conda-meta", "pinned")).splitlines()
    for text in own_pins:
        if _contradicts(text, needed):
            return PinChoice(none, f"your own pin `{text}` asks for a release that does not fit")

    pins, obstacle = [], ""
    for name, versions in needed.items():
        pin = CondaSpec(name, versions)
        prefix = _environment_outside(pin, environments)
        if prefix:
            install = command_line([program, "install", "-p", prefix, str(pin)])
            obstacle = (
                f"{prefix} has a {name} that does not fit, and a pin would change it; "
                f"remove that environment or run `{install}`, and then run `gpu-arch setup`"
            )
        else:
            pins.append(f"{name} {versions}")
    return PinChoice(none._replace(pins=pins), obstacle)


def _needed_pins(context: Context) -> dict[str, str]:
    pins = conda_pins(context, this_platform())
    toolkit = pins.pop(TOOLKIT, "")
    # A bound on a CUDA that is not out yet would only go stale.
    if toolkit and toolkit != f"<{NEWEST_TOOLKIT.major + 1}":
        pins |= {_NVRTC: toolkit, TOOLKIT: toolkit}
    return pins


def _contradicts(users_pin: str, pins: dict[str, str]) -> bool:
    """Tell whether a pin of the user's starts at a release that one of ours bars."""
    try:
        spec = CondaSpec.parse(users_pin)
    except InputError:
        return False
    lowest = _LOWEST_VERSION.match(spec.versions)
    if spec.name not in pins or not lowest:
        return False
    return not CondaSpec(spec.name, pins[spec.name]).allows_series(lowest[1])


def _environment_outside(pin: CondaSpec, environments: list[str]) -> str:
    """Find an environment that a pin rules out. Any install there would change it, or fail."""
    for prefix in environments:
        for path in glob.glob(os.path.join(glob.escape(prefix), "conda-meta", f"{pin.name}-*-*")):
            name, version, _ = os.path.basename(path).rsplit("-", 2)
            if name == pin.name and not pin.allows_version(version):
                return prefix
    return ""


def conda_pins(context: Context, platform: str) -> dict[str, str]:
    """Pin the toolkit and the vendor's binaries, by name. Another pin would bar CPU builds too."""
    machine = context.machine
    pins = {}
    for rule in context.rules.covered():
        if rule.action == FILTER and rule.vendor_binaries:
            versions = _allowed_conda_versions(context, rule, platform)
            if versions:
                pins.update(dict.fromkeys(rule.conda, versions))
    for major in _CUDA_MAJORS:
        needs_newer_driver = machine.driver and machine.driver < CudaVersion(major, 0)
        if needs_newer_driver or _has_dropped_gpu(major, machine):
            return {**pins, TOOLKIT: f"<{major}"}
    return pins


def _allowed_conda_versions(context: Context, rule: Rule, platform: str) -> str:
    """Return a version spec that leaves out the unfit releases of a vendor's library."""
    # The vendor's wheels hold the same binaries, and only they are measured for every CUDA major.
    # So a conda build can show that its release fits, but not that it is unfit.
    wheels = context.catalog.builds(PYPI, *rule.pypi)
    rows = []
    for row in (*wheels, *context.catalog.builds(CONDA, *rule.conda)):
        has_kernels = row.files and contents_of_row(row, context.rules).kernels.groups
        if row.platform == platform and has_kernels:
            rows.append(row)
    failing = unfit_releases(rows, context.machine, context.rules)
    unfit = failing & {row.version for row in rows if row.ecosystem == PYPI}
    versions = sorted({row.version for row in rows} - failing | unfit, key=conda_version_key)

    # A GPU that NVIDIA has dropped does not come back, so future releases are barred too.
    bound = []
    if any(_has_dropped_gpu(major, context.machine) for major in _CUDA_MAJORS):
        while versions and versions[-1] in unfit:
            bound = [f"<{versions.pop()}"]
    excluded = [f"!={version}" for version in versions if version in unfit]
    return ",".join([*excluded, *bound])


def _has_dropped_gpu(major: int, machine: Machine) -> bool:
    oldest = oldest_capability(major)
    return oldest is not None and any(gpu.capability < oldest for gpu in machine.gpus)
