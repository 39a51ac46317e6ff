"""Finds out what a project's command would take, by running it on a copy of the project.

A script with inline metadata (PEP 723) is a project of one file, whose lock is optional.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping

from gpu_arch.base.files import read_bytes
from gpu_arch.base.names import normalize, required_name
from gpu_arch.base.settings import project_values, read_host_settings
from gpu_arch.base.workspace import folders_above, nearest_project
from gpu_arch.errors import InputError
from pip_gpu_arch.uv.arguments import (
    CONNECTION,
    INSTALLATION,
    OUTPUT,
    Arguments,
    names_of_options,
    parse,
)
from pip_gpu_arch.uv.folders import (
    FolderCopy,
    content_of,
    is_newer,
    original_of,
    records_in,
    site_folders,
    version_in,
)
from pip_gpu_arch.uv.output import WOULD_DOWNLOAD, Answer, UvPin, pins_in
from pip_gpu_arch.uv.program import Uv
from pip_gpu_arch.uv.question import Limits, Question, Trial
from pip_gpu_arch.uv.signs import cuda_names, may_compile_any

PROJECT, LOCK = "pyproject.toml", "uv.lock"
#: To `uv run`, `-m` is `--module`.
HOW_TO_RUN = {"--gui-script", "--marker", "--module", "--script"}
ONLY_FOR_RUN = HOW_TO_RUN.union(
    ["--env-file", "--isolated", "--max-recursion-depth", "--no-env-file", "--with"],
    ["--with-editable", "--with-requirements"],
)
ONLY_FOR_CHECK = {"--fix", "--isolated", "--ty-version"}
#: The options with which `export`, `tree` and `audit` say what to show.
_HOW_TO_SHOW = names_of_options(
    "annotate depth emit-find-links emit-index-url format hashes header ignore ignore-until-fixed "
    "invert no-annotate no-dedupe no-emit-local no-emit-package no-emit-project no-emit-workspace "
    "no-hashes no-header outdated output-file prune python-version service-format service-url "
    "show-sizes universal"
)
NOT_FOR_LOCK = (INSTALLATION | OUTPUT | ONLY_FOR_RUN | ONLY_FOR_CHECK | _HOW_TO_SHOW).union(
    ["--bounds", "--branch", "--constraints", "--dry-run", "--lfs", "--no-sync", "--no-workspace"],
    ["--optional", "--project", "--raw", "--raw-sources", "--requirements", "--rev", "--tag"],
    ["--bump", "--short", "--workspace"],
)
#: uv writes a script's lock only where there is one, so a copy starts with this.
_BLANK_LOCK = b'version = 1\nrequires-python = ">=3.0"\n'
_SERVERS = "linux_x86_64"


class ProjectQuestion(Question):
    """A command on a project. We constrain it by `--upgrade-package`, which uv does not record."""

    installer = ("gpu-arch", "uv", "add")

    def __init__(self, uv: Uv, arguments: Arguments) -> None:
        super().__init__(uv, arguments)
        self.scans_every_install = arguments.command not in (("run",), ("check",))
        #: The text that each copy gets in place of a file of the project.
        self.edits: Mapping[str, bytes] = {}
        self._environment: str | None = None
        self._lock_path: str | None = None
        #: The releases that plain uv would take, as far as its first answer names them.
        self._coming: set[UvPin] = set()
        self._to_install: set[str] = set()
        self._locks: dict[Limits, str | None] = {}
        #: Whether uv would choose any release, and not only install what is locked.
        self.resolves = True

    @property
    def script(self) -> str:
        return ["", *self.arguments.values("--script")][-1]

    @property
    def records_gpus(self) -> str:
        return self.script or self.settings_folder

    @property
    def takes_links(self) -> bool:
        return bool(self.script) and self.starts_program and not self.real_lock()

    def is_needed(self) -> bool:
        has_project = os.path.isfile(self.script or nearest_project(self.settings_folder) or "")
        return has_project and not self.arguments.has("--check")

    def options(self, limits: Limits) -> list[str]:
        options = [f"--no-build-package={name}" for name in limits.wheels_only]
        return options + limits.upgrade_options + limits.link_options

    @property
    def environment(self) -> str:
        """The path of the environment. That of a script is empty until uv has named it."""
        if self._environment or self.script:
            return self._environment or ""
        if self.arguments.has("--active") and os.getenv("VIRTUAL_ENV"):
            return os.environ["VIRTUAL_ENV"]
        root = os.path.dirname(self.real_lock() or self.project_file)
        return os.path.join(root, os.getenv("UV_PROJECT_ENVIRONMENT") or ".venv")

    def folders(self) -> list[str]:
        return site_folders(self.environment) if self.environment else []

    def sources(self) -> Iterator[tuple[list[str], str]]:
        for path in filter(os.path.isfile, self.files):
            yield ["-r", path], path

    def may_move(self, name: str) -> bool:
        """Allow a change only to a release that is not locked yet, or that the command upgrades."""
        return not self._keeps_the_lock and (self._is_to_move(name) or not self.pinned([name]))

    @property
    def _keeps_the_lock(self) -> bool:
        arguments = self.arguments
        is_fixed = arguments.is_on("--frozen") or arguments.is_on("--locked")
        return (is_fixed or arguments.has("--check-exists")) and bool(self.real_lock())

    def _is_to_move(self, name: str) -> bool:
        named = [*self.arguments.values("--upgrade-package"), *self.requirements]
        return self.arguments.has("--upgrade") or name in map(normalize, map(required_name, named))

    def pinned(self, names: Collection[str]) -> list[UvPin]:
        coming = {pin for pin in self._coming if pin.name in names}
        locked = {pin for pin in _releases_in(self.real_lock()) if pin.name in names}
        changed = {pin.name for pin in coming} - {pin.name for pin in coming & locked}
        return [pin for pin in locked if pin.name not in changed]

    def lock_with(self, limits: Limits) -> str | None:
        return self._locks.get(limits)

    def real_lock(self) -> str:
        """Return the path of the project's lock. Once uv has named it, it need not exist yet."""
        if self.script:
            return f"{self.script}.lock" if os.path.isfile(f"{self.script}.lock") else ""
        return self._lock_path or self._nearest(LOCK) or ""

    def installs(self, name: str) -> bool:
        """Tell whether plain uv would install a package now, or lock it for the project's GPUs."""
        if name in self._to_install:
            return True
        with contextlib.suppress(InputError):  # the user has been told of a faulty table
            return self.may_move(name) and bool(project_values(self.records_gpus))
        return False

    def brings(self, name: str) -> bool:
        """Tell whether the command line leads to a package that the project alone does not."""
        return False

    @property
    def _members(self) -> list[str]:
        return self.arguments.values("--package")

    @property
    def project_file(self) -> str:
        """The `pyproject.toml` or the script that the command is about."""
        for member in self._members:
            return os.path.join(self._folder_of(member, self.settings_folder), PROJECT)
        return self.script or self._nearest(PROJECT) or PROJECT

    def _folder_of(self, member: str, start: str) -> str:
        answer = self.uv.ask(["workspace", "dir", "--project", start, "--package", member])
        if not answer.succeeded:
            raise InputError(answer.cause)
        return answer.output.rstrip("\r\n")

    def _nearest(self, name: str, start: str = "") -> str | None:
        for folder in folders_above(start or self.settings_folder):
            if os.path.isfile(os.path.join(folder, name)):
                return os.path.join(folder, name)
        return None

    def lock_on_copy(self, limits: Limits) -> str | None:
        """Lock a copy of the project without what the command would add. Return the lock's path."""
        answer, start = self._run_on_copy(self._lock_command(limits))
        return self._lock_in(start) if answer.succeeded else None

    def _lock_in(self, start: str) -> str | None:
        return f"{start}.lock" if self.script else self._nearest(LOCK, start)

    def _lock_command(self, limits: Limits) -> Arguments:
        return parse(
            ["lock", *self.arguments.without(NOT_FOR_LOCK).options(), *self.options(limits)]
        )

    def _run_on_copy(self, command: Arguments) -> tuple[Answer, str]:
        """Run a command on a new copy. Return its answer, and the project's place there."""
        members = command.values("--package")
        folders = [self.settings_folder]
        if members or self.script:
            folders.append(os.path.dirname(self.project_file))
        copy = FolderCopy(self.uv.scratch(), folders, command.words())
        for path, content in self.edits.items():
            copy.replace(path, content)
        start = copy.folder(self.settings_folder)
        for member in members:
            if not self.uv.is_in_scratch(os.path.realpath(self._folder_of(member, start))):
                raise InputError(f"the workspace names {member} by an absolute path")

        words = ["--project", start, *command.without({"--script"}).words()]
        if self.script:
            lock = self.real_lock()
            start = copy.replace(self.script, read_bytes(self.script, self.script))
            copy.replace(f"{self.script}.lock", read_bytes(lock, lock) if lock else _BLANK_LOCK)
            words.insert(3, f"--script={start}")
        answer = self.uv.ask(words, folder=copy.folder(os.curdir))
        return answer._replace(errors=copy.with_real_paths(answer.errors)), start

    def _ask_on_copy(self, command: Arguments, sync: list[str] | None, limits: Limits) -> Trial:
        """Lock a copy by a command. `sync` has the options of the install that follows, if any.

        The result has the releases that the command names, changes in the lock, or installs.
        """
        answer, start = self._run_on_copy(command)
        lock = self._lock_in(start)
        if not answer.succeeded or not lock:
            return Trial(Answer(True) if answer.has_no_project else answer, {})
        self._locks[limits] = lock
        self._lock_path = original_of(lock, self.uv.scratch())

        releases = _releases_in(lock)
        changed = releases - _releases_in(self._lock_path)
        changed |= {pin for pin in releases if self._is_to_move(pin.name)}
        self.resolves = bool(changed)
        installed = records_in(self.folders())
        present = {UvPin(name, version_in(record)) for name, record in installed.items()}
        missing = set() if sync is None else releases - present
        has_cuda = cuda_names(pin.name for pin in (*changed, *missing))
        to_build = [path for name, path in _folders_in(lock).items() if name not in installed]
        if not has_cuda and (sync is None or not may_compile_any(to_build)):
            downloads = WOULD_DOWNLOAD if changed.intersection(missing) else ""
            answer = answer._replace(errors=answer.errors + downloads)
            return Trial(answer, {pin.name: pin for pin in changed})

        self.platform = _SERVERS if self.is_for_servers() else ""
        to_install = {}
        if sync is not None and not self.platform:
            coming = self.uv.ask(["sync", "--dry-run", "--frozen", "--project", start, *sync])
            answer = answer._replace(errors=f"{answer.errors}\n{coming.errors}")
            for pin in pins_in(coming.errors).values():
                # In the copy, the project itself seems to have moved.
                if not pin.url or pin.name not in installed:
                    to_install[pin.name] = pin
        if limits == Limits():
            self._to_install, self._coming = set(to_install), releases
        return Trial(answer, _for_platform(changed, lock, self.platform) | to_install)

    def is_for_servers(self) -> bool:
        """Tell whether a Mac or a PC with no GPU locks for a project's GPUs, which run Linux."""
        if sys.platform == "linux" or not project_values(self.records_gpus):
            return False
        from gpu_arch.detect import detect

        return not detect(read_host_settings().settings).machine.gpus


