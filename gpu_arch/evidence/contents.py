"""Apply a project's rule to a measurement, and judge the result. No file is read here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from gpu_arch.base.names import normalize, required_name
from gpu_arch.catalog.rows import CatalogBuild
from gpu_arch.catalog.rules import Rule, Rules, Unsupported
from gpu_arch.errors import GpuArchError
from gpu_arch.model import (
    Capability,
    Evidence,
    GpuVerdict,
    KernelSet,
    Machine,
    Outcome,
    Verdict,
    judge,
)
from gpu_arch.model.architectures import canonical
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import version_of
from gpu_arch.scan import Library, Scan

IN_DEPENDENCY = "its kernels are in a package that it depends on"
AT_RUN_TIME = "it compiles its kernels at run time"
_WORST_LAST = list(Outcome)


@dataclass(frozen=True)
class Contents:
    """The CUDA code that a build is known to hold, interpreted by its project's rule."""

    kernels: KernelSet
    #: The name and code of each project that it bundles, as some frameworks bundle cuDNN.
    bundled: tuple[tuple[str, KernelSet], ...] = ()
    unsupported: tuple[Unsupported, ...] = ()
    #: Why `kernels` is unknown, if there is a specific reason.
    unknown_because: str = ""
    #: Whether it may only add faster kernels for a few GPUs to those of another package.
    may_be_supplement: bool = False
    requires: tuple[str, ...] = field(default=(), compare=False)
    scan: Scan | None = field(default=None, compare=False)
    #: The libraries that `kernels` was computed from, if their names are known.
    libraries: tuple[Library, ...] = field(default=(), compare=False)
    #: False if this is a guess that a higher `Effort` might improve.
    settled: bool = field(default=True, compare=False)
    #: Whether a remote file had to be read for it just now.
    fetched: bool = field(default=False, compare=False)
    #: The error that prevented reading the build.
    error: GpuArchError | None = field(default=None, compare=False)

    @property
    def in_dependency(self) -> bool:
        return self.unknown_because == IN_DEPENDENCY

    def verdict(self, machine: Machine) -> Verdict:
        verdict = self.verdict_of_code(machine)
        for unsupported in self.unsupported:
            verdict = _apply_unsupported(unsupported, verdict)
        return verdict

    def verdict_of_code(self, machine: Machine) -> Verdict:
        """Judge the code alone, ignoring GPUs that a rule only declares unsupported."""
        verdict = judge(self.kernels, machine)
        if self.unknown_because:
            return _explain_unknown(verdict, self.unknown_because)
        if self.may_be_supplement:
            return _doubtful_at_worst(verdict, self.kernels)
        for project, kernels in self.bundled:
            inner = judge(replace(kernels, evidence=self.kernels.evidence), machine)
            if _WORST_LAST.index(inner.outcome) > _WORST_LAST.index(verdict.outcome):
                verdict = replace(inner, reason=f"it has {project} inside, and {inner.reason}")
        return verdict

    def of_twin(self) -> Contents:
        """Return a copy that is marked as measured on another file of the same release."""
        if self.kernels.evidence is not Evidence.MEASURED:
            return self
        return replace(self, kernels=replace(self.kernels, evidence=Evidence.SIBLING))


@lru_cache(maxsize=4096)
def contents_of_row(build: CatalogBuild, rules: Rules) -> Contents:
    return interpret(build.artifact(), build.code, rules)


def contents_of_scan(scan: Scan, rules: Rules, core: Sequence[str] = ()) -> Contents:
    """Interpret the scan of a file or folder. `core` overrides its rule's core libraries."""
    rule = _rule_of_scan(scan, rules)
    if core:
        rule = rule or Rule("")
        rule = rule._replace(core=tuple(core), majority=True, compiles_at_run_time=False)
    return _interpret(Artifact.of_package(scan.package), scan, rule, rules)


def interpret(artifact: Artifact, code: Scan | KernelSet, rules: Rules) -> Contents:
    return _interpret(artifact, code, rules.of(artifact.ecosystem, artifact.name), rules)


def unmeasured(artifact: Artifact, rules: Rules) -> Contents:
    """Return the contents of a build that has not been read."""
    return interpret(artifact, KernelSet.unmeasured(artifact.stated_cuda), rules)


def _interpret(
    artifact: Artifact, code: Scan | KernelSet, rule: Rule | None, rules: Rules
) -> Contents:
    if isinstance(code, Scan):
        contents = _of_libraries(code, rule, rules)
        artifact = replace(artifact, requires=artifact.requires or code.package.requires)
    else:
        contents = Contents(code)
    contents = replace(contents, requires=artifact.requires)
    if not rule:
        return replace(contents, may_be_supplement=contents.kernels.is_only_specific)

    version = version_of(artifact.version)
    unsupported = [one for one in rule.unsupported if version_of(one.since) <= version]
    contents = replace(contents, unsupported=tuple(unsupported))
    # In both cases the package's own kernels, or their absence, would mislead.
    if rule.compiles_at_run_time:
        reason = AT_RUN_TIME
    elif not _has_deciding_code(code, rule) and _depends_on_own_project(artifact, rule):
        reason = IN_DEPENDENCY
    else:
        return contents
    kernels = KernelSet.unmeasured(artifact.stated_cuda)
    return replace(contents, kernels=kernels, unknown_because=reason, libraries=(), bundled=())


