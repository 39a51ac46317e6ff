"""Checks that torch is installed, and tells its kind of build without importing it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from gpu_arch.base.files import read_text
from gpu_arch.base.names import CONDA, PYPI
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Confidence, Cure, Finding, Grade
from gpu_arch.doctor.repair import Repair
from gpu_arch.errors import GpuArchError
from gpu_arch.judge.disk import flaw_of_cpu_build
from gpu_arch.packages.metadata import Package

INSTALLED, BUILD, RUNTIME = "torch.installed", "torch.build", "torch.runtime"
#: The findings that are about its own CUDA code.
KERNELS = ("kernels.torch", "kernels.conda.libtorch", "kernels.conda.pytorch")
_BY_HAND = Cure("Remove this torch, and install one: `gpu-arch suggest torch` says which.")
_INSTALLED_TWICE = "Both conda and pip have installed torch here. Remove both, and install one."
TORCH, CONDA_TORCH = "torch", "pytorch"
CUDA, CPU, ROCM, XPU = "CUDA", "CPU", "ROCm", "XPU"

#: In a local tag or a build string: `cpu`, `cu126`, `cuda12.6`.
_VARIANT = re.compile(r"(?<![a-z])(?:(cpu|rocm|xpu)|cu(?:da)?(1\d|[89])\.?(\d))")
_KIND_OF_VARIANT = {"cpu": CPU, "rocm": ROCM, "xpu": XPU}
#: In `torch/version.py`: `cuda: Optional[str] = '12.6'`, `hip = None`.
_ASSIGNMENT = re.compile(
    r"^(cuda|hip|xpu)\b[^=\n]*= *(?:None|['\"](\d{1,9}(?:\.\d{1,9})?))", re.MULTILINE | re.ASCII
)
_KIND_OF_LIBRARY = {"torch_cuda": CUDA, "torch_hip": ROCM, "torch_xpu": XPU}


@dataclass(frozen=True)
class Signal:
    """One clue to the kind of build. A weak clue counts only if there is no strong one."""

    source: str
    kind: str
    version: str = ""
    strong: bool = True

    @property
    def label(self) -> str:
        return f"{self.kind} {self.version}".strip()

    def contradicts(self, other: Signal) -> bool:
        if self.kind != other.kind:
            return True
        if not self.version or not other.version:
            return False
        return self.version.partition(".")[0] != other.version.partition(".")[0]

    def __str__(self) -> str:
        return f"{self.source}: {self.label}"


@dataclass(frozen=True)
class Flavour:
    """The kind of build. `kind` is None with no signals, or if those in `conflict` disagree."""

    signals: Sequence[Signal]
    kind: str | None = None
    version: str = ""
    conflict: Sequence[Signal] = ()

    @property
    def confidence(self) -> Confidence:
        agreeing = [signal for signal in self.signals if signal.kind == self.kind]
        if not any(signal.strong for signal in agreeing):
            return Confidence.LOW
        if len(agreeing) == 1:
            return Confidence.MEDIUM
        return Confidence.HIGH


def check(environment: Environment, repair: Repair) -> list[Finding]:
    """Check that torch is installed, and whether it is a CUDA, CPU, ROCm or XPU build."""
    installed = _check_installed(environment, repair)
    if installed.status is not Grade.PASS:
        return [installed, without_torch(BUILD, installed)]
    flavour = _identify(environment)
    if not flavour.kind:
        return [installed, _unknown_build(flavour, environment, repair)]
    return [installed, _known_build(flavour, environment, repair)]


def without_torch(name: str, installed: Finding) -> Finding:
    if installed.is_problem:
        return Finding(name, Grade.NOT_TESTED, "torch is missing", cause=installed.id)
    return Finding(name, Grade.NOT_APPLICABLE, "torch is not installed")


def unrecorded_code(environment: Environment, findings: Sequence[Finding]) -> list[Finding]:
    """Report a CUDA build whose libraries no package's record lists."""
    statuses = {finding.id: finding.status for finding in findings}
    if statuses.get(INSTALLED) is not Grade.PASS or not statuses.keys().isdisjoint(KERNELS):
        return []
    if _identify(environment).kind != CUDA:
        return []
    summary = "no package's record leads to torch's CUDA code"
    action = Cure("Add --runtime to try it, or give its library to `gpu-arch check`.")
    return [Finding(KERNELS[0], Grade.UNKNOWN, summary, action=action)]


def _check_installed(environment: Environment, repair: Repair) -> Finding:
    torch, folder = environment.framework, _torch_folder(environment)
    built_in_place = torch and any(map(os.path.isabs, torch.libraries))
    if folder or built_in_place:
        summary = f"{torch or TORCH} is installed"
        return Finding(INSTALLED, Grade.PASS, summary, (folder or str(torch),))
    if torch:
        summary = f"{torch} is recorded as installed, but its files are gone"
        return Finding(INSTALLED, Grade.FAIL, summary, (torch.record,), repair.reinstall(torch))

    needers = environment.needing(TORCH)
    if not needers:
        summary = "torch is not installed, and nothing here needs it"
        return Finding(INSTALLED, Grade.NOT_APPLICABLE, summary)
    summary = f"torch is missing, although it is needed by {needers[0].name}"
    if len(needers) > 1:
        summary += f" and {len(needers) - 1} more"
    evidence = tuple(f"{needer} requires it" for needer in needers)
    return Finding(INSTALLED, Grade.FAIL, summary, evidence, repair.install(TORCH, needers))


