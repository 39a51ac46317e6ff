"""Says which hook of ours an interpreter runs at its start. It runs with -S, in any Python 3.

`site` decides which folders count, but of their start-up code only gpu-arch's is run. The argument
is PYTHONPATH, which was kept from the variables so that nothing on it stands in for our imports.
"""

# mypy: allow-untyped-defs, allow-untyped-calls
import json
import os
import re
import site
import sys
from importlib.util import find_spec


def _read(path):
    try:
        with open(path, "rb") as file:
            return file.read().decode("utf-8-sig", "replace")
    except OSError:
        return ""


def _add_folder(folder, known_paths=None, *args, **kwargs):
    if folder in sys.path or not os.path.isdir(folder):
        return known_paths
    sys.path.append(folder)
    names = sorted(os.listdir(folder))
    for name in names:
        stem, suffix = os.path.splitext(name)
        if suffix not in (".pth", ".start"):
            continue
        # PEP 829: a .start file replaces the code in its .pth twin, which 3.18 no longer runs.
        has_start = sys.version_info >= (3, 15) and stem + ".start" in names
        runs_pth = not has_start and sys.version_info < (3, 18)
        is_ours = name.startswith("_gpu_arch_")
        for line in filter(str.strip, _read(os.path.join(folder, name)).splitlines()):
            if suffix == ".start":
                if is_ours and has_start:
                    module, _, function = line.partition(":")
                    getattr(__import__(module), function)()
            elif not line.startswith(("#", "import ", "import\t")):
                sys.path.append(os.path.join(folder, line.rstrip()))
            elif is_ours and runs_pth:
                exec(line, {})
    return known_paths


def _hook():
    """Return whether there is one, and whether it finds gpu-arch and works in this Python."""
    for finder in sys.meta_path:
        if type(finder).__name__ == "_PipFinder":
            # A retired hook has no `tool`.
            folder = finder.tool()[1][0] if hasattr(finder, "tool") else os.devnull
            has_tool = os.path.isdir(os.path.join(folder, "pip_gpu_arch"))
            return True, has_tool and sys.version_info >= (3, 8)
    return False, False


def _pip_version():
    spec = find_spec("pip")
    text = _read(spec.origin) if spec and spec.origin else ""
    version = re.search(r"""^__version__ = ["'](.+)["']""", text, re.MULTILINE)
    return version.group(1) if version else ""


standard_library = sys.path[1:]
# A ._pth file isolates its Python, and decides for itself whether `site` runs, -S or not.
runs_site = not (sys.flags.isolated and sys.flags.no_site)
if not sys.flags.isolated:
    sys.path[:] = [*filter(None, sys.argv[1].split(os.pathsep)), *standard_library]
    site.addsitedir = _add_folder  # type: ignore[assignment]
    if hasattr(site, "StartupState"):
        site.StartupState.addsitedir = staticmethod(_add_folder)
    site.execsitecustomize = site.execusercustomize = lambda: None
    site.main()
answer = [*_hook(), sys.version_info[:2], _pip_version(), runs_site]
print("\ngpu-arch " + json.dumps({"hook": answer}))
