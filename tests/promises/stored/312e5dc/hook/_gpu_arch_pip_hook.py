"""Hooks pip when, and only if, this Python imports it.

`gpu-arch enable` copies this file out, where it runs at every start of a Python 3 of any age and
may outlive gpu-arch. So it imports nothing until pip shows up, and is silent if gpu-arch is gone.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MODULES = ("pip._internal.cli.main_parser", "pip._internal.cli.req_command")
_OLDEST_PYTHON = (3, 10)
#: Where another environment's gpu-arch lends its packages. A copy of this file may fill it in.
LENT_FOLDERS = {}  # type: dict[str, str]


class _PipFinder:
    def __init__(self, installer: "tuple[str, ...]", folders: "dict[str, str]") -> None:
        self._installer = installer
        self._folders = folders
        self._waiting = set(_MODULES)
        self._is_lending = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if self._is_lending and name in self._folders:
            from importlib.machinery import PathFinder

            return PathFinder.find_spec(name, [self._folders[name]])
        if name not in self._waiting:
            return None
        self._waiting.remove(name)
        from importlib.util import find_spec

        spec = find_spec(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _HookingLoader(spec.loader, self)  # type: ignore[assignment]
        return spec

    def hook(self, module: "Any") -> None:
        speaks = module.__name__ == _MODULES[1]
        if self._folders:
            import os

            if not os.path.isdir(os.path.join(self._folders["pip_gpu_arch"], "pip_gpu_arch")):
                return
        if sys.version_info < _OLDEST_PYTHON:
            if speaks:
                _warn("nothing is filtered below Python 3.10")
            return
        self._is_lending = True
        try:
            from pip_gpu_arch.hook import patch
        except Exception as error:
            if speaks and getattr(error, "name", None) != "pip_gpu_arch":
                _warn("nothing is filtered: " + repr(error))
            return
        patch(module, self._installer)


class _HookingLoader:
    def __init__(self, loader: "Any", finder: _PipFinder) -> None:
        self._loader = loader
        self._finder = finder

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        self._loader.exec_module(module)
        self._finder.hook(module)


def _warn(text: str) -> None:
    """Write past the buffer, so that a closed or full stream does not change pip's exit code."""
    import contextlib
    import os

    line = "gpu-arch: warning: " + text + "\n"
    with contextlib.suppress(OSError, ValueError, AttributeError):
        os.write(sys.stderr.fileno(), line.encode("ascii", "backslashreplace"))


def install(
    installer: "tuple[str, ...]" = ("pip", "install"), folders: "dict[str, str] | None" = None
) -> None:
    """`installer` is how suggested commands start. It replaces an earlier hook.

    `folders` says where to find the packages that another environment's gpu-arch lends.
    """
    others = [finder for finder in sys.meta_path if type(finder).__name__ != _PipFinder.__name__]
    sys.meta_path[:] = [_PipFinder(installer, folders or LENT_FOLDERS), *others]


def install_unless_hooked() -> None:
    """An environment's own hook comes before the user's."""
    if not any(type(finder).__name__ == _PipFinder.__name__ for finder in sys.meta_path):
        install()


LENT_FOLDERS = {'gpu_arch': '/@TOOL@', 'pip_gpu_arch': '/@TOOL@', 'charset_normalizer': '/@TOOL@', 'packaging': '/@TOOL@', 'platformdirs': '/@TOOL@', 'pynvml': '/@TOOL@', 'resolvelib': '/@TOOL@'}
