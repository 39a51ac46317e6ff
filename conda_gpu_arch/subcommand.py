"""`conda gpu-arch`."""

from __future__ import annotations

import os
from collections.abc import Sequence

from conda_gpu_arch.configuration import conda_values, condarc_values, stopping_conda
from gpu_arch.cli import main


def run(arguments: Sequence[str]) -> int:
    # The commands know nothing of conda, and variables also reach the programs that they start.
    with stopping_conda():
        for key, value in condarc_values().items():
            os.environ.setdefault(f"GPU_ARCH_{key.upper()}", value.text)
        for key, value in conda_values().items():
            os.environ[f"GPU_ARCH_{key.upper()}"] = value.text
    return main(arguments, "conda gpu-arch")
