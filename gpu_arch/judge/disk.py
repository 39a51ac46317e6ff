"""Turns an installed environment into a `ReleaseSet`, with the facts that its files show."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import replace

from gpu_arch.context import Context
from gpu_arch.evidence import Contents, contents_of
from gpu_arch.evidence.installed import Installed
from gpu_arch.judge.decision import flaws
from gpu_arch.judge.filter import Assessment
from gpu_arch.judge.flaw import Flaw
from gpu_arch.judge.sets import Member, Presence, ReleaseSet
from gpu_arch.linking.facts import Linking
from gpu_arch.linking.inspection import inspect_environment
from gpu_arch.model import KernelSet
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.metadata import Package


def installed_set(
    packages: Sequence[Installed],
    context: Context,
    new: Collection[Installed] | None = None,
    judged: Collection[str] = (),
) -> ReleaseSet:
    """Build the set of some installed packages.

    With `new`, read only those packages and the ones that they may have broken. `judged` names the
    packages whose kernels already have a verdict. The driver is asked only if another has kernels.
    """
    facts = inspect_environment(packages, context.rules, os.environ, new)
    members = []
    for package in packages:
        is_new = new is None or package in new
        contents = (
            cuda_contents(package, context) if is_new and package.name not in judged else None
        )
        assessment = None
        if contents and context.machine.gpus:
            assessment = Assessment.of(package.files.artifact, contents, context.machine)
        presence = Presence.NEW if is_new else Presence.BYSTANDER
        on_disk = facts.get(package, Linking())
        members.append(Member(package.package, assessment, presence, on_disk=on_disk))
    return ReleaseSet(members)


def flaw_of_build(package: Package, assessment: Assessment, context: Context) -> Flaw | None:
    """Judge an installed build by its own code, ignoring all other packages."""
    alone = ReleaseSet([Member(package, assessment)])
    for flaw in flaws(alone, context.machine, context.rules):
        if flaw.of_kernels or flaw.leaves_gpu_unused:
            return flaw
    return None


def flaw_of_cpu_build(package: Package, context: Context) -> Flaw | None:
    """Judge an installed CPU build. On disk, a `+cpu` does not show that anybody chose it."""
    unlabelled = replace(Artifact.of_package(package), version=package.version.partition("+")[0])
    assessment = Assessment.of(unlabelled, Contents(KernelSet()), context.machine)
    return flaw_of_build(package, assessment, context)


def cuda_contents(package: Installed, context: Context) -> Contents | None:
    """Return a package's CUDA code. None if it holds and links none, or its rule ignores it."""
    rule = context.rules.of(package.package.ecosystem, package.name)
    if not package.libraries or (rule and not rule.covers):
        return None
    contents = contents_of(package.files, context)
    return contents if contents.kernels.groups or contents.kernels.links_runtime else None
