"""The sentences that both hosts use."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_arch.catalog.store import Catalog, update_hint
from gpu_arch.model import Machine, Outcome
from gpu_arch.policy.filter import Assessment
from gpu_arch.report.words import why


def cause_among(rejections: Sequence[Assessment]) -> Assessment:
    """The first build that was set aside for its own code."""
    for rejection in rejections:
        if rejection.verdict.fails:
            return rejection
    return rejections[0]


def substitution(taken: str, rejections: Sequence[Assessment], machine: Machine) -> str:
    """What was set aside, why, and what was taken instead. The host's first choice comes first."""
    first = cause_among(rejections)
    more = _count_releases(rejections) - 1
    others = f" and {more} more" if more else ""
    return f"taking {taken} for {machine}. Set aside {first.artifact}{others}: {why(first.verdict)}"


def remark(assessment: Assessment, catalog: Catalog | None = None) -> str | None:
    """What to say about a build that is being installed. Nothing, if it simply runs."""
    artifact, verdict = assessment.artifact, assessment.verdict
    if verdict.outcome is Outcome.FAILS:
        return f"warning: {artifact} will not run on the GPU: {why(verdict)}"
    if verdict.outcome is Outcome.DOUBTFUL:
        return f"warning: {artifact} may not run on the GPU: {why(verdict)}"
    if verdict.outcome is Outcome.UNKNOWN and not assessment.kernels.known:
        note = f"note: whether {artifact} runs on the GPU is not known: {verdict.reason}"
        hint = update_hint(catalog, artifact) if catalog else ""
        return f"{note}; {hint}" if hint else note
    if verdict.outcome is Outcome.JIT:
        return f"note: {artifact} will run, but {why(verdict)}"
    return None


def refusal_heading(rejections: Sequence[Assessment], machine: Machine) -> list[str]:
    first = cause_among(rejections)
    lines = [
        f"no build of {first.artifact.name} that the request allows runs on {machine}.",
        f"{first.artifact}: {why(first.verdict)}",
    ]
    unfit: list[Assessment] = []
    unjudged: list[Assessment] = []
    for rejection in rejections:
        if str(rejection.artifact) != str(first.artifact):
            (unfit if rejection.verdict.fails else unjudged).append(rejection)
    if unfit:
        more = _count_releases(unfit) - 1
        between = f" ({more} more between them do not fit either)" if more else ""
        lines.append(f"{unfit[-1].artifact}: {why(unfit[-1].verdict)}{between}")
    if unjudged:
        lines.append(f"{unjudged[0].artifact}: {unjudged[0].verdict.reason}")
    return lines


def _count_releases(assessments: Sequence[Assessment]) -> int:
    return len({str(assessment.artifact) for assessment in assessments})
