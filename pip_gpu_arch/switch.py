"""`gpu-arch enable`, `disable` and `shell-hook`."""

from __future__ import annotations

import argparse
import json
import os
import site
import subprocess
import sys
import sysconfig
from typing import NamedTuple

from gpu_arch.cli.command import FINE, Command
from gpu_arch.doctor.hooked import ask_python
from gpu_arch.doctor.setup_record import data_folder
from gpu_arch.errors import InputError
from gpu_arch.files import save
from gpu_arch.pythons import default_python, is_in, is_tool, locate
from gpu_arch.terminal import printable
from pip_gpu_arch.setting_up import conda_link, hook_files, profiles

_DESCRIBE = (
    "import json, sys, sysconfig; "
    "print(json.dumps([sys.prefix, sysconfig.get_path('purelib'), sys.version_info >= (3, 8)]))"
)
_LONGEST_WAIT = 30


class _Environment(NamedTuple):
    prefix: str
    site_packages: str
    is_ours: bool


def _configure(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--python", metavar="PATH", help="another environment, or its interpreter")
    where.add_argument("--user", action="store_true", help="all your environments, future ones too")
    where.add_argument("--conda", metavar="BASE", help="the conda there, for all its users")
    parser.add_argument("--shell", help=f"with --user: one of {', '.join(profiles.SHELLS)}")


def _enable(args: argparse.Namespace) -> int:
    if args.user:
        return _enable_for_user(profiles.shell_named(args.shell))
    if args.conda is not None:
        path = conda_link.path_in(os.path.expanduser(args.conda))
        save(path, conda_link.line())
        _tell(f"Wrote {path}. That conda now leaves out builds that do not fit the GPUs.")
        return FINE
    environment = _environment(args.python)
    hook_files.write_environment_hook(environment.site_packages, environment.is_ours)
    _tell(f"pip in {environment.prefix} now leaves out wheels that do not fit the GPUs.")
    return FINE


def _disable(args: argparse.Namespace) -> int:
    if args.user:
        return _disable_for_user()
    if args.conda is not None:
        hook_files.remove([conda_link.path_in(os.path.expanduser(args.conda))])
        _tell(f"The conda in {args.conda} has no link to gpu-arch.")
        return FINE
    environment = _environment(args.python)
    hook_files.remove_environment_hook(environment.site_packages)
    hooked = ask_python(locate(args.python) if args.python else default_python())
    if hooked and hooked.is_filtered:
        other = "setup" if hooked.kind == "central" else "enable --user"
        _tell(f"{environment.prefix} has no hook of its own. `{other}` still filters it.")
    else:
        _tell(f"pip in {environment.prefix} is not filtered.")
    return FINE


def _environment(given: str | None) -> _Environment:
    python = locate(given) if given else default_python()
    if python == sys.executable or (is_tool() and is_in(python, sys.prefix)):
        # Beside gpu-arch itself: in the user's site-packages if it was installed with --user.
        user = site.getusersitepackages()
        is_users = site.ENABLE_USER_SITE and __file__.startswith(user + os.sep)
        return _Environment(sys.prefix, user if is_users else sysconfig.get_path("purelib"), True)
    try:
        output = subprocess.check_output(
            [python, "-E", "-c", _DESCRIBE],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_LONGEST_WAIT,
            cwd=os.path.dirname(python),
        )
        prefix, site_packages, is_supported = json.loads(output.splitlines()[-1])
    except (OSError, ValueError, IndexError, TypeError, subprocess.SubprocessError):
        raise InputError(f"{python} is not a Python that starts; check --python") from None
    if not is_supported:
        raise InputError(f"{python} is older than Python 3.8; use `gpu-arch constraints` for it")
    return _Environment(prefix, site_packages, False)


def _user_folder() -> str:
    return os.path.join(data_folder(), "hook")


def _enable_for_user(shell: str) -> int:
    folder, profile = _user_folder(), profiles.profile_of(shell)
    hook_files.write_user_hook(folder)
    _tell(f"Wrote the hook to {folder}.")
    if profiles.add_block(profile, profiles.script_for(shell, folder)):
        _tell(f"Added a block to {profile}, which puts that folder on PYTHONPATH.")
    else:
        _tell(f"{profile} has its block already.")
    if os.name == "nt":
        _tell("cmd and stock Windows PowerShell load no profile. `gpu-arch setup` covers them.")
    _tell("From your next shell on, pip leaves out wheels that do not fit, in every environment.")
    _tell(
        "PYTHONPATH is then never empty, so a .env file or a Makefile that sets it only if it is "
        "unset will no longer set it. `gpu-arch setup` needs no variable."
    )
    return FINE


def _disable_for_user() -> int:
    for profile in profiles.all_profiles():
        if profiles.remove_block(profile):
            _tell(f"Removed the block from {profile}.")
        if profiles.mentions(profile, os.path.join("gpu-arch", "hook")):
            _tell(f"{profile} still names the hook's folder, in lines that you wrote or changed.")
    hook_files.remove_user_hook(_user_folder())
    _tell("pip is now filtered only by `setup`, and in environments that were enabled one by one.")
    return FINE


def _configure_shell_hook(parser: argparse.ArgumentParser) -> None:
    shells = ", ".join(profiles.SHELLS)
    parser.add_argument("shell", nargs="?", metavar="SHELL", help=f"one of {shells}")
    parser.add_argument("--folder", help="where to keep the hook (default: your data folder)")


def _shell_hook(args: argparse.Namespace) -> int:
    shell = profiles.shell_named(args.shell)
    folder = os.path.abspath(os.path.expanduser(args.folder)) if args.folder else _user_folder()
    hook_files.write_user_hook(folder)
    print(profiles.script_for(shell, folder))
    return FINE


def _tell(text: str) -> None:
    print(printable(text))


ENABLE = Command("make plain pip filter, here or in all your environments", _configure, _enable)
DISABLE = Command("undo `enable`", _configure, _disable)
SHELL_HOOK = Command(
    "print what `enable --user` has the shell run", _configure_shell_hook, _shell_hook
)
