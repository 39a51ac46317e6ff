"""Parse CUDA's three `major.minor` numbers: capabilities, CUDA versions and PTX versions."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass

from gpu_arch.errors import InputError

# No GPU from before 2.0 runs any current software, so `10` to `19` are majors and not `sm_1x`.
_FIRST_MAJOR = 2
_LAST_BARE_MAJOR = 19
_CAPABILITY = re.compile(
    r"(?P<prefix>(?:sm|compute|cc)[_-]?)?(?:(\d\d?)[.,](\d)|(\d{1,3}))[af]?", re.ASCII
)
_DECIMAL_COMMA = re.compile(r"1?\d,\d", re.ASCII)


def plain(text: str) -> str:
    """Undo what editors and shells add: width variants, odd spaces, a BOM, quotes, case."""
    return unicodedata.normalize("NFKC", text).replace("\ufeff", "").strip().strip("'\"").lower()


@dataclass(frozen=True, order=True)
class _Dotted:
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class Capability(_Dotted):
    """A GPU's compute capability. `<` sorts by number and says nothing about compatibility."""

    @classmethod
    def parse(cls, text: str) -> Capability:
        """Read `8.6`, `86`, `sm_86`, `SM86` or `8,6`. A bare `9` or `12` is that major."""
        match = _CAPABILITY.fullmatch(plain(text).strip())
        if match:
            prefix, major, minor, digits = match.groups()
            if digits is None:
                found = cls(int(major), int(minor))
            elif int(digits) <= _LAST_BARE_MAJOR and not prefix:
                found = cls(int(digits), 0)
            else:
                found = cls(*divmod(int(digits), 10))
            if found.major >= _FIRST_MAJOR:
                return found
        raise InputError(f"{text!r} is not a compute capability; write it like 8.6 or sm_86")


class CudaVersion(_Dotted):
    """The CUDA version of a driver or of a toolkit."""

    @classmethod
    def parse(cls, text: str) -> CudaVersion:
        """Read `12.8`, `12`, `12,8` or `12.8.1`."""
        match = re.fullmatch(r"([1-9]\d?)(?:[.,](\d\d?)(?:\.\d+)?)?", plain(text), re.ASCII)
        if not match:
            raise InputError(
                f"{text!r} is not a CUDA version; write the driver's CUDA version, like 12.8, "
                "or its number, like 570.86"
            )
        return cls(int(match[1]), int(match[2] or 0))


class PtxIsa(_Dotted):
    """The version of the PTX language that an entry is written in."""


def parse_capabilities(text: str) -> tuple[tuple[Capability, ...], tuple[str, ...]]:
    """Parse a list of capabilities. Also return a notice for each ambiguous spelling."""
    tokens, notices = [], []
    for word in re.split(r"[;\s]+", plain(text).strip("[]")):
        if _DECIMAL_COMMA.fullmatch(word):
            tokens.append(word)
            notices.append(
                f"{word!r} could be a list; read as the one GPU {Capability.parse(word)} "
                "(write several like 8.0,9.0)"
            )
        else:
            tokens.extend(filter(None, word.split(",")))
    if not tokens:
        raise InputError(f"{text!r} names no GPU; write it like 8.6 or 6.1,12.0")
    return tuple(dict.fromkeys(map(Capability.parse, tokens))), tuple(notices)
