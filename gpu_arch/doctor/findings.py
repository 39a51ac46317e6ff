"""What the doctor reports, and the repair that goes with each finding."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from gpu_arch.base.locations import redact
from gpu_arch.base.terminal import command_line
from gpu_arch.evidence.installed import Installed


@dataclass(frozen=True)
class Pin:
    """One release. `index_url` is a publisher's index or its mirror; without one, the user's."""

    name: str
    version: str
    #: conda's build string, which may be a pattern.
    build: str = ""
    extras: tuple[str, ...] = ()
    index_url: str = ""

    @classmethod
    def of(cls, installed: Installed, index_url: str = "") -> Pin:
        package = installed.package
        return cls(package.name, package.version, package.build, index_url=index_url)

    def __str__(self) -> str:
        return f"{self.name} {self.version} {self.build}".strip()


@dataclass(frozen=True)
class Search:
    """For a package's release that is free of one flaw. Only its files can tell."""

    name: str
    finding_id: str
    #: Whether only a release with a compiled extension will do.
    needs_extension: bool
    #: What to tell the user if there is none.
    otherwise: str


@dataclass(frozen=True)
class Change:
    """For the wheels of one environment, or for its conda packages."""

    is_conda: bool = False
    removed: tuple[Pin, ...] = ()
    #: These come with what they require.
    installed: tuple[Pin, ...] = ()
    #: Requirements whose release the installer picks, such as a package that pins the old torch.
    unpinned: tuple[str, ...] = ()
    #: Installed releases whose files are put back, alone and last, so that they lie on top.
    restored: tuple[Pin, ...] = ()
    searched: Search | None = None

    @property
    def index_urls(self) -> list[str]:
        urls = [pin.index_url for pin in (*self.installed, *self.restored) if pin.index_url]
        return list(dict.fromkeys(urls))


#: A program and its arguments.
Command = tuple[str, ...]


class Status(str, Enum):
    """From worst to best."""

    FAIL = "fail"
    WARN = "warn"
    UNKNOWN = "unknown"
    NOT_TESTED = "not-tested"
    PASS = "pass"
    NOT_APPLICABLE = "not-applicable"


class Confidence(str, Enum):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


@dataclass(frozen=True)
class Action:
    """Advice in words, and commands to paste if there are any."""

    advice: str = ""
    commands: tuple[Command, ...] = ()
    alternative: Action | None = None
    #: What the commands do, and the command that has the doctor do it, whole or not at all.
    change: Change | None = None
    fix_command: Command = ()

    @property
    def script(self) -> str:
        lines = [command_line(map(redact, command)) for command in self.commands]
        # Windows PowerShell has no `&&`.
        return ("\n" if os.name == "nt" else " && ").join(lines)

    def __str__(self) -> str:
        return self.script or self.advice


@dataclass(frozen=True)
class Finding:
    """`cause` is the id of the finding that it follows from. A `note` is a pass worth reading."""

    id: str
    status: Status
    summary: str
    evidence: tuple[str, ...] = ()
    action: Action = Action()
    confidence: Confidence = Confidence.HIGH
    cause: str | None = None
    verify: str = ""
    note: bool = False
    #: Whether it is a problem that the `accept` setting has turned into a note.
    is_accepted: bool = False
    #: Whether this note stands for kernels that do not fit, but that need not.
    is_excused: bool = False
    #: More evidence, such as targets, which the text shows only with `--verbose`.
    details: tuple[str, ...] = ()

    @property
    def is_problem(self) -> bool:
        return self.status in (Status.FAIL, Status.WARN, Status.UNKNOWN)

    def caused_by(self, cause: str) -> Finding:
        """Its own action goes, since that of its cause will do."""
        return replace(self, cause=cause, action=Action())


@dataclass(frozen=True)
class Report:
    """The findings for one interpreter, or with no `python` for the machine."""

    python: str | None
    description: str
    findings: tuple[Finding, ...]


def first_failure(findings: Iterable[Finding]) -> str | None:
    for finding in findings:
        if finding.status is Status.FAIL:
            return finding.id
    return None


def in_order(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """The worst first, each followed by the findings that it causes."""
    ranked = sorted(findings, key=lambda finding: list(Status).index(finding.status))
    ids = {finding.id for finding in findings}

    ordered = []

    def add_with_effects(cause: Finding) -> None:
        ordered.append(cause)
        for finding in ranked:
            if finding.cause == cause.id:
                add_with_effects(finding)

    for finding in ranked:
        if finding.cause not in ids:
            add_with_effects(finding)
    return tuple(ordered)
