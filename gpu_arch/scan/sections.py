"""Reads an installed library quickly, by seeking to the ELF sections that hold fatbins."""

from __future__ import annotations

from itertools import chain

from gpu_arch.errors import DamagedError
from gpu_arch.scan import fatbin, headers
from gpu_arch.scan.elf import ElfTables
from gpu_arch.scan.library import read_library, tally
from gpu_arch.scan.limits import Budget
from gpu_arch.scan.links import is_cuda_library
from gpu_arch.scan.result import Library
from gpu_arch.scan.stream import Stream, stream_of
from gpu_arch.source import LocalFile

_FATBIN_SECTIONS = (b".nv_fatbin", b"__nv_relfatbin")
_LEAST_SHARE = 0.1
_PAGE = 1 << 13


def read_installed(path: str, name: str) -> Library | None:
    """A library's CUDA code, or None if it has none."""
    binary = read_binary(path, name)
    return binary if binary and binary.fatbins else None


def read_binary(path: str, name: str) -> Library | None:
    """Like `read_installed`, but a library that only links CUDA counts too. See `Scan.of`.

    Anything but a 64-bit ELF file with section names is read whole. So is a library of which
    those sections are a small part, since some keep a stub there and their real code among data.
    """
    file = LocalFile(path, chunk=_PAGE)
    budget = Budget(file.size)
    head = stream_of(file).peek(headers.HEAD_SIZE)
    try:
        is_host_elf = head.startswith(headers.ELF64_LITTLE) and not headers.is_cubin(head)
        elf = ElfTables(file, head) if is_host_elf else None
        if not elf or not elf.sections:
            return read_library(name, stream_of(LocalFile(path)), file.size, budget)
        ranges = [elf.sections[key] for key in _FATBIN_SECTIONS if key in elf.sections]
        if 0 < sum(end - start for start, end in ranges) < _LEAST_SHARE * file.size:
            return read_library(name, stream_of(LocalFile(path)), file.size, budget)
        streams = [_seeking(file, start, end) for start, end in ranges]
        fatbins = (fatbin.read_fatbins(stream, budget.entries) for stream in streams)
        groups, count = tally(chain.from_iterable(fatbins), budget)
        links = tuple(sorted(set(filter(is_cuda_library, elf.needed))))
    except DamagedError as error:
        raise DamagedError(f"{path} is damaged: {error}; install its package again") from None
    return Library(name, groups, count, links) if count or links else None


def _seeking(file: LocalFile, start: int, end: int) -> Stream:
    return Stream(file.chunks(start, end), start, lambda position: file.chunks(position, end))
