"""Checks a wheel against the active environment, before it is installed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpu_arch.base.locations import local_path
from gpu_arch.base.names import PYPI, required_name
from gpu_arch.base.source import LocalFile
from gpu_arch.context import Context
from gpu_arch.evidence.installed import Installed
from gpu_arch.judge.decision import flaws
from gpu_arch.judge.flaw import Flaw, Mend
from gpu_arch.judge.kinds.loading import unchecked
from gpu_arch.judge.sets import Member, Presence, ReleaseSet
from gpu_arch.linking.inspection import inspect_wheel
from gpu_arch.linking.site import TORCH, Site
from gpu_arch.packages.artifact import Artifact
from gpu_arch.report import on_disk


class WheelReport(NamedTuple):
    flaws: tuple[Flaw, ...] = ()
    notes: tuple[str, ...] = ()


def beside_environment(
    wheel: Artifact, packages: Sequence[Installed], context: Context
) -> WheelReport:
    """Find the flaws that a wheel would have if it were installed with `--no-deps`."""
    rules = context.rules
    torch = Site(packages, rules).torch
    rule = rules.of(PYPI, wheel.name)
    if not torch or (rule and (rule.foundation or rule.support_library)):
        return WheelReport()
    requires = [required_name(text) for text in wheel.requires]
    if not wheel.is_local and not (context.download and TORCH in requires):
        return WheelReport()  # only an extension is worth a download

    with context.activity(f"reading the symbols of {wheel.filename}") as progress:
        if context.download and not wheel.is_local:
            with context.download(wheel, progress) as file:
                package, facts = inspect_wheel(file, packages, rules)
        else:
            file = LocalFile(local_path(wheel.location or ""), progress)
            package, facts = inspect_wheel(file, packages, rules)
    member = Member(package, on_disk=facts)
    others = [Member(other.package, presence=Presence.BYSTANDER) for other in packages]
    releases = ReleaseSet([*others, member])

    brings_libraries = any(rules.is_support_library(PYPI, name) for name in requires)
    found = []
    for flaw in flaws(releases, context.machine, rules):
        if flaw.mend is Mend.PROVIDE_LIBRARY and brings_libraries:
            continue  # its own requirements may bring what is missing now
        is_of_torch = any(other.package == torch[0].package for other in flaw.beside)
        if flaw.culprit is member and (flaw.needs_files or is_of_torch):
            found.append(flaw)

    notes = unchecked(ReleaseSet([member]), rules)
    if facts.extensions and not facts.symbols and not notes:
        notes.append(on_disk.has_every_symbol(torch[0], member))
    return WheelReport(tuple(found), tuple(notes))
