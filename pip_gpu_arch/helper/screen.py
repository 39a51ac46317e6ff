"""Decides about each candidate as pip comes to it, and keeps account of what was rejected."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gpu_arch.base.names import PYPI
from gpu_arch.judge.flaw import Flaw
from gpu_arch.judge.search import Exclusion
from gpu_arch.judge.wheels import Distribution
from gpu_arch.packages.metadata import Package
from pip_gpu_arch.helper.install import Install
from pip_gpu_arch.helper.releases import Archive, Described, Result, allows, wheel_version
from pip_gpu_arch.helper.remote import PipFailedError, RemotePip, Request
from pip_gpu_arch.hook.channel import StopError


class Limits:
    """No release is taken that an exclusion bars, or that clashes with the installed `kept`.

    `kept_for` names that package, from the moment that another has a build rejected.
    """

    def __init__(
        self,
        exclusions: Sequence[Exclusion] = (),
        kept: Package | None = None,
        kept_for: Callable[[str], Package | None] = lambda _: None,
    ) -> None:
        self._exclusions = exclusions
        self._kept_for = kept_for
        self.kept = kept
        self.clashes: list[Flaw] = []
        self.names = {exclusion.name for exclusion in exclusions}
        #: Installed packages that the request does not lead to, and that must move too.
        self.also_wanted = [one.name for one in exclusions if one.is_of_bystander]

    @property
    def is_trial(self) -> bool:
        """Whether a failure would be of our making, so that pip must not report it."""
        return bool(self._exclusions or self.clashes)

    def note_rejection(self, name: str) -> None:
        self.kept = self.kept or self._kept_for(name)

    def leave_out(self, install: Install, package: Package, file: Distribution | None) -> bool:
        for exclusion in self._exclusions:
            if exclusion.name == package.name and install.bars(exclusion, package, file):
                return True
        clash = install.clash(self.kept, package) if self.kept else None
        if clash:
            self.clashes.append(clash)
        return clash is not None


class NoSolutionError(StopError):
    """Ends a round that was only a trial, without pip's report."""


