"""Judges single builds against the GPUs, and decides which of them an installer must reject."""

from __future__ import annotations

from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, replace

from gpu_arch.base.names import PYPI
from gpu_arch.base.settings import FILTER, OFF
from gpu_arch.base.source import LocalFile
from gpu_arch.catalog import rules
from gpu_arch.catalog.rules import Rule
from gpu_arch.context import Context
from gpu_arch.detect import Status
from gpu_arch.evidence import Contents, Effort, contents_of, contents_of_row
from gpu_arch.evidence.contents import unmeasured
from gpu_arch.model import Evidence, Gpu, KernelSet, Machine, Outcome, Verdict
from gpu_arch.packages.artifact import Artifact, InstalledFiles
from gpu_arch.packages.metadata import Package
from gpu_arch.report.words import card

#: After this many remote builds of a project have been read and found unfit, no more are read.
MAX_UNFIT_READS = 6


@dataclass(frozen=True)
class Assessment:
    """The verdict on one build. `rejected` says that the host must not take it."""

    artifact: Artifact
    kernels: KernelSet
    verdict: Verdict
    rejected: bool = False
    #: Whether the host is to take another build if one fits.
    avoided: bool = False

    @classmethod
    def of(cls, artifact: Artifact, contents: Contents, machine: Machine) -> Assessment:
        return cls(artifact, contents.kernels, contents.verdict(machine))


