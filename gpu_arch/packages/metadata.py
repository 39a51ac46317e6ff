"""Parse a package's own metadata, and infer the CUDA major that it was built for."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from gpu_arch.base.names import CONDA, PYPI, normalize, required_name
from gpu_arch.errors import DamagedError

_METADATA_FILE = re.compile(r"[^/]+\.dist-info/METADATA|info/index\.json")
_VERSION_MODULE = re.compile(r"(?:(?:.*/)?site-packages/)?[^/]+/version\.py")
# `cuda = '12.4'`, with or without an annotation
_CUDA_ASSIGNMENT = re.compile(rb"^cuda\b[^=\n]*=\s*['\"](\d\d?)\.", re.MULTILINE)
# `-cu12`, `+cu128`, `cuda12x`, `cuda129_mkl`, `cu92`
_CUDA_TAG = re.compile(r"(?<![a-z0-9])cu(?:da-?)?(1\d|[89])[\dx]?(?!\d)")
_CUDA_DEPENDENCY = re.compile(
    r"nvidia-[a-z-]+-cu(\d\d)\b"
    r"|(?:cuda-version|cudatoolkit|cuda-toolkit|cuda-cudart|nvidia-cuda-runtime)"
    r"(?:\[[^]]*\])?[ (]*(?:[>=~]=?)?\s*(\d\d?)\b"
)


@dataclass(frozen=True)
class Package:
    """A wheel's METADATA or a conda package's index.json. Empty for a bare library."""

    ecosystem: str = ""
    name: str = ""
    version: str = ""
    build: str = ""
    subdir: str = ""
    requires: tuple[str, ...] = ()
    constrains: tuple[str, ...] = ()
    requires_python: str = ""
    #: The CUDA major in the `version.py` of a top-level package.
    built_with_cuda: int | None = None

    def required_names(self, with_extras: bool = False) -> set[str]:
        names = set()
        for text in self.requires:
            if with_extras or "extra" not in text.partition(";")[2]:
                names.add(normalize(required_name(text)))
        return names

    @property
    def built_for_cuda(self) -> int | None:
        """The CUDA major in its name, local tag or build string, or in a conda dependency."""
        for text in (self.name, self.version.partition("+")[2], self.build):
            if match := _CUDA_TAG.search(text.lower()):
                return int(match[1])
        # conda's compiler generates that dependency. A wheel's are written by hand and may be for
        # another major: xgboost built with CUDA 11 requires the NCCL of CUDA 12.
        return _cuda_of_dependencies(self.requires) if self.ecosystem == CONDA else None

    @property
    def stated_cuda(self) -> int | None:
        """The CUDA major that it was built for, or else that of its dependencies."""
        return self.built_for_cuda or _cuda_of_dependencies(self.requires)

    @property
    def offered_cuda(self) -> int | None:
        """The CUDA major of the libraries that its extras would bring."""
        return _cuda_of_dependencies(self.requires, with_extras=True)


def _cuda_of_dependencies(requires: Iterable[str], with_extras: bool = False) -> int | None:
    majors = []
    for requirement in requires:
        match = _CUDA_DEPENDENCY.match(requirement.lower().replace("_", "-"))
        if match and (with_extras or "extra" not in requirement.partition(";")[2]):
            majors.append(int(match[1] or match[2]))
    return min(majors, default=None)


def is_metadata(member: str) -> bool:
    return member.endswith(("METADATA", "index.json")) and bool(_METADATA_FILE.fullmatch(member))


def is_version_module(member: str) -> bool:
    """Tell whether a path is a top-level package's `version.py`, which may state its CUDA."""
    return member.endswith("/version.py") and bool(_VERSION_MODULE.fullmatch(member))


def describes_package(member: str) -> bool:
    return is_metadata(member) or is_version_module(member)


def cuda_of_version_module(source: bytes) -> int | None:
    match = _CUDA_ASSIGNMENT.search(source)
    return int(match[1]) if match else None


def parse_metadata(member: str, data: bytes) -> Package:
    """Parse a wheel's METADATA or a conda package's index.json."""
    text = data.decode("utf-8-sig", "replace")
    if member.endswith("METADATA"):
        return wheel_package(text)
    try:
        return conda_package(json.loads(text))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise DamagedError(f"{member} is corrupt") from None


def wheel_package(metadata: str) -> Package:
    from email.parser import HeaderParser

    fields = HeaderParser().parsestr(metadata.partition("\n\n")[0])
    return Package(
        PYPI,
        normalize(str(fields.get("Name", ""))),
        str(fields.get("Version", "")).strip(),
        requires=tuple(map(str, fields.get_all("Requires-Dist", ()))),
        requires_python=str(fields.get("Requires-Python", "")).strip(),
    )


def conda_package(record: dict[str, Any]) -> Package:
    return Package(
        CONDA,
        str(record["name"]),
        str(record["version"]),
        str(record["build"]),
        str(record.get("subdir") or ""),
        tuple(map(str, record.get("depends") or ())),
        tuple(map(str, record.get("constrains") or ())),
    )