class LockQuestion(ProjectQuestion):
    """`uv lock`, and the commands that lock before they show something. None installs."""

    is_installing = False

    @property
    def _members(self) -> list[str]:
        return []  # to these commands, `--package` only says what to show

    def is_needed(self) -> bool:
        return not self._keeps_the_lock and super().is_needed()

    def ask(self, limits: Limits) -> Trial:
        return self._ask_on_copy(self._lock_command(limits), None, limits)

    def new_names(self, start: float, expected: Collection[str] = ()) -> set[str]:
        if self.is_installing or not is_newer(self.real_lock(), start):
            return super().new_names(start, expected)
        return {pin.name for pin in _releases_in(self.real_lock())}


class EditQuestion(LockQuestion):
    """`uv add`, `remove` and `version`, which edit the project, lock and sync with no dry run."""

    def __init__(self, uv: Uv, arguments: Arguments) -> None:
        super().__init__(uv, arguments)
        self.is_installing = not self.script and not arguments.is_on("--no-sync")

    @property
    def _members(self) -> list[str]:
        return self.arguments.values("--package")

    @property
    def requirements(self) -> list[str]:
        return self.arguments.operands if self.arguments.command == ("add",) else []

    @property
    def files(self) -> list[str]:
        return self.arguments.values("--requirements")

    def is_needed(self) -> bool:
        arguments = self.arguments
        if arguments.is_on("--frozen") or arguments.has("--dry-run"):
            return False
        if arguments.command == ("version",) and not (
            arguments.operands or arguments.has("--bump")
        ):
            return False
        # Of a script with no lock, only `add` resolves anything.
        if self.script and arguments.command != ("add",) and not self.real_lock():
            return False
        return ProjectQuestion.is_needed(self)

    def ask(self, limits: Limits) -> Trial:
        sync = None
        if self.is_installing:
            # These name the requirement's extras, or its place. `add` installs the group it edits.
            left_out = {"--editable", "--extra", "--project"}
            is_add = self.arguments.command == ("add",)
            arguments = self.arguments.without(
                left_out if is_add else {"--dev", "--group", "--project"}
            )
            sync = ["--inexact", *arguments.only(CONNECTION | INSTALLATION)]
            sync += [f"--extra={name}" for name in arguments.values("--optional") if is_add]
        return self._ask_on_copy(self._command([*self.options(limits), "--no-sync"]), sync, limits)

    def add_without_locking(self) -> tuple[Answer, str]:
        """Edit a new copy. Return uv's answer, and the project's folder there."""
        return self._run_on_copy(self._command(["--frozen"]))

    def _command(self, options: list[str]) -> Arguments:
        return self.arguments.without(OUTPUT | {"--no-sync", "--project"}).plus(options)

    def brings(self, name: str) -> bool:
        if name in (normalize(required_name(text)) for text in self.requirements):
            return True
        if not self.requirements and not self.files:
            return False
        without_it = self.lock_on_copy(Limits())
        return all(pin.name != name for pin in _releases_in(without_it or ""))


