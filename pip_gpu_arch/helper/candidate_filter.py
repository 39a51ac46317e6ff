"""Decides about each candidate as pip's resolver comes to it, and records what was rejected."""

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
from pip_gpu_arch.helper.remote import (
    Archive,
    PipFailedError,
    PipRelease,
    PipRequest,
    RemotePip,
    RoundResult,
    allows,
)
from pip_gpu_arch.hook.channel import StopError


class RoundLimits:
    """Bars, for one round, what is excluded and what clashes with the installed `kept`."""

    def __init__(self, exclusions: Sequence[Exclusion] = (), kept: Package | None = None) -> None:
        self._exclusions = exclusions
        self.kept = kept
        self.clashes: list[Flaw] = []
        self.names = {exclusion.name for exclusion in exclusions}
        #: Installed packages that the request does not lead to, and that must move too.
        self.also_wanted = [one.name for one in exclusions if one.is_of_bystander]

    @property
    def is_trial(self) -> bool:
        """Whether our limits may be the cause of a failure, which pip must then not report."""
        return bool(self._exclusions or self.clashes)

    def leave_out(self, install: Install, package: Package, file: Distribution | None) -> bool:
        for exclusion in self._exclusions:
            if exclusion.name != package.name:
                continue
            if exclusion.bars(package, install.wheels.assess(file) if file else None):
                return True
        clash = install.clash(self.kept, package) if self.kept else None
        if clash:
            self.clashes.append(clash)
        return clash is not None


class TrialFailedError(StopError):
    """Ends a round that our limits have made unsolvable, without pip's report."""


class CandidateFilter:
    def __init__(self, pip: RemotePip, install: Install, request: PipRequest) -> None:
        self.pip = pip
        self.install = install
        self.request = request
        self.rules = install.context.rules
        self.covered = self.rules.covered_names(PYPI)
        #: The versions that we kept from pip for the sake of the GPU, by package.
        self.rejected: dict[str, list[str]] = {}
        #: The version of each package that pip was last allowed to take.
        self.admitted: dict[str, str] = {}
        #: The error with which we ended the round.
        self.stop: StopError | None = None
        #: Explains the failure, where it is clear which requirement we left unmet.
        self.refusal: Callable[[], str] | None = None
        #: Whether the first round is held to prebuilt wheels, without which it may yet succeed.
        self.tries_prebuilt = False
        #: The current round's limits. The hook starts the first round by itself.
        self.limits = self._first_limits = RoundLimits()

    # Rounds.

    def resolve(self, limits: RoundLimits) -> RoundResult:
        """Run a round under `limits`. Raise StopError or PipFailedError if it has no result."""
        self.limits = limits
        return self.result_of_round(self.start_round())

    def result_of_round(self, has_result: bool) -> RoundResult:
        while has_result:
            result = self.pip.result()
            if not self._reject_unread_choices(result):
                return result
            has_result = self.start_round()
        raise self.stop or PipFailedError()

    def start_round(self) -> bool:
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
        """Tell whether pip must skip a candidate whose metadata, or whole file, it has fetched."""
        release = PipRelease(**fields)
        if self._rejects_download(release.name, Archive.of(archive)):
            return True
        if self.limits.leave_out(self.install, release.package, release.distribution):
            return True
        self.admitted[release.name] = release.version
        return False

    def check_direct(self, name: str, fields: Sequence[Any]) -> None:
        """Refuse a wheel that is named by its URL or path, unless it fits."""
        file = Distribution(*fields)
        version = _wheel_version(file)
        if self.install.rejects(file):
            self._note_rejection(name, version)
            raise self.refuse(name, partial(self.install.explain_refusal, name, [version]))
        self.admitted[name] = version

    def check_unmet(self, unmet: Sequence[Sequence[Any]]) -> str | None:
        """Return an error to replace pip's. Each of `unmet` is a name, a specifier and a text."""
        if self.limits.is_trial or self.tries_prebuilt:
            self.stop = TrialFailedError("gpu-arch's trial has no result")
            return str(self.stop)
        for name, _, text in unmet:
            versions: list[str] = []
            for other, specifier, _ in unmet:
                if other == name and specifier is not None:
                    versions += filter(partial(allows, specifier), self.rejected.get(name, ()))
            if not versions:
                continue
            self.refusal = partial(self.install.explain_refusal, name, versions)
            if len(unmet) == 1:
                # pip's own account would list the refused version as available.
                return str(self.refuse(text, self.refusal))
            break
        return None

    def installed_fits(self, name: str) -> bool:
        return self.install.installed_fits(name, partial(self.pip.installed_files, name))

    def _framework_to_keep(self, companion: str) -> Package | None:
        framework = self.rules.framework_of(companion)
        if not framework or framework in self.request.asked_for:
            return None
        if framework not in self.pip.installed or not self.installed_fits(framework):
            return None
        return self.pip.installed_package(framework)

    def _reject_unread_choices(self, result: RoundResult) -> bool:
        """Download the chosen wheels that cannot be judged remotely. Tell if one is rejected."""
        for name, archive in result.new.items():
            is_unread = name in self.covered and self.install.wheels.awaits_download(archive.file)
            if is_unread and self._rejects_download(name, self.pip.download(name)):
                return True
        return False

    def _rejects_download(self, name: str, archive: Archive) -> bool:
        wheels = self.install.wheels
        if not archive.path or not wheels.awaits_download(archive.file):
            return False
        assessment = wheels.assess_download(archive.file, archive.path)
        if assessment is None or not assessment.rejected:
            return False
        version = _wheel_version(archive.file)
        self._note_rejection(name, version)
        if archive.is_direct:
            raise self.refuse(name, partial(self.install.explain_refusal, name, [version]))
        return True

    def _note_rejection(self, name: str, version: str) -> None:
        versions = self.rejected.setdefault(name, [])
        if version not in versions:
            versions.append(version)
        if self.install.is_of_no_use(name):
            # Going back through its releases, and its parents', would take minutes.
            raise self.refuse(name, partial(self.install.explain_no_use, name))
        if self.limits is self._first_limits and not self.limits.kept:
            self.limits.kept = self._framework_to_keep(name)


def _wheel_version(file: Distribution) -> str:
    return file.filename.split("-")[1]
