"""The entry points of plain `uv` and `uvx` after `gpu-arch setup`.

The shims run this file by its path and outlast upgrades, so it keeps its place and its arguments.
"""

from __future__ import annotations

import gc
import os
import sys


def uv() -> int:
    return _launch("uv", sys.argv[1:])


def uvx() -> int:
    return _launch("uvx", sys.argv[1:])


def _launch(program: str, words: list[str]) -> int:
    # Collecting garbage would only slow down so short a process.
    gc.set_threshold(100_000)
    try:
        from gpu_arch.errors import GpuArchError
        from pip_gpu_arch.uv.dispatch import main
    except Exception as error:
        # It takes uv to mend a half-installed gpu-arch.
        print(f"gpu-arch: warning: nothing is filtered: {error!a}", file=sys.stderr, flush=True)
        if os.path.dirname(program):
            os.execv(program, [program, *words])
        import subprocess

        return subprocess.call([program, *words])

    try:
        return main(program, words)
    except GpuArchError as error:
        from gpu_arch.base.terminal import printable, say

        say(printable(f"error: {error}"))
        return 2
    finally:
        gc.freeze()


def _from_shim() -> int:
    """Launch with a shim's arguments: the shell's LC_CTYPE, the real program, the user's words."""
    locale, program, *words = sys.argv[1:]
    # In the C locale Python sets this variable, which the user's program would inherit.
    if os.environ.pop("LC_CTYPE", None) and locale:
        os.environ["LC_CTYPE"] = locale
    # Root must leave no file in a user's installation.
    sys.dont_write_bytecode = os.stat(__file__).st_uid != os.geteuid()
    # `-I` leaves out the user's site-packages, where gpu-arch may be.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    return _launch(program, words)


if __name__ == "__main__":
    sys.exit(_from_shim())
