"""Describes the settings of a conda solve, which come from a project file and from `.condarc`."""

from __future__ import annotations

import os
from dataclasses import dataclass

from gpu_arch.files import read_text
from gpu_arch.manifests.secrets import SHELL_VARIABLE, expand_variables
from gpu_arch.manifests.values import Table, parse_yaml
from gpu_arch.packages.conda_spec import CondaSpec, usual_channel_alias

_DEFAULT_CHANNELS = ("https://repo.anaconda.com/pkgs/main", "https://repo.anaconda.com/pkgs/r")
#: conda's search path, lowest rank first. `$CONDA_ROOT` is where conda is installed.
_CONDARC_PATHS = (
    "/etc/conda/.condarc",
    "/etc/conda/condarc",
    "$CONDA_ROOT/.condarc",
    "~/.config/conda/.condarc",
    "~/.conda/.condarc",
    "~/.condarc",
    "$CONDA_PREFIX/.condarc",
    "$CONDARC",
)


@dataclass(frozen=True)
class CondaEnvironment:
    """The settings of one solve. A pixi workspace has several; any other file has one."""

    #: The groups whose specs are solved together. A new pin goes into the last group.
    groups: tuple[str, ...] = ("",)
    #: The file's channels, highest priority first.
    channels: tuple[str, ...] = ()
    #: Whether the channels of `.condarc` follow the file's.
    adds_configured_channels: bool = True
    #: `strict`, `flexible` or `disabled`. Empty leaves it to `.condarc`.
    channel_priority: str = ""
    constraints: tuple[CondaSpec, ...] = ()
    #: The CUDA version that a pixi manifest states, or "" if it states none. None: the machine's.
    cuda: str | None = None
    #: The glibc version that a pixi manifest states. Empty means the machine's.
    glibc: str = ""
    #: Whether the workspace has another environment for GPUs, so that CPU builds are meant here.
    is_for_cpu: bool = False


@dataclass(frozen=True)
class Condarc:
    """The channel settings of conda's configuration files and variables."""

    channels: tuple[str, ...] = ()
    channel_priority: str = "flexible"
    #: Empty means conda's default alias.
    channel_alias: str = ""
    default_channels: tuple[str, ...] = _DEFAULT_CHANNELS

    @classmethod
    def configured(cls) -> Condarc:
        """Read the settings. Lists are joined; otherwise the highest-ranking source wins."""
        sources = [_from_variables(), *reversed(_condarc_files())]

        def joined(key: str) -> tuple[str, ...]:
            values = []
            for table in sources:
                values += [expand_variables(text, SHELL_VARIABLE) for text in table.texts(key)]
            return tuple(dict.fromkeys(values))

        def strongest(key: str, default: str) -> str:
            for table in sources:
                if table.text(key):
                    return table.text(key)
            return default

        return cls(
            joined("channels"),
            strongest("channel_priority", cls.channel_priority).lower(),
            expand_variables(strongest("channel_alias", cls.channel_alias), SHELL_VARIABLE),
            joined("default_channels") or cls.default_channels,
        )

    def addresses_of(self, channel: str) -> list[str]:
        """Return the URLs or folders that a channel name stands for."""
        names = self.default_channels if channel == "defaults" else (channel,)
        addresses = []
        for name in names:
            if "://" in name:
                addresses.append(name)
            elif os.path.isabs(name) or name.startswith((".", "~")):
                addresses.append(os.path.abspath(os.path.expanduser(name)))
            else:
                alias = self.channel_alias or usual_channel_alias()
                addresses.append(f"{alias.rstrip('/')}/{name}")
        return addresses


def _from_variables() -> Table:
    values: dict[str, object] = {}
    for key in ("channel_priority", "channel_alias"):
        values[key] = os.environ.get(f"CONDA_{key.upper()}", "")
    for key in ("channels", "default_channels"):
        values[key] = os.environ.get(f"CONDA_{key.upper()}", "").replace(",", " ").split()
    return Table(values, "conda's variables")


def _condarc_files() -> list[Table]:
    program = os.environ.get("CONDA_EXE", "")
    root = os.path.dirname(os.path.dirname(program)) or "$CONDA_ROOT"
    tables = []
    for pattern in _CONDARC_PATHS:
        path = os.path.expanduser(os.path.expandvars(pattern.replace("$CONDA_ROOT", root)))
        if os.path.isfile(path):
            tables.append(parse_yaml(path, read_text(path)))
    return tables
