"""Carries out a change of wheels.

The installer resolves, builds and unpacks into a staging folder. The result is checked there, and
is then renamed into place under the journal.
"""

from __future__ import annotations

import contextlib
import csv
import os
import tempfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

from gpu_arch.base.files import read_text, save
from gpu_arch.base.names import PYPI, normalize, required_name
from gpu_arch.base.terminal import say
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Change, Effects, PinSpec, ReleaseSearch
from gpu_arch.doctor.installers import Installer
from gpu_arch.doctor.journal import InstallerError, Journal, check_may_change, move, remove_files
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence import contents_of
from gpu_arch.evidence.installed import Installed, installed_packages
from gpu_arch.judge import decision
from gpu_arch.judge.disk import cuda_contents, installed_set
from gpu_arch.judge.kinds.prebuilt import Label
from gpu_arch.linking import preload
from gpu_arch.linking.inspection import update_preloads
from gpu_arch.packages.interpreter import allows, specifier_on
from gpu_arch.report.words import listed, why
from gpu_arch.resolve.offers import Offers
from gpu_arch.resolve.prebuilt import Prebuilt, PrebuiltSearch
from gpu_arch.toolkit.frameworks import framework_in

_BREAK_SYSTEM_PACKAGES = ("PIP_BREAK_SYSTEM_PACKAGES", "UV_BREAK_SYSTEM_PACKAGES")
_REPLACE_IT_YOURSELF = "install a release of it that goes with the repair, or uninstall it"
_STUB_INSTALLER = "gpu-arch-stand-in"
_RELEASES_TRIED = 5


