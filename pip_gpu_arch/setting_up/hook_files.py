"""Describes the files that hook pip and conda: a central hook, and `.pth` links that run it.

`setup` keeps one hook in the user's data folder. `enable` keeps one in the environment itself,
where all its users can read it. Deleting a hook turns off every link to it. conda's link runs
`conda_loader.py` instead.
"""

from __future__ import annotations

import ast
import glob
import os
import sys
from importlib.util import find_spec

from gpu_arch.base.data import data_folder
from gpu_arch.base.files import read_bytes, read_text
from gpu_arch.base.names import CONDA_LINK
from gpu_arch.base.pythons import locate
from gpu_arch.doctor.protection import Entry, Kind
from gpu_arch.doctor.python import (
    OLDEST_CONDA_PYTHON,
    Python,
    conda_version_in,
    fault_of_conda,
    is_conda_base,
    probe,
)
from gpu_arch.errors import InputError
from pip_gpu_arch.hook import ToolLocation
from pip_gpu_arch.setting_up import central
from pip_gpu_arch.setting_up.inherit import (
    LINK_FILE,
    PEP_829,
    USERS_HOOK,
    USERS_LOG,
    link_files,
    link_line,
)
from pip_gpu_arch.setting_up.steps import Step

_ENABLED_HOOK = "gpu-arch-pip-hook.py"
#: The module that `enable` used to copy into site-packages.
_COPIED_HOOK = "_gpu_arch_pip_hook"
#: It is compiled at every start, so it only loads `central.py`, and imports no new module for that.
_CENTRAL_HOOK = """\
# Written by gpu-arch: central hook 1. Deleting this file turns off every link to it.
import _imp, _frozen_importlib_external as machinery
code = machinery.SourceFileLoader("_", {path}).get_code("_")
_imp._fix_co_filename(code, "<gpu-arch>")
exec(code)
start(machinery.SourceFileLoader, *{arguments})
"""
#: The helper imports only from the folders of these packages, which some systems keep apart.
_HELPER_NEEDS = "pip_gpu_arch gpu_arch packaging platformdirs pynvml resolvelib".split()
#: The link of `enable`. Under the name of `setup`'s link, `setup --undo` would remove it.
SHARED_CONDA_LINK = "_gpu_arch_shared_conda.pth"
#: The loader may be what cannot be read, so the link itself has to tell the user.
_CONDA_PROGRAM = """# Written by gpu-arch: conda link 2.
class _CondaFinder:
 is_due = True
 def find_spec(self, name, path=None, target=None):
  if name == 'conda.plugins.manager' and self.is_due:
   self.is_due, loader = False, {{}}
   try:
    with open({loader}, 'rb') as file: exec(file.read(), loader)
    loader['install']({tool})
   except {ignored}: pass
   except Exception as error: self.warn(error)
 def warn(self, error):
  import contextlib, os
  installs = {{'create', 'install', 'update', 'upgrade'}}.intersection(sys.argv[1:3])
  if installs and os.environ.get('GPU_ARCH_MODE') != 'off':
   cause = f'cannot read {{error.filename}}: {{error.strerror}}' if isinstance(error, OSError) \\
    else repr(error)
   with contextlib.suppress(Exception):
    sys.stderr.write(f'gpu-arch: warning: nothing is filtered ({{cause}}); ' + {cure})
sys.meta_path.insert(1, _CondaFinder())"""
#: A base gets a link for each Python that it may move to, up to this minor at least.
_NEWEST_CONDA_MINOR = 17


def this_tool() -> ToolLocation:
    """Locate this gpu-arch. Inside a linked conda, its Python is not the running one."""
    for finder in sys.meta_path:
        if type(finder).__name__ == "_ToolImporter":
            return ToolLocation(*vars(finder)["tool"])
    folders = []
    for spec in filter(None, map(find_spec, _HELPER_NEEDS)):
        folder = os.path.dirname(spec.origin or "")
        folders.append(os.path.dirname(folder) if spec.submodule_search_locations else folder)
    return ToolLocation(sys.executable, list(dict.fromkeys(folders)))


def users_hook() -> str:
    return os.path.join(data_folder(), USERS_HOOK)


def enabled_hook(site_packages: str) -> str:
    return os.path.join(site_packages, _ENABLED_HOOK)


def hook_step(hook: str, log: str = "") -> Step:
    arguments = (tuple(this_tool()), LINK_FILE, link_line(hook), log)
    text = _CENTRAL_HOOK.format(path=ascii(central.__file__), arguments=ascii(arguments))
    return Step("pip", hook, text)


def enable_steps(site_packages: str, version: tuple[int, ...]) -> list[Step]:
    """Return the steps that give an environment a hook of its own, and a link to that."""
    hook = enabled_hook(site_packages)
    return [hook_step(hook), *link_steps(site_packages, version, link_line(hook))]


def link_steps(
    site_packages: str,
    version: tuple[int, ...],
    line: str,
    name: str = LINK_FILE,
    purpose: str = "pip",
) -> list[Step]:
    files = link_files(name, line, version)
    return [Step(purpose, os.path.join(site_packages, file), files[file]) for file in files]


