"""Asks about a project's commands: by `uv sync --dry-run`, or by running them on a copy."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping

from gpu_arch.names import normalize, required_name
from pip_gpu_arch.uv.arguments import CONNECTION, INSTALLATION, OUTPUT, Arguments
from pip_gpu_arch.uv.copies import Copy, original_of
from pip_gpu_arch.uv.output import Answer, Pin, pins_in
from pip_gpu_arch.uv.program import Uv
from pip_gpu_arch.uv.question import (
    Limits,
    Question,
    Trial,
    content_of,
    folders_above,
    records_in,
    site_folders,
)
from pip_gpu_arch.uv.signs import cuda_names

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
#: Before it, `uv run FOLDER/script.py` took the project of the working folder.
_UV_WITH_SCRIPTS_PROJECT = (0, 12)


class ProjectQuestion(Question):
    """uv holds a package to the range of an `--upgrade-package`, and records only the result."""

    installer = ("gpu-arch", "uv", "add")

    def __init__(self, uv: Uv, arguments: Arguments) -> None:
        super().__init__(uv, arguments)
        #: The text that each copy gets in place of a file of the project.
        self.edits: Mapping[str, bytes] = {}
        self._environment: str | None = None
        self._lock_path: str | None = None
        #: The releases that plain uv would take, as far as its first answer names them.
        self._coming: set[Pin] = set()
        self._locks: dict[Limits, str | None] = {}

    def is_needed(self) -> bool:
        return not self.arguments.has("--script", "--check") and bool(self._nearest(PROJECT))

    def options(self, limits: Limits) -> list[str]:
        options = [f"--no-build-package={name}" for name in limits.wheels_only]
        return options + [f"--upgrade-package={line}" for line in limits.constraints]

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
        """A release in the existing lock is the team's, unless this command is to move it."""
        arguments = self.arguments
        if arguments.is_on("--frozen") or arguments.is_on("--locked"):
            return False
        named = [*arguments.values("--upgrade-package"), *self.requirements]
        if arguments.has("--upgrade") or name in map(normalize, map(required_name, named)):
            return True
        return not self.pinned([name])

    def pinned(self, names: Collection[str]) -> list[Pin]:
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
        return True

    def brings(self, name: str) -> bool:
        """Tell whether the command line leads to a package that the project alone does not."""
        return False

    @property
    def project_file(self) -> str:
        """The `pyproject.toml` that the command is about."""
        for member in self.arguments.values("--package"):
            words = ["workspace", "dir", "--project", self.settings_folder, "--package", member]
            answer = self.uv.ask(words)
            if not answer.succeeded:
                raise FileNotFoundError(answer.cause)
            return os.path.join(answer.output.rstrip("\r\n"), PROJECT)
        return self._nearest(PROJECT) or PROJECT

    def _nearest(self, name: str, start: str = "") -> str | None:
        for folder in folders_above(start or self.settings_folder):
            if os.path.isfile(os.path.join(folder, name)):
                return os.path.join(folder, name)
        return None

    def _on_copy(self, words: list[str], members: tuple[str, ...] = ()) -> tuple[Answer, str]:
        """Run a command on a new copy. Return its answer, and the project's folder there."""
        copy = Copy(self.uv.scratch(), [self.settings_folder, *members], words)
        for path, content in self.edits.items():
            with open(copy.file(path), "wb") as file:
                file.write(content)
        start = copy.folder(self.settings_folder)
        answer = self.uv.ask(["--project", start, *words], folder=copy.folder(os.curdir))
        return answer._replace(errors=copy.with_real_paths(answer.errors)), start

    def lock_on_copy(self, limits: Limits) -> str | None:
        """What the command would add to the project is left out."""
        arguments = self.arguments.without(NOT_FOR_LOCK)
        answer, start = self._on_copy(["lock", *arguments.options(), *self.options(limits)])
        return self._nearest(LOCK, start) if answer.succeeded else None


class SyncQuestion(ProjectQuestion):
    """`uv sync`, which has a dry run."""

    def ask(self, limits: Limits) -> Trial:
        answer = self.uv.ask([*self._dry_run(), *self.options(limits)])
        if answer.has_no_project:
            return Trial(Answer(True), {})
        self._environment = answer.environment or self._environment
        self._lock_path = answer.lock or self._lock_path
        self._locks[limits] = None if answer.would_lock else self._real_lock() or None
        if limits == Limits():
            self._coming = set(pins_in(answer.errors).values())
        return Trial(answer, pins_in(answer.errors) if answer.succeeded else {})

    def _dry_run(self) -> list[str]:
        return self.arguments.without(OUTPUT | {"--dry-run"}).words("--dry-run")


