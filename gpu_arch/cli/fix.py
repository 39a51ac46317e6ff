"""Runs `gpu-arch fix`, which shows or makes the edit that lets a project file fit the GPUs."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import sys
from typing import TYPE_CHECKING

from gpu_arch.base.locations import redact
from gpu_arch.base.settings import settings_of
from gpu_arch.cli import command, listings, output
from gpu_arch.errors import GpuArchError, InputError

if TYPE_CHECKING:
    from gpu_arch.projects.fix.needed import Proposal

_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_URL = re.compile(r"""\w+://[^\s"']+""")


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="a requirements file, pyproject.toml, script, environment.yml or pixi.toml",
    )
    parser.add_argument("--write", action="store_true", help="make the change, not only show it")
    parser.add_argument("--sync", action="store_true", help="make the change, then run `uv sync`")
    parser.add_argument(
        "--uv-options", default="", metavar="WORDS", help="for uv, like --uv-options='--extra gpu'"
    )
    command.add_resolve_options(parser)
    command.add_json_option(parser)
    parser.set_defaults(extra=None)


def _run(args: argparse.Namespace) -> int:
    # These are slow for `--help`.
    from gpu_arch.projects.fix.proposal import propose
    from gpu_arch.projects.fix.uv_project import UvFix, uv_project_of
    from gpu_arch.projects.manifests.formats import usual_file

    path = args.file or usual_file()
    if not path:
        raise InputError("this folder is in no project, and has no requirements.txt; name the file")
    args.requirement = [path]
    args.write |= args.sync
    args.installer = "uv" if args.sync else None
    context = command.context_of(args)
    blank = listings.blank_listing(args, context)
    options = command.own_options(args)

    project = uv_project_of(path, blank)
    if not project:
        if args.sync:
            raise InputError(f"--sync runs uv, and {path} is no uv project or script; use --write")
        context = listings.context_of(args)
        command.require_gpu(context)
        proposal = propose(path, context, blank, args.offline, options)
        if args.write:
            proposal.write()
        return _report(proposal, path, args)

    # A lock is for the whole team, so the project's GPUs count beside this machine's.
    command.has_gpu(context)
    for file in dict.fromkeys([path, project.root]):
        context = context.with_gpus_of(settings_of(listings.table_of(file)))
    command.require_gpu(context)
    fix = UvFix(project, context, blank, args.offline, options, _words_of(args.uv_options))
    proposal = fix.propose(will_sync=args.sync)
    if args.write:
        proposal = fix.write(proposal)
    code = _report(proposal, path, args)
    if args.sync and code == command.FINE:
        sys.stdout.flush()
        fix.sync()
    return code


def _words_of(text: str) -> list[str]:
    try:
        return shlex.split(text, posix=os.name != "nt")
    except ValueError as error:
        raise InputError(f"--uv-options: {error}; check its quotes") from None


def _report(proposal: Proposal, path: str, args: argparse.Namespace) -> int:
    """Print what was changed or would be, and return the exit code."""
    from gpu_arch.report import fixes

    doubt = f"could not tell what {path} needs: {proposal.doubt}" if proposal.doubt else ""
    files = [*proposal.changed, *filter(None, [proposal.lock])]
    # A line beside the change may hold an index's password.
    diff = [_URL.sub(lambda url: redact(url[0]), line) for line in proposal.diff()]
    if args.json:
        output.print_json(
            files=files,
            diff="".join(f"{line}\n" for line in diff),
            written=args.write and bool(files),
            notes=[*proposal.notes, *proposal.troubles, *filter(None, [doubt])],
            renew=proposal.renewal,
        )
    else:
        for line in diff:
            output.print_line(output.styled(line, _STYLES.get(line[:1], "")))
        for line in [*proposal.notes, *proposal.troubles]:
            output.print_line(line)
        if files or not (proposal.troubles or doubt):
            output.print_line(fixes.outcome(path, files, args.write, bool(proposal.renewal)))
        if proposal.renewal:
            output.print_line(fixes.about_lock(proposal.lock, proposal.renewal))

    if doubt:
        raise GpuArchError(doubt)
    is_unfit = proposal.troubles or (proposal.renewal and not files)
    return command.FINDING if is_unfit or (files and not args.write) else command.FINE


COMMAND = command.Command("edit a project file so that it installs a fit", _configure, _run)
