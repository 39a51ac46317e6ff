"""Names of packages. This is on pip's and conda's start-up path, so it imports next to nothing."""

import re

PYPI, CONDA = "pypi", "conda"
#: The file in conda's base that leads it to the plugin of a gpu-arch that is installed elsewhere.
CONDA_LINK = "_gpu_arch_conda.pth"


def normalize(name: str) -> str:
    """A PyPI project's name, as PEP 503 compares it."""
    return re.sub(r"[-_.]+", "-", name.strip()).lower()


def required_name(requirement: str) -> str:
    """The package that a PEP 508 requirement or a conda dependency starts with."""
    match = re.match(r"\s*([\w.-]*)", requirement)
    return match[1].lower() if match else ""
