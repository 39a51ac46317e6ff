"""Has pip or uv install into a folder apart, while the environment is untouched.

There, each package that stays is stood in for by its metadata. So the installer resolves as it
would in the environment, and unpacks only what is new.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Sequence

from gpu_arch.base.files import read_text
from gpu_arch.base.names import PYPI
from gpu_arch.context import Context
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Pin, Search
from gpu_arch.doctor.installers import Installer
from gpu_arch.doctor.journal import Journal
from gpu_arch.doctor.transaction import InstallerError, run_installer
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence.installed import Installed, installed_packages
from gpu_arch.judge import decision
from gpu_arch.judge.disk import installed_set
from gpu_arch.report.words import listed

_STAND_IN = "gpu-arch-stand-in"
_RELEASES_TRIED = 5


class Stage:
    def __init__(self, environment: Environment, journal: Journal) -> None:
        self._python = environment.python
        self._installer = Installer(environment)
        self._journal = journal

    def install(self, request: Sequence[str], present: Iterable[Installed] = ()) -> list[Installed]:
        """What a request brings beside `present`. Raises InstallerError."""
        prefix = tempfile.mkdtemp(prefix="", dir=self._journal.folder)
        major, minor, _ = self._python.version
        library = "Lib" if os.name == "nt" else f"lib/python{major}.{minor}"
        site = os.path.join(prefix, library, "site-packages")
        os.makedirs(site)
        for package in present:
            _write_stand_in(package, site)
        run_installer(self._journal, self._installer.stage(request, prefix, site))
        found = installed_packages(_sites_below(prefix))
        return [package for package in found if package.installer != _STAND_IN]

    def index_has(self, pin: Pin) -> bool:
        try:
            self.install(self._installer.to_find(pin))
        except InstallerError:
            return False
        return True


def _write_stand_in(installed: Installed, site: str) -> None:
    """A record with no files but its own, which an installer is free to uninstall."""
    package = installed.package
    name = f"{package.name.replace('-', '_')}-{package.version}.dist-info"
    if os.path.basename(name) != name:
        return
    metadata = ["Metadata-Version: 2.1", f"Name: {package.name}", f"Version: {package.version}"]
    metadata += [f"Requires-Dist: {text}" for text in package.requires]
    files = {
        "METADATA": "\n".join(metadata) + "\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "INSTALLER": _STAND_IN,
    }
    # Only the whole metadata says which extras it has.
    original = os.path.join(installed.record, "METADATA")
    if os.path.isfile(original):
        files["METADATA"] = read_text(original)
    files["RECORD"] = "".join(f"{name}/{file},,\n" for file in (*files, "RECORD"))
    os.mkdir(os.path.join(site, name))
    for file, text in files.items():
        with open(os.path.join(site, name, file), "w", encoding="utf-8") as stream:
            stream.write(text)


def _sites_below(prefix: str) -> list[str]:
    """Linux distributions lay a prefix out in their own ways."""
    sites = []
    for folder, below, _ in os.walk(prefix):
        if os.path.basename(folder) in ("site-packages", "dist-packages"):
            sites.append(folder)
            below.clear()
    # `local` and `lib64` come before `lib`, where a stand-in may remain and hide its successor.
    return sorted(sites, reverse=True)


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
    for flaw in decision.flaws(releases, context.machine, context.rules):
        if flaw.culprit is not candidate:
            continue
        # On the stage its search paths lead nowhere, so only what needs another release counts.
        needs_another_release = bool(flaw.moves) or flaw.of_kernels
        if needs_another_release and (flaw.fails or flaw.finding_id == search.finding_id):
            return False
    return True
