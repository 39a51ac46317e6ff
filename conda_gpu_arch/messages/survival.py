"""Notices a transaction after which conda would no longer load the plugin."""

from __future__ import annotations

import os

from gpu_arch.names import CONDA_LINK
from gpu_arch.policy.conda.records import Environment, Record
from gpu_arch.terminal import command_line

_DISTRIBUTION = "gpu-arch"


def warning_of_loss(prefix: str, before: Environment, after: Environment) -> str | None:
    """A new Python has a new site-packages, and conda moves only its own packages there."""
    if "conda" not in after or _DISTRIBUTION in before or _DISTRIBUTION in after:
        return None
    if "python" not in before or "python" not in after:
        return None
    old_folder, new_folder = _site_packages(before["python"]), _site_packages(after["python"])
    if old_folder == new_folder:
        return None
    if os.path.exists(os.path.join(prefix, old_folder, CONDA_LINK)):
        return (
            f"warning: with Python {after['python'].version} this conda will no longer check "
            "builds against the GPU. Afterwards, run `gpu-arch setup` again."
        )
    if not _holds_plugin(os.path.join(prefix, old_folder)):
        return None
    reinstall = ["conda", "run", "-p", prefix, "python", "-m", "pip", "install", _DISTRIBUTION]
    return (
        f"warning: pip installed gpu-arch for Python {before['python'].version}, so with Python "
        f"{after['python'].version} this conda will no longer check builds against the GPU. "
        f"Afterwards, install it again:\n{command_line(reinstall)}"
    )


def _site_packages(python: Record) -> str:
    from conda.common.path import get_major_minor_version, get_python_site_packages_short_path

    # A free-threaded Python names its own folder.
    folder = python.get("python_site_packages_path", None)
    if not folder:
        folder = get_python_site_packages_short_path(get_major_minor_version(python.version))
    return str(folder)


def _holds_plugin(site_packages: str) -> bool:
    from importlib.metadata import distributions

    return any(True for _ in distributions(name=_DISTRIBUTION, path=[site_packages]))