class WheelTransaction:
    def __init__(self, environment: Environment, change: Change, journal: Journal) -> None:
        self._context = environment.context
        self._environment = environment
        self._change = change
        self._journal = journal
        self._installer = Installer(environment)
        self._stage = Stage(environment, self._installer, journal)
        self._offers = Offers(replace(self._context, say=lambda _: None), offline=False)
        self._site = environment.site_for(change)
        # With no prefix given, those that conda installed are listed too, as pip sees them.
        self._present = {old.name: old for old in installed_packages(environment.python.folders)}
        #: In the order in which their files are laid down.
        self._staged: list[Installed] = []
        self._going: list[Installed] = []
        #: The packages that come from the prebuilt index, which vouches for their project.
        self._prebuilt: set[str] = set()

    def prepare(self) -> Effects:
        # pip and uv refuse a system's environment, but cannot tell that the stage is for one.
        python = self._environment.python
        if python.is_managed and not any(map(os.environ.get, _BREAK_SYSTEM_PACKAGES)):
            raise GpuArchError(
                f"the system manages the packages of {python.executable}; use a virtual "
                f"environment, or set {_BREAK_SYSTEM_PACKAGES[0]}=1"
            )
        # Fail before any download. The journal checks the complete list of files later.
        named = [old for old in self._present.values() if old.name in self._change.names]
        check_may_change(self._files_lost_with(self._removable(named)), self._site)

        self._staged = self._stage_change()
        arrivals = {new.name: new for new in self._staged}
        removed = {pin.name for pin in self._change.removed}
        for old in self._present.values():
            if old.name in arrivals:
                self._check_replaceable(old, arrivals[old.name])
            if old.name in arrivals or old.name in removed:
                self._going.append(old)
        for new in self._staged:
            self._check_fit(new)
        return Effects(tuple(map(PinSpec.of, self._going)), tuple(map(PinSpec.of, self._staged)))

    def commit(self, effects: Effects) -> None:
        sources = {}
        records = []
        for new in self._staged:
            records.append(os.path.join(self._site, os.path.basename(new.record)))
            for name in recorded_files(new):
                if os.path.lexists(new.path(name)):
                    sources[os.path.normpath(os.path.join(self._site, name))] = new.path(name)

        going = self._removable(self._going)
        records += [old.record for old in going]
        lost = self._files_lost_with(going)

        python = self._environment.python
        sites = {self._site, *filter(python.may_change, python.folders)}
        preloading = [path for site in sites for path in preload.paths_in(site)]

        with self._journal.changing([*lost, *sources, *preloading], records):
            for root in {old.root for old in going} | {self._site}:
                remove_files(lost, root)
            for target, source in sources.items():
                move(source, target)
            now = installed_packages([*python.folders, self._site], python.prefixes)
            update_preloads(
                now, self._context.rules, [self._site, *filter(python.may_change, python.folders)]
            )

    def _removable(self, packages: Iterable[Installed]) -> list[Installed]:
        """Leave out packages in folders that we may not change. The new ones will hide them."""
        return [old for old in packages if self._environment.python.may_change(old.root)]

    def _files_lost_with(self, going: Collection[Installed]) -> set[str]:
        staying = [old for old in self._present.values() if old not in going]
        lost = _files_of(going) - _files_of(staying)
        lost.update(self._environment.python.bytecode_of(lost))
        return set(filter(os.path.lexists, lost))

    def _stage_change(self) -> list[Installed]:
        if self._change.fallback:
            with contextlib.suppress(InstallerError):
                staged = self._stage_new(self._change)
                if not any(new.name in self._present for new in staged):
                    return staged
            self._change = self._change.fallback
            say(f"that does not go with the rest; trying {listed(self._change.asked)} instead")
        change = self._change
        staged = self._stage_new(change)
        # An installer ignores packages outside its request, so add each one that it would break.
        while broken := self._broken_by(staged):
            dependent, reason = broken
            blocked = GpuArchError(f"{reason}; install another release of it, or uninstall it")
            is_judged = self._environment.rule_of(dependent)
            if is_judged or change.searched or dependent.name in change.unpinned:
                raise blocked
            change = self._change = replace(change, unpinned=(*change.unpinned, dependent.name))
            try:
                staged = self._stage_new(change)
            except InstallerError:
                raise blocked from None
        for pin in change.restored:
            staged += self._stage.install(self._installer.to_restore(pin))
        return staged

    def _stage_new(self, change: Change) -> list[Installed]:
        # Leave out the removed packages, so that any that is still required is fetched again.
        removed = {pin.name for pin in change.removed}
        staying = [old for old in self._present.values() if old.name not in removed]
        if change.searched:
            if staged := self._stage_prebuilt(change.searched, staying):
                return staged
            limits = self._keep_to_source(change.searched.name)
            return self._stage.find_release(change.searched, staying, limits)
        if not change.installed and not change.unpinned:
            return []
        request = self._installer.to_install(change)
        if change.prebuilt:
            request += self._request_for(change.prebuilt)
            self._prebuilt.update(change.prebuilt.wheels)
            say(f"Taking {change.prebuilt}.")
        for requirement in change.unpinned:
            request += self._keep_to_source(normalize(required_name(requirement)))
        if not any(self._context.rules.is_framework(pin.name) for pin in change.installed):
            request += self._installer.to_hold_framework()
        return self._stage.install(request, staying)

    def _stage_prebuilt(self, search: ReleaseSearch, staying: list[Installed]) -> list[Installed]:
        """Stage a prebuilt wheel for the installed framework, if there is one that works."""
        context, python, name = self._context, self._environment.python, search.name
        is_listed = context.settings.prebuilt_index and name in context.rules.prebuilt_names
        if not is_listed or not context.opener:
            return []

        files = partial(self._offers.files_of, indexes=self._installer.indexes())
        needs = [need for old in staying for need in self._environment.requirements(old)]
        needs = [need for need in needs if normalize(need.name) == name]
        found = PrebuiltSearch(context, context.opener, python.interpreter, files).choose(
            [name],
            lambda package: specifier_on(package, needs),
            framework_in(python.folders, context.rules),
            works=lambda choice: choice.framework.is_installed,
        )
        if not found:
            return []
        request = [*self._request_for(found), *self._installer.to_hold_framework()]
        staged = self._stage.install(request, [old for old in staying if old.name != name])
        arrivals = {package.name: package for package in staged}
        # Its kernels have been read, which shows that it is no empty release.
        if not self._stage.works(replace(search, needs_extension=False), arrivals):
            return []
        say(f"Taking {found}.")
        self._prebuilt.add(name)
        return staged

    def _request_for(self, found: Prebuilt) -> list[str]:
        # By its URL, a wheel would pass for the user's own, which no later repair replaces.
        page = os.path.join(self._journal.folder, "prebuilt.html")
        save(page, found.page().encode(), 0o600)
        pins = [f"{wheel.name}=={wheel.version}" for wheel in found.wheels.values()]
        return [*pins, "--find-links", page]

    def _keep_to_source(self, name: str) -> list[str]:
        """Return requirements that bar other sources' releases of an installed package's name.

        They may be another project's, and staging an sdist would run its code.
        """
        old = self._present.get(name)
        if not old or name in self._prebuilt or self._environment.is_support_library(old):
            return []
        offer = self._offers.first_of(name, self._installer.indexes())
        sources = offer.by_source(self._environment.python.interpreter)
        homes = set() if old.direct else sources.with_version(old.package.version)
        foreign = sources.foreign_versions(homes, self._context.catalog)
        if foreign and not homes:
            self._check_origin(old)
            return []
        return [f"{name}!={version}" for version in sorted(foreign)]

    def _broken_by(self, staged: Iterable[Installed]) -> tuple[Installed, str] | None:
        """Return a package whose requirement the staged ones would break, and the reason."""
        arrivals = {new.name: new for new in staged}
        leaving = {*arrivals, *(pin.name for pin in self._change.removed)}
        for staying in self._present.values():
            if staying.name in leaving or staying.direct:
                continue  # what the user built is theirs to build again
            for wanted in self._environment.requirements(staying):
                name = normalize(wanted.name)
                old, new = self._present.get(name), arrivals.get(name)
                if not old or not new or not allows(wanted, old.package.version):
                    continue
                if not allows(wanted, new.package.version):
                    reason = f"{staying} blocks the repair, which needs {new}: it requires {wanted}"
                    return staying, reason
        return None

    def _check_replaceable(self, old: Installed, new: Installed) -> None:
        environment = self._environment
        python = environment.python
        if python.comes_before(old.root, self._site) and not python.may_change(old.root):
            raise GpuArchError(f"{old} in {old.root} would hide {new}; remove it from there")
        is_same_version = old.package.version == new.package.version
        is_routine = (
            is_same_version or environment.is_support_library(old) or old.name in self._prebuilt
        )
        was_left_open = old.name in self._change.unpinned
        if (environment.is_published(old) and not was_left_open) or (is_routine and not old.direct):
            return
        self._check_origin(old)
        # If no release suits the new torch, a resolver ends at an empty one that requires nothing.
        has_lost_code = _has_code(old) and not _has_code(new)
        if has_lost_code or (was_left_open and not any(environment.requirements(new))):
            raise GpuArchError(
                f"{old} blocks the repair, which would replace it with {new.package.version}, "
                f"which seems to be a placeholder; {_REPLACE_IT_YOURSELF}"
            )
        if was_left_open and self._has_kernels(old) and not self._has_kernels(new):
            raise GpuArchError(
                f"{old} blocks the repair, which would replace it with a build that has no GPU "
                "code; uninstall it, and install it again after the repair"
            )

    def _has_kernels(self, package: Installed) -> bool:
        contents = cuda_contents(package, self._context)
        return bool(contents and contents.kernels.groups)

    def _check_origin(self, old: Installed) -> None:
        """Refuse to replace a release that the user's index cannot have supplied."""
        if self._environment.is_published(old):
            return
        blocks = f"{old} blocks the repair, which would replace it"
        if old.direct:
            raise GpuArchError(f"{blocks}: it did not come from an index; {_REPLACE_IT_YOURSELF}")
        if old.name in self._context.rules.prebuilt_names and Label.of(old.package.version):
            return  # it is a prebuilt wheel of the project whose source the index has
        try:
            self._stage.install(self._installer.to_find(PinSpec.of(old)))
        except InstallerError:
            raise GpuArchError(
                f"{blocks}: your index does not have {old.package.version}, so its {old.name} may "
                "be another project; add the index or folder that it came from, or "
                f"{_REPLACE_IT_YOURSELF}"
            ) from None

    def _check_fit(self, new: Installed) -> None:
        """Refuse a misfit that the installer chose. Pinned releases were judged earlier."""
        if new.name not in map(required_name, self._change.unpinned) or not new.libraries:
            return
        if self._environment.is_support_library(new) and not self._environment.rule_of(new):
            return  # whatever links it needs it, whether or not its kernels are ever run
        verdict = contents_of(new.files, self._context).verdict(self._context.machine)
        if verdict.fails:
            raise GpuArchError(
                f"{new.name} blocks the repair: the release that goes with it, "
                f"{new.package.version}, will not run ({why(verdict)}); uninstall it"
            )


