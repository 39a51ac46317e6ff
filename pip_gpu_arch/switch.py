"""`gpu-arch enable` and `disable`."""

from __future__ import annotations

import argparse
import contextlib
import os
import site
import sys
import sysconfig
from importlib.util import cache_from_source

from gpu_arch.cli.command import FINE, Command
from gpu_arch.errors import InputError
from gpu_arch.files import read_text, save
from gpu_arch.terminal import printable
from pip_gpu_arch import startup

_MODULE = "_gpu_arch_pip_hook"
_SUFFIXES = (".pth", ".start", ".py")


def _stem() -> str:
    """Beside gpu-arch itself: in the user's site-packages if it was installed with --user."""
    user = site.getusersitepackages()
    mine = site.ENABLE_USER_SITE and __file__.startswith(user + os.sep)
    return os.path.join(user if mine else sysconfig.get_path("purelib"), _MODULE)


def _enable(_: argparse.Namespace) -> int:
    import py_compile

    stem = _stem()
    save(f"{stem}.py", read_text(startup.__file__))
    with contextlib.suppress(OSError):  # without it, a read-only environment compiles at each start
        py_compile.compile(f"{stem}.py")
    # PEP 829 moves start-up code from .pth files to .start files.
    save(f"{stem}.start", f"{_MODULE}:install\n")
    save(f"{stem}.pth", f"import {_MODULE}; {_MODULE}.install()\n")
    print(f"pip in {printable(sys.prefix)} now leaves out wheels that do not fit the GPUs.")
    return FINE


def _disable(_: argparse.Namespace) -> int:
    stem = _stem()
    for path in (*(stem + suffix for suffix in _SUFFIXES), cache_from_source(f"{stem}.py")):
        try:
            os.unlink(path)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InputError(f"cannot remove {path}: {error.strerror}; ask its owner") from None
    print(f"pip in {printable(sys.prefix)} is not filtered.")
    return FINE


ENABLE = Command("make plain pip in this environment filter", lambda _: None, _enable)
DISABLE = Command("undo `enable`", lambda _: None, _disable)
