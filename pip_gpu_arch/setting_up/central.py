"""Runs at the start of every linked Python, and waits for pip, venv or virtualenv to be imported.

The central hook runs this file from its bytecode, since compiling it would take a millisecond. That
hook stays through upgrades, so this file keeps its place, and `start` its arguments. Python 3.5
must parse all this.
"""

# mypy: allow-untyped-defs, allow-untyped-calls, disable-error-code="var-annotated"
import os
import sys

_PIP_MODULES = ("pip._internal.cli.main_parser", "pip._internal.cli.req_command")
_VENV_MODULES = ("venv", "virtualenv.run.session")


def _find_spec(tool, folder, file, *arguments):
    """Call `find_spec` in a file of gpu-arch's, and leave no module and no bytecode."""
    names = {}
    try:
        with open(os.path.join(tool[1][0], "pip_gpu_arch", folder, file), "rb") as source:
            exec(source.read(), names)
        return names["find_spec"](*arguments)
    except Exception:
        return None


# Start-up files of all releases know each other's finders by this name, and keep only one.
class _PipFinder:
    def __init__(self, installer, tool):
        self.installer, self._tool = installer, tool

    def tool(self):
        return self._tool

    def find_spec(self, name, path=None, target=None):
        if name not in _PIP_MODULES:
            return None
        return _find_spec(self._tool, "hook", "loader.py", name, path, self, self._tool)


class _VenvFinder:
    def __init__(self, tool, link):
        self._tool, self._link = tool, link

    def find_spec(self, name, path=None, target=None):
        if name not in _VENV_MODULES:
            return None
        return _find_spec(self._tool, "setting_up", "inherit.py", name, path, self, *self._link)


def install(installer, tool):
    """Hook pip once it is imported, in place of any other hook of ours."""
    others = [finder for finder in sys.meta_path if type(finder).__name__ != "_PipFinder"]
    sys.meta_path[:] = [_PipFinder(installer, tool), *others]


def start(_loader_class, tool, link_name, link_line, log):
    """Watch for the import of pip, venv and virtualenv. New venvs log their link in `log`."""
    if os.name != "nt" and os.geteuid() == 0 and os.stat(tool[1][0]).st_uid != 0:
        _remove_roots_bytecode(tool)

    # Some Pythons read a venv's .pth files twice, and some read two links.
    finders = [type(finder).__name__ for finder in sys.meta_path]
    if "_PipFinder" not in finders:
        install(("pip", "install"), tool)
    if "_VenvFinder" not in finders:
        sys.meta_path.insert(1, _VenvFinder(tool, (link_name, link_line, log)))

    # A user's site-packages that exists only for the link is kept off the path, as it was before.
    user = getattr(sys.modules["site"], "USER_SITE", "")
    if user in sys.path:
        names, stem = os.listdir(user), link_name.partition(".")[0]
        # A .start file there needs the path, unless this call shows that its module is found.
        if stem in sys.modules:
            names = [name for name in names if name not in (stem, stem + ".start")]
        if names == [link_name]:
            sys.path.remove(user)


def _remove_roots_bytecode(tool):
    """Remove what loading this file has just left in another user's gpu-arch."""
    cache = os.path.join(tool[1][0], "pip_gpu_arch", "setting_up", "__pycache__")
    path = os.path.join(cache, "central." + sys.implementation.cache_tag)
    path += ".opt-" + str(sys.flags.optimize) + ".pyc" if sys.flags.optimize else ".pyc"
    try:
        if os.stat(path).st_uid == 0:
            os.unlink(path)
            os.rmdir(cache)
    except OSError:
        pass
