"""Runs `gpu-arch suggest` for conda specs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpu_arch.base.names import CONDA
from gpu_arch.cli import command, output
from gpu_arch.context import Context
from gpu_arch.errors import GpuArchError
from gpu_arch.judge.sets import Member
from gpu_arch.projects.manifests.listing import Listing
from gpu_arch.report import conda_advice as report
from gpu_arch.report.commands import fix_command

if TYPE_CHECKING:
    from gpu_arch.resolve.conda_advice import CondaAdvice
    from gpu_arch.resolve.conda_fit import CondaFit

_PIXI_NEEDS_CUDA = "pixi takes a CUDA build only if its file has [system-requirements] cuda."


def about_gpus(environments: Sequence[CondaAdvice], context: Context) -> list[CondaAdvice]:
    """Keep the environments that name or get a covered package, and are not meant for the CPU."""
    found = []
    for advice in environments:
        names_one = any(context.rules.covering(CONDA, name) for name in advice.request.names)
        gets_one = any(member.assessment for member in advice.plain or ())
        if (names_one or gets_one) and not advice.request.environment.is_for_cpu:
            found.append(advice)
    return found


def suggest(
    environments: Sequence[CondaAdvice],
    context: Context,
    listing: Listing,
    fix_words: tuple[str, Sequence[str]],
    as_json: bool,
) -> int:
    """Print the advice. `fix_words` are the file, if any, and the options that `fix` needs."""
    for advice in environments:
        if not advice.best and (advice.why_unread or not advice.is_in_need):
            raise GpuArchError(report.why_unknown(advice, context.machine))

    file, options = fix_words
    for advice in environments[:1] if as_json else environments:
        fit, line = advice.best, None
        if fit and file and listing.installer == "pixi" and not fit.changes_only_specs:
            line = fix_command(file, ["--write", *options])
        elif fit:
            line = report.command_for(fit, listing.installer, is_for_file=bool(file))
        if as_json:
            _print_json(advice, line)
        elif fit and line:
            output.print_line(report.heading(fit, context.machine))
            output.print_line("  ", output.styled(line, "bold"))
            for note in report.notes(fit):
                output.print_line(note)
            if listing.installer == "pixi" and not file:
                output.print_line(_PIXI_NEEDS_CUDA)
        else:
            for text in report.why_nothing_fits(advice, context.machine):
                output.print_line(text)
    return command.FINE if all(advice.best for advice in environments) else command.FINDING


def _print_json(advice: CondaAdvice, line: str | None) -> None:
    fit = advice.best
    output.print_json(
        packages=[_package_json(member, fit) for member in fit.packages] if fit else [],
        command=line,
        index_url=None,
        moved=fit.moved if fit else [],
        unfollowed=sorted(fit.request.names) if fit and fit.from_catalog else [],
        flaws=[],
        alternatives=[],
        gpus=[],
        python=None if fit else advice.other_python(),
    )


def _package_json(member: Member, fit: CondaFit) -> dict[str, object]:
    verdict = fit.verdict_of(member)
    return {
        "name": member.name,
        "version": member.version,
        "build": member.package.build,
        "evidence": verdict.evidence.value,
        "verdict": verdict.outcome.value,
    }
