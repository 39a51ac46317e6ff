"""Read one binary: its fatbins, and the CUDA libraries that it links."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import chain

from gpu_arch.base.source import LocalFile
from gpu_arch.errors import DamagedError
from gpu_arch.model import Group, Target
from gpu_arch.model.targets import FatbinEntry, UnknownEntry, merge_groups
from gpu_arch.scan import fatbin, headers
from gpu_arch.scan.elf import ElfTables
from gpu_arch.scan.links import LinkSearch, is_cuda_library
from gpu_arch.scan.result import Library
from gpu_arch.scan.stream import Budget, Stream, stream_of

_MAGICS = (headers.ELF_MAGIC, headers.PE_MAGIC, b"!<arch>\n", fatbin.MAGIC)
_LIBRARY_NAME = re.compile(r"\.(so(\.\d+)*|dll|pyd|fatbin|cubin)$", re.IGNORECASE)
_TEXT_SUFFIXES = tuple(
    ".py .pyi .pyc .pyx .pxd .h .hh .hpp .cuh .inl .inc .c .cc .cpp .cu .cmake .txt .md .rst "
    ".json .yaml .yml .toml .html .js .css .png .svg .jinja /".split()
)
_PTX_HEAD = re.compile(
    rb"^\.version\s+(\d\d?)\.(\d\d?)\s+\.target\s+sm_(\d{2,4})([af]?)", re.MULTILINE
)

_FATBIN_SECTIONS = (b".nv_fatbin", b"__nv_relfatbin")
_LEAST_SHARE = 0.1
_PAGE = 1 << 13


def may_hold_code(name: str) -> bool:
    """Tell by its name whether a file is worth opening."""
    return not name.lower().endswith(_TEXT_SUFFIXES)


def is_binary(head: bytes) -> bool:
    return head.startswith(_MAGICS) or bool(_PTX_HEAD.search(head))


def named_like_library(name: str) -> bool:
    return bool(_LIBRARY_NAME.search(name))


def read_library(name: str, stream: Stream, size: int, budget: Budget) -> Library | None:
    """Read a stream of `size` bytes. Return None if it neither holds nor links CUDA code."""
    try:
        head = stream.peek(headers.HEAD_SIZE)
        # A library whose header is damaged must not pass for one with no CUDA code.
        if not is_binary(head) and not named_like_library(name):
            return None
        if headers.promised_size(head) > size:
            raise DamagedError("it is truncated")
        search = LinkSearch(head)
        if bare := _bare_target(head, stream):
            fatbins: Iterable[fatbin.Fatbin] = [fatbin.Fatbin((FatbinEntry(bare),), size)]
        else:
            fatbins = fatbin.read_fatbins(stream, budget.entries, search)
        groups, count = tally(fatbins, budget)
        stream.drain()
    except DamagedError as error:
        raise DamagedError(f"{name}: {error}") from None
    links = search.links()
    return Library(name, groups, count, links) if count or links else None


def tally(fatbins: Iterable[fatbin.Fatbin], budget: Budget) -> tuple[tuple[Group, ...], int]:
    """Group fatbins by their entries, and count them."""
    sizes: Counter[frozenset[FatbinEntry | UnknownEntry]] = Counter()
    count = 0
    for container in fatbins:
        count += 1
        if entries := frozenset(container.entries):
            if entries not in sizes:
                budget.groups.spend()
            sizes[entries] += container.size
    return merge_groups(Group.of(entries, size) for entries, size in sizes.items()), count


def _bare_target(head: bytes, stream: Stream) -> Target | None:
    if not head.startswith(_MAGICS) and (ptx := _PTX_HEAD.search(head)):
        return fatbin.target_of(int(ptx[3]), ptx[4].decode(), (int(ptx[1]), int(ptx[2])))
    if headers.is_cubin(head):
        return headers.cubin_target(stream.peek(headers.CUBIN_START))
    return None


def read_binary(path: str, name: str) -> Library | None:
    """Read a library on disk quickly, by seeking to the ELF sections that hold fatbins.

    Anything but a 64-bit ELF file with section names is read whole. So is a library in which
    those sections are small, since some keep a stub there and their real code among their data.
    """
    file = LocalFile(path, chunk=_PAGE)
    budget = Budget(file.size)
    head = stream_of(file).peek(headers.HEAD_SIZE)
    try:
        is_host_elf = head.startswith(headers.ELF64_LITTLE) and not headers.is_cubin(head)
        elf = ElfTables(file, head) if is_host_elf else None
        sections = elf.sections if elf else {}
        ranges = [sections[key] for key in _FATBIN_SECTIONS if key in sections]
        is_stub = 0 < sum(end - start for start, end in ranges) < _LEAST_SHARE * file.size
        if not elf or not sections or is_stub:
            return read_library(name, stream_of(LocalFile(path)), file.size, budget)
        streams = [
            Stream(file.chunks(at, end), at, partial(file.chunks, end=end)) for at, end in ranges
        ]
        fatbins = (fatbin.read_fatbins(stream, budget.entries) for stream in streams)
        groups, count = tally(chain.from_iterable(fatbins), budget)
        links = tuple(sorted(set(filter(is_cuda_library, elf.needed))))
    except DamagedError as error:
        raise DamagedError(f"{path} is damaged: {error}; install its package again") from None
    return Library(name, groups, count, links) if count or links else None
