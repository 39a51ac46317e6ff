"""conda's package records, and the dependencies among those of one environment."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from gpu_arch.names import required_name

ARCH = "__cuda_arch"
#: conda-forge's metapackage. Each version of it asks for a GPU of at least that capability.
ARCH_FLOOR = "cuda-arch"
TOOLKIT = "cuda-version"
_TOOLCHAIN = re.compile(rf"{TOOLKIT}|cuda|cuda-toolkit|cuda-compiler|cuda-nvcc.*|nvcc_.*")

#: conda's `PackageRecord`, or an `IndexRecord`.
Record = Any
#: The packages of one environment, by name.
Environment = Mapping[str, Record]
#: conda's `MatchSpec`.
Spec = Any


class Solution(NamedTuple):
    """The result of one solve."""

    packages: Environment
    #: What the solver returned, for handing back to conda.
    answer: Any = None
    #: The solver's attributes that conda reads afterwards.
    state: Any = None


def by_name(records: Iterable[Record]) -> dict[str, Record]:
    return {record.name: record for record in records}


def stem(record: Record) -> str:
    return f"{record.name}-{record.version}-{record.build}"


def label(record: Record) -> str:
    return f"{record.name} {record.version} {record.build}"


def same_file(record: Record, other: Record | None) -> bool:
    """Two channels can have different files under one name, version and build."""
    if other is None or stem(record) != stem(other):
        return False
    for algorithm in ("sha256", "md5"):
        digest, other_digest = record.get(algorithm, None), other.get(algorithm, None)
        if digest and other_digest:
            return bool(digest == other_digest)
    return True


def is_toolchain(name: str) -> bool:
    """Whoever names one of these has chosen the toolkit, perhaps to build for other machines."""
    return bool(_TOOLCHAIN.fullmatch(name))


def toolkit_major(record: Record) -> int | None:
    """The CUDA major that a build of cuda-version stands for."""
    major = record.version.partition(".")[0]
    return int(major) if record.name == TOOLKIT and major.isdecimal() else None


def is_fallback(record: Record) -> bool:
    """Whether it is the build of `cuda-arch` for clients that have no `__cuda_arch`.

    Its constraint, which no version meets, only turns the other clients away.
    """
    return record.name == ARCH_FLOOR and not _specs_on(ARCH, record.depends)


def declared_ranges(record: Record) -> list[str]:
    """Its specs on `__cuda_arch`, and its dependencies on `cuda-arch`."""
    if is_fallback(record):
        return []
    direct = _specs_on(ARCH, (*record.depends, *record.constrains))
    return [*direct, *_specs_on(ARCH_FLOOR, record.depends)]


def needs_arch(record: Record) -> bool:
    """Whether it cannot be installed where `__cuda_arch` is absent."""
    return bool(_specs_on(ARCH, record.depends))


def _specs_on(name: str, specs: Iterable[str]) -> list[str]:
    """One under a condition is left to the solver."""
    return [
        spec
        for spec in specs
        if spec.startswith(name) and required_name(spec) == name and "when=" not in spec
    ]


def reach(
    environment: Environment,
    names: Iterable[str],
    through: Callable[[Record, Record], bool] = lambda parent, child: True,
) -> set[str]:
    """Some packages and all that they depend on."""
    reached = {name for name in names if name in environment}
    pending = list(reached)
    while pending:
        parent = environment[pending.pop()]
        for name in map(required_name, parent.depends):
            if name in environment and name not in reached and through(parent, environment[name]):
                reached.add(name)
                pending.append(name)
    return reached
