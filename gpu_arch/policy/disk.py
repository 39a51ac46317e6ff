"""An environment on disk, as the set that the judge is asked about."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence

from gpu_arch.context import Context
from gpu_arch.evidence import Contents, contents_of
from gpu_arch.evidence.installed import Installed
from gpu_arch.linking.facts import Linking
from gpu_arch.linking.inspection import inspect_environment
from gpu_arch.policy.filter import Assessment
from gpu_arch.policy.sets import Member, ReleaseSet, Standing


def installed_set(
    packages: Sequence[Installed],
    context: Context,
    new: Collection[Installed] | None = None,
    variables: Mapping[str, str] = os.environ,
    judged: Collection[str] = (),
) -> ReleaseSet:
    """With `new`, only those and what they may have broken are read; the rest stand by.

    `judged` names those whose kernels have had their verdict. The driver is asked only if another
    has some.
    """
    facts = inspect_environment(packages, context.rules, variables, new)
    members = []
    for package in packages:
        is_new = new is None or package in new
        contents = (
            cuda_contents(package, context) if is_new and package.name not in judged else None
        )
        assessment = None
        if contents and context.machine.gpus:
            verdict = contents.verdict(context.machine)
            assessment = Assessment(package.files.artifact, contents.kernels, verdict)
        standing = Standing.NEW if is_new else Standing.BYSTANDER
        on_disk = facts.get(package, Linking())
        members.append(Member(package.package, assessment, standing, on_disk=on_disk))
    return ReleaseSet(members)


def cuda_contents(package: Installed, context: Context) -> Contents | None:
    """None if it neither holds nor links CUDA code, or if its rule says to ignore that."""
    rule = context.rules.of(package.package.ecosystem, package.name)
    if not package.libraries or (rule and not rule.covers):
        return None
    contents = contents_of(package.files, context)
    return contents if contents.kernels.groups or contents.kernels.links_runtime else None
