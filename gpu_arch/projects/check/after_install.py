"""Checks an environment on disk after an install, or a wheel against it before one."""

from __future__ import annotations

import glob
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from gpu_arch.base.locations import local_path
from gpu_arch.base.names import CONDA, PYPI, required_name
from gpu_arch.base.source import LocalFile
from gpu_arch.context import Context
from gpu_arch.evidence.installed import Installed, installed_names, installed_packages
from gpu_arch.judge.decision import flaws
from gpu_arch.judge.disk import cuda_contents, installed_set
from gpu_arch.judge.flaw import Flaw, Mend
from gpu_arch.judge.kinds.loading import unchecked
from gpu_arch.judge.search import flaws_of_command
from gpu_arch.judge.sets import Member, Presence, ReleaseSet
from gpu_arch.linking.facts import is_named_for_cuda
from gpu_arch.linking.inspection import inspect_wheel, is_cuda_involved
from gpu_arch.linking.site import TORCH, Site
from gpu_arch.packages.artifact import Artifact
from gpu_arch.report import on_disk
from gpu_arch.report.commands import PIP

_SITE_PATTERNS = ("lib/python*/site-packages", "Lib/site-packages")


def warnings_after_install(
    context: Context,
    names: Collection[str],
    folders: Sequence[str],
    judged: Collection[str] = (),
    installer: Sequence[str] = PIP,
    is_verbose: bool = False,
) -> list[str]:
    """Return the warnings after an install of wheels into `folders`.

    `judged` names the packages whose kernels were judged before the download.
    """
    prefixes = []
    for folder in folders:
        # lib/python3.12/site-packages lies three levels down.
        for parent in list(Path(folder).parents)[:3]:
            if (parent / "conda-meta").is_dir():
                prefixes.append(str(parent))
    new = {(PYPI, name) for name in names}
    prefixes = list(dict.fromkeys(prefixes))
    return _warnings(context, new, folders, prefixes, judged, installer, is_verbose)


def warnings_after_conda(
    context: Context, names: Collection[str], prefix: str, judged: Collection[str] = ()
) -> list[str]:
    folders = []
    for pattern in _SITE_PATTERNS:
        folders += glob.glob(os.path.join(glob.escape(prefix), pattern))
    new = {(CONDA, name) for name in names}
    folders = sorted(set(map(os.path.realpath, folders)))
    return _warnings(context, new, folders, [prefix], judged, PIP)


def _warnings(
    context: Context,
    new_keys: Collection[tuple[str, str]],
    folders: Sequence[str],
    prefixes: Sequence[str],
    judged: Collection[str],
    installer: Sequence[str],
    is_verbose: bool = False,
) -> list[str]:
    # Most installs have nothing to do with CUDA. That is found from a few records, and without
    # asking the driver.
    few = {name for _, name in new_keys}
    for ecosystem, name in installed_names(folders, prefixes):
        if is_named_for_cuda(ecosystem, name, context.rules):
            few.add(name)
    packages = installed_packages(folders, prefixes, few)
    new = [one for one in packages if (one.package.ecosystem, one.name) in new_keys]
    has_cuda_code = any(cuda_contents(package, context) for package in new)
    if not has_cuda_code and not is_cuda_involved(packages, context.rules, new):
        return []
    if not context.machine.gpus:
        return []

    packages = installed_packages(folders, prefixes)
    new = [one for one in packages if (one.package.ecosystem, one.name) in new_keys]
    releases = installed_set(packages, context, new, judged=judged)
    direct = {package.name for package in packages if package.direct}
    # The flaws that metadata alone shows were reported before the download.
    resolved = ReleaseSet(Member(member.package) for member in releases)
    told = set()
    for flaw in flaws(resolved, context.machine, context.rules):
        if flaw.fails and flaw.beside:
            told.add(tuple(map(str, flaw.involved)))
    warnings = []
    for flaw in flaws_of_command(releases, context.machine, context.rules):
        if flaw.mend is Mend.REINSTALL and not flaw.fails:
            continue  # only the doctor reports shared files that do no harm
        if (flaw.needs_files or flaw.of_kernels) and tuple(map(str, flaw.involved)) not in told:
            is_direct = flaw.culprit.name in direct
            warnings.append(on_disk.warning(flaw, installer, is_direct, is_verbose))
    return warnings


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
