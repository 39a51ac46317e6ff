"""Runs `gpu-arch check`, which says whether requirements, files and URLs run on the GPUs."""

from __future__ import annotations

import argparse
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from gpu_arch.base.locations import is_url, local_path, redact, url_filename
from gpu_arch.base.names import normalize, required_name
from gpu_arch.base.pythons import default_python
from gpu_arch.base.terminal import say
from gpu_arch.base.workspace import PROJECT_FILE, workspace_root
from gpu_arch.cli import command, listings, output
from gpu_arch.doctor.python import probe
from gpu_arch.errors import InputError
from gpu_arch.evidence.installed import installed_packages
from gpu_arch.linking.site import TORCH
from gpu_arch.model import Outcome
from gpu_arch.packages.artifact import Artifact
from gpu_arch.projects.check.checker import Checker, CheckResult, with_flaws
from gpu_arch.projects.check.listed import ListingCheck, as_uv_takes_it
from gpu_arch.projects.check.wheel import beside_environment
from gpu_arch.projects.manifests.listing import UNREADABLE, Listing, Located, Wanted
from gpu_arch.report.commands import fix_command
from gpu_arch.report.words import details, some_of, why
from gpu_arch.scan.library import named_like_library

_ARCHIVES = (".whl", ".conda", ".tar.bz2", ".zip", ".tar.gz")
_LISTS = (".txt", ".in", ".toml", ".lock", ".yml", ".yaml")
_INDENT = " " * 9


def _listing_of_arguments(arguments: Sequence[str], blank: Listing) -> Listing:
    """List the arguments, each of which is a path, a URL or a requirement."""
    listing = replace(blank, entries=[])
    for text in arguments:
        if text.lower().endswith(_LISTS) and os.path.isfile(text):
            raise InputError(f"{text} is not a package; to check what it lists, write -r before it")
        if _is_location(text):
            listing.add("", text, "", Located(text))
            continue
        try:
            requirement = Requirement(text.strip())
        except UNREADABLE:
            raise InputError(
                f"{redact(text)!r} is neither a file nor a requirement; write it like torch==2.4.1"
            ) from None
        name = normalize(requirement.name)
        if os.path.isdir(text):
            say(f"note: {text} is taken as a package. For the folder, write ./{text}")
        requirement.marker = None  # it was typed to be judged, and the advice puts the marker back
        if requirement.url:
            listing.add("", text, name, Located(requirement.url))
        else:
            listing.add("", text, name, Wanted(requirement, listing.indexes))
    return listing


def _is_location(text: str) -> bool:
    """Tell whether an argument is a path or a URL. As for pip, a folder needs a slash."""
    if os.path.isfile(text) or named_like_library(text) or text in (".", ".."):
        return True
    is_named_url = "@" in text.partition("/")[0] and not os.path.exists(text)
    if is_named_url:
        return False
    before_marker = text.partition(";")[0]
    return "/" in before_marker or os.sep in before_marker or text.lower().endswith(_ARCHIVES)


def _judge_beside_installed(check: ListingCheck, arguments: Sequence[str]) -> list[str]:
    """Add the flaws that the named wheels would have in the active environment; return notes.

    Nothing is added if the question is about another Python, platform or torch.
    """
    context, interpreter = check.checker.context, check.checker.interpreter
    wheels = list(filter(None, map(_wheel_at, arguments)))
    names = {wheel.name for wheel in wheels}.union(map(required_name, arguments))
    if not wheels or TORCH in names:
        return []
    python = probe(default_python(os.curdir), context.settings.timeout)
    if not python or python.interpreter != interpreter:
        return []

    packages = installed_packages(python.folders, python.prefixes)
    by_name = {wheel.name: wheel for wheel in wheels if interpreter.rank(wheel) is not None}
    notes: list[str] = []
    for position, result in enumerate(check.results):
        if result.artifact and result.name in by_name:
            wheel = replace(by_name[result.name], requires=result.artifact.requires)
            beside = beside_environment(wheel, packages, context)
            notes += beside.notes
            worst = with_flaws(result, {(result.ecosystem, result.name): beside.flaws})
            check.results[position] = replace(worst, flaws=(*result.flaws, *beside.flaws))
    return notes


def _wheel_at(location: str) -> Artifact | None:
    if is_url(location):
        filename = url_filename(location)
    elif os.path.isfile(local_path(location)):
        filename = os.path.basename(local_path(location))
    else:
        return None
    return Artifact.named(filename, None, location) if filename.endswith(".whl") else None


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", nargs="*", metavar="WHAT", help="a requirement, a file or a URL")
    listings.add_file_options(parser)
    parser.add_argument(
        "--no-deps", action="store_true", help="judge each requirement alone, not what it brings"
    )
    parser.add_argument(
        "--installer",
        choices=listings.INSTALLERS,
        help="whose command to give; with conda, each WHAT is a conda spec",
    )
    command.add_resolve_options(parser)
    command.add_verbose_option(parser)
    command.add_json_option(parser)


