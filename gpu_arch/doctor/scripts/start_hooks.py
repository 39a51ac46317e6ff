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
    for name in sorted(os.listdir(folder)):
        lines = _read(os.path.join(folder, name)).splitlines() if name.endswith(".pth") else []
        for line in filter(str.strip, lines):
            if not line.startswith(("#", "import ", "import\t")):
                sys.path.append(os.path.join(folder, line.rstrip()))
            elif name.startswith("_gpu_arch_"):
                exec(line, {})
    return known_paths


def _run_our_sitecustomize():
    """Only the first on the path is run. Ours goes on to the next, so the others are hidden."""
    spec = find_spec("sitecustomize")
    if spec and spec.origin and "_gpu_arch_user_hook" in _read(spec.origin):
        whole_path = sys.path[:]
        sys.path[:] = [os.path.dirname(spec.origin), *standard_library]
        __import__("sitecustomize")
        sys.path[:] = whole_path


def _hook():
    """Its kind, and whether it finds gpu-arch and works in this Python."""
    for finder in sys.meta_path:
        if type(finder).__name__ != "_PipFinder":
            continue
        if hasattr(finder, "kind") and hasattr(finder, "tool"):
            kind, folder, oldest = finder.kind, finder.tool()[1][0], (3, 8)
        else:
            # The hooks of 0.1 find gpu-arch by `_folders`, or by import.
            kind = "user" if "user" in type(finder).__module__ else "environment"
            folder, oldest = getattr(finder, "_folders", {}).get("pip_gpu_arch"), (3, 10)
        if folder:
            is_live = os.path.isdir(os.path.join(folder, "pip_gpu_arch"))
        else:
            is_live = bool(find_spec("pip_gpu_arch"))
        return kind, is_live and sys.version_info >= oldest
    return "", False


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
    site.execsitecustomize = _run_our_sitecustomize
    site.execusercustomize = lambda: None
    site.main()
answer = [*_hook(), sys.version_info[:2], _pip_version(), runs_site]
print("\ngpu-arch " + json.dumps({"hook": answer}))
