"""Carries out a change of wheels.

pip or uv installs into a stage, where each package that stays is stood in for by its metadata. So
all is resolved, downloaded, built and unpacked while the environment is untouched. What arrived is
checked there, and is then renamed into place under the journal.
"""

from __future__ import annotations

import csv
import os
import shutil
from collections.abc import Iterable

from gpu_arch.context import Context
from gpu_arch.doctor.change import Change, Pin
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.installers import Installer
from gpu_arch.doctor.journal import Journal, move, remove_files
from gpu_arch.doctor.transaction import (
    Effects,
    bytecode_of,
    installer_variables,
    is_published,
    run_installer,
)
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence import contents_of
from gpu_arch.evidence.installed import Installed, installed_packages
from gpu_arch.files import read_text
from gpu_arch.names import PYPI, normalize, required_name
from gpu_arch.packages.interpreter import allows
from gpu_arch.policy.messages import why

_STAND_IN = "gpu-arch-stand-in"
_BREAK_SYSTEM_PACKAGES = ("PIP_BREAK_SYSTEM_PACKAGES", "UV_BREAK_SYSTEM_PACKAGES")


class WheelTransaction:
    def __init__(
        self, context: Context, environment: Environment, change: Change, journal: Journal
    ) -> None:
        self._context = context
        self._environment = environment
        self._change = change
        self._journal = journal
        self._installer = Installer(environment)
        self._site = environment.site_for(change)
        # With no prefix given, those that conda installed are listed too, as pip sees them.
        self._present = {old.name: old for old in installed_packages(environment.python.folders)}
        #: In the order in which their files are laid down.
        self._staged: list[Installed] = []
        self._going: list[Installed] = []

    def prepare(self) -> Effects:
        self._check_manageable()
        self._stage()
        arrivals = {new.name: new for new in self._staged}
        removed = {pin.name for pin in self._change.removed}
        for old in self._present.values():
            if old.name in arrivals:
                self._check_replaceable(old, arrivals[old.name])
            if old.name in arrivals or old.name in removed:
                self._going.append(old)
        for new in self._staged:
            self._check_fit(new)
        self._check_requirements(arrivals)
        return Effects(tuple(map(Pin.of, self._going)), tuple(map(Pin.of, self._staged)))

    def commit(self) -> None:
        sources = {}
        records = []
        for new in self._staged:
            records.append(os.path.join(self._site, os.path.basename(new.record)))
            for name in _recorded(new):
                if os.path.lexists(new.path(name)):
                    sources[os.path.normpath(os.path.join(self._site, name))] = new.path(name)

        # One in a folder that is not ours to change stays there, hidden by its successor.
        going = [old for old in self._going if self._environment.python.may_change(old.root)]
        records += [old.record for old in going]
        staying = [old for old in self._present.values() if old not in going]
        lost = _files_of(going) - _files_of(staying)
        lost.update(bytecode_of(lost, self._environment.python.version))

        with self._journal.changing([*lost, *sources], records):
            for root in {old.root for old in going} | {self._site}:
                remove_files(lost, root)
            for target, source in sources.items():
                move(source, target)

    # The stage.

    def _stage(self) -> None:
        change, installer = self._change, self._installer
        if change.installed or change.unpinned:
            # Those that go are left out, so that any which is still required is fetched again.
            removed = {pin.name for pin in change.removed}
            staying = [old for old in self._present.values() if old.name not in removed]
            self._install_apart("new", installer.to_install(change), staying)
        for number, pin in enumerate(change.restored):
            if pin.name not in {new.name for new in self._staged}:
                self._install_apart(f"restored-{number}", installer.to_restore(pin), [])

    def _install_apart(self, name: str, request: list[str], present: Iterable[Installed]) -> None:
        prefix, site = self._new_stage(name)
        for old in present:
            _write_stand_in(old, site)
        run_installer(self._journal, self._installer.stage(request, prefix, site))
        for new in installed_packages(_sites_below(prefix)):
            if new.installer != _STAND_IN:
                self._staged.append(new)

    def _new_stage(self, name: str) -> tuple[str, str]:
        prefix = os.path.join(self._journal.folder, name)
        major, minor, _ = self._environment.python.version
        library = "Lib" if os.name == "nt" else f"lib/python{major}.{minor}"
        site = os.path.join(prefix, library, "site-packages")
        os.makedirs(site)
        return prefix, site

    # What bars a change.

    def _check_manageable(self) -> None:
        """The installers refuse this themselves, but not for a stage."""
        python = self._environment.python
        if python.is_managed and not any(map(os.environ.get, _BREAK_SYSTEM_PACKAGES)):
            raise GpuArchError(
                f"the system manages the packages of {python.executable}; use a virtual "
                f"environment, or set {_BREAK_SYSTEM_PACKAGES[0]}=1"
            )

    def _check_replaceable(self, old: Installed, new: Installed) -> None:
        environment = self._environment
        python = environment.python
        if python.comes_before(old.root, self._site) and not python.may_change(old.root):
            raise GpuArchError(f"{old} in {old.root} would hide {new}; remove it from there")
        if is_published(old, self._context):
            return
        blocks = f"{old} blocks the repair, which would replace it with {new.package.version}"
        remedy = "install a release of it that goes with the repair, or uninstall it"
        if old.direct:
            raise GpuArchError(f"{blocks}: it did not come from an index; {remedy}")
        if environment.is_support_library(old) or old.package.version == new.package.version:
            return
        if not self._index_has(old):
            raise GpuArchError(
                f"{blocks}: your index does not have {old.package.version}, so that may be another "
                f"project; add the index or folder that it came from, or {remedy}"
            )
        if self._is_placeholder(old, new):
            raise GpuArchError(f"{blocks}, which seems to be a placeholder; {remedy}")

    def _index_has(self, old: Installed) -> bool:
        prefix, site = self._new_stage(f"found-{old.name}")
        command = self._installer.stage(self._installer.to_find(Pin.of(old)), prefix, site)
        code = self._journal.run(command, installer_variables()).returncode
        shutil.rmtree(prefix)
        return code == 0

    def _is_placeholder(self, old: Installed, new: Installed) -> bool:
        """A resolver that finds no release for the new torch ends at one that requires nothing."""
        if _has_code(old) and not _has_code(new):
            return True
        was_left_open = old.name in map(required_name, self._change.unpinned)
        return was_left_open and not any(self._environment.requirements(new))

    def _check_fit(self, new: Installed) -> None:
        """The plan has judged what it pins, but not what the installer chose."""
        if new.name not in map(required_name, self._change.unpinned) or not new.libraries:
            return
        verdict = contents_of(new.files, self._context).verdict(self._context.machine)
        if verdict.fails:
            raise GpuArchError(
                f"{new.name} blocks the repair: the release that goes with it, "
                f"{new.package.version}, will not run ({why(verdict)}); uninstall it"
            )

    def _check_requirements(self, arrivals: dict[str, Installed]) -> None:
        """An installer heeds only the packages that it is asked for."""
        for staying in self._present.values():
            if staying in self._going or staying.direct:
                continue  # what the user built is theirs to build again
            for name in {normalize(required_name(text)) for text in staying.package.requires}:
                old, new = self._environment.find(PYPI, name), arrivals.get(name)
                if not old or not new:
                    continue
                wanted = self._environment.requirement(staying, name)
                was_met = wanted and allows(wanted, old.package.version)
                if wanted and was_met and not allows(wanted, new.package.version):
                    raise GpuArchError(
                        f"{staying} blocks the repair, which needs {new}: it requires {wanted}; "
                        "install another release of it, or uninstall it"
                    )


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


def _recorded(installed: Installed) -> list[str]:
    """Its files, as paths from its root."""
    record = os.path.join(installed.record, "RECORD")
    if not os.path.isfile(record):
        return []
    return [row[0] for row in csv.reader(read_text(record).split("\n")) if row]


def _files_of(packages: Iterable[Installed]) -> set[str]:
    files: set[str] = set()
    for package in packages:
        files.update(map(package.path, _recorded(package)))
        for folder, _, names in os.walk(package.record):
            files.update(os.path.join(folder, name) for name in names)
    return files


def _has_code(installed: Installed) -> bool:
    return any(".dist-info/" not in name for name in _recorded(installed))
