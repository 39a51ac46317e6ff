"""`gpu-arch check`."""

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
from gpu_arch.cli import command, listings, output
from gpu_arch.cli.listings import build_notes
from gpu_arch.doctor.python import probe
from gpu_arch.errors import InputError
from gpu_arch.evidence.installed import installed_packages
from gpu_arch.linking.site import TORCH
from gpu_arch.model import Outcome
from gpu_arch.packages.artifact import Artifact
from gpu_arch.projects.check.beside import beside_environment
from gpu_arch.projects.check.checker import Checker
from gpu_arch.projects.check.listed import ListingCheck, current_lock
from gpu_arch.projects.check.result import Result, with_flaws
from gpu_arch.projects.check.summary import Part
from gpu_arch.projects.manifests.listing import UNREADABLE, Listing, Located, Wanted
from gpu_arch.report.commands import fix_command
from gpu_arch.report.words import details, some_of, why
from gpu_arch.scan.library import named_like_library

_ARCHIVES = (".whl", ".conda", ".tar.bz2", ".zip", ".tar.gz")
_LISTS = (".txt", ".in", ".toml", ".lock", ".yml", ".yaml")
_MARGIN = 9


def listing_of_arguments(arguments: Sequence[str], blank: Listing) -> Listing:
    """Each is a path, a URL or a requirement."""
    listing = replace(blank, entries=[])
    for text in arguments:
        if text.lower().endswith(_LISTS) and os.path.isfile(text):
            raise InputError(f"{text} is not a package; to check what it lists, write -r before it")
        if _is_location(text):
            listing.add("", text, "", Located(text))
            continue
        requirement = _parsed(text)
        name = normalize(requirement.name)
        if requirement.url:
            listing.add("", text, name, Located(requirement.url))
        else:
            listing.add("", text, name, Wanted(requirement, listing.indexes))
    return listing


def _is_location(text: str) -> bool:
    """A folder needs a slash, as it does for pip."""
    if os.path.isfile(text) or named_like_library(text) or text in (".", ".."):
        return True
    is_named_url = "@" in text.partition("/")[0] and not os.path.exists(text)
    if is_named_url:
        return False
    before_marker = text.partition(";")[0]
    return "/" in before_marker or os.sep in before_marker or text.lower().endswith(_ARCHIVES)


def _parsed(text: str) -> Requirement:
    try:
        return Requirement(text.strip())
    except UNREADABLE:
        raise InputError(
            f"{redact(text)!r} is neither a file nor a requirement; write it like torch==2.4.1"
        ) from None


def beside_active_environment(
    results: Sequence[Result], arguments: Sequence[str], checker: Checker
) -> tuple[list[Result], list[str]]:
    """The results, with the flaws that the wheels among `arguments` would have there; and notes.

    Nothing is added where the question is about another Python, platform or torch.
    """
    context, interpreter = checker.context, checker.interpreter
    wheels = list(filter(None, map(_wheel_at, arguments)))
    names = {wheel.name for wheel in wheels}.union(map(required_name, arguments))
    if not wheels or TORCH in names:
        return list(results), []
    python = probe(default_python(), context.settings.timeout)
    if not python or python.interpreter != interpreter:
        return list(results), []

    packages = installed_packages(python.folders, python.prefixes)
    by_name = {wheel.name: wheel for wheel in wheels if interpreter.rank(wheel) is not None}
    judged = []
    notes: list[str] = []
    for result in results:
        if result.artifact and result.name in by_name:
            wheel = replace(by_name[result.name], requires=result.artifact.requires)
            beside = beside_environment(wheel, packages, context)
            notes += beside.notes
            worst = with_flaws(result, {(result.ecosystem, result.name): beside.flaws})
            result = replace(worst, flaws=(*result.flaws, *beside.flaws))
        judged.append(result)
    return judged, notes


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
    command.add_machine_options(parser)
    command.add_interpreter_options(parser)
    command.add_publisher_index_option(parser)
    command.add_offline_option(parser)
    command.add_verbose_option(parser)
    command.add_json_option(parser)


