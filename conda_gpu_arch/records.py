"""conda's package records, and the dependencies among those of one environment."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gpu_arch.names import required_name

ARCH = "__cuda_arch"
TOOLKIT = "cuda-version"

#: conda's `PackageRecord`.
Record = Any
#: The packages of one environment, by name.
Environment = Mapping[str, Record]


def by_name(records: Iterable[Record]) -> dict[str, Record]:
    return {record.name: record for record in records}


def stem(record: Record) -> str:
    return f"{record.name}-{record.version}-{record.build}"


def label(record: Record) -> str:
    return f"{record.name} {record.version} {record.build}"


def same_file(one: Record, other: Record | None) -> bool:
    """Two channels can have different files under one name, version and build."""
    if other is None or stem(one) != stem(other):
        return False
    pairs = ((one.get(kind, None), other.get(kind, None)) for kind in ("sha256", "md5"))
    return next((mine == theirs for mine, theirs in pairs if mine and theirs), True)


def toolkit_major(record: Record) -> int | None:
    """The CUDA major that a build of cuda-version stands for."""
    major = record.version.partition(".")[0]
    return int(major) if record.name == TOOLKIT and major.isdecimal() else None


def declared_ranges(record: Record) -> list[str]:
    """Its specs on `__cuda_arch`. One under a condition is left to the solver."""
    specs = (*record.depends, *record.constrains)
    return [
        spec
        for spec in specs
        if spec.startswith(ARCH) and required_name(spec) == ARCH and "when=" not in spec
    ]


def needs_arch(record: Record) -> bool:
    """Whether it cannot be installed where `__cuda_arch` is absent."""
    return any(spec in record.depends for spec in declared_ranges(record))


def reach(
    environment: Environment,
    names: Iterable[str],
    through: Callable[[Record, Record], bool] = lambda parent, child: True,
) -> set[str]:
    """Some packages and all that they depend on."""
    found = {name for name in names if name in environment}
    pending = list(found)
    while pending:
        parent = environment[pending.pop()]
        for name in map(required_name, parent.depends):
            if name in environment and name not in found and through(parent, environment[name]):
                found.add(name)
                pending.append(name)
    return found