def _this_project() -> str:
    """Find the working folder's project file. A workspace has one lock, so take its root."""
    from gpu_arch.projects.manifests.formats import usual_file  # loads every reader

    path = usual_file()
    if not path:
        raise InputError("name a requirement, a file or a URL to check, or a list with -r")
    root = workspace_root(path) if os.path.basename(path) == PROJECT_FILE else None
    return os.path.relpath(root or path)


def _run(args: argparse.Namespace) -> int:
    if not args.what and not args.requirement:
        args.requirement = [_this_project()]
    context = listings.context_of(args)
    blank = listings.blank_listing(args, context)
    files = listings.listings_of(args.requirement, blank)
    if len(args.requirement) == 1:
        files = as_uv_takes_it(args.requirement[0], files[0], blank)
    if not (has_gpu := command.has_gpu(context)):
        context.say("this machine has no NVIDIA GPU to judge for; name one with --gpu")

    checks = []
    notes = []
    typed = []
    if listings.is_for_conda(args.what, args.installer, context):
        typed.append(listings.with_conda_specs(args.what, replace(blank, entries=[])))
    elif args.what:
        typed.append(_listing_of_arguments(args.what, blank))
    for position, listing in enumerate([*typed, *files]):
        is_file = position >= len(typed)
        # With no GPU to judge for, downloading what a file lists would be wasted.
        offline = args.offline or (is_file and not has_gpu)
        checker = Checker(context, listing, offline, follows=not args.no_deps)
        check = ListingCheck(checker, is_file)
        checks.append(check)
        if not is_file:
            notes += _judge_beside_installed(check, args.what)
        if not check.fails:
            notes += [note for note in check.unchecked() if note not in notes]
        notes += [note for note in listing.notes if note not in notes]
        if not listing.entries:
            notes.append("The file lists nothing that is installed on this platform.")
        if check.conflicting_groups and (is_file or listing.entries[1:]):
            notes.append("No installer could meet these together, so each was judged alone.")
    for check in checks:
        notes += [*check.conda.notes(), *check.notes(), *_build_notes(check)]

    results = [result for check in checks for result in check.results]
    if args.json:
        machine = output.machine_json(context.machine)
        output.print_json(machine=machine, results=list(map(_result_json, results)), notes=notes)
    else:
        output.print_line(f"For {context.machine}:")
        for check in checks:
            _print(check, args)
        is_unfit = any(check.is_worth_fixing for check in checks if check.is_file)
        if is_unfit and len(args.requirement) == 1:
            fix = fix_command(args.requirement[0], command.own_options(args))
            notes.append(f"For the change to the file: {fix}")
        for note in notes:
            output.print_line(note)
    return command.FINDING if any(check.fails for check in checks) else command.FINE


def _build_notes(check: ListingCheck) -> list[str]:
    sdists: list[str] = []
    packages = []
    for result in check.results:
        for build in (result, *result.brings):
            packages.append((build.name, build.version, build.kernels.cuda))
            if not result.verdict.fails:
                sdists += build.unfollowed
    for fit in check.prebuilt_fits.values():
        sdists = [name for name in sdists if name in fit.unfollowed]
    return listings.build_notes(sdists, packages, check.checker)


def _result_json(result: CheckResult) -> dict[str, object]:
    verdict = result.verdict
    return {
        "asked": result.asked,
        "name": result.name,
        "version": result.version or None,
        "file": result.filename or None,
        "verdict": verdict.outcome.value,
        "evidence": verdict.evidence.value,
        "reason": verdict.reason,
        "targets": list(map(str, result.kernels.targets)),
        "cuda": result.kernels.cuda,
        "gpus": [
            {
                "capability": str(one.gpu.capability),
                "verdict": one.outcome.value,
                "reason": one.reason,
            }
            for one in verdict.gpus
        ],
        "origin": result.origin or None,
        "command": result.command or None,
        "brings": list(map(_result_json, result.brings)),
    }


def _print_line(outcome: Outcome, text: str) -> None:
    word = output.styled(outcome.value, output.STYLES.get(outcome.value, "dim"))
    output.print_line(word, _INDENT[len(outcome.value) :], text)


def _print(check: ListingCheck, args: argparse.Namespace) -> None:
    explain = details if args.verbose else why
    routine = defaultdict(list)
    for result in check.results:
        outcome = result.verdict.outcome
        if result.routine:
            routine[outcome, explain(result.verdict)].append(result.name)
            continue
        subject = result.release if result.version else result.asked
        where = f" ({result.origin})" if result.origin else ""
        _print_line(outcome, f"{subject}{where}: {explain(result.verdict)}")
        for flaw in result.flaws:
            if flaw.leaves_gpu_unused:
                build = flaw.culprit
                output.print_line(
                    _INDENT, f"{build.name} {build.version} is a CPU build: no GPU is used"
                )
            if flaw.cure:
                output.print_line(_INDENT, flaw.cure)
        if result.command:
            output.print_line(_INDENT, f"to find out: {result.command}")
    for (outcome, reason), names in routine.items():
        _print_line(outcome, f"{some_of(names)}: {reason}")
    typed = () if check.is_file else args.what
    for line in check.advice(listings.invocation_of(check.checker, args, typed)):
        output.print_line(_INDENT, line)


COMMAND = command.Command("say whether builds run on the GPUs", _configure, _run)
