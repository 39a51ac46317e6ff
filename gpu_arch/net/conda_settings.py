"""Asks conda or mamba where channels are, and how to connect to them.

Only they know which files make up a site's configuration, and how those are merged. A machine with
neither gets conda's defaults and variables.
"""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gpu_arch.base import processes
from gpu_arch.base.files import read_text
from gpu_arch.base.pythons import conda_programs
from gpu_arch.base.terminal import command_line
from gpu_arch.errors import InputError
from gpu_arch.packages.conda_spec import usual_channel_alias

if TYPE_CHECKING:
    import rattler

_DEFAULT_CHANNELS = ("https://repo.anaconda.com/pkgs/main", "https://repo.anaconda.com/pkgs/r")
_CONDA_KEYS = """channels channel_priority channel_alias custom_channels custom_multichannels
    ssl_verify proxy_servers pinned_packages""".split()
_MAMBA_PRIORITIES = {0: "disabled", 1: "flexible", 2: "strict"}
#: What mamba prints in the place of a password or a token.
_MAMBA_MASK = "*****"


class CondaSettings:
    """The channel settings of this machine's conda. Asking takes a second, so keep the answer."""

    def __init__(self) -> None:
        values = _ask()
        self.channels: tuple[str, ...] = tuple(values.get("channels", ()))
        self.channel_priority = str(values.get("channel_priority", "flexible")).lower()
        self.pins: tuple[str, ...] = tuple(values.get("pinned_packages", ()))
        self._alias: str = values.get("channel_alias") or usual_channel_alias()
        #: For a channel's name, the URL that stands in the place of the alias.
        self._custom_aliases: dict[str, str] = values.get("custom_channels", {})
        self._multichannels: dict[str, Sequence[str]] = {
            "defaults": values.get("default_channels", _DEFAULT_CHANNELS),
            **values.get("custom_multichannels", {}),
        }
        self._ssl_verify = str(values.get("ssl_verify", True))
        self._proxies: dict[str, str | None] = values.get("proxy_servers", {})

    def addresses_of(self, channel: str) -> list[str]:
        """Return the URLs or folders that a channel name stands for."""
        return list(map(self._address_of, self._multichannels.get(channel, [channel])))

    def _address_of(self, name: str) -> str:
        if "://" in name:
            return name
        if os.path.isabs(name) or name.startswith((".", "~")):
            return os.path.abspath(os.path.expanduser(name))
        # `conda-forge/label/x` is on the server of `conda-forge`.
        parent = name
        while parent and parent not in self._custom_aliases:
            parent = parent.rpartition("/")[0]
        alias = self._custom_aliases.get(parent, self._alias)
        return f"{alias.rstrip('/')}/{name}"

    def client(self) -> rattler.Client:
        """Return a client with the site's certificates and proxies, and the user's `.netrc`."""
        import rattler

        is_unverified = self._ssl_verify.lower() in ("false", "<false>")
        lines = [f"tls-no-verify = {json.dumps(is_unverified)}"]
        for scheme in ("http", "https"):
            if self._proxies.get(scheme):
                lines.append(f"proxy-config.{scheme} = {json.dumps(self._proxies[scheme])}")

        # rattler takes certificates only from a variable, which it reads as it makes a client.
        variables = dict(os.environ)
        certificates = os.path.expanduser(self._ssl_verify)
        if os.path.exists(certificates):
            lines.append('tls-root-certs = "system"')
            variable = "SSL_CERT_DIR" if os.path.isdir(certificates) else "SSL_CERT_FILE"
            os.environ[variable] = certificates
        try:
            config = rattler.Config.from_toml("\n".join(lines))
            return rattler.Client.from_config(config, max_retries=0)
        finally:
            for variable in os.environ.keys() - variables.keys():
                del os.environ[variable]
            os.environ.update(variables)


def _ask() -> dict[str, Any]:
    """Return the settings under conda's names, as a `.condarc` would hold them."""
    for name in filter(None, [os.environ.get("CONDA_EXE"), *conda_programs()]):
        program = shutil.which(name)
        if not program:
            continue
        if "mamba" in os.path.basename(program):
            command, read = [program, "config", "list", "--sources"], _read_mamba
        else:
            command, read = [program, "config", "--show", *_CONDA_KEYS], _read_conda
        try:
            return read(json.loads(processes.output_of(*command, "--json")))
        except (ValueError, LookupError, TypeError, AttributeError):
            # The defaults would send the names of a site's packages to a public channel.
            check = command_line(command[:3])
            raise InputError(f"cannot read conda's configuration; see why with `{check}`") from None
    return _from_variables()


def _from_variables() -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key in ("channels", "default_channels", "channel_priority", "channel_alias", "ssl_verify"):
        text = os.environ.get(f"CONDA_{key.upper()}")
        if text:
            values[key] = text.replace(",", " ").split() if key.endswith("channels") else text
    return values


def _read_conda(shown: dict[str, Any]) -> dict[str, Any]:
    """Read conda's answer, in which each address is taken apart."""
    custom, multiple = shown["custom_channels"], shown["custom_multichannels"]
    for name, channel in custom.items():
        custom[name] = _server_of(channel)
    for name, channels in multiple.items():
        multiple[name] = [f"{_server_of(channel)}/{channel['name']}" for channel in channels]
    return shown | {"channel_alias": _server_of(shown["channel_alias"])}


def _server_of(channel: dict[str, str | None]) -> str:
    """Return the URL of one of conda's channels, up to its name."""
    user = f"{channel['auth']}@" if channel["auth"] else ""
    token = f"/t/{channel['token']}" if channel["token"] else ""
    return f"{channel['scheme']}://{user}{(channel['location'] or '').rstrip('/')}{token}"


def _read_mamba(shown: dict[str, Any]) -> dict[str, Any]:
    """Read mamba's answer, which has only the settings that are not at their defaults."""
    values = {}
    for key, setting in shown.items():
        if isinstance(setting, dict) and "value" in setting:
            values[key] = _unmasked(setting["value"], setting["source"])
    # `setup` writes pins for mamba, and a file must also work for people who lack them.
    values.pop("pinned_packages", None)
    priority = values.get("channel_priority", 1)
    values["channel_priority"] = _MAMBA_PRIORITIES.get(priority, priority)
    for name, mirrors in values.get("mirrored_channels", {}).items():
        values.setdefault("custom_multichannels", {}).setdefault(name, mirrors[:1])

    # Of conda's variables for channels, mamba has read only CONDA_CHANNELS.
    variables = _from_variables()
    variables.pop("channels", None)
    return values | variables


def _unmasked(value: Any, sources: Any) -> Any:
    """Put back the secrets that mamba hides, from the files and variables that it names."""
    if isinstance(value, dict):
        return {key: _unmasked(item, sources) for key, item in value.items()}
    if isinstance(value, list):
        return [_unmasked(item, sources) for item in value]
    if not isinstance(value, str) or _MAMBA_MASK not in value:
        return value
    pattern = r"[^\s/]+".join(map(re.escape, value.split(_MAMBA_MASK)))
    found = re.search(pattern, "\n".join(_texts_of(sources)))
    return found[0] if found else value


def _texts_of(sources: Any) -> Iterable[str]:
    if isinstance(sources, str):
        yield os.environ.get(sources, "")
        with suppress(InputError):
            yield os.path.expandvars(read_text(os.path.expanduser(sources)))
        return
    for source in sources.values() if isinstance(sources, dict) else sources:
        yield from _texts_of(source)
