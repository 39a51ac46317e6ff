"""Where plain `uv` and `uvx` come in after `gpu-arch setup`.

Every `uv run` pays for this, so it does not look up gpu-arch's commands. The shell functions run
this file by its path and stay through upgrades, so it keeps its place and its arguments.
"""

from __future__ import annotations

import os
import sys

_ABOUT_UVX: tuple[list[str], ...] = ([], ["-h"], ["--help"], ["-V"], ["--version"])


def uv() -> int:
    return _launch(sys.argv[1:])


def uvx() -> int:
    words = sys.argv[1:]
    # The real uvx runs `uv tool uvx`, which is `uv tool run` but for what it says of itself.
    return _launch(["tool", "uvx" if words in _ABOUT_UVX else "run", *words])


def _launch(words: list[str]) -> int:
    try:
        from gpu_arch.cli import run_one
        from pip_gpu_arch.uv.command import COMMAND
    except Exception as error:
        # It takes uv to mend a half-installed gpu-arch.
        import subprocess

        print(f"gpu-arch: warning: nothing is filtered: {error!a}", file=sys.stderr)
        return subprocess.call(["uv", *words])
    return run_one(COMMAND, words, "gpu-arch uv")


def _from_shell_function() -> int:
    """Its arguments are the shell's LC_CTYPE, `uv` or `uvx`, and what the user typed."""
    locale, program = sys.argv.pop(1), sys.argv.pop(1)
    # In the C locale Python sets this variable, which the user's program would inherit.
    if os.environ.pop("LC_CTYPE", None) and locale:
        os.environ["LC_CTYPE"] = locale
    # `-I` leaves out the user's site-packages, where gpu-arch may be.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    return uvx() if program == "uvx" else uv()


if __name__ == "__main__":
    sys.exit(_from_shell_function())
