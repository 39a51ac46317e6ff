"""Has pip or uv install into a staging folder, while the environment stays untouched.

Each package that stays is represented there by a stub with its metadata. So the installer resolves
as it would in the environment, and unpacks only what is new.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Sequence

from gpu_arch.base.files import read_text
from gpu_arch.base.names import PYPI
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import PinSpec, ReleaseSearch
from gpu_arch.doctor.installers import Installer
from gpu_arch.doctor.journal import InstallerError, Journal
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence.installed import Installed, installed_packages
from gpu_arch.judge import decision
from gpu_arch.judge.disk import installed_set
from gpu_arch.report.words import listed

_STUB_INSTALLER = "gpu-arch-stand-in"
_RELEASES_TRIED = 5


class NoReleaseError(GpuArchError):
    """No release that was tried works. Other repairs can go on."""


class Stage:
    def __init__(self, environment: Environment, journal: Journal) -> None:
        self._environment = environment
        self._installer = Installer(environment)
        self._journal = journal

    def install(self, request: Sequence[str], present: Iterable[Installed] = ()) -> list[Installed]:
        """Stage a request beside `present`, and return what is new. Raises InstallerError."""
        prefix = tempfile.mkdtemp(prefix="", dir=self._journal.folder)
        major, minor, _ = self._environment.python.version
        library = "Lib" if os.name == "nt" else f"lib/python{major}.{minor}"
        site = os.path.join(prefix, library, "site-packages")
        os.makedirs(site)
        for package in present:
            _write_stub(package, site)
        self._journal.install(self._installer.stage(request, prefix, site))
        found = installed_packages(_sites_below(prefix))
        return [package for package in found if package.installer != _STUB_INSTALLER]

    def index_has(self, pin: PinSpec) -> bool:
        try:
            self.install(self._installer.to_find(pin))
        except InstallerError:
            return False
        return True

    def find_release(
        self, search: ReleaseSearch, present: Sequence[Installed], limits: Sequence[str]
    ) -> list[Installed]:
        """Stage the newest release that works and meets the requirements in `limits`."""
        tried = [package for package in present if package.name == search.name]
        for _ in range(_RELEASES_TRIED):
            request = self._installer.to_try(search.name, tried)
            try:
                staged = self.install([*request, *limits], present)
            except InstallerError:
                break
            arrivals = {package.name: package for package in staged}
            if self._works(search, arrivals):
                return staged
            tried.append(arrivals[search.name])

        versions = listed([package.package.version for package in tried])
        raise NoReleaseError(
            f"found no release of {search.name} that works here (tried: {versions}). "
            + search.otherwise.removesuffix(".")
        )

    def _works(self, search: ReleaseSearch, arrivals: dict[str, Installed]) -> bool:
        context = self._environment.context
        packages = list(arrivals.values())
        for package in self._environment.packages:
            if package.is_conda or package.name not in arrivals:
                packages.append(package)
        releases = installed_set(packages, context, new=list(arrivals.values()))

        # An early release with no compiled code would load, but is not what the user had.
        candidate = releases.get(search.name, PYPI)
        is_extension = candidate and candidate.on_disk and candidate.on_disk.extensions
        if search.needs_extension and not is_extension:
            return False
        for flaw in decision.flaws(releases, context.machine, context.rules):
            if flaw.culprit is not candidate:
                continue
            # A staged library's search paths lead nowhere, so a missing library does not count.
            needs_another_release = bool(flaw.moves) or flaw.of_kernels
            if needs_another_release and (flaw.fails or flaw.finding_id == search.finding_id):
                return False
        return True


def _write_stub(installed: Installed, site: str) -> None:
    """Write a dist-info folder that lists no other files, so that uninstalling it is harmless."""
    package = installed.package
    name = f"{package.name.replace('-', '_')}-{package.version}.dist-info"
    if os.path.basename(name) != name:
        return
    metadata = ["Metadata-Version: 2.1", f"Name: {package.name}", f"Version: {package.version}"]
    metadata += [f"Requires-Dist: {text}" for text in package.requires]
    files = {
        "METADATA": "\n".join(metadata) + "\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "INSTALLER": _STUB_INSTALLER,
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
    """Find the site folders of a prefix. Linux distributions each have their own layout."""
    sites = []
    for folder, below, _ in os.walk(prefix):
        if os.path.basename(folder) in ("site-packages", "dist-packages"):
            sites.append(folder)
            below.clear()
    # `local` and `lib64` come before `lib`, where a stub may remain and hide its successor.
    return sorted(sites, reverse=True)
