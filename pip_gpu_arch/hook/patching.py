"""Replaces pip's methods temporarily, and tells pip's errors from ours."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Callable

Method = Callable[..., Any]


def call_pip(method: Method, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of pip's methods. `raised_by_pip` looks for this frame in a traceback."""
    return method(*args, **kwargs)


def raised_by_pip(error: Exception) -> bool:
    """Return whether an error came from pip's code, below our last `call_pip`."""
    by_pip = False
    handing_over = False
    traceback = error.__traceback__
    while traceback:
        frame = traceback.tb_frame
        module = frame.f_globals.get("__name__", "")
        if module.startswith(f"{__package__}."):
            by_pip = False
        elif module.startswith("pip.") and handing_over:
            by_pip = True
        handing_over = frame.f_code is call_pip.__code__
        traceback = traceback.tb_next
    return by_pip


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
