"""Reads the settings. Flags beat variables, which beat a project's table, which beats our files.

Every pip install reads these, so the model is imported only when a GPU or driver is named.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from gpu_arch.errors import InputError

if TYPE_CHECKING:
    from gpu_arch.model import Capability, CudaVersion, Gpu

SCHEMA = "1"
FILTER, WARN, OFF = MODES = ("filter", "warn", "off")
KEYS = (
    "override",
    "driver",
    "mode",
    "catalog",
    "catalog_url",
    "cache",
    "timeout",
    "probe_timeout",
    "torch_index",
    "prebuilt_index",
    "accept",
)
AUTO = "auto"
#: The keys that allow other indexes than the user's own.
INDEX_KEYS = ("torch_index", "prebuilt_index")
_FILE = "gpu-arch.conf"
#: Without these, we cannot tell what to filter for, or whether to.
_DECISIVE_KEYS = ("override", "driver", "mode")
#: The name of a project's table under `[tool]`, and the setting that each of its keys gives.
PROJECT_TABLE = "gpu-arch"
_PROJECT_KEYS = {"gpus": "override", "driver": "driver"}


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
    #: The seconds that the driver has to answer.
    timeout: float = 10.0
    #: How ambiguous spellings were read.
    notices: tuple[str, ...] = ()
    #: The seconds that all of one command's probing may take.
    probe_timeout: float = 20.0
    #: `gpus` as they were named, with the name of each card that was given by one.
    cards: tuple[Gpu, ...] = ()
    #: `auto`, or a mirror's URL with `{tag}` in it. Empty if a publisher's indexes are not used.
    publisher_index: str = ""
    #: The URL or path of the published catalog that `catalog update` takes.
    catalog_url: str = ""
    #: For a driver whose number is newer than our table, the CUDA version that it has at least.
    least_driver: CudaVersion | None = None
    #: The ids of the doctor's findings that are not to count as problems.
    accepted: tuple[str, ...] = ()
    #: False once the user has set `torch_index` to `off`. Advice then names no such index.
    offers_publisher_index: bool = True
    #: The project's file or script that `gpus` come from. Empty if they come from elsewhere.
    gpus_file: str = ""
    #: As `publisher_index`, for the indexes with prebuilt wheels of extensions.
    prebuilt_index: str = ""
    #: The `INDEX_KEYS` that are `auto` in a settings file, which counts only beside PyPI.
    stored_as_auto: tuple[str, ...] = ()


class HostSettings(NamedTuple):
    """The settings inside pip or conda, where our trouble must not stop the command."""

    #: The valid settings. The mode is `off` if a faulty line may have named other GPUs.
    settings: Settings
    #: One line about a faulty file, ready for `say`. The host goes on.
    warning: str | None = None
    #: A malformed flag, variable or host value. It stops an install of a covered package.
    mistake: InputError | None = None


class _Configuration(NamedTuple):
    """What one or more files hold."""

    values: dict[str, Value]
    errors: list[InputError]
    #: Whether a part that was not understood may have named the GPUs.
    may_hide_gpus: bool = False


def switched_off() -> bool:
    """Return whether GPU_ARCH_MODE is `off`, which must work even if others are malformed."""
    return os.environ.get("GPU_ARCH_MODE", "").strip().lower() == OFF


def written_value(key: str) -> str:
    """Return a setting's text, unchecked, for callers that cannot afford to import the model."""
    values = _read_files().values | _given_values(None, None)
    return values[key].text.strip().strip("'\"") if key in values else ""


def load_settings(
    flags: Mapping[str, Value] | None = None, host: Mapping[str, Value] | None = None
) -> Settings:
    """Read the settings for a command of our own, which stops at any mistake.

    `flags` beat everything. `host` holds a host's own configuration, which beats our files.
    """
    files = _read_files()
    settings, malformed = _interpret(files.values | _given_values(flags, host))
    errors = [*files.errors, *malformed.values()]
    if errors:
        raise errors[0]
    return settings


def read_host_settings(
    flags: Mapping[str, Value] | None = None,
    host: Mapping[str, Value] | None = None,
    prefix: str | None = None,
) -> HostSettings:
    """Read the settings as `load_settings` does, but return their faults instead of raising.

    `prefix` is the host's environment, where that is not the one that we run in.
    """
    if switched_off():
        return HostSettings(Settings(mode=OFF))
    files = _read_files(prefix)
    given = _given_values(flags, host)
    settings, malformed = _interpret(files.values | given)
    if settings.mode == OFF:
        return HostSettings(settings)

    mistake = None
    file_errors = list(files.errors)
    must_guess = files.may_hide_gpus and "override" not in given
    for key, error in malformed.items():
        if key in given:
            mistake = mistake or error
        else:
            file_errors.append(error)
            must_guess = must_guess or key in _DECISIVE_KEYS
    if not file_errors:
        return HostSettings(settings, None, mistake)

    cause = str(file_errors[0]).replace("\n", " ")
    if must_guess:
        # On a login node, this machine's GPU is the wrong one to filter for.
        warning = f"warning: {cause}. Nothing is filtered."
        return HostSettings(settings._replace(mode=OFF), warning, mistake)
    return HostSettings(settings, f"warning: {cause}. The other settings apply.", mistake)


