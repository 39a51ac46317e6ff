"""Whether an environment's plain pip is filtered. It reads the hook's files, and runs nothing."""

from __future__ import annotations

import ast
import os
import re

from gpu_arch.doctor.findings import Action, Finding, Status
from gpu_arch.doctor.python import Python
from gpu_arch.errors import InputError
from gpu_arch.files import read_text
from gpu_arch.names import ENVIRONMENT_HOOK, USER_HOOK

_ID = "python.protected"
_LENT = re.compile(r"^LENT_FOLDERS = (\{.+\})$", re.MULTILINE)
_TOOL = re.compile(r"^TOOL = (\(.+\))$", re.MULTILINE)
_OLDEST_PYTHON = (3, 8)


def check_protection(python: Python, has_gpu: bool) -> Finding:
    if python.version < _OLDEST_PYTHON:
        return Finding(_ID, Status.NOT_APPLICABLE, "pip cannot be filtered below Python 3.8")
    hooks = [os.path.join(folder, f"{ENVIRONMENT_HOOK}.py") for folder in python.folders]
    # Python runs only the first sitecustomize that it finds.
    for folder in python.folders:
        if os.path.isfile(os.path.join(folder, "sitecustomize.py")):
            hooks.append(os.path.join(folder, f"{USER_HOOK}.py"))
            break
    for hook in filter(os.path.isfile, hooks):
        if _finds_gpu_arch(hook):
            return Finding(_ID, Status.PASS, "it is protected: pip is filtered", (hook,))

    summary = "it is not protected: plain pip is filtered after `gpu-arch enable --user`"
    action = Action("To protect all your environments, run `gpu-arch enable --user`.")
    return Finding(_ID, Status.PASS, summary, action=action, note=has_gpu)


def _finds_gpu_arch(hook: str) -> bool:
    """A hook outlives the gpu-arch that wrote it."""
    try:
        text = read_text(hook)
        if tool := _TOOL.search(text):
            return os.path.isdir(os.path.join(ast.literal_eval(tool[1])[1][0], "pip_gpu_arch"))
        if lent := _LENT.search(text):
            folder = ast.literal_eval(lent[1])["pip_gpu_arch"]
            return os.path.isdir(os.path.join(folder, "pip_gpu_arch"))
    except (InputError, ValueError, SyntaxError, LookupError, TypeError):
        return False
    beside = os.listdir(os.path.dirname(hook))
    return any(name.startswith("gpu_arch-") and name.endswith("-info") for name in beside)
