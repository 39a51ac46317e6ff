"""Looks quickly for signs of CUDA in libraries and sources, so most installs need no helper.

It reads only the names in a library, and leaves the verdict to the helper's scanner.
"""

from __future__ import annotations

import contextlib
import csv
import mmap
import os
import re
import struct
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from .candidates import normalize

#: A file beside a wheel in pip's cache that has CUDA sources and no kernels. It is empty, unless
#: the build had no compiler that serves.
NO_KERNELS_MARK = "gpu-arch-no-kernels-1"
_LIBRARY = re.compile(r"\.(so(\.\d+)*|dll|pyd|fatbin)$", re.IGNORECASE)
#: The sections that hold kernels, and the libraries that code for a GPU links.
_IN_ELF = re.compile(rb"nv_(rel)?fatbin|lib(cuda|cublas|cudnn|torch|c10)")
_IMPORTED_BY_PE = (b"cudart64_", b"c10.dll", b"torch_cpu.dll")
_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_STRING_TABLE, _IS_LOADED = 3, 2
_PE_HEADERS_SIZE = 4096
#: A larger library is left to the scanner, which does not hold it in memory.
_MOST_TO_UNPACK = 32 << 20
_BUILD_FILES = ("setup.py", "pyproject.toml", "CMakeLists.txt", "meson.build", "Makefile")
_IN_BUILD_FILE = re.compile(rb"cuda|nvcc|torch", re.IGNORECASE)
_KERNEL_SOURCE = re.compile(r"\.cuh?$")
_NOT_BUILT = re.compile(r"(benchmark|demo|doc|example|sample|test|tutorial)s?")
_MOST_SOURCE_FOLDERS = 5_000
_NOT_SOURCE = re.compile(r"\..*|build|node_modules|__pycache__|site-packages|pkgs")


def brings_cuda_code(
    names: Collection[str], folders: Sequence[str], editables: Sequence[str] = ()
) -> bool:
    """Tell whether new packages in `folders` hold CUDA code. `editables` are built in place."""
    paths = list(_recorded_files(names, folders))
    for source in editables:
        paths += _files_below(source, _LIBRARY)
    for path in filter(_LIBRARY.search, paths):
        with contextlib.suppress(OSError, ValueError, struct.error):
            if path.endswith(".fatbin") or _file_shows_cuda(path):
                return True
    return False


def wheel_has_cuda_code(path: str) -> bool:
    import zipfile  # uv's installs come this way too, and have no need of it

    with contextlib.suppress(OSError, zipfile.BadZipFile, struct.error), zipfile.ZipFile(
        path
    ) as wheel:
        for name in filter(_LIBRARY.search, wheel.namelist()):
            if name.endswith(".fatbin") or wheel.getinfo(name).file_size > _MOST_TO_UNPACK:
                return True
            if _shows_cuda(wheel.read(name)):
                return True
    return False


def may_compile_cuda(source: str) -> bool:
    for name in _BUILD_FILES:
        with contextlib.suppress(OSError), open(os.path.join(source, name), "rb") as file:
            if _IN_BUILD_FILE.search(file.read()):
                return True
    return any(_files_below(source, _KERNEL_SOURCE))


def has_kernel_sources(source: str) -> bool:
    """Tell whether a source has `.cu` files, other than those of its examples and tests."""
    for path in _files_below(source, _KERNEL_SOURCE):
        folders = os.path.relpath(path, source).split(os.sep)[:-1]
        if path.endswith(".cu") and not any(map(_NOT_BUILT.fullmatch, folders)):
            return True
    return False


def _recorded_files(names: Collection[str], folders: Sequence[str]) -> Iterator[str]:
    for folder in filter(os.path.isdir, folders):
        for entry in os.listdir(folder):
            if normalize(entry.partition("-")[0]) not in names:
                continue
            record = os.path.join(folder, entry)
            yield from _listed_in(os.path.join(record, "RECORD"), folder)
            yield from _listed_in(os.path.join(record, "installed-files.txt"), record)


def _listed_in(path: str, root: str) -> list[str]:
    if not os.path.isfile(path):
        return []
    with open(path, encoding="utf-8", errors="replace") as file:
        return [os.path.join(root, row[0]) for row in csv.reader(file) if row]


def _files_below(source: str, kind: re.Pattern[str]) -> Iterator[str]:
    for folder, below, names in islice(os.walk(source), _MOST_SOURCE_FOLDERS):
        below[:] = [name for name in below if not _NOT_SOURCE.fullmatch(name)]
        for name in filter(kind.search, names):
            yield os.path.join(folder, name)


def _file_shows_cuda(path: str) -> bool:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return _shows_cuda(data)


def _shows_cuda(library: bytes | mmap.mmap) -> bool:
    if library[:2] == b"MZ":
        has_kernels = b".nv_fatb" in library[:_PE_HEADERS_SIZE]
        return has_kernels or any(library.find(name) >= 0 for name in _IMPORTED_BY_PE)
    if library[:6] != _ELF_64_LITTLE_ENDIAN:
        return False
    return any(map(_IN_ELF.search, _name_tables(library)))


def _name_tables(elf: bytes | mmap.mmap) -> Iterator[bytes]:
    """Yield an ELF file's section names and its dynamic string table."""
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    entry_size, count, section_names = struct.unpack_from("<HHH", elf, 0x3A)
    for index in range(count):
        kind, flags, start, size = struct.unpack_from("<4xIQ8xQQ", elf, table + index * entry_size)
        if kind == _STRING_TABLE and (index == section_names or flags & _IS_LOADED):
            yield elf[start : start + size]
