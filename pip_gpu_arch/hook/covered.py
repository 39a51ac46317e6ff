"""Reads from the catalogs' rules which packages are worth starting the helper for.

It may name too many, since the helper decides. If a settings file may name a catalog, or a catalog
cannot be read, it asks the helper for the rules.
"""

from __future__ import annotations

import glob
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from .candidates import normalize

if TYPE_CHECKING:
    from .client import HelperProcess

_FOR_GPU = re.compile(r"-(gpu|cuda|cu\d\d)")
_START_OF_RULES = re.compile(r'"projects"\s*:\s*')


class CoveredPackages:
    def __init__(self, helper: HelperProcess) -> None:
        try:
            self._read_rules(_stored_rules(helper.tool.path("gpu_arch", "catalog", "data")))
        except (OSError, ValueError, TypeError, AttributeError):
            self._read_rules(helper.connect().call("rules"))

    def _read_rules(self, rules: Iterable[Any]) -> None:
        #: The packages whose files are judged one by one.
        self.names: set[str] = set()
        #: The packages that may have prebuilt wheels on another index.
        self.prebuilt: set[str] = set()
        self._patterns: list[str] = []
        for rule in rules:
            names = list(map(normalize, rule.get("pypi", ())))
            self._patterns += names
            self.prebuilt.update(map(normalize, (rule.get("prebuilt") or {}).get("projects", ())))
            if rule.get("action") != "ignore":
                self.names.update(names)

    def concerns_installed(self, new: Iterable[str], installed: Iterable[str]) -> bool:
        """Return whether a new package may break an installed GPU package.

        It may if it has a rule, as NumPy has, or if it is that package's CPU variant.
        """
        for_gpu = {name for name in installed if name in self.names or _FOR_GPU.search(name)}
        if not for_gpu:
            return False
        stems = {name.partition("-")[0] for name in for_gpu}
        for name in new:
            if name.partition("-")[0] in stems:
                return True
            if any(fnmatchcase(name, pattern) for pattern in self._patterns):
                return True
        return False


def _stored_rules(shipped: str) -> Iterator[Any]:
    if any(map(_may_name_catalog, _configuration_files())):
        raise ValueError("only the helper reads the settings")
    paths = [shipped, *glob.glob(os.path.join(glob.escape(_data_folder()), "catalog-*.json"))]
    paths += filter(None, os.environ.get("GPU_ARCH_CATALOG", "").split(os.pathsep))
    for path in paths:
        file_path = os.path.join(path, "projects.json") if os.path.isdir(path) else path
        with open(file_path, encoding="utf-8") as file:
            text = file.read()
        # The rows that follow the rules may be megabytes.
        start = _START_OF_RULES.search(text)
        if start:
            yield from json.JSONDecoder().raw_decode(text, start.end())[0].values()


def _may_name_catalog(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        text = file.read().replace(b"\0", b"")  # which makes UTF-16 searchable
    return bool(re.search(rb"catalog\s*[=:]", text, re.IGNORECASE))


def _configuration_files() -> list[str]:
    """Return the same paths as `gpu_arch.base.settings.configuration_files`."""
    if os.environ.get("GPU_ARCH_CONFIG"):
        return [os.environ["GPU_ARCH_CONFIG"]]
    if os.name == "nt":
        folders = [os.environ.get("PROGRAMDATA"), os.environ.get("APPDATA")]
    else:
        folders = ["/etc", os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")]
    return [os.path.join(folder, "gpu-arch.conf") for folder in (*folders, sys.prefix) if folder]


def _data_folder() -> str:
    """Return the same folder as `platformdirs.user_data_dir`."""
    if os.name == "nt":
        return os.path.join(os.environ.get("LOCALAPPDATA", ""), "gpu-arch")
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
    return os.path.join(os.environ.get("XDG_DATA_HOME") or os.path.expanduser(usual), "gpu-arch")
