"""Whether the installed torch is a CUDA, CPU, ROCm or XPU build, without importing it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from gpu_arch.base.files import read_text
from gpu_arch.base.names import CONDA
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Confidence
from gpu_arch.errors import GpuArchError
from gpu_arch.packages.metadata import Package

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
    """One source's word on the build. A weak one never outvotes or contradicts a strong one."""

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
    """`kind` is None if nothing says, or if the two signals in `conflict` disagree."""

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


def identify(environment: Environment) -> Flavour:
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


def torch_folder(environment: Environment) -> str | None:
    """The one that Python would import."""
    for site in environment.python.folders:
        folder = os.path.join(site, TORCH)
        if os.path.isfile(os.path.join(folder, "__init__.py")):
            return folder
    return None


def _signals(environment: Environment) -> Iterator[Signal]:
    torch, folder = environment.framework, torch_folder(environment)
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
