"""Works out which toolkit an environment needs, and whether a given one works. It does no I/O."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from gpu_arch.model import Capability, CudaVersion, Machine
from gpu_arch.model.architectures import (
    NEWEST_TOOLKIT,
    canonical,
    first_toolkit_for,
    oldest_capability,
)
from gpu_arch.toolkit.installed import HostCompiler, Toolkit

_OLDEST_MAJOR = 9
#: Stands for the last release of a major.
_ANY_MINOR = 99


class Fault(Enum):
    WRONG_MAJOR = "wrong-major"
    UNKNOWN_GPU = "unknown-gpu"
    TOO_NEW_FOR_DRIVER = "too-new-for-driver"
    HOST_COMPILER = "host-compiler"


class Objection(NamedTuple):
    """`reason` completes a sentence that starts with the toolkit."""

    fault: Fault
    reason: str


class Framework(NamedTuple):
    """The build of torch that an extension is compiled against."""

    name: str
    #: Empty where only its CUDA is known.
    version: str
    #: None for a CPU build.
    cuda: CudaVersion | None

    def __str__(self) -> str:
        return f"{self.name} {self.version or f'for CUDA {self.cuda}'}"


@dataclass(frozen=True)
class Demand:
    machine: Machine
    framework: Framework | None = None

    @property
    def major(self) -> int | None:
        """Return the CUDA major of the toolkit to get, or None if no toolkit can work."""
        newest = self._framework_cuda or NEWEST_TOOLKIT
        for major in range(newest.major, _OLDEST_MAJOR - 1, -1):
            if not self._objections_to_release(CudaVersion(major, _ANY_MINOR)):
                return major
        return None

    @property
    def why_none_serves(self) -> str:
        """Explain why `major` is None."""
        cuda = self._framework_cuda
        if cuda:
            objection = self._objections_to_release(CudaVersion(cuda.major, _ANY_MINOR))[0]
            return f"{self.framework} needs CUDA {cuda.major}, which {objection.reason}"
        return f"no release of CUDA serves {self.machine}"

    @property
    def lowest_release(self) -> CudaVersion | None:
        """Return the first release of `major` that compiles for every GPU."""
        if not self.major:
            return None
        firsts = [first_toolkit_for(gpu.capability) for gpu in self.machine.distinct]
        return max([CudaVersion(self.major, 0), *filter(None, firsts)])

    def best_among(self, releases: Iterable[CudaVersion]) -> CudaVersion | None:
        """Pick the release nearest the framework's CUDA, or else nearest the driver's."""
        serving = [release for release in releases if release.major == self.major]
        serving = [release for release in serving if not self._objections_to_release(release)]
        ideal = self._framework_cuda or self.machine.driver
        if not ideal:
            return max(serving, default=None)
        not_newer = [release for release in serving if release <= ideal]
        return max(not_newer, default=None) or min(serving, default=None)

    def objections(self, toolkit: Toolkit, gcc: HostCompiler | None) -> list[Objection]:
        """Return the reasons why a toolkit would fail, when it runs with `gcc`."""
        objections = self._objections_to_release(toolkit.version, toolkit.capabilities)
        if gcc and toolkit.newest_gcc and gcc.major > toolkit.newest_gcc:
            reason = f"takes gcc {toolkit.newest_gcc} at most, and {gcc.path} is gcc {gcc.major}"
            objections.append(Objection(Fault.HOST_COMPILER, reason))
        return objections

    def target_for(self, gpu: Capability, listed: frozenset[Capability]) -> Capability:
        """Return what is compiled for a GPU. torch clamps a newer GPU to its newest target."""
        newest = max(listed, default=gpu)
        return min(gpu, newest) if self.framework and newest.major == gpu.major else gpu

    @property
    def _framework_cuda(self) -> CudaVersion | None:
        return self.framework.cuda if self.framework else None

    def _objections_to_release(
        self, release: CudaVersion, listed: frozenset[Capability] = frozenset()
    ) -> list[Objection]:
        objections = []
        cuda, driver = self._framework_cuda, self.machine.driver
        if cuda and release.major != cuda.major:
            reason = f"is not of CUDA {cuda.major}, as {self.framework} is"
            objections.append(Objection(Fault.WRONG_MAJOR, reason))
        for gpu in self.machine.distinct:
            if not _compiles_for(release, listed, self.target_for(gpu.capability, listed)):
                objections.append(Objection(Fault.UNKNOWN_GPU, f"cannot compile for GPU {gpu}"))
        if driver and driver.major < release.major:
            reason = f"builds what the driver (CUDA {driver}) does not run"
            objections.append(Objection(Fault.TOO_NEW_FOR_DRIVER, reason))
        return objections


def _compiles_for(release: CudaVersion, listed: frozenset[Capability], gpu: Capability) -> bool:
    """Check the compiler's own list of GPUs if it has one, and otherwise our tables."""
    if listed:
        return canonical(gpu) in map(canonical, listed)
    oldest, first = oldest_capability(release.major), first_toolkit_for(gpu)
    is_dropped = oldest is not None and gpu < oldest
    return not is_dropped and (first is None or first <= release)
