"""Finds a release of a package that works in an environment, by staging a few and judging each."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_arch.context import Context
from gpu_arch.doctor.change import Pin, Search
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.installers import Installer
from gpu_arch.doctor.stage import Stage
from gpu_arch.doctor.transaction import InstallerError
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence.installed import Installed
from gpu_arch.names import PYPI
from gpu_arch.policy import judge
from gpu_arch.policy.disk import installed_set
from gpu_arch.report.words import listed

_RELEASES_TRIED = 5


class NoReleaseError(GpuArchError):
    """The search has ended without a result, which need not stop other repairs."""


def find_release(
    search: Search,
    context: Context,
    environment: Environment,
    stage: Stage,
    present: Sequence[Installed],
    limits: Sequence[str],
) -> list[Installed]:
    """Stage the newest release that works, with what it brings, within the requirements `limits`.

    The installer skips the releases for another torch.
    """
    installer = Installer(environment)
    tried = [package for package in present if package.name == search.name]
    for _ in range(_RELEASES_TRIED):
        request = installer.to_try(search.name, [Pin.of(package) for package in tried])
        try:
            staged = stage.install([*request, *limits], present)
        except InstallerError:
            break
        arrivals = {package.name: package for package in staged}
        if _works(search, arrivals, context, environment):
            return staged
        tried.append(arrivals[search.name])

    versions = listed([package.package.version for package in tried])
    raise NoReleaseError(
        f"found no release of {search.name} that works here (tried: {versions}). "
        + search.otherwise.removesuffix(".")
    )


def _works(
    search: Search, arrivals: dict[str, Installed], context: Context, environment: Environment
) -> bool:
    packages = list(arrivals.values())
    for package in environment.packages:
        if package.is_conda or package.name not in arrivals:
            packages.append(package)
    releases = installed_set(packages, context, new=list(arrivals.values()))

    # An early release from before it had compiled code loads, and is not what the user had.
    candidate = releases.get(search.name, PYPI)
    is_extension = candidate and candidate.on_disk and candidate.on_disk.extensions
    if search.needs_extension and not is_extension:
        return False
    for flaw in judge.flaws(releases, context.machine, context.rules):
        if flaw.culprit is not candidate:
            continue
        # On the stage its search paths lead nowhere, so only what needs another release counts.
        needs_another_release = bool(flaw.moves) or flaw.of_kernels
        if needs_another_release and (flaw.fails or flaw.finding_id == search.finding_id):
            return False
    return True
