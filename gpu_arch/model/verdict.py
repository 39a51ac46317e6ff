"""Judge a build by how its fatbin entries load. Only the model compares architectures."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from gpu_arch.model import architectures
from gpu_arch.model.architectures import Gpu, Machine
from gpu_arch.model.kernels import (
    CLEAR_MAJORITY,
    ENOUGH,
    LEAST_OF_A_LIBRARY,
    MAJORITY,
    TRACE,
    Evidence,
    KernelPart,
    KernelSet,
)
from gpu_arch.model.targets import FatbinEntry, Group, Packing
from gpu_arch.model.versions import Capability, CudaVersion

_ONLY_LTO = "it holds only LTO IR, which a program must link at run time"
#: From this major on, a runtime works with the driver of any minor.
_FIRST_WITH_ANY_MINOR = 11


class Outcome(str, Enum):
    """From best to worst."""

    CPU = "cpu"
    RUNS = "runs"
    JIT = "jit"
    UNKNOWN = "unknown"
    DOUBTFUL = "doubtful"
    FAILS = "fails"


class Lack(Enum):
    """Which machine code a build lacks for a GPU."""

    #: All its targets are newer than the GPU.
    OLDER_CODE = auto()
    #: All its targets are older than the GPU.
    NEWER_CODE = auto()
    CODE = auto()


@dataclass(frozen=True)
class GpuVerdict:
    gpu: Gpu
    outcome: Outcome
    reason: str
    #: The cause of a failure, for wording it: missing code, or else the driver that it needs.
    lack: Lack | None = field(default=None, compare=False, repr=False)
    needs_driver: CudaVersion | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Verdict:
    """The worst outcome over a machine's distinct GPUs, and the outcome for each."""

    outcome: Outcome
    reason: str
    evidence: Evidence
    gpus: tuple[GpuVerdict, ...] = ()

    @property
    def fails(self) -> bool:
        return self.outcome is Outcome.FAILS

    @property
    def works(self) -> bool:
        """Whether it is known to use every GPU."""
        return self.outcome in (Outcome.RUNS, Outcome.JIT)


class _Ruling(NamedTuple):
    """The outcome for one part on one GPU. `share` is what a new enough driver would load."""

    outcome: Outcome
    reason: str
    share: float = 0
    lack: Lack | None = None
    needs_driver: CudaVersion | None = None


def judge(kernels: KernelSet, machine: Machine) -> Verdict:
    """Decide whether a build runs on every GPU of a machine, and say why."""
    gpus = tuple(_gpu_verdict(kernels, gpu, machine.driver) for gpu in machine.distinct)
    if not gpus:
        if kernels.known and not kernels.groups:
            return Verdict(Outcome.CPU, "it holds no CUDA code", kernels.evidence)
        return Verdict(Outcome.UNKNOWN, "there is no GPU to judge it for", kernels.evidence)
    worst = max((gpu.outcome for gpu in gpus), key=list(Outcome).index)
    reason = "; ".join(dict.fromkeys(gpu.reason for gpu in gpus if gpu.outcome is worst))
    from_its_cuda_alone = not kernels.known and worst is Outcome.FAILS
    evidence = Evidence.DECLARED if from_its_cuda_alone else kernels.evidence
    return Verdict(worst, reason, evidence, gpus)


def _gpu_verdict(kernels: KernelSet, gpu: Gpu, driver: CudaVersion | None) -> GpuVerdict:
    ruling = _with_minor(_judge_gpu(kernels, gpu.capability, driver), kernels.runtime, driver)
    return GpuVerdict(gpu, ruling.outcome, ruling.reason, ruling.lack, ruling.needs_driver)


def _judge_gpu(kernels: KernelSet, gpu: Capability, driver: CudaVersion | None) -> _Ruling:
    cuda = kernels.cuda
    if not kernels.known:
        oldest = architectures.oldest_capability(cuda) if cuda else None
        if oldest and gpu < oldest:
            reason = f"a CUDA {cuda} build holds no code below {oldest}"
            return _Ruling(Outcome.FAILS, reason, lack=Lack.OLDER_CODE)
        reason = _ONLY_LTO if kernels.only_lto else "it has not been measured"
        return _with_major(_Ruling(Outcome.UNKNOWN, reason), cuda, driver)
    if not kernels.groups:
        no_code = _Ruling(Outcome.CPU, "it holds no CUDA code")
        return _with_major(no_code, cuda if kernels.links_runtime else None, driver)

    rulings = []
    for part in kernels.judged_parts:
        ruling = _PartOnGpu(kernels, part, gpu, driver).ruling()
        rulings.append(_with_major(ruling, part.cuda, driver))
    # Among parts that all fail, the one that a newer driver would help most gives the reason.
    return min(rulings, key=lambda ruling: (list(Outcome).index(ruling.outcome), -ruling.share))


def _with_major(ruling: _Ruling, cuda: int | None, driver: CudaVersion | None) -> _Ruling:
    # Missing code is the better reason of the two, since no driver update would cure it.
    if ruling.outcome is not Outcome.FAILS and cuda and driver and driver.major < cuda:
        reason = f"it needs a CUDA {cuda} driver, and the driver has CUDA {driver}"
        return _Ruling(Outcome.FAILS, reason, ruling.share, needs_driver=CudaVersion(cuda, 0))
    return ruling