def _run(args: argparse.Namespace) -> int:
    if not args.what and not args.requirement:
        raise InputError("name a requirement, a file or a URL to check, or a list with -r")
    context = command.context_of(args)
    blank = listings.blank_listing(args, context)
    files = listings.listings_of(args.requirement, blank)
    if len(args.requirement) == 1:
        files = [current_lock(args.requirement[0], files[0], blank) or files[0]]
    if not (has_gpu := command.has_gpu(context)):
        context.say("this machine has no NVIDIA GPU to judge for; name one with --gpu")

    parts = []
    notes = []
    arguments = []
    if listings.is_for_conda(args.what, args.installer, context):
        arguments.append(listings.with_conda_specs(args.what, replace(blank, entries=[])))
    elif args.what:
        arguments.append(listing_of_arguments(args.what, blank))
    for listing in [*arguments, *files]:
        is_file = not any(listing is typed for typed in arguments)
        # With no GPU to judge for, downloading what a file lists would be in vain.
        offline = args.offline or (is_file and not has_gpu)
        checker = Checker(context, listing, offline, follows=not args.no_deps)
        check = ListingCheck(checker, is_typed=not is_file)
        judged = check.results()
        if not is_file:
            judged, remarks = beside_active_environment(judged, args.what, checker)
            notes += remarks
        parts.append(Part(checker, judged, check.conda, is_file))
        if not parts[-1].fails:
            notes += [note for note in check.unchecked(judged) if note not in notes]
        notes += [note for note in listing.notes if note not in notes]
        if not listing.entries:
            notes.append("The file lists nothing that is installed on this platform.")
        if check.conflicting_groups and (is_file or listing.entries[1:]):
            notes.append("No installer could meet these together, so each was judged alone.")
    for part in parts:
        notes += [*part.conda.notes(), *part.notes(), *_build_notes(part)]

    results = [result for part in parts for result in part.results]
    if args.json:
        machine = output.machine_json(context.machine)
        output.print_json(machine=machine, results=list(map(_result_json, results)), notes=notes)
    else:
        output.print_line(f"For {context.machine}:")
        for part in parts:
            _print(part, args)
        is_unfit = any(part.fails or part.conda_in_need for part in parts if part.is_file)
        if is_unfit and len(args.requirement) == 1:
            fix = fix_command(args.requirement[0], command.own_options(args))
            notes.append(f"For the change to the file: {fix}")
        for note in notes:
            output.print_line(note)
    return command.FINDING if any(part.fails for part in parts) else command.FINE


def _build_notes(part: Part) -> list[str]:
    sdists: list[str] = []
    packages = []
    for result in part.results:
        for build in (result, *result.brings):
            packages.append((build.name, build.version, build.kernels.cuda))
            sdists += [] if result.verdict.fails else build.unfollowed
    return build_notes(sdists, packages, part.checker)


def _result_json(result: Result) -> dict[str, object]:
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
    output.print_line(output.outcome_text(outcome), " " * (_MARGIN - len(outcome.value)), text)


def _print(part: Part, args: argparse.Namespace) -> None:
    explain = details if args.verbose else why
    routine = defaultdict(list)
    for result in part.results:
        outcome = result.verdict.outcome
        if result.routine:
            routine[outcome, explain(result.verdict)].append(result.name)
            continue
        subject = f"{result.name} {result.version}" if result.version else result.asked
        where = f" ({result.origin})" if result.origin else ""
        _print_line(outcome, f"{subject}{where}: {explain(result.verdict)}")
        for flaw in result.flaws:
            if flaw.leaves_gpu_unused:
                build = flaw.culprit
                _print_remark(f"{build.name} {build.version} is a CPU build: no GPU is used")
            if flaw.cure:
                _print_remark(flaw.cure)
        if result.command:
            _print_remark(f"to find out: {result.command}")
    for (outcome, reason), names in routine.items():
        _print_line(outcome, f"{some_of(names)}: {reason}")
    for line in part.advice(listings.invocation_of(part.checker.listing, args)):
        _print_remark(line)


def _print_remark(text: str) -> None:
    output.print_line(" " * _MARGIN, text)


COMMAND = command.Command("say whether builds run on the GPUs", _configure, _run)