class RunQuestion(SyncQuestion):
    """`uv run`, which starts with a sync."""

    _script_folder: str | None = None

    @property
    def settings_folder(self) -> str:
        return self._script_folder or self.arguments.project_folder

    @property
    def steers_builds(self) -> bool:
        """`--isolated` installs elsewhere, in the same run that starts the program."""
        return not self.arguments.is_on("--isolated")

    def is_needed(self) -> bool:
        arguments = self.arguments
        if arguments.is_on("--no-sync") or arguments.is_on("--no-project"):
            return False
        target = "" if arguments.has("--marker", "--module") else [*arguments.operands, ""][0]
        is_script = arguments.has("--script", "--gui-script")
        is_script = is_script or target.lower().endswith((".py", ".pyw", ".pyc", ".pyz"))
        # A script that lists its own dependencies (PEP 723) is run apart from the project.
        if is_script and re.search(r"(?m)^\ufeff?# /// script\s*$", content_of(target)):
            return False
        if target == "-" or "://" in target or not arguments.operands:
            return False
        is_package = os.path.isfile(os.path.join(target, "__main__.py"))
        if target and (is_package or (is_script and os.path.isfile(target))):
            self._follow_script(os.path.dirname(target.rstrip("/")))
        return bool(self._nearest(PROJECT))

    def _follow_script(self, folder: str) -> None:
        """Take the project that a script lies in, where uv does."""
        if not folder or self.arguments.has("--project") or os.getenv("UV_PROJECT"):
            return
        is_elsewhere = self._nearest(PROJECT, folder) != self._nearest(PROJECT)
        if is_elsewhere and self.uv.ask(["--version"]).version >= _UV_WITH_SCRIPTS_PROJECT:
            self._script_folder = folder

    @property
    def _project_option(self) -> list[str]:
        return [f"--project={self._script_folder}"] if self._script_folder else []

    def _dry_run(self) -> list[str]:
        options = self.arguments.without(OUTPUT | ONLY_FOR_RUN | {"--exact"}).options()
        exactness = [] if self.arguments.has("--exact", "--inexact") else ["--inexact"]
        return ["sync", "--dry-run", *exactness, *options, *self._project_option]

    def install(self, limits: Limits) -> int:
        options = [*self.uv.directory_option, *self.arguments.without(_HOW_TO_RUN).options()]
        return self.prepare(["run", *options, *self._project_option], limits)


class LockQuestion(ProjectQuestion):
    """`uv add` and `uv lock`. The first has no dry run, and that of the second names no files."""

    _to_install: Mapping[str, Pin] = {}

    @property
    def requirements(self) -> list[str]:
        return self.arguments.operands

    @property
    def files(self) -> list[str]:
        return self.arguments.values("--requirements")

    @property
    def _syncs(self) -> bool:
        return self.arguments.command == ("add",) and not self.arguments.is_on("--no-sync")

    def is_needed(self) -> bool:
        keeps_the_lock = self.arguments.is_on("--frozen") or self.arguments.is_on("--locked")
        keeps_the_lock = keeps_the_lock or self.arguments.has("--check-exists")
        return not keeps_the_lock and super().is_needed()

    def ask(self, limits: Limits) -> Trial:
        is_add = self.arguments.command == ("add",)
        answer, start = self.rehearse(*self.options(limits), *(["--no-sync"] if is_add else []))
        lock = self._nearest(LOCK, start)
        if not answer.succeeded or not lock:
            return Trial(answer, {})
        self._locks[limits] = lock
        self._lock_path = original_of(lock, self.uv.scratch())

        # The command is about what it names, what it changes in the lock, and what it installs.
        releases = _releases_in(lock)
        named = {normalize(required_name(text)) for text in self.requirements}
        changed = releases - _releases_in(self._lock_path)
        changed |= {pin for pin in releases if pin.name in named}
        installed = records_in(self.folders())
        missing = {pin.name for pin in releases if self._syncs and pin.name not in installed}
        pins = {pin.name: pin for pin in changed}
        if not cuda_names([*pins, *missing]):
            return Trial(answer._replace(errors="Would download" if missing else ""), pins)

        coming = self._dry_run_after(start) if self._syncs else Answer(True)
        to_install = pins_in(coming.errors)
        # In the copy, the project itself seems to have moved.
        for name in installed.keys() & to_install.keys() - pins.keys():
            if to_install[name].url:
                del to_install[name]
        if limits == Limits():
            self._to_install, self._coming = to_install, releases
        answer = coming._replace(errors=f"{answer.errors}\n{coming.errors}")
        return Trial(answer, _for_this_platform(changed, lock) | to_install)

    def rehearse(self, *options: str) -> tuple[Answer, str]:
        """Run the command on a new copy. Return its answer, and the project's folder there."""
        arguments = self.arguments.without(OUTPUT | {"--dry-run", "--no-sync", "--project"})
        # uv would write through the link to a member that is not copied.
        return self._on_copy(arguments.words(*options), (os.path.dirname(self.project_file),))

    def _dry_run_after(self, start: str) -> Answer:
        """Ask what `uv add` would install, now that the copy is locked."""
        arguments = self.arguments.without({"--editable", "--extra", "--project"})
        options = arguments.only(CONNECTION | INSTALLATION)
        options += [f"--extra={name}" for name in arguments.values("--optional")]
        words = ["sync", "--dry-run", "--frozen", "--inexact", "--project", start, *options]
        return self.uv.ask(words)

    def installs(self, name: str) -> bool:
        return name in self._to_install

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


def _releases_in(lock: str) -> set[Pin]:
    """Return every release in a lock. Parsing it as TOML would take longer than uv does."""
    found = re.findall(r'(?m)^name = "(.+)"\nversion = "(.+)"', content_of(lock))
    return {Pin(name, version) for name, version in found}


def _for_this_platform(releases: set[Pin], lock: str) -> dict[str, Pin]:
    """Leave out the releases for other platforms, and those that only rival extras choose."""
    from gpu_arch.manifests import read_listings

    (listing,) = read_listings([lock])
    here = {entry.asked for entry in listing.entries if not entry.group}
    return {pin.name: pin for pin in releases if f"{pin.name}=={pin.version}" in here}
