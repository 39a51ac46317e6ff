"""Hooks pip when, and only if, this Python imports it. Written by gpu-arch: hook file 2."""

# mypy: allow-untyped-defs, allow-untyped-calls, disable-error-code="var-annotated"
# A copy of this text may be compiled at every start of any Python 3, so it is kept short. It may
# also outlive gpu-arch, and is silent then.
import os
import sys

_MODULES = ("pip._internal.cli.main_parser", "pip._internal.cli.req_command")
# Which copy this is, and gpu-arch's Python and folders. With none, it is in this environment.
KIND, TOOL = "", None


class _PipFinder:
    def __init__(self, installer, tool):
        self.installer, self.given_tool, self.kind = installer, tool, KIND

    def tool(self):
        if self.given_tool:
            return self.given_tool
        from importlib.util import find_spec

        spec = find_spec("pip_gpu_arch")
        ours = os.path.dirname(os.path.dirname(spec.origin)) if spec and spec.origin else os.devnull
        return sys.executable, [ours, *filter(None, sys.path)]

    def find_spec(self, name, path=None, target=None):
        if name not in _MODULES:
            return None
        tool, loader = self.tool(), {}
        try:
            with open(os.path.join(tool[1][0], "pip_gpu_arch", "hook", "loader.py"), "rb") as file:
                exec(file.read(), loader)
            return loader["find_spec"](name, path, self, tool)
        except Exception:
            return None


# An environment's own hook replaces any other. Those of earlier releases have the same class name.
def install(installer=("pip", "install"), tool=None):
    others = [finder for finder in sys.meta_path if type(finder).__name__ != "_PipFinder"]
    sys.meta_path[:] = [_PipFinder(installer, tool or TOOL), *others]


def install_unless_hooked():
    if "_PipFinder" not in [type(finder).__name__ for finder in sys.meta_path]:
        install()
