"""One binary: its fatbins, and the CUDA runtime that it links."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from gpu_arch.errors import DamagedError
from gpu_arch.model import Group, Target
from gpu_arch.model.kernels import merge_groups
from gpu_arch.scan import fatbin, headers
from gpu_arch.scan.limits import Budget
from gpu_arch.scan.result import Library
from gpu_arch.scan.stream import Stream

_MAGICS = (headers.ELF_MAGIC, headers.PE_MAGIC, b"!<arch>\n", fatbin.MAGIC)
_LIBRARY_NAME = re.compile(r"\.(so(\.\d+)*|dll|pyd|fatbin|cubin)$", re.IGNORECASE)
_TEXT_SUFFIXES = tuple(
    ".py .pyi .pyc .pyx .pxd .h .hh .hpp .cuh .inl .inc .c .cc .cpp .cu .cmake .txt .md .rst "
    ".json .yaml .yml .toml .html .js .css .png .svg .jinja /".split()
)
_PTX_HEAD = re.compile(
    rb"^\.version\s+(\d\d?)\.(\d\d?)\s+\.target\s+sm_(\d{2,4})([af]?)", re.MULTILINE
)


def may_hold_code(name: str) -> bool:
    """Whether a member is worth opening. Its first bytes decide the rest."""
    return not name.lower().endswith(_TEXT_SUFFIXES)


def is_binary(head: bytes) -> bool:
    return head.startswith(_MAGICS) or bool(_PTX_HEAD.search(head))


def named_like_library(name: str) -> bool:
    return bool(_LIBRARY_NAME.search(name))


class RuntimeSearch:
    """Finds the CUDA runtime's name in host code. Linkers and patchelf put it anywhere."""

    _ELF = b"libcudart", re.compile(rb"libcudart(?:-[0-9a-f]{8})?\.so\.(\d\d?)[.\0]")
    _PE = b"cudart64_", re.compile(rb"cudart64_(1\d|[2-9])\d?(?:-[0-9a-f]+)?\.dll")

    def __init__(self, head: bytes) -> None:
        self._needle, self._name = self._PE if head.startswith(headers.PE_MAGIC) else self._ELF
        self.major: int | None = None

    def __call__(self, buffer: bytes, start: int, end: int) -> None:
        if (first := buffer.find(self._needle, start, end)) >= 0:
            # A library that names several can load any of them.
            for match in self._name.finditer(buffer, first, end):
                self.major = min(int(match[1]), self.major or 99)


def read_library(name: str, stream: Stream, size: int, budget: Budget) -> Library | None:
    """The CUDA code in a file of `size` bytes, or None if it has none."""
    try:
        head = stream.peek(headers.HEAD_SIZE)
        # A library whose header is damaged must not pass for one with no CUDA code.
        if not is_binary(head) and not named_like_library(name):
            return None
        if headers.promised_size(head) > size:
            raise DamagedError("it is truncated")
        runtime = RuntimeSearch(head)
        if bare := _bare_target(head):
            fatbins: Iterable[fatbin.Fatbin] = [fatbin.Fatbin((bare,), size)]
        else:
            fatbins = fatbin.read_fatbins(stream, budget.entries, runtime)
        groups, count = tally(fatbins, budget)
        stream.drain()
    except DamagedError as error:
        raise DamagedError(f"{name}: {error}") from None
    return Library(name, groups, count, runtime.major) if count else None


def tally(fatbins: Iterable[fatbin.Fatbin], budget: Budget) -> tuple[tuple[Group, ...], int]:
    """Group fatbins by their targets, and count them."""
    sizes: Counter[frozenset[Target]] = Counter()
    count = 0
    for found in fatbins:
        count += 1
        if targets := frozenset(found.targets):
            if targets not in sizes:
                budget.groups.spend()
            sizes[targets] += found.size
    return merge_groups(Group(*item) for item in sizes.items()), count


def _bare_target(head: bytes) -> Target | None:
    if not head.startswith(_MAGICS) and (ptx := _PTX_HEAD.search(head)):
        return fatbin.target_of(int(ptx[3]), ptx[4].decode(), (int(ptx[1]), int(ptx[2])))
    return headers.cubin_target(head)
