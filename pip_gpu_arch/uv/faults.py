"""Reporting a fault of ours. Nothing here raises, even in a half-installed gpu-arch."""

from __future__ import annotations

import contextlib


def describe(error: Exception) -> str:
    try:
        from gpu_arch import errors

        return errors.describe(error)
    except Exception:
        return type(error).__name__


def step_aside(error: Exception) -> None:
    """Tell the user that the resolver goes on as if we were not there."""
    with contextlib.suppress(Exception):
        from gpu_arch.terminal import say

        say(f"warning: nothing is filtered, because of this error: {describe(error)}")
