"""Reads our settings from `.condarc`, and from conda's overrides of virtual packages."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from conda.base.context import context
from conda.exceptions import CondaError

from gpu_arch.base.settings import (
    KEYS,
    OFF,
    HostSettings,
    Settings,
    Value,
    load_settings,
    read_host_settings,
    switched_off,
)
from gpu_arch.base.terminal import printable
from gpu_arch.errors import GpuArchError, InputError

_RUN_FROM_FOLDER = (
    "import sys; sys.path.insert(0, sys.argv.pop(1)); import gpu_arch.cli as c; sys.exit(c.main())"
)


class GpuSettingError(CondaError):  # type: ignore[misc]
    """Reports a malformed setting in one line. conda takes other exceptions for its own bugs."""

    return_code = 2

    def __init__(self, mistake: str) -> None:
        super().__init__(printable(mistake))

    def __repr__(self) -> str:
        return f"gpu-arch: error: {self}"


def override_of(package: str) -> Value | None:
    """Return the user's override of a virtual package. An empty text removes the package."""
    variable = f"CONDA_OVERRIDE_{package.upper()}"
    if variable in os.environ:
        return Value(os.environ[variable].strip(), variable)
    text = getattr(context, "override_virtual_packages", {}).get(package)
    origin = f"override_virtual_packages.{package} in .condarc"
    return None if text is None else Value(str(text).strip(), origin)


def overrides_say_no_gpu() -> bool:
    for package in ("cuda", "cuda_arch"):
        override = override_of(package)
        if override and not override.text:
            return True
    return False


def condarc_values() -> dict[str, Value]:
    """Return our keys from the `plugins` section of conda's configuration files."""
    values = {}
    for key in KEYS:
        name = f"gpu_arch_{key}"
        text = _condarc_text(name, separator=os.pathsep if key == "catalog" else ";")
        if text:
            values[key] = Value(text, f"plugins.{name} in .condarc")
    return values


def _condarc_text(name: str, separator: str) -> str:
    # The raw data is read, because conda's own reading of a list, where it expects a text, is an
    # error that names nothing. The last file that has the key wins.
    value = None
    for file in context.plugins.raw_data.values():
        if name in file:
            value = file[name].value(None)
    if isinstance(value, tuple):
        return separator.join(str(item.value(None)) for item in value)
    return "" if value is None else str(value)


def _overrides() -> tuple[dict[str, Value], InputError | None]:
    """Return conda's overrides as our settings, and the error if `__cuda_arch` is malformed."""
    values = {}
    cuda, arch = override_of("cuda"), override_of("cuda_arch")
    if cuda and cuda.text:
        from gpu_arch.model import CudaVersion

        with suppress(InputError):  # conda decides what it accepts here
            values["driver"] = Value(str(CudaVersion.parse(cuda.text)), cuda.origin)
    if arch and arch.text:
        from gpu_arch.model import Capability

        try:
            values["override"] = Value(str(Capability.parse(arch.text)), arch.origin)
        except InputError as error:
            return values, InputError(f"{arch.origin}: {error}")
    return values, None


def read_settings() -> HostSettings:
    """Return this command's settings, and what is wrong with them. conda's overrides beat ours."""
    if not hasattr(context, "plugins"):
        from conda import __version__

        from gpu_arch.doctor.python import fault_of_conda

        warning = f"warning: nothing is filtered: {fault_of_conda(__version__)}"
        return HostSettings(Settings(mode=OFF), None if switched_off() else warning)
    overrides, mistake = _overrides()
    if switched_off():
        # The virtual packages follow the named GPUs and driver in every mode, if those can be read.
        with suppress(GpuArchError):
            return HostSettings(load_settings(overrides, condarc_values()))
    host = read_host_settings(overrides, condarc_values())
    if mistake and host.settings.mode != OFF:
        return host._replace(mistake=mistake)
    return host


def run_subcommand(arguments: Sequence[str]) -> int:
    """Run `conda gpu-arch`, with conda's settings."""
    import subprocess

    from gpu_arch.cli import main
    from pip_gpu_arch.setting_up.hook_files import this_tool

    overrides, mistake = _overrides()
    if mistake:
        raise GpuSettingError(str(mistake))
    # The commands know nothing of conda, and variables also reach the programs that they start.
    for key, value in condarc_values().items():
        os.environ.setdefault(f"GPU_ARCH_{key.upper()}", value.text)
    for key, value in overrides.items():
        os.environ[f"GPU_ARCH_{key.upper()}"] = value.text
    # They ask this conda for its channels, whichever one the shell has.
    program = ("Scripts", "conda.exe") if os.name == "nt" else ("bin", "conda")
    os.environ["CONDA_EXE"] = os.path.join(sys.prefix, *program)
    # A conda that only links to gpu-arch lacks what the commands need.
    tool = this_tool()
    if tool.folders[0] not in sys.path:
        command = [tool.python, "-I", "-c", _RUN_FROM_FOLDER, tool.folders[0]]
        return subprocess.call([*command, *arguments])
    return main(arguments, "conda gpu-arch")
