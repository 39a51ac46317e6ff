"""Define the results of inspecting an environment's libraries, as plain values."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields
from enum import IntEnum

from gpu_arch.catalog.rules import Rules
from gpu_arch.packages.metadata import Package

_CUDA_IN_NAME = re.compile(r"-(gpu|cuda|cu\d\d)")


class Certainty(IntEnum):
    """The confidence that a problem really breaks a package. The first two are never failures."""

    #: It may do no harm. Healthy environments have it too.
    POSSIBLE = 1
    #: The package may do without a library, or find it by means of its own.
    LIKELY = 2
    #: A rule says so, and cites its source.
    DECLARED = 3
    #: The package's own files or metadata show it.
    MEASURED = 4


@dataclass(frozen=True)
class MissingSymbols:
    """An extension's need for symbols, or whole `libraries`, that the installed torch lacks."""

    package: Package
    file: str
    torch: Package
    symbols: tuple[str, ...]
    libraries: tuple[str, ...]
    certainty: Certainty


@dataclass(frozen=True)
class Provider:
    """The packages that hold one of NVIDIA's libraries. `wheel` is empty if none is known."""

    wheel: str
    #: A specifier for the wheel's releases that have the library. Empty if all do.
    releases: str
    conda: str

    @property
    def requirement(self) -> str:
        return self.wheel + self.releases


@dataclass(frozen=True)
class MissingLibrary:
    name: str
    provider: Provider
    #: The folder in the environment that has it but that the loader does not search, if any.
    folder: str = ""
    #: The package that has put it there.
    holder: Package | None = None


@dataclass(frozen=True)
class MissingLibraries:
    """NVIDIA libraries that `file` links, or opens by name at run time, and would not find."""

    package: Package
    file: str
    libraries: tuple[MissingLibrary, ...]
    is_linked: bool
    #: The CUDA major that they belong to, and that of the environment's own runtime.
    cuda: int | None
    installed_cuda: int | None
    certainty: Certainty
    #: False if the package may well do without them, so that they are not worth a download.
    is_needed: bool = True

    @property
    def is_for_another_cuda(self) -> bool:
        return bool(self.cuda and self.installed_cuda and self.cuda != self.installed_cuda)


@dataclass(frozen=True)
class MissingSystemLibrary:
    """A project like FFmpeg, of whose libraries a package needs any one of `names`."""

    title: str
    names: tuple[str, ...]
    #: The command that installs it on this system, if one is known.
    command: tuple[str, ...]


@dataclass(frozen=True)
class OlderLibrary:
    """An NVIDIA library at `path` that the loader picks, and that is too old.

    It lacks `symbols` that `needed_by` imports. If there are none, only its version is lower.
    """

    package: Package
    path: str
    needed_by: str
    symbols: tuple[str, ...]
    #: Whether LD_LIBRARY_PATH makes it hide the copy that `holder` installed.
    is_from_variable: bool
    holder: Package | None
    certainty: Certainty


@dataclass(frozen=True)
class OldNumpyAbi:
    """A module `file` that was built for NumPy 1, while a later NumPy is installed."""

    package: Package
    file: str
    numpy: Package
    certainty: Certainty


@dataclass(frozen=True)
class SharedFiles:
    """Libraries at `paths` that several packages install. The files on disk are from `on_top`."""

    on_top: Package
    beneath: tuple[Package, ...]
    paths: tuple[str, ...]
    certainty: Certainty

    @property
    def sharers(self) -> tuple[Package, ...]:
        return self.on_top, *self.beneath


@dataclass(frozen=True)
class RemovedFiles:
    """Recorded libraries that are gone, as after removing a package that shared them."""

    package: Package
    paths: tuple[str, ...]
    certainty: Certainty


@dataclass(frozen=True)
class Linking:
    """The problems found in one package's libraries."""

    symbols: tuple[MissingSymbols, ...] = ()
    libraries: tuple[MissingLibraries, ...] = ()
    system: tuple[MissingSystemLibrary, ...] = ()
    older: tuple[OlderLibrary, ...] = ()
    numpy: tuple[OldNumpyAbi, ...] = ()
    shared: tuple[SharedFiles, ...] = ()
    removed: tuple[RemovedFiles, ...] = ()
    #: The reasons for which some of this could not be checked.
    unchecked: tuple[str, ...] = ()
    #: Its libraries that link torch, whether they load or not.
    extensions: tuple[str, ...] = ()
    #: The paths in site-packages of what it needs preloaded, whether that is done already or not.
    preloads: tuple[str, ...] = ()

    def __add__(self, other: Linking) -> Linking:
        names = [field.name for field in fields(self)]
        return Linking(*(getattr(self, name) + getattr(other, name) for name in names))


def is_named_for_cuda(ecosystem: str, name: str, rules: Rules) -> bool:
    """Tell whether a package's rule or name says that it is for CUDA, whatever is on disk."""
    is_ruled = rules.covering(ecosystem, name) or rules.is_support_library(ecosystem, name)
    return bool(is_ruled or _CUDA_IN_NAME.search(name))
