"""The shell functions that send plain `uv` and `uvx` through gpu-arch, where they could install.

Each falls back on the real command once gpu-arch is gone, and gives way to a function or an alias
of the user's.
"""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import sysconfig

from gpu_arch.doctor.setup_record import data_folder
from pip_gpu_arch.setting_up.profiles import fish_quoted, powershell_quoted
from pip_gpu_arch.uv import launch

_HEADING = "# Written by `gpu-arch setup`: shell functions 1. `gpu-arch setup --undo` removes it.\n"
#: A command line with none of these words installs nothing, and is spared the start of a Python.
_VERBS = ("add", "compile", "install", "run", "sync")

_POSIX = """\
_gpu_arch_launch() {{
  if [ -x {python} ] && [ -f {launch} ]; then
    {python} -I {launch} "${{LC_CTYPE-}}" "$@"
  else
    command "$@"
  fi
}}
_gpu_arch_uv() {{
  case " $* " in
    {verbs}) _gpu_arch_launch uv "$@" ;;
    *) command uv "$@" ;;
  esac
}}
{{ alias uv || typeset -f uv; }} >/dev/null 2>&1 || eval 'uv() {{ _gpu_arch_uv "$@"; }}'
{{ alias uvx || typeset -f uvx; }} >/dev/null 2>&1 || eval 'uvx() {{ _gpu_arch_launch uvx "$@"; }}'
"""
_FISH = """\
function _gpu_arch_launch
    if test -x {python} -a -f {launch}
        {python} -I {launch} "$LC_CTYPE" $argv
    else
        command $argv
    end
end
functions -q uv; or function uv
    if string match -qr -- '^({verbs})$' '' $argv
        _gpu_arch_launch uv $argv
    else
        command uv $argv
    end
end
functions -q uvx; or function uvx
    _gpu_arch_launch uvx $argv
end
"""
#: A PowerShell function would swallow `--`, so there it is an alias, of a program.
_POWERSHELL = """\
if ((Test-Path -LiteralPath ({program})) -and -not (Test-Path Alias:{name}) -and
    -not (Test-Path Function:{name})) {{ Set-Alias {name} ({program}) }}
"""


def functions_path(shell: str) -> str:
    suffix = {"fish": "fish", "powershell": "ps1"}.get(shell, "sh")
    return os.path.join(data_folder(), f"uv.{suffix}")


def functions_text(shell: str) -> str:
    if shell == "powershell":
        return _HEADING + _powershell_alias("uv") + _powershell_alias("uvx")
    if shell == "fish":
        python, script = fish_quoted(sys.executable), fish_quoted(launch.__file__)
        return _HEADING + _FISH.format(python=python, launch=script, verbs="|".join(_VERBS))
    python, script = shlex.quote(sys.executable), shlex.quote(launch.__file__)
    verbs = "|".join(f'*" {verb} "*' for verb in _VERBS)
    return _HEADING + _POSIX.format(python=python, launch=script, verbs=verbs)


def _powershell_alias(name: str) -> str:
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    program = shutil.which(f"gpu-arch-{name}", path=folders)
    return _POWERSHELL.format(name=name, program=powershell_quoted(program)) if program else ""


def profile_line(shell: str) -> str:
    """It does nothing where the functions are missing, as on a machine that shares the profile."""
    path = functions_path(shell)
    if shell == "powershell":
        quoted = powershell_quoted(path)
        return f"if (Test-Path -LiteralPath ({quoted})) {{ . ({quoted}) }}"
    if shell == "fish":
        return f"if test -r {fish_quoted(path)}; source {fish_quoted(path)}; end"
    return f"if [ -r {shlex.quote(path)} ]; then . {shlex.quote(path)}; fi"
