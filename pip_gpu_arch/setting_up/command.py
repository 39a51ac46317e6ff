"""Implements `gpu-arch setup` and `gpu-arch setup --undo`."""

from __future__ import annotations

import argparse
import os
import sys

from gpu_arch.base.data import data_folder
from gpu_arch.base.files import bytecode_files, is_root_in_foreign
from gpu_arch.base.pythons import default_python, mamba_programs, shell_python
from gpu_arch.base.settings import INDEX_KEYS, Value, check_flags, read_host_settings
from gpu_arch.base.terminal import show
from gpu_arch.cli.command import FINDING, FINE, Command
from gpu_arch.context import Context
from gpu_arch.doctor import protection
from gpu_arch.doctor.protection import Entry, Kind, Record, read_record
from gpu_arch.errors import InputError
from pip_gpu_arch.setting_up import hook_files, proposal, steps
from pip_gpu_arch.setting_up.inherit import LINK_FILE, site_folders


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--yes", action="store_true", help="do not ask")
    parser.add_argument("--no-conda", action="store_true", help="leave conda and mamba alone")
    parser.add_argument("--no-uv", action="store_true", help="leave uv as it is")
    parser.add_argument(
        "--torch-index",
        metavar="auto|off|URL",
        help="whether to take torch from PyTorch's own indexes, or a mirror. "
        "By default it is auto, if your index is PyPI",
    )
    parser.add_argument(
        "--prebuilt-index",
        metavar="auto|off|URL",
        help="the same, for prebuilt wheels of extensions like flash-attn, from Astral's index",
    )
    parser.add_argument("--undo", action="store_true", help="take back all that it has done")


def _run(args: argparse.Namespace) -> int:
    if args.undo:
        if args.no_conda or args.no_uv or _index_flags(args):
            raise InputError("--undo takes everything back; leave out the other options")
        return _undo()

    if is_root_in_foreign(data_folder()) or is_root_in_foreign(os.path.expanduser("~")):
        raise InputError(
            "this is root, in another user's home; run `gpu-arch setup` as that user, "
            "or `gpu-arch enable --python PATH` for all users of a Python"
        )
    earlier = read_record()
    context = Context.create(read_host_settings().settings)
    proposed = _propose(args, earlier, context)
    if proposed.changes:
        show("This will write:", *(f"  {change}" for change in proposed.changes))
    show(*proposed.notes)
    if proposed.changes and not args.yes and not _agrees():
        return FINDING
    record = steps.carry_out(proposed.steps, earlier)
    for clean_up in proposed.clean_ups:
        clean_up()
    done = "Done." if proposed.changes else "There was nothing to change."
    show(f"{done} `gpu-arch setup --undo` takes it all back.")
    show("", *_what_is_protected(context))

    # Every linked Python runs our bytecode, whose folders Python made by the user's umask.
    ours = [entry.path for entry in record.entries if entry.kind in (Kind.FILE, Kind.HOLDER)]
    caches = set(map(os.path.dirname, bytecode_files()))
    steps.close_to_others([*ours, hook_files.inheritance_log(), *caches])
    return FINE


def _index_flags(args: argparse.Namespace) -> dict[str, str]:
    return {key: getattr(args, key) for key in INDEX_KEYS if getattr(args, key) is not None}


def _propose(
    args: argparse.Namespace, earlier: Record | None, context: Context
) -> proposal.SetupPlan:
    given = _index_flags(args)
    for key, value in given.items():
        flag = f"--{key.replace('_', '-')}"
        if not value or " " in value or not value.isprintable():
            raise InputError(f"{flag}: write auto, off, or a mirror's URL with no spaces")
        check_flags({key: Value(value, flag)})
    proposed = proposal.SetupPlan()
    proposal.add_pip(proposed)
    if not args.no_conda:
        proposal.add_conda(proposed)
        proposal.add_mamba(proposed, context)
    if not args.no_uv:
        proposal.add_uv(proposed)
    proposal.add_indexes(proposed, given)
    if earlier and not given:
        proposal.hide_stored_password(proposed, earlier)
    return proposed


def _agrees() -> bool:
    try:
        if input("Go on? [y/N] ").strip().lower() in ("y", "yes"):
            return True
        show("Nothing was changed.")
    except EOFError:
        show("", "Nobody answered, so nothing was changed. --yes skips the question.")
    return False


def _what_is_protected(context: Context) -> list[str]:
    """Describe each installer's state. pip's is that of the user's Python, not of ours."""
    python = default_python()
    if python == sys.executable:
        python = shell_python() or getattr(sys, "_base_executable", python)
    findings = [protection.check_pip(python), protection.check_conda(), protection.check_uv()]
    if mamba_programs():
        findings.append(protection.check_mamba(context))
    return [finding.summary for finding in findings]


def _undo() -> int:
    record = read_record()
    # Venvs have inherited the link since, and some may have been moved or copied.
    folders = hook_files.inheriting_folders()
    for venv in proposal.existing_venvs().venvs:
        folders += site_folders(venv)
    entries = [Entry(Kind.FILE, hook_files.inheritance_log(), "pip")]
    for entry in record.entries if record else ():
        if os.path.basename(entry.path) == LINK_FILE:
            folders.append(os.path.dirname(entry.path))
        elif not _is_part_of_link(entry):
            entries.append(entry)

    # The hook goes first, which turns off even the links that cannot be removed.
    links = []
    for folder in dict.fromkeys(folders):
        if os.access(folder, os.W_OK) and not hook_files.is_enabled(folder):
            links += hook_files.link_entries(folder)
    removed = steps.take_back([*links, Entry(Kind.FILE, hook_files.users_hook(), "pip")])
    removed += steps.take_back(entries, with_record=True)
    if not removed:
        show("Nothing was set up.")
        return FINE

    links_removed = 0
    for entry in removed:
        if _is_part_of_link(entry):
            links_removed += entry.path.endswith(".pth")
        elif entry.kind is Kind.FILE:
            show(f"Removed {entry.path}")
        else:
            show(f"Removed a line from {entry.path}")
    show(f"Removed the link from {links_removed} site-packages folders.")
    if any(entry.purpose == "uv" for entry in removed):
        show("A shell that is open now may still look for our `uv`. Open a new one.")
    return FINE


def _is_part_of_link(entry: Entry) -> bool:
    folder, name = os.path.split(entry.path)
    stem = os.path.splitext(LINK_FILE)[0]
    return stem in (os.path.splitext(name)[0], os.path.basename(folder))


COMMAND = Command("protect your pip, conda and uv, once for all environments", _configure, _run)
