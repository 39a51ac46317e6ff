"""Repeats uv's dry run with more constraints, until the judge accepts or refuses the result."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from gpu_arch.base.locations import redact
from gpu_arch.base.names import PYPI, normalize, required_name
from gpu_arch.catalog.rules import Rule
from gpu_arch.context import Context
from gpu_arch.evidence.placeholders import is_placeholder_at
from gpu_arch.judge.decision import Situation
from gpu_arch.judge.flaw import Flaw
from gpu_arch.judge.search import Exclusion, Settled
from gpu_arch.judge.sets import Member, Presence, ReleaseSet
from gpu_arch.judge.wheels import Distribution, artifact_of
from gpu_arch.packages.interpreter import version_of
from gpu_arch.packages.metadata import Package
from gpu_arch.projects.manifests.secrets import shown
from gpu_arch.resolve.publisher_index import IndexChoice, needs_index, pinned_tags, settings_for
from pip_gpu_arch.helper.install import Downgrade, Install
from pip_gpu_arch.helper.job import Job
from pip_gpu_arch.uv.exclusions import Exclusions, source_guards
from pip_gpu_arch.uv.output import UvPin
from pip_gpu_arch.uv.project_question import EditQuestion, ProjectQuestion
from pip_gpu_arch.uv.question import Limits, Question, Trial
from pip_gpu_arch.uv.view import View

if TYPE_CHECKING:
    from pip_gpu_arch.uv.index_edit import IndexEdit

_FOR_SECOND_ANSWER = ("gpu_arch.resolve.metadata", "pip_gpu_arch.helper.advice")
_REQUESTS_AT_ONCE = 8


class RefusalError(Exception):
    """The command must not run. The message is shown to the user."""


class Narrowing:
    """The search for one command's constraints. `first` is what uv takes with `limits` alone."""

    def __init__(
        self,
        question: Question,
        view: View,
        job: Job,
        context: Context,
        first: Trial,
        limits: Limits,
    ) -> None:
        self._question = question
        self._view = view
        if job.settings.publisher_index:
            job = job._replace(settings=settings_for(job.settings, view.indexes.is_pypi))
        self._context = context
        self.install = Install(
            job,
            context.catalog,
            view.client.opener,
            view.interpreter,
            partial(view.asked, first),
            view.project_files,
            context.detect,
        )
        self._sets = AnswerReader(view, self.install)
        self.first = first
        self._last_answer = first.answer
        #: The limits and the answer behind each set that the judge has seen.
        self._tries: dict[ReleaseSet, tuple[Limits, Trial]] = {}

        self.limits = limits
        #: What uv takes with `limits`.
        self.trial = first
        #: What a project needs to take packages from a publisher's index.
        self.edit: IndexEdit | None = None

    @property
    def _files(self) -> dict[str, Distribution]:
        return self._view.covered_files(self.trial, self.limits)

    @property
    def _follows(self) -> bool:
        """Whether the command installs the dependencies of what it names."""
        is_sync = self._question.arguments.command == ("pip", "sync")
        return not is_sync and not self._view.settings.flag("no-deps")

    def narrow(self) -> list[str]:
        """Set `limits` so that the result works, and return messages. May raise RefusalError."""
        covered = self._context.rules.covered_names(PYPI)
        if not self._files and covered.isdisjoint(self._view.asked_for):
            return []
        self._add_publishers_index()
        if not self.trial.answer.succeeded:
            return []
        if not self.first.answer.succeeded:  # it lacked only the index that a pin names
            self.first = self.trial

        first = self._set_of(self.limits, self.trial)
        situation = Situation(True, self._follows, self._question.may_move, self._brings)
        settled = self.install.settle(first, self._try_again, situation)
        if settled.refusal:
            raise RefusalError(self._explain(settled.refusal, settled))
        self.limits, self.trial = self._tries[settled.releases]
        is_installing = self._question.is_installing
        return self.install.describe_result(settled, list(self._downgrades(settled)), is_installing)

    def _set_of(self, limits: Limits, trial: Trial) -> ReleaseSet:
        releases = self._sets.release_set(trial, limits)
        self._tries[releases] = limits, trial
        return releases

    def _try_again(self, exclusions: Sequence[Exclusion]) -> ReleaseSet | None:
        newest = exclusions[-1]
        if newest.flaw.of_kernels and self.install.is_of_no_use(newest.name):
            return None
        bystanders = [exclusion.name for exclusion in exclusions if exclusion.is_of_bystander]
        # Only `uv pip install` can be asked for more packages, and not from a lock.
        is_pip_install = self._question.arguments.command == ("pip", "install")
        if bystanders and (not is_pip_install or self._question.lock_with(Limits())):
            return None

        companions = filter(self._context.rules.framework_of, self.trial.pins)
        movable = list(filter(self._question.may_move, companions))
        writer = Exclusions(self._view, self.install, bool(self.limits.links), movable)
        limits = self._with(line for exclusion in exclusions for line in writer.lines(exclusion))
        limits = limits._replace(also_wanted=tuple(dict.fromkeys(bystanders)))
        self._question.uv.import_meanwhile += _FOR_SECOND_ANSWER
        trial = self._question.ask(limits)
        self._last_answer = trial.answer
        return self._set_of(limits, trial) if trial.answer.succeeded else None

    def _brings(self, name: str) -> bool:
        """Tell whether the command is to blame for a package, which a project may pin by itself."""
        question = self._question
        if isinstance(question, ProjectQuestion):
            return question.installs(name) or question.brings(name)
        return True

    def _with(self, lines: Iterable[str]) -> Limits:
        constraints = dict.fromkeys([*self.limits.lines, *self._source_guards, *lines])
        return self.limits._replace(lines=tuple(constraints))

    @cached_property
    def _source_guards(self) -> list[str]:
        # A guard against `1.7.0` would also bar the prebuilt wheel that a line pins.
        pinned = set(map(required_name, self.limits.lines))
        guards = list(source_guards(self._view, self.first, self._context))
        guards = [line for line in guards if required_name(line) not in pinned]
        # For these commands a constraint also frees a package from its pin, so the pin is repeated.
        names = {normalize(required_name(line)) for line in guards}
        return guards + [f"{pin.name}=={pin.version}" for pin in self._question.pinned(names)]

    # What the user is told.

    def _explain(self, flaw: Flaw, settled: Settled) -> str:
        question = self._question
        for upgrade in question.arguments.values("--upgrade-package"):
            name = required_name(upgrade)
            if normalize(name) == flaw.culprit.name and name != upgrade.strip():
                return self.install.explain_upgrade(flaw)
        if isinstance(question, ProjectQuestion) and not question.brings(flaw.culprit.name):
            file = question.uv.as_user_sees(question.project_file)
            project = partial(self._view.asked_by_project, question.project_file)
            return self.install.explain_projects_flaw(flaw, project, file, question.is_installing)
        if not flaw.of_kernels:
            return self.install.explain_flaw(flaw)
        name, answer = flaw.culprit.name, self._last_answer
        if self.install.is_of_no_use(name):
            return self.install.explain_no_use(name)
        if not answer.succeeded and not answer.has_no_solution:
            return f"{self.install.explain_failure()}\n{answer.errors.strip()}"
        denied = [flaw.culprit.version]
        for exclusion in settled.exclusions:
            if exclusion.name == name:
                denied.append(exclusion.move.member.version)
        return self.install.explain_refusal(name, denied)

    def _downgrades(self, settled: Settled) -> Iterator[Downgrade]:
        causes = [one.name for one in settled.exclusions if one.flaw.of_kernels]
        for name in sorted(self._view.asked_for) if causes else ():
            before, after = self.first.pins.get(name), self.trial.pins.get(name)
            if before and after and version_of(after.version) < version_of(before.version):
                cause = min(causes, key=self._sets.rank)
                yield Downgrade(name, after.version, before.version, cause)

    # A publisher's own index.

    def _add_publishers_index(self) -> None:
        question, context = self._question, self.install.context
        setting = context.settings.publisher_index
        if not setting or (question.arguments.is_on("--offline") and setting[:5] != "file:"):
            return
        names = self._published()
        rule = context.rules.publisher_of(names[0]) if names else None
        if not rule:
            return
        index = IndexChoice(context, self._view.client.opener, self._view.versions_at)
        # Of a project's commands, only `uv add` may change `pyproject.toml`.
        is_add = isinstance(question, EditQuestion) and question.arguments.command == ("add",)
        if question.takes_links:
            index.choose(rule, self._index_tags(rule))
            self._link_to(index)
        elif is_add and not question.script and any(map(question.may_move, self._untagged())):
            index.choose(rule, self._index_tags(rule))
            self._edit_project(index)

    def _published(self) -> list[str]:
        """Name the command's packages that a publisher's index may have."""
        names = self._files if self.trial.answer.succeeded else sorted(self._view.asked_for)
        return list(filter(self._context.rules.publisher_of, names))

    def _untagged(self) -> list[str]:
        pins = self.trial.pins
        return [
            name for name in self._published() if name in pins and "+" not in pins[name].version
        ]

    def _index_tags(self, rule: Rule) -> Iterable[str]:
        """Return the indexes to try, such as `cu126`. There is none if uv's own choice fits."""
        framework, question = rule.pypi[0], self._question
        if not self.trial.answer.succeeded:
            asked = self._view.asked(self.trial)
            return pinned_tags(rule, [*asked.requirements, *asked.constraints], self._context)
        is_named = question.takes_links and self._untagged() != self._published()
        if is_named or self._view.indexes.has_hashes:
            return []

        taken = self.trial.pins.get(framework) or self._view.installed_releases.get(framework)
        if not taken:
            return []
        if "+" in taken.version:
            return pinned_tags(rule, [taken.version], self._context)  # companions must match it
        if framework not in self._files or not question.may_move(framework):
            return []
        probing = self.install.wheels.builds.context
        if not needs_index(artifact_of(self._files[framework]), probing, self._follows):
            return []
        # uv has read the applications' bounds, which the catalog does not know.
        newest = f"{framework}<={taken.version}"
        return self.install.adviser().publisher_index_tags(framework, newest)

    def _link_to(self, index: IndexChoice) -> None:
        """Give uv the index's pages, and then bar the files that would win over theirs."""
        before = self.limits, self.trial
        while index.url:
            limits = self._next_limits(index)
            if index.url and (limits == self.limits or not self._go_on_with(limits, index)):
                break
        if not index.url:
            self.limits, self.trial = before

    def _next_limits(self, index: IndexChoice) -> Limits:
        links, stale, replaced = [], [], []
        for name in self._published():
            offer, pin = index.offer_of(name), self.trial.pins.get(name)
            if not offer:
                continue
            if offer.page not in self.limits.links:
                links.append(offer.page)
                unwanted = [old for old in offer.stale if not pin or old != pin.version]
                stale += [f"{name}!={version}" for version in unwanted]
            elif pin and offer.replaces(artifact_of(self._files[name]), self._context):
                # Where both have a version, uv takes the file on the page that we add.
                replaced += [] if pin.version in offer.versions else [f"{name}!={pin.version}"]
        # `!=2.7.1` also bars `2.7.1+cu126`, so uv must first have had its chance to take that.
        lines = stale if links else replaced
        limits = self._with(lines) if lines else self.limits
        return limits._replace(links=(*limits.links, *links))

    def _edit_project(self, index: IndexChoice) -> None:
        """Plan to add the publisher's index to `pyproject.toml`."""
        question = self._question
        assert isinstance(question, EditQuestion)
        # `fix` reads the same pages, but with no deadline.
        names = list(filter(index.offer_of, self._untagged()))
        if not index.url or not names:
            return
        from pip_gpu_arch.uv.index_edit import index_edit

        edit = index_edit(question, self._view, self._context, index, names)
        earlier = question.edits
        if edit:
            question.edits = {**earlier, **edit.after}
            self.edit = edit if self._go_on_with(self.limits, index) else None
        if edit and not self.edit:
            question.edits = earlier
            self._go_on_with(self.limits, index)

    def _go_on_with(self, limits: Limits, index: IndexChoice) -> bool:
        """Ask uv, and if it finds a solution, go on from that."""
        trial = self._question.ask(limits)
        if trial.answer.succeeded:
            self.limits, self.trial = limits, trial
        elif not trial.answer.has_no_solution:
            index.give_up(f"uv cannot use {redact(index.url)} ({shown(trial.answer.cause)})")
        return trial.answer.succeeded


