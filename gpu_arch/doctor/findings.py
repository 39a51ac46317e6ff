"""Defines the doctor's findings, and the cures and changes that go with them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

from gpu_arch.evidence.installed import Installed
from gpu_arch.report.commands import render
from gpu_arch.resolve.prebuilt import Prebuilt


@dataclass(frozen=True)
class PinSpec:
    """An exact release to install or remove. With no `index_url`, the user's index has it."""

    name: str
    version: str
    #: conda's build string, which may be a pattern.
    build: str = ""
    extras: tuple[str, ...] = ()
    index_url: str = ""

    @classmethod
    def of(cls, installed: Installed, index_url: str = "") -> PinSpec:
        package = installed.package
        return cls(package.name, package.version, package.build, index_url=index_url)

    @property
    def requirement(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return f"{self.name}{extras}=={self.version}"

    def __str__(self) -> str:
        return f"{self.requirement.replace('==', ' ')} {self.build}".strip()


@dataclass(frozen=True)
class ReleaseSearch:
    """A search for a release that is free of one flaw, by downloading and reading a few."""

    name: str
    finding_id: str
    #: Whether only a release with a compiled extension will do.
    needs_extension: bool
    #: What to tell the user if there is none.
    otherwise: str


@dataclass(frozen=True)
class Change:
    """What a repair removes and installs: either wheels or conda packages."""

    is_conda: bool = False
    removed: tuple[PinSpec, ...] = ()
    #: These come with what they require.
    installed: tuple[PinSpec, ...] = ()
    #: Requirements whose release the installer picks, such as a package that pins the old torch.
    unpinned: tuple[str, ...] = ()
    #: Installed releases whose files are put back, alone and last, so that they lie on top.
    restored: tuple[PinSpec, ...] = ()
    searched: ReleaseSearch | None = None
    #: The change to make instead, if this one cannot be made by adding packages alone.
    fallback: Change | None = None
    #: Whether it is only for the preload file, which every change of wheels brings up to date.
    is_preload: bool = False
    #: The wheels to take for those of `unpinned` that would otherwise be compiled.
    prebuilt: Prebuilt | None = field(default=None, compare=False)
    #: The requirements that a project would need for it. Empty where its pins must move instead.
    asked: tuple[str, ...] = field(default=(), compare=False)

    @property
    def names(self) -> set[str]:
        return {pin.name for pin in (*self.removed, *self.installed, *self.restored)}

    @property
    def index_urls(self) -> list[str]:
        urls = [pin.index_url for pin in (*self.installed, *self.restored) if pin.index_url]
        return list(dict.fromkeys(urls))


@dataclass(frozen=True)
class Effects:
    """The releases that go and come, once the installer has resolved a change."""

    going: tuple[PinSpec, ...]
    coming: tuple[PinSpec, ...]


#: A program and its arguments.
Command = tuple[str, ...]


class Grade(str, Enum):
    """The result of a check, from worst to best."""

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
class Cure:
    """Advice in words, and a command to paste if there is one."""

    advice: str = ""
    #: What `--fix` does for it.
    change: Change | None = None
    command: Command = ()
    alternative: Cure | None = None

    def __str__(self) -> str:
        """Return the command for a script, which cannot answer a question, or else the advice."""
        if "--fix" in self.command:
            return render([*self.command, "--yes"])
        return render(self.command) or self.advice


@dataclass(frozen=True)
class Finding:
    """The result of one check.

    `cause` is the id of the finding that it follows from. A `note` is a pass worth showing.
    """

    id: str
    status: Grade
    summary: str
    evidence: tuple[str, ...] = ()
    action: Cure = Cure()
    confidence: Confidence = Confidence.HIGH
    cause: str | None = None
    verify: str = ""
    note: bool = False
    #: Whether it is a problem that the `accept` setting has turned into a note.
    is_accepted: bool = False
    #: Whether this note is about kernels that do not fit, but that the user may never run.
    is_excused: bool = False
    #: More evidence, such as targets, which the text shows only with `--verbose`.
    details: tuple[str, ...] = ()
    #: How a runtime check failed, such as `no-cuda`.
    result: str = ""
    runs_operation: bool = False

    @property
    def is_problem(self) -> bool:
        return self.status in (Grade.FAIL, Grade.WARN, Grade.UNKNOWN)

    def caused_by(self, cause: str) -> Finding:
        """Link this finding to its cause, whose cure replaces its own."""
        return replace(self, cause=cause, action=Cure())


@dataclass(frozen=True)
class Report:
    """The findings for one interpreter, or with no `python` for the machine."""

    python: str | None
    description: str
    findings: tuple[Finding, ...]


def first_failure(findings: Iterable[Finding]) -> str | None:
    for finding in findings:
        if finding.status is Grade.FAIL:
            return finding.id
    return None


def first_problem(findings: Iterable[Finding]) -> str | None:
    return next((finding.id for finding in findings if finding.is_problem), None)


def in_order(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Sort findings worst first, each followed by the findings that it causes."""
    ranked = sorted(findings, key=lambda finding: list(Grade).index(finding.status))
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
