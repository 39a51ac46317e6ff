"""Handles package names. pip and conda import this at start-up, so it imports very little."""

import re

PYPI, CONDA = "pypi", "conda"
#: The file in conda's base that leads it to the plugin of a gpu-arch that is installed elsewhere.
CONDA_LINK = "_gpu_arch_conda.pth"


def normalize(name: str) -> str:
    """Normalize a PyPI project's name (PEP 503)."""
    return re.sub(r"[-_.]+", "-", name.strip()).lower()


def required_name(requirement: str) -> str:
    """Return the name that a PEP 508 requirement or a conda dependency starts with."""
    match = re.match(r"\s*([\w.-]*)", requirement)
    return match[1].lower() if match else ""
