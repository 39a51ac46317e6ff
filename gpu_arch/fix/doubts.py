"""What `fix` says of a file in which it found nothing to change, but could not judge all."""

from __future__ import annotations

from gpu_arch.check.result import Result
from gpu_arch.check.summary import Part
from gpu_arch.model import Outcome
from gpu_arch.names import CONDA
from gpu_arch.report.conda_advice import why_unsolved
from gpu_arch.report.words import why

_MOST_SHOWN = 3


def why_untold(part: Part) -> str:
    """Empty if enough was judged: every framework, and some build that uses the GPU."""
    for advice in part.conda.environments:
        if advice.has_no_solution:
            return why_unsolved(advice)
    unjudged = _unjudged(part)
    frameworks = [result for result in unjudged if _has_unknown_framework(result, part)]
    builds = [build for result in part.results for build in (result, *result.brings)]
    if not unjudged or (not frameworks and any(build.verdict.works for build in builds)):
        return ""
    unsolved = list(filter(None, map(why_unsolved, part.conda.environments)))
    return unsolved[0] if unsolved else _reasons(frameworks or unjudged)


def reservations(part: Part) -> list[str]:
    """On what runs only slowly or perhaps, and on what was not judged beside what was."""
    lines = list(part.conda.notes())
    for result in part.results:
        if result.verdict.outcome in (Outcome.JIT, Outcome.DOUBTFUL):
            subject = f"{result.name} {result.version}".strip()
            lines.append(f"{result.verdict.outcome.value}: {subject}: {why(result.verdict)}")
    unjudged = [result for result in _unjudged(part) if not result.routine]
    return [*lines, f"Not judged: {_reasons(unjudged)}."] if unjudged else lines


def _unjudged(part: Part) -> list[Result]:
    """Of a package without a rule, it is enough to know what it brings."""
    checker = part.checker
    found = []
    for result in part.results:
        if result.verdict.outcome is not Outcome.UNKNOWN:
            continue
        is_covered = bool(
            result.brings or checker.context.rules.covering(result.ecosystem, result.name)
        )
        if checker.listing.is_lock:
            is_open = not result.version and not result.routine
        else:
            is_open = not result.version or bool(result.unfollowed)
        if is_covered or is_open or (result.ecosystem == CONDA and result.command):
            found.append(result)
    return found


def _has_unknown_framework(result: Result, part: Part) -> bool:
    for build in (result, *result.brings):
        rule = part.checker.context.rules.covering(build.ecosystem, build.name)
        is_framework = rule and rule.foundation and not rule.support_library
        if is_framework and not build.kernels.known:
            return True
    return False


def _reasons(results: list[Result]) -> str:
    reasons = [f"{result.asked}: {_reason(result)}" for result in results[:_MOST_SHOWN]]
    more = len(results) - _MOST_SHOWN
    return "; ".join([*reasons, f"and {more} more"] if more > 0 else reasons)


def _reason(result: Result) -> str:
    if result.unfollowed:
        return f"the requirements of {result.unfollowed[0]} could not be read"
    return result.verdict.reason
