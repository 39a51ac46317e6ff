"""Leads uv to prebuilt wheels, by asking it about each choice until one has a solution."""

from __future__ import annotations

import os
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpu_arch.base.files import decode
from gpu_arch.base.locations import redact
from gpu_arch.base.settings import FILTER
from gpu_arch.context import Context
from gpu_arch.evidence import contents_of
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import release_of, version_of
from gpu_arch.projects.fix import tables
from gpu_arch.projects.fix.conditions import PLATFORMS, Scope
from gpu_arch.projects.fix.edit import Edit, NamedIndex
from gpu_arch.projects.fix.pyproject import add_uv_index
from gpu_arch.projects.fix.saved import with_text
from gpu_arch.projects.manifests.listing import Listing
from gpu_arch.resolve.candidates import pinned_version
from gpu_arch.resolve.prebuilt import Prebuilt, PrebuiltSearch, specifier_on
from gpu_arch.resolve.publisher_index import settings_for
from gpu_arch.toolkit.frameworks import framework_in
from pip_gpu_arch.uv.index_edit import IndexEdit
from pip_gpu_arch.uv.pip_question import CompileQuestion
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
            names &= view.asked_for  # uv applies a source only to a direct dependency
        names = (names & self._context.rules.prebuilt_names) - self._located
        return {name for name in names if view.indexes.may_add_wheels(name)}

    def _keeps(self, framework: str) -> bool:
        """Tell whether an installed framework stays. One that is named and unfit is replaced."""
        installed = self._view.installed.get(framework)
        if not installed or framework not in self._view.asked_for:
            return bool(installed)
        return not contents_of(installed.files, self._context).verdict(self._context.machine).fails

    def _files(self, name: str) -> list[Artifact]:
        return self._view.project_files(name).all

    def _limit(self, name: str) -> SpecifierSet:
        specifier = specifier_on(name, self._demands)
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
        if isinstance(question, EditQuestion):
            self.edit = _with_source(question.project_file, found, self._scope)
            if self._scope.spared:
                self.limits = Limits(
                    (self.limits.lines[0], *(f"{line} ; {self._scope.here}" for line in lines))
                )
            question.edits = self.edit.after
        else:
            page = question.uv.write("prebuilt.html", [found.page()])
            self.limits = self.limits._replace(links=(page,))
        self.trial = question.ask(self.limits)
        answer = self.trial.answer
        if answer.has_failed_build:
            return True  # that is another package's
        if found.framework.tag and "+" in str(self._limit(framework.name)):
            return True  # a pin names the publisher's index, without which there is no solution
        return answer.succeeded and not any(map(self._is_held_back, self._view.asked_for))

    @property
    def _scope(self) -> Scope:
        """The platforms that get the source. The others keep the sdist, if uv can lock that."""
        if not self._first.answer.succeeded:
            return Scope()
        here = self._view.interpreter.markers
        others = [platform.environment(here["python_version"]) for platform in PLATFORMS]
        return Scope.sparing(others, here)

    def _is_held_back(self, name: str) -> bool:
        """Tell whether the choice costs an application its best release, which uv would not say."""
        rules, pin, limit = self._context.rules, self.trial.pins.get(name), self._limit(name)
        is_follower = rules.publisher_of(name) or name in rules.prebuilt_names
        if not pin or pin.url or is_follower or pinned_version(limit):
            return False
        plain = self._first.pins.get(name)
        best = plain or self._view.interpreter.choose(self._view.project_files(name).wheels, limit)
        return bool(best and version_of(best.version) > version_of(pin.version))


def _with_source(project_file: str, found: Prebuilt, scope: Scope) -> IndexEdit:
    """Return the edit that makes the prebuilt index the source of its packages alone."""
    path = os.path.realpath(project_file)
    before = Path(path).read_bytes()
    text = decode(before)
    document = tables.parse(text)
    index = NamedIndex(f"prebuilt-{found.tag}", redact(found.url), tuple(found.wheels))
    add_uv_index(document, index, Edit(Listing(), scope=scope))
    after = with_text(before, tables.file_text(path, text, document))
    return IndexEdit({path: before}, {path: after})