class BuildFilter:
    """Judges the builds of covered projects for one command, and remembers its rejections.

    Its methods return None for a build that no rule covers, and for one whose kernels are in a
    dependency, since that dependency gets its own verdict.
    """

    def __init__(self, context: Context, is_choosing: bool = True) -> None:
        self.context = context
        #: True for a host that calls `tell_unserved` on its result. A companion that it only
        #: considered is then not worth a warning.
        self.tells_of_result = False
        #: False where builds are only reported on, so that no GPU is left out.
        self._is_choosing = is_choosing
        self._assessments: dict[Artifact, Assessment | None] = {}
        self._served: dict[tuple[str, str], tuple[Gpu, ...]] = {}
        self._unfit_reads: Counter[str] = Counter()
        self._downloaded: set[Artifact] = set()
        self._warned_of_reading = False

    @property
    def active(self) -> bool:
        """Tell whether there is a GPU to filter for. Warn once if detection failed."""
        if self.context.settings.mode == OFF:
            return False
        detection = self.context.detection
        if detection.status is Status.ERROR:
            self.context.say(
                f"warning: cannot detect the GPUs ({detection.trouble}), so nothing is filtered; "
                "name them in GPU_ARCH_OVERRIDE"
            )
        elif detection.trouble:
            self.context.say(f"warning: {detection.trouble}; going by {detection.machine}")
        for notice in detection.notices:
            self.context.say(notice)
        return bool(detection.machine.gpus)

    @property
    def rejections(self) -> list[Assessment]:
        """Return the rejected builds, in the order in which the host asked about them."""
        assessments = filter(None, self._assessments.values())
        return [assessment for assessment in assessments if assessment.rejected]

    def machine_for(self, ecosystem: str, name: str) -> Machine:
        """Return the machine without the GPUs that no release of a package's project runs on.

        Filtering cannot help those GPUs, and they must not block a build for the others.
        """
        rule = self.context.rules.covering(ecosystem, name)
        if not rule:
            return self.context.machine
        machine = self._machine_served(ecosystem, name, rule)
        if not (self.tells_of_result and rule.built_against):
            self._warn_of_gpus_beyond(machine, rule)
        return machine

    def may_set_aside(self, ecosystem: str, name: str) -> bool:
        """Tell whether an installer would keep a covered package's misfits from these GPUs."""
        rule = self.context.rules.covering(ecosystem, name)
        if not rule or rule.action != rules.FILTER:
            return False
        return bool(self._machine_served(ecosystem, name, rule).gpus)

    def tell_unserved(self, package: Package) -> None:
        """Warn of each GPU that `machine_for` leaves out, unless a companion needs none."""
        ecosystem, name = package.ecosystem, package.name
        rule = self.context.rules.covering(ecosystem, name)
        if rule and rule.built_against:
            rows = self.context.catalog.builds(ecosystem, name)
            own = [row for row in rows if row.version == package.version]
            if own and not any(
                contents_of_row(row, self.context.rules).kernels.groups for row in own
            ):
                return
        if rule and self.active:
            self._warn_of_gpus_beyond(self._machine_served(ecosystem, name, rule), rule)

    def _warn_of_gpus_beyond(self, served: Machine, rule: Rule) -> None:
        consequence = "that GPU is left out of the choice" if served.gpus else "none is set aside"
        for gpu in self.context.machine.distinct:
            if gpu not in served.gpus:
                self.context.say(
                    f"warning: no known release of {rule.name} runs on your {card(gpu)}, "
                    f"so {consequence}"
                )

    def _machine_served(self, ecosystem: str, name: str, rule: Rule) -> Machine:
        machine = self.context.machine
        if rule.action != rules.FILTER or not self._is_choosing:
            return machine
        is_all_or_nothing = len(machine.distinct) == 1 and _is_only_for_gpus(ecosystem, rule)
        if is_all_or_nothing or self.is_of_no_use(ecosystem, name):
            return machine
        return replace(machine, gpus=self._served_gpus(ecosystem, rule))

    def is_of_no_use(self, ecosystem: str, name: str) -> bool:
        """Tell whether a package needs a GPU, and no release of it runs on any of these."""
        rule = self.context.rules.covering(ecosystem, name)
        if not rule or not _is_only_for_gpus(ecosystem, rule):
            return False
        return not self._served_gpus(ecosystem, rule)

    def _served_gpus(self, ecosystem: str, rule: Rule) -> tuple[Gpu, ...]:
        if (ecosystem, rule.name) not in self._served:
            gpus = self.context.machine.distinct
            served = tuple(gpu for gpu in gpus if self._may_be_served(gpu, ecosystem, rule))
            self._served[ecosystem, rule.name] = served
        return self._served[ecosystem, rule.name]

    def assess(self, artifact: Artifact, read: bool = True) -> Assessment | None:
        """Judge a published build. With `read`, fetch from the file if the catalog lacks it."""
        rule = self._rule_to_apply(artifact)
        if not rule:
            return None
        if artifact in self._assessments:
            return self._assessments[artifact]

        contents = contents_of(artifact, self.context, Effort.RECALL)
        if not contents.settled:
            has_reads_left = self._unfit_reads[rule.name] < MAX_UNFIT_READS
            # The CUDA major in a remote build's name may already rule it out, with no read.
            by_name = unmeasured(artifact, self.context.rules)
            machine = self.machine_for(artifact.ecosystem, artifact.name)
            if not artifact.is_local and by_name.verdict_of_code(machine).fails:
                contents = by_name
            elif not read:
                # Do not reject on a guess while the file itself could still be read.
                guess = self._assessment(artifact, contents, rule)
                return replace(guess, rejected=False) if guess else None
            elif rule.action != rules.FILTER or artifact.is_local or has_reads_left:
                contents = self._read(artifact, rule, Effort.READ)
            else:
                contents = self._read(artifact, rule, Effort.RECOGNISE)
                if not contents.kernels.known and not contents.unknown_because:
                    return self._pass_over_unread(artifact, contents, rule)

        self._assessments[artifact] = self._assessment(artifact, contents, rule)
        return self._assessments[artifact]

    def awaits_download(self, artifact: Artifact) -> bool:
        """Tell whether a remote file has no verdict yet, and must be downloaded to get one."""
        rule = self.context.rules.covering(artifact.ecosystem, artifact.name)
        assessment = self._assessments.get(artifact)
        if not rule or rule.probe or not assessment or artifact in self._downloaded:
            return False
        return not (assessment.kernels.known or assessment.verdict.fails or assessment.rejected)

    def assess_download(self, artifact: Artifact, path: str) -> Assessment | None:
        """Judge a file that `awaits_download`, by the copy that the host has fetched."""
        self._downloaded.add(artifact)
        rule = self._rule_to_apply(artifact)
        if rule:
            context = replace(self.context, download=lambda *_: nullcontext(LocalFile(path)))
            contents = self._read(artifact, rule, Effort.READ, context)
            self._assessments[artifact] = self._assessment(artifact, contents, rule)
        return self._assessments[artifact]

    def assess_installed(self, installed: InstalledFiles) -> Assessment | None:
        artifact = installed.artifact
        rule = self._rule_to_apply(artifact)
        if not rule:
            return None
        contents = contents_of(installed, self.context)
        if contents.error:
            self.context.say(f"warning: {artifact} could not be read: {contents.error}")
        return self._assessment(artifact, contents, rule)

    def assess_without_rule(
        self, build: Artifact | InstalledFiles, effort: Effort = Effort.RECALL
    ) -> Assessment | None:
        """Judge a build that is known to hold CUDA code, though no rule names its package.

        Nobody has said which of its libraries decide, so it is never rejected.
        """
        artifact = build.artifact if isinstance(build, InstalledFiles) else build
        if self.context.rules.of(artifact.ecosystem, artifact.name):
            return None
        contents = contents_of(build, self.context, effort)
        if not contents.kernels.groups or not self.active:
            return None
        verdict = contents.verdict(self.context.machine)
        avoided = verdict.fails and self.context.settings.mode == FILTER
        return Assessment(artifact, contents.kernels, verdict, avoided=avoided)

    def set_aside(self, artifact: Artifact, reason: str) -> Assessment:
        """Reject a build without judging its kernels, because it is no useful fallback."""
        verdict = Verdict(Outcome.UNKNOWN, reason, Evidence.NONE)
        assessment = Assessment(artifact, KernelSet.unmeasured(), verdict, rejected=True)
        self._assessments[artifact] = assessment
        return assessment

    def _rule_to_apply(self, artifact: Artifact) -> Rule | None:
        rule = self.context.rules.covering(artifact.ecosystem, artifact.name)
        if rule and self.active and self.machine_for(artifact.ecosystem, artifact.name).gpus:
            return rule
        return None

    def _may_be_served(self, gpu: Gpu, ecosystem: str, rule: Rule) -> bool:
        alone = Machine((gpu,))
        has_cuda_builds = False
        # The newest come first, since they are the likeliest to end the search.
        for build in reversed(self.context.catalog.builds(ecosystem, *rule.names(ecosystem))):
            contents = contents_of_row(build, self.context.rules)
            if contents.verdict_of_code(alone).works:
                return True
            has_cuda_builds |= bool(contents.kernels.groups)
        return not has_cuda_builds

    def _read(
        self, artifact: Artifact, rule: Rule, effort: Effort, context: Context | None = None
    ) -> Contents:
        contents = contents_of(artifact, context or self.context, effort)
        if contents.error and not self._warned_of_reading:
            self._warned_of_reading = True
            self.context.say(f"warning: {artifact} could not be read: {contents.error}")
        machine = self.machine_for(artifact.ecosystem, artifact.name)
        if contents.fetched and contents.verdict_of_code(machine).fails:
            self._unfit_reads[rule.name] += 1
        return contents

    def _pass_over_unread(
        self, artifact: Artifact, contents: Contents, rule: Rule
    ) -> Assessment | None:
        """Reject an unread build: after many misfits in a row, it is probably one too."""
        if not self._filters(rule):
            return self._assessment(artifact, contents, rule)
        self.context.say(
            f"note: after {MAX_UNFIT_READS} builds of {rule.name} that do not fit, the others "
            "are passed over unread; run the command again to read further"
        )
        reason = f"it was not read, since the {MAX_UNFIT_READS} before it did not fit"
        return self.set_aside(artifact, reason)

    def _filters(self, rule: Rule) -> bool:
        return rule.action == rules.FILTER and self.context.settings.mode == FILTER

    def _assessment(self, artifact: Artifact, contents: Contents, rule: Rule) -> Assessment | None:
        if contents.in_dependency:
            return None
        machine = self.machine_for(artifact.ecosystem, artifact.name)
        rejected = self._filters(rule) and contents.verdict_of_code(machine).fails
        return Assessment(artifact, contents.kernels, contents.verdict(machine), rejected)


def _is_only_for_gpus(ecosystem: str, rule: Rule) -> bool:
    """Tell whether a wheel is useless without a GPU. Too few conda builds are measured to say."""
    return ecosystem == PYPI and not rule.foundation and not rule.built_against
