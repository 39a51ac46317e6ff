"""Reads from pip's configuration where it looks for packages, and how it connects."""

from __future__ import annotations

import configparser
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpu_arch.base.files import read_text
from gpu_arch.errors import InputError

PYPI_URL = "https://pypi.org/simple"
_ALIASES = {"pypi-url": "index-url", "default-timeout": "timeout"}
_TRUE = ("1", "y", "yes", "t", "true", "on")
_SECONDS = re.compile(r"\d{1,6}(\.\d*)?|\.\d+", re.ASCII)


@dataclass(frozen=True)
class IndexOptions:
    """pip's options of the same names. With no `index_url`, unearth's default is used."""

    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    pre: bool = False
    trusted_hosts: tuple[str, ...] = ()
    cert: str | None = None
    constraints: tuple[str, ...] = ()
    timeout: float | None = None
    client_cert: str | None = None
    proxy: str | None = None
    no_proxy_env: bool = False
    uploaded_prior_to: str | None = None

    @classmethod
    def configured(cls) -> IndexOptions:
        """Read what pip's configuration files and variables say for `pip install`."""
        settings = _pip_settings()

        def flag(name: str) -> bool:
            return settings.get(name, "").lower() in _TRUE

        def words(name: str) -> tuple[str, ...]:
            return tuple(settings.get(name, "").split())

        def path(name: str) -> str | None:
            return os.path.expanduser(settings.get(name, "")) or None

        timeout = None
        if _SECONDS.fullmatch(settings.get("timeout", "")):
            timeout = float(settings["timeout"])
        # pip leaves these variables to requests, which it tells to ignore them if a proxy is set.
        bundle = None
        if "proxy" not in settings and not flag("no-proxy-env"):
            bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
        return cls(
            index_url=settings.get("index-url"),
            extra_index_urls=words("extra-index-url"),
            find_links=words("find-links"),
            no_index=flag("no-index"),
            pre=flag("pre"),
            trusted_hosts=words("trusted-host"),
            cert=path("cert") or bundle or None,
            constraints=words("constraint"),
            timeout=timeout,
            client_cert=path("client-cert"),
            proxy=settings.get("proxy"),
            no_proxy_env=flag("no-proxy-env"),
            uploaded_prior_to=settings.get("uploaded-prior-to"),
        )

    @property
    def is_pypi(self) -> bool:
        """Whether PyPI is the only index."""
        urls = {url.rstrip("/") for url in (self.index_url or PYPI_URL, *self.extra_index_urls)}
        return not self.no_index and urls == {PYPI_URL}

    def for_index(self, url: str | None) -> IndexOptions:
        """Return these settings with one index as the only source. None is the default one."""
        return replace(self, index_url=url, extra_index_urls=(), find_links=(), no_index=False)

    def for_links(self, location: str) -> IndexOptions:
        """Return these settings with one `--find-links` location as the only source."""
        return replace(self.for_index(None), find_links=(location,), no_index=True)


def _pip_settings() -> dict[str, str]:
    """Merge pip's settings. Variables beat any [install] section, which beats any [global]."""
    variables = [(name[4:], value) for name, value in os.environ.items() if name[:4] == "PIP_"]
    layers: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in filter(os.path.isfile, _pip_files()):
        file = configparser.RawConfigParser(strict=False)
        try:
            file.read_string(read_text(path))
        except configparser.Error:
            raise InputError(f"{path} is not valid; `pip config list` says why") from None
        for section in filter(file.has_section, layers):
            layers[section].update(_normalized(file.items(section)))

    settings = {}
    for layer in (*layers.values(), _normalized(variables)):
        for name, value in layer.items():
            # An empty value cancels the same section of an earlier file, but no lower layer.
            if value:
                settings[_ALIASES.get(name, name)] = value
    return settings


def _normalized(settings: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {name.lower().replace("_", "-").removeprefix("--"): value for name, value in settings}


def _pip_files() -> list[str]:
    """List pip's configuration files: the system's, the user's, then this environment's."""
    import platformdirs

    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return []
    folders = platformdirs.site_config_dir("pip", False, multipath=True).split(os.pathsep)
    if os.name == "nt":
        name, legacy_folder = "pip.ini", "~/pip"
    else:
        name, legacy_folder = "pip.conf", "~/.pip"
        folders.append("/etc")
    if not os.path.exists(chosen):
        user_folder = platformdirs.user_config_dir("pip", False, roaming=True)
        if sys.platform == "darwin" and not os.path.isdir(user_folder):
            user_folder = os.path.expanduser("~/.config/pip")
        folders += [os.path.expanduser(legacy_folder), user_folder]
    folders.append(sys.prefix)
    return [*(os.path.join(folder, name) for folder in folders), chosen]