class Screen:
    def __init__(self, pip: RemotePip, install: Install, request: Request) -> None:
        self.pip = pip
        self.install = install
        self.request = request
        self.rules = install.context.rules
        self.covered = self.rules.covered_names(PYPI)
        #: The versions that we kept from pip for the sake of the GPU, by package.
        self.rejected: dict[str, list[str]] = {}
        #: The version of each that pip has last been allowed to take.
        self.admitted: dict[str, str] = {}
        #: The error with which we ended the round.
        self.stop: StopError | None = None
        #: Words the failure, where it is plain which requirement we left unmet.
        self.refusal: Callable[[], str] | None = None
        #: Those of the round that is under way. The hook starts the first by itself.
        self.limits = Limits(kept_for=self._framework_to_keep)

    # Rounds.

    def resolve(self, limits: Limits) -> Result:
        """Raises StopError or PipFailedError if there is no result."""
        self.limits = limits
        return self.result_of_round(self._start_round())

    def result_of_round(self, has_result: bool) -> Result:
        while has_result:
            result = self.pip.result()
            if not self._reject_unread_choices(result):
                return result
            has_result = self._start_round()
        raise self.stop or PipFailedError()

    def _start_round(self) -> bool:
        self.stop = None
        return self.pip.resolve(sorted(self.limits.names), self.limits.also_wanted)

    def refuse(self, what: str, explain: Callable[[], str]) -> StopError:
        self.refusal = explain
        self.stop = StopError(f"gpu-arch refused {what}; see above")
        return self.stop

    # What the hook asks during a round.

    def must_replace_installed(self, name: str) -> bool:
        is_wanted = name in self.request.asked_for or name in self.limits.also_wanted
        if name in self.covered and not self.installed_fits(name) and is_wanted:
            self._note_rejection(name, self.pip.installed[name])
            return True
        return self.limits.leave_out(self.install, self.pip.installed_package(name), None)

    def drops_unfetched(self, name: str, version: str, fields: Sequence[Any]) -> bool:
        file = Distribution(*fields)
        if self.install.rejects(file):
            self._note_rejection(name, version)
            return True
        if not self.limits.kept and name not in self.limits.names:
            return False
        return self.limits.leave_out(self.install, self.install.release(file), file)

    def drops_fetched(self, fields: dict[str, Any], archive: Sequence[Any]) -> bool:
        """pip has the metadata by now, and all of the file if the index has no other way to it."""
        release = Described(**fields)
        if self._rejects_download(release.name, Archive.of(archive)):
            return True
        if self.limits.leave_out(self.install, release.package, release.distribution):
            return True
        self.admitted[release.name] = release.version
        return False

    def check_direct(self, name: str, fields: Sequence[Any]) -> None:
        """For a wheel that is named by its URL or path."""
        file = Distribution(*fields)
        if self.install.rejects(file):
            self._note_rejection(name, wheel_version(file))
            raise self._refuse_file(name, file)
        self.admitted[name] = wheel_version(file)

    def check_unmet(self, unmet: Sequence[Sequence[Any]]) -> str | None:
        """What pip is to report in place of these requirements: each a name, specifier and text."""
        if self.limits.is_trial:
            self.stop = NoSolutionError("gpu-arch's trial has no result")
            return str(self.stop)
        for name, _, text in unmet:
            versions = self._rejected_versions_wanted(name, unmet)
            if not versions:
                continue
            self.refusal = partial(self.install.explain_refusal, name, versions)
            if len(unmet) == 1:
                # pip's own account would list the refused version as available.
                return str(self.refuse(text, self.refusal))
            break
        return None

    # The parts.

    def installed_fits(self, name: str) -> bool:
        self.install.assess_installed(name, partial(self.pip.installed_files, name))
        return not self.install.rejects_installed(name)

    def _framework_to_keep(self, companion: str) -> Package | None:
        framework = self.rules.framework_of(companion)
        if not framework or framework in self.request.asked_for:
            return None
        if framework not in self.pip.installed or not self.installed_fits(framework):
            return None
        return self.pip.installed_package(framework)

    def _reject_unread_choices(self, result: Result) -> bool:
        """Have pip download the wheels that only their bytes can speak for. True if one fails."""
        for name, archive in result.new.items():
            awaits_download = name in self.covered and self.install.awaits_download(archive.file)
            if awaits_download and self._rejects_download(name, self.pip.download(name)):
                return True
        return False

    def _rejects_download(self, name: str, archive: Archive) -> bool:
        if not archive.path or not self.install.awaits_download(archive.file):
            return False
        if not self.install.rejects_download(archive.file, archive.path):
            return False
        self._note_rejection(name, wheel_version(archive.file))
        if archive.is_direct:
            raise self._refuse_file(name, archive.file)
        return True

    def _refuse_file(self, name: str, file: Distribution) -> StopError:
        return self.refuse(name, partial(self.install.explain_refusal, name, [wheel_version(file)]))

    def _note_rejection(self, name: str, version: str) -> None:
        versions = self.rejected.setdefault(name, [])
        if version not in versions:
            versions.append(version)
        if self.install.is_of_no_use(name):
            # Going back through its releases, and its parents', would take minutes.
            raise self.refuse(name, partial(self.install.explain_no_use, name))
        self.limits.note_rejection(name)

    def _rejected_versions_wanted(self, name: str, unmet: Sequence[Sequence[Any]]) -> list[str]:
        """The rejected versions of a package that would have met an unmet requirement."""
        versions: list[str] = []
        for unmet_name, specifier, _ in unmet:
            if unmet_name == name and specifier is not None:
                versions += filter(partial(allows, specifier), self.rejected.get(name, ()))
        return versions
