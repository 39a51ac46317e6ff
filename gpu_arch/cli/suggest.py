"""`gpu-arch suggest`."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Sequence

from gpu_arch.base.names import PYPI, normalize
from gpu_arch.cli import command, listings, output, suggest_conda
from gpu_arch.cli.listings import build_notes
from gpu_arch.context import Context
from gpu_arch.errors import GpuArchError, InputError
from gpu_arch.packages.platforms import ANY_PLATFORM
from gpu_arch.projects.check.checker import Checker
from gpu_arch.projects.check.conda import CondaCheck
from gpu_arch.projects.manifests.listing import Listing, Unjudged, Wanted
from gpu_arch.report.advice import caveats, command_for, file_to_change, rebuild_notes, ways_out
from gpu_arch.report.commands import Invocation
from gpu_arch.report.words import some_of
from gpu_arch.resolve.advice import Advice
from gpu_arch.resolve.working_set import WorkingSet

_NOTHING: dict[str, object] = {"packages": [], "command": None, "index_url": None}


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("requirements", nargs="*", metavar="REQUIREMENT", help="like 'torch<2.9'")
    listings.add_file_options(parser)
    parser.add_argument(
        "--installer",
        choices=listings.INSTALLERS,
        help="whose command to give (default: the file's, or the active environment's)",
    )
    command.add_machine_options(parser)
    command.add_interpreter_options(parser)
    command.add_publisher_index_option(parser)
    command.add_offline_option(parser)
    command.add_json_option(parser)


def _run(args: argparse.Namespace) -> int:
    if not args.requirements and not args.requirement:
        raise InputError("name the requirements, like torch torchvision, or a file with -r")
    context = command.context_of(args)
    listing = _listing(args, context)
    command.require_gpu(context)

    checker = Checker(context, listing, args.offline)
    request = listing.wanted(*(listing.groups or ()))
    solved = CondaCheck(checker).environments
    # The conda specs beside a pip section are often no more than a Python.
    environments = suggest_conda.about_gpus(solved, context) or ([] if request else solved[:1])
    if environments:
        fix_words = "".join(args.requirement[:1]), command.own_options(args)
        return suggest_conda.suggest(environments, context, listing, fix_words, args.json)
    if not request:
        raise InputError("there is no requirement to go by; for a lock, give its project file")

    advice = Advice(checker.planner, request)
    if advice.best and _has_unfit_application(advice.best, request, checker):
        advice = Advice(checker.planner, request)
    _refuse_absent(advice.best, request, args.offline)
    invocation = listings.invocation_of(listing, args)
    if args.json:
        _print_json(advice, invocation)
    else:
        _print_text(advice, context, listing, invocation)
        for note in _notes(advice.best, checker) if advice.best else ():
            output.print_line(note)
    return command.FINE if advice.best and not advice.best.failures else command.FINDING


def _listing(args: argparse.Namespace, context: Context) -> Listing:
    blank = listings.blank_listing(args, context)
    listing, *others = listings.listings_of(args.requirement, blank) or [blank]
    if others:
        raise InputError("these files are not installed together; give one at a time")
    listing.installer = args.installer or listing.installer

    if listings.is_for_conda(args.requirements, args.installer, context):
        listings.with_conda_specs(args.requirements, listing)
    else:
        _add_requirements(args.requirements, listing)
    for entry in listing.entries:
        if isinstance(entry.what, Unjudged):
            context.say(f"warning: {entry.origin}: {entry.asked} is left out: {entry.what.reason}")
    for note in [*listing.notes, *listing.cutoffs.notes_on_advice()]:
        context.say(note)
    return listing


def _add_requirements(typed: Sequence[str], listing: Listing) -> None:
    for text in typed:
        count = len(listing.entries)
        listing.add_requirement("", text)
        for entry in listing.entries[count:]:
            if not isinstance(entry.what, Wanted):
                raise InputError(f"{entry.asked!r} is not a requirement; write it like 'torch<2.9'")


def _has_unfit_application(fit: WorkingSet, request: Sequence[Wanted], checker: Checker) -> bool:
    """Read the requested wheels that have no rule. The plan then knows their kernels too."""
    fails = False
    for name, wheel in checker.planner.wheels_of(fit, request).items():
        is_unknown = name in fit.applications and not checker.context.rules.of(PYPI, name)
        if is_unknown and wheel and wheel.platform != ANY_PLATFORM:
            with contextlib.suppress(GpuArchError):
                fails |= checker.check_artifact(name, wheel).verdict.fails
    return fails


def _refuse_absent(best: WorkingSet | None, request: Sequence[Wanted], offline: bool) -> None:
    """A mistyped name must not come back as a set that works."""
    names = {one.name for one in request}
    if best and not best.packages and names.issubset(best.unlisted):
        remedy = "leave out --offline" if offline else "check the name"
        raise InputError(f"nothing is known of {', '.join(sorted(names))}; {remedy}")


def _notes(fit: WorkingSet, checker: Checker) -> list[str]:
    packages = [(package.name, package.version, package.cuda) for package in fit.packages]
    return [*rebuild_notes(fit), *build_notes(fit.unfollowed, packages, checker)]


def _alternatives(advice: Advice) -> list[WorkingSet]:
    fits = [advice.ordinary, *advice.elsewhere]
    return [fit for fit in fits if fit and fit is not advice.best]


def _command(fit: WorkingSet, invocation: Invocation) -> str:
    """It always installs. Where a file's own pins are in the way, it stands in for the file."""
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
        "moved": sorted(fit.moved),
        "unfollowed": list(fit.unfollowed),
        "flaws": list(map(str, fit.flaws)),
    }


def _print_json(advice: Advice, invocation: Invocation) -> None:
    best = advice.best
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


def _print_text(advice: Advice, context: Context, listing: Listing, invocation: Invocation) -> None:
    best = advice.best
    if not best:
        interpreter = listing.interpreter
        where = "{} with Python {}.{}".format(interpreter.platform, *interpreter.python)
        output.print_line(advice.doubt or f"No known build fits {context.machine} on {where}.")
        for line in [*map(str, advice.incurable), *ways_out(advice, invocation)]:
            output.print_line(line)
        return

    _print_set(f"For {context.machine}", best, invocation)
    if best.moved:
        output.print_line(f"Changed, since nothing fits as asked: {some_of(sorted(best.moved))}")
    asked = {normalize(requirement.name) for requirement in best.request}
    if best.unfollowed and not asked <= {package.name for package in best.packages}:
        output.print_line(f"Not followed, so they may bring more: {some_of(best.unfollowed)}")
    for other in _alternatives(advice):
        heading = "From your own index" if not other.index_url else "From another index"
        is_newer = other.index_url and not best.moved
        _print_set("Newer, from another index" if is_newer else heading, other, invocation)


def _print_set(heading: str, fit: WorkingSet, invocation: Invocation) -> None:
    packages = ", ".join(map(str, fit.packages)) or "it brings no CUDA package that has a rule"
    output.print_line(f"{heading}: {packages}{caveats(fit)}")
    output.print_line("  ", output.styled(_command(fit, invocation), "bold"))


COMMAND = command.Command("give a set that works, and its command", _configure, _run)