def _of_libraries(scan: Scan, rule: Rule | None, rules: Rules) -> Contents:
    core = scan.core_libraries(rule.core) if rule else []
    if not rule or not core:
        return Contents(scan.kernel_set(), scan=scan, libraries=scan.libraries)
    bundled = []
    for other in rules.covered():
        if other.vendor_binaries and other.name != rule.name and scan.core_libraries(other.core):
            bundled.append((other.name, scan.kernel_set(other.core, other.majority)))
    kernels = scan.kernel_set(rule.core, rule.majority)
    return Contents(kernels, tuple(bundled), scan=scan, libraries=tuple(core))


def _has_deciding_code(code: Scan | KernelSet, rule: Rule) -> bool:
    """Tell whether a build holds a core library, or any CUDA code if its rule names no core."""
    if isinstance(code, KernelSet):
        return bool(code.groups) and (code.core or not rule.core)
    return bool(code.core_libraries(rule.core) if rule.core else code.libraries)


def _depends_on_own_project(artifact: Artifact, rule: Rule) -> bool:
    """Tell whether a CUDA build depends on another package of its own project."""
    if not rule.covers or artifact.says_cpu:
        return False
    family = {normalize(name) for name in rule.names(artifact.ecosystem)}
    needed = {normalize(required_name(text)) for text in artifact.requires if "extra" not in text}
    return bool((family - {normalize(artifact.name)}) & needed)


def _rule_of_scan(scan: Scan, rules: Rules) -> Rule | None:
    """Find a scan's rule by the package's name, or else by the core libraries that it holds."""
    if scan.package.name:
        return rules.of(scan.package.ecosystem, scan.package.name)
    matching = [rule for rule in rules if scan.core_libraries(rule.core)]
    return matching[0] if len(matching) == 1 else None


def measured_kernels(scan: Scan, rules: Rules) -> KernelSet:
    """Return the code that a scan found, even if its rule says that this code does not decide."""
    return _of_libraries(scan, _rule_of_scan(scan, rules), rules).kernels


def core_libraries_of(scan: Scan, rules: Rules) -> list[Library]:
    rule = _rule_of_scan(scan, rules)
    return scan.core_libraries(rule.core) if rule else []


def _apply_unsupported(entry: Unsupported, verdict: Verdict) -> Verdict:
    """Fail the GPUs that a rule declares unsupported. A measured failure keeps its own reason."""
    gpus, reasons = [], []
    for judged in verdict.gpus:
        if _is_unsupported(entry, judged):
            reasons.append(f"on {judged.gpu.capability} {entry.reason} (see {entry.source})")
            judged = GpuVerdict(judged.gpu, Outcome.FAILS, reasons[-1])
        gpus.append(judged)
    if verdict.fails or not reasons:
        return verdict
    return Verdict(Outcome.FAILS, "; ".join(reasons), Evidence.DECLARED, tuple(gpus))


def _is_unsupported(entry: Unsupported, judged: GpuVerdict) -> bool:
    capability = canonical(judged.gpu.capability)
    if entry.gpus_from and capability < Capability.parse(entry.gpus_from):
        return False
    if entry.gpus_below and capability >= Capability.parse(entry.gpus_below):
        return False
    return judged.outcome is Outcome.JIT if entry.through_ptx else judged.outcome is not Outcome.CPU


def _doubtful_at_worst(verdict: Verdict, kernels: KernelSet) -> Verdict:
    """Downgrade failures for lack of code to doubts. Failures of the driver remain."""
    gpus = []
    for judged in verdict.gpus:
        has_code = any(target.reaches(judged.gpu.capability) for target in kernels.targets)
        if judged.outcome is Outcome.FAILS and not has_code:
            judged = replace(judged, outcome=Outcome.DOUBTFUL)
        gpus.append(judged)
    if not verdict.fails or any(judged.outcome is Outcome.FAILS for judged in gpus):
        return verdict
    return replace(verdict, outcome=Outcome.DOUBTFUL, gpus=tuple(gpus))


def _explain_unknown(verdict: Verdict, reason: str) -> Verdict:
    """Give `reason` for each outcome that is unknown."""
    gpus = []
    for judged in verdict.gpus:
        gpus.append(replace(judged, reason=reason) if judged.outcome is Outcome.UNKNOWN else judged)
    if verdict.outcome is Outcome.UNKNOWN:
        return replace(verdict, reason=reason, gpus=tuple(gpus))
    return replace(verdict, gpus=tuple(gpus))
