"""Settings. Flags beat variables, and variables beat configuration files.

Every pip install reads these, so the model is imported only when a GPU or driver is named.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from gpu_arch.errors import InputError

if TYPE_CHECKING:
    from gpu_arch.model import Capability, CudaVersion

SCHEMA = "1"
FILTER, WARN, OFF = MODES = ("filter", "warn", "off")
KEYS = ("override", "driver", "mode", "catalog", "cache", "timeout")
_FILE = "gpu-arch.conf"


class Value(NamedTuple):
    """A setting as it was typed, and where: the name of a flag, a variable or a file's line."""

    text: str
    origin: str


class Settings(NamedTuple):
    gpus: tuple[Capability, ...] = ()
    driver: CudaVersion | None = None
    mode: str = FILTER
    catalogs: tuple[str, ...] = ()
    cache: str | None = None
    timeout: float = 10.0
    #: How ambiguous spellings were read.
    notices: tuple[str, ...] = ()


def switched_off() -> bool:
    """Whether the variable says `off`, which must work even if another setting is malformed."""
    return os.environ.get("GPU_ARCH_MODE", "").strip().lower() == OFF


def load_settings(
    flags: Mapping[str, Value] | None = None, host: Mapping[str, Value] | None = None
) -> Settings:
    """`flags` beat everything. `host` holds a host's own configuration, which beats our files."""
    values: dict[str, Value] = {}
    for path in configuration_files():
        if os.path.isfile(path):
            values.update(_read_file(path))
    values.update(host or {})
    for key in KEYS:
        name = f"GPU_ARCH_{key.upper()}"
        if name in os.environ:
            values[key] = Value(os.environ[name], name)
    values.update(flags or {})
    settings = Settings()
    for key, (text, origin) in values.items():
        try:
            # An empty variable switches off what a file has set.
            settings = _with(settings, key, text.strip(), origin) if text.strip() else settings
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
    return settings


def _with(settings: Settings, key: str, text: str, origin: str) -> Settings:
    if key == "override":
        from gpu_arch.model.versions import parse_capabilities

        gpus, notices = parse_capabilities(text)
        return settings._replace(gpus=gpus, notices=tuple(f"{origin}: {n}" for n in notices))
    if key == "driver":
        from gpu_arch.model import CudaVersion

        return settings._replace(driver=CudaVersion.parse(text))
    text = text.strip("'\"")
    if key == "mode":
        if text.lower() not in MODES:
            raise InputError(f"{text!r} is not a mode; use one of {', '.join(MODES)}")
        return settings._replace(mode=text.lower())
    if key == "timeout":
        if not re.fullmatch(r"\d{1,4}([.,]\d+)?", text, re.ASCII) or not text.strip("0.,"):
            raise InputError(f"{text!r} is not a number of seconds above zero")
        return settings._replace(timeout=float(text.replace(",", ".")))
    if key == "catalog":
        paths = filter(None, map(str.strip, text.split(os.pathsep)))
        return settings._replace(catalogs=tuple(map(os.path.expanduser, paths)))
    return settings._replace(cache=os.path.expanduser(text))


def configuration_files() -> list[str]:
    """The site's, this environment's and the user's file. A later one wins."""
    if chosen := os.environ.get("GPU_ARCH_CONFIG"):
        if chosen != os.devnull and not os.path.isfile(chosen):
            raise InputError(f"GPU_ARCH_CONFIG: {chosen} is not a file; correct it or unset it")
        return [chosen]
    if os.name == "nt":
        site, user = os.environ.get("PROGRAMDATA"), os.environ.get("APPDATA")
    else:
        site, user = "/etc", os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return [os.path.join(folder, _FILE) for folder in (site, sys.prefix, user) if folder]


def _read_file(path: str) -> Iterator[tuple[str, Value]]:
    from gpu_arch.files import read_text

    return parse_configuration(read_text(path), path)


def parse_configuration(text: str, path: str) -> Iterator[tuple[str, Value]]:
    """Lines of `key = value`. Relative paths start at the file's folder."""
    for number, raw in enumerate(text.split("\n"), 1):
        line, origin = re.sub(r"(^|\s)#.*", "", raw).strip(), f"{path}, line {number}"
        if not line or line.startswith(";") or line.lower() == "[gpu-arch]":
            continue
        match = re.fullmatch(r"(?:export +)?(?:gpu_arch_)?(\w+)\s*[=:](.*)", line, re.IGNORECASE)
        key, value = (match[1].lower(), match[2].strip().strip("'\"")) if match else ("", "")
        if key == "schema":
            if value != SCHEMA:
                raise InputError(f"{origin}: schema {value!r} needs a newer gpu-arch; upgrade it")
            continue
        if key not in KEYS:
            raise InputError(f"{origin}: expected `key = value`, with one of {', '.join(KEYS)}")
        if key in ("catalog", "cache"):
            parts = (os.path.expanduser(part.strip()) for part in value.split(os.pathsep) if part)
            value = os.pathsep.join(os.path.join(os.path.dirname(path), part) for part in parts)
        yield key, Value(value, origin)
