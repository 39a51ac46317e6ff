"""Look-ups in `libraries.json`: the support libraries that frameworks bring along."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from fnmatch import fnmatchcase

with open(os.path.join(os.path.dirname(__file__), "libraries.json"), "rb") as _file:
    _FACTS = json.load(_file)


def _match(name: str, patterns: Iterable[str]) -> str | None:
    return next((pattern for pattern in patterns if fnmatchcase(name, pattern)), None)


def is_toolkit(name: str) -> bool:
    """Whether a package is one of the CUDA libraries that a framework chooses for itself."""
    return bool(_match(name, _FACTS["toolkit"]))


def needed_only_for(name: str) -> str | None:
    """What an optional library is for."""
    pattern = _match(name, _FACTS["optional"])
    return str(_FACTS["optional"][pattern]) if pattern else None


def hides_kernels(name: str) -> bool:
    """Whether its ELF fatbin section holds only a stub, which says nothing of its real code."""
    return bool(_match(name, _FACTS["outside_sections"]))
