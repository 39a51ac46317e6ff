"""Shows conda the plugin of a gpu-arch that is a tool, or a copy that `enable` has made.

The link in conda's base runs this text when conda is about to look for plugins. It stays through
upgrades, so `install` keeps its argument. No package of conda's is replaced, on disk or in memory.
"""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.metadata import Distribution, distributions
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any

OURS = ("gpu_arch", "pip_gpu_arch", "conda_gpu_arch")
#: conda may have older releases of these. Our modules get the tool's, under another name.
_PRIVATE = ("packaging", "platformdirs", "resolvelib")
RUN_IN_CONDA = (*OURS, *_PRIVATE)
_PREFIX = "_gpu_arch_"
#: These cannot take another name, and run on any Python. conda's own are used, if it has them.
_SHARED = ("pynvml", "rattler")


def install(tool: tuple[str, Sequence[str]]) -> None:
    """Make the plugin importable, unless conda's base has a gpu-arch of its own."""
    if any(distributions(name="gpu-arch")):
        return
    # The tool's owner could not remove root's bytecode.
    if os.name != "nt" and os.geteuid() == 0 and os.stat(tool[1][0]).st_uid != 0:
        sys.dont_write_bytecode = True
    sys.meta_path.insert(0, _ToolImporter(tool))


class _ToolImporter:
    def __init__(self, tool: tuple[str, Sequence[str]]) -> None:
        #: gpu-arch's Python and folders. `hook_files.this_tool` reads it.
        self.tool = tool

    def find_distributions(self, context: Any = None) -> Iterator[Distribution]:
        """Yield the plugin, but only in a search of all distributions, such as conda makes."""
        if context is None or (context.name is None and context.path is sys.path):
            yield _Plugin()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        folders = self.tool[1]
        if name in _SHARED:
            return PathFinder.find_spec(name, [*sys.path, *folders])
        package = name.partition(".")[0]
        is_private = package.startswith(_PREFIX) and package[len(_PREFIX) :] in _PRIVATE
        if package not in OURS and not is_private:
            return None
        # Only source is taken, since the tool's compiled modules may be for another Python.
        last = name.rpartition(".")[2].removeprefix(_PREFIX)
        for folder in path or folders:
            stem = os.path.join(folder, last)
            for file in (os.path.join(stem, "__init__.py"), f"{stem}.py"):
                if os.path.isfile(file):
                    return spec_from_file_location(name, file, loader=_PrivateLoader(name, file))
        return None


class _PrivateLoader(SourceFileLoader):
    """Sends each `import` in a module through `_import`, even one inside a function."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = _PRIVATE_BUILTINS
        super().exec_module(module)


def _import(
    name: str, scope: Any = None, local: Any = None, names: Any = (), level: int = 0
) -> ModuleType:
    if level == 0 and name.partition(".")[0] in _PRIVATE:
        name = _PREFIX + name
    return __import__(name, scope, local, names, level)


_PRIVATE_BUILTINS = {**vars(builtins), "__import__": _import}


class _Plugin(Distribution):
    """A distribution with no folder, which neither `conda list` nor `pip freeze` shows."""

    def read_text(self, filename: str) -> str | None:
        if filename == "entry_points.txt":
            return "[conda]\ngpu-arch = conda_gpu_arch.plugin\n"
        if filename == "METADATA":
            from gpu_arch import __version__

            return f"Metadata-Version: 2.1\nName: gpu-arch\nVersion: {__version__}\n"
        return None

    def locate_file(self, path: Any) -> Any:
        return path
