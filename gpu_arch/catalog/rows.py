"""The values in a catalog: project rules, published files, and what is known of builds."""

from __future__ import annotations

import re
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpu_arch.model import KernelSet
from gpu_arch.names import CONDA, PYPI, normalize
from gpu_arch.scan.metadata import Package

ANY_PLATFORM = "any"
_SUBDIRS = {"linux-64": "linux_x86_64", "win-64": "win_amd64", "noarch": ANY_PLATFORM}
_LINUX_TAG = re.compile(r"(?:manylinux(?:\d+|_\d+_\d+)|linux)_(.+)")
_WHEEL = re.compile(r"([^-]+)-([^-]+)(?:-(\d[^-]*))?-[^-]+-[^-]+-([^-]+)\.whl", re.IGNORECASE)
_CONDA = re.compile(r"(.+)-([^-]+)-([^-]+)\.(?:conda|tar\.bz2)")


def platform_of(tag: str) -> str:
    """One name for a wheel's platform tags and conda's subdirs: `linux_x86_64`, `win_amd64`."""
    tag = tag.lower().partition(".")[0]
    tag = _SUBDIRS.get(tag, tag).replace("-", "_")
    if tag.startswith(("macosx", "osx")):
        return "macos"
    return f"linux_{match[1]}" if (match := _LINUX_TAG.fullmatch(tag)) else tag


def subdir_of(platform: str) -> str:
    known = {name: subdir for subdir, name in _SUBDIRS.items()}
    return known.get(platform, platform.replace("_", "-"))


def this_platform() -> str:
    return "macos" if sys.platform == "darwin" else platform_of(sysconfig.get_platform())


@dataclass(frozen=True)
class Project:
    """The rule for a project. docs/catalog.md describes each field."""

    name: str
    core: tuple[str, ...]
    pypi: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    placeholders_below: str = ""
    stub_sdists: bool = False
    vendor_binaries: bool = False
    indexes: str = ""

    def names(self, ecosystem: str) -> tuple[str, ...]:
        return self.pypi if ecosystem == PYPI else self.conda


@dataclass(frozen=True)
class Artifact:
    """A wheel or conda package, as an index, a channel or a disk offers it.

    `build` is a wheel's build tag or conda's build string. `location` is a URL or a path.
    """

    ecosystem: str
    name: str
    version: str
    build: str
    platform: str
    filename: str
    sha256: str | None = None
    location: str | None = field(default=None, repr=False)
    requires: tuple[str, ...] = ()
    requires_python: str = ""
    yanked: bool = False

    @classmethod
    def named(
        cls, filename: str, sha256: str | None = None, location: str | None = None, subdir: str = ""
    ) -> Artifact | None:
        """What a file's name says, or None if it is no wheel's or conda package's."""
        sha256 = sha256.lower() if sha256 else None
        if match := _WHEEL.fullmatch(filename):
            name, version, build, tags = match.groups("")
            platform = platform_of(tags)
            return cls(PYPI, normalize(name), version, build, platform, filename, sha256, location)
        if match := _CONDA.fullmatch(filename):
            name, version, build = match.groups()
            return cls(CONDA, name, version, build, platform_of(subdir), filename, sha256, location)
        return None

    @property
    def stated_cuda(self) -> int | None:
        stated = Package(self.ecosystem, self.name, self.version, self.build, "", self.requires)
        return stated.stated_cuda

    @property
    def says_cpu(self) -> bool:
        """Whether its local tag or build string calls it a build without CUDA."""
        variant = self.build if self.ecosystem == CONDA else self.version.partition("+")[2]
        return variant.lower().startswith(("cpu", "rocm", "xpu"))

    def __str__(self) -> str:
        build = f" {self.build}" if self.ecosystem == CONDA and self.build else ""
        return f"{self.name} {self.version}{build}"


@dataclass(frozen=True)
class Build:
    """One release for one platform: a scanned file and its siblings, or a declaration.

    `files` maps names to SHA-256 hashes, and `measured` is the one that was scanned. A declared
    build has no files, and cites its `source`. `requires` holds only pins on covered projects.
    """

    ecosystem: str
    name: str
    version: str
    build: str
    platform: str
    kernels: KernelSet
    files: Mapping[str, str] = field(default_factory=dict, compare=False)
    measured: str = ""
    source: str = ""
    requires: tuple[str, ...] = ()
    requires_python: str = ""
    yanked: bool = False

    @property
    def key(self) -> tuple[str, ...]:
        """The same name with another hash is another build."""
        identity = (self.ecosystem, self.name, self.version, self.platform, self.build)
        return (*identity, self.files.get(self.measured, ""))

    def artifacts(self) -> list[Artifact]:
        identity = (self.ecosystem, self.name, self.version, self.build, self.platform)
        return [
            Artifact(
                *identity, name, sha256, None, self.requires, self.requires_python, self.yanked
            )
            for name, sha256 in self.files.items()
        ]

    def __str__(self) -> str:
        return f"{self.name} {self.version}" + (f" {self.build}" if self.ecosystem == CONDA else "")
