"""Describe what fatbins hold: targets, the entries that carry them, and groups of fatbins."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property, lru_cache
from typing import NamedTuple

from gpu_arch.errors import InputError
from gpu_arch.model import architectures
from gpu_arch.model.versions import Capability, CudaVersion, PtxIsa

_TARGET = re.compile(r"(sm|compute)_(\d{1,3})(\d)([af]?)(?::(\d{1,5})\.(\d{1,5}))?", re.ASCII)
_PACKED_ENTRY = re.compile(r"(.+)/(zstd|concat)(?::(.+))?")
_UNKNOWN_ENTRY = re.compile(r"kind(\d{1,5})_(\d{1,4})", re.ASCII)


@dataclass(frozen=True)
class Target:
    """The architecture that code is compiled for: machine code (`sm_90a`) or PTX (`compute_90`)."""

    capability: Capability
    ptx: bool = False
    suffix: str = ""
    isa: PtxIsa | None = None

    @staticmethod
    @lru_cache(maxsize=1024)
    def parse(text: str) -> Target:
        """Read nvcc's name for a target. PTX may be followed by its ISA: `compute_90:8.4`."""
        match = _TARGET.fullmatch(text)
        if not match or (match[5] and match[1] == "sm"):
            raise InputError(f"{text!r} is not a target; write it like sm_86 or compute_90")
        kind, major, minor, suffix, isa_major, isa_minor = match.groups()
        isa = PtxIsa(int(isa_major), int(isa_minor)) if isa_major else None
        return Target(Capability(int(major), int(minor)), kind == "compute", suffix, isa)

    def __str__(self) -> str:
        kind = "compute" if self.ptx else "sm"
        return f"{kind}_{self.capability.major}{self.capability.minor}{self.suffix}"

    @property
    def exact_name(self) -> str:
        """The name that `parse` reads back, ISA included."""
        return f"{self}:{self.isa}" if self.isa else str(self)

    def reaches(self, gpu: Capability) -> bool:
        """Tell whether a GPU can run this code, assuming a driver that is new enough."""
        built, gpu = architectures.canonical(self.capability), architectures.canonical(gpu)
        if self.suffix == "a":
            return gpu == built
        if self.suffix == "f":
            return gpu >= built and architectures.family(gpu) == architectures.family(built)
        return gpu >= built and (self.ptx or gpu.major == built.major)

    @cached_property
    def _place(self) -> tuple[object, ...]:
        isa = (self.isa.major, self.isa.minor) if self.isa else ()
        return self.ptx, self.capability.major, self.capability.minor, self.suffix, isa

    def __lt__(self, other: Target) -> bool:
        """Order targets as they are listed: machine code first, then by capability."""
        return self._place < other._place


class Packing(str, Enum):
    """The compression of a fatbin entry, where it requires a newer driver."""

    PLAIN = ""  # as it is, or with LZ4
    ZSTD = "zstd"
    CONCATENATED = "concat"


class FatbinEntry(NamedTuple):
    """A fatbin's machine code or PTX for one target: `sm_90`, `sm_90/zstd`, `sm_90/concat:13.5`.

    `toolkit` is the one that wrote a concatenated entry, if that could be read.
    """

    target: Target
    packing: Packing = Packing.PLAIN
    toolkit: CudaVersion | None = None

    def __str__(self) -> str:
        name = self.target.exact_name
        if self.packing is not Packing.PLAIN:
            name += f"/{self.packing.value}"
        return f"{name}:{self.toolkit}" if self.toolkit else name


class UnknownEntry(NamedTuple):
    """A fatbin entry of an unknown kind, like `kind16_100`. Architecture 0 means none."""

    kind: int
    architecture: int = 0

    def __str__(self) -> str:
        return f"kind{self.kind}_{self.architecture}"

    def may_reach(self, gpu: Capability) -> bool:
        """Tell whether it might run on a GPU. No code runs on a GPU older than its architecture."""
        built = Capability(*divmod(self.architecture, 10))
        return architectures.canonical(gpu) >= architectures.canonical(built)


def _parse_entry(text: str) -> FatbinEntry | UnknownEntry:
    if match := _UNKNOWN_ENTRY.fullmatch(text):
        return UnknownEntry(int(match[1]), int(match[2]))
    if match := _PACKED_ENTRY.fullmatch(text):
        toolkit = CudaVersion.parse(match[3]) if match[3] else None
        return FatbinEntry(Target.parse(match[1]), Packing(match[2]), toolkit)
    return FatbinEntry(Target.parse(text))


@dataclass(frozen=True)
class Group:
    """The fatbins that hold the same entries, and their total size in bytes.

    `packed` has the entries that exist only in a compressed form that older drivers cannot read.
    """

    targets: frozenset[Target]
    size: int = 1
    packed: frozenset[FatbinEntry] = frozenset()
    unknown: frozenset[UnknownEntry] = frozenset()

    @classmethod
    def of(cls, entries: Iterable[FatbinEntry | UnknownEntry], size: int = 1) -> Group:
        known, unknown = set(), set()
        for entry in entries:
            if isinstance(entry, FatbinEntry):
                known.add(entry)
            else:
                unknown.add(entry)
        # A target that also has a plain entry needs no newer driver.
        packed = frozenset(entry for entry in known if FatbinEntry(entry.target) not in known)
        return cls(frozenset(entry.target for entry in known), size, packed, frozenset(unknown))

    @classmethod
    def parse(cls, names: str, size: int = 1) -> Group:
        """Read what `str` gives: `sm_80 sm_90/zstd compute_90:8.4`."""
        return replace(_parse_group(names), size=size)

    @property
    def entries(self) -> tuple[FatbinEntry, ...]:
        return _entries(self.targets, self.packed)

    def __str__(self) -> str:
        return _names(self.targets, self.packed, self.unknown)


# These are cached, since a catalog has thousands of groups that differ only in size.
@lru_cache(maxsize=1024)
def _entries(targets: frozenset[Target], packed: frozenset[FatbinEntry]) -> tuple[FatbinEntry, ...]:
    plain = targets - {entry.target for entry in packed}
    return tuple(
        sorted([*packed, *map(FatbinEntry, plain)], key=lambda entry: (entry.target, str(entry)))
    )


@lru_cache(maxsize=1024)
def _names(
    targets: frozenset[Target], packed: frozenset[FatbinEntry], unknown: frozenset[UnknownEntry]
) -> str:
    return " ".join(map(str, [*_entries(targets, packed), *sorted(unknown)]))


@lru_cache(maxsize=1024)
def _without_isa(targets: frozenset[Target]) -> frozenset[Target]:
    return frozenset(replace(target, isa=None) for target in targets)


@lru_cache(maxsize=1024)
def _parse_group(names: str) -> Group:
    return Group.of(map(_parse_entry, names.split()))


def merge_groups(groups: Iterable[Group]) -> tuple[Group, ...]:
    """Merge the groups that have the same entries, and put the largest first."""
    sizes: Counter[Group] = Counter()
    for group in groups:
        sizes[replace(group, size=1)] += group.size
    merged = (replace(group, size=size) for group, size in sizes.items())
    return tuple(sorted(merged, key=lambda group: (-group.size, str(group))))


def target_shares(groups: Iterable[Group]) -> dict[Target, float]:
    """Map each target, in listing order, to the share of the bytes in fatbins that hold it."""
    sizes: Counter[Target] = Counter()
    total = 0
    for group in groups:
        total += group.size
        for target in _without_isa(group.targets):
            sizes[target] += group.size
    return {target: sizes[target] / total for target in sorted(sizes)}
