"""Finds out what a project's command would take, by `uv sync --dry-run` or a run on a copy."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping

from gpu_arch.base.names import normalize, required_name
from gpu_arch.errors import InputError
from pip_gpu_arch.uv.arguments import CONNECTION, INSTALLATION, OUTPUT, Arguments
from pip_gpu_arch.uv.folders import (
    FolderCopy,
    content_of,
    folders_above,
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
_HOW_TO_RUN = {"--gui-script", "--marker", "--module", "--script"}
ONLY_FOR_RUN = _HOW_TO_RUN.union(
    ["--env-file", "--isolated", "--max-recursion-depth", "--no-env-file", "--with"],
    ["--with-editable", "--with-requirements"],
)
NOT_FOR_LOCK = (INSTALLATION | OUTPUT | ONLY_FOR_RUN).union(
    ["--bounds", "--branch", "--constraints", "--dry-run", "--lfs", "--no-sync", "--no-workspace"],
    ["--optional", "--project", "--raw", "--raw-sources", "--requirements", "--rev", "--tag"],
    ["--workspace"],
)
_OPTIONAL_PARTS = r"optional-dependencies|dependency-groups|dev-dependencies|workspace"
#: Before it, `uv run FOLDER/script.py` took the project of the working folder.
_UV_WITH_SCRIPTS_PROJECT = (0, 12)


class ProjectQuestion(Question):
    """A command on a project. We constrain it by `--upgrade-package`, which uv does not record."""

    installer = ("gpu-arch", "uv", "add")

    def __init__(self, uv: Uv, arguments: Arguments) -> None:
        super().__init__(uv, arguments)
        self.scans_every_install = arguments.command in (("add",), ("sync",))
        # `uv run --isolated` installs elsewhere, in the same run that starts the program.
        self.configures_builds = arguments.command != ("run",) or not arguments.is_on("--isolated")
        #: The text that each copy gets in place of a file of the project.
        self.edits: Mapping[str, bytes] = {}
        self._environment: str | None = None
        self._lock_path: str | None = None
        #: The releases that plain uv would take, as far as its first answer names them.
        self._coming: set[UvPin] = set()
        self._to_install: set[str] = set()
        self._locks: dict[Limits, str | None] = {}

    def is_needed(self) -> bool:
        return not self.arguments.has("--script", "--check") and bool(self._nearest(PROJECT))

    def options(self, limits: Limits) -> list[str]:
        options = [f"--no-build-package={name}" for name in limits.wheels_only]
        return options + limits.upgrade_options

    def folders(self) -> list[str]:
        if self._environment:
            return site_folders(self._environment)
        if self.arguments.has("--active") and os.getenv("VIRTUAL_ENV"):
            return site_folders(os.environ["VIRTUAL_ENV"])
        root = os.path.dirname(self._real_lock() or self.project_file)
        return site_folders(os.path.join(root, os.getenv("UV_PROJECT_ENVIRONMENT") or ".venv"))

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
        return is_fixed or arguments.has("--check-exists")

    def _is_to_move(self, name: str) -> bool:
        named = [*self.arguments.values("--upgrade-package"), *self.requirements]
        return self.arguments.has("--upgrade") or name in map(normalize, map(required_name, named))

    def pinned(self, names: Collection[str]) -> list[UvPin]:
        coming = {pin for pin in self._coming if pin.name in names}
        locked = {pin for pin in _releases_in(self._real_lock()) if pin.name in names}
        changed = {pin.name for pin in coming} - {pin.name for pin in coming & locked}
        return [pin for pin in locked if pin.name not in changed]

    def lock_with(self, limits: Limits) -> str | None:
        return self._locks.get(limits)

    def _real_lock(self) -> str:
        """Return the path of the project's lock, which need not exist yet."""
        return self._lock_path or self._nearest(LOCK) or ""

    def installs(self, name: str) -> bool:
        """Tell whether plain uv would install a package now, and not only lock it."""
        return name in self._to_install

    def brings(self, name: str) -> bool:
        """Tell whether the command line leads to a package that the project alone does not."""
        return False

    @property
    def project_file(self) -> str:
        """The `pyproject.toml` that the command is about."""
        for member in self.arguments.values("--package"):
            return os.path.join(self._folder_of(member, self.settings_folder), PROJECT)
        return self._nearest(PROJECT) or PROJECT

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
        answer, start = self._run_on_copy(self._lock_words(limits))
        return self._nearest(LOCK, start) if answer.succeeded else None

    def _lock_words(self, limits: Limits) -> list[str]:
        return ["lock", *self.arguments.without(NOT_FOR_LOCK).options(), *self.options(limits)]

    def _run_on_copy(self, words: list[str]) -> tuple[Answer, str]:
        """Run a command on a new copy. Return its answer, and the project's folder there."""
        members = self.arguments.values("--package") if words[0] == "add" else []
        folders = [self.settings_folder, *([os.path.dirname(self.project_file)] if members else [])]
        copy = FolderCopy(self.uv.scratch(), folders, words)
        for path, content in self.edits.items():
            with open(copy.file(path), "wb") as file:
                file.write(content)
        start = copy.folder(self.settings_folder)
        for member in members:
            if not self.uv.is_in_scratch(os.path.realpath(self._folder_of(member, start))):
                raise InputError(f"the workspace names {member} by an absolute path")
        answer = self.uv.ask(["--project", start, *words], folder=copy.folder(os.curdir))
        return answer._replace(errors=copy.with_real_paths(answer.errors)), start

    def _ask_on_copy(self, words: list[str], sync: list[str] | None, limits: Limits) -> Trial:
        """Lock a copy by `words`. `sync` has the options of the install that follows, if any.

        The result has the releases that the command names, changes in the lock, or installs.
        """
        answer, start = self._run_on_copy(words)
        lock = self._nearest(LOCK, start)
        if not answer.succeeded or not lock:
            return Trial(Answer(True) if answer.has_no_project else answer, {})
        self._locks[limits] = lock
        self._lock_path = original_of(lock, self.uv.scratch())

        releases = _releases_in(lock)
        changed = releases - _releases_in(self._lock_path)
        changed |= {pin for pin in releases if self._is_to_move(pin.name)}
        installed = records_in(self.folders())
        present = {UvPin(name, version_in(record)) for name, record in installed.items()}
        missing = set() if sync is None else releases - present
        has_cuda = cuda_names(pin.name for pin in (*changed, *missing))
        to_build = [path for name, path in _folders_in(lock).items() if name not in installed]
        if not has_cuda and (sync is None or not may_compile_any(to_build)):
            downloads = WOULD_DOWNLOAD if changed.intersection(missing) else ""
            answer = answer._replace(errors=answer.errors + downloads)
            return Trial(answer, {pin.name: pin for pin in changed})

        to_install = {}
        if sync is not None:
            coming = self.uv.ask(["sync", "--dry-run", "--frozen", "--project", start, *sync])
            answer = answer._replace(errors=f"{answer.errors}\n{coming.errors}")
            for pin in pins_in(coming.errors).values():
                # In the copy, the project itself seems to have moved.
                if not pin.url or pin.name not in installed:
                    to_install[pin.name] = pin
        if limits == Limits():
            self._to_install, self._coming = set(to_install), releases
        return Trial(answer, _for_this_platform(changed, lock) | to_install)


