"""Finds the Python that a command is meant for, and the programs that manage environments."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys

from gpu_arch.errors import InputError

#: Files that mark pipx's, uv's and conda's own environments, where nobody keeps their work.
_TOOL_MARKS = ("pipx_metadata.json", "uv-receipt.toml", "condabin")
#: uvx runs a tool from a folder of its cache that starts like this.
_UVX_FOLDER = "archive-v"
_IN_A_PREFIX = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")


def is_tool() -> bool:
    return _is_run_by_uvx() or any(os.path.exists(os.path.join(sys.prefix, m)) for m in _TOOL_MARKS)


def _is_run_by_uvx() -> bool:
    return os.path.basename(os.path.dirname(os.path.realpath(sys.prefix))).startswith(_UVX_FOLDER)


def shell_python() -> str | None:
    folders = os.get_exec_path()
    if _is_run_by_uvx():
        folders = [folder for folder in folders if folder != os.path.dirname(sys.executable)]
    path = os.pathsep.join(folders)
    return shutil.which("python", path=path) or shutil.which("python3", path=path)


def default_python(folder: str | None = None) -> str:
    """Return our own interpreter, or the active environment's if we run as a tool.

    A command that is about a project passes a folder in it. If no environment was chosen, it then
    gets the project's. Commands that install into a Python pass none.
    """
    project = _project_environment(folder) if folder and not _has_chosen_environment() else None
    if project:
        return locate(project)
    if not is_tool():
        return sys.executable
    shell = shell_python()
    venv = os.environ.get("VIRTUAL_ENV", "")
    if os.path.isdir(venv) and not (shell and is_activated(shell)):
        return locate(venv)
    return shell or sys.executable


def _has_chosen_environment() -> bool:
    """Tell whether an environment is active or runs gpu-arch. conda's base does not count."""
    is_venv = sys.prefix != sys.base_prefix
    if not is_tool() and (is_venv or os.path.isdir(os.path.join(sys.prefix, "conda-meta"))):
        return True
    for prefix in filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX"))):
        if os.path.isdir(prefix) and not os.path.isdir(os.path.join(prefix, "condabin")):
            return True
    return False


def _project_environment(folder: str) -> str | None:
    """Find the venv that `uv run` would use in a folder."""
    from gpu_arch.base import workspace

    project = workspace.nearest_project(folder)
    if project:
        with contextlib.suppress(InputError):  # a broken file above is not this project's fault
            project = workspace.workspace_root(project) or project
        name = os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv"
        venvs = [os.path.join(os.path.dirname(project), name)]
    else:
        venvs = [os.path.join(parent, ".venv") for parent in workspace.folders_above(folder)]
    for venv in venvs:
        if any(os.path.lexists(os.path.join(venv, name)) for name in _IN_A_PREFIX):
            return venv
    return None


def is_activated(python: str) -> bool:
    """Return whether an interpreter belongs to the active venv or conda environment."""
    prefixes = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    return any(is_in(python, prefix) for prefix in prefixes)


def is_in(python: str, prefix: str) -> bool:
    """Return whether an interpreter belongs to an environment, and not to one nested in it.

    The interpreter's own link is not followed, since a venv's `python` points out of the venv.
    """
    folder = os.path.realpath(os.path.dirname(python))
    return os.path.realpath(prefix) in (folder, os.path.dirname(folder))


def locate(given: str) -> str:
    """Find the interpreter for a path, a command or an environment's folder. Links are kept."""
    path = os.path.expanduser(given)
    inside = (os.path.join(path, name) for name in _IN_A_PREFIX)
    found = next(filter(os.path.lexists, inside), None) or shutil.which(path)
    return os.path.abspath(found or path)


def mamba_programs() -> list[str]:
    """Find mamba and micromamba. One that is only a shell function is named by a variable."""
    programs = list(filter(shutil.which, ("mamba", "micromamba")))
    return programs or list(filter(os.path.isfile, [os.environ.get("MAMBA_EXE", "")]))


def conda_programs() -> list[str]:
    """Find the programs that manage conda environments, with conda first."""
    condas = list(filter(shutil.which, ("conda", os.environ.get("CONDA_EXE", ""))))
    return [*condas[:1], *mamba_programs()]
