"""Finds an interpreter, asks it where its packages are, and checks that the shell runs it."""

from __future__ import annotations

import os
from dataclasses import dataclass

from gpu_arch.doctor.child import run_script
from gpu_arch.doctor.findings import Action, Finding, Status
from gpu_arch.packages.interpreter import Interpreter
from gpu_arch.packages.platforms import platform_of
from gpu_arch.pythons import locate, shell_python
from gpu_arch.terminal import command_line


@dataclass(frozen=True)
class Python:
    """`folders` are those that it imports packages from, in order."""

    executable: str
    version: tuple[int, int, int]
    platform: str
    prefix: str
    base_prefix: str
    folders: tuple[str, ...]
    #: Where pip installs, and where it does with `--user`, if this Python imports from there.
    site: str
    user_site: str
    #: Whether the system's package manager claims it (PEP 668).
    is_managed: bool
    #: False for a conda environment with no Python, for which ours stands in.
    is_present: bool = True

    @property
    def interpreter(self) -> Interpreter:
        return Interpreter(self.version[:2], self.platform)

    @property
    def prefixes(self) -> list[str]:
        """Where conda may have installed for it. A venv can see the packages of its base."""
        for folder in self.folders:
            if folder.startswith(self.base_prefix + os.sep) and not folder.startswith(self.prefix):
                return [self.prefix, self.base_prefix]
        return [self.prefix]

    def may_change(self, folder: str) -> bool:
        """Whether a folder's packages are this environment's own, and this user's to change."""
        # Some systems have a second site in lib64, for compiled packages.
        is_own = folder.replace("/lib64/", "/lib/") in (self.site, self.user_site)
        return is_own and os.access(folder, os.W_OK)

    def comes_before(self, folder: str, site: str) -> bool:
        """Whether Python looks in a folder before a site, which may not exist yet."""
        if site in self.folders:
            return folder in self.folders[: self.folders.index(site)]
        return not folder.startswith((self.prefix + os.sep, self.base_prefix + os.sep))

    def __str__(self) -> str:
        if not self.is_present:
            return "A conda environment without Python"
        return "Python " + ".".join(map(str, self.version))


def is_conda_without_python(path: str) -> bool:
    return os.path.isdir(os.path.join(path, "conda-meta")) and os.path.isdir(locate(path))


def inspect(path: str, timeout: float) -> tuple[Python | None, list[Finding]]:
    if is_conda_without_python(path):
        here = Interpreter()
        version = (*here.python, 0)
        stand_in = Python(path, version, here.platform, path, path, (), "", "", False, False)
        return stand_in, []

    # Without PYTHONPATH, nothing in it can stand in for the modules that the script imports.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    try:
        ended = run_script(path, ["-S"], "describe.py", variables, timeout)
    except OSError as error:
        evidence = [f"{path}: {error.strerror}"]
        if os.path.islink(path) and not os.path.exists(path):
            evidence.append(f"it is a link to {os.path.realpath(path)}, which is gone")
        action = Action("Check the path. If its Python was removed, create the environment again.")
        summary = "the interpreter cannot be started"
        return None, [
            Finding("python.starts", Status.FAIL, summary, tuple(evidence), action),
            Finding("python.inspected", Status.NOT_TESTED, summary, cause="python.starts"),
        ]
    starts = Finding("python.starts", Status.PASS, "the interpreter starts", (path,))
    if ended.code != 0 or not ended.messages:
        verb = "hangs" if ended.code is None else "crashes" if ended.code else "is not a Python"
        home = os.environ.get("PYTHONHOME")
        crashed = Finding(
            "python.inspected",
            Status.FAIL,
            f"the interpreter starts, but {verb}",
            (ended.how, *ended.last_errors, *([f"PYTHONHOME={home}"] if home else [])),
            Action("Unset PYTHONHOME." if home else "Check the path, or reinstall this Python."),
        )
        return None, [starts, crashed]
    told = ended.messages[-1]
    extra = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    folders = dict.fromkeys(map(os.path.abspath, [*extra, *told["folders"]]))
    python = Python(
        told["executable"] or path,
        tuple(told["version"]),
        platform_of(told["platform"]),
        told["prefix"],
        told["base_prefix"],
        tuple(filter(os.path.isdir, folders)),
        told["site"],
        told["user_site"],
        told["is_managed"],
    )
    summary = f"the interpreter is {python}"
    return python, [starts, Finding("python.inspected", Status.PASS, summary, python.folders)]


def check_on_path(python: Python, timeout: float) -> Finding:
    shell = shell_python()
    if shell == python.executable or (shell and _is_same(python, inspect(shell, timeout)[0])):
        return Finding("python.on-path", Status.PASS, "the shell runs this Python", (shell,))
    advice = f"Activate this environment, or start your program with {python.executable}."
    if shell:
        other = command_line(["gpu-arch", "doctor", "--python", shell])
        advice += f" To inspect the shell's: {other}"
    summary = f"the shell runs another Python, {shell}" if shell else "the shell has no `python`"
    evidence = (f"inspected: {python.executable}", f"first on PATH: {shell or 'none'}")
    return Finding("python.on-path", Status.WARN, summary, evidence, Action(advice))


def _is_same(python: Python, other: Python | None) -> bool:
    """Every venv's `python` is a link to the same file, so only their folders tell them apart.

    The other one was started, since a pyenv shim lies in no environment's folder.
    """
    if not other or other.version != python.version:
        return False
    return os.path.samefile(*(os.path.dirname(one.executable) for one in (python, other)))
