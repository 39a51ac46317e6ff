"""The link in conda's base that leads it to the plugin, by way of `conda_loader.py`."""

from __future__ import annotations

from gpu_arch.doctor import condas
from gpu_arch.doctor.python import Python, probe
from gpu_arch.errors import InputError
from gpu_arch.names import CONDA_LINK
from gpu_arch.pythons import locate
from pip_gpu_arch.setting_up.hook_files import link_steps, this_tool
from pip_gpu_arch.setting_up.steps import Step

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


def python_of(base: str) -> Python:
    if not condas.is_base(base):
        raise InputError(f"{base} has no conda; name the folder that `conda info --base` prints")
    python = probe(locate(base))
    if not python or python.version < condas.OLDEST_PYTHON:
        raise InputError(f"{base} needs Python 3.10; run `conda install -n base python=3.12`")
    return python


def steps(python: Python) -> list[Step]:
    """Return a link that waits until conda looks for plugins, and outlives gpu-arch in silence."""
    tool = this_tool()
    loader = tool.path("pip_gpu_arch", "setting_up", "conda_loader.py")
    program = _PROGRAM.format(loader=ascii(loader), tool=ascii(tuple(tool)))
    line = f"import sys; exec({program!a}, {{'sys': sys}})\n"
    return link_steps(python.site, python.version, line, CONDA_LINK, "conda")
