"""Loads the hook into a pip whose Python does not have gpu-arch, and leaves no module behind.

A start-up file runs this text once pip is imported, and calls `find_spec`. Such a file may be from
an earlier release, so that function keeps its arguments. Python 3.5 must parse all this.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import spec_from_file_location

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PACKAGE = "_gpu_arch_hook"
_OLDEST_PYTHON = (3, 8)
_OLDEST_PIP = (21, 3)


def find_spec(name: str, path: "Any", finder: "Any", tool: "Any") -> "Any":
    """Return the usual spec of a pip module, with a loader that hooks the module."""
    for other in sys.meta_path:
        if other is finder or not hasattr(other, "find_spec"):
            continue
        spec = other.find_spec(name, path)
        if spec is None:
            continue
        if hasattr(spec.loader, "exec_module"):
            spec.loader = _HookingLoader(spec.loader, finder.installer, tool)  # type: ignore[assignment]
        return spec
    return None


class _HookingLoader:
    def __init__(self, loader: "Any", installer: "Any", tool: "Any") -> None:
        self._loader = loader
        self._installer = installer
        self._tool = tool

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        try:
            obstacle = _obstacle()
            if not obstacle:
                _patch(module, self._installer, self._tool)
        except Exception as error:
            obstacle = "nothing is filtered: " + repr(error)
        if obstacle:
            warn_at_each_command(module, obstacle)


def _obstacle() -> str:
    if sys.version_info < _OLDEST_PYTHON:
        return "nothing is filtered below Python 3.8; use `gpu-arch constraints` with pip's -c"
    release = sys.modules["pip"].__version__.split(".")[:2]
    if all(map(str.isdecimal, release)) and tuple(map(int, release)) < _OLDEST_PIP:
        return "nothing is filtered below pip 21.3; run `python -m pip install --upgrade pip`"
    return ""


def _patch(module: "Any", installer: "Any", tool: "Any") -> None:
    """Import all of the hook and attach it. pip forbids imports once it starts to install."""
    finder = _HookFinder(os.path.join(tool[1][0], "pip_gpu_arch", "hook"))
    sys.meta_path.insert(0, finder)
    try:
        hook = import_module(_PACKAGE)
        hook.attach(module, installer, hook.ToolLocation(*tool))
    finally:
        sys.meta_path.remove(finder)
        for name in list(sys.modules):
            if name.partition(".")[0] == _PACKAGE:
                del sys.modules[name]


class _HookFinder:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        package, _, module = name.partition(".")
        if package != _PACKAGE:
            return None
        file = os.path.join(self._folder, (module or "__init__") + ".py")
        return spec_from_file_location(name, file, loader=_UnmeasuredLoader(name, file))


class _UnmeasuredLoader(SourceFileLoader):
    """Hides our files from coverage, which skips a file name in angle brackets."""

    def get_code(self, fullname: "Any") -> "Any":
        label = "<gpu-arch " + os.path.basename(self.path) + ">"
        return _renamed(super().get_code(fullname), label)

    def set_data(self, path: str, data: "Any", **options: "Any") -> None:
        """Cache the bytecode, unless that would leave root's files in another user's gpu-arch."""
        if os.name == "nt" or os.geteuid() != 0 or os.stat(self.path).st_uid == 0:
            super().set_data(path, data, **options)


def _renamed(code: "Any", label: str) -> "Any":
    constants = []
    for constant in code.co_consts:
        is_code = isinstance(constant, type(code))
        constants.append(_renamed(constant, label) if is_code else constant)
    return code.replace(co_filename=label, co_consts=tuple(constants))


def warn_at_each_command(module: "Any", text: str) -> None:
    """Make the commands that resolve print a warning. `pip list` stays silent."""
    commands = getattr(module, "RequirementCommand", None)
    if commands is None or os.environ.get("GPU_ARCH_MODE", "").strip().lower() == "off":
        return
    plain_main = commands.main
    line = ("gpu-arch: warning: " + text + "\n").encode("ascii", "backslashreplace")

    def main(*args: "Any", **kwargs: "Any") -> "Any":
        import contextlib

        # An unbuffered write cannot change pip's exit code if the stream is closed or full.
        with contextlib.suppress(OSError, ValueError, AttributeError):
            os.write(sys.stderr.fileno(), line)
        return plain_main(*args, **kwargs)

    commands.main = main