class SyncQuestion(ProjectQuestion):
    """`uv sync`. Its dry run names what is installed, but not what is locked for other extras."""

    _needs_copy = False

    def ask(self, limits: Limits) -> Trial:
        upgrades = self.arguments.has("--upgrade", "--upgrade-package")
        if self._needs_copy or self._locks_more(upgrades or not self._real_lock()):
            self._needs_copy = True
            sync = self.arguments.without({"--project"}).only(CONNECTION | INSTALLATION)
            return self._ask_on_copy(self._lock_words(limits), [*sync, *self._exactness], limits)

        options = self.arguments.without(OUTPUT | ONLY_FOR_RUN | {"--dry-run", "--project"})
        words = ["sync", "--dry-run", "--project", self.settings_folder, *options.options()]
        answer = self.uv.ask([*words, *self._exactness, *self.options(limits)])
        if answer.has_no_project:
            return Trial(Answer(True), {})
        if self._locks_more(answer.would_lock):
            self._needs_copy = True
            return self.ask(limits)

        pins = pins_in(answer.errors) if answer.succeeded else {}
        self._environment = answer.environment or self._environment
        self._lock_path = answer.lock or self._lock_path
        self._locks[limits] = None if answer.would_lock else self._real_lock() or None
        if limits == Limits():
            self._to_install, self._coming = set(pins), set(pins.values())
        return Trial(answer, pins)

    def _locks_more(self, resolves: bool) -> bool:
        """Tell whether uv may choose releases that this command does not install."""
        if not resolves or self._keeps_the_lock:
            return False
        above = [os.path.join(folder, PROJECT) for folder in folders_above(self.settings_folder)]
        return any(re.search(_OPTIONAL_PARTS, content_of(path)) for path in above)

    @property
    def _exactness(self) -> list[str]:
        """The option that makes a sync remove nothing, as `uv run` does by default."""
        is_chosen = self.arguments.has("--exact", "--inexact")
        return ["--inexact"] if self.starts_program and not is_chosen else []


