"""Finds out what `uv sync` or `uv run` would install, by `uv sync --dry-run`."""

from __future__ import annotations

import os
import re

from gpu_arch.base.workspace import folders_above
from pip_gpu_arch.uv.arguments import CONNECTION, INSTALLATION, OUTPUT
from pip_gpu_arch.uv.folders import content_of
from pip_gpu_arch.uv.output import Answer, pins_in
from pip_gpu_arch.uv.project_question import (
    HOW_TO_RUN,
    ONLY_FOR_CHECK,
    ONLY_FOR_RUN,
    PROJECT,
    ProjectQuestion,
)
from pip_gpu_arch.uv.question import Limits, Question, Trial
from pip_gpu_arch.uv.signs import has_cuda_package

NOT_FOR_DRY_RUN = (OUTPUT | ONLY_FOR_RUN | ONLY_FOR_CHECK).union(
    ["--dry-run", "--no-project", "--no-sync", "--project"]
)
#: `uv run` ignores these for a script, and `uv sync` refuses them.
_NOT_FOR_SCRIPTS = {"--all-extras", "--all-groups", "--all-packages", "--dev", "--extra", "--group"}
_NOT_FOR_SCRIPTS |= {"--no-default-groups", "--no-dev", "--only-dev", "--only-group", "--package"}
_OPTIONAL_PARTS = r"optional-dependencies|dependency-groups|dev-dependencies|workspace"
_INLINE_METADATA = r"(?m)^\ufeff?# /// script\s*$"
#: Before it, `uv run FOLDER/script.py` took the project of the working folder.
_UV_WITH_SCRIPTS_PROJECT = (0, 12)


class SyncQuestion(ProjectQuestion):
    """`uv sync`. Its dry run names what is installed, but not what is locked for other extras."""

    _needs_copy = False
    _python = ""

    def is_needed(self) -> bool:
        is_skipped = self.arguments.is_on("--no-sync") or self.arguments.is_on("--no-project")
        if is_skipped and self.arguments.command != ("sync",) and not self.script:
            return False
        return super().is_needed()

    def ask(self, limits: Limits) -> Trial:
        upgrades = self.arguments.has("--upgrade", "--upgrade-package")
        if self._needs_copy or self._locks_more(upgrades or not self.real_lock()):
            self._needs_copy = True
            sync = self.arguments.without({"--project"}).only(CONNECTION | INSTALLATION)
            return self._ask_on_copy(self._lock_command(limits), [*sync, *self._exactness], limits)

        answer = self.uv.ask([*self._sync_words(limits), "--dry-run"], limits.variables)
        if answer.has_no_project:
            return Trial(Answer(True), {})
        if self._locks_more(answer.would_lock):
            self._needs_copy = True
            return self.ask(limits)

        pins = pins_in(answer.errors) if answer.succeeded else {}
        self._environment = answer.environment or self._environment
        self._lock_path = answer.lock or self._lock_path
        self._python = answer.python
        self._locks[limits] = None if answer.would_lock else self.real_lock() or None
        if limits == Limits():
            self._to_install, self._coming = set(pins), set(pins.values())
            self.resolves = not self._locks[limits]
        return Trial(answer, pins)

    def _sync_words(self, limits: Limits) -> list[str]:
        arguments = self.arguments.without(NOT_FOR_DRY_RUN)
        words = ["sync", "--project", self.settings_folder, *self._exactness, *self.options(limits)]
        if self.script:
            return [*words, "--script", self.script, *arguments.without(_NOT_FOR_SCRIPTS).options()]
        return [*words, *arguments.options()]

    def _locks_more(self, resolves: bool) -> bool:
        """Tell whether uv may choose releases that this command does not install."""
        if not resolves or self._keeps_the_lock or self.script:
            return False
        above = [os.path.join(folder, PROJECT) for folder in folders_above(self.settings_folder)]
        has_parts = any(re.search(_OPTIONAL_PARTS, content_of(path)) for path in above)
        # A dry run does not name what it locks and has installed already.
        return has_parts or has_cuda_package(self) or self.is_for_servers()

    @property
    def _exactness(self) -> list[str]:
        """The option that makes a sync remove nothing, as `uv run` does by default."""
        is_chosen = self.arguments.has("--exact", "--inexact")
        return ["--inexact"] if self.starts_program and not is_chosen else []


