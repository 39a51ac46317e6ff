"""What `gpu-arch setup` would write for this user, and the words for it. This writes nothing."""

from __future__ import annotations

import os
import shutil
import site
import sys
from dataclasses import dataclass, field

from gpu_arch.doctor import condas
from gpu_arch.doctor.python import inspect
from gpu_arch.errors import InputError
from gpu_arch.locations import redact
from gpu_arch.pythons import is_tool, shell_python
from gpu_arch.settings import configuration_files
from pip_gpu_arch.setting_up import conda_link, hook_files, profiles, uv_functions, venvs
from pip_gpu_arch.setting_up.inherit import OLDEST_PYTHON, site_folders
from pip_gpu_arch.setting_up.steps import Step

#: Pythons that are not installed yet get the link too, since any conda environment may bring one.
_NEWEST_MINOR = max(15, sys.version_info.minor + 1)
_FIRST_FREE_THREADED_MINOR = 13
_LONGEST_WAIT = 30


@dataclass
class Proposal:
    steps: list[Step] = field(default_factory=list)
    #: A line for each thing that is still to be done.
    changes: list[str] = field(default_factory=list)
    #: What is left out, and why.
    notes: list[str] = field(default_factory=list)

    def add(self, change: str, *steps: Step) -> None:
        """A line in the user's file is of no use without the file that it names, so all or none."""
        due = [step for step in steps if not step.is_done]
        barred = [step.path for step in due if not step.is_possible]
        if barred:
            self.notes.append(f"Left out, since you cannot write {barred[0]}: {change}")
            return
        self.steps += steps
        if due:
            self.changes.append(change)


def add_pip(proposal: Proposal) -> None:
    path = hook_files.central_hook_path()
    central = Step("pip", path, hook_files.central_hook_text())
    if not central.is_done and not central.is_possible:
        raise InputError(f"cannot write {path}; check the folder")
    proposal.add(f"pip: the hook, {path}", central)

    links = [_link_in(folder) for folder in _user_sites()]
    barred = [link for link in links if not link.is_done and not link.is_possible]
    for link in barred:
        proposal.add("pip: a link to the hook", link)
    proposal.add(
        f"pip: a link to it in your site-packages for each Python from 3.8 to 3.{_NEWEST_MINOR}, "
        f"under {site.getuserbase()}. New venvs inherit it",
        *(link for link in links if link not in barred),
    )

    found = existing_venvs()
    for venv in filter(venvs.can_be_hooked, found.venvs):
        proposal.add(f"pip: a link in the venv {venv}", *map(_link_in, site_folders(venv)))
    if not found.is_complete:
        proposal.notes.append(
            f"The search for venvs stopped after {venvs.SECONDS:g} seconds. "
            "For one that it missed, activate it and run `gpu-arch setup` again."
        )


def _link_in(site_packages: str) -> Step:
    return Step("pip", hook_files.link_path(site_packages), hook_files.link_line())


def _user_sites() -> list[str]:
    """Where CPython looks, and where the shell's Python does, which may be PyPy or the Store's."""
    base = site.getuserbase()
    folders = []
    for minor in range(OLDEST_PYTHON[1], _NEWEST_MINOR + 1):
        for flavour in ("", "t") if minor >= _FIRST_FREE_THREADED_MINOR else ("",):
            if os.name == "nt":
                folders.append(os.path.join(base, f"Python3{minor}{flavour}", "site-packages"))
            else:
                folders.append(f"{base}/lib/python3.{minor}{flavour}/site-packages")
    shell = shell_python()
    python = inspect(shell, _LONGEST_WAIT)[0] if shell else None
    if python and python.user_site and python.version >= OLDEST_PYTHON:
        folders.append(python.user_site)
    return list(dict.fromkeys(map(os.path.abspath, folders)))


def existing_venvs() -> venvs.Search:
    """The active one and those in the home folder, but for gpu-arch's own."""
    found = venvs.search(os.path.expanduser("~"))
    by_real_path = {}
    for venv in filter(None, [os.environ.get("VIRTUAL_ENV"), *found.venvs]):
        by_real_path[os.path.realpath(venv)] = os.path.abspath(venv)
    if is_tool():
        by_real_path.pop(os.path.realpath(sys.prefix), None)
    return found._replace(venvs=list(by_real_path.values()))


def add_conda(proposal: Proposal) -> None:
    """Where it cannot be done, the line that `setup` ends with says why."""
    base = condas.users_base()
    if not base:
        return
    try:
        step = Step("conda", conda_link.path_in(base), conda_link.line())
    except InputError:
        return
    if step.is_done or step.is_possible:
        proposal.add(f"conda: a link to the plugin, {step.path}", step)


def add_uv(proposal: Proposal) -> None:
    if not shutil.which("uv"):
        return
    readers = profiles.profiles_in_use()
    for shell, profile in readers:
        functions = uv_functions.functions_path(shell)
        proposal.add(
            f"uv: `uv` and `uvx` for your shell in {functions}, and a line in {profile}",
            Step("uv", functions, uv_functions.functions_text(shell)),
            Step("uv", profile, uv_functions.profile_line(shell), is_line=True),
        )
    if not readers:
        shells = ", ".join(profiles.SHELLS)
        proposal.notes.append(f"uv is left out: it needs a shell that loads a profile ({shells}).")


def add_torch_index(proposal: Proposal, value: str) -> None:
    path = os.path.abspath(configuration_files()[-1])
    step = Step("settings", path, f"torch_index = {value}", is_line=True)
    if not step.is_done and not step.is_possible:
        raise InputError(f"cannot write {path}; set GPU_ARCH_TORCH_INDEX instead")
    proposal.add(f"settings: `torch_index = {redact(value)}` in {path}", step)
