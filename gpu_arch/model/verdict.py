"""Whether code runs on a GPU. Nothing outside this module compares architectures."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from enum import Enum, IntEnum

from gpu_arch.model import architectures
from gpu_arch.model.kernels import Evidence, KernelSet, Target, target_shares
from gpu_arch.model.machine import Gpu, Machine
from gpu_arch.model.versions import Capability, CudaVersion

# Shares of the fatbin bytes that must load. docs/rules.md gives the measurements behind them.
_CLEAR_MAJORITY = 0.55
_MAJORITY = 0.5
_ENOUGH = 0.3
_TRACE = 0.01


class Outcome(str, Enum):
    """From best to worst."""

    CPU = "cpu"
    RUNS = "runs"
    JIT = "jit"
    UNKNOWN = "unknown"
    DOUBTFUL = "doubtful"
    FAILS = "fails"


@dataclass(frozen=True)
class GpuVerdict:
    gpu: Gpu
    outcome: Outcome
    reason: str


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


class _Load(IntEnum):
    """How a target gets onto a GPU, from worst to best."""

    NEVER = 0
    WITH_NEWER_DRIVER = 1
    AS_TEGRA_CODE = 2
    THROUGH_PTX = 3
    AS_DESKTOP_CODE = 4
    DIRECTLY = 5


def judge(kernels: KernelSet, machine: Machine) -> Verdict:
    """Decide whether a build runs on every GPU of a machine, and say why."""
    gpus = tuple(
        GpuVerdict(gpu, *_judge_gpu(kernels, gpu.capability, machine.driver))
        for gpu in machine.distinct
    )
    if not gpus:
        if kernels.known and not kernels.groups:
            return Verdict(Outcome.CPU, "it holds no CUDA code", kernels.evidence)
        return Verdict(Outcome.UNKNOWN, "there is no GPU to judge it for", kernels.evidence)
    worst = max((gpu.outcome for gpu in gpus), key=list(Outcome).index)
    reason = "; ".join(dict.fromkeys(gpu.reason for gpu in gpus if gpu.outcome is worst))
    from_its_cuda_alone = not kernels.known and worst is Outcome.FAILS
    evidence = Evidence.DECLARED if from_its_cuda_alone else kernels.evidence
    return Verdict(worst, reason, evidence, gpus)


def _judge_gpu(
    kernels: KernelSet, gpu: Capability, driver: CudaVersion | None
) -> tuple[Outcome, str]:
    if kernels.known and not kernels.groups:
        return Outcome.CPU, "it holds no CUDA code"
    cuda = kernels.cuda
    if kernels.known:
        outcome, reason = _judge_code(kernels, gpu, driver)
    elif cuda and (oldest := architectures.oldest_capability(cuda)) and gpu < oldest:
        outcome, reason = Outcome.FAILS, f"a CUDA {cuda} build holds no code below {oldest}"
    else:
        outcome, reason = Outcome.UNKNOWN, "it has not been measured"
    # Missing code is the better reason of the two, since no driver update would cure it.
    if outcome is not Outcome.FAILS and cuda and driver and driver.major < cuda:
        return Outcome.FAILS, f"it needs a CUDA {cuda} driver, and the driver has CUDA {driver}"
    return outcome, reason


def _judge_code(
    kernels: KernelSet, gpu: Capability, driver: CudaVersion | None
) -> tuple[Outcome, str]:
    sizes: Counter[_Load] = Counter()
    for group in kernels.groups:
        loads = (_load(target, gpu, driver) for target in group.targets)
        sizes[max(loads, default=_Load.NEVER)] += group.size

    def share(worst: _Load) -> float:
        return sum(size for load, size in sizes.items() if load >= worst) / sizes.total()

    def serves(worst: _Load) -> bool:
        return share(worst) >= (_CLEAR_MAJORITY if kernels.core else _ENOUGH)

    def counts(worst: _Load) -> bool:
        return share(worst) > _MAJORITY if kernels.core else share(worst) >= _TRACE

    if serves(_Load.DIRECTLY):
        return Outcome.RUNS, f"it has machine code for {gpu}"
    if serves(_Load.AS_DESKTOP_CODE):
        return Outcome.RUNS, (
            f"it has desktop machine code for {gpu}; caution: that does not always load on Tegra"
        )
    if serves(_Load.THROUGH_PTX):
        return Outcome.JIT, f"it reaches {gpu} only through PTX, so the first start is slow"
    if serves(_Load.AS_TEGRA_CODE):
        return Outcome.DOUBTFUL, f"it has only Tegra code for {gpu}, which may not load there"
    if counts(_Load.AS_TEGRA_CODE):
        return Outcome.DOUBTFUL, f"only {share(_Load.AS_TEGRA_CODE):.0%} of it loads on {gpu}"
    if counts(_Load.WITH_NEWER_DRIVER):
        needed = min(
            architectures.driver_for(target.isa)
            for group in kernels.groups
            for target in group.targets
            if target.isa and _load(target, gpu, driver) is _Load.WITH_NEWER_DRIVER
        )
        return Outcome.FAILS, (
            f"it reaches {gpu} only through PTX that needs driver CUDA {needed}, "
            f"and the driver has CUDA {driver}"
        )
    shares = {} if kernels.core else target_shares(kernels.groups)
    held = [target for target in shares if shares[target] >= _TRACE] or kernels.targets
    amount = "only stray" if share(_Load.AS_TEGRA_CODE) else "no"
    return Outcome.FAILS, f"it has {amount} code for {gpu} (it holds {' '.join(map(str, held))})"


def _load(target: Target, gpu: Capability, driver: CudaVersion | None) -> _Load:
    built, gpu = architectures.canonical(target.capability), architectures.canonical(gpu)
    if target.suffix == "a":
        in_reach = gpu == built
    elif target.suffix == "f":
        in_reach = gpu >= built and architectures.family(gpu) == architectures.family(built)
    else:
        in_reach = gpu >= built and (target.ptx or gpu.major == built.major)
    if not in_reach:
        return _Load.NEVER
    if target.ptx:
        too_new = driver and target.isa and driver < architectures.driver_for(target.isa)
        return _Load.WITH_NEWER_DRIVER if too_new else _Load.THROUGH_PTX
    if architectures.is_tegra(built) == architectures.is_tegra(gpu):
        return _Load.DIRECTLY
    return _Load.AS_TEGRA_CODE if architectures.is_tegra(built) else _Load.AS_DESKTOP_CODE
