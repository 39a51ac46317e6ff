"""What a build is to run on."""

from __future__ import annotations

from dataclasses import dataclass

from gpu_arch.model.architectures import canonical, generation
from gpu_arch.model.versions import Capability, CudaVersion


@dataclass(frozen=True)
class Gpu:
    capability: Capability
    name: str | None = None

    def __str__(self) -> str:
        name = self.name or generation(self.capability)
        return f"{self.capability} ({name})" if name else str(self.capability)


@dataclass(frozen=True)
class Machine:
    """GPUs, and the CUDA version of their driver if it is known."""

    gpus: tuple[Gpu, ...] = ()
    driver: CudaVersion | None = None

    @classmethod
    def of(cls, *capabilities: str, driver: str | None = None) -> Machine:
        gpus = tuple(Gpu(Capability.parse(capability)) for capability in capabilities)
        return cls(gpus, CudaVersion.parse(driver) if driver else None)

    @property
    def distinct(self) -> tuple[Gpu, ...]:
        """One GPU of each capability, the lowest first."""
        first = {canonical(gpu.capability): gpu for gpu in reversed(self.gpus)}
        return tuple(first[capability] for capability in sorted(first))

    def __str__(self) -> str:
        gpus = " and ".join(map(str, self.distinct))
        text = f"GPUs {gpus}" if len(self.distinct) > 1 else f"GPU {gpus}" if gpus else "no GPU"
        return f"{text} with driver CUDA {self.driver}" if self.driver else text
