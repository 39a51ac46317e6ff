"""Asks a Python about itself: its packages' folders, its pip hook, and conda's plugin."""

from __future__ import annotations

import glob
import json
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from gpu_arch.base import processes
from gpu_arch.base.pythons import locate, shell_python
from gpu_arch.base.terminal import command_line
from gpu_arch.doctor.findings import Cure, Finding, Grade
from gpu_arch.packages.interpreter import Interpreter
from gpu_arch.packages.platforms import platform_of

OLDEST_PYTHON, OLDEST_PIP = (3, 8), (21, 3)
#: The plugin runs inside conda, so conda's Python must be one that gpu-arch supports.
OLDEST_CONDA_PYTHON = (3, 10)
#: The first conda whose plugins can have settings.
_OLDEST_CONDA = (24, 4)
#: `-c` would import from the current folder, which the `conda` command does not.
_ASK_FOR_PLUGIN = """
import sys
sys.path[:] = filter(None, sys.path)
from conda.plugins.manager import get_plugin_manager

names = [getattr(plugin, "__name__", "") for plugin in get_plugin_manager().get_plugins()]
print("plugin:", "conda_gpu_arch.plugin" in names)
"""


@dataclass(frozen=True)
class Python:
    """An interpreter, as `scripts/describe.py` reports it."""

    executable: str
    version: tuple[int, int, int]
    platform: str
    prefix: str
    base_prefix: str
    #: The folders that it imports packages from, in order.
    folders: tuple[str, ...] = ()
    #: Where pip installs, and where it does with `--user`, if this Python imports from there.
    site: str = ""
    user_site: str = ""
    #: Whether the system's package manager claims it (PEP 668).
    is_managed: bool = False
    #: False for a conda environment with no Python, which is given our Python's version.
    is_present: bool = True

    @property
    def interpreter(self) -> Interpreter:
        return Interpreter(self.version[:2], self.platform)

    @property
    def prefixes(self) -> list[str]:
        """Return the prefixes whose conda packages it sees. A venv may see its base's."""
        for folder in self.folders:
            if folder.startswith(self.base_prefix + os.sep) and not folder.startswith(self.prefix):
                return [self.prefix, self.base_prefix]
        return [self.prefix]

    def may_change(self, folder: str) -> bool:
        """Return whether a folder belongs to this environment, and this user may write it."""
        # Some systems have a second site in lib64, for compiled packages.
        is_own = folder.replace("/lib64/", "/lib/") in (self.site, self.user_site)
        return is_own and os.access(folder, os.W_OK)

    def comes_before(self, folder: str, site: str) -> bool:
        """Return whether Python searches `folder` before `site`, which may not exist yet."""
        if site in self.folders:
            return folder in self.folders[: self.folders.index(site)]
        return not folder.startswith((self.prefix + os.sep, self.base_prefix + os.sep))

    def bytecode_of(self, paths: Iterable[str]) -> list[str]:
        """Return the paths of the bytecode of modules. Not every installer records them."""
        cached = []
        for path in paths:
            folder, name = os.path.split(path)
            if name.endswith(".py"):
                stem = f"{name.removesuffix('.py')}.cpython-{self.version[0]}{self.version[1]}"
                for suffix in (".pyc", ".opt-1.pyc", ".opt-2.pyc"):
                    cached.append(os.path.join(folder, "__pycache__", stem + suffix))
        return cached

    def __str__(self) -> str:
        if not self.is_present:
            return "A conda environment without Python"
        return "Python " + ".".join(map(str, self.version))


def is_conda_without_python(path: str) -> bool:
    return os.path.isdir(os.path.join(path, "conda-meta")) and os.path.isdir(locate(path))


class HookState(NamedTuple):
    """Whether an interpreter hooks its pip when it starts."""

    python: tuple[int, ...]
    has_hook: bool
    #: Whether that hook still finds its gpu-arch, and works in this Python.
    is_live: bool
    #: The version of its pip. Empty if it has none.
    pip: str
    #: False where a `._pth` file has no `import site`, so that no `.pth` file is read.
    runs_site: bool

    @property
    def has_old_pip(self) -> bool:
        release = self.pip.split(".")[:2]
        return all(map(str.isdecimal, release)) and tuple(map(int, release)) < OLDEST_PIP

    @property
    def is_filtered(self) -> bool:
        return self.is_live and not self.has_old_pip


def script_path(name: str) -> str:
    return os.path.join(os.path.dirname(__file__), "scripts", name)


def _run_probe(path: str, timeout: float, *arguments: str) -> processes.ProcessResult:
    # A module on PYTHONPATH could shadow one that the script imports.
    variables = dict(os.environ)
    variables.pop("PYTHONPATH", None)
    command = [path, "-B", "-S", script_path("describe.py"), *arguments]
    return processes.run(command, timeout, variables)


def probe(path: str, timeout: float = processes.TIMEOUT) -> Python | None:
    """Describe an interpreter without running its environment's code. Return None on failure."""
    return inspect(path, timeout)[0]


def probe_hook(path: str) -> HookState | None:
    """Run an interpreter's gpu-arch start-up files, and report on its hook if it answers."""
    try:
        answer = _run_probe(path, processes.TIMEOUT, os.environ.get("PYTHONPATH", "")).messages[-1]
        return HookState(tuple(answer["version"][:2]), *answer["hook"])
    except (OSError, LookupError, TypeError):
        return None