def link_entries(site_packages: str, name: str = LINK_FILE) -> list[Entry]:
    """Return every path that a link may consist of, in any Python."""
    entries = [Entry(Kind.HOLDER, os.path.join(site_packages, os.path.splitext(name)[0]))]
    for file in link_files(name, "", PEP_829):
        entries.append(Entry(Kind.FILE, os.path.join(site_packages, file), "pip"))
    return entries


def has_link(site_packages: str) -> bool:
    return os.path.exists(os.path.join(site_packages, LINK_FILE))


def is_enabled(site_packages: str) -> bool:
    """Return whether the link there leads to a hook of `enable`, which `setup` leaves alone."""
    try:
        line = read_text(os.path.join(site_packages, LINK_FILE))
        program = ast.literal_eval(line.removeprefix("import sys; exec").strip())[0]
        hook = ast.literal_eval(program.partition("open")[2].rpartition(" as file")[0])[0]
        return os.path.basename(hook) == _ENABLED_HOOK and os.path.exists(hook)
    except (InputError, SyntaxError, ValueError, TypeError, LookupError):
        return False


def inheritance_log() -> str:
    """Return the file where each venv that inherits the user's link adds its path, on a line."""
    return os.path.join(data_folder(), USERS_LOG)


def inheriting_folders() -> list[str]:
    log = inheritance_log()
    lines = read_bytes(log, log).splitlines() if os.path.isfile(log) else []
    links = [os.path.split(os.fsdecode(line)) for line in lines]
    # A full disk may have cut a line short.
    return [folder for folder, name in links if name == LINK_FILE]


def copied_hook_entries(site_packages: str) -> list[Entry]:
    return _module_entries(site_packages, _COPIED_HOOK)


def has_retired_hook(site_packages: str) -> bool:
    """Return whether a copied hook is too old to filter. It would take the place of a link."""
    try:
        return "hook file 2" not in read_text(os.path.join(site_packages, f"{_COPIED_HOOK}.py"))
    except InputError:
        return False


def pythonpath_hook_entries() -> list[Entry]:
    """Return what `enable --user` kept in the data folder."""
    folder = os.path.join(data_folder(), "hook")
    return [
        Entry(Kind.HOLDER, folder),
        Entry(Kind.HOLDER, os.path.join(folder, "__pycache__")),
        *_module_entries(folder, "_gpu_arch_user_hook"),
        *_module_entries(folder, "sitecustomize"),
    ]


def _module_entries(folder: str, name: str) -> list[Entry]:
    """Return a module's files, followed by the start-up files that import it."""
    paths = glob.glob(os.path.join(glob.escape(folder), "__pycache__", f"{name}.*.pyc"))
    paths += [os.path.join(folder, name + suffix) for suffix in (".pyc", ".py", ".start", ".pth")]
    return [Entry(Kind.FILE, path, "pip") for path in paths]


def check_conda_base(base: str) -> None:
    if not is_conda_base(base):
        raise InputError(f"{base} has no conda; name the folder that `conda info --base` prints")


def conda_python(base: str) -> Python:
    """Return the Python of a conda that can run the plugin."""
    check_conda_base(base)
    fault = fault_of_conda(conda_version_in(base))
    if fault:
        raise InputError(fault)
    python = probe(locate(base))
    if not python or python.version < OLDEST_CONDA_PYTHON:
        raise InputError(f"{base} needs Python 3.10; run `conda install -n base python=3.12`")
    return python


def conda_sites(python: Python) -> dict[str, tuple[int, ...]]:
    """Return the site-packages and version of each Python that a base may get, its own last.

    A change of Python moves only conda's own packages, and no hook of ours runs if mamba makes it.
    """
    sites: dict[str, tuple[int, ...]] = {}
    newest = max(_NEWEST_CONDA_MINOR, python.version[1] + 2)
    for minor in range(OLDEST_CONDA_PYTHON[1], newest + 1):
        site = os.path.join(python.prefix, "lib", f"python3.{minor}", "site-packages")
        if os.name != "nt" and site != python.site:
            sites[site] = (3, minor)
    return sites | {python.site: python.version}


def conda_steps(python: Python) -> list[Step]:
    """Return the steps that link conda to this gpu-arch, unless it has a copy from `enable`."""
    if os.path.exists(os.path.join(python.site, SHARED_CONDA_LINK)):
        raise InputError(f"{python.prefix} is enabled for all its users")
    steps = []
    for site, version in conda_sites(python).items():
        steps += conda_link_steps(site, version, this_tool(), CONDA_LINK, is_optional=True)
    return steps


def conda_link_steps(
    site: str, version: tuple[int, ...], tool: ToolLocation, name: str, is_optional: bool
) -> list[Step]:
    """Return the steps of one link. An optional one is silent once gpu-arch is uninstalled."""
    program = _CONDA_PROGRAM.format(
        loader=ascii(tool.path("pip_gpu_arch", "setting_up", "conda_loader.py")),
        tool=ascii(tuple(tool)),
        ignored="FileNotFoundError" if is_optional else "()",
        cure=ascii("have this conda's owner run `gpu-arch enable --conda` on it\n"),
    )
    line = f"import sys; exec({program!a}, {{'sys': sys}})\n"
    return link_steps(site, version, line, name, "conda")
