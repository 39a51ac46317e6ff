"""Whether a command of uv's will build anything that may be CUDA. Every install comes this way."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pip_gpu_arch.uv.program import Answer, Pin


class Sources(NamedTuple):
    #: Folders that show signs of CUDA.
    trees: Sequence[str] = ()
    #: sdists and repositories, which only uv sees the inside of.
    has_archives: bool = False
    #: Whether an isolated build is known to.
    asks_for_framework: bool = False

    def __bool__(self) -> bool:
        return bool(self.trees) or self.has_archives


def sources_among(pins: Iterable[Pin], sdists: Collection[str]) -> Sources:
    """`sdists` names those that come as one from an index."""
    trees, has_archives = [], False
    for pin in pins:
        if not pin.url:
            has_archives |= pin.name in sdists
        elif not pin.url.partition("#")[0].endswith(".whl"):
            from gpu_arch.locations import local_path
            from pip_gpu_arch.hook.cuda_code import may_compile_cuda

            path = local_path(pin.url)
            if not os.path.isdir(path):
                has_archives = True
            elif may_compile_cuda(path):
                trees.append(path)
    return Sources(trees, has_archives)


class BuildConstraint:
    """The release of the framework that isolated builds get. Only `uv pip` takes one."""

    def __init__(self, name: str, scratch: str) -> None:
        self._name = name
        self._path = Path(scratch, "build-constraints.txt").absolute()
        self.variables: dict[str, str] = {}

    def bar(self) -> None:
        """A dry run builds for metadata. So it stops, and does not download the wrong release."""
        self._write("<0")

    def hold_to(self, version: str | None) -> None:
        self.variables = {}
        if version:
            # The build's index may lack the local tag. Without one, any tag will do.
            self._write(f"=={version.partition('+')[0]}")

    def is_in_the_way(self, failure: Answer) -> bool:
        return bool(self.variables) and failure.lacks_for_build(self._name)

    def _write(self, specifier: str) -> None:
        self._path.write_text(f"{self._name}{specifier}\n", encoding="utf-8")
        # The variable is split at spaces, and a URL has none.
        self.variables = {"UV_BUILD_CONSTRAINT": self._path.as_uri()}
