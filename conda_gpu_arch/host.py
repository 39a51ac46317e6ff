"""The private parts of conda's context. It has no public way to ask or to set these."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from conda.base.context import context


def native_subdir() -> str:
    """This machine's platform, whichever one conda has been told to solve for."""
    return str(context._native_subdir())


def flag(name: str) -> Any:
    """An argument of the running command. False if it was not given."""
    return context._argparse_args.get(name) or False


@contextmanager
def no_update_notice() -> Iterator[None]:
    with context._override("notify_outdated_conda", False):
        yield
