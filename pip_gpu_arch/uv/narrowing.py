"""How uv tries again, with more constraints, until the judge finds no flaw that a try could end."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from gpu_arch.catalog.rules import Rule
from gpu_arch.context import Context
from gpu_arch.names import PYPI
from gpu_arch.packages.interpreter import version_of
from gpu_arch.policy.flaw import Flaw
from gpu_arch.policy.kinds.misfits import MISFIT
from gpu_arch.policy.search import Exclusion, Settled
from gpu_arch.policy.sets import ReleaseSet
from gpu_arch.policy.wheels import Distribution, artifact_of
from pip_gpu_arch.helper.history import Downgrade
from pip_gpu_arch.helper.install import Install
from pip_gpu_arch.helper.job import Job
from pip_gpu_arch.uv.answers import Answers
from pip_gpu_arch.uv.exclusions import Exclusions
from pip_gpu_arch.uv.program import Answer
from pip_gpu_arch.uv.requests import Limits, Request, Trial
from pip_gpu_arch.uv.view import View


class RefusalError(Exception):
    """Its message is what the user is told."""


class Narrowing:
    """`first` is what uv takes with `limits`, which so far only bar sdists that are stubs."""

    def __init__(
        self, request: Request, job: Job, context: Context, limits: Limits, first: Trial
    ) -> None:
        self._request = request
        self._job = job
        self._context = context
        self._view = View(request, context)
        self._first = self._trial = first
        self.limits = limits
        #: The new packages that the user has had a verdict on.
        self.judged: list[str] = []
        #: How uv came to each set that the judge has had.
        self._tries: dict[ReleaseSet, tuple[Limits, Trial]] = {}
        self._last_answer: Answer = first.answer

    @cached_property
    def _install(self) -> Install:
        """The view knows the request's Python only once it has looked up a file."""
        view, context = self._view, self._context
        opener, files = view.client.opener, view.project_files
        return Install(
            self._job, context.catalog, opener, view.interpreter, view.asked, files, context.detect
        )

    @cached_property
    def _answers(self) -> Answers:
        return Answers(self._view, self._install)

    @property
    def trial(self) -> Trial:
        """What uv takes with `limits`."""
        return self._trial

    @property
    def new_names(self) -> list[str]:
        return list(self._trial.pins)

    @property
    def _files(self) -> dict[str, Distribution]:
        return self._view.covered_files(self._trial, self.limits)

    def narrow(self) -> list[str]:
        """Bring `limits` to where the set works, and give the messages. Raises RefusalError."""
        covered = self._context.rules.covered_names(PYPI)
        if not self._files and covered.isdisjoint(self._view.asked_for):
            return []
        self._add_publishers_index()

        first = self._set_of(self.limits, self._trial)
        settled = self._install.settle(first, self._try_again, may_refuse=True)
        if settled.refusal and self._may_refuse(settled.refusal):
            raise RefusalError(self._explain(settled.refusal, settled))
        self.limits, self._trial = self._tries[settled.releases]
        messages = self._install.describe_result(settled, list(self._downgrades(settled)))
        self.judged = self._install.judged
        return messages

    def _set_of(self, limits: Limits, trial: Trial) -> ReleaseSet:
        releases = self._answers.release_set(trial, limits)
        self._tries[releases] = limits, trial
        return releases

    def _try_again(self, exclusions: Sequence[Exclusion]) -> ReleaseSet | None:
        newest = exclusions[-1]
        if newest.flaw.kind == MISFIT and self._install.is_of_no_use(newest.name):
            return None
        bystanders = [exclusion.name for exclusion in exclusions if exclusion.is_of_bystander]
        if not self._may_refuse(newest.flaw) or (bystanders and not self._request.can_want_more):
            return None

        writer = Exclusions(self._view, self._install, has_links=bool(self.limits.links))
        limits = self._with(line for exclusion in exclusions for line in writer.lines(exclusion))
        limits = replace(limits, also_wanted=tuple(dict.fromkeys(bystanders)))
        trial = self._request.try_with(limits)
        self._last_answer = trial.answer
        return self._set_of(limits, trial) if trial.answer.succeeded else None

    def _may_refuse(self, flaw: Flaw) -> bool:
        """Without dependencies, the user has told uv not to keep the set whole."""
        return self._request.follows_dependencies or not flaw.beside

    def _with(self, lines: Iterable[str]) -> Limits:
        constraints = dict.fromkeys([*self.limits.constraints, *lines])
        return replace(self.limits, constraints=tuple(constraints))

    # What the user is told.

    def _explain(self, flaw: Flaw, settled: Settled) -> str:
        if flaw.kind != MISFIT:
            return self._install.explain_flaw(flaw)
        name, answer = flaw.culprit.name, self._last_answer
        if self._install.is_of_no_use(name):
            return self._install.explain_no_use(name)
        if not answer.succeeded and not answer.has_no_solution:
            return f"{self._install.explain_failure()}\n{answer.errors.strip()}"
        denied = [flaw.culprit.version]
        for exclusion in settled.exclusions:
            if exclusion.name == name:
                denied.append(exclusion.move.member.version)
        return self._install.explain_refusal(name, denied)

    def _downgrades(self, settled: Settled) -> Iterator[Downgrade]:
        causes = [one.name for one in settled.exclusions if one.flaw.kind == MISFIT]
        # A package that has been moved for a flaw of its own is explained by that.
        explained = {one.name for one in settled.exclusions if one.flaw.kind != MISFIT}
        for name in sorted(self._view.asked_for - explained) if causes else ():
            before, after = self._first.pins.get(name), self._trial.pins.get(name)
            if before and after and version_of(after.version) < version_of(before.version):
                cause = min(causes, key=self._answers.rank)
                yield Downgrade(name, after.version, before.version, cause)

    # A publisher's own index.

    def _add_publishers_index(self) -> None:
        if not self._context.settings.publisher_index:
            return
        from gpu_arch.plan.publisher_index import IndexChoice, gives_way

        if any(version_of(self._trial.pins[name].version).local for name in self._files):
            return  # the user has named such an index
        index = IndexChoice(self._install.context, self._view.versions_at)
        versions, links = {}, []
        for name in self._files:
            page = index.page_of(name, self._index_tags)
            versions[name] = self._view.versions_at(page) if page else []
            links += [page] if page and versions[name] else []
        if not links:
            return
        limits = replace(self.limits, links=tuple(links))
        while self._go_on_with(limits):
            lines = []
            for name, file in self._files.items():
                wheel = artifact_of(file)
                is_plain = not version_of(wheel.version).local
                if is_plain and gives_way(wheel, versions.get(name, ()), self._context):
                    lines.append(f"{name}!={wheel.version}")
            if not lines:
                return
            limits = self._with(lines)

    def _go_on_with(self, limits: Limits) -> bool:
        """If uv finds a solution, it is the one that we go on from."""
        trial = self._request.try_with(limits)
        if trial.answer.succeeded:
            self.limits, self._trial = limits, trial
        return trial.answer.succeeded

    def _index_tags(self, rule: Rule) -> Iterable[str]:
        framework = rule.pypi[0]
        installed = self._view.installed.get(framework)
        if installed and framework not in self._files:
            return filter(None, [installed.package.version.partition("+")[2]])
        return self._install.publisher_index_tags(framework, framework)
