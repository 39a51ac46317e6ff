"""Implements `gpu-arch enable` and `disable`, which hook one Python or conda for all its users."""

from __future__ import annotations

import argparse
import os
import site
import stat
import sys
from pathlib import Path
from typing import NoReturn

from gpu_arch.base.pythons import default_python, locate
from gpu_arch.base.terminal import say, show
from gpu_arch.cli.command import FINE, Command
from gpu_arch.doctor.protection import Entry, Kind
from gpu_arch.doctor.python import Python, probe, probe_hook
from gpu_arch.errors import InputError
from pip_gpu_arch.setting_up import hook_files, shared_conda, steps
from pip_gpu_arch.setting_up.inherit import OLDEST_PYTHON


def _configure(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--python", metavar="PATH", help="another environment, or its interpreter")
    where.add_argument("--conda", metavar="BASE", help="the conda there")
    where.add_argument("--user", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--shell", dest="user", help=argparse.SUPPRESS)


def _enable(args: argparse.Namespace) -> int:
    if args.user:
        raise InputError("`enable --user` is gone; run `gpu-arch setup`")
    if args.conda is not None:
        # The path that was typed may lead through a symbolic link in the owner's home.
        folder = shared_conda.enable(os.path.realpath(os.path.expanduser(args.conda)))
        show(
            f"Copied gpu-arch to {folder}. "
            "That conda now leaves out builds that do not fit the GPUs, for all its users."
        )
        return FINE

    python = _python(args.python)
    folder = _site_packages(python)
    steps.write_all(hook_files.enable_steps(folder, python.version), for_all_users=True)
    steps.take_back(hook_files.copied_hook_entries(folder))
    show(
        f"pip in {python.prefix}, and in each venv that is made from it, "
        "now leaves out wheels that do not fit the GPUs."
    )

    tool = hook_files.this_tool()
    if _is_open_to_all(python.site):
        closed = [path for path in (tool.python, *tool.folders) if not _is_open_to_all(path)]
        if closed:
            say(
                f"warning: other users cannot read {closed[0]}, so nothing is filtered for them; "
                "install gpu-arch where they can, and run this again"
            )
    return FINE


def _disable(args: argparse.Namespace) -> int:
    if args.user:
        raise InputError("`disable --user` is gone; `gpu-arch setup` removes the profile's block")
    if args.conda is not None:
        shared_conda.disable(os.path.expanduser(args.conda))
        show(f"The conda in {args.conda} has no link to gpu-arch.")
        return FINE

    python = _python(args.python)
    folder = _site_packages(python)
    entries = hook_files.copied_hook_entries(folder)
    entries.append(Entry(Kind.FILE, hook_files.enabled_hook(folder)))
    if hook_files.is_enabled(folder):
        entries += hook_files.link_entries(folder)
    steps.take_back(entries)
    hooked = probe_hook(python.executable)
    if hooked and hooked.is_filtered:
        show(f"{python.prefix} has no hook of its own. Another still filters it, as from `setup`.")
    else:
        show(f"pip in {python.prefix} is not filtered.")
    return FINE


def _python(given: str | None) -> Python:
    path = locate(given) if given else default_python()
    python = probe(path)
    if not python or not python.is_present:
        raise InputError(f"{path} is not a Python that starts; check --python")
    if python.version < OLDEST_PYTHON:
        raise InputError(f"{path} is older than Python 3.8; use `gpu-arch constraints` for it")
    return python


def _site_packages(python: Python) -> str:
    """Return where the link goes: beside gpu-arch, if that was installed here with `--user`."""
    is_in_user_site = __file__.startswith(site.getusersitepackages() + os.sep)
    if python.prefix == sys.prefix and python.user_site and is_in_user_site:
        return python.user_site
    return python.site


def _is_open_to_all(path: str) -> bool:
    """Return whether every user may enter each folder on the way to a path."""
    real = Path(path).resolve()
    return os.name == "nt" or all(
        place.exists() and place.stat().st_mode & stat.S_IXOTH for place in (real, *real.parents)
    )


def _shell_hook(args: argparse.Namespace) -> NoReturn:
    raise InputError(
        "`shell-hook` is gone; run `gpu-arch enable --python PATH` for an image or a cluster, "
        "or `gpu-arch setup` for yourself"
    )


ENABLE = Command("protect one Python or conda, for all its users", _configure, _enable)
DISABLE = Command("undo `enable`", _configure, _disable)
SHELL_HOOK = Command("replaced by `enable --python`", None, _shell_hook)
