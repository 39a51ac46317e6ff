"""Describes the interpreter that runs it. It is started with -S, in a Python of any age.

`site` would run the environment's .pth and .start files and sitecustomize, and has no switch to
read the paths alone. So its functions that run code are replaced before it starts.

With an argument, it also runs gpu-arch's own start-up files and reports on the pip hook. That
argument is PYTHONPATH, which is kept out of the variables so that it cannot shadow these imports.
"""

# mypy: allow-untyped-defs, allow-untyped-calls
import json
import os
import re
import site
import sys
import sysconfig


def _read(path):
    try:
        with open(path, "rb") as file:
            return file.read().decode("utf-8-sig", "replace")
    except OSError:
        return ""


def _add_folder(folder, known_paths=None, *args, **kwargs):
    if not os.path.isdir(folder):
        return known_paths
    folders.append(folder)
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        if not name.endswith(".pth") or not os.path.isfile(path):
            continue
        # PEP 829: Python 3.18 runs no code in a .pth file. Our .start file runs the same line.
        runs_code = sys.version_info < (3, 18) or os.path.exists(path[:-4] + ".start")
        for line in _read(path).splitlines():
            if line.startswith(("import ", "import\t")):
                if runs_code and name.startswith("_gpu_arch_"):
                    our_start_up_lines.append(line)
            elif line.strip() and not line.startswith("#"):
                folders.append(os.path.join(folder, line.rstrip()))
    return known_paths


def _describe_hook(python_path):
    from importlib.util import find_spec

    # A ._pth file isolates its Python, and decides for itself whether `site` runs, -S or not.
    runs_site = not (sys.flags.isolated and sys.flags.no_site)
    if not sys.flags.isolated:
        sys.path[:] = list(filter(None, python_path.split(os.pathsep))) + sys.path[1:] + folders
        for line in our_start_up_lines:
            exec(line, {})

    has_hook = is_live = False
    for finder in sys.meta_path:
        if type(finder).__name__ == "_PipFinder":
            has_hook = True
            if hasattr(finder, "tool") and sys.version_info >= (3, 8):
                is_live = os.path.isdir(os.path.join(finder.tool()[1][0], "pip_gpu_arch"))
            break

    spec = find_spec("pip")
    text = _read(spec.origin) if spec and spec.origin else ""
    pip = re.search(r"""^__version__ = ["'](.+)["']""", text, re.MULTILINE)
    return [has_hook, is_live, pip.group(1) if pip else "", runs_site]


our_start_up_lines = []  # type: list[str]
folders = []  # type: list[str]
site.addsitedir = _add_folder  # type: ignore[assignment]
if hasattr(site, "StartupState"):  # from Python 3.15 on, `main` goes through this class (PEP 829)
    site.StartupState.addsitedir = staticmethod(_add_folder)
site.execsitecustomize = site.execusercustomize = lambda: None
site.main()

# sysconfig chose its prefix and its layout before `site` found the virtual environment.
base_prefix = getattr(sys, "base_prefix", sys.prefix)
prefixes = {"base": sys.prefix, "platbase": sys.prefix}
if sys.prefix != base_prefix and os.name != "nt":
    own_site = sysconfig.get_path("purelib", "posix_prefix", prefixes)
else:
    own_site = sysconfig.get_path("purelib", vars=prefixes)
marker = os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
answer = {
    "executable": sys.executable,
    "version": list(sys.version_info[:3]),
    "platform": sysconfig.get_platform(),
    "prefix": sys.prefix,
    "base_prefix": base_prefix,
    "folders": folders,
    "site": own_site,
    "user_site": site.getusersitepackages() if site.ENABLE_USER_SITE else "",
    "is_managed": sys.prefix == base_prefix and os.path.isfile(marker),
}
if sys.argv[1:]:
    answer["hook"] = _describe_hook(sys.argv[1])
print("\ngpu-arch " + json.dumps(answer))
