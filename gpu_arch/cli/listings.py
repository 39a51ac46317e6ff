"""The files that `check`, `suggest` and `fix` are given, and the installer that each is for."""

from __future__ import annotations

import argparse
import os
from dataclasses import replace
from itertools import pairwise

from gpu_arch.cli import command
from gpu_arch.context import Context
from gpu_arch.errors import InputError
from gpu_arch.manifests import read_listings
from gpu_arch.manifests.listing import Listing
from gpu_arch.manifests.pip_file import PipReader
from gpu_arch.names import normalize
from gpu_arch.net.index import IndexOptions
from gpu_arch.plan.commands import Invocation

#: How each installer is told to install some wheels.
INSTALLERS = {
    "pip": ("pip", "install"),
    "uv": ("uv", "pip", "install"),
    "poetry": ("poetry", "add"),
    "pdm": ("pdm", "add"),
    "pixi": ("pixi", "add", "--pypi"),
    "conda": ("pip", "install"),
}


def add_file_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-r",
        "--requirement",
        action="append",
        default=[],
        metavar="FILE",
        help="a requirements, project, environment or lock file; may be repeated",
    )
    add_extra_option(parser)


def add_extra_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--extra",
        action="append",
        metavar="NAME",
        help="of the extras and dependency groups in FILE, take only this one; may be repeated",
    )


def blank_listing(args: argparse.Namespace, context: Context) -> Listing:
    """An empty listing, with the options and constraints that pip would start from."""
    groups = frozenset(map(normalize, args.extra)) if args.extra else None
    options = IndexOptions.configured()
    blank = Listing(
        command.interpreter_of(args, context.say), options, bool(args.python_version), groups
    )
    at_hand = "uv" if _is_in_uv_environment() else "pip"
    blank.installer = getattr(args, "installer", None) or at_hand
    for path in options.constraints:
        try:
            PipReader(blank).include("pip's configuration", path, "", constraining=True)
        except InputError as error:
            context.say(f"warning: a constraint is passed over: {error}")
    while blank.entries:
        entry = blank.entries.pop(0)
        context.say(f"warning: a constraint is passed over: {entry.origin}: {entry.asked}")
    return blank


def listings_of(paths: list[str], blank: Listing) -> list[Listing]:
    listings = read_listings(paths, blank)
    absent = (blank.groups or frozenset()).difference(*(one.groups_seen for one in listings))
    if absent:
        raise InputError(
            f"--extra: no file has an extra or a group {min(absent)!r}; check the name"
        )
    return listings


def invocation_of(listing: Listing, args: argparse.Namespace) -> Invocation:
    """How wheels are installed where this listing is, and from which requirements files."""
    installer = INSTALLERS.get(listing.installer, INSTALLERS["pip"])
    if listing.installer == "uv" and listing.dry_run[:2] == ["uv", "sync"]:
        installer = ("uv", "add")
    invocation = Invocation(installer, own_options=command.own_options(args))

    paths = [path for word, path in pairwise(listing.dry_run) if word == "-r"]
    if not paths or invocation.edits_project:
        return invocation
    kept = tuple(word for path in paths for word in ("-r", path))
    files = {}
    for entry in listing.entries:
        if entry.origin:
            # `fix` follows what a file includes.
            written_in = [path for path in paths if entry.origin.startswith(f"{path}, ")]
            files[entry.name] = (written_in or paths)[0]
    return replace(invocation, kept=kept, files=files)


def _is_in_uv_environment() -> bool:
    """Whether the active venv is one of uv's, which has no pip."""
    try:
        with open(os.path.join(os.environ["VIRTUAL_ENV"], "pyvenv.cfg"), "rb") as file:
            return any(line.startswith(b"uv =") for line in file)
    except (KeyError, OSError):
        return False
