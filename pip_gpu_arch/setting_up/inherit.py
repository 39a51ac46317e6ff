"""Gives each venv that this Python makes, by venv or by virtualenv, the link to the central hook.

`central.py` runs this file when either is imported, in any Python from 3.8, and leaves no module.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OLDEST_PYTHON = (3, 8)


def site_folders(prefix: str) -> "list[str]":
    """A venv's site-packages. It has several if its Python was upgraded in place."""
    import glob

    library = "Lib" if os.name == "nt" else "lib/*"
    return sorted(glob.glob(os.path.join(glob.escape(prefix), library, "site-packages")))


def find_spec(name: str, path: "Any", finder: "Any", link_name: str, line: str, log: str) -> "Any":
    """The spec that the other finders give, with a loader that also wraps the module's maker."""
    for other in sys.meta_path:
        if other is finder or not hasattr(other, "find_spec"):
            continue
        spec = other.find_spec(name, path)
        if spec is None:
            continue
        # Each such module has a loader to itself. That of a zip file serves many.
        if type(spec.loader).__name__ == "SourceFileLoader":
            _wrap_once_loaded(spec.loader, _Link(link_name, line, log))
        return spec
    return None


class _Link:
    def __init__(self, name: str, line: str, log: str) -> None:
        self._name, self._line, self._log = name, line, log

    def write(self, site_packages: str) -> None:
        """Whole or not at all, and logged first, so that `setup --undo` finds it."""
        path = os.path.join(os.path.abspath(site_packages), self._name)
        with open(self._log, "ab") as log:
            log.write(os.fsencode(path) + b"\n")
        partial = path + ".partial"
        try:
            with open(partial, "wb") as file:
                file.write(self._line.encode("ascii"))
            os.replace(partial, path)
        finally:
            if os.path.exists(partial):
                os.unlink(partial)


def _wrap_once_loaded(loader: "Any", link: _Link) -> None:
    def exec_module(module: "Any") -> None:
        del loader.exec_module
        loader.exec_module(module)
        if hasattr(module, "EnvBuilder"):
            _link_after(module.EnvBuilder, "create", _made_by_venv, link)
        elif module.__name__ != "venv" and hasattr(module, "Session"):
            _link_after(module.Session, "run", _made_by_virtualenv, link)

    loader.exec_module = exec_module


def _made_by_venv(builder: "Any", env_dir: "Any") -> "list[str]":
    return site_folders(os.fspath(env_dir))


def _made_by_virtualenv(session: "Any") -> "list[str]":
    """It can make an environment for another Python, even Python 2."""
    if tuple(session.interpreter.version_info[:2]) < OLDEST_PYTHON:
        return []
    return [str(session.creator.purelib)]


def _link_after(owner: "Any", method: str, folders_made: "Any", link: _Link) -> None:
    import contextlib
    import functools

    plain = getattr(owner, method, None)
    if plain is None:
        return

    @functools.wraps(plain)
    def make_and_link(*args: "Any", **kwargs: "Any") -> "Any":
        result = plain(*args, **kwargs)
        with contextlib.suppress(Exception):  # a venv with no link is still a venv
            for folder in folders_made(*args, **kwargs):
                link.write(folder)
        return result

    setattr(owner, method, make_and_link)
