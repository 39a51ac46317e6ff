"""Judges the builds of one pip or uv command, and writes the messages about the outcome."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from gpu_arch.base import terminal
from gpu_arch.base.names import PYPI
from gpu_arch.base.settings import FILTER
from gpu_arch.catalog.rules import Rule
from gpu_arch.catalog.store import Catalog
from gpu_arch.context import Context
from gpu_arch.detect import Detection
from gpu_arch.errors import describe
from gpu_arch.evidence import Effort, contents_of, contents_of_row
from gpu_arch.judge.decision import Action, Situation, action_for, by_kind, is_barred
from gpu_arch.judge.filter import Assessment
from gpu_arch.judge.flaw import Flaw, Mend
from gpu_arch.judge.search import Settled, TryAgain, flaws_of_command, settle
from gpu_arch.judge.sets import Member, Presence, ReleaseSet, System
from gpu_arch.judge.wheels import Distribution, WheelFilter, artifact_of
from gpu_arch.model import Machine, Outcome
from gpu_arch.net.http import Opener
from gpu_arch.packages.artifact import InstalledFiles
from gpu_arch.packages.interpreter import Interpreter, version_of
from gpu_arch.packages.metadata import Package
from gpu_arch.report import installs
from pip_gpu_arch.helper.job import Asked, Job, Purpose

if TYPE_CHECKING:
    from gpu_arch.net.index import ProjectFiles
    from pip_gpu_arch.helper.advice import InstallAdviser


class Downgrade(NamedTuple):
    """A package that is held at `taken`, because `wanted` needs a rejected build of `cause`."""

    name: str
    taken: str
    wanted: str
    cause: str


class Install:
    """One command, from its first covered package on.

    `asked` returns the user's request, and `files` lists what the indexes have of a package. Both
    may be slow, and are called only for advice.
    """

    def __init__(
        self,
        job: Job,
        catalog: Catalog,
        opener: Opener,
        interpreter: Interpreter,
        asked: Callable[[], Asked],
        files: Callable[[str], ProjectFiles],
        detect: Callable[[], Detection] | None = None,
        say: terminal.Say = terminal.say,
    ) -> None:
        self.context = Context.create(job.settings, say, catalog=catalog, detect=detect)
        self._job = job
        self.interpreter = interpreter
        self._asked = asked
        self._files = files
        self.wheels = WheelFilter(self.context.probing_with(opener))
        self.wheels.builds.tells_of_result = True
        self._installed: dict[str, Assessment | None] = {}
        #: The new packages that the user has had a verdict on.
        self.judged: list[str] = []
        self._settled: Settled | None = None

    @property
    def active(self) -> bool:
        return self.wheels.builds.active

    def adviser(self, asked: Callable[[], Asked] | None = None) -> InstallAdviser:
        from pip_gpu_arch.helper.advice import InstallAdviser  # an install that fits needs none

        request = asked() if asked else self._asked()
        return InstallAdviser(self.wheels.builds, self.interpreter, request, self._files)

    # Which builds the installer may take.

    def rejects(self, file: Distribution) -> bool:
        assessment = self.wheels.assess(file)
        return assessment is not None and assessment.rejected

    def is_of_no_use(self, name: str) -> bool:
        return self.wheels.builds.is_of_no_use(PYPI, name)

    def release(self, file: Distribution) -> Package:
        """Return what is known of a file's release before the installer fetches it."""
        artifact = artifact_of(file)
        requires = contents_of(artifact, self.context, Effort.RECALL).requires
        return Package(PYPI, artifact.name, artifact.version, requires=requires)

    def installed_fits(self, name: str, files: Callable[[], InstalledFiles]) -> bool:
        """Judge an installed package by its files, and keep the verdict for the report."""
        if name not in self._installed and self.active:
            self._installed[name] = self.wheels.builds.assess_installed(files())
        installed = self._installed.get(name)
        return installed is None or not installed.rejected

    # Whether the installer's result works.

    def with_verdict(self, member: Member, file: Distribution | None) -> Member:
        """Add the filter's verdict to a member, and the rejected build that it was taken for."""
        if not member.is_new:
            assessment = self._installed.get(member.name)
        else:
            assessment = self.wheels.assess(file) if file else None
        displaced = member.displaced
        passed_over = self._passed_over(member)
        if passed_over and not displaced:
            displaced = Member(passed_over[0].artifact.package, passed_over[0])
        return replace(member, assessment=assessment, displaced=displaced)

    def clash(self, kept: Package, candidate: Package) -> Flaw | None:
        """Return the flaw that forbids a candidate beside an installed package, if any."""
        pair = ReleaseSet([Member(kept, presence=Presence.KEPT), Member(candidate)])
        found = flaws_of_command(pair, self.context.machine, self.context.rules)
        return next(filter(is_barred, found), None)

    def settle(self, first: ReleaseSet, try_again: TryAgain, situation: Situation) -> Settled:
        may_choose = self._job.settings.mode == FILTER and self._job.purpose is not Purpose.BUILD
        situation = situation._replace(may_choose=may_choose)
        machine, rules = self.context.machine, self.context.rules
        self._settled = settle(first, try_again, machine, rules, situation)
        # One misfit in place of another is no gain.
        misfits = [flaw for flaw in self._settled.flaws if flaw.of_kernels and is_barred(flaw)]
        if not self._settled.refusal and any(flaw.culprit.displaced for flaw in misfits):
            self._settled = settle(first, lambda _: None, machine, rules, situation)
        return self._settled

    def unfinished(self) -> list[str]:
        """Name the kept packages that borrow libraries, since an earlier run may have stopped."""
        names = []
        for member in self._settled.releases if self._settled else ():
            rule = self.context.rules.of(*member.key)
            if member.presence is Presence.KEPT and rule and rule.libraries:
                names.append(member.name)
        return names

    def forecast(self) -> list[Flaw]:
        """Return the flaws that an install would cure by adding, for a command that makes none."""
        if not self._settled or self._job.settings.mode != FILTER:
            return []
        releases = ReleaseSet(self._settled.releases, System.of(self.interpreter.platform))
        found = flaws_of_command(releases, self.context.machine, self.context.rules)
        return [
            flaw for flaw in found if action_for(flaw, Situation(steps=[Action.ADD])) is Action.ADD
        ]

    # What the user is told.

    def describe_result(
        self,
        settled: Settled,
        downgrades: Sequence[Downgrade],
        is_installing: bool,
        escaped: Sequence[Flaw] = (),
    ) -> list[str]:
        """Return a message for each choice of ours, and then the warnings and notes.

        `escaped` are flaws that the installer has avoided during its first resolve.
        """
        releases = settled.releases
        verb = "Installing" if is_installing else "Taking"
        # A framework comes first, and the libraries under it last.
        members = sorted(releases, key=self._rank)
        held = list(filter(self._is_held_back, members))
        messages = [self._choice(held, releases, verb)] if held else []

        causes = {flaw.culprit.name: flaw for flaw in reversed(escaped)}
        for exclusion in settled.exclusions:
            causes.setdefault(exclusion.name, exclusion.flaw)
        for name, flaw in causes.items():
            if not held or not (flaw.of_kernels or flaw.mend is Mend.FOLLOW_FRAMEWORK):
                messages.append(self._message([installs.escape(releases.get(name), flaw, verb)]))
        replaced = [self._installed.get(member.name) for member in members if member.is_new]
        for installed in replaced:
            if installed and installed.rejected:
                messages.append(self._message([installs.replacement(installed)], [installed]))
                break

        # A package that was moved for a flaw of its own has had that flaw's reason.
        explained = {moved.name for moved in settled.exclusions if not moved.flaw.of_kernels}
        for downgrade in downgrades:
            follows = held and self.context.rules.covering(PYPI, downgrade.name)
            if downgrade.name not in explained and not follows:
                messages.append(installs.downgrade(*downgrade, self._machine(downgrade.cause)))
        return messages + self._warnings_and_notes(settled)

    def _warnings_and_notes(self, settled: Settled) -> list[str]:
        """Report what is left. The advice on an unfit framework replaces all that goes with it."""
        failing = {flaw.culprit.name for flaw in settled.flaws if flaw.fails}
        unfit = [flaw.culprit for flaw in settled.flaws if flaw.fails and flaw.of_kernels]
        is_advised = any(self.context.rules.is_framework(one.name) and one.is_new for one in unfit)
        messages = []
        for member in settled.releases:
            if member.is_new:
                self.wheels.builds.tell_unserved(member.package)
            remark = self._remark(member)
            is_moot = member.outcome is Outcome.JIT and (is_advised or member.name in failing)
            if remark and not is_moot:
                messages.append(remark)
        # A flaw of kernels was reported by the remark above.
        for flaws in by_kind([flaw for flaw in settled.flaws if not flaw.of_kernels]):
            messages.append(self._warning(flaws, may_advise=not is_advised))
        return messages

    def _is_held_back(self, member: Member) -> bool:
        if member.is_new and member.assessment and member.assessment.rejected:
            return False  # it was taken in spite of its rejection
        return member.presence is not Presence.BYSTANDER and bool(self._passed_over(member))

    def _passed_over(self, member: Member) -> list[Assessment]:
        """Return the rejected builds that the installer would have preferred."""
        taken = version_of(member.version)
        rejections = self.wheels.rejections(member.name)
        return [build for build in rejections if version_of(build.artifact.version) >= taken]

    def _choice(self, held: Sequence[Member], releases: ReleaseSet, verb: str) -> str:
        """Give the reason for the first package that is held back, and name what comes with it."""
        member, rules = held[0], self.context.rules
        machine, is_newest = self._machine(member.name), self._is_newest_fit(member)
        passed_over = self._passed_over(member)
        # The installer's own choice comes first: the others may be known from the catalog alone.
        plain = member.displaced.assessment if member.displaced else None
        if plain and plain.rejected:
            passed_over.insert(0, plain)
        lines = [installs.choice(member, passed_over, machine, is_newest, verb)]
        others = []
        for one in releases:
            is_notable = rules.covering(*one.key) and not rules.is_support_library(*one.key)
            if is_notable and one.is_new and one is not member:
                others.append(one)
        lines += installs.chosen_too(others)
        settings = self.context.settings
        is_undecided = settings.offers_publisher_index and not settings.publisher_index
        rule = rules.covering(*member.key)
        if rule and rule.indexes and is_undecided:
            lines += self._advice(lambda adviser: adviser.newer_elsewhere(member, releases))
        return self._message(lines, chain.from_iterable(map(self._passed_over, held)))

    def _is_newest_fit(self, member: Member) -> bool:
        """Tell whether the catalog has no later release that fits."""
        machine, rules = self._machine(member.name), self.context.rules
        for row in self.context.catalog.builds(PYPI, member.name):
            if row.index or row.yanked or version_of(row.version) <= version_of(member.version):
                continue
            if (
                row.installs_on(self.interpreter)
                and contents_of_row(row, rules).verdict(machine).works
            ):
                return False
        return True

    def _remark(self, member: Member) -> str | None:
        assessment = member.assessment
        if not assessment or member.presence is Presence.BYSTANDER:
            return None
        fails = assessment.verdict.fails
        if not member.is_new and not fails:
            return None
        if member.is_new and (assessment.kernels.known or fails):
            self.judged.append(member.name)
        remark = installs.remark(assessment, self.context.catalog)
        if not remark:
            return None
        advice = self._advice(lambda adviser: adviser.for_misfit(member.package)) if fails else []
        return self._message([remark, *advice], [assessment])

    def _warning(self, flaws: Sequence[Flaw], may_advise: bool) -> str:
        remedy = [flaw.cure for flaw in flaws if flaw.cure]
        movable = [flaw for flaw in flaws if flaw.moves]
        if flaws[0].leaves_gpu_unused:
            remedy = self._advice(lambda adviser: adviser.for_misfit(flaws[0].culprit.package))
        elif movable and not remedy and may_advise:
            remedy = self._advice(lambda adviser: adviser.for_installed_flaws(movable))
        return self._message(installs.warning(flaws, remedy), flaws=flaws)

    def explain_refusal(self, name: str, versions: Collection[str]) -> str:
        """Explain a requirement that only these rejected `versions` would have met."""
        wanted = set(map(version_of, versions))
        rejections = []
        for rejection in self._rejections():
            artifact = rejection.artifact
            if artifact.name == name and version_of(artifact.version) in wanted:
                rejections.append(rejection)
        misfit = installs.cause_among(rejections).artifact.package
        ways = self._advice(lambda adviser: adviser.for_refusal(misfit), refused=name)
        return self._refusal(installs.misfit(rejections), ways)

    def explain_no_use(self, name: str) -> str:
        ways = self._advice(lambda adviser: [], refused=name)
        return self._refusal(installs.no_use(name, self._machine(name)), ways)

    def explain_flaw(self, flaw: Flaw) -> str:
        culprit = flaw.culprit.package
        ways = self._advice(lambda adviser: adviser.for_refusal(culprit, flaw.beside), culprit.name)
        return self._refusal(installs.flawed(flaw, self._rejections()), ways)

    def explain_projects_flaw(
        self, flaw: Flaw, project: Callable[[], Asked], file: str, is_installing: bool
    ) -> str:
        """Explain a flaw that a uv project brings by itself, whatever the command line says."""
        culprit = flaw.culprit.package
        ways = self._advice(
            lambda adviser: adviser.for_project(culprit, file, is_installing), culprit.name, project
        )
        return self._refusal(installs.flawed(flaw, []), ways)

    def explain_upgrade(self, flaw: Flaw) -> str:
        """Explain a flaw of the release that uv's `--upgrade-package` demands."""
        return self._refusal(
            installs.flawed(flaw, []), [installs.upgrade_freely(flaw.culprit.name)]
        )

    def explain_failure(self, with_advice: bool = True) -> str:
        """Explain a failure of the installer's own that our rejections may have caused."""
        rejections = self._rejections()
        misfit = installs.cause_among(rejections).artifact.package
        ways = self._advice(lambda adviser: adviser.for_misfit(misfit)) if with_advice else []
        return self._refusal(installs.possible_cause(rejections), ways)

    def explain_build_requirement(self, is_let_through: bool) -> str:
        """Explain the requirements of a build in one line, since the user cannot choose them."""
        return installs.build_requirement(self._rejections(), is_let_through)

    def _refusal(self, problem: str, ways_out: Sequence[str]) -> str:
        return self._message(installs.refusal(problem, ways_out[:2]), self._rejections())

    def _message(
        self, lines: Sequence[str], builds: Iterable[Assessment] = (), flaws: Iterable[Flaw] = ()
    ) -> str:
        details = installs.details(builds, flaws) if self._job.is_verbose else []
        return "\n".join([*lines, *details])

    def _advice(
        self,
        search: Callable[[InstallAdviser], list[str]],
        refused: str = "",
        asked: Callable[[], Asked] | None = None,
    ) -> list[str]:
        """Search for advice. If a package is `refused`, there is always a next step."""
        try:
            adviser = self.adviser(asked)
            lines = adviser.in_time(lambda: search(adviser))
            return [adviser.next_step(refused)] if refused and not lines else lines
        except Exception as error:  # the verdict stands even if the search breaks
            return [f"There is no advice, because of this error: {describe(error)}"]

    def _machine(self, name: str) -> Machine:
        return self.wheels.builds.machine_for(PYPI, name)

    def _rank(self, member: Member) -> tuple[bool, bool, bool]:
        rule = self.context.rules.covering(*member.key) or Rule(member.name)
        return rule.support_library, not rule.foundation, bool(rule.built_against)

    def _rejections(self) -> list[Assessment]:
        rejections = list(self.wheels.builds.rejections)
        for installed in self._installed.values():
            if installed and installed.rejected:
                rejections.append(installed)
        return rejections