def _releases_in(lock: str) -> set[UvPin]:
    """Return a lock's releases, less its folders. A TOML parser would take longer than uv."""
    entry = r'(?m)^name = "(.+)"\nversion = "(.+)"\nsource = { (?!virtual|editable|directory)'
    found = re.findall(entry, content_of(lock))
    return {UvPin(name, version) for name, version in found}


def _for_platform(releases: set[UvPin], lock: str, platform: str) -> dict[str, UvPin]:
    """Leave out the releases for other platforms, and those that only rival extras choose."""
    from gpu_arch.packages.interpreter import Interpreter
    from gpu_arch.projects.manifests import read_listings
    from gpu_arch.projects.manifests.listing import Listing

    (listing,) = read_listings(
        [lock], Listing(Interpreter(platform=platform)) if platform else None
    )
    here = {entry.asked for entry in listing.entries if not entry.group}
    return {pin.name: pin for pin in releases if f"{pin.name}=={pin.version}" in here}


def _folders_in(lock: str) -> dict[str, str]:
    """Return the folders of the project, its members and its dependencies by path, by name."""
    entry = r'(?m)^name = "(.+)"\n(?:version = .*\n)?source = { (?:editable|directory) = "(.+)" }'
    found = re.findall(entry, content_of(lock))
    return {name: os.path.join(os.path.dirname(lock), folder) for name, folder in found}
