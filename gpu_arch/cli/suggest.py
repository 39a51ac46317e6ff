"""Runs `gpu-arch suggest`, which finds a set that works and prints the command to install it."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpu_arch.base.names import CONDA, PYPI, normalize
from gpu_arch.cli import command, listings, output
from gpu_arch.context import Context
from gpu_arch.errors import GpuArchError, InputError
from gpu_arch.packages.platforms import ANY_PLATFORM
from gpu_arch.projects.check.checker import Checker
from gpu_arch.projects.check.conda import CondaCheck
from gpu_arch.projects.manifests.listing import Listing, Unjudged, Wanted
from gpu_arch.report import conda_advice
from gpu_arch.report.advice import caveats, command_for, file_to_change, rebuild_notes, ways_out
from gpu_arch.report.commands import Invocation, fix_command
from gpu_arch.report.words import some_of
from gpu_arch.resolve.advice import Advice
from gpu_arch.resolve.working_set import WorkingSet

if TYPE_CHECKING:
    from gpu_arch.resolve.conda_advice import CondaAdvice

_PIXI_NEEDS_CUDA = "pixi takes a CUDA build only if its file states cuda. `gpu-arch fix` adds it."
_NOTHING: dict[str, object] = {"packages": [], "command": None, "index_url": None}


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("requirements", nargs="*", metavar="REQUIREMENT", help="like 'torch<2.9'")
    listings.add_file_options(parser)
    parser.add_argument(
        "--installer",
        choices=listings.INSTALLERS,
        help="whose command to give (default: the file's, or the active environment's)",
    )
    command.add_resolve_options(parser)
    command.add_json_option(parser)


def _run(args: argparse.Namespace) -> int:
    if not args.requirements and not args.requirement:
        raise InputError("name the requirements, like torch torchvision, or a file with -r")
    context = listings.context_of(args)
    listing = _listing(args, context)
    command.require_gpu(context)

    checker = Checker(context, listing, args.offline)
    request = listing.wanted(*(listing.groups or ()))
    solved = CondaCheck(checker).environments
    # The conda specs beside a pip section often name only Python, and then the wheels matter.
    environments = [one for one in solved if _is_about_gpus(one, context)]
    if not environments and not request:
        environments = solved[:1]
    if environments:
        return _suggest_conda(environments, checker, args)
    if not request:
        raise InputError("there is no requirement to go by; for a lock, give its project file")

    advice = Advice(checker.planner, request)
    if advice.best and _has_unfit_application(advice.best, request, checker):
        advice = Advice(checker.planner, request)
    best = advice.best

    # A mistyped name must not come back as a set that works.
    names = {wanted.name for wanted in request}
    if best and not best.packages and names.issubset(best.unlisted):
        remedy = "leave out --offline" if args.offline else "check the name"
        raise InputError(f"nothing is known of {', '.join(sorted(names))}; {remedy}")

    invocation = listings.invocation_of(checker, args, args.requirements)
    if (
        best
        and context.settings.prebuilt_index
        and context.rules.prebuilt_names & {*best.unfollowed}
    ):
        has_own = any(context.rules.is_framework(package.name) for package in best.packages)
        best = advice.with_prebuilt(best, None if has_own else listings.active_framework(context))
    if args.json:
        _print_json(advice, best, invocation)
    else:
        _print_text(advice, best, checker, invocation)
    return command.FINE if best and not best.failures else command.FINDING


def _listing(args: argparse.Namespace, context: Context) -> Listing:
    blank = listings.blank_listing(args, context)
    listing, *others = listings.listings_of(args.requirement, blank) or [blank]
    if others:
        raise InputError("these files are not installed together; give one at a time")
    listing.installer = args.installer or listing.installer

    if listings.is_for_conda(args.requirements, args.installer, context):
        listings.with_conda_specs(args.requirements, listing)
    else:
        count = len(listing.entries)
        for text in args.requirements:
            listing.add_requirement("", text)
        for entry in listing.entries[count:]:
            if not isinstance(entry.what, Wanted):
                raise InputError(f"{entry.asked!r} is not a requirement; write it like 'torch<2.9'")
    for entry in listing.entries:
        if isinstance(entry.what, Unjudged):
            context.say(f"warning: {entry.origin}: {entry.asked} is left out: {entry.what.reason}")
    for note in [*listing.notes, *listing.cutoffs.notes_on_advice()]:
        context.say(note)
    return listing


def _has_unfit_application(fit: WorkingSet, request: Sequence[Wanted], checker: Checker) -> bool:
    """Measure the requested wheels that have no rule, and tell whether one fails.

    The planner keeps the measurements, so its next advice avoids that wheel.
    """
    fails = False
    for name, wheel in checker.planner.wheels_of(fit, request).items():
        is_unknown = name in fit.applications and not checker.context.rules.of(PYPI, name)
        if is_unknown and wheel and wheel.platform != ANY_PLATFORM:
            with contextlib.suppress(GpuArchError):
                fails |= checker.check_artifact(name, wheel).verdict.fails
    return fails


def _alternatives(advice: Advice) -> list[WorkingSet]:
    fits = [advice.ordinary, *advice.elsewhere]
    return [fit for fit in fits if fit and fit is not advice.best]


def _command(fit: WorkingSet, invocation: Invocation) -> str:
    """Render an install command. It leaves out a file whose pins are in the way."""
    if file_to_change(fit, invocation):
        invocation = invocation.alone()
    return command_for(fit, invocation)


def _json(fit: WorkingSet, invocation: Invocation) -> dict[str, object]:
    return {
        "packages": [
            {
                "name": package.name,
                "version": package.version,
                "evidence": package.evidence.value,
                "verdict": package.outcome.value,
            }
            for package in fit.packages
        ],
        "command": _command(fit, invocation),
        "index_url": fit.index_url or None,
        "prebuilt": list(map(str, fit.prebuilt.wheels.values())) if fit.prebuilt else [],
        "moved": sorted(fit.moved),
        "unfollowed": list(fit.unfollowed),
        "flaws": list(map(str, fit.flaws)),
    }


def _print_json(advice: Advice, best: WorkingSet | None, invocation: Invocation) -> None:
    gpus = []
    for gpu, fit in [] if best else advice.for_each_gpu():
        gpus.append({"capability": str(gpu.capability), **_json(fit, invocation)})
    other_python = None if best or gpus else advice.with_other_python()
    output.print_json(
        **(_json(best, invocation) if best else _NOTHING),
        alternatives=[_json(fit, invocation) for fit in _alternatives(advice)],
        gpus=gpus,
        python=other_python[0] if other_python else None,
    )


def _print_text(
    advice: Advice, best: WorkingSet | None, checker: Checker, invocation: Invocation
) -> None:
    context = checker.context
    if not best:
        interpreter = checker.interpreter
        where = "{} with Python {}.{}".format(interpreter.platform, *interpreter.python)
        output.print_line(advice.doubt or f"No known build fits {context.machine} on {where}.")
        for line in [*map(str, advice.incurable), *ways_out(advice, invocation)]:
            output.print_line(line)
        return

    _print_set(f"For {context.machine}", best, invocation)
    if best.prebuilt:
        output.print_line(f"That takes {best.prebuilt}.")
    if best.moved:
        output.print_line(f"Changed, since nothing fits as asked: {some_of(sorted(best.moved))}")
    asked = {normalize(requirement.name) for requirement in best.request}
    if best.unfollowed and not asked <= {package.name for package in best.packages}:
        output.print_line(f"Not followed, so they may bring more: {some_of(best.unfollowed)}")
    for other in _alternatives(advice):
        heading = "From your own index" if not other.index_url else "From another index"
        is_newer = other.index_url and not best.moved
        _print_set("Newer, from another index" if is_newer else heading, other, invocation)
    packages = [(package.name, package.version, package.cuda) for package in best.packages]
    for note in [*rebuild_notes(best), *listings.build_notes(best.unfollowed, packages, checker)]:
        output.print_line(note)


def _print_set(heading: str, fit: WorkingSet, invocation: Invocation) -> None:
    packages = ", ".join(map(str, fit.packages)) or "it brings no CUDA package that has a rule"
    output.print_line(f"{heading}: {packages}{caveats(fit)}")
    output.print_line("  ", output.styled(_command(fit, invocation), "bold"))


def _is_about_gpus(advice: CondaAdvice, context: Context) -> bool:
    """Tell whether an environment names or gets a covered package, and is not for the CPU."""
    names_one = any(context.rules.covering(CONDA, name) for name in advice.request.names)
    gets_one = any(member.assessment for member in advice.plain or ())
    return (names_one or gets_one) and not advice.request.environment.is_for_cpu


def _suggest_conda(
    environments: Sequence[CondaAdvice], checker: Checker, args: argparse.Namespace
) -> int:
    context, listing = checker.context, checker.listing
    for advice in environments:
        if not advice.best and (advice.why_unread or not advice.is_in_need):
            raise GpuArchError(conda_advice.why_unknown(advice, context.machine))

    file = args.requirement[0] if args.requirement else None
    for advice in environments[:1] if args.json else environments:
        fit, line = advice.best, None
        if fit and file and listing.installer == "pixi" and not fit.changes_only_specs:
            line = fix_command(file, ["--write", *command.own_options(args)])
        elif fit:
            line = conda_advice.command_for(fit, listing.installer, is_for_file=bool(file))
        if args.json:
            _print_conda_json(advice, line)
        elif fit and line:
            output.print_line(conda_advice.heading(fit, context.machine))
            output.print_line("  ", output.styled(line, "bold"))
            for note in conda_advice.notes(fit):
                output.print_line(note)
            if listing.installer == "pixi" and not file:
                output.print_line(_PIXI_NEEDS_CUDA)
        else:
            for text in conda_advice.why_nothing_fits(advice, context.machine):
                output.print_line(text)
    return command.FINE if all(advice.best for advice in environments) else command.FINDING


def _print_conda_json(advice: CondaAdvice, line: str | None) -> None:
    fit = advice.best
    packages = []
    if fit:
        for member in fit.packages:
            verdict = fit.verdict_of(member)
            package = {
                "name": member.name,
                "version": member.version,
                "build": member.package.build,
            }
            judged = {"evidence": verdict.evidence.value, "verdict": verdict.outcome.value}
            packages.append(package | judged)
    output.print_json(
        packages=packages,
        command=line,
        index_url=None,
        moved=fit.moved if fit else [],
        unfollowed=sorted(fit.request.names) if fit and fit.from_catalog else [],
        flaws=[],
        alternatives=[],
        gpus=[],
        python=None if fit else advice.other_python(),
    )


COMMAND = command.Command("give a set that works, and its command", _configure, _run)
