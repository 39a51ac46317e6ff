"""Judges single conda builds: by their declared GPU range, their toolkit and their code."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from gpu_arch.base.names import CONDA
from gpu_arch.base.settings import FILTER
from gpu_arch.context import Context
from gpu_arch.evidence import Effort, contents_of_row
from gpu_arch.judge.conda.records import ARCH_FLOOR, TOOLKIT, Record, declared_ranges, toolkit_major
from gpu_arch.judge.filter import Assessment, BuildFilter
from gpu_arch.model import Capability, Evidence, KernelSet, Machine, Outcome, Verdict, judge
from gpu_arch.model.architectures import KNOWN_CAPABILITIES
from gpu_arch.packages.artifact import Artifact, InstalledFiles
from gpu_arch.packages.conda_spec import is_cpu_build, is_cuda_build
from gpu_arch.packages.metadata import Package
from gpu_arch.packages.platforms import platform_of

#: Whether a spec, like `__cuda_arch >=7.5`, allows a version. Each host has its own matching.
Allows = Callable[[str, str], bool]


def package_of(record: Record) -> Package:
    requires, constrains = tuple(record.depends), tuple(record.constrains)
    return Package(
        CONDA, record.name, record.version, record.build, record.subdir, requires, constrains
    )


def artifact_of(record: Record) -> Artifact:
    url = record.get("url", None) or ""
    return Artifact(
        CONDA,
        record.name,
        record.version,
        record.build,
        platform_of(record.subdir),
        record.fn,
        record.get("sha256", None) or None,
        url if url.startswith(("http:", "https:", "file:")) else None,
        tuple(record.depends),
        size=record.get("size", None) or None,
    )


def installed_files(record: Record, prefix: str) -> InstalledFiles:
    """List a package's files. Only an environment's own record has them."""
    sha256 = record.get("sha256", None) or None
    return InstalledFiles(package_of(record), prefix, record.files, sha256)


def is_for_cuda(package: Package) -> bool:
    if is_cpu_build(package.build):
        return False
    return is_cuda_build(package.build) or bool(package.stated_cuda)


def cuda_major(package: Package) -> int | None:
    """Return the CUDA major that a build is for, even if it only constrains the toolkit."""
    if package.name == TOOLKIT:
        return toolkit_major(package)
    return replace(package, requires=package.requires + package.constrains).stated_cuda


class CondaBuilds:
    """Judges single builds. Each method returns None for a build that needs no verdict.

    `is_choosing` is False where an environment is only reported on. No GPU is then left out, and
    there is time to read a CUDA package that has no rule.
    """

    def __init__(self, context: Context, allows: Allows, is_choosing: bool = True) -> None:
        self.context = context
        self.filter = BuildFilter(context, is_choosing)
        self._for_all_gpus = BuildFilter(context, is_choosing=False)
        self._allows = allows
        self._is_choosing = is_choosing

    def for_machine(self, machine: Machine) -> CondaBuilds:
        """Return a silent copy, for trying out what other GPUs would get."""
        silent = replace(self.context.for_machine(machine), say=lambda _: None)
        return CondaBuilds(silent, self._allows)

    def family(self, name: str) -> tuple[str, ...]:
        """Return the packages of a covered project."""
        return self.context.rules.family(CONDA, name)

    def is_judged(self, name: str) -> bool:
        """Tell whether a package is covered, or has no rule and is known to hold kernels."""
        rules = self.context.rules
        if rules.of(CONDA, name):
            return bool(self.family(name))
        rows = self.context.catalog.builds(CONDA, name)
        return any(contents_of_row(row, rules).kernels.groups for row in rows)

    def by_metadata(self, record: Record) -> Assessment | None:
        """Return a failing verdict if the record alone rules the build out."""
        verdict = self.out_of_range(record) or self._dropped(record)
        if not verdict:
            return None
        rejected = self.context.settings.mode == FILTER
        return Assessment(artifact_of(record), KernelSet.unmeasured(), verdict, rejected)

    def offered(self, record: Record, read: bool = False) -> Assessment | None:
        """Judge a channel's build. With `read`, a covered file that the catalog lacks is read."""
        if ruled_out := self.by_metadata(record):
            return ruled_out
        if self.family(record.name):
            return self._covered(record, lambda one: one.assess(artifact_of(record), read))
        return self.without_rule(record)

    def installed(self, record: Record, prefix: str) -> Assessment | None:
        """Judge an installed build, by its files if its hash is new to us."""
        if ruled_out := self.by_metadata(record):
            return ruled_out
        if self.family(record.name):
            files = installed_files(record, prefix)
            return self._covered(record, lambda one: one.assess_installed(files))
        if not self._is_choosing and package_of(record).stated_cuda:
            return self.filter.assess_without_rule(installed_files(record, prefix))
        return self.without_rule(record)

    def _covered(
        self, record: Record, assess: Callable[[BuildFilter], Assessment | None]
    ) -> Assessment | None:
        """Judge a covered build. A misfit that is no ground for a refusal is still avoided."""
        may_refuse = self.filter.may_set_aside(CONDA, record.name)
        assessment = assess(self.filter if may_refuse else self._for_all_gpus)
        if not assessment or (may_refuse and assessment.rejected):
            return assessment
        avoided = assessment.verdict.fails and self.context.settings.mode == FILTER
        return replace(assessment, rejected=False, avoided=avoided)

    def without_rule(self, record: Record, effort: Effort = Effort.RECALL) -> Assessment | None:
        """Judge a build that has been measured, though its package has no rule."""
        if record.subdir == "noarch":
            return None
        return self.filter.assess_without_rule(artifact_of(record), effort)

    def out_of_range(self, record: Record) -> Verdict | None:
        for spec in declared_ranges(record):
            outside = []
            for gpu in self.context.machine.distinct:
                if not self._admits(spec, gpu.capability):
                    outside.append(str(gpu.capability))
            if outside:
                reason = f"it asks for {spec}, which leaves out {' and '.join(outside)}"
                return Verdict(Outcome.FAILS, reason, Evidence.DECLARED)
        return None

    def _admits(self, spec: str, gpu: Capability) -> bool:
        versions = [gpu]
        if spec.startswith(ARCH_FLOOR):
            versions += [older for older in KNOWN_CAPABILITIES if older < gpu]
        return any(self._allows(spec, str(version)) for version in versions)

    def _dropped(self, record: Record) -> Verdict | None:
        if not (major := toolkit_major(record)):
            return None
        # The driver is left to `__cuda`, which cuda-version constrains itself.
        verdict = judge(KernelSet.unmeasured(major), Machine(self.context.machine.gpus))
        return verdict if verdict.fails else None
