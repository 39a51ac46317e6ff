"""Writes the `uv` and `uvx` scripts that `gpu-arch setup` puts first on PATH."""

from __future__ import annotations

import os
import shlex
import sys

from pip_gpu_arch.uv import launch, venvs
from pip_gpu_arch.uv.dispatch import QUESTIONS

#: dash drops the variables whose names it cannot use, such as exported bash functions. bash hands
#: them on, and with `-p` it reads no start-up file.
_BASH = "#!/bin/bash -p\nset +p"
_TEXT = """\
{start}
# Written by `gpu-arch setup`: uv shim 1. `gpu-arch setup --undo` removes it.

# Find the real {program}, and note the PATH without this script.
_gpu_arch_real= _gpu_arch_others= _gpu_arch_left=$PATH:
while [ -n "$_gpu_arch_left" ]; do
  _gpu_arch_next=${{_gpu_arch_left%%:*}} _gpu_arch_left=${{_gpu_arch_left#*:}}
  _gpu_arch_file=${{_gpu_arch_next:-.}}/{program}
  case $_gpu_arch_file in */gpu-arch/bin/{program}) continue ;; esac
  if [ "$_gpu_arch_file" -ef "$0" ]; then continue; fi
  _gpu_arch_others=$_gpu_arch_others:$_gpu_arch_next
  if [ -z "$_gpu_arch_real" ] && [ -f "$_gpu_arch_file" ] && [ -x "$_gpu_arch_file" ]; then
    _gpu_arch_real=$_gpu_arch_file
  fi
done
if [ -z "$_gpu_arch_real" ]; then
  echo "{program}: command not found. Install uv, or run 'gpu-arch setup' to remove $0" >&2
  exit 127
fi
# The shims of pyenv, asdf and mise may search the PATH again, and must not come back here.
case $_gpu_arch_real in */shims/{program}) PATH=${{_gpu_arch_others#:}} ;; esac

# Nothing can be done after `exec`, so first see that our Python starts.
_gpu_arch_starts() {{
  [ -r {launch} ] || return
  case $({python} -V) in Python*) ;; *) return 1 ;; esac
  [ -r {library} ] || {python} -I -S -c ''
}}
case " $* " in
  {verbs})
    if _gpu_arch_starts </dev/null >/dev/null 2>&1; then
      exec {python} -I {launch} "${{LC_CTYPE-}}" "$_gpu_arch_real" "$@"
    fi ;;
esac
exec "$_gpu_arch_real" "$@"
"""


def shim_text(program: str) -> str:
    """Return the script that stands before `uv` or `uvx`. Without gpu-arch it runs the real one."""
    # A command line with none of these words installs nothing, and is spared a Python.
    verbs = sorted({f'*" {command[-1]} "*' for command in (*QUESTIONS, *venvs.COMMANDS)})
    return _TEXT.format(
        start=_BASH if os.access("/bin/bash", os.X_OK) else "#!/bin/sh",
        program=program,
        verbs="|".join(verbs) if program == "uv" else "*",
        python=shlex.quote(sys.executable),
        launch=shlex.quote(launch.__file__),
        library=shlex.quote(os.__file__),
    )
