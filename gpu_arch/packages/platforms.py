"""Convert between wheel platform tags, conda subdirs and one common name for each platform."""

from __future__ import annotations

import re
import sys
import sysconfig
from functools import lru_cache

ANY_PLATFORM = "any"
_SUBDIRS = {"linux-64": "linux_x86_64", "win-64": "win_amd64", "noarch": ANY_PLATFORM}
_LINUX_PREFIX = re.compile(r"^manylinux(?:\d+|_\d+_\d+)_")


@lru_cache(maxsize=1024)
def platform_of(tag: str) -> str:
    """Normalize a wheel's platform tag or a conda subdir, to a name like `linux_x86_64`."""
    tag = tag.lower().partition(".")[0]
    tag = _SUBDIRS.get(tag, tag).replace("-", "_")
    if tag.startswith(("macosx", "osx")):
        return "macos"
    return _LINUX_PREFIX.sub("linux_", tag)


def subdir_of(platform: str) -> str:
    known = {name: subdir for subdir, name in _SUBDIRS.items()}
    return known.get(platform, platform.replace("_", "-"))


def this_platform() -> str:
    return "macos" if sys.platform == "darwin" else platform_of(sysconfig.get_platform())
