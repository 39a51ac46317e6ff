"""Words what a user of pip or uv is told about a choice, a flaw or a refusal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gpu_arch.base.terminal import command_line
from gpu_arch.catalog.store import Catalog, update_hint
from gpu_arch.judge.filter import Assessment
from gpu_arch.judge.flaw import Certainty, Flaw
from gpu_arch.judge.sets import Member
from gpu_arch.model import Machine, Outcome
from gpu_arch.report import words
from gpu_arch.report.commands import Invocation, fix_command, render
from gpu_arch.report.words import LET_THROUGH, listed, why, your_gpus


def cause_among(rejections: Sequence[Assessment]) -> Assessment:
    """Return the first build that was set aside for its own code."""
    for rejection in rejections:
        if rejection.verdict.fails:
            return rejection
    return rejections[0]


def details(builds: Iterable[Assessment], flaws: Iterable[Flaw] = ()) -> list[str]:
    """Return the lines that `--verbose` adds to a message."""
    lines = [f"{build.artifact}: {words.details(build.verdict)}" for build in builds]
    for flaw in flaws:
        lines += flaw.evidence
        if flaw.certainty is Certainty.DECLARED:
            lines.append(f"{flaw.headline} [declared, not measured]")
    return list(dict.fromkeys(lines))


def choice(
    taken: Member,
    passed_over: Sequence[Assessment],
    machine: Machine,
    is_newest: bool = True,
    verb: str = "Installing",
) -> str:
    """Explain a release that was taken in place of misfits. A requirement may hold it lower."""
    first = cause_among(passed_over)
    which = "the newest that" if is_newest else "which"
    return (
        f"{_taking(taken, verb)}, {which} runs on {your_gpus(machine)} "
        f"({first.artifact.version} {words.lack(first.verdict)})."
    )


def chosen_too(members: Sequence[Member]) -> list[str]:
    return [f"With it: {listed(list(map(str, members)))}."] if members else []


def escape(taken: Member | None, flaw: Flaw, verb: str = "Installing") -> str:
    """Explain a release that was taken to keep clear of a flaw."""
    return f"{_taking(taken, verb) if taken else verb + ' other releases'}, since {flaw}."


def _taking(member: Member, verb: str) -> str:
    return f"{verb if member.is_new else 'Keeping'} {member}"


def newer_elsewhere(name: str, version: str | None) -> str:
    return f"Its publisher's index has {name} {version}. To use it, set GPU_ARCH_TORCH_INDEX=auto."


def project_cure(file: str, syncs: bool, invocation: Invocation) -> str:
    """Give the one command that makes a uv project and its lock fit."""
    named = "" if file == "pyproject.toml" else file
    options = ["--sync" if syncs else "--write", *invocation.own_options]
    command = fix_command(named, options)
    if invocation.options:
        command += " " + command_line([f"--uv-options={render(invocation.options)}"])
    return f"To record this GPU in the project, and take what fits: {command}"


def upgrade_freely(name: str) -> str:
    return f"To take the newest that fits, give no version: --upgrade-package {name}"


def see_matrix(name: str) -> str:
    return f"To see which GPUs each release runs on: {render(['gpu-arch', 'matrix', name])}"


def search_longer(request: Sequence[str]) -> str:
    return f"To search for longer: {render(['gpu-arch', 'suggest', *request])}"


def possible_cause(rejections: Sequence[Assessment]) -> str:
    return f"This may be the cause: {set_aside(rejections)}."


def build_requirement(rejections: Sequence[Assessment], is_let_through: bool) -> str:
    if is_let_through:
        return f"warning: a build requirement is let through, though {set_aside(rejections)}"
    return f"note: a build is given another release: {set_aside(rejections)}"


def replacement(installed: Assessment) -> str:
    return f"Replacing the installed {installed.artifact}: {why(installed.verdict)}."


def building_again(names: Sequence[str], machine: Machine) -> str:
    return f"Building {listed(names)} again, for {your_gpus(machine)} and this environment."


def downgrade(name: str, taken: str, wanted: str, cause: str, machine: Machine) -> str:
    return (
        f"warning: {name} is held back to {taken}: {name} {wanted} does not go with a {cause} "
        f"that runs on {your_gpus(machine)}."
    )


def warning(flaws: Sequence[Flaw], remedy: Sequence[str]) -> list[str]:
    """Word a warning about installed flaws of one kind, with the first remedy for them."""
    first, *others = flaws
    lines = [f"warning: {first}"]
    if len(others) > 1:
        lines.append(f"The same goes for {listed([str(flaw.culprit) for flaw in others])}.")
    else:
        lines += map(str, others)
    return [*lines, *remedy[:1]]


def remark(assessment: Assessment, catalog: Catalog | None = None) -> str | None:
    """Word the warning or note on a build that is being installed. None if it simply runs."""
    artifact, verdict = assessment.artifact, assessment.verdict
    if verdict.outcome is Outcome.FAILS:
        return f"warning: {artifact} will not run: {why(verdict)}"
    if verdict.outcome is Outcome.DOUBTFUL:
        return f"warning: {artifact} may not run: {why(verdict)}"
    if verdict.outcome is Outcome.UNKNOWN and not assessment.kernels.known:
        note = f"note: whether {artifact} runs on the GPU is not known: {verdict.reason}"
        hint = update_hint(catalog, artifact) if catalog else ""
        return f"{note}; {hint}" if hint else note
    if verdict.outcome is Outcome.JIT:
        return f"note: {artifact} will run, but {why(verdict)}"
    return None


def refusal(problem: str, ways_out: Sequence[str], switch: str = LET_THROUGH) -> list[str]:
    """Give the problem, what to do instead, and the `switch` that overrules us."""
    if len(ways_out) > 1:
        return [f"{problem} {switch}", *ways_out]
    return [problem, *ways_out, switch]


def misfit(rejections: Sequence[Assessment]) -> str:
    """State the problem of a requirement that only rejected builds would have met."""
    first = cause_among(rejections)
    problem = f"Refusing {first.artifact}: {why(first.verdict)}."
    for other in rejections:
        if not other.verdict.fails:
            return f"{problem} {other.artifact.version} is no way out: {other.verdict.reason}."
    if any(other.artifact.version != first.artifact.version for other in rejections):
        return f"{problem} No other release that is allowed fits."
    return problem


def no_use(name: str, machine: Machine) -> str:
    return f"Refusing {name}: no known release of {name} runs on {your_gpus(machine)}."


def flawed(flaw: Flaw, rejections: Sequence[Assessment]) -> str:
    """State the problem of a flaw that no other result avoids."""
    if not flaw.beside and flaw.culprit.displaced and rejections:
        return f"{set_aside(rejections)}. That leaves {flaw.culprit}, which {flaw.reason}."
    return f"Refusing {flaw.culprit}, which {flaw.reason}."


def set_aside(rejections: Sequence[Assessment]) -> str:
    cause = cause_among(rejections)
    return f"{cause.artifact} was set aside, since {why(cause.verdict)}"