def project_values(folder: str) -> dict[str, Value]:
    """Return the settings in a project's `[tool.gpu-arch]`, to be passed as `host`.

    The project is the nearest one at or above a folder. If it has no table, its workspace's root
    is read. Given a file, such as a script with inline metadata, only that file is read.
    """
    from gpu_arch.base import workspace

    if os.path.isfile(folder):
        return _table_values(folder)
    path = workspace.nearest_project(folder)
    if not path:
        return {}
    values = _table_values(path)
    above = workspace.project_above(path)
    if not values and above and _table_text(above) and workspace.workspace_root(path):
        return _table_values(above)
    return values


def _table_text(path: str) -> str:
    """Return the TOML of a project or a script. It is empty if it cannot hold our table."""
    from gpu_arch.base.files import decode, read_bytes
    from gpu_arch.base.workspace import is_script, script_toml

    if not os.access(path, os.R_OK):
        return ""
    text = decode(read_bytes(path, path))
    if is_script(path):
        text = script_toml(text) or ""
    return text if PROJECT_TABLE in text else ""


def _table_values(path: str) -> dict[str, Value]:
    from gpu_arch.base.workspace import load_toml, table_at

    text = _table_text(path)
    if not text:
        return {}
    # As a number, the driver 12.10 would be read as 12.1.
    table = table_at(load_toml(path, text, parse_float=str), "tool").get(PROJECT_TABLE, {})
    where = f"{path}, tool.{PROJECT_TABLE}"
    if not isinstance(table, dict):
        raise InputError(f"{where}: expected a table, with `gpus` and `driver`; correct the file")
    if str(table.pop("schema", SCHEMA)) != SCHEMA:
        raise InputError(f"{where}: its schema needs a newer gpu-arch; upgrade it")
    values = {}
    for key, value in table.items():
        if key not in _PROJECT_KEYS:
            raise InputError(f"{where}: {key!r} is not one of gpus, driver; correct the file")
        items = value if key == "gpus" and isinstance(value, list) else [value]
        if any(type(item) not in (str, int) or not str(item).strip() for item in items):
            example = 'gpus = ["V100", "8.6"]' if key == "gpus" else 'driver = "12.4"'
            raise InputError(f"{where}.{key}: write it like {example}")
        if items:
            values[_PROJECT_KEYS[key]] = Value(";".join(map(str, items)), f"{where}.{key}")
    check_flags(values)
    return values


def check_flags(flags: Mapping[str, Value]) -> None:
    """Raise the error of the first malformed flag, whatever the other settings hold."""
    settings_of(flags)


def settings_of(values: Mapping[str, Value]) -> Settings:
    """Return the settings that some values make by themselves. Raise the first one's error."""
    settings, malformed = _interpret(values)
    for error in malformed.values():
        raise error
    return settings


def _given_values(
    flags: Mapping[str, Value] | None, host: Mapping[str, Value] | None
) -> dict[str, Value]:
    """Merge the host's values, the variables and the flags, which all beat our files."""
    values = dict(host or {})
    for key in KEYS:
        name = f"GPU_ARCH_{key.upper()}"
        if name in os.environ:
            values[key] = Value(os.environ[name], name)
    values.update(flags or {})
    return values


def _interpret(values: Mapping[str, Value]) -> tuple[Settings, dict[str, InputError]]:
    """Return the settings from the valid values, and the error of each other one by key."""
    settings = Settings()
    malformed = {}
    for key, value in values.items():
        text = value.text.strip()
        if not text:
            continue  # an empty variable switches off what a file has set
        try:
            settings = _with_value(settings, key, text, value.origin)
        except InputError as error:
            malformed[key] = InputError(f"{value.origin}: {error}")
    return settings, malformed


def _with_value(settings: Settings, key: str, text: str, origin: str) -> Settings:
    if key == "override":
        from gpu_arch.model.cards import parse_gpus

        gpus, notices = parse_gpus(text)
        capabilities = tuple(dict.fromkeys(gpu.capability for gpu in gpus))
        notices = (*settings.notices, *(f"{origin}: {notice}" for notice in notices))
        file, _, _ = origin.rpartition(f", tool.{PROJECT_TABLE}.")
        return settings._replace(gpus=capabilities, cards=gpus, notices=notices, gpus_file=file)
    if key == "driver":
        from gpu_arch.model.cards import UnlistedDriverError, parse_driver

        try:
            return settings._replace(driver=parse_driver(text))
        except UnlistedDriverError as error:
            notice = f"warning: {origin}: {error}. Builds are judged by the GPUs alone."
            notices = (*settings.notices, notice)
            return settings._replace(least_driver=error.at_least, notices=notices)
    text = text.strip("'\"")
    if key == "mode":
        if text.lower() not in MODES:
            raise InputError(f"{text!r} is not a mode; use one of {', '.join(MODES)}")
        return settings._replace(mode=text.lower())
    if key in INDEX_KEYS:
        index = _parse_publisher_index(text)
        if index == AUTO and ", line " in origin:
            settings = settings._replace(stored_as_auto=(*settings.stored_as_auto, key))
        if key == "prebuilt_index":
            return settings._replace(prebuilt_index=index)
        return settings._replace(publisher_index=index, offers_publisher_index=bool(index))
    if key == "accept":
        return settings._replace(accepted=_parse_ids(text))
    if key == "timeout":
        return settings._replace(timeout=_parse_seconds(text))
    if key == "probe_timeout":
        return settings._replace(probe_timeout=_parse_seconds(text))
    if key == "catalog":
        paths = filter(None, map(str.strip, text.split(os.pathsep)))
        return settings._replace(catalogs=tuple(map(os.path.expanduser, paths)))
    if key == "catalog_url":
        return settings._replace(catalog_url=os.path.expanduser(text))
    return settings._replace(cache=os.path.expanduser(text))