class RunQuestion(SyncQuestion):
    """`uv run`, which starts with a sync."""

    _script_folder: str | None = None

    @property
    def settings_folder(self) -> str:
        return self._script_folder or self.arguments.project_folder

    def is_needed(self) -> bool:
        arguments = self.arguments
        if arguments.is_on("--no-sync") or arguments.is_on("--no-project"):
            return False
        target = "" if arguments.has("--marker", "--module") else [*arguments.operands, ""][0]
        is_script = arguments.has("--script", "--gui-script")
        is_script = is_script or target.lower().endswith((".py", ".pyw", ".pyc", ".pyz"))
        # A script that lists its own dependencies (PEP 723) is run apart from the project.
        text = content_of(target) if is_script else ""
        text = self.uv.pipes.peek(target) if target == "-" else text
        if re.search(r"(?m)^\ufeff?# /// script\s*$", text):
            return False
        is_package = os.path.isfile(os.path.join(target, "__main__.py"))
        if target and (is_package or (is_script and os.path.isfile(target))):
            self._follow_script(os.path.dirname(target.rstrip("/")))
        return bool(self._nearest(PROJECT))

    def _follow_script(self, folder: str) -> None:
        """Switch to the project that contains a script, if this version of uv does so."""
        if not folder or self.arguments.has("--project") or os.getenv("UV_PROJECT"):
            return
        is_elsewhere = self._nearest(PROJECT, folder) != self._nearest(PROJECT)
        if is_elsewhere and self.uv.ask(["--version"]).version >= _UV_WITH_SCRIPTS_PROJECT:
            self._script_folder = folder

    def install(self, limits: Limits) -> int:
        options = [*self.uv.directory_option, *self.arguments.without(_HOW_TO_RUN).options()]
        options += [f"--project={self._script_folder}"] if self._script_folder else []
        return self.prepare(["run", *options], limits)


class LockQuestion(ProjectQuestion):
    """`uv add` and `uv lock`. The first has no dry run, and that of the second names no files."""

    @property
    def requirements(self) -> list[str]:
        return self.arguments.operands

    @property
    def files(self) -> list[str]:
        return self.arguments.values("--requirements")

    @property
    def _is_add(self) -> bool:
        return self.arguments.command == ("add",)

    @property
    def _syncs(self) -> bool:
        return self._is_add and not self.arguments.is_on("--no-sync")

    def is_needed(self) -> bool:
        return not self._keeps_the_lock and super().is_needed()

    def ask(self, limits: Limits) -> Trial:
        options = self.options(limits) + (["--no-sync"] if self._is_add else [])
        sync = None
        if self._syncs:
            arguments = self.arguments.without({"--editable", "--extra", "--project"})
            sync = ["--inexact", *arguments.only(CONNECTION | INSTALLATION)]
            sync += [f"--extra={name}" for name in arguments.values("--optional")]
        return self._ask_on_copy(self._words(options), sync, limits)

    def add_without_locking(self) -> tuple[Answer, str]:
        """Edit a new copy. Return uv's answer, and the project's folder there."""
        return self._run_on_copy(self._words(["--frozen"]))

    def _words(self, options: list[str]) -> list[str]:
        left_out = OUTPUT | {"--dry-run", "--no-sync", "--project"}
        return self.arguments.without(left_out).words(*options)

    def brings(self, name: str) -> bool:
        if name in (normalize(required_name(text)) for text in self.requirements):
            return True
        without_it = self.lock_on_copy(Limits())
        return all(pin.name != name for pin in _releases_in(without_it or ""))

    def new_names(self, start: float) -> set[str]:
        lock = self._nearest(LOCK)
        if self._syncs or not lock or os.path.getmtime(lock) < start - 1:
            return super().new_names(start)
        return {pin.name for pin in _releases_in(lock)}


def _releases_in(lock: str) -> set[UvPin]:
    """Return a lock's releases, less its folders. A TOML parser would take longer than uv."""
    entry = r'(?m)^name = "(.+)"\nversion = "(.+)"\nsource = { (?!virtual|editable|directory)'
    found = re.findall(entry, content_of(lock))
    return {UvPin(name, version) for name, version in found}


def _for_this_platform(releases: set[UvPin], lock: str) -> dict[str, UvPin]:
    """Leave out the releases for other platforms, and those that only rival extras choose."""
    from gpu_arch.projects.manifests import read_listings

    (listing,) = read_listings([lock])
    here = {entry.asked for entry in listing.entries if not entry.group}
    return {pin.name: pin for pin in releases if f"{pin.name}=={pin.version}" in here}


def _folders_in(lock: str) -> dict[str, str]:
    """Return the folders of the project, its members and its dependencies by path, by name."""
    entry = r'(?m)^name = "(.+)"\n(?:version = .*\n)?source = { (?:editable|directory) = "(.+)" }'
    found = re.findall(entry, content_of(lock))
    return {name: os.path.join(os.path.dirname(lock), folder) for name, folder in found}
