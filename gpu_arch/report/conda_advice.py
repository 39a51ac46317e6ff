"""Words what `suggest`, `check` and `fix` have found for conda specs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpu_arch.base.locations import redact
from gpu_arch.model import Evidence, Machine, Outcome
from gpu_arch.packages.conda_spec import is_cpu_build
from gpu_arch.packages.platforms import subdir_of
from gpu_arch.report.commands import render
from gpu_arch.report.words import listed, why, your_gpus
from gpu_arch.resolve.conda_request import CONDA_FORGE

if TYPE_CHECKING:
    from gpu_arch.resolve.conda_advice import CondaAdvice
    from gpu_arch.resolve.conda_fit import CondaFit


def heading(fit: CondaFit, machine: Machine) -> str:
    releases = ", ".join(f"{member.name} {member.version}" for member in fit.packages)
    return f"For {your_gpus(machine)}: {releases or 'it brings no CUDA package that is known'}"


def command_for(fit: CondaFit, installer: str, is_for_file: bool = False) -> str:
    """Render the conda, mamba or pixi command that installs a fit."""
    if installer == "pixi" and is_for_file:
        # The file's other platforms may have no such builds.
        words = ["pixi", "add", "--platform", subdir_of(fit.request.platform)]
        pins = filter(None, fit.changes.values())
        return render([*words, *pins]) if fit.changes else "pixi install"
    if installer == "pixi":
        return render(["pixi", "add", *fit.request.specs])
    environment = fit.request.environment
    options = [] if environment.adds_configured_channels else ["--override-channels"]
    for channel in environment.channels:
        options += ["-c", channel]
    program = installer if installer in ("mamba", "micromamba") else "conda"
    return render([program, "install", *options, *fit.request.specs])


def summary(fit: CondaFit) -> str:
    """List the changes that a file needs."""
    parts = [redact(str(spec or f"no {name}")) for name, spec in fit.changes.items()]
    if fit.cuda is not None:
        parts.append(f'cuda = "{fit.cuda}"')
    source = f", from {CONDA_FORGE}" if fit.channels is not None else ""
    return ", ".join(parts) + source


def notes(fit: CondaFit) -> Iterator[str]:
    """Yield the caveats of a fit: builds that are not measured to run, and moved pins."""
    for member in fit.packages:
        if member.assessment and member.outcome is not Outcome.CPU:
            verdict, release = member.assessment.verdict, f"{member.name} {member.version}"
            if member.outcome is not Outcome.RUNS:
                yield f"{release}: {why(verdict)}"
            elif verdict.evidence is Evidence.DECLARED:
                yield f"{release} should run, but has not been measured."
    for name, spec in fit.changes.items():
        if spec and is_cpu_build(spec.build):
            yield f"{name} will not use the GPU: no CUDA build that fits the rest was found."
    if fit.moved:
        yield f"Changed, since nothing fits as asked: {', '.join(fit.moved)}"
    if fit.from_catalog:
        yield "No channel was read, so this is from the catalog alone, and has not been solved."


def offer_of_machine_code(fit: CondaFit, machine: Machine) -> str:
    return f"For machine code on {your_gpus(machine)}, which starts faster: {summary(fit)}"


def why_unsolved(advice: CondaAdvice) -> str:
    """Say why the specs were not solved. Empty if they were."""
    if advice.lacks_cuda and advice.request.environment.cuda is None:
        return "they need a newer driver, and so have no solution"
    if advice.lacks_cuda:
        return "pixi finds no solution, since the file states no CUDA that is new enough"
    if advice.has_no_solution:
        return f"there is no solution: {advice.trouble}"
    return str(advice.trouble or "")


def why_unknown(advice: CondaAdvice, machine: Machine) -> str:
    builds = [str(member) for member in advice.plain or () if member.assessment]
    cause = advice.why_unread or why_unsolved(advice) or f"{listed(builds)} has not been measured"
    return f"could not tell what fits {your_gpus(machine)}: {cause}"


def why_nothing_fits(advice: CondaAdvice, machine: Machine) -> Iterator[str]:
    if advice.why_unread:
        yield f"Could not tell what fits {your_gpus(machine)}: {advice.why_unread}."
        return
    yield f"No known conda build fits {your_gpus(machine)}."
    python = advice.other_python()
    if python:
        yield f"With Python {python} one does: ask for python={python}."
