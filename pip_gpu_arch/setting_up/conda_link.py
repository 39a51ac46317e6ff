"""The one file in conda's base that leads it to the plugin, by way of `conda_loader.py`."""

from __future__ import annotations

import os

from gpu_arch.doctor import condas
from gpu_arch.doctor.python import inspect
from gpu_arch.errors import InputError
from gpu_arch.names import CONDA_LINK
from gpu_arch.pythons import locate
from pip_gpu_arch.setting_up.hook_files import this_tool

_PROGRAM = """# Written by gpu-arch: conda link 1.
class _CondaFinder:
 is_due = True
 def find_spec(self, name, path=None, target=None):
  if name == 'conda.plugins.manager' and self.is_due:
   self.is_due, loader = False, {{}}
   try:
    with open({loader}, 'rb') as file: exec(file.read(), loader)
    loader['install']({tool})
   except Exception: pass
sys.meta_path.insert(1, _CondaFinder())"""
_LONGEST_WAIT = 30


def path_in(base: str) -> str:
    if not condas.is_base(base):
        raise InputError(f"{base} has no conda; name the folder that `conda info --base` prints")
    python, _ = inspect(locate(base), _LONGEST_WAIT)
    if not python or python.version < condas.OLDEST_PYTHON:
        raise InputError(f"{base} needs Python 3.10; run `conda install -n base python=3.12`")
    return os.path.join(python.site, CONDA_LINK)


def line() -> str:
    """It waits until conda looks for its plugins, and does nothing once gpu-arch is gone."""
    tool = this_tool()
    loader = tool.path("pip_gpu_arch", "setting_up", "conda_loader.py")
    program = _PROGRAM.format(loader=ascii(loader), tool=ascii(tuple(tool)))
    return f"import sys; exec({program!a}, {{'sys': sys}})\n"
