"""Routes plain `uv` and `uvx` through gpu-arch, by shims on PATH or by PowerShell aliases."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sysconfig

from gpu_arch.base.processes import output_of
from gpu_arch.doctor.setup_record import Entry, Kind, data_folder, shim_folder
from pip_gpu_arch.setting_up.profiles import fish_quoted, powershell_quoted
from pip_gpu_arch.setting_up.steps import Step
from pip_gpu_arch.uv.shim import shim_text

_HEADING = "# Written by `gpu-arch setup`: {format}. `gpu-arch setup --undo` removes it.\n"
#: It moves our folder to the front, since a nested shell may have put uv's folder before it.
_POSIX = """\
_gpu_arch_bin={folder}
_gpu_arch_rest=":$PATH:"
while [ "${{_gpu_arch_rest#*":$_gpu_arch_bin:"}}" != "$_gpu_arch_rest" ]; do
  _gpu_arch_rest=${{_gpu_arch_rest%%":$_gpu_arch_bin:"*}}:${{_gpu_arch_rest#*":$_gpu_arch_bin:"}}
done
export PATH="$_gpu_arch_bin${{_gpu_arch_rest%:}}"
unset _gpu_arch_bin _gpu_arch_rest
"""
_FISH = """\
while set --local place (contains --index -- {folder} $PATH)
    set --erase PATH[$place]
end
set --global --export PATH {folder} $PATH
"""
#: PowerShell gets an alias of a program, since a function would swallow `--`.
_POWERSHELL = """\
if ((Test-Path -LiteralPath ({program})) -and -not (Test-Path Alias:{name}) -and
    -not (Test-Path Function:{name})) {{ Set-Alias {name} ({program}) }}
"""


def steps_for(shell: str, profile: str) -> list[Step]:
    """Return a script for a shell, and the profile's line that runs it if it is there."""
    if shell == "powershell":
        script = os.path.join(data_folder(), "uv.ps1")
        text = _HEADING.format(format="shell functions 1") + _alias("uv") + _alias("uvx")
        quoted = powershell_quoted(script)
        line = f"if (Test-Path -LiteralPath ({quoted})) {{ . ({quoted}) }}"
        return [Step("uv", script, text), Step("uv", profile, line, None, is_line=True)]

    text = _HEADING.format(format="path script 1")
    if shell == "fish":
        script = os.path.join(data_folder(), "path.fish")
        text += _FISH.format(folder=fish_quoted(shim_folder()))
        line = f"if test -r {fish_quoted(script)}; source {fish_quoted(script)}; end"
    else:
        script = os.path.join(data_folder(), "path.sh")
        text += _POSIX.format(folder=shlex.quote(shim_folder()))
        line = f"if [ -r {shlex.quote(script)} ]; then . {shlex.quote(script)}; fi"
    shims = [Step("uv", path, shim_text(os.path.basename(path)), 0o755) for path in _shim_paths()]
    return [*shims, Step("uv", script, text), Step("uv", profile, line, None, is_line=True)]


def _shim_paths() -> list[str]:
    return [os.path.join(shim_folder(), name) for name in ("uv", "uvx")]


def shim_entries() -> list[Entry]:
    return [Entry(Kind.FILE, path, "uv") for path in _shim_paths()]


def _alias(name: str) -> str:
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    program = shutil.which(f"gpu-arch-{name}", path=folders)
    return _POWERSHELL.format(name=name, program=powershell_quoted(program)) if program else ""


def function_entries() -> list[Entry]:
    """Return the files of shell functions that the shims replace."""
    paths = [os.path.join(data_folder(), name) for name in ("uv.sh", "uv.fish")]
    return [Entry(Kind.FILE, path, "uv") for path in paths]


def version_of(uv: str) -> tuple[int, ...] | None:
    """Return the version of a uv, or None if it does not say."""
    version = re.match(r"uv (\d+)\.(\d+)\.(\d+)", output_of(uv, "-V"))
    return tuple(map(int, version.groups())) if version else None
