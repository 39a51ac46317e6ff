"""The sentences that both hosts use."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_arch.catalog.age import update_hint
from gpu_arch.catalog.store import Catalog
from gpu_arch.errors import describe
from gpu_arch.model import Evidence, Machine, Outcome, Verdict
from gpu_arch.policy.filter import Assessment
from gpu_arch.policy.flaw import Flaw

LET_THROUGH = "To install it anyway, set GPU_ARCH_MODE=warn."

PUBLISHER_INDEX_OFFER = "To have that index used whenever it helps, set GPU_ARCH_TORCH_INDEX=auto."
_EVIDENCE = {
    Evidence.SIBLING: " [measured on a twin of this file]",
    Evidence.PROBED: " [read from the start of the file]",
    Evidence.DECLARED: " [declared, not measured]",
}


def why(verdict: Verdict) -> str:
    """The reason, labelled wherever it does not come from measuring this very file."""
    return _in_plain_words(verdict) + _EVIDENCE.get(verdict.evidence, "")


def _in_plain_words(verdict: Verdict) -> str:
    """The reason, with words before its targets for a user who knows a card by its name."""
    failing = [ruling for ruling in verdict.gpus if ruling.outcome is Outcome.FAILS]
    if len(failing) != 1:
        return verdict.reason
    (ruling,) = failing
    if not ruling.age or not verdict.reason.endswith(ruling.reason):
        return verdict.reason
    # Such as "it brings torch 2.16.0, and ".
    opening = verdict.reason.removesuffix(ruling.reason)
    card = ruling.gpu.name or "GPU"
    return f"{opening}it is {ruling.age.value} for your {card}, since {ruling.reason}"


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


def listed(names: Sequence[str]) -> str:
    """Like `a, b and c`."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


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


def fell_back(host: str, flaw: Flaw) -> str:
    return (
        f"{host} fell back on {flaw.culprit}, which {flaw.reason}, "
        "because of what does not run on the GPU."
    )


def stepped_aside(error: BaseException) -> str:
    """For a bug of ours, or a host whose internals have moved."""
    return f"warning: nothing more is filtered, because of this error: {describe(error)}"


def _count_releases(assessments: Sequence[Assessment]) -> int:
    return len({str(assessment.artifact) for assessment in assessments})
