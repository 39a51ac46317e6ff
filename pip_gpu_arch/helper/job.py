"""Describes one resolve: its purpose, its settings, and what the user asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from gpu_arch.base.settings import HostSettings, Settings
from gpu_arch.errors import InputError
from gpu_arch.report.commands import Invocation


class Purpose(Enum):
    #: pip's own install, download, wheel or lock, for this machine.
    INSTALL = auto()
    #: For other machines: pip with `--platform`, or a program like pip-compile that borrows pip's
    #: resolver. This machine's GPUs say nothing about those.
    ELSEWHERE = auto()
    #: The requirements of a build. A fit is preferred, so that the result is built against what
    #: will be installed, but a build needs no GPU and is never refused.
    BUILD = auto()


class Asked(NamedTuple):
    """The user's whole request, which advice repeats."""

    requirements: Sequence[str]
    invocation: Invocation
    constraints: Sequence[str] = ()
    #: For each constrained package, the file that says so.
    constraint_files: Mapping[str, str] = {}
    #: The versions that the installer would take without us, where it has told us.
    brought: Mapping[str, str] = {}
    #: The GPUs that a project records, which a change to it must suit too.
    team: Settings | None = None


class Job(NamedTuple):
    """One resolve that is to be filtered."""

    purpose: Purpose
    settings: Settings
    #: A malformed setting, which stops the resolve when it meets a covered package.
    mistake: InputError | None
    #: How the user would type an install into the same environment.
    installer: Sequence[str]
    #: Whether the installer was given `-v`.
    is_verbose: bool = False


def job_for(
    purpose: Purpose, host: HostSettings, installer: Sequence[str], is_verbose: bool
) -> Job | None:
    """Return the job for a resolve, or None if the resolve is left unfiltered."""
    if purpose is Purpose.ELSEWHERE and not host.settings.gpus and not host.mistake:
        return None
    if purpose is Purpose.BUILD and host.mistake:
        return None
    return Job(purpose, host.settings, host.mistake, installer, is_verbose)
