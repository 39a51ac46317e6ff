"""Finds what to install instead, from the files that the installer sees and with no downloads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from packaging.requirements import Requirement

from gpu_arch.base.names import PYPI, normalize, required_name
from gpu_arch.catalog.rules import FILTER
from gpu_arch.context import Context
from gpu_arch.judge.filter import BuildFilter
from gpu_arch.judge.flaw import Flaw
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.net.index import IndexOptions, ProjectFiles
from gpu_arch.packages.interpreter import Interpreter
from gpu_arch.packages.metadata import Package
from gpu_arch.projects.manifests.listing import UNREADABLE, Listing, Wanted
from gpu_arch.report import installs
from gpu_arch.report.advice import offer, override, ways_out
from gpu_arch.resolve.advice import Advice
from gpu_arch.resolve.offers import Offers, SearchTimer
from gpu_arch.resolve.planner import Planner
from gpu_arch.resolve.policy import BuildPolicy
from pip_gpu_arch.helper.job import Asked


class InstallAdviser:
    """Finds the advice for one message. A method returns no lines if no working set is found."""

    def __init__(
        self,
        builds: BuildFilter,
        interpreter: Interpreter,
        asked: Asked,
        files: Callable[[str], ProjectFiles],
    ) -> None:
        self._builds = builds
        self._rules = builds.context.rules
        self._interpreter = interpreter
        self._asked = asked
        # A local tag shows that the user has named a publisher's index, so that we add none.
        is_named = any("+" in build.artifact.version for build in builds.rejections)
        settings = builds.context.settings
        self._invocation = replace(
            asked.invocation,
            own_options=() if settings.gpus_file else builds.context.machine_options,
            gpus_file=(asked.team or settings).gpus_file,
            finds_index=bool(settings.publisher_index) and not is_named,
        )
        self._files = cache(files)
        self._timer = SearchTimer(builds.context.say)
        self._names = set(map(_name_of, asked.requirements))

    def in_time(self, search: Callable[[], list[str]]) -> list[str]:
        """Run a search, and give it up at the deadline, since an installer is waiting."""
        return self._timer.by(self._timer.deadline(), search) or []

    def next_step(self, name: str) -> str:
        """Say what to do after a refusal for which no way out was found."""
        if not self._timer.was_cut_short:
            return installs.see_matrix(name)
        invocation = self._invocation
        words = [one for one in self._asked.requirements if _name_of(one) not in invocation.files]
        for file in dict.fromkeys(invocation.files.values()):
            words += ["-r", file]
        return installs.search_longer([*(words or [name]), *invocation.own_options])

    def for_refusal(self, culprit: Package, beside: Sequence[Member] = ()) -> list[str]:
        """Advise on the whole request, keeping the installed packages among `beside`."""
        requirements = list(self._asked.requirements)
        requirements += [f"{one.name}=={one.version}" for one in beside if not one.is_new]
        advice = self._with_companions(culprit.name, requirements)
        brought = {**self._asked.brought, culprit.name: culprit.version}
        fit = advice.ordinary
        if fit and fit.moved:
            return ways_out(advice, self._invocation)
        if lines := self._with_constraints_moved(culprit.name, requirements):
            return lines
        # The planner misses an obstacle that lies in requirements it could not read.
        if fit and not beside and (fit.unfollowed or not fit.packages):
            return override(advice, self._invocation, brought)
        return ways_out(advice, self._invocation)

    def _with_companions(self, name: str, requirements: Sequence[str]) -> Advice:
        """Advise on a request, and on the installed companions of a framework that it moves."""
        advice = self._advice(name, requirements)
        installed = self._invocation.installed
        left_behind = []
        for other in filter(self._rules.framework_of, installed):
            framework, fit = self._rules.framework_of(other) or "", advice.best
            if not fit or fit.version_of(other):
                continue
            if fit.version_of(framework) not in (None, installed.get(framework)):
                left_behind.append(other)
        if not left_behind:
            return advice
        whole = self._advice(name, [*requirements, *sorted(left_behind)])
        return whole if whole.best else advice

    def _with_constraints_moved(self, name: str, requirements: Sequence[str]) -> list[str]:
        """Advise a change to the file of constraints that holds a package to its release."""
        files = {}
        for other, file in self._asked.constraint_files.items():
            if name in (other, self._rules.framework_of(other)):
                files[other] = file
        if not files:
            return []
        moving = [text for text in self._asked.constraints if _name_of(text) in files]
        staying = [text for text in self._asked.constraints if text not in moving]
        fit = self._advice(name, [*requirements, *moving], staying).ordinary
        if not fit or fit.moved.isdisjoint(files):
            return []
        return [offer(fit, replace(self._invocation, files=files))]

    def for_project(self, culprit: Package, project_file: str, is_installing: bool) -> list[str]:
        """Advise on a uv project, whose requirements on covered packages are the request."""
        advice = self._advice(culprit.name, [*self._asked.requirements, culprit.name])
        if not advice.best:
            return ways_out(advice, self._invocation)
        if not project_file:  # a script that came through a pipe, or from a URL
            return [offer(advice.best, replace(self._invocation, takes_requirements=False))]
        return [installs.project_cure(project_file, is_installing, self._invocation)]

    def for_misfit(self, misfit: Package) -> list[str]:
        """Advise on a build that does not fit. Repeat the request if it leads to that build."""
        advice = self._with_companions(misfit.name, self._asked.requirements)
        is_asked_for = not self._names.isdisjoint(self._rules.family(PYPI, misfit.name))
        best, invocation = advice.best, self._invocation
        if best and not (is_asked_for or best.packages or best.changes):
            advice = self._with_companions(misfit.name, [f"{misfit.name}=={misfit.version}"])
            invocation = invocation.alone()
        return ways_out(advice, invocation) if advice.best else []

    def for_installed_flaws(self, flaws: Sequence[Flaw]) -> list[str]:
        """Advise another release of each culprit, with the packages beside it unchanged."""
        requirements: dict[str, str] = {}
        for flaw in flaws:
            for member in flaw.beside:
                requirements[member.name] = f"{member.name}=={member.version}"
        for flaw in flaws:
            requirements[flaw.culprit.name] = flaw.culprit.name
        fit = self._advice(flaws[0].culprit.name, list(requirements.values())).best
        return [offer(fit, self._invocation.alone())] if fit and not fit.flaws else []

    def newer_elsewhere(self, framework: Member, releases: ReleaseSet) -> list[str]:
        """Offer a later release on its publisher's index, if that holds nothing else back.

        The catalog cannot tell what other packages bring, but the installer has just found out.
        """
        requirements = list(self._asked.requirements)
        limits = list(self._asked.constraints)
        for member in releases:
            rule = self._rules.covering(*member.key)
            if not rule:
                requires = (member.displaced or member).package.requires
                limits += [text for text in requires if self._rules.pins(PYPI, [text])]
                continue
            is_brought = member.is_new and member.name not in self._names
            # Where a rule only warns, the catalog's newest release is no reason for a pin.
            if is_brought and rule.action == FILTER and not rule.support_library:
                requirements.append(member.name)
        name, version = framework.name, framework.version
        fits = self._advice(name, requirements, limits, with_index=False).newer_elsewhere(version)
        # Only a resolve tells which release of a held-back application those pins would give.
        held_back = [one for one in releases if one.displaced and one.name in self._names]
        if fits and any(not self._rules.covering(*one.key) for one in held_back):
            fits = self._advice(name, requirements).newer_elsewhere(version)
        return [installs.newer_elsewhere(name, fit.version_of(name)) for fit in fits]

    def publisher_index_tags(self, framework: str, requirement: str) -> Iterator[str]:
        requirements = [*self._asked.requirements, requirement, framework]
        return self._advice(framework, requirements, with_index=False).publisher_index_tags()

    def _advice(
        self,
        name: str,
        requirements: Sequence[str],
        constraints: Sequence[str] | None = None,
        with_index: bool = True,
    ) -> Advice:
        """Plan for the GPUs that count for a package. By default, the user's constraints hold."""
        machine = self._builds.machine_for(PYPI, name)
        context = replace(self._builds.context.for_machine(machine), say=lambda _: None)
        if self._asked.team:
            context = context.with_gpus_of(self._asked.team)
        wanted = [Wanted(Requirement(text)) for text in requirements]
        listing = Listing(self._interpreter)
        for text in self._asked.constraints if constraints is None else constraints:
            try:
                listing.constraints += filter(None, [listing.parse(text)])
            except UNREADABLE:
                continue

        if not with_index:
            return Advice.offline(context, listing, wanted)
        policy = BuildPolicy(replace(context, opener=None))
        offers = _InstallersOffers(context, self._files, self._timer)
        return Advice(Planner(context, listing, offers, policy), wanted)


def _name_of(requirement: str) -> str:
    return normalize(required_name(requirement))


class _InstallersOffers(Offers):
    # The installer answers one question at a time, and has most of its pages by now.
    reads_ahead = False

    def __init__(
        self, context: Context, files: Callable[[str], ProjectFiles], timer: SearchTimer
    ) -> None:
        super().__init__(context, offline=False, timer=timer)
        self._ask_installer = files

    def listed(self, name: str, index: IndexOptions) -> None:
        """Leave a publisher's index to the catalog. The installer reads only its own."""

    def _files(self, name: str, place: IndexOptions) -> ProjectFiles:
        return self._ask_installer(name)
