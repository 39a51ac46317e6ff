"""`conda gpu-arch`."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence

from conda_gpu_arch.configuration import (
    GpuSettingError,
    condarc_values,
    driver_override,
    gpu_override,
)
from gpu_arch.cli import main
from gpu_arch.errors import InputError
from pip_gpu_arch.setting_up.hook_files import this_tool


def run(arguments: Sequence[str]) -> int:
    try:
        overrides = gpu_override() | driver_override()
    except InputError as error:
        raise GpuSettingError(str(error)) from None
    # The commands know nothing of conda, and variables also reach the programs that they start.
    for key, value in condarc_values().items():
        os.environ.setdefault(f"GPU_ARCH_{key.upper()}", value.text)
    for key, value in overrides.items():
        os.environ[f"GPU_ARCH_{key.upper()}"] = value.text
    # A conda that only links to gpu-arch lacks what the commands need.
    python = this_tool().python
    if python != sys.executable:
        return subprocess.call([python, "-I", "-m", "gpu_arch", *arguments])
    return main(arguments, "conda gpu-arch")
