"""What a user of pip or uv is told about a result, or about a refusal."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from gpu_arch.catalog.rules import Rule
from gpu_arch.errors import describe
from gpu_arch.model import Machine
from gpu_arch.names import PYPI
from gpu_arch.policy import messages
from gpu_arch.policy.filter import Assessment, BuildFilter
from gpu_arch.policy.flaw import Flaw
from gpu_arch.policy.sets import ReleaseSet
from gpu_arch.report import words
from pip_gpu_arch.helper.history import Downgrade

if TYPE_CHECKING:
    from pip_gpu_arch.helper.advice import Adviser


class Report:
    """`host` is the installer's name. `adviser` is called only once advice is needed."""

    def __init__(self, builds: BuildFilter, host: str, adviser: Callable[[], Adviser]) -> None:
        self._builds = builds
        self._context = builds.context
        self._host = host
        self._new_adviser = adviser

    @cached_property
    def _adviser(self) -> Adviser:
        return self._new_adviser()

    def _advice(self, lines: Callable[[Adviser], Iterator[str]]) -> list[str]:
        """The verdict stands even if the search for advice breaks."""
        try:
            return self._adviser.in_time(lines(self._adviser))
        except Exception as error:
            return [f"There is no advice, because of this error: {describe(error)}"]

    # About a result.

    def substitution(
        self,
        taken: Mapping[str, str],
        passed_over: Mapping[str, Sequence[Assessment]],
        releases: ReleaseSet,
    ) -> str:
        """`taken` has versions by name. The reason is that of the package that matters most."""
        cause = min(passed_over, key=self._rank)
        rejections = passed_over[cause]
        lines = [messages.substitution(self._listed(taken), rejections, self._machine(cause))]
        rule = self._context.rules.covering(PYPI, cause)
        if cause in taken and rule and rule.indexes and not self._context.settings.publisher_index:
            lines += self._advice(lambda adviser: adviser.newer_elsewhere(cause, releases))
        return "\n".join(lines)

    def escape(self, taken: Mapping[str, str], flaw: Flaw) -> str:
        return f"taking {self._listed(taken)}, since {flaw}"

    def replacement(self, installed: Sequence[Assessment]) -> str:
        installed = sorted(installed, key=lambda misfit: self._rank(misfit.artifact.name))
        names = words.listed([str(misfit.artifact) for misfit in installed])
        return f"replacing the installed {names}: {words.why(installed[0].verdict)}"

    def warning(self, flaws: Sequence[Flaw]) -> str:
        """About flaws of one kind that are installed."""
        culprit = flaws[0].culprit
        if flaws[0].leaves_gpu_unused and culprit.assessment:
            machine = self._machine(culprit.name)
            heading = f"WARNING: {culprit} is a CPU build, and will not use {machine}."
            return self._with_fits(heading, culprit.assessment)
        lines = [*map(str, flaws), *dict.fromkeys(flaw.cure for flaw in flaws if flaw.cure)]
        movable = [flaw for flaw in flaws if flaw.moves and not flaw.cure]
        if movable:
            lines += self._advice(lambda adviser: adviser.for_parties(movable))
        return "warning: " + "\n".join(lines)

    def remark(self, assessment: Assessment) -> str | None:
        """About a build that stays or goes in."""
        remark = messages.remark(assessment, self._context.catalog)
        if remark and assessment.verdict.fails:
            return self._with_fits(remark, assessment)
        return remark

    def _with_fits(self, heading: str, assessment: Assessment) -> str:
        advice = self._advice(lambda adviser: adviser.fits(assessment.artifact))
        return "\n".join([heading, *advice])

    def downgrade(self, downgrade: Downgrade) -> str:
        name, taken, wanted, cause = downgrade
        return (
            f"WARNING: {name} is held back to {taken}: {name} {wanted} needs a {cause} "
            f"that does not run on {self._machine(cause)}."
        )

    # About a failure.

    def refusal(self, rejections: Sequence[Assessment]) -> str:
        artifact = messages.cause_among(rejections).artifact
        heading = messages.refusal_heading(rejections, self._machine(artifact.name))
        advice = self._advice(lambda adviser: adviser.ways_out(artifact))
        return "\n".join([*heading, *advice, words.LET_THROUGH])

    def no_use(self, name: str, rejections: Sequence[Assessment]) -> str:
        newest = next(rejection for rejection in rejections if rejection.artifact.name == name)
        lines = [
            f"no known release of {name} runs on {self._machine(name)}.",
            f"{newest.artifact}: {words.why(newest.verdict)}",
            f"`gpu-arch matrix {name}` shows the GPUs that each release serves.",
        ]
        return "\n".join([*lines, words.LET_THROUGH])

    def refusal_over(self, flaw: Flaw, rejections: Sequence[Assessment]) -> str:
        """For a flaw of any kind that no other result is free of."""
        if flaw.beside:
            others = words.listed(list(map(str, flaw.beside)))
            lines = [f"no release that the request allows goes with {others}.", str(flaw)]
        elif flaw.culprit.displaced and rejections:
            lines = [messages.fell_back(self._host, flaw), *self._causes(rejections)]
        else:
            lines = [f"{flaw}, and the request allows no other release."]
        advice = self._advice(lambda adviser: adviser.for_request(flaw))
        return "\n".join([*lines, *filter(None, [flaw.cure]), *advice, words.LET_THROUGH])

    def failure(self, rejections: Sequence[Assessment], with_advice: bool) -> str:
        """For any other failure of the installer's, once we have changed its course."""
        lines = [f"{self._host}'s failure may follow from what was set aside for the GPU."]
        lines += self._causes(rejections)
        if with_advice:
            misfit = messages.cause_among(rejections).artifact
            lines += self._advice(lambda adviser: adviser.fits(misfit))
        return "\n".join([*lines, words.LET_THROUGH])

    # About the requirements of a build, in one line each. The user cannot choose those.

    def build_choice(self, rejections: Sequence[Assessment]) -> str:
        cause = self._cause(messages.cause_among(rejections))
        return f"note: a build is given another release, since {cause}"

    def unfit_build_requirement(self, rejections: Sequence[Assessment]) -> str:
        cause = self._cause(messages.cause_among(rejections))
        return f"warning: a build requirement is let through, though {cause}"

    # The parts.

    def _machine(self, name: str) -> Machine:
        return self._builds.machine_for(PYPI, name)

    def _rank(self, name: str) -> tuple[bool, bool, bool]:
        """A framework comes first, and the libraries under it last."""
        rule = self._context.rules.covering(PYPI, name) or Rule(name)
        return rule.support_library, not rule.foundation, bool(rule.built_against)

    def _listed(self, taken: Mapping[str, str]) -> str:
        return words.listed([f"{name} {taken[name]}" for name in sorted(taken, key=self._rank)])

    def _cause(self, rejection: Assessment) -> str:
        machine = self._machine(rejection.artifact.name)
        return f"{rejection.artifact} does not run on {machine}: {words.why(rejection.verdict)}"

    def _causes(self, rejections: Sequence[Assessment]) -> list[str]:
        """One line for each package, about the installer's first choice of it."""
        by_package: dict[str, list[Assessment]] = {}
        for rejection in rejections:
            by_package.setdefault(rejection.artifact.name, []).append(rejection)
        return [self._cause(messages.cause_among(group)) for group in by_package.values()]
