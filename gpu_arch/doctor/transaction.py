"""What carrying out a change is, for wheels and for conda alike."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from gpu_arch.context import Context
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Change, Command, Pin
from gpu_arch.doctor.journal import Journal
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence.installed import Installed
from gpu_arch.packages.interpreter import release_of

_PUBLISHERS_TAG = re.compile(r"cpu|cu\d+")


@dataclass(frozen=True)
class Effects:
    """All that goes and comes, once the installer has resolved a change."""

    going: tuple[Pin, ...]
    coming: tuple[Pin, ...]

    def beyond(self, change: Change) -> list[Pin]:
        """The installed releases that go although the change does not say what becomes of them."""
        shown = {pin.name for pin in (*change.removed, *change.installed, *change.restored)}
        return [pin for pin in self.going if pin.name not in shown]


class Transaction(Protocol):
    def __init__(
        self, context: Context, environment: Environment, change: Change, journal: Journal
    ) -> None: ...

    def prepare(self) -> Effects:
        """Changes nothing in the environment. Raises GpuArchError if something bars the change."""

    def commit(self) -> None:
        """Has exactly those effects, or raises and has none."""


class InstallerError(GpuArchError):
    """It has printed the cause."""


def run_installer(journal: Journal, command: Command, **variables: str) -> None:
    sys.stdout.flush()
    if journal.run(command, installer_variables(**variables)).returncode:
        raise InstallerError("the installer failed; mend the cause that it gives, and run again")


def installer_variables(**more: str) -> dict[str, str]:
    # The builds have been chosen already, perhaps for other GPUs than this machine's.
    return {**os.environ, "GPU_ARCH_MODE": "off", **more}


def is_published(installed: Installed, context: Context) -> bool:
    """Whether the catalog has its release, which can therefore be had again."""
    package = installed.package
    tag = package.version.partition("+")[2]
    if tag and not _PUBLISHERS_TAG.fullmatch(tag):
        return False  # somebody's own build of that release
    rows = context.catalog.builds(package.ecosystem, package.name)
    return release_of(package.version) in {release_of(row.version) for row in rows}


def bytecode_of(paths: Iterable[str], python: tuple[int, ...]) -> list[str]:
    """Where Python caches some modules. Not every installer records that."""
    cached = []
    for path in paths:
        folder, name = os.path.split(path)
        if name.endswith(".py"):
            stem = f"{name.removesuffix('.py')}.cpython-{python[0]}{python[1]}"
            for suffix in (".pyc", ".opt-1.pyc", ".opt-2.pyc"):
                cached.append(os.path.join(folder, "__pycache__", stem + suffix))
    return cached
