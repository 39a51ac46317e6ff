"""Describe a build as a published file or as installed files, and parse package file names."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from gpu_arch.base.locations import is_url
from gpu_arch.base.names import CONDA, PYPI, normalize
from gpu_arch.packages.conda_spec import is_cpu_build
from gpu_arch.packages.metadata import Package
from gpu_arch.packages.platforms import ANY_PLATFORM, platform_of

# A build tag starts with a digit and a Python tag never does. That tells a name with a build tag
# from one with a variant label (PEP 825), which has as many parts.
_WHEEL = re.compile(
    r"(?P<name>[^-]+)-(?P<version>[^-]+)(?:-(?P<build>\d[^-]*))?"
    r"-(?P<tags>[^-\d][^-]*-[^-]+-(?P<platforms>[^-]+))"
    r"(?:-(?P<variant>[0-9a-z_.]+))?\.whl",
    re.IGNORECASE,
)
# Each search for advice asks again for the tags of thousands of wheels.
_match_wheel = lru_cache(maxsize=65536)(_WHEEL.fullmatch)
_CONDA = re.compile(r"(.+)-([^-]+)-([^-]+)\.(?:conda|tar\.bz2)")


@dataclass(frozen=True)
class Artifact:
    """A wheel, sdist or conda package, as an index, a channel or a disk offers it.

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
    #: In bytes, where the index or channel says.
    size: int | None = None
    #: In RFC 3339, where the index says.
    uploaded: str = field(default="", compare=False)

    @classmethod
    def named(
        cls,
        filename: str,
        sha256: str | None = None,
        location: str | None = None,
        subdir: str = "",
        **listed: Any,
    ) -> Artifact | None:
        """Parse the file name of a wheel or conda package. Return None for any other name.

        `listed` gives the remaining fields, from an index's page.
        """
        sha256 = sha256.lower() if sha256 else None
        if match := _match_wheel(filename):
            name, version, build = normalize(match["name"]), match["version"], match["build"] or ""
            platform = platform_of(match["platforms"])
            return cls(PYPI, name, version, build, platform, filename, sha256, location, **listed)
        if match := _CONDA.fullmatch(filename):
            name, version, build = match.groups()
            platform = platform_of(subdir)
            return cls(CONDA, name, version, build, platform, filename, sha256, location, **listed)
        return None

    @classmethod
    def of_package(cls, package: Package, sha256: str | None = None) -> Artifact:
        """Make an artifact for a package whose metadata is known but whose file is not."""
        return cls(
            package.ecosystem or PYPI,
            package.name,
            package.version,
            package.build,
            platform_of(package.subdir) if package.subdir else ANY_PLATFORM,
            filename="",
            sha256=sha256,
            requires=package.requires,
            requires_python=package.requires_python,
        )

    @property
    def package(self) -> Package:
        """The metadata that the file implies. A wheel's build tag is not part of its metadata."""
        build = self.build if self.ecosystem == CONDA else ""
        return Package(self.ecosystem, self.name, self.version, build, requires=self.requires)

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def is_local(self) -> bool:
        return bool(self.location) and not is_url(self.location or "")

    @property
    def platform_tags(self) -> str:
        """A wheel's platform tags, like `manylinux_2_28_x86_64`, in a fixed order; else empty."""
        return ".".join(sorted(self._part_of_wheel_name("platforms").lower().split(".")))

    @property
    def wheel_tags(self) -> str:
        """A wheel's Python, ABI and platform tags, like `cp311-cp311-win_amd64`; else empty."""
        return self._part_of_wheel_name("tags")

    @property
    def variant(self) -> str:
        """A variant wheel's label, like `cu130` or `null`; empty for any other file."""
        return self._part_of_wheel_name("variant")

    def _part_of_wheel_name(self, part: str) -> str:
        match = _match_wheel(self.filename)
        if match is None:
            return ""
        return match[part] or ""

    @property
    def stated_cuda(self) -> int | None:
        stated = Package(self.ecosystem, self.name, self.version, self.build, "", self.requires)
        return stated.stated_cuda

    @property
    def says_cpu(self) -> bool:
        """Whether its local tag or build string calls it a build without CUDA."""
        variant = self.build if self.ecosystem == CONDA else self.version.partition("+")[2]
        return is_cpu_build(variant)

    def __str__(self) -> str:
        build = f" {self.build}" if self.ecosystem == CONDA and self.build else ""
        return f"{self.name} {self.version}{build}"


class InstalledFiles(NamedTuple):
    """An installed package's files, absolute or from `root`, and its archive's hash if known."""

    package: Package
    root: str
    names: Collection[str]
    sha256: str | None = None

    @property
    def artifact(self) -> Artifact:
        return Artifact.of_package(self.package, self.sha256)
