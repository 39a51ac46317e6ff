"""What the files of an environment show about whether it loads."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields
from enum import IntEnum

from gpu_arch.catalog.rules import Rules
from gpu_arch.packages.metadata import Package

_CUDA_IN_NAME = re.compile(r"-(gpu|cuda|cu\d\d)")


class Sureness(IntEnum):
    """That a library cannot be loaded is read exactly. Whether its package needs it is not."""

    #: Healthy environments have it too.
    POSSIBLE = 1
    #: The package may do without the library, or find it by means of its own.
    LIKELY = 2
    CERTAIN = 3


@dataclass(frozen=True)
class MissingSymbols:
    """An extension needs what the installed torch lacks: symbols, or whole `libraries`."""

    package: Package
    file: str
    torch: Package
    symbols: tuple[str, ...]
    libraries: tuple[str, ...]
    sureness: Sureness


@dataclass(frozen=True)
class Provider:
    """The packages that hold one of NVIDIA's libraries. `wheel` is empty if none is known."""

    wheel: str
    #: The wheel's releases that have it, as a specifier. Empty if all have.
    releases: str
    conda: str

    @property
    def requirement(self) -> str:
        return self.wheel + self.releases


@dataclass(frozen=True)
class MissingLibrary:
    name: str
    provider: Provider
    #: Where the environment has it, out of the loader's sight. Empty if it has not.
    folder: str = ""


@dataclass(frozen=True)
class MissingLibraries:
    """`file` links them, or else opens them by name once it uses the GPU."""

    package: Package
    file: str
    libraries: tuple[MissingLibrary, ...]
    is_linked: bool
    #: The CUDA major that they belong to, and that of the environment's own runtime.
    cuda: int | None
    installed_cuda: int | None
    sureness: Sureness

    @property
    def is_for_another_cuda(self) -> bool:
        return bool(self.cuda and self.installed_cuda and self.cuda != self.installed_cuda)


@dataclass(frozen=True)
class OlderLibrary:
    """The loader takes the copy at `path` of one of NVIDIA's libraries, which is too old.

    It lacks `symbols` that `needed_by` imports; with none, only its version is lower.
    """

    package: Package
    path: str
    needed_by: str
    symbols: tuple[str, ...]
    #: Whether LD_LIBRARY_PATH puts it before the copy of `holder`. If not, it is that copy.
    is_from_variable: bool
    holder: Package | None
    sureness: Sureness


@dataclass(frozen=True)
class OldNumpyAbi:
    """`file` was built for NumPy 1, and the installed one is later."""

    package: Package
    file: str
    numpy: Package
    sureness: Sureness


@dataclass(frozen=True)
class SharedFiles:
    """Several packages install libraries at `paths`, and those on disk are of `on_top`."""

    on_top: Package
    beneath: tuple[Package, ...]
    paths: tuple[str, ...]
    sureness: Sureness

    @property
    def sharers(self) -> tuple[Package, ...]:
        return self.on_top, *self.beneath


@dataclass(frozen=True)
class RemovedFiles:
    """Libraries that its record lists are gone, as when a package that shared them is removed."""

    package: Package
    paths: tuple[str, ...]
    sureness: Sureness


@dataclass(frozen=True)
class Linking:
    """The facts about one package."""

    symbols: tuple[MissingSymbols, ...] = ()
    libraries: tuple[MissingLibraries, ...] = ()
    older: tuple[OlderLibrary, ...] = ()
    numpy: tuple[OldNumpyAbi, ...] = ()
    shared: tuple[SharedFiles, ...] = ()
    removed: tuple[RemovedFiles, ...] = ()
    #: The reasons for which some of this could not be checked.
    unchecked: tuple[str, ...] = ()
    #: The libraries with which it links torch, whether they load or not.
    extensions: tuple[str, ...] = ()

    def __add__(self, other: Linking) -> Linking:
        names = [field.name for field in fields(self)]
        return Linking(*(getattr(self, name) + getattr(other, name) for name in names))


def is_named_for_cuda(ecosystem: str, name: str, rules: Rules) -> bool:
    """Whether its rule or its name says that a package is for CUDA, whatever is left on disk."""
    is_ruled = rules.covering(ecosystem, name) or rules.is_support_library(ecosystem, name)
    return bool(is_ruled or _CUDA_IN_NAME.search(name))
