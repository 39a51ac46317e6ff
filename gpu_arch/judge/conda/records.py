"""Reads conda's package records, and follows the dependencies among them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from gpu_arch.base.names import required_name

ARCH = "__cuda_arch"
#: conda-forge's metapackage. Each version of it asks for a GPU of at least that capability.
ARCH_FLOOR = "cuda-arch"
TOOLKIT = "cuda-version"
_TOOLCHAIN = re.compile(rf"{TOOLKIT}|cuda|cuda-toolkit|cuda-compiler|cuda-nvcc.*|nvcc_.*")
#: The end of the year 9999. conda takes a greater timestamp to be in milliseconds.
_LAST_SECOND = 253402300799

#: conda's `PackageRecord`, or an `IndexRecord`.
Record = Any
#: The packages of one environment, by name.
Environment = Mapping[str, Record]
#: conda's `MatchSpec`.
Spec = Any


class Solution(NamedTuple):
    """Holds the result of one solve."""

    packages: Environment
    #: What the solver returned, for handing back to conda.
    answer: Any = None
    #: The solver's attributes that conda reads afterwards.
    state: Any = None


def by_name(records: Iterable[Record]) -> dict[str, Record]:
    return {record.name: record for record in records}


def stem(record: Record) -> str:
    return f"{record.name}-{record.version}-{record.build}"


def same_file(record: Record, other: Record | None) -> bool:
    """Tell whether two records are one file. Two channels can share a name, version and build."""
    if other is None or stem(record) != stem(other):
        return False
    for algorithm in ("sha256", "md5"):
        digest, other_digest = record.get(algorithm, None), other.get(algorithm, None)
        if digest and other_digest:
            return bool(digest == other_digest)
    return True


def is_toolchain(name: str) -> bool:
    """Tell whether naming a package chooses the toolkit, perhaps to build for other machines."""
    return bool(_TOOLCHAIN.fullmatch(name))


def toolkit_major(record: Record) -> int | None:
    """Return the CUDA major of a `cuda-version` record, and None for any other."""
    major = record.version.partition(".")[0]
    return int(major) if record.name == TOOLKIT and major.isdecimal() else None


def release_date(version: str, records: Iterable[Record]) -> float | None:
    """Return when a release was first built, in seconds. Later builds are only rebuilds."""
    dates = []
    for record in records:
        date = record.get("timestamp", None) if record.version == version else None
        if date:
            dates.append(date / 1000 if date > _LAST_SECOND else date)
    return min(dates, default=None)


def is_fallback(record: Record) -> bool:
    """Tell whether this is the build of `cuda-arch` for clients that have no `__cuda_arch`.

    Its constraint, which no version meets, only turns the other clients away.
    """
    return record.name == ARCH_FLOOR and not _specs_on(ARCH, record.depends)


def declared_ranges(record: Record) -> list[str]:
    """Return a record's specs on `__cuda_arch`, and its dependencies on `cuda-arch`."""
    if is_fallback(record):
        return []
    direct = _specs_on(ARCH, (*record.depends, *record.constrains))
    return [*direct, *_specs_on(ARCH_FLOOR, record.depends)]


def needs_arch(record: Record) -> bool:
    """Tell whether a build cannot be installed where `__cuda_arch` is absent."""
    return bool(_specs_on(ARCH, record.depends))


def _specs_on(name: str, specs: Iterable[str]) -> list[str]:
    """Return the specs on one package. A spec with a condition is left to the solver."""
    found = []
    for spec in specs:
        if spec.startswith(name) and required_name(spec) == name and "when=" not in spec:
            found.append(spec)
    return found


def reach(
    environment: Environment,
    names: Iterable[str],
    through: Callable[[Record, Record], bool] = lambda parent, child: True,
) -> set[str]:
    """Return some packages and all that they depend on."""
    reached = {name for name in names if name in environment}
    pending = list(reached)
    while pending:
        parent = environment[pending.pop()]
        for name in map(required_name, parent.depends):
            if name in environment and name not in reached and through(parent, environment[name]):
                reached.add(name)
                pending.append(name)
    return reached


class IndexRecord:
    """Reads like a `PackageRecord`, which takes too long to make for each build of an index.

    Every field but `depends` comes from `describe`, when one is first asked for.
    """

    def __init__(
        self, depends: Sequence[str], describe: Callable[[Any], Mapping[str, Any]], native: Any
    ) -> None:
        self.depends = depends
        #: The solver's own object for this build.
        self.native = native
        self._describe = describe

    @cached_property
    def _fields(self) -> Mapping[str, Any]:
        return {"constrains": (), **self._describe(self.native)}

    def __getattr__(self, field: str) -> Any:
        if field.startswith("_") or field not in self._fields:
            raise AttributeError(field)
        self.__dict__.update(self._fields)
        return self._fields[field]

    def get(self, field: str, default: Any) -> Any:
        return self._fields.get(field, default)


def from_rattler(native: Any) -> IndexRecord:
    """Wrap py-rattler's `RepoDataRecord`, whose JSON has conda's names for the fields."""
    return IndexRecord(native.depends, lambda record: json.loads(record.to_json()), native)
