"""Plans what `gpu-arch setup` will write, and words it for the user. Nothing here writes.

To do so, it searches for existing venvs, and composes the scripts that put our `uv` first.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import site
import sys
import sysconfig
import threading
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from gpu_arch.base.data import data_folder
from gpu_arch.base.files import is_own, read_text
from gpu_arch.base.locations import redact
from gpu_arch.base.processes import output_of
from gpu_arch.base.pythons import is_tool, mamba_programs, shell_python
from gpu_arch.base.settings import AUTO, INDEX_KEYS, configuration_files, parse_file, written_value
from gpu_arch.context import Context
from gpu_arch.doctor import mamba
from gpu_arch.doctor.protection import MARK, Entry, Kind, Record, shim_folder
from gpu_arch.doctor.python import Python, probe, users_conda_base
from gpu_arch.errors import InputError
from gpu_arch.net.deadline import finishes_within, in_background
from gpu_arch.resolve.publisher_index import is_configured_for_pypi
from pip_gpu_arch.setting_up import hook_files, profiles
from pip_gpu_arch.setting_up.inherit import OLDEST_PYTHON, PEP_829, link_line, site_folders
from pip_gpu_arch.setting_up.profiles import fish_quoted, powershell_quoted
from pip_gpu_arch.setting_up.steps import Step, take_back
from pip_gpu_arch.uv.program import OLDEST_UV, find_uv
from pip_gpu_arch.uv.shim import shim_text

_SEARCH_SECONDS = 5.0
_VENV_CONFIG = "pyvenv.cfg"
#: Large folders with no venv that a user installs into. `archive-v0` holds the venvs of `uvx`.
_PASSED_OVER = {".git", "__pycache__", "archive-v0", "node_modules", "site-packages", "Trash"}
_SHIMS = ("uv", "uvx")
_SHELL_HEADING = "# Written by `gpu-arch setup`: {format}. `gpu-arch setup --undo` removes it.\n"
#: It moves our folder to the front, since a nested shell may have put uv's folder before it.
_POSIX_PATH_SCRIPT = """\
_gpu_arch_bin={folder}
_gpu_arch_rest=":$PATH:"
while [ "${{_gpu_arch_rest#*":$_gpu_arch_bin:"}}" != "$_gpu_arch_rest" ]; do
  _gpu_arch_rest=${{_gpu_arch_rest%%":$_gpu_arch_bin:"*}}:${{_gpu_arch_rest#*":$_gpu_arch_bin:"}}
done
export PATH="$_gpu_arch_bin${{_gpu_arch_rest%:}}"
unset _gpu_arch_bin _gpu_arch_rest
"""
_FISH_PATH_SCRIPT = """\
while set --local place (contains --index -- {folder} $PATH)
    set --erase PATH[$place]
end
set --global --export PATH {folder} $PATH
"""
#: PowerShell gets an alias of a program, since a function would swallow `--`.
_POWERSHELL_ALIAS = """\
if ((Test-Path -LiteralPath ({program})) -and -not (Test-Path Alias:{name}) -and
    -not (Test-Path Function:{name})) {{ Set-Alias {name} ({program}) }}
"""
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
        version = _python_version_of(venv)
        if version >= OLDEST_PYTHON:
            folders += site_folders(venv)
            links = [step for folder in site_folders(venv) for step in _link_in(folder, version)]
            plan.add(f"pip: a link in the venv {venv}", *links)
    if not found.is_complete:
        plan.notes.append(
            f"The search for venvs stopped after {_SEARCH_SECONDS:g} seconds. "
            "For one that it missed, activate it and run `gpu-arch setup` again."
        )
    _remove_retired_hooks(plan, folders)


def _link_in(site_packages: str, version: tuple[int, ...]) -> list[Step]:
    if hook_files.is_enabled(site_packages):
        return []
    line = link_line(hook_files.users_hook())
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

    for profile in profiles.profiles_with_block():
        change = f"pip: no more block that sets PYTHONPATH in {profile}"
        obstacle = Step("pip", profile, "", is_line=True).obstacle
        if obstacle:
            plan.notes.append(f"Left out, since {obstacle}: {change}")
        else:
            plan.changes.append(change)
            plan.clean_ups.append(partial(profiles.remove_block, profile))
    plan.remove("pip: no more hook for PYTHONPATH", hook_files.pythonpath_hook_entries())


def existing_venvs() -> FoundVenvs:
    """Find the active venv and those in the home folder, except gpu-arch's own."""
    found = search_for_venvs(os.path.expanduser("~"))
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


def add_mamba(plan: SetupPlan, context: Context) -> None:
    """Add the pins. A machine with no GPU leaves those that another one has written."""
    programs = mamba_programs()
    if not programs or not context.machine.gpus:
        return
    wanted, _ = mamba.choose_pins(context, programs[0])
    path = mamba.pins_path()
    if wanted.pins:
        change = f"mamba: pins for {wanted.machine} in {path}. Its `--no-pin` lifts them"
        plan.add(change, Step("mamba", path, wanted.text()))
    elif mamba.stored_pins():
        plan.remove(f"mamba: no more pins in {path}", [Entry(Kind.FILE, path, "mamba")])


def add_uv(plan: SetupPlan) -> None:
    uv = find_uv()
    # The shims look only on PATH.
    if not uv or os.path.dirname(uv) not in map(os.path.abspath, os.get_exec_path()):
        shims = [Entry(Kind.FILE, os.path.join(shim_folder(), name), "uv") for name in _SHIMS]
        plan.remove("uv: no more shims, since uv is gone", shims)
        return
    stated = re.match(r"uv (\d+)\.(\d+)\.(\d+)", output_of(uv, "-V"))
    version = tuple(map(int, stated.groups())) if stated else None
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
        steps = _uv_steps(shell, profile)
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
        paths = [os.path.join(data_folder(), name) for name in ("uv.sh", "uv.fish")]
        plan.remove("uv: no more shell functions", [Entry(Kind.FILE, path, "uv") for path in paths])


_INDEX_USES = {
    "torch_index": "torch from PyTorch's own index where PyPI's cannot use your GPU",
    "prebuilt_index": "extensions like flash-attn from Astral's index where PyPI has only source",
}


def add_indexes(plan: SetupPlan, given: Mapping[str, str]) -> None:
    """Store the `given` settings. For a key that has no value yet, store `auto` beside PyPI."""
    is_pypi = is_configured_for_pypi(os.path.expanduser("~"))
    defaults = [
        key for key in INDEX_KEYS if is_pypi and key not in given and not written_value(key)
    ]
    chosen = os.environ.get("GPU_ARCH_CONFIG")
    if not given and (not defaults or (chosen and not os.path.isfile(chosen))):
        return
    path = os.path.abspath(configuration_files()[-1])
    # The step writes all of our lines anew, at the end. One that the user has overruled must go.
    earlier = profiles.read_exactly(path)[0]
    in_force = parse_file(earlier, path).values
    stored = {}
    for key, value in re.findall(rf"(\w+) = (\S+){MARK}", earlier):
        if key in in_force and in_force[key].text == value:
            stored[key] = value
    values = {**stored, **dict.fromkeys(defaults, AUTO), **given}
    is_secret = any(redact(value) != value for value in values.values())
    text = "\n".join(f"{key} = {value}" for key, value in values.items())
    step = Step("settings", path, text, 0o600 if is_secret else None, is_line=True)
    if given and (obstacle := _obstacle(step)):
        raise InputError(f"{obstacle}; set GPU_ARCH_{min(given).upper()} instead")

    changes = []
    for key in (*given, *defaults):
        change = f"settings: `{key} = {redact(values[key])}` in {path}"
        if key in defaults:
            change += f", to take {_INDEX_USES[key]}. `--{key.replace('_', '-')} off` declines"
        elif is_secret:
            change += ", which only you may read"
        changes.append(change)
        if values[key].lower() == AUTO and not is_pypi:
            plan.notes.append(
                "A stored `auto` counts only where the index is PyPI, and yours is another. "
                f"To use it beside that one, set GPU_ARCH_{key.upper()}=auto."
            )
    for change in changes:
        plan.add(change, step)


def hide_stored_password(plan: SetupPlan, earlier: Record) -> None:
    """Close a settings file to others, if an earlier `setup` left a password in it."""
    for path in [entry.path for entry in earlier.entries if entry.purpose == "settings"]:
        stored = re.search(rf"torch_index = (\S+){MARK}", profiles.read_exactly(path)[0])
        is_secret = stored and redact(stored[1]) != stored[1]
        if is_secret and os.name != "nt" and is_own(path) and os.stat(path).st_mode & 0o077:
            plan.changes.append(f"settings: only you may read {path}, which holds a password")
            plan.clean_ups.append(partial(os.chmod, path, 0o600))


class FoundVenvs(NamedTuple):
    venvs: list[str]
    #: False if the time ran out.
    is_complete: bool


def search_for_venvs(top: str, seconds: float = _SEARCH_SECONDS) -> FoundVenvs:
    """Find the venvs below `top`, the nearest first, without following links."""
    found: list[str] = []
    waiting = deque([top])
    is_late = threading.Event()

    def walk() -> None:
        while waiting and not is_late.is_set():
            folder = waiting.popleft()
            with contextlib.suppress(OSError):
                waiting.extend(_search_folder(folder, found))

    # A thread does the walking, since listing a dead network folder can block for ever.
    is_complete = finishes_within(in_background(walk), seconds)
    is_late.set()
    return FoundVenvs(sorted(found), is_complete)


def _search_folder(folder: str, found: list[str]) -> list[str]:
    """Add a folder to `found` if it is a venv. Otherwise return the subfolders to search."""
    below = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name == _VENV_CONFIG:
                found.append(folder)
                return []
            if entry.name == "conda-meta":
                return []  # conda's Pythons read the user's site-packages
            if entry.name not in _PASSED_OVER and entry.is_dir(follow_symlinks=False):
                below.append(entry.path)
    return below


def _python_version_of(venv: str) -> tuple[int, ...]:
    """Return the version of a venv's Python: empty if it is no venv, and a new one if unknown."""
    try:
        text = read_text(os.path.join(venv, _VENV_CONFIG))
    except InputError:
        return ()
    version = re.search(r"^version(?:_info)?\s*=\s*(\d+)\.(\d+)", text, re.MULTILINE)
    return (int(version[1]), int(version[2])) if version else PEP_829


def _uv_steps(shell: str, profile: str) -> list[Step]:
    """Return a script for a shell, and the profile's line that runs it if it is there."""
    if shell == "powershell":
        script = os.path.join(data_folder(), "uv.ps1")
        text = _SHELL_HEADING.format(format="shell functions 1")
        text += _powershell_alias("uv") + _powershell_alias("uvx")
        quoted = powershell_quoted(script)
        line = f"if (Test-Path -LiteralPath ({quoted})) {{ . ({quoted}) }}"
        return [Step("uv", script, text), Step("uv", profile, line, None, is_line=True)]

    folder = shim_folder()
    text = _SHELL_HEADING.format(format="path script 1")
    if shell == "fish":
        script = os.path.join(data_folder(), "path.fish")
        text += _FISH_PATH_SCRIPT.format(folder=fish_quoted(folder))
        line = f"if test -r {fish_quoted(script)}; source {fish_quoted(script)}; end"
    else:
        script = os.path.join(data_folder(), "path.sh")
        text += _POSIX_PATH_SCRIPT.format(folder=shlex.quote(folder))
        line = f"if [ -r {shlex.quote(script)} ]; then . {shlex.quote(script)}; fi"
    shims = [Step("uv", os.path.join(folder, name), shim_text(name), 0o755) for name in _SHIMS]
    return [*shims, Step("uv", script, text), Step("uv", profile, line, None, is_line=True)]


def _powershell_alias(name: str) -> str:
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    program = shutil.which(f"gpu-arch-{name}", path=folders)
    if not program:
        return ""
    return _POWERSHELL_ALIAS.format(name=name, program=powershell_quoted(program))
