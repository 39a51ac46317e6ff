"""Handles the options that we add to the command line of pip or uv."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from gpu_arch.base.settings import Value, check_flags, switched_off

#: Maps each option to the key of its setting.
OWN_OPTIONS = {"--gpu": "override", "--driver": "driver", "--torch-index": "torch_index"}


def export_own_options(values: Mapping[str, Sequence[str]]) -> None:
    """Check our options and set them as variables, so that child processes see them too."""
    flags = {}
    for option, key in OWN_OPTIONS.items():
        given = values.get(option)
        if given:
            flags[key] = Value(";".join(given) if key == "override" else given[-1], option)
    if not switched_off():
        check_flags(flags)  # the other settings are read when they are needed
    for key, value in flags.items():
        os.environ[f"GPU_ARCH_{key.upper()}"] = value.text
