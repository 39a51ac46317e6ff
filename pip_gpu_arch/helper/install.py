"""One pip or uv command's dealings with covered projects. Loaded when it first meets one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from gpu_arch import terminal
from gpu_arch.catalog.store import Catalog
from gpu_arch.context import Context
from gpu_arch.detect import Detection
from gpu_arch.evidence import Effort, contents_of
from gpu_arch.names import PYPI
from gpu_arch.net.http import Opener
from gpu_arch.packages.artifact import InstalledFiles
from gpu_arch.packages.interpreter import Interpreter, version_of
from gpu_arch.packages.metadata import Package
from gpu_arch.policy.filter import Assessment
from gpu_arch.policy.flaw import Flaw, Mend
from gpu_arch.policy.judge import Situation, by_kind, is_barred
from gpu_arch.policy.search import Exclusion, Settled, TryAgain, flaws_of_command, settle
from gpu_arch.policy.sets import Member, ReleaseSet, Standing
from gpu_arch.policy.wheels import Distribution, WheelFilter, artifact_of
from gpu_arch.settings import FILTER
from pip_gpu_arch.helper.history import Downgrade
from pip_gpu_arch.helper.job import Asked, Job, Purpose
from pip_gpu_arch.helper.report import Report

if TYPE_CHECKING:
    from gpu_arch.net.index import ProjectFiles
    from pip_gpu_arch.helper.advice import Adviser


class Install:
    """`asked` and `files` are called only for advice. `files` lists what the indexes have."""

    def __init__(
        self,
        job: Job,
        catalog: Catalog,
        opener: Opener,
        interpreter: Interpreter,
        asked: Callable[[], Asked],
        files: Callable[[str], ProjectFiles],
        detect: Callable[[], Detection] | None = None,
        say: terminal.Say = terminal.say,
    ) -> None:
        self.context = Context.create(job.settings, say, catalog=catalog, detect=detect)
        self._job = job
        self._interpreter = interpreter
        self._asked = asked
        self._files = files
        self._filter = WheelFilter(self.context.probing_with(opener))
        self._filter.builds.tells_of_result = True
        host = "uv" if "uv" in job.installer else "pip"
        self._report = Report(self._filter.builds, host, self._adviser)
        self._installed: dict[str, Assessment | None] = {}
        #: The new packages that the user has had a verdict on.
        self.judged: list[str] = []

    @property
    def active(self) -> bool:
        return self._filter.builds.active

    def _adviser(self) -> Adviser:
        from pip_gpu_arch.helper.advice import Adviser  # an install that fits needs no advice

        builds, installer = self._filter.builds, self._job.installer
        return Adviser(builds, self._interpreter, installer, self._asked(), self._files)

    # Which builds the installer may take.

    def rejects(self, file: Distribution) -> bool:
        assessment = self._filter.assess(file)
        return assessment is not None and assessment.rejected

    def awaits_download(self, file: Distribution) -> bool:
        return self._filter.awaits_download(file)

    def rejects_download(self, file: Distribution, path: str) -> bool:
        assessment = self._filter.assess_download(file, path)
        return assessment is not None and assessment.rejected

    def is_of_no_use(self, name: str) -> bool:
        return self._filter.builds.is_of_no_use(PYPI, name)

    def publisher_index_tags(self, framework: str, requirement: str) -> Iterator[str]:
        """For the user's request, and a requirement that it has led to."""
        return self._adviser().publisher_index_tags(framework, requirement)

    def release(self, file: Distribution) -> Package:
        """What is known of a file before the installer fetches it."""
        artifact = artifact_of(file)
        requires = contents_of(artifact, self.context, Effort.RECALL).requires
        return Package(PYPI, artifact.name, artifact.version, requires=requires)

    def assess_installed(self, name: str, files: Callable[[], InstalledFiles]) -> None:
        """Judge an installed package by what is on disk."""
        if name in self._installed or not self._filter.builds.active:
            return
        self._installed[name] = self._filter.builds.assess_installed(files())

    def rejects_installed(self, name: str) -> bool:
        installed = self._installed.get(name)
        return installed is not None and installed.rejected

    # Whether its set works.

    def with_verdict(self, member: Member, file: Distribution | None) -> Member:
        """A member with what the filter knows: its verdict, and any build that it displaces."""
        if not member.is_new:
            assessment = self._installed.get(member.name)
        else:
            assessment = self._filter.assess(file) if file else None
        displaced = member.displaced
        passed_over = self._passed_over(member)
        if passed_over and not displaced:
            displaced = Member(passed_over[0].artifact.package, passed_over[0])
        return replace(member, assessment=assessment, displaced=displaced)

    def bars(self, exclusion: Exclusion, package: Package, file: Distribution | None) -> bool:
        return exclusion.bars(package, self._filter.assess(file) if file else None)

    def clash(self, kept: Package, candidate: Package) -> Flaw | None:
        """What forbids a release beside one that is installed."""
        pair = ReleaseSet([Member(kept, standing=Standing.KEPT), Member(candidate)])
        found = flaws_of_command(pair, self.context.machine, self.context.rules)
        return next(filter(is_barred, found), None)

    def settle(self, first: ReleaseSet, try_again: TryAgain, situation: Situation) -> Settled:
        may_choose = self._job.settings.mode == FILTER and self._job.purpose is not Purpose.BUILD
        situation = situation._replace(may_choose=may_choose)
        return settle(first, try_again, self.context.machine, self.context.rules, situation)

    # What the user is told.

    def describe_result(
        self, settled: Settled, downgrades: Sequence[Downgrade], escaped: Sequence[Flaw] = ()
    ) -> list[str]:
        """One message for all that we changed, and then what else there is to know.

        `escaped` are flaws that the host has kept clear of by itself.
        """
        releases = settled.releases
        passed_over = {}
        for member in releases:
            if member.is_new and member.assessment and member.assessment.rejected:
                continue  # a misfit that stays has displaced nothing
            if member.standing is not Standing.BYSTANDER and (builds := self._passed_over(member)):
                passed_over[member.name] = builds

        messages = self._describe_choice(settled, passed_over, escaped)
        # A package that was moved for a flaw of its own has had that flaw's reason.
        explained = {moved.name for moved in settled.exclusions if not moved.flaw.of_kernels}
        for downgrade in downgrades:
            if downgrade.name in explained:
                continue
            if not self.context.rules.covering(PYPI, downgrade.name) or not passed_over:
                messages.append(self._report.downgrade(downgrade))
        for member in releases:
            if member.is_new:
                self._filter.builds.tell_unserved(PYPI, member.name)
            if remark := self._remark(member):
                messages.append(remark)
        # A misfit has had its remark.
        others = [flaw for flaw in settled.flaws if not flaw.of_kernels]
        return messages + [self._report.warning(flaws) for flaws in by_kind(others)]

    def _passed_over(self, member: Member) -> list[Assessment]:
        """The rejected builds that the installer would have preferred."""
        taken = version_of(member.version)
        rejections = self._filter.rejections(member.name)
        return [build for build in rejections if version_of(build.artifact.version) >= taken]

    def _describe_choice(
        self,
        settled: Settled,
        passed_over: Mapping[str, list[Assessment]],
        escaped: Sequence[Flaw],
    ) -> list[str]:
        rules = self.context.rules
        moved = {exclusion.name for exclusion in settled.exclusions}
        taken, held, replaced = {}, {}, []
        for member in settled.releases:
            if member.name in passed_over:
                held[member.name] = member.version
            if not member.is_new:
                continue
            is_chief = rules.covering(*member.key) and not rules.is_support_library(*member.key)
            if is_chief or member.name in passed_over or member.name in moved:
                taken[member.name] = member.version
            installed = self._installed.get(member.name)
            if installed and installed.rejected:
                replaced.append(installed)

        messages = []
        causes = [*escaped, *(exclusion.flaw for exclusion in settled.exclusions)]
        if passed_over:
            # A package that stays installed is named if it is all that we kept from moving.
            messages.append(self._report.substitution(taken or held, passed_over, settled.releases))
        elif causes and taken:
            messages.append(self._report.escape(taken, causes[0]))
        # That a companion follows its framework goes without saying. Of the others it does not.
        for exclusion in settled.exclusions if passed_over else settled.exclusions[1:]:
            is_told = exclusion.flaw.of_kernels or exclusion.flaw.mend is Mend.FOLLOW_FRAMEWORK
            if exclusion.name in taken and not is_told:
                messages[-1] += f"\n{exclusion.flaw}"
        if replaced:
            messages.append(self._report.replacement(replaced))
        return messages

    def _remark(self, member: Member) -> str | None:
        assessment = member.assessment
        if not assessment or member.standing is Standing.BYSTANDER:
            return None
        if not member.is_new and not assessment.verdict.fails:
            return None
        if member.is_new and (assessment.kernels.known or assessment.verdict.fails):
            self.judged.append(member.name)
        return self._report.remark(assessment)

    def explain_refusal(self, name: str, versions: Collection[str]) -> str:
        """For a requirement that only these rejected `versions` would have met."""
        wanted = set(map(version_of, versions))
        rejections = []
        for rejection in self._rejections():
            artifact = rejection.artifact
            if artifact.name == name and version_of(artifact.version) in wanted:
                rejections.append(rejection)
        return self._report.refusal(rejections)

    def explain_no_use(self, name: str) -> str:
        return self._report.no_use(name, self._rejections())

    def explain_flaw(self, flaw: Flaw) -> str:
        return self._report.refusal_over(flaw, self._rejections())

    def explain_failure(self) -> str:
        return self._report.failure(self._rejections(), with_advice=True)

    def explain_late_failure(self) -> str:
        # Every install that we changed words this, so it must not cost a search for advice.
        return self._report.failure(self._rejections(), with_advice=False)

    def explain_build_choice(self) -> str:
        return self._report.build_choice(self._rejections())

    def explain_unfit_build_requirement(self) -> str:
        return self._report.unfit_build_requirement(self._rejections())

    def _rejections(self) -> list[Assessment]:
        rejections = list(self._filter.builds.rejections)
        for installed in self._installed.values():
            if installed and installed.rejected:
                rejections.append(installed)
        return rejections