def _with_minor(
    ruling: _Ruling, runtime: CudaVersion | None, driver: CudaVersion | None
) -> _Ruling:
    if ruling.outcome is Outcome.FAILS or not runtime or not driver:
        return ruling
    if runtime.major < _FIRST_WITH_ANY_MINOR and driver < runtime:
        reason = f"it needs a CUDA {runtime} driver, and the driver has CUDA {driver}"
        return _Ruling(Outcome.FAILS, reason, ruling.share, needs_driver=runtime)
    return ruling


class _PartOnGpu:
    """Weighs the fatbins of one part by how each of them loads."""

    def __init__(
        self, kernels: KernelSet, part: KernelPart, gpu: Capability, driver: CudaVersion | None
    ) -> None:
        self._kernels = kernels
        self._part = part
        self._gpu = gpu
        self._driver = driver
        self._total = sum(group.size for group in part.groups)
        self._loads = [(group, self._best_load(group)) for group in part.groups]

    def _best_load(self, group: Group) -> Load:
        loads = (_load_of(e, self._gpu, self._driver, self._part.cuda) for e in group.entries)
        return max(loads, default=Load.NEVER)

    def _share(self, worst: Load) -> float:
        return sum(group.size for group, load in self._loads if load >= worst) / self._total

    def _serves(self, share: float) -> bool:
        return share >= (CLEAR_MAJORITY if self._kernels.core else ENOUGH)

    def _counts(self, share: float) -> bool:
        """Whether a share is too large to be called a failure."""
        if self._kernels.core:
            return share > MAJORITY
        # With no parts the groups may be those of many libraries, of which one can be enough.
        return share >= (LEAST_OF_A_LIBRARY if self._kernels.parts else TRACE)

    def ruling(self) -> _Ruling:
        outcome, reason = self._if_it_works() or self._if_it_may_work() or self._failure()
        share = self._share(Load.WITH_NEWER_DRIVER)
        if outcome is not Outcome.FAILS:
            return _Ruling(outcome, reason, share)
        if self._counts(share):
            need = self._driver_need(packed_only=False)
            return _Ruling(outcome, reason, share, needs_driver=need.driver)
        return _Ruling(outcome, reason, share, self._lack())

    def _lack(self) -> Lack:
        gpu = architectures.canonical(self._gpu)
        built_for = [architectures.canonical(target.capability) for target in self._kernels.targets]
        if built_for and gpu < min(built_for):
            return Lack.OLDER_CODE
        if built_for and gpu > max(built_for):
            return Lack.NEWER_CODE
        return Lack.CODE

    def _if_it_works(self) -> tuple[Outcome, str] | None:
        gpu = self._gpu
        if not self._serves(self._share(Load.THROUGH_PTX)):
            return None
        # Fatbins for other GPUs are never asked for. Those that the driver cannot unpack will be.
        packed = self._share_lost_to_packing()
        if packed >= TRACE:
            need = self._driver_need(packed_only=True)
            return Outcome.DOUBTFUL, f"{packed:.0%} of it is {self._describe(need)}"
        if self._serves(self._share(Load.DIRECTLY)):
            return Outcome.RUNS, f"it has machine code for {gpu}"
        if self._serves(self._share(Load.AS_DESKTOP_CODE)):
            return Outcome.RUNS, (
                f"it has desktop machine code for {gpu}; "
                "caution: that does not always load on Tegra"
            )
        extent = "mostly" if self._share(Load.AS_DESKTOP_CODE) >= TRACE else "only"
        return Outcome.JIT, f"it reaches {gpu} {extent} through PTX, so the first start is slow"

    def _if_it_may_work(self) -> tuple[Outcome, str] | None:
        gpu = self._gpu
        possible = self._share(Load.AS_TEGRA_CODE)
        unknown = self._share_of_unknown_kind()
        if unknown and self._counts(possible + unknown) and not self._serves(possible):
            return Outcome.UNKNOWN, f"it has code of an unknown kind, which may serve {gpu}"
        if self._serves(self._share(Load.AS_OLD_DESKTOP_CODE)):
            return Outcome.DOUBTFUL, (
                f"it has only desktop code of CUDA {self._part.cuda} for {gpu}, "
                "which may not load on a Jetson"
            )
        if self._serves(self._share(Load.WITH_UNTRIED_DRIVER)):
            return Outcome.DOUBTFUL, (
                f"its code for {gpu} is concatenated, which driver CUDA {self._driver} may not "
                f"load; CUDA {self._driver_need(packed_only=True).driver} does"
            )
        if self._serves(possible):
            return Outcome.DOUBTFUL, f"it has only Tegra code for {gpu}, which may not load there"
        if self._counts(possible):
            return Outcome.DOUBTFUL, f"only {possible:.0%} of it loads on {gpu}"
        return None

    def _failure(self) -> tuple[Outcome, str]:
        gpu = self._gpu
        if self._counts(self._share(Load.WITH_NEWER_DRIVER)):
            need = self._describe(self._driver_need(packed_only=False))
            return Outcome.FAILS, f"it reaches {gpu} only through {need}"
        amount = "only stray" if self._share(Load.AS_TEGRA_CODE) else "no"
        held = " ".join(map(str, self._kernels.targets)) or "code of an unknown kind"
        return Outcome.FAILS, f"it has {amount} code for {gpu} (it holds {held})"

    def _share_of_unknown_kind(self) -> float:
        """The fatbins that do not load by any entry that we know, but might by another."""
        size = 0
        for group, load in self._loads:
            may_reach = any(entry.may_reach(self._gpu) for entry in group.unknown)
            if may_reach and load < Load.AS_TEGRA_CODE:
                size += group.size
        return size / self._total

    def _share_lost_to_packing(self) -> float:
        size = 0
        for group, load in self._loads:
            if load < Load.AS_OLD_DESKTOP_CODE and self._unmet_needs(group, packed_only=True):
                size += group.size
        return size / self._total

    def _unmet_needs(self, group: Group, packed_only: bool) -> list[DriverNeed]:
        needs = []
        for entry in group.entries:
            if not entry.target.reaches(self._gpu):
                continue
            need = _need_of_packing(entry) if packed_only else _need_of_entry(entry)
            if need and self._driver and self._driver < need.driver:
                needs.append(need)
        return needs

    def _driver_need(self, packed_only: bool) -> DriverNeed:
        """The oldest driver that would load more of it."""
        needs = []
        for group, load in self._loads:
            if load < Load.AS_OLD_DESKTOP_CODE:
                needs += self._unmet_needs(group, packed_only)
        return min(needs)

    def _describe(self, need: DriverNeed) -> str:
        return (
            f"{need.what} that needs driver CUDA {need.driver}, "
            f"and the driver has CUDA {self._driver}"
        )


