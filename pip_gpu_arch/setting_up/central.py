"""What every linked Python runs at its start: it waits for pip, and for venv and virtualenv.

The central hook runs this file from its bytecode, since compiling it would take a millisecond.
That hook stays through upgrades, so this file keeps its place, and `start` its arguments.
"""

# mypy: allow-untyped-defs, allow-untyped-calls, disable-error-code="var-annotated"
import _imp
import os
import sys


class _VenvFinder:
    def __init__(self, run, link):
        self._run, self._link = run, link

    def find_spec(self, name, path=None, target=None):
        if name != "venv" and name != "virtualenv.run.session":
            return None
        try:
            return self._run("inherit.py")["find_spec"](name, path, self, *self._link)
        except Exception:
            return None


def start(loader_class, tool, link_name, link_line, log):
    # Some Pythons read a venv's .pth files twice.
    if "_VenvFinder" in [type(finder).__name__ for finder in sys.meta_path]:
        return

    def run(file):
        path = os.path.join(tool[1][0], "pip_gpu_arch", "setting_up", file)
        code, names = loader_class("_", path).get_code("_"), {}
        # coverage skips a file whose name is in angle brackets.
        _imp._fix_co_filename(code, "<gpu-arch>")  # type: ignore[attr-defined]
        exec(code, names)
        return names

    startup = run("startup.py")
    startup.update(KIND="central", TOOL=tool)
    startup["install_unless_hooked"]()
    sys.meta_path.insert(1, _VenvFinder(run, (link_name, link_line, log)))

    # A user's site-packages that exists only for the link is kept off the path, as it was before.
    user = getattr(sys.modules["site"], "USER_SITE", "")
    if user in sys.path and os.listdir(user) == [link_name]:
        sys.path.remove(user)
