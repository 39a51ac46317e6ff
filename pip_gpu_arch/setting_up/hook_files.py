"""Writes and removes the files through which plain pip comes to be filtered."""

from __future__ import annotations

import contextlib
import glob
import os
import py_compile
import sys
from importlib.util import find_spec

from gpu_arch.doctor.setup_record import data_folder
from gpu_arch.errors import InputError
from gpu_arch.files import check_replaceable, read_bytes, read_text, save
from gpu_arch.names import ENVIRONMENT_HOOK, USER_HOOK
from pip_gpu_arch.hook.tool import Tool
from pip_gpu_arch.setting_up import central, startup, user_site

LINK_FILE = "_gpu_arch_link.pth"
#: It is compiled at every start, so it only loads `central.py`, and imports no new module for that.
_CENTRAL_HOOK = """\
# Written by gpu-arch: central hook 1. Deleting this file turns off every link to it.
import _imp, _frozen_importlib_external as machinery
code = machinery.SourceFileLoader("_", {path}).get_code("_")
_imp._fix_co_filename(code, "<gpu-arch>")
exec(code)
start(machinery.SourceFileLoader, *{orders})
"""
_SITECUSTOMIZE = "sitecustomize"
#: The helper runs with no site-packages but the folders of these. Some systems keep each apart.
_HELPER_NEEDS = (
    "pip_gpu_arch",
    "gpu_arch",
    "charset_normalizer",
    "packaging",
    "platformdirs",
    "pynvml",
    "resolvelib",
)


def this_tool() -> Tool:
    """Inside a conda that links to gpu-arch, its Python is not the one that is running."""
    for finder in sys.meta_path:
        if type(finder).__name__ == "_ToolImporter":
            return Tool(*vars(finder)["tool"])
    folders = []
    for spec in filter(None, map(find_spec, _HELPER_NEEDS)):
        folder = os.path.dirname(spec.origin or "")
        folders.append(os.path.dirname(folder) if spec.submodule_search_locations else folder)
    return Tool(sys.executable, list(dict.fromkeys(folders)))


# One environment's own hook.


def write_environment_hook(site_packages: str, has_gpu_arch: bool) -> None:
    """An environment that `has_gpu_arch` is given no path, so that it can be moved."""
    stem = os.path.join(site_packages, ENVIRONMENT_HOOK)
    _save_module(f"{stem}.py", _startup_text("environment", None if has_gpu_arch else this_tool()))
    # PEP 829 moves start-up code from .pth files to .start files.
    save(f"{stem}.start", f"{ENVIRONMENT_HOOK}:install\n")
    save(f"{stem}.pth", f"import {ENVIRONMENT_HOOK}; {ENVIRONMENT_HOOK}.install()\n")


def remove_environment_hook(site_packages: str) -> None:
    _remove_module(site_packages, ENVIRONMENT_HOOK)


# The hook for PYTHONPATH.


def write_user_hook(folder: str) -> None:
    if os.pathsep in folder or not folder.isprintable():
        raise InputError(f"{folder!r} cannot stand in PYTHONPATH; choose a plainer folder")
    path = os.path.join(folder, f"{_SITECUSTOMIZE}.py")
    check_replaceable(path, lambda text: USER_HOOK in text, "choose another folder")
    save(os.path.join(folder, f"{USER_HOOK}.py"), _self_starting_text("user"))
    _save_module(path, read_text(user_site.__file__))


def remove_user_hook(folder: str) -> None:
    for name in (_SITECUSTOMIZE, USER_HOOK):
        _remove_module(folder, name)
    for empty in (os.path.join(folder, "__pycache__"), folder, os.path.dirname(folder)):
        with contextlib.suppress(OSError):
            os.rmdir(empty)


# The central hook, which any number of Pythons link to. Deleting it turns them all off.


def central_hook_path() -> str:
    return os.path.join(data_folder(), "pip-hook.py")


def central_hook_text() -> str:
    orders = (tuple(this_tool()), LINK_FILE, link_line(), inheritance_log())
    return _CENTRAL_HOOK.format(path=ascii(central.__file__), orders=ascii(orders))


def link_line() -> str:
    """It does nothing where the central hook cannot be read, as on another machine."""
    program = (
        f"try:\n with open({central_hook_path()!a}, 'rb') as file: exec(file.read(), {{}})\n"
        "except Exception: pass"
    )
    return f"import sys; exec({program!a}, {{}})\n"


def link_path(site_packages: str) -> str:
    return os.path.join(site_packages, LINK_FILE)


def inheritance_log() -> str:
    """Each venv that inherits the link adds its path here, on a line. The 1 is that format's."""
    return os.path.join(data_folder(), "inherited-1.txt")


def inherited_links() -> list[str]:
    log = inheritance_log()
    lines = read_bytes(log, log).splitlines() if os.path.isfile(log) else []
    # A full disk may have cut a line short.
    return [path for path in map(os.fsdecode, lines) if os.path.basename(path) == LINK_FILE]


def _startup_text(kind: str, tool: Tool | None) -> str:
    stored = tuple(tool) if tool else None
    return f"{read_text(startup.__file__)}\n\nKIND = {kind!a}\nTOOL = {stored!a}\n"


def _self_starting_text(kind: str) -> str:
    return _startup_text(kind, this_tool()) + "install_unless_hooked()\n"


def _save_module(path: str, text: str) -> None:
    save(path, text)
    with contextlib.suppress(OSError):  # without it, a read-only folder compiles at each start
        py_compile.compile(path)


def _remove_module(folder: str, name: str) -> None:
    # The files that import it go first.
    paths = [os.path.join(folder, name + suffix) for suffix in (".pth", ".start", ".py", ".pyc")]
    remove(paths + glob.glob(os.path.join(glob.escape(folder), "__pycache__", f"{name}.*.pyc")))


def remove(paths: list[str]) -> None:
    for path in paths:
        try:
            os.unlink(path)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InputError(f"cannot remove {path}: {error.strerror}; ask its owner") from None