class Load(IntEnum):
    """The ways in which an entry loads, from worst to best."""

    NEVER = 0
    WITH_NEWER_DRIVER = 1
    AS_TEGRA_CODE = 2
    WITH_UNTRIED_DRIVER = 3
    AS_OLD_DESKTOP_CODE = 4
    THROUGH_PTX = 5
    AS_DESKTOP_CODE = 6
    DIRECTLY = 7


class DriverNeed(NamedTuple):
    """The oldest driver that is sure to load an entry, and the feature that requires it."""

    driver: CudaVersion
    what: str


def _need_of_packing(entry: FatbinEntry) -> DriverNeed | None:
    if entry.packing is Packing.ZSTD:
        return DriverNeed(architectures.ZSTD_DRIVER, "zstd-compressed code")
    if entry.packing is Packing.CONCATENATED:
        # The toolkit is read from the code inside, which an older compiler may have made.
        toolkit = entry.toolkit or architectures.NEWEST_TOOLKIT
        driver = max(toolkit, architectures.FIRST_TOOLKIT_WITH_CONCATENATION)
        return DriverNeed(driver, "concatenated code")
    return None


def _need_of_entry(entry: FatbinEntry) -> DriverNeed | None:
    """Return the driver that an entry requires, apart from its CUDA major."""
    needs = [_need_of_packing(entry)]
    if entry.target.isa:
        needs.append(DriverNeed(architectures.driver_for(entry.target.isa), "PTX"))
    return max(filter(None, needs), default=None)


def _load_of(
    entry: FatbinEntry, gpu: Capability, driver: CudaVersion | None, cuda: int | None
) -> Load:
    """Return how an entry loads on a GPU. With no driver given, assume one that is new enough."""
    if not entry.target.reaches(gpu):
        return Load.NEVER
    return min(_load_by_hardware(entry, gpu, cuda), _load_by_driver(entry, driver))


def _load_by_hardware(entry: FatbinEntry, gpu: Capability, cuda: int | None) -> Load:
    built_for_tegra = architectures.is_tegra(entry.target.capability)
    # PTX is no way round this, since it is the server toolkit's libraries that fail on Tegra.
    if not built_for_tegra and architectures.doubts_desktop_code(gpu, cuda):
        return Load.AS_OLD_DESKTOP_CODE
    if entry.target.ptx:
        return Load.THROUGH_PTX
    if built_for_tegra == architectures.is_tegra(gpu):
        return Load.DIRECTLY
    return Load.AS_TEGRA_CODE if built_for_tegra else Load.AS_DESKTOP_CODE


def _load_by_driver(entry: FatbinEntry, driver: CudaVersion | None) -> Load:
    need = _need_of_entry(entry)
    if not driver or not need or driver >= need.driver:
        return Load.DIRECTLY
    isa = entry.target.isa
    knows_isa = not isa or driver >= architectures.driver_for(isa)
    # Nobody knows which driver was the first to read concatenated entries.
    untried = driver > architectures.LAST_DRIVER_WITHOUT_CONCATENATION
    if entry.packing is Packing.CONCATENATED and untried and knows_isa:
        return Load.WITH_UNTRIED_DRIVER
    return Load.WITH_NEWER_DRIVER
