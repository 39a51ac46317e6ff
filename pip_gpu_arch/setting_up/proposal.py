"""Plans what `gpu-arch setup` will write, and words it for the user. Nothing here writes."""

from __future__ import annotations

import os
import re
import site
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from gpu_arch.base.files import is_own
from gpu_arch.base.locations import redact
from gpu_arch.base.pythons import is_tool, shell_python
from gpu_arch.base.settings import configuration_files
from gpu_arch.doctor.python import Python, probe, users_conda_base
from gpu_arch.doctor.setup_record import MARK, Entry, Kind, Record, shim_folder
from gpu_arch.errors import InputError
from pip_gpu_arch.setting_up import hook_files, profiles, uv_path, venvs
from pip_gpu_arch.setting_up.inherit import OLDEST_PYTHON, site_folders
from pip_gpu_arch.setting_up.steps import Step, take_back
from pip_gpu_arch.uv.program import OLDEST_UV, find_uv

#: Pythons that are not installed yet get the link too, since any conda environment may bring one.
_NEWEST_MINOR = max(16, sys.version_info.minor + 1)
_FIRST_FREE_THREADED_MINOR = 13


@dataclass
class SetupPlan:
    steps: list[Step] = field(default_factory=list)
    #: Calls that remove the files of earlier releases, once the steps have replaced them.
    clean_ups: list[Callable[[], object]] = field(default_factory=list)
    #: A line for each thing that is still to be done.
    changes: list[str] = field(default_factory=list)
    #: What is left out, and why.
    notes: list[str] = field(default_factory=list)

    def add(self, change: str, *steps: Step) -> None:
        """Add all the steps or none, since a line is of no use without the file that it names."""
        obstacle = _obstacle(*steps)
        if obstacle:
            self.notes.append(f"Left out, since {obstacle}: {change}")
            return
        self.steps += steps
        if not all(step.is_done for step in steps):
            self.changes.append(change)

    def remove(self, change: str, entries: list[Entry]) -> None:
        files = [entry for entry in entries if entry.kind is Kind.FILE]
        if any(os.path.exists(file.path) for file in files):
            self.changes.append(change)
            self.clean_ups.append(partial(take_back, entries))


def _obstacle(*steps: Step) -> str:
    for step in steps:
        if not step.is_done and step.obstacle:
            return step.obstacle
    return ""


def add_pip(plan: SetupPlan) -> None:
    hook = hook_files.hook_step(hook_files.users_hook(), hook_files.inheritance_log())
    obstacle = _obstacle(hook)
    if obstacle:
        raise InputError(f"{obstacle}; check the folder")
    plan.add(f"pip: the hook, {hook.path}", hook)

    shell = shell_python()
    python = probe(shell) if shell else None
    links: list[Step] = []
    for folder, version in _user_sites(python).items():
        link = _link_in(folder, version)
        if _obstacle(*link):
            plan.add("pip: a link to the hook", *link)
        else:
            links += link
    plan.add(
        f"pip: a link to it in your site-packages for each Python from 3.8 to 3.{_NEWEST_MINOR}, "
        f"under {site.getuserbase()}. New venvs inherit it",
        *links,
    )

    found = existing_venvs()
    folders = [site.getusersitepackages(), *site.getsitepackages()]
    if python:
        folders.append(python.site)
    for venv in found.venvs:
        version = venvs.python_version(venv)
        if version >= OLDEST_PYTHON:
            folders += site_folders(venv)
            links = [step for folder in site_folders(venv) for step in _link_in(folder, version)]
            plan.add(f"pip: a link in the venv {venv}", *links)
    if not found.is_complete:
        plan.notes.append(
            f"The search for venvs stopped after {venvs.SECONDS:g} seconds. "
            "For one that it missed, activate it and run `gpu-arch setup` again."
        )
    _remove_retired_hooks(plan, folders)


def _link_in(site_packages: str, version: tuple[int, ...]) -> list[Step]:
    if hook_files.is_enabled(site_packages):
        return []
    line = hook_files.link_line(hook_files.users_hook())
    return hook_files.link_steps(site_packages, version, line)


def _user_sites(python: Python | None) -> dict[str, tuple[int, ...]]:
    """Return the user site-packages of each CPython, and of `python`, which may be PyPy."""
    base = os.path.abspath(site.getuserbase())
    versions: dict[str, tuple[int, ...]] = {}
    for minor in range(OLDEST_PYTHON[1], _NEWEST_MINOR + 1):
        for flavour in ("", "t") if minor >= _FIRST_FREE_THREADED_MINOR else ("",):
            folder = f"Python3{minor}" if os.name == "nt" else f"lib/python3.{minor}"
            versions[os.path.join(base, folder + flavour, "site-packages")] = (3, minor)
    if python and python.user_site and python.version >= OLDEST_PYTHON:
        versions[os.path.abspath(python.user_site)] = python.version
    return versions


