"""Runs `gpu-arch fix`, which shows or makes the edit that lets a project file fit the GPUs."""

from __future__ import annotations

import argparse
import re

from gpu_arch.base.locations import redact
from gpu_arch.cli import command, listings, output
from gpu_arch.errors import GpuArchError
from gpu_arch.report.words import listed

_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_URL = re.compile(r"""\w+://[^\s"']+""")


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="a requirements file, pyproject.toml, environment.yml or pixi.toml",
    )
    parser.add_argument("--write", action="store_true", help="make the change, not only show it")
    command.add_resolve_options(parser)
    command.add_json_option(parser)
    parser.set_defaults(extra=None)


def _run(args: argparse.Namespace) -> int:
    from gpu_arch.projects.fix.proposal import propose, usual_file  # slow for `--help`

    path = args.file or usual_file()
    context = command.context_of(args)
    command.require_gpu(context)
    args.requirement = [path]
    blank = listings.blank_listing(args, context)
    proposal = propose(path, context, blank, args.offline, command.own_options(args))
    if args.write:
        proposal.write()

    doubt = f"could not tell what {path} needs: {proposal.doubt}" if proposal.doubt else ""
    # A line beside the change may hold an index's password.
    diff = [_URL.sub(lambda url: redact(url[0]), line) for line in proposal.diff()]
    if args.json:
        output.print_json(
            files=proposal.changed,
            diff="".join(f"{line}\n" for line in diff),
            written=args.write and bool(proposal.changed),
            notes=[*proposal.notes, *proposal.troubles, *filter(None, [doubt])],
            renew=proposal.renewal,
        )
    else:
        for line in diff:
            output.print_line(output.styled(line, _STYLES.get(line[:1], "")))
        for line in [*proposal.notes, *proposal.troubles]:
            output.print_line(line)
        if proposal.changed and args.write:
            output.print_line(f"Changed {listed(proposal.changed)}.")
        elif proposal.changed:
            output.print_line("Nothing was written. To make this change, add --write.")
        elif not proposal.troubles and not doubt:
            lock = ", but its lock does not fit" if proposal.renewal else ""
            output.print_line(f"{path} needs no change{lock}.")
        if proposal.renewal:
            output.print_line(f"Then renew the lock: {proposal.renewal}")

    if doubt:
        raise GpuArchError(doubt)
    is_unfit = proposal.troubles or (proposal.renewal and not proposal.changed)
    return command.FINDING if is_unfit or (proposal.changed and not args.write) else command.FINE


COMMAND = command.Command("edit a project file so that it installs a fit", _configure, _run)