def _unknown_build(flavour: Flavour, environment: Environment, repair: Repair) -> Finding:
    torch = environment.framework
    action = _BY_HAND
    if torch and not torch.is_conda and environment.find(CONDA, CONDA_TORCH):
        action = Cure(_INSTALLED_TWICE)
    elif torch and flavour.conflict:
        action = repair.reinstall(torch)
    sides = " but ".join(f"{signal.source} says {signal.label}" for signal in flavour.conflict)
    summary = f"the kind of {_release(environment)} is unknown: {sides or 'nothing in it says'}"
    evidence = tuple(map(str, flavour.signals))
    return Finding(BUILD, Grade.UNKNOWN, summary, evidence, action, Confidence.LOW)


def _known_build(flavour: Flavour, environment: Environment, repair: Repair) -> Finding:
    torch = environment.framework
    article = "an" if flavour.kind == XPU else "a"
    kind = f"{flavour.kind} {flavour.version}".strip()
    summary = f"{_release(environment)} is {article} {kind} build"
    if torch and torch.is_conda:
        summary += " from conda"
    evidence = tuple(map(str, flavour.signals))
    finding = Finding(BUILD, Grade.PASS, summary, evidence, confidence=flavour.confidence)

    package = torch.package if torch else Package(PYPI, TORCH)
    if flavour.kind == CPU and flaw_of_cpu_build(package, environment.context):
        action = repair.replace(torch) if torch else _BY_HAND
        summary += ", which cannot use the GPU"
        return replace(finding, status=Grade.FAIL, summary=summary, action=action)
    if flavour.kind in (ROCM, XPU):
        summary += ", for another maker's GPUs; it is not judged"
        return replace(finding, status=Grade.NOT_APPLICABLE, summary=summary, note=True)
    return replace(finding, note=flavour.kind == CPU)


def _release(environment: Environment) -> str:
    torch = environment.framework
    return f"{torch.name} {torch.package.version}" if torch else TORCH


def _identify(environment: Environment) -> Flavour:
    signals = list(_signals(environment))
    if not signals:
        return Flavour(signals)
    deciding = [signal for signal in signals if signal.strong] or signals
    for first, second in combinations(deciding, 2):
        if first.contradicts(second):
            return Flavour(signals, conflict=(first, second))

    # A weak signal may still know the version.
    kind = deciding[0].kind
    for signal in (*deciding, *signals):
        if signal.kind == kind and signal.version:
            return Flavour(signals, kind, signal.version)
    return Flavour(signals, kind)


def _torch_folder(environment: Environment) -> str | None:
    """Return the folder of the torch that Python would import."""
    for site in environment.python.folders:
        folder = os.path.join(site, TORCH)
        if os.path.isfile(os.path.join(folder, "__init__.py")):
            return folder
    return None


def _signals(environment: Environment) -> Iterator[Signal]:
    torch, folder = environment.framework, _torch_folder(environment)
    if folder:
        yield from _from_version_file(os.path.join(folder, "version.py"))
    if torch and not torch.is_conda:
        tag = torch.package.version.partition("+")[2]
        yield from _from_variant(f"the version tag +{tag}", tag)
        # A CPU wheel for Windows lists them too, under markers for Linux.
        applying = tuple(map(str, environment.requirements(torch)))
        cuda = Package(requires=applying).stated_cuda
        if cuda:
            yield Signal("its nvidia-* requirements", CUDA, str(cuda), strong=False)
    if folder:
        yield from _from_libraries(os.path.join(folder, "lib"))
    record = environment.find(CONDA, CONDA_TORCH)
    if record and (not folder or folder.startswith(record.root + os.sep)):
        yield from _from_variant(f"conda's record {record}", record.package.build)


def _from_variant(source: str, variant: str) -> Iterator[Signal]:
    match = _VARIANT.search(variant.lower())
    if not match:
        return
    word, major, minor = match.groups()
    if word:
        yield Signal(source, _KIND_OF_VARIANT[word])
    else:
        yield Signal(source, CUDA, f"{major}.{minor}")


def _from_version_file(path: str) -> Iterator[Signal]:
    try:
        versions = dict(_ASSIGNMENT.findall(read_text(path)))
    except GpuArchError:
        return
    source = "torch/version.py"
    if versions.get("cuda"):
        yield Signal(source, CUDA, versions["cuda"])
    if versions.get("hip"):
        yield Signal(source, ROCM, versions["hip"])
    if versions.get("xpu"):
        yield Signal(source, XPU)
    if "cuda" in versions and not any(versions.values()):
        yield Signal(source, CPU)


def _from_libraries(folder: str) -> Iterator[Signal]:
    try:
        files = sorted(os.listdir(folder))
    except OSError:
        return
    by_stem = {name.removeprefix("lib").partition(".")[0]: name for name in files}
    for stem, kind in _KIND_OF_LIBRARY.items():
        if stem in by_stem:
            yield Signal(f"torch/lib/{by_stem[stem]}", kind)
    if "torch_cpu" in by_stem and by_stem.keys().isdisjoint(_KIND_OF_LIBRARY):
        # conda and Linux distributions keep the GPU library elsewhere.
        yield Signal("torch/lib has no GPU library", CPU, strong=False)
