"""The plan's advice inside an installer: from the files that it sees, with no more builds read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

from packaging.requirements import Requirement

from gpu_arch.catalog.rules import FILTER
from gpu_arch.context import Context
from gpu_arch.manifests.listing import UNREADABLE, Listing, Wanted
from gpu_arch.names import PYPI, normalize, required_name
from gpu_arch.net.index import IndexOptions, ProjectFiles
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import Interpreter
from gpu_arch.plan.advice import Advice, offer
from gpu_arch.plan.commands import command_for
from gpu_arch.plan.fit import Fit
from gpu_arch.plan.offers import Offers
from gpu_arch.plan.planner import Planner
from gpu_arch.plan.timer import SearchTimer
from gpu_arch.policy.filter import BuildFilter
from gpu_arch.policy.flaw import Flaw
from gpu_arch.policy.messages import PUBLISHER_INDEX_OFFER
from gpu_arch.policy.sets import ReleaseSet
from gpu_arch.report.commands import Invocation
from pip_gpu_arch.helper.job import Asked


class Adviser:
    """Each method gives lines, and none where it has found no set that works."""

    def __init__(
        self,
        builds: BuildFilter,
        interpreter: Interpreter,
        installer: Sequence[str],
        asked: Asked,
        files: Callable[[str], ProjectFiles],
    ) -> None:
        self._builds = builds
        self._rules = builds.context.rules
        self._interpreter = interpreter
        self._installer = installer
        self._asked = asked
        self._files = cache(files)
        self._timer = SearchTimer(builds.context.say)
        self._names = {normalize(required_name(text)) for text in asked.requirements}

    def in_time(self, lines: Iterator[str]) -> list[str]:
        """Those of some lines that come by the deadline. An installer is waiting for them."""
        self._timer = SearchTimer(self._builds.context.say)
        found: list[str] = []
        self._timer.by(self._timer.deadline(), partial(found.extend, lines))
        return found

    def fits(self, misfit: Artifact) -> Iterator[str]:
        advice, invocation = self._about(misfit)
        for fit in advice.fits():
            yield offer(fit, invocation)

    def ways_out(self, misfit: Artifact) -> Iterator[str]:
        advice, invocation = self._about(misfit)
        yield from advice.way_out(invocation)
        cpu_build = None if advice.best else advice.on_cpu()
        if cpu_build:
            yield f"For the CPU only: {command_for(cpu_build, invocation)}"

    def for_request(self, flaw: Flaw) -> Iterator[str]:
        """For a request that is refused, less its flaw. What is installed beside it stays."""
        requirements = list(self._asked.requirements)
        for member in flaw.beside:
            if not member.is_new:
                requirements.append(f"{member.name}=={member.version}")
        yield from self._advice(flaw.culprit.name, requirements).way_out(self._invocation)

    def for_parties(self, flaws: Sequence[Flaw]) -> Iterator[str]:
        """For flaws that are installed: another release of each culprit, beside the others."""
        requirements: dict[str, str] = {}
        for flaw in flaws:
            for member in flaw.beside:
                requirements[member.name] = f"{member.name}=={member.version}"
        for flaw in flaws:
            requirements[flaw.culprit.name] = flaw.culprit.name
        fit = self._advice(flaws[0].culprit.name, list(requirements.values())).best
        if fit and not fit.flaws:
            yield offer(fit, Invocation(self._installer))

    def newer_elsewhere(self, name: str, releases: ReleaseSet) -> Iterator[str]:
        """A later release of a framework on its publisher's index, that holds nothing else back.

        The catalog cannot tell what other packages bring, but the installer has just found out.
        """
        requirements = list(self._asked.requirements)
        wishes: list[str] = []
        for member in releases:
            rule = self._rules.covering(*member.key)
            if not rule:
                wishes += (member.displaced or member).package.requires
                continue
            is_brought = member.is_new and member.name not in self._names
            # Where a rule only warns, the catalog's newest release is no reason for a pin.
            if is_brought and rule.action == FILTER and not rule.support_library:
                requirements.append(member.name)
        framework = releases.get(name)
        advice = self._advice(name, requirements, with_index=False, wishes=wishes)
        if not framework:
            return
        fits = advice.newer_elsewhere(framework.version)
        # Only a resolve tells which release of a held-back application those pins would give.
        if fits and any(one.displaced and not self._rules.covering(*one.key) for one in releases):
            fits = self._advice(name, requirements).newer_elsewhere(framework.version)
        for fit in fits:
            yield f"Another index has a newer fit{fit.label}: {command_for(fit, self._invocation)}"
            yield PUBLISHER_INDEX_OFFER

    def publisher_index_tags(self, framework: str, requirement: str) -> Iterator[str]:
        requirements = [*self._asked.requirements, requirement, framework]
        return self._advice(framework, requirements, with_index=False).publisher_index_tags()

    @cached_property
    def _invocation(self) -> Invocation:
        options = self._builds.context.machine_options
        return Invocation(self._installer, self._asked.kept, self._asked.files, options)

    def _about(self, misfit: Artifact) -> tuple[Advice, Invocation]:
        """For the whole request, if that can be seen to lead to the misfit's project."""
        advice = self._advice(misfit.name, self._asked.requirements)
        is_asked_for = not self._names.isdisjoint(self._rules.family(PYPI, misfit.name))
        best = advice.best
        if is_asked_for or not best or best.packages or best.changes:
            return advice, self._invocation
        alone = self._advice(misfit.name, [f"{misfit.name}=={misfit.version}"])
        return alone, Invocation(self._installer)

    def _advice(
        self,
        name: str,
        requirements: Sequence[str],
        with_index: bool = True,
        wishes: Sequence[str] = (),
    ) -> Advice:
        """For the GPUs that count for a package. `wishes` limit the covered packages."""
        machine = self._builds.machine_for(PYPI, name)
        context = replace(self._builds.context.for_machine(machine), say=lambda _: None)
        wanted = [Wanted(Requirement(text)) for text in requirements]
        listing = Listing(self._interpreter)
        covered_wishes = [text for text in wishes if self._rules.pins(PYPI, [text])]
        for text in [*self._asked.constraints, *covered_wishes]:
            try:
                listing.constraints += filter(None, [listing.parse(text)])
            except UNREADABLE:
                continue

        if with_index:
            fit = Fit(replace(context, opener=None))
            offers = _InstallersOffers(context, self._files, self._timer)
            advice = Advice(Planner(context, listing, offers, fit), wanted)
            # The catalog may know a fit that the user's index lacks, but only of what it covers.
            if advice.ordinary or not all(self._rules.covering(PYPI, w.name) for w in wanted):
                return advice
        return Advice.offline(context, listing, wanted)


class _InstallersOffers(Offers):
    # The installer answers one question at a time, and has most of its pages by now.
    reads_ahead = False

    def __init__(
        self, context: Context, files: Callable[[str], ProjectFiles], timer: SearchTimer
    ) -> None:
        super().__init__(context, offline=False, timer=timer)
        self._ask_installer = files

    def _files(self, name: str, place: IndexOptions) -> ProjectFiles:
        return ProjectFiles([], {}) if place.index_url else self._ask_installer(name)
