"""Gives the steps after an install their uv commands: add a library, and restore a package."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

from gpu_arch.base import terminal
from gpu_arch.base.names import normalize, required_name
from gpu_arch.base.settings import FILTER
from gpu_arch.context import Context
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence.installed import Installed
from gpu_arch.judge.flaw import Flaw
from gpu_arch.report import on_disk
from pip_gpu_arch.uv.arguments import CONNECTION, OUTPUT, Arguments, names_of_options, parse
from pip_gpu_arch.uv.folders import prefix_of, records_in, version_in
from pip_gpu_arch.uv.indexes import variables_for
from pip_gpu_arch.uv.output import Answer, UvPin
from pip_gpu_arch.uv.pip_question import InstallQuestion
from pip_gpu_arch.uv.places import places_of
from pip_gpu_arch.uv.project_question import PROJECT, EditQuestion, ProjectQuestion
from pip_gpu_arch.uv.question import Limits, Question, Trial
from pip_gpu_arch.uv.signs import kept_borrowers
from pip_gpu_arch.uv.view import View

#: A project and what `--with` lays over it may hold back the same package.
say = terminal.once(terminal.say)

_HOW = (CONNECTION | OUTPUT) - {"--output-format", "--project", "--python"}
_HOW |= names_of_options("exclude-newer index-strategy keyring-provider link-mode no-progress")
_WHERE_PIP = names_of_options("break-system-packages cert prefix project python system")
_FORBIDDING = names_of_options("excludes overrides")
_INDEXES = names_of_options("default-index extra-index-url find-links index index-url no-index")
_UPGRADES = names_of_options("reinstall reinstall-package upgrade upgrade-group upgrade-package")


class Finishing:
    """Finishes one command. `run` filters and runs another, and returns its exit code."""

    def __init__(
        self,
        question: Question,
        view: View,
        context: Context,
        run: Callable[[Question, Trial], int],
    ) -> None:
        self._question = question
        self._arguments = question.arguments
        self._view = view
        self._context = context
        self._run_filtered = run
        self._is_pip = question.arguments.command[0] == "pip"

    def on_disk(self, names: Collection[str]) -> None:
        """Look at the new packages `names`, and cure what can be cured."""
        names = {*names, *kept_borrowers(self._question, self._view.asked_for)}
        if not names:
            return
        from gpu_arch.projects.check.after_install import Finisher, finish_install

        folders = self._question.folders()
        judged = []
        for name, record in records_in(folders).items():
            if UvPin(name, version_in(record)) in self._question.judged:
                judged.append(name)
        is_site = not self._arguments.has("--target") and not self._view.settings.text("target")
        finisher = Finisher(
            self._installer(folders),
            self._add if is_site and self._may_add else None,
            self._restore if is_site and not self._has_hashes else None,
            is_site,
            self._arguments.has("--verbose"),
            self._has_lock,
        )
        for message in finish_install(self._context, names, folders, judged, finisher):
            say(message)

    def without_disk(self, forecast: Sequence[Flaw]) -> None:
        """Add to a project what its new lock lacks. Of any other result, only tell."""
        is_dry_run = self._arguments.has("--dry-run")
        for flaw in forecast if not self._view.settings.flag("no-deps") else ():
            may_edit = not is_dry_run and self._arguments.command[0] in ("add", "lock")
            is_added = False
            with contextlib.suppress(GpuArchError):  # the user is then told to add it
                is_added = may_edit and self._add_to_project(flaw.additions, flaw.culprit.name)
            if is_added:
                say(on_disk.added(flaw, 0))
            else:
                say(on_disk.would_add(flaw, is_dry_run and self._may_add))

    def _installer(self, folders: Sequence[str]) -> list[str]:
        """Return the start of a command that the user can run to install into the same place."""
        question = self._question
        destination = self._arguments.only({"--prefix", "--python", "--system", "--target"})
        if self._is_pip and destination:
            return ["uv", "pip", "install", *question.uv.directory_option, *destination]
        if folders and self._arguments.command[0] == "tool":
            return ["uv", "pip", "install", "--python", prefix_of(folders[0])]
        return ["uv", "pip", "install"]

    @property
    def _has_lock(self) -> bool:
        """Whether a sync would remove what is not in a project's or a script's lock."""
        return isinstance(self._question, ProjectQuestion) and not self._question.takes_links

    @property
    def _has_hashes(self) -> bool:
        is_required = self._view.settings.flag("require-hashes") or self._arguments.is_on(
            "--require-hashes"
        )
        return is_required or self._view.indexes.has_hashes

    @property
    def _may_add(self) -> bool:
        question = self._question
        if self._has_hashes or self._view.settings.flag("no-deps"):
            return False
        if self._is_pip:
            return self._arguments.command[1] == "install" and question.takes_links
        return True

    def _add(self, requirements: Sequence[str], culprit: Installed) -> bool:
        question = self._question
        if isinstance(question, ProjectQuestion) and self._has_lock:
            is_in_project = os.path.realpath(prefix_of(culprit.root)) == os.path.realpath(
                question.environment
            )
            # A lock that this command has not changed is the team's, and stays as it is.
            if is_in_project:
                is_added = question.resolves and self._add_to_project(requirements, culprit.name)
                return is_added and self._sync()
        return self._install(requirements, culprit.root)

    def install_first(self, name: str) -> bool:
        """Install one package of a `uv pip install` by itself, for the build of another."""
        is_site = not self._arguments.has("--target", "--prefix")
        if not is_site or not self._may_add or name in self._view.located:
            return False
        if self._context.settings.mode != FILTER or not self._context.machine.gpus:
            return False
        say(f"note: installing {name} first, since a build imports it and does not require it")
        wanted = [str(one) for one in self._view.requirements if normalize(one.name) == name]
        return self._install([*wanted, *self._arguments.only({"--torch-backend"})], "")

    def _install(self, requirements: Sequence[str], folder: str) -> bool:
        """Install wheels within the command's constraints. `folder` is for a tool or a project."""
        words = ["--only-binary=:all:", *self._arguments.only(_FORBIDDING), *requirements]
        constraints = self._view.asked(Trial(Answer(True), {})).constraints
        uv = self._question.uv
        if constraints:
            words.append(f"--constraints={uv.write('limits.txt', constraints)}")
        with self._with_indexes():
            return self._run(InstallQuestion(uv, self._pip_install(folder, words)))

    def _run(self, second: Question) -> bool:
        """Run a command of our own making, if it brings what it names and removes nothing."""
        second.is_second = True
        first = second.ask_first()
        if not first.answer.succeeded:
            raise GpuArchError(first.answer.cause)
        # The user may have excluded or overridden a library.
        present = {*first.pins, *records_in(self._question.folders())}
        named = {normalize(required_name(text)) for text in second.requirements}
        if first.answer.removed or not first.pins or not named <= present:
            return False
        return second.uv.exit_code_of(partial(self._run_filtered, second, first)) == 0

    def _restore(self, package: Installed) -> bool:
        pin = f"{package.name}=={package.package.version}"
        words = [f"--reinstall-package={package.name}", "--no-deps", "--only-binary=:all:", pin]
        with self._with_indexes(package.name):
            return self._question.uv.ask(self._pip_install(package.root, words).words()).succeeded

    def _pip_install(self, folder: str, words: Sequence[str]) -> Arguments:
        """Compose a `uv pip install` into the environment that has a site-packages folder."""
        options = self._arguments.only(
            _HOW | _WHERE_PIP if self._is_pip else _HOW - {"--config-file"}
        )
        if all(place.no_index for place in self._view.indexes.usual):
            options.append("--no-index")
        if not self._is_pip:
            # The folder's `[tool.uv.pip]` is not for tools and projects.
            options += [] if "--no-config" in options else ["--no-config"]
            options.append(f"--python={prefix_of(folder)}")
        return self._parsed(["pip", "install", *options, *words])

    def _add_to_project(self, requirements: Sequence[str], culprit: str) -> bool:
        """Write requirements into each list that brings the culprit, for this platform alone."""
        question = self._question
        assert isinstance(question, ProjectQuestion)
        places = [["--script", question.script]]
        if not question.script:
            places = [["--no-sync", *place] for place in places_of(culprit, question.real_lock())]
        marker = f"sys_platform == '{self._view.interpreter.markers['sys_platform']}'"
        # Without `--raw`, uv would also write down the indexes of this one command.
        words = ["add", "--raw", "--project", question.settings_folder, "--marker", marker]
        words += [*self._arguments.only(_HOW | _INDEXES | {"--python"}), *requirements]
        is_added = False
        for place in places:
            is_added |= self._run(EditQuestion(question.uv, self._parsed([*words, *place])))
        if is_added:
            say(on_disk.recorded(question.script or PROJECT, culprit))
        return is_added

    def _sync(self) -> bool:
        """Repeat the user's command, which now installs the additions and upgrades nothing."""
        question, typed = self._question, self._arguments
        question.arguments = self._parsed(typed.without(_UPGRADES).words())
        try:
            return question.install(Limits()) == 0
        finally:
            question.arguments = typed

    def _parsed(self, words: Sequence[str]) -> Arguments:
        return parse([*self._question.uv.directory_option, *words]).without({"--directory"})

    @contextlib.contextmanager
    def _with_indexes(self, name: str = "") -> Iterator[None]:
        """Name the command's indexes by variables, since its options and files are not repeated."""
        earlier = dict(os.environ)
        places = self._view.indexes.of(name)
        variables = variables_for(places, Limits())
        for variable, value in variables.items():
            if variable != "UV_PYTHON":
                os.environ.pop(variable, None)
                os.environ.update({variable: value} if value else {})
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(earlier)
