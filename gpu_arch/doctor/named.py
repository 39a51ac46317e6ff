"""Finds a conda environment by its name."""

from __future__ import annotations

import json
import os

from gpu_arch.doctor.installers import conda_list_environments
from gpu_arch.errors import InputError
from gpu_arch.processes import output_of

_SECONDS = 120


def conda_environment(name: str) -> str:
    """Its folder. Only conda knows where all of its settings put environments."""
    command = conda_list_environments()
    try:
        folders: list[str] = json.loads(output_of(*command, timeout=_SECONDS))["envs"]
    except (ValueError, LookupError):
        raise InputError(
            f"-n: `{command[0]} env list` failed; name the environment's folder with --python"
        ) from None
    for folder in folders:
        is_base = os.path.isdir(os.path.join(folder, "condabin"))
        if name == ("base" if is_base else os.path.basename(folder)):
            return folder
    raise InputError(f"-n: there is no environment {name!r}; `{command[0]} env list` shows them")