def _parse_publisher_index(text: str) -> str:
    if text.lower() == OFF:
        return ""
    if text.lower() == AUTO:
        return AUTO
    if not text.lower().startswith(("http://", "https://", "file://")) or "{tag}" not in text:
        # The message does not quote the text, since a URL may hold a password.
        raise InputError("write off, auto, or a mirror's URL like https://example.org/whl/{tag}")
    return text.rstrip("/")


def _parse_ids(text: str) -> tuple[str, ...]:
    ids = tuple(re.findall(r"[^\s,;'\"\[\]]+", text.lower()))
    for name in ids:
        if "." not in name:
            raise InputError(f"{name!r} is not a finding's id; write one like kernels.{name}")
    return ids


def _parse_seconds(text: str) -> float:
    if not re.fullmatch(r"\d{1,4}([.,]\d+)?", text, re.ASCII) or not text.strip("0.,"):
        raise InputError(f"{text!r} is not a number of seconds above zero")
    return float(text.replace(",", "."))


def configuration_files(prefix: str | None = None) -> list[str]:
    """List the site's, this environment's and the user's file. A later one wins."""
    chosen = os.environ.get("GPU_ARCH_CONFIG")
    if chosen:
        if chosen != os.devnull and not os.path.isfile(chosen):
            raise InputError(f"GPU_ARCH_CONFIG: {chosen} is not a file; correct it or unset it")
        return [chosen]
    if os.name == "nt":
        site = os.environ.get("PROGRAMDATA")
        user = os.environ.get("APPDATA")
    else:
        site = "/etc"
        user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return [os.path.join(folder, _FILE) for folder in (site, prefix or sys.prefix, user) if folder]


def _read_files(prefix: str | None = None) -> _Configuration:
    try:
        paths = configuration_files(prefix)
    except InputError as error:
        return _Configuration({}, [error], may_hide_gpus=True)
    values: dict[str, Value] = {}
    errors: list[InputError] = []
    may_hide_gpus = False
    for path in filter(os.path.isfile, paths):
        from gpu_arch.base.files import read_stored

        try:
            file = parse_file(read_stored(path), path)
        except InputError as error:
            file = _Configuration({}, [error], may_hide_gpus=True)
        values.update(file.values)
        errors += file.errors
        if "override" in file.values:
            may_hide_gpus = False  # it beats whatever the earlier files say
        elif file.may_hide_gpus:
            may_hide_gpus = True
    return _Configuration(values, errors, may_hide_gpus)


def parse_file(text: str, path: str) -> _Configuration:
    """Parse lines of `key = value`. Raise InputError if the file has a newer schema."""
    values = {}
    errors = []
    folder = os.path.dirname(path)  # relative paths start here
    for number, raw_line in enumerate(text.split("\n"), 1):
        origin = f"{path}, line {number}"
        line = re.sub(r"(^|\s)#.*", "", raw_line).strip()
        if not line or line.startswith(";") or line.lower() == "[gpu-arch]":
            continue
        match = re.fullmatch(r"(?:export +)?(?:gpu_arch_)?(\w+)\s*[=:](.*)", line, re.IGNORECASE)
        if not match or match[1].lower() not in ("schema", *KEYS):
            expected = f"expected `key = value`, with one of {', '.join(KEYS)}"
            errors.append(InputError(f"{origin}: {expected}; correct the line"))
            continue
        key = match[1].lower()
        value = match[2].strip().strip("'\"")
        if key == "schema":
            if value != SCHEMA:
                raise InputError(f"{origin}: schema {value!r} needs a newer gpu-arch; upgrade it")
            continue
        if key in ("catalog", "cache"):
            parts = [os.path.expanduser(part.strip()) for part in value.split(os.pathsep) if part]
            value = os.pathsep.join(os.path.join(folder, part) for part in parts)
        elif key == "catalog_url" and value and "://" not in value:
            value = os.path.join(folder, os.path.expanduser(value))
        values[key] = Value(value, origin)
    return _Configuration(values, errors, may_hide_gpus=bool(errors))
