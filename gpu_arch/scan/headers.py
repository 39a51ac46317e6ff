"""Parse the first bytes of an ELF, cubin or PE file."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

from gpu_arch.errors import DamagedError
from gpu_arch.model import Target
from gpu_arch.scan.fatbin import target_of

ELF_MAGIC = b"\x7fELF"
ELF64_LITTLE = ELF_MAGIC + b"\2\1"
PE_MAGIC = b"MZ"
HEAD_SIZE = 4096
CUBIN_START = 1 << 19

_ELF_LAYOUTS = {1: "16x2xH4x4x4xII6xHHH", 2: "16x2xH4x8x8xQI6xHHH"}
_ELF_BYTE_ORDERS = {1: "<", 2: ">"}
_EM_CUDA = 190
_CUBIN_ABI_WITH_SHIFTED_FLAGS = 8
_CUBIN_FLAG_A = 0x800


class ElfHeader(NamedTuple):
    machine: int
    section_table: int
    flags: int
    section_size: int
    section_count: int
    names_section: int

    @classmethod
    def parse(cls, head: bytes) -> ElfHeader:
        try:
            layout = _ELF_BYTE_ORDERS[head[5]] + _ELF_LAYOUTS[head[4]]
            return cls(*struct.unpack_from(layout, head))
        except (LookupError, struct.error):
            raise DamagedError("its ELF header is truncated or corrupt") from None


class Segment(NamedTuple):
    """A part of the file, and the address that it is loaded at."""

    address: int
    size: int
    offset: int


def offset_of(address: int, segments: Iterable[Segment]) -> int | None:
    for segment in segments:
        if 0 <= address - segment.address < segment.size:
            return segment.offset + address - segment.address
    return None


def promised_size(head: bytes) -> int:
    """Return the least size that a file must have according to its header."""
    if head.startswith(ELF_MAGIC):
        elf = ElfHeader.parse(head)
        return elf.section_table + elf.section_size * elf.section_count
    if not head.startswith(PE_MAGIC):
        return 0
    start = int.from_bytes(head[0x3C:0x40], "little")
    if head[start : start + 4] != b"PE\0\0":
        return 0
    try:
        count, optional_size = struct.unpack_from("<2xH12xH", head, start + 4)
        table = start + 24 + optional_size
        rows = range(table, min(table + 40 * count, HEAD_SIZE - 40), 40)
        return max((sum(struct.unpack_from("<II", head, row + 16)) for row in rows), default=0)
    except struct.error:
        raise DamagedError("its PE header is truncated") from None


def is_cubin(head: bytes) -> bool:
    """Tell whether a file is a cubin, which is an ELF file for a GPU."""
    return head.startswith(ELF_MAGIC) and ElfHeader.parse(head).machine == _EM_CUDA


def cubin_target(start: bytes) -> Target:
    """Read the target of a bare cubin from its first `CUBIN_START` bytes."""
    flags = ElfHeader.parse(start).flags
    if start[8] < _CUBIN_ABI_WITH_SHIFTED_FLAGS:
        return target_of(flags & 0xFF, "a" if flags & _CUBIN_FLAG_A else "", None)
    # This ABI has no flag for `a` or `f`, but a note after the symbols has the assembler's options.
    architecture = flags >> 8 & 0xFF
    option = re.search(rb"-arch sm_%d([af]?) " % architecture, start)
    return target_of(architecture, option[1].decode() if option else "", None)