def inspect(path: str, timeout: float) -> tuple[Python | None, list[Finding]]:
    """Describe an interpreter, with the doctor's findings on whether it starts and answers."""
    if is_conda_without_python(path):
        here = Interpreter()
        return Python(path, (*here.python, 0), here.platform, path, path, is_present=False), []
    try:
        result = _run_probe(path, timeout)
    except OSError as error:
        evidence = [f"{path}: {error.strerror}"]
        if os.path.islink(path) and not os.path.exists(path):
            evidence.append(f"it is a link to {os.path.realpath(path)}, which is gone")
        action = Cure("Check the path. If its Python was removed, create the environment again.")
        summary = "the interpreter cannot be started"
        return None, [
            Finding("python.starts", Grade.FAIL, summary, tuple(evidence), action),
            Finding("python.inspected", Grade.NOT_TESTED, summary, cause="python.starts"),
        ]
    starts = Finding("python.starts", Grade.PASS, "the interpreter starts", (path,))
    if result.code != 0 or not result.messages:
        return None, [starts, _no_answer(result)]
    answer = result.messages[-1]
    extra = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    folders = dict.fromkeys(map(os.path.abspath, [*extra, *answer["folders"]]))
    python = Python(
        answer["executable"] or path,
        tuple(answer["version"]),
        platform_of(answer["platform"]),
        answer["prefix"],
        answer["base_prefix"],
        tuple(filter(os.path.isdir, folders)),
        answer["site"],
        answer["user_site"],
        answer["is_managed"],
    )
    summary = f"the interpreter is {python}"
    return python, [starts, Finding("python.inspected", Grade.PASS, summary, python.folders)]


def _no_answer(result: processes.ProcessResult) -> Finding:
    verb = {None: "hangs", 0: "is not a Python"}.get(result.code, "crashes")
    evidence = result.describe_failure()
    action = Cure("Check the path, or reinstall this Python.")
    if os.environ.get("PYTHONHOME"):
        evidence.append(f"PYTHONHOME={os.environ['PYTHONHOME']}")
        action = Cure("Unset PYTHONHOME.")
    summary = f"the interpreter starts, but {verb}"
    return Finding("python.inspected", Grade.FAIL, summary, tuple(evidence), action)


def check_on_path(python: Python, timeout: float) -> Finding:
    shell = shell_python()
    if shell == python.executable or (shell and _is_same(python, probe(shell, timeout))):
        return Finding("python.on-path", Grade.PASS, "the shell runs this Python", (shell,))
    advice = f"Activate this environment, or start your program with {python.executable}."
    if shell:
        other = command_line(["gpu-arch", "doctor", "--python", shell])
        advice += f" To inspect the shell's: {other}"
    summary = f"the shell runs another Python, {shell}" if shell else "the shell has no `python`"
    evidence = (f"inspected: {python.executable}", f"first on PATH: {shell or 'none'}")
    return Finding("python.on-path", Grade.WARN, summary, evidence, Cure(advice))


def _is_same(python: Python, other: Python | None) -> bool:
    """Compare interpreters by their folders, since every venv links to the same file.

    The other one has been started to learn its folder, since a pyenv shim lies outside it.
    """
    if not other or other.version != python.version:
        return False
    return os.path.samefile(*(os.path.dirname(one.executable) for one in (python, other)))


def is_conda_base(prefix: str) -> bool:
    return conda_version_in(prefix) is not None


def conda_version_in(prefix: str) -> str | None:
    for record in glob.glob(os.path.join(glob.escape(prefix), "conda-meta", "conda-[0-9]*.json")):
        return os.path.basename(record).split("-")[1]
    return None


def fault_of_conda(version: str | None) -> str:
    """Return why a release of conda cannot run the plugin, or an empty string."""
    if not version or tuple(map(int, re.findall(r"\d+", version)[:2])) >= _OLDEST_CONDA:
        return ""
    oldest = "{}.{}".format(*_OLDEST_CONDA)
    return f"conda {version} is older than {oldest}; run `conda update -n base conda`"


def conda_base_of(command: str) -> str:
    """Return the base of a conda command in `bin`, `condabin`, `Scripts` or `Library/bin`."""
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(command)))
    return os.path.dirname(prefix) if os.path.basename(prefix) == "Library" else prefix


def users_conda_base() -> str | None:
    """Find the base of the shell's conda, or of one in the home folder, as on Windows."""
    commands = filter(None, [os.environ.get("CONDA_EXE"), shutil.which("conda")])
    in_home = glob.glob(os.path.join(glob.escape(os.path.expanduser("~")), "*", "condabin"))
    prefixes = [*map(conda_base_of, commands), *map(os.path.dirname, sorted(in_home))]
    return next(filter(is_conda_base, prefixes), None)


def conda_environments(program: str) -> list[str] | None:
    """Ask a program for its environments' folders. Return None if it fails."""
    answer = processes.output_of(program, "env", "list", "--json", timeout=120)
    try:
        return list(json.loads(answer)["envs"])
    except (ValueError, LookupError, TypeError):
        return None


def conda_loads_plugin(base: str) -> bool:
    command = [locate(base), "-B", "-E", "-c", _ASK_FOR_PLUGIN]
    return "plugin: True" in processes.output_of(*command, timeout=60)
