"""Leads uv to prebuilt wheels, by asking it about each choice until one has a solution."""

from __future__ import annotations

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpu_arch.base.locations import redact
from gpu_arch.base.settings import FILTER
from gpu_arch.context import Context
from gpu_arch.evidence import contents_of
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import release_of, specifier_on, version_of
from gpu_arch.projects.fix.conditions import Scope
from gpu_arch.projects.manifests.secrets import shown
from gpu_arch.resolve.candidates import pinned_version
from gpu_arch.resolve.prebuilt import Prebuilt, PrebuiltSearch
from gpu_arch.resolve.publisher_index import settings_for
from gpu_arch.toolkit.frameworks import framework_in
from pip_gpu_arch.uv.index_edit import IndexEdit
from pip_gpu_arch.uv.pip_question import CompileQuestion
from pip_gpu_arch.uv.prebuilt_sources import ProjectSources
from pip_gpu_arch.uv.project_question import EditQuestion
from pip_gpu_arch.uv.question import Limits, Question, Trial
from pip_gpu_arch.uv.view import View

#: With these, the result must come from the user's own indexes, or is for other machines too.
_OWN_FILES = ("--require-hashes", "--generate-hashes", "--emit-find-links", "--universal")


class PrebuiltTrial:
    """The choice for one command, with the `limits` and `edit` that make uv take it."""

    def __init__(self, question: Question, view: View, context: Context, first: Trial) -> None:
        self._question = question
        self._view = view
        self._context = context
        self._first = first
        asked = view.asked(first)
        self._demands = list(map(Requirement, [*asked.requirements, *asked.constraints]))
        self._located = asked.invocation.locations.keys() | view.located
        self._search = PrebuiltSearch(context, view.client.opener, view.interpreter, self._files)
        self.chosen: Prebuilt | None = None
        self.limits = Limits()
        self.edit: IndexEdit | None = None
        self.trial = first
        self._sources = None
        #: The extensions whose recorded source is chosen again.
        self._outdated: set[str] = set()
        #: Those of them that leave the command with no solution.
        self._stuck: set[str] = set()
        if isinstance(question, EditQuestion) and self._is_add:
            self._sources = ProjectSources(question.project_file, question.arguments, context)
            recorded = self._sources.recorded
            self._located |= self._sources.foreign
            is_blamed = any(map(first.answer.blames, [self._search.framework, *recorded]))
            self._stuck = recorded if first.answer.has_no_solution and is_blamed else set()
            is_moving = self._stuck or self._search.framework in first.pins
            self._outdated = recorded if is_moving else recorded & view.asked_for
        framework = self._search.framework
        self._must_move_framework = bool(self._stuck) and first.answer.blames(framework)

    def drop_outdated(self) -> bool:
        """Go back to the sdists if our recorded sources leave no solution. Tell whether we do."""
        question = self._question
        if not self._stuck or not self._is_allowed() or self._search.index.has_failed:
            return False
        assert self._sources
        assert isinstance(question, EditQuestion)
        self.chosen, self.limits = None, Limits()
        self.edit = self._sources.edit(None, Scope(), self._stuck, ())
        question.edits = self.edit.after
        self.trial = question.ask(self.limits)
        return self.trial.answer.succeeded or self.trial.answer.has_failed_build

    def choose(self) -> bool:
        """Choose, and tell whether there is a choice. A failed build shows one name at a time."""
        names: set[str] = set()
        while self._is_allowed() and (more := self._extensions(self.trial) - names):
            names |= more
            framework, arguments = self._search.framework, self._question.arguments
            upgrades = framework in self._first.pins or (
                arguments.has("--upgrade") and not self._first.answer.succeeded
            )
            folders = self._question.environment_folders() if self._keeps(framework) else []
            kept = framework_in(folders, self._context.rules)
            if kept or framework in self._view.asked_for or not self._is_alone:
                self.chosen = self._search.choose(names, self._limit, kept, upgrades, self._ask)
            if not self.chosen:
                break
        return bool(self.chosen)

    @property
    def _is_add(self) -> bool:
        question = self._question
        is_add = isinstance(question, EditQuestion) and question.arguments.command == ("add",)
        return is_add and not question.script

    @property
    def _is_alone(self) -> bool:
        is_sync = self._question.arguments.command == ("pip", "sync")
        return is_sync or self._view.settings.flag("no-deps")

    def _is_allowed(self) -> bool:
        question, indexes = self._question, self._view.indexes
        settings = settings_for(self._context.settings, indexes.is_pypi)
        if not settings.prebuilt_index or settings.mode != FILTER or indexes.has_hashes:
            return False
        if any(map(question.arguments.is_on, (*_OWN_FILES, "--offline", "--no-sources"))):
            return False
        if indexes.has_cutoff:
            return False
        # A bare pin would lead nowhere without us, and a URL would hold any password.
        if isinstance(question, CompileQuestion) and (
            not question.writes_addresses or "@" in settings.prebuilt_index
        ):
            return False
        # A tool's receipt would keep the path of our page, which is gone when we end.
        takes_page = question.reads_pip_table and question.takes_links
        return (takes_page or self._is_add) and not any(one.no_index for one in indexes.usual)

    def _extensions(self, trial: Trial) -> set[str]:
        """Name the listed packages that uv would build, and that the user does not hold to that."""
        view, answer = self._view, trial.answer
        names = {name for name, pin in trial.pins.items() if not pin.url}
        if not answer.succeeded:
            names = (view.asked_for - view.installed_releases.keys()) | answer.unmet_builds
        if self._is_add:
            # What is locked already stays as it is, unless the command names it.
            names -= {pin.name for pin in self._question.pinned(names)} - view.asked_for
        names = (names & self._context.rules.prebuilt_names) - self._located
        names = {name for name in names if view.indexes.of(name) == view.indexes.usual}
        return {name for name in names | self._outdated if not view.indexes.is_from_source(name)}

    def _keeps(self, framework: str) -> bool:
        """Tell whether an installed framework stays. One that is named and unfit is replaced."""
        installed = None if self._must_move_framework else self._view.installed.get(framework)
        if not installed or framework not in self._view.asked_for:
            return bool(installed)
        return not contents_of(installed.files, self._context).verdict(self._context.machine).fails

    def _files(self, name: str) -> list[Artifact]:
        indexes = self._view.indexes
        places = indexes.usual if name in self._outdated else indexes.of(name)
        return self._view.offers.files_of(name, places)

    def _limit(self, name: str) -> SpecifierSet:
        specifier = specifier_on(name, self._demands)
        if name in self._outdated or (name == self._search.framework and self._must_move_framework):
            return specifier
        # A locked framework stays. So does a compiled pin, which the user's range may have outrun.
        for pin in self._question.pinned([name]):
            is_kept = name == self._search.framework or not self._is_add
            if is_kept and specifier.contains(pin.version, prereleases=True):
                return specifier & f"=={pin.version}"
        installed = self._view.installed_releases.get(name)
        if name != self._search.framework and installed and installed.version in specifier:
            return specifier & f">={release_of(installed.version)}"  # an upgrade must not go back
        return specifier

    def _ask(self, found: Prebuilt) -> bool:
        """Ask uv about a choice, and tell whether the request allows it."""
        question, framework = self._question, found.framework.package
        # A publisher's index is added later, once uv has taken the user's build of that release.
        version = release_of(framework.version) if found.framework.tag else framework.version
        lines = [f"{wheel.name}=={wheel.version}" for wheel in found.wheels.values()]
        self.limits = Limits((f"{framework.name}=={version}", *lines))
        if isinstance(question, EditQuestion) and self._sources:
            self.edit = self._sources.edit(
                found, self._scope_of(found), self._stuck, self._view.asked_for
            )
            # Other platforms may keep the sdist, which a pin of the wheel would bar.
            here = Scope.of_platform(self._view.interpreter.markers).here
            self.limits = Limits((self.limits.lines[0], *(f"{line} ; {here}" for line in lines)))
            question.edits = self.edit.after
        else:
            page = question.uv.write("prebuilt.html", [found.page()])
            self.limits = self.limits._replace(links=(page,))
        self.trial = question.ask(self.limits)
        answer = self.trial.answer
        if answer.has_failed_build:
            return True  # that is another package's
        if not answer.succeeded and not answer.has_no_solution:
            self._search.index.give_up(f"uv cannot use {redact(found.url)} ({shown(answer.cause)})")
        elif self._sources and redact(found.url) != found.url and not answer.succeeded:
            self._search.index.give_up(
                f"a project cannot hold the password of {redact(found.url)}, and uv has none for "
                "it from `uv auth login`"
            )
        if found.framework.tag and "+" in str(self._limit(framework.name)):
            return True  # a pin names the publisher's index, without which there is no solution
        return answer.succeeded and not any(map(self._is_held_back, self._view.asked_for))

    def _scope_of(self, found: Prebuilt) -> Scope:
        """Choose the platforms that get the source. Others keep the sdist, if uv can lock that."""
        if found.wheels.keys() <= self._outdated or not self._first.answer.succeeded:
            return Scope()  # a recorded source keeps its marker
        return Scope.of_platform(self._view.interpreter.markers)

    def _is_held_back(self, name: str) -> bool:
        """Tell whether the choice costs an application its best release, which uv would not say."""
        rules, pin, limit = self._context.rules, self.trial.pins.get(name), self._limit(name)
        is_follower = rules.publisher_of(name) or name in rules.prebuilt_names
        if not pin or pin.url or is_follower or pinned_version(limit):
            return False
        plain = self._first.pins.get(name)
        best = plain or self._view.interpreter.choose(self._view.project_files(name).wheels, limit)
        return bool(best and version_of(best.version) > version_of(pin.version))
