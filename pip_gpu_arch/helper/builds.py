"""Answers the hook about builds from source: their compilers, their torch, and their failures."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from gpu_arch.base.locations import local_path
from gpu_arch.base.names import normalize
from gpu_arch.base.settings import FILTER
from gpu_arch.evidence import contents_of
from gpu_arch.evidence.installed import installed_packages
from gpu_arch.judge.wheels import Distribution, artifact_of
from gpu_arch.model import Outcome
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import allows, release_of, version_of
from gpu_arch.projects.check.wheel import beside_environment
from gpu_arch.report.words import why
from gpu_arch.toolkit.building import CudaBuild, SourceBuild, explain_absence, lacks_module
from gpu_arch.toolkit.frameworks import framework_in, framework_name
from pip_gpu_arch.helper.candidate_filter import CandidateFilter
from pip_gpu_arch.helper.remote import printable_lines
from pip_gpu_arch.hook.cuda_code import NO_KERNELS_MARK, has_kernel_sources

_BUILD_ANEW = "--force-reinstall --no-deps --no-cache-dir"


class PipBuilds:
    """The builds of one pip command. Nothing is changed unless a GPU is found or named."""

    def __init__(self, candidates: CandidateFilter) -> None:
        self._filter = candidates
        self._pip = candidates.pip
        self._context = candidates.install.context
        self._framework = framework_name(candidates.rules)
        #: The builds so far, by source folder.
        self._builds: dict[str, SourceBuild] = {}
        #: The sources that have failed while we forced CUDA on them.
        self._unforced: set[str] = set()

    @property
    def _may_choose(self) -> bool:
        return self._context.settings.mode == FILTER and self._filter.install.active

    # The compiler.

    def steer(
        self, source: str, folders: list[str], variables: dict[str, str], is_isolated: bool
    ) -> dict[str, str]:
        build = SourceBuild(self._context, source, folders, variables, is_isolated)
        self._builds[source] = build
        if source in self._unforced:
            build.drop_switches()
        return build.variables

    def warnings_before(self, source: str, name: str) -> list[str]:
        return list(map(printable_lines, self._builds[source].warnings_before(name)))

    def remarks_on_success(
        self, source: str, name: str, output: str, wheel: str | None
    ) -> list[str]:
        build = self._builds[source]
        remarks, is_left_out = [], False
        if build.has_compiled(output, wheel):
            remarks = build.messages
        elif wheel and has_kernel_sources(source):
            remarks = build.warnings_of_no_kernels(name, _BUILD_ANEW)
            is_left_out = bool(remarks)
        if wheel:
            with contextlib.suppress(OSError):
                mark = Path(wheel).with_name(NO_KERNELS_MARK)
                mark.unlink(missing_ok=True)
                if is_left_out:
                    mark.write_bytes(b"no compiler\n" if build.lacks_compiler else b"")
        return list(map(printable_lines, remarks))

    def remarks_on_failure(self, source: str, output: str, folders: list[str]) -> list[str]:
        if not self._context.machine.gpus:
            return []
        if lacks_module(output, self._framework) and not self._staying_release(folders):
            installer = self._filter.request.installer
            options = self._context.machine_options if installer[0] == "gpu-arch" else ()
            cure = explain_absence(self._framework, [*installer, *options], self._users_ranges())
            return [printable_lines(cure)]
        return list(map(printable_lines, self._builds[source].remarks_on_failure(output)))

    def without_switches(self, source: str) -> dict[str, str] | None:
        """Return the variables for another try of a failed build, if we had forced CUDA on it."""
        change = self._builds[source].drop_switches()
        if not change:
            return None
        self._unforced.add(source)
        self._context.say(f"note: building again, {change}")
        return self._builds[source].variables

    # The framework of an isolated build.

    def framework_for(self, output: str, folders: list[str]) -> tuple[str, bool] | None:
        """Return a pin of the framework that a failed build lacks, and whether `folders` has it."""
        name = self._framework
        if not self._context.machine.gpus or not lacks_module(output, name):
            return None
        staying = self._staying_release(folders)
        if staying:
            return f"{name}=={staying}", True
        is_coming = name in self._filter.admitted or name in self._filter.request.asked_for
        version = self._offered_as(self._coming_release()) if is_coming else None
        return (f"{name}=={version}", False) if version else None

    def _staying_release(self, folders: list[str]) -> str | None:
        """Return the version of the framework in `folders`, unless the command replaces it."""
        name, found = self._framework, framework_in(folders, self._context.rules)
        is_involved = name in self._filter.admitted or name in self._filter.request.asked_for
        if not found or (is_involved and self._coming_release() != found.version):
            return None
        return found.version

    def pinned(self, texts: list[str]) -> list[str]:
        """Pin the framework in a build's requirements to the environment's release, if allowed.

        The pin goes into the same line, or pip would first fetch the newest that the line allows.
        """
        needs = _parsed(texts)
        own = {
            text: need for text, need in needs.items() if normalize(need.name) == self._framework
        }
        if not own or not self._may_choose or any(map(self._may_choose_framework, needs.values())):
            return texts
        version = self._offered_as(self._coming_release())
        # Only the build's Python can evaluate a marker, so such a line may be left unpinned.
        if not version or not all(allows(need, version) or need.marker for need in own.values()):
            return texts
        narrowed = {}
        for text, need in own.items():
            if allows(need, version):
                need.specifier &= f"=={version}"
                narrowed[text] = str(need)
        return [narrowed.get(text, text) for text in texts]

    def _may_choose_framework(self, need: Requirement) -> bool:
        """Tell whether a requirement may fix the framework, by a URL or a dependent's range."""
        name = normalize(need.name)
        if name == self._framework:
            return bool(need.url)
        return name in self._filter.covered and bool(need.specifier or need.url)

    def _coming_release(self) -> str | None:
        """Predict the version of the framework that the environment will end up with."""
        name = self._framework
        if name in self._filter.admitted:
            return self._filter.admitted[name]
        wanted = self._users_ranges()
        if self._keeps_installed(wanted):
            return self._pip.installed[name]
        offers = sorted(self._pip.offers(name), key=lambda offer: version_of(offer.version))
        for version, file, _source, is_yanked in reversed(offers):
            is_ordinary = not is_yanked and not version_of(version).is_prerelease
            is_allowed = all(allows(need, version) for need in wanted)
            if is_ordinary and is_allowed and not self._filter.install.rejects(file):
                return version
        return None

    def _users_ranges(self) -> list[Requirement]:
        asked = self._pip.asked(self._filter.request.installer)
        needs = _parsed([*asked.requirements, *asked.constraints]).values()
        return [need for need in needs if normalize(need.name) == self._framework]

    def _keeps_installed(self, wanted: Sequence[Requirement]) -> bool:
        name, request = self._framework, self._filter.request
        version = self._pip.installed.get(name)
        if not version or not all(allows(need, version) for need in wanted):
            return False
        if name not in request.asked_for:
            return True
        return not request.upgrades and self._filter.installed_fits(name)

    def _offered_as(self, version: str | None) -> str | None:
        """Return the version as the user's index has it, which may be without its local tag."""
        if not version:
            return None
        offered = {version_of(offer.version) for offer in self._pip.offers(self._framework)}
        for candidate in (version_of(version), release_of(version)):
            if candidate in offered:
                return str(candidate)
        return None

    # pip's cache.

    def is_stale(self, fields: Sequence[Any], folders: list[str]) -> bool:
        """Tell whether a wheel in pip's cache was built for another GPU or framework."""
        if not self._may_choose:
            return False
        wheel = artifact_of(Distribution(*fields))
        reason = self._lacked_compiler(wheel, folders)
        reason = reason or self._misfit(wheel) or self._mismatch(wheel, folders)
        if reason:
            self._context.say(f"building {wheel} again, since the wheel in pip's cache {reason}")
        return bool(reason)

    def _lacked_compiler(self, wheel: Artifact, folders: list[str]) -> str | None:
        """Say why a wheel with no kernels is worth another build. If it is not, warn again."""
        mark = Path(local_path(wheel.location or "")).with_name(NO_KERNELS_MARK)
        if not mark.is_file():
            return None
        framework = framework_in(folders, self._context.rules)
        build = CudaBuild(self._context, framework, folders, os.environ)
        if mark.read_bytes() and not build.lacks_compiler:
            return "was built when no CUDA compiler served"
        for warning in build.warnings_of_no_kernels(wheel.name, _BUILD_ANEW, is_cached=True):
            self._context.say(warning)
        return None

    def _misfit(self, wheel: Artifact) -> str | None:
        rule = self._filter.rules.of(wheel.ecosystem, wheel.name)
        if rule and not rule.covers:
            return None
        verdict = contents_of(wheel, self._context).verdict(self._context.machine)
        if verdict.outcome is not Outcome.FAILS:
            return None
        return f"will not run: {why(verdict)}"

    def _mismatch(self, wheel: Artifact, folders: list[str]) -> str | None:
        """Say why a wheel does not load beside the framework, if that is installed and stays."""
        name = self._framework
        installed = self._pip.installed.get(name)
        if not installed or self._filter.admitted.get(name, installed) != installed:
            return None
        if not self._keeps_installed(self._users_ranges()):
            return None
        quiet = replace(self._context, say=lambda _: None)
        for flaw in beside_environment(wheel, installed_packages(folders), quiet).flaws:
            if flaw.fails and any(other.name == name for other in flaw.beside):
                return f"does not load beside {name} {installed}"
        return None


def _parsed(texts: Sequence[str]) -> dict[str, Requirement]:
    needs = {}
    for text in texts:
        with contextlib.suppress(InvalidRequirement):  # pip reports it
            needs[text] = Requirement(text)
    return needs
