"""Gives each venv that this Python makes, by venv or by virtualenv, the link to the central hook.

`central.py` runs this file when either is imported, in any Python from 3.8, and leaves no module.
"""

import contextlib
import functools
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LINK_FILE = "_gpu_arch_link.pth"
#: In the user's data folder: the hook of `setup`, and the log of the venvs that inherit its link.
USERS_HOOK, USERS_LOG = "pip-hook.py", "inherited-1.txt"
OLDEST_PYTHON = (3, 8)
#: From this Python on, start-up code belongs in .start files. 3.18 runs none in .pth files.
PEP_829 = (3, 15)
_START_MODULE = """\
# Written by gpu-arch: start module 1.
def start():
    {line}
    del sys.modules[__name__]
"""


def link_line(hook: str) -> str:
    """Return a line that runs a hook, and does nothing where that cannot be read."""
    program = (
        f"try:\n with open({hook!a}, 'rb') as file: exec(file.read(), {{}})\nexcept Exception: pass"
    )
    return f"import sys; exec({program!a}, {{}})\n"


def link_files(name: str, line: str, version: "tuple[int, ...]") -> "dict[str, str]":
    """Return the text of a link's files by their paths in site-packages, in the order to write.

    A .start file can only name a module, so a package holds the line of the .pth file `name`.
    """
    if version < PEP_829:
        return {name: line}
    stem = os.path.splitext(name)[0]
    return {
        # A file in that folder's place keeps root's bytecode out of a user's site-packages.
        os.path.join(stem, "__pycache__"): "",
        os.path.join(stem, "__init__.py"): _START_MODULE.format(line=line.strip()),
        stem + ".start": stem + ":start\n",
        name: line,
    }


def site_folders(prefix: str) -> "list[str]":
    """Return a venv's site-packages. It has several if its Python was upgraded in place."""
    import glob

    library = "Lib" if os.name == "nt" else "lib/*"
    return sorted(glob.glob(os.path.join(glob.escape(prefix), library, "site-packages")))


def find_spec(name: str, path: "Any", finder: "Any", link_name: str, line: str, log: str) -> "Any":
    """Return the usual spec of venv or virtualenv, with a loader that wraps venv creation."""
    for other in sys.meta_path:
        if other is finder or not hasattr(other, "find_spec"):
            continue
        spec = other.find_spec(name, path)
        if spec is None:
            continue
        # Only this kind of loader belongs to one module. A zip file's loader serves many.
        if type(spec.loader).__name__ == "SourceFileLoader":
            _wrap_once_loaded(spec.loader, functools.partial(write_link, link_name, line, log))
        return spec
    return None


def write_link(name: str, line: str, log: str, folder: str, version: "tuple[int, ...]") -> None:
    folder = os.path.abspath(folder)
    # Only `setup` keeps a log, and its link must not go into another user's venv.
    if log:
        if os.name != "nt" and os.stat(os.path.dirname(log)).st_uid != os.geteuid():
            return
        # `setup --undo` reads the log. An unlogged link is harmless once the hook is gone.
        with contextlib.suppress(OSError), open(log, "ab", opener=_open_for_owner) as file:
            file.write(os.fsencode(os.path.join(folder, name)) + b"\n")
    for path, text in link_files(name, line, version).items():
        _write_whole(os.path.join(folder, path), text)


def _open_for_owner(path: str, flags: int) -> int:
    """Open a file that only its owner may write, whatever the umask."""
    return os.open(path, flags, 0o644)


def _write_whole(path: str, text: str) -> None:
    os.makedirs(os.path.dirname(path), 0o755, exist_ok=True)
    partial = path + ".partial"
    try:
        with open(partial, "wb", opener=_open_for_owner) as file:
            file.write(text.encode("ascii"))
        os.replace(partial, path)
    finally:
        if os.path.exists(partial):
            os.unlink(partial)


def _wrap_once_loaded(loader: "Any", write_link: "Any") -> None:
    def exec_module(module: "Any") -> None:
        del loader.exec_module
        loader.exec_module(module)
        if hasattr(module, "EnvBuilder"):
            _link_after(module.EnvBuilder, "create", _made_by_venv, write_link)
        elif module.__name__ != "venv" and hasattr(module, "Session"):
            _link_after(module.Session, "run", _made_by_virtualenv, write_link)

    loader.exec_module = exec_module


def _made_by_venv(builder: "Any", env_dir: "Any") -> "dict[str, Any]":
    """Return each new site-packages, with the version of its Python."""
    return dict.fromkeys(site_folders(os.fspath(env_dir)), sys.version_info[:2])


def _made_by_virtualenv(session: "Any") -> "dict[str, Any]":
    """Return the new site-packages and its Python's version, unless that Python is too old."""
    version = tuple(session.interpreter.version_info[:2])
    return {str(session.creator.purelib): version} if version >= OLDEST_PYTHON else {}


def _link_after(owner: "Any", method: str, folders_made: "Any", write_link: "Any") -> None:
    plain = getattr(owner, method, None)
    if plain is None:
        return

    @functools.wraps(plain)
    def make_and_link(*args: "Any", **kwargs: "Any") -> "Any":
        result = plain(*args, **kwargs)
        with contextlib.suppress(Exception):  # a venv with no link is still a venv
            for folder, version in folders_made(*args, **kwargs).items():
                write_link(folder, version)
        return result

    setattr(owner, method, make_and_link)
