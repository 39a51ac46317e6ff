"""Pins that keep a conda solver with no plugin away from the builds that do not fit.

A pin bars every build of a release, and the channel has many that the catalog lacks: for the CPU,
for another CUDA major, or with other targets. So only the toolkit and a vendor's binaries are
pinned.
"""

from __future__ import annotations

from collections import defaultdict

from gpu_arch.catalog.rules import FILTER, Rule
from gpu_arch.context import Context
from gpu_arch.evidence import contents_of_row
from gpu_arch.model import CudaVersion, Machine
from gpu_arch.model.architectures import oldest_capability
from gpu_arch.names import CONDA, PYPI
from gpu_arch.packages.conda_spec import conda_version_key

TOOLKIT = "cuda-version"
_CUDA_MAJORS = range(11, 20)


def conda_pins(context: Context, platform: str) -> list[str]:
    machine = context.machine
    pins = []
    for rule in context.rules.covered():
        if rule.action == FILTER and rule.vendor_binaries:
            versions = _allowed_versions(_fails_by_release(context, rule, platform), machine)
            if versions:
                pins += [f"{name} {versions}" for name in rule.conda]
    for major in _CUDA_MAJORS:
        if _has_dropped(major, machine) or (
            machine.driver and machine.driver < CudaVersion(major, 0)
        ):
            return [*pins, f"{TOOLKIT} <{major}"]
    return pins


def _fails_by_release(context: Context, rule: Rule, platform: str) -> dict[str, bool]:
    """Whether every build of each release fails. The oldest release comes first.

    The vendor's wheels hold the same binaries, and only they are measured for every CUDA major.
    So a conda build can speak for its release, but not against it.
    """
    failures = defaultdict(list)
    for ecosystem, names in ((PYPI, rule.pypi), (CONDA, rule.conda)):
        for row in context.catalog.builds(ecosystem, *names):
            contents = contents_of_row(row, context.rules)
            if row.platform != platform or not row.files or not contents.kernels.groups:
                continue
            fails = contents.verdict_of_code(context.machine).fails
            if ecosystem == PYPI or not fails:
                failures[row.version].append(fails)
    return {version: all(failures[version]) for version in sorted(failures, key=conda_version_key)}


def _allowed_versions(fails: dict[str, bool], machine: Machine) -> str:
    versions = list(fails)
    bound = []
    # A GPU that NVIDIA has dropped does not come back, so releases yet to come are barred too.
    if any(_has_dropped(major, machine) for major in _CUDA_MAJORS):
        while versions and fails[versions[-1]]:
            bound = [f"<{versions.pop()}"]
    excluded = [f"!={version}" for version in versions if fails[version]]
    return ",".join([*excluded, *bound])


def _has_dropped(major: int, machine: Machine) -> bool:
    oldest = oldest_capability(major)
    return oldest is not None and any(gpu.capability < oldest for gpu in machine.gpus)
