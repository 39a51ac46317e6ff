"""Read typed values from a catalog's JSON, in which any value may have the wrong type."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gpu_arch.errors import GpuArchError, InputError

#: The errors that reading malformed JSON data can raise.
MALFORMED = (GpuArchError, ValueError, LookupError, TypeError, AttributeError, RecursionError)

# Words end up in suggested commands, where a leading dash would be an option.
_WORD = re.compile(r"\w[\w.+!-]*", re.ASCII)
_DATE = re.compile(r"\d{4}-(0[1-9]|1[0-2])-[0-3]\d", re.ASCII)


def check_word(value: str) -> str:
    if not is_word(value):
        raise ValueError(f"{value!r} is not a name or a version")
    return value


def is_word(value: str) -> bool:
    return bool(_WORD.fullmatch(value))


def word(stored: Mapping[str, Any], key: str) -> str:
    return check_word(stored[key])


def optional_word(stored: Mapping[str, Any], key: str) -> str:
    value = text(stored, key)
    return check_word(value) if value else ""


def text(stored: Mapping[str, Any], key: str) -> str:
    value = stored.get(key, "")
    if not isinstance(value, str):
        raise TypeError(f"{key} must be text")
    return value


def date(stored: Mapping[str, Any], key: str) -> str:
    """Read an optional date, in a form that sorts as text."""
    value = text(stored, key)
    if value and not _DATE.fullmatch(value):
        raise ValueError(f"{value!r} is not a date like 2026-12-31")
    return value


def texts(stored: Mapping[str, Any], key: str) -> tuple[str, ...]:
    values = stored.get(key, [])
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise TypeError(f"{key} must be a list of text")
    return tuple(values)


@contextmanager
def reading(path: str, where: str) -> Iterator[None]:
    """Turn any error from a malformed part of a catalog into one that says where it is."""
    try:
        yield
    except MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"the catalog {path} is not valid at {where}: {cause}; correct it or build it again"
        ) from None