def _remove_retired_hooks(plan: SetupPlan, site_packages: list[str]) -> None:
    for folder in filter(hook_files.has_retired_hook, dict.fromkeys(site_packages)):
        if is_own(folder) and os.access(folder, os.W_OK):
            change = f"pip: no more hook of an older gpu-arch in {folder}"
            plan.remove(change, hook_files.copied_hook_entries(folder))
        else:
            plan.notes.append(
                f"{folder} has the hook of an older gpu-arch. "
                "Ask its owner to run `gpu-arch enable --python` on it."
            )

    for profile in filter(profiles.has_block, profiles.all_profiles()):
        change = f"pip: no more block that sets PYTHONPATH in {profile}"
        obstacle = Step("pip", profile, "", is_line=True).obstacle
        if obstacle:
            plan.notes.append(f"Left out, since {obstacle}: {change}")
        else:
            plan.changes.append(change)
            plan.clean_ups.append(partial(profiles.remove_block, profile))
    plan.remove("pip: no more hook for PYTHONPATH", hook_files.pythonpath_hook_entries())


def existing_venvs() -> venvs.FoundVenvs:
    """Find the active venv and those in the home folder, except gpu-arch's own."""
    found = venvs.search(os.path.expanduser("~"))
    by_real_path = {}
    for venv in filter(None, [os.environ.get("VIRTUAL_ENV"), *found.venvs]):
        by_real_path[os.path.realpath(venv)] = os.path.abspath(venv)
    if is_tool():
        by_real_path.pop(os.path.realpath(sys.prefix), None)
    return found._replace(venvs=list(by_real_path.values()))


def add_conda(plan: SetupPlan) -> None:
    """Add conda's link if possible. Otherwise the last lines of `setup` give the reason."""
    base = users_conda_base()
    if not base:
        return
    try:
        link = hook_files.conda_steps(hook_files.conda_python(base))
    except InputError:
        return
    if not _obstacle(*link):
        plan.add(f"conda: a link to the plugin, {link[-1].path}", *link)


def add_uv(plan: SetupPlan) -> None:
    uv = find_uv()
    # The shims look only on PATH.
    if not uv or os.path.dirname(uv) not in map(os.path.abspath, os.get_exec_path()):
        plan.remove("uv: no more shims, since uv is gone", uv_path.shim_entries())
        return
    version = uv_path.version_of(uv)
    if version and version < OLDEST_UV:
        found, oldest = (".".join(map(str, numbers)) for numbers in (version, OLDEST_UV))
        plan.notes.append(
            f"{uv} is uv {found}, and gpu-arch needs {oldest} or later. "
            "Upgrade it, as with `uv self update`."
        )

    readers = profiles.profiles_in_use(MARK)
    if not readers:
        shells = ", ".join(profiles.SHELLS)
        plan.notes.append(f"uv is left out: it needs a shell that loads a profile ({shells}).")
    is_replaced = bool(readers)
    for profile, shell in readers.items():
        steps = uv_path.steps_for(shell, profile)
        if shell == "powershell":
            change = f"uv: aliases of `uv` and `uvx` in {steps[0].path}, and a line in {profile}"
        elif ":" in shim_folder():  # as in Git Bash, on Windows
            plan.notes.append(f"uv is left out of {profile}: {shim_folder()} has a colon.")
            is_replaced = False
            continue
        else:
            change = f"uv: a line in {profile}, to put our `uv` and `uvx` in {shim_folder()} first"
        plan.add(change, *steps)
        is_replaced = is_replaced and not _obstacle(*steps)
    # A profile that cannot be changed still names the functions.
    if is_replaced:
        plan.remove("uv: no more shell functions", uv_path.function_entries())


def add_torch_index(plan: SetupPlan, value: str) -> None:
    path = os.path.abspath(configuration_files()[-1])
    is_secret = redact(value) != value
    step = Step("settings", path, f"torch_index = {value}", 0o600 if is_secret else None, True)
    obstacle = _obstacle(step)
    if obstacle:
        raise InputError(f"{obstacle}; set GPU_ARCH_TORCH_INDEX instead")
    change = f"settings: `torch_index = {redact(value)}` in {path}"
    plan.add(f"{change}, which only you may read" if is_secret else change, step)


def hide_stored_password(plan: SetupPlan, earlier: Record) -> None:
    """Close a settings file to others, if an earlier `setup` left a password in it."""
    for path in [entry.path for entry in earlier.entries if entry.purpose == "settings"]:
        stored = re.search(rf"torch_index = (\S+){MARK}", profiles.read_exactly(path)[0])
        is_secret = stored and redact(stored[1]) != stored[1]
        if is_secret and os.name != "nt" and is_own(path) and os.stat(path).st_mode & 0o077:
            plan.changes.append(f"settings: only you may read {path}, which holds a password")
            plan.clean_ups.append(partial(os.chmod, path, 0o600))
