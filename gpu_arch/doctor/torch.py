"""The findings that only torch has: whether it is installed, and what kind of build it is."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from gpu_arch.base.names import CONDA, PYPI
from gpu_arch.context import Context
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Action, Confidence, Finding, Status
from gpu_arch.doctor.flavour import (
    CONDA_TORCH,
    CPU,
    CUDA,
    ROCM,
    TORCH,
    XPU,
    Flavour,
    identify,
    torch_folder,
)
from gpu_arch.doctor.repair import Repair
from gpu_arch.judge.disk import flaw_of_cpu_build
from gpu_arch.packages.metadata import Package

INSTALLED, BUILD, RUNTIME = "torch.installed", "torch.build", "torch.runtime"
#: The findings that are about its own CUDA code.
KERNELS = ("kernels.torch", "kernels.conda.libtorch", "kernels.conda.pytorch")
_BY_HAND = Action("Remove this torch, and install one: `gpu-arch suggest torch` says which.")
_INSTALLED_TWICE = Action(
    "Both conda and pip have installed torch here. Remove both, and install one."
)


def check(environment: Environment, context: Context, repair: Repair) -> list[Finding]:
    """Whether it is installed, and then its kind."""
    installed = _check_installed(environment, repair)
    if installed.status is not Status.PASS:
        return [installed, without_torch(BUILD, installed)]
    flavour = identify(environment)
    if not flavour.kind:
        return [installed, _unknown_build(flavour, environment, repair)]
    return [installed, _known_build(flavour, environment, context, repair)]


def without_torch(name: str, installed: Finding) -> Finding:
    if installed.is_problem:
        return Finding(name, Status.NOT_TESTED, "torch is missing", cause=installed.id)
    return Finding(name, Status.NOT_APPLICABLE, "torch is not installed")


def unrecorded_code(environment: Environment, findings: Sequence[Finding]) -> list[Finding]:
    """For a CUDA build whose libraries no record lists."""
    statuses = {finding.id: finding.status for finding in findings}
    if statuses.get(INSTALLED) is not Status.PASS or not statuses.keys().isdisjoint(KERNELS):
        return []
    if identify(environment).kind != CUDA:
        return []
    summary = "no package's record leads to torch's CUDA code"
    action = Action("Add --runtime to try it, or give its library to `gpu-arch check`.")
    return [Finding(KERNELS[0], Status.UNKNOWN, summary, action=action)]


def _check_installed(environment: Environment, repair: Repair) -> Finding:
    torch, folder = environment.framework, torch_folder(environment)
    built_in_place = torch and any(map(os.path.isabs, torch.libraries))
    if folder or built_in_place:
        summary = f"{torch or TORCH} is installed"
        return Finding(INSTALLED, Status.PASS, summary, (folder or str(torch),))
    if torch:
        summary = f"{torch} is recorded as installed, but its files are gone"
        return Finding(INSTALLED, Status.FAIL, summary, (torch.record,), repair.reinstall(torch))

    needers = environment.needing(TORCH)
    if not needers:
        summary = "torch is not installed, and nothing here needs it"
        return Finding(INSTALLED, Status.NOT_APPLICABLE, summary)
    summary = f"torch is missing, although it is needed by {needers[0].name}"
    if len(needers) > 1:
        summary += f" and {len(needers) - 1} more"
    evidence = tuple(f"{needer} requires it" for needer in needers)
    return Finding(INSTALLED, Status.FAIL, summary, evidence, repair.install(TORCH, needers))


def _unknown_build(flavour: Flavour, environment: Environment, repair: Repair) -> Finding:
    torch = environment.framework
    action = _BY_HAND
    if torch and not torch.is_conda and environment.find(CONDA, CONDA_TORCH):
        action = _INSTALLED_TWICE
    elif torch and flavour.conflict:
        action = repair.reinstall(torch)
    sides = " but ".join(f"{signal.source} says {signal.label}" for signal in flavour.conflict)
    summary = f"the kind of {_release(environment)} is unknown: {sides or 'nothing in it says'}"
    evidence = tuple(map(str, flavour.signals))
    return Finding(BUILD, Status.UNKNOWN, summary, evidence, action, Confidence.LOW)


def _known_build(
    flavour: Flavour, environment: Environment, context: Context, repair: Repair
) -> Finding:
    torch = environment.framework
    article = "an" if flavour.kind == XPU else "a"
    kind = f"{flavour.kind} {flavour.version}".strip()
    summary = f"{_release(environment)} is {article} {kind} build"
    if torch and torch.is_conda:
        summary += " from conda"
    evidence = tuple(map(str, flavour.signals))
    finding = Finding(BUILD, Status.PASS, summary, evidence, confidence=flavour.confidence)

    package = torch.package if torch else Package(PYPI, TORCH)
    if flavour.kind == CPU and flaw_of_cpu_build(package, context):
        action = repair.replace(torch) if torch else _BY_HAND
        summary += ", which cannot use the GPU"
        return replace(finding, status=Status.FAIL, summary=summary, action=action)
    if flavour.kind in (ROCM, XPU):
        summary += ", for another maker's GPUs; it is not judged"
        return replace(finding, status=Status.NOT_APPLICABLE, summary=summary, note=True)
    return replace(finding, note=flavour.kind == CPU)


def _release(environment: Environment) -> str:
    torch = environment.framework
    if not torch:
        return TORCH
    return f"{torch.name} {torch.package.version}"