class RunQuestion(SyncQuestion):
    """`uv run`, which starts with a sync of its script or its project."""

    _script = ""
    _script_folder: str | None = None
    _has_project = False

    @property
    def script(self) -> str:
        return self._script

    @property
    def settings_folder(self) -> str:
        return self._script_folder or self.arguments.project_folder

    @property
    def takes_links(self) -> bool:
        return not self._has_project or super().takes_links

    @property
    def can_wait(self) -> bool:
        # For these, uv installs and starts the program in one run, into a place of its choice.
        if self.script:
            return not self.uv.is_in_scratch(self.script)
        return not self.arguments.is_on("--isolated") or not self._has_project

    def is_needed(self) -> bool:
        arguments = self.arguments
        target = "" if arguments.has("--marker", "--module") else [*arguments.operands, ""][0]
        is_script = arguments.has("--script", "--gui-script")
        is_script = is_script or target.lower().endswith((".py", ".pyw", ".pyc", ".pyz"))
        if target and os.path.isfile(os.path.join(target, "__main__.py")):
            self._follow_script(os.path.dirname(target.rstrip("/")))
        elif is_script and os.path.isfile(target):
            self._script = target if re.search(_INLINE_METADATA, content_of(target)) else ""
            self._follow_script(os.path.dirname(target))
        elif target == "-" or target.lower().startswith(("http://", "https://")):
            text = self.uv.pipes.peek(target) if target == "-" else self._remote_script(target)
            if re.search(_INLINE_METADATA, text):
                self._script = self.uv.write("script.py", text.splitlines())
        self._has_project = super().is_needed()
        self.configures_builds = self.can_wait
        return self._has_project

    def _remote_script(self, url: str) -> str:
        from pip_gpu_arch.uv.indexes import fetch_text

        return "" if self.arguments.is_on("--offline") else fetch_text(self, url)

    def _follow_script(self, folder: str) -> None:
        """Switch to the project that contains a script, if this version of uv does so."""
        if not folder or self.arguments.has("--project") or os.getenv("UV_PROJECT"):
            return
        names = (PROJECT, "uv.toml", ".python-version")
        is_elsewhere = any(self._nearest(name, folder) != self._nearest(name) for name in names)
        if is_elsewhere and self.uv.ask(["--version"]).version >= _UV_WITH_SCRIPTS_PROJECT:
            self._script_folder = folder

    def overlay(self) -> Question | None:
        if not self.arguments.has("--with", "--with-editable", "--with-requirements"):
            return None
        from pip_gpu_arch.uv.tool_question import OverlayQuestion

        return OverlayQuestion(self, self._base_environment(), self._python)

    def _base_environment(self) -> str:
        """Return the environment that `--with` is laid over. It is empty if that is a new one."""
        if self.script:
            return self.environment
        if self.arguments.is_on("--isolated"):
            return ""
        if self._nearest(PROJECT) and not self.arguments.is_on("--no-project"):
            return self.environment
        if self.arguments.has("--python"):
            return self.arguments.values("--python")[-1]
        venv = self._nearest(os.path.join(".venv", "pyvenv.cfg"), os.curdir)
        return os.getenv("VIRTUAL_ENV") or os.path.dirname(venv or "")

    def folders(self) -> list[str]:
        return self.program_path or super().folders()

    def install(self, limits: Limits) -> int:
        if self.script:
            words = [
                *self._sync_words(limits),
                *self.arguments.only(OUTPUT - {"--show-resolution"}),
            ]
            return self.uv.run([*words, *self.uv.directory_option], limits.variables)[0]
        options = [*self.uv.directory_option, *self.arguments.without(HOW_TO_RUN).options()]
        options += [f"--project={self._script_folder}"] if self._script_folder else []
        return self.prepare(["run", *options], limits)

    def program_words(self, limits: Limits) -> list[str]:
        if self._has_project and not self.script and self.can_wait:
            return self.arguments.as_typed("--no-sync")
        return super().program_words(limits)