class AnswerReader:
    """Turns uv's answers into sets for the judge. The first answer is plain uv's choice."""

    def __init__(self, view: View, install: Install) -> None:
        self._view = view
        self._install = install
        self._rules = install.context.rules
        self._first: tuple[ReleaseSet, Trial, Limits] | None = None

    def release_set(self, trial: Trial, limits: Limits) -> ReleaseSet:
        files = self._view.covered_files(trial, limits)
        members = {}
        for pin in trial.pins.values():
            file = files.get(pin.name)
            package = self._install.release(file) if file else Package(PYPI, pin.name, pin.version)
            members[pin.name] = Member(package)
        members = self._installed_beside(members, trial) | members
        if self._has_moved_framework(trial):
            for package in self._packages_without_rule(trial.pins.values(), limits):
                members[package.name] = Member(package)

        finished = []
        for name in sorted(members, key=self.rank):
            member = replace(members[name], is_requested=name in self._view.asked_for)
            member = self._with_plain_choice(member, trial, limits)
            finished.append(self._install.with_verdict(member, files.get(name)))
        releases = ReleaseSet(finished)
        self._first = self._first or (releases, trial, limits)
        return releases

    def rank(self, name: str) -> tuple[bool, bool, str]:
        """Sort frameworks first and support libraries last, since those move with the framework."""
        rule = self._rules.covering(PYPI, name)
        return bool(rule and rule.support_library), not (rule and rule.foundation), name

    def _has_moved_framework(self, trial: Trial) -> bool:
        first_pins = self._first[1].pins if self._first else trial.pins
        frameworks = filter(self._rules.is_framework, trial.pins)
        return any(first_pins.get(name) != trial.pins[name] for name in frameworks)

    def _packages_without_rule(self, among: Iterable[UvPin], limits: Limits) -> list[Package]:
        """Read the requirements of uncovered packages, which may put a bound on the framework."""
        pins = []
        for pin in among:
            is_library = self._rules.is_support_library(PYPI, pin.name)
            if not is_library and not self._rules.covering(PYPI, pin.name):
                pins.append(pin)
        files = self._view.files(pins, limits).values()
        wheels = [artifact_of(file) for file in files if file.filename.endswith(".whl")]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(self._view.with_requirements, wheels))

    def _installed_beside(self, new: dict[str, Member], trial: Trial) -> dict[str, Member]:
        led_to = set(self._view.asked_for)
        for member in new.values():
            led_to.update(normalize(required_name(text)) for text in member.package.requires)

        members = {}
        removed = trial.answer.removed
        for name, package in self._view.installed_releases.items():
            if name not in removed:
                presence = Presence.KEPT if name in led_to else Presence.BYSTANDER
                members[name] = Member(package, presence=presence)
        for name in self._view.asked_for.intersection(self._view.installed).difference(new):
            on_disk = partial(getattr, self._view.installed[name], "files")
            self._install.installed_fits(name, on_disk)  # `with_verdict` reads the verdict
        return members

    def _with_plain_choice(self, member: Member, trial: Trial, limits: Limits) -> Member:
        if not self._first:
            return member
        first, first_trial, first_limits = self._first
        displaced = first.counterpart(member)
        if not displaced or displaced.version == member.version:
            return member
        is_framework_lost = any(map(self._rules.is_framework, first_trial.pins.keys() - trial.pins))
        if is_framework_lost and member.name in first_trial.pins:
            pin = first_trial.pins[member.name]
            for package in self._packages_without_rule([pin], first_limits):
                displaced = replace(displaced, package=package)

        # uv names each extra that is asked of a release and that it lacks, whoever asks.
        lacking = trial.answer.extras_lacking(member.name)
        provided = lacking - first_trial.answer.extras_lacking(member.name)
        return replace(
            member,
            extras_asked=lacking,
            displaced=replace(displaced, extras_declared=provided),
            is_placeholder=member.is_new and self._is_placeholder(trial.pins[member.name], limits),
        )

    def _is_placeholder(self, pin: UvPin, limits: Limits) -> bool:
        # A release with no files but with requirements is a metapackage.
        if self._rules.of(PYPI, pin.name) or not self._view.requires_nothing(pin, limits):
            return False
        location = self._view.archive_of(pin, limits)
        return bool(location and is_placeholder_at(location, self._view.client.opener))
