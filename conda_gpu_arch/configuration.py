"""Our settings as conda holds them: in `.condarc`, and in its overrides of virtual packages."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from conda.base.context import context
from conda.exceptions import CondaError

from gpu_arch.errors import InputError
from gpu_arch.settings import KEYS, Settings, Value, load_settings
from gpu_arch.terminal import printable


class GpuSettingError(CondaError):  # type: ignore[misc]
    return_code = 2

    def __repr__(self) -> str:
        return f"gpu-arch: error: {self}"


@contextmanager
def stopping_conda() -> Iterator[None]:
    """Report the user's mistake in a line. conda takes any other exception for its own bug."""
    try:
        yield
    except InputError as error:
        raise GpuSettingError(printable(str(error))) from None


def override_of(package: str) -> Value | None:
    """What the user has put in place of a virtual package. An empty text makes it absent."""
    variable = f"CONDA_OVERRIDE_{package.upper()}"
    if variable in os.environ:
        return Value(os.environ[variable].strip(), variable)
    text = getattr(context, "override_virtual_packages", {}).get(package)
    origin = f"override_virtual_packages.{package} in .condarc"
    return None if text is None else Value(str(text).strip(), origin)


def gpus_disowned() -> bool:
    """Whether the user has told conda that there is no GPU."""
    return any(value and not value.text for value in map(override_of, ("cuda", "cuda_arch")))


def condarc_values() -> dict[str, Value]:
    values = {}
    for key in KEYS:
        name = f"gpu_arch_{key}"
        # conda's own reading of a list, where it expects a text, is an error that names nothing.
        raw = [
            found[name].value(None) for found in context.plugins.raw_data.values() if name in found
        ]
        if raw and isinstance(raw[-1], tuple):
            text = (os.pathsep if key == "catalog" else " ").join(
                str(item.value(None)) for item in raw[-1]
            )
        else:
            text = "" if not raw or raw[-1] is None else str(raw[-1])
        if text:
            values[key] = Value(text, f"plugins.{name} in .condarc")
    return values


def conda_values() -> dict[str, Value]:
    """conda's overrides, which beat ours."""
    values = {}
    if (arch := override_of("cuda_arch")) and arch.text:
        from gpu_arch.model import Capability

        try:
            values["override"] = Value(str(Capability.parse(arch.text)), arch.origin)
        except InputError as error:
            raise InputError(f"{arch.origin}: {error}") from None
    if (cuda := override_of("cuda")) and cuda.text:
        from gpu_arch.model import CudaVersion

        with suppress(InputError):  # what conda accepts here is for conda to say
            values["driver"] = Value(str(CudaVersion.parse(cuda.text)), cuda.origin)
    return values


def settings() -> Settings:
    with stopping_conda():
        return load_settings(conda_values(), condarc_values())