def recorded_files(installed: Installed) -> list[str]:
    """Return the files in a wheel's RECORD, as paths from its root."""
    record = os.path.join(installed.record, "RECORD")
    if not os.path.isfile(record):
        return []
    return [row[0] for row in csv.reader(read_text(record).split("\n")) if row]


def _files_of(packages: Iterable[Installed]) -> set[str]:
    files: set[str] = set()
    for package in packages:
        files.update(map(package.path, recorded_files(package)))
        for folder, _, names in os.walk(package.record):
            files.update(os.path.join(folder, name) for name in names)
    return files


def _has_code(installed: Installed) -> bool:
    return any(".dist-info/" not in name for name in recorded_files(installed))


class NoReleaseError(GpuArchError):
    """No release that was tried works. Other repairs can go on."""


class Stage:
    def __init__(self, environment: Environment, installer: Installer, journal: Journal) -> None:
        self._environment = environment
        self._installer = installer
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
            if self.works(search, arrivals):
                return staged
            tried.append(arrivals[search.name])

        versions = listed([package.package.version for package in tried])
        raise NoReleaseError(
            f"found no release of {search.name} that works here (tried: {versions}). "
            + search.otherwise.removesuffix(".")
        )

    def works(self, search: ReleaseSearch, arrivals: dict[str, Installed]) -> bool:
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
