"""conda's match specs, such as `cudnn >=9.1,<10 cuda12*`, as py-rattler reads them.

rattler takes long to import, so that waits until a spec is read or compared.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TYPE_CHECKING

from gpu_arch.errors import InputError

if TYPE_CHECKING:
    import rattler

#: rattler's parser recurses at each parenthesis, with no limit of its own.
_MAX_LENGTH = 500
#: A glob, a regular expression, or what old condas wrote for a wheel. rattler takes any text.
_BUILD = re.compile(r"[\w.*+]*|\^[^'\"]*\$|<pip>", re.ASCII)
_PLAIN = re.compile(r"={0,2}(\d[\w.!+]*?)(?:\.?\*)*", re.ASCII)
#: Like `~=8`, which conda refuses.
_COMPATIBLE_WITH_MAJOR = re.compile(r"~=\w+(?![\w.])")
_FLAGS = re.compile(r"flags=\[([^]]*)\]")


@dataclass(frozen=True)
class CondaSpec:
    """`versions` is like `>=1,<2|3.*` and `build` is a glob. Each is empty to allow any."""

    name: str
    versions: str = ""
    build: str = ""
    channel: str = ""
    #: CEP 45's, like `cuda` and `blas:*`.
    flags: tuple[str, ...] = ()
    #: The other fields in brackets that sway a solver, like `build_number='>=2'`.
    fields: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> CondaSpec:
        spec = _parse(text)
        if not spec:
            # The text is not repeated, since its channel may hold a password.
            raise InputError("it is not a conda spec; write it like cudnn=9.10")
        return spec

    def allows_version(self, version: str) -> bool:
        if not self.versions:
            return True
        is_version, parsed = conda_version_key(version)
        return is_version and _version_spec(self.versions).matches(parsed)

    def allows_series(self, prefix: str) -> bool:
        """Whether it is likely to allow some release of `12` or `3.11`, of which none is known."""
        ends = (prefix, f"{prefix}.999")
        return self.plain_version.startswith(f"{prefix}.") or any(map(self.allows_version, ends))

    def matches(self, version: str, build: str) -> bool:
        if self.build.startswith("^"):
            return bool(re.match(self.build, build)) and self.allows_version(version)
        return fnmatchcase(build, self.build or "*") and self.allows_version(version)

    @property
    def plain_version(self) -> str:
        """The one release or prefix that it names (`2.4` for `=2.4` and `2.4.*`), or else ""."""
        match = _PLAIN.fullmatch(self.versions)
        return match[1] if match else ""

    def __str__(self) -> str:
        """In the form that people write, which conda, mamba and rattler all read alike."""
        channel = f"{self.channel}::" if self.channel else ""
        fields = list(self.fields)
        if self.flags:
            fields.append(f"flags=[{', '.join(self.flags)}]")
        build = self.build
        if build.startswith("^"):
            fields.append(f"build='{build}'")
            build = ""
        brackets = f"[{', '.join(fields)}]" if fields else ""
        return f"{channel}{self.name}{self._versions_and(build)}{brackets}"

    def _versions_and(self, build: str) -> str:
        plain = self.plain_version
        is_series = self.versions.endswith("*") or self.versions == f"={plain}"
        if self.versions and not plain:
            gap = " " if build or self.versions[0].isdigit() else ""
            return f"{gap}{self.versions} {build}".rstrip()
        if not build:
            sign = "=" if is_series else "=="
            return sign + plain if plain else ""
        # `name=1.2` means 1.2.*, but `name=1.2=build` means exactly 1.2.
        return f"={plain}.*={build}" if is_series else f"={plain or '*'}={build}"


@lru_cache(maxsize=4096)
def conda_version_key(version: str) -> tuple[bool, rattler.Version]:
    """Sort versions as conda does. What is not a version comes first."""
    import rattler

    try:
        return True, rattler.Version(version)
    except Exception:  # rattler's errors have no base class of their own
        return False, rattler.Version("0")


@lru_cache(maxsize=1024)
def _version_spec(text: str) -> rattler.VersionSpec:
    import rattler

    return rattler.VersionSpec(text)


def _parse(text: str) -> CondaSpec | None:
    import rattler

    if len(text) > _MAX_LENGTH:
        return None
    try:
        parsed = rattler.MatchSpec(" ".join(text.split()))
    except Exception:
        return None
    name = parsed.name.normalized
    build = "" if parsed.build in (None, "*") else str(parsed.build)
    if not name or not _BUILD.fullmatch(build) or not _is_pattern(build):
        return None

    versions = "" if parsed.version in (None, "*") else str(parsed.version)
    if _COMPATIBLE_WITH_MAJOR.search(versions):
        return None
    if "==" not in text:
        versions = versions.removeprefix("==")  # `patch` reads `cudnn 9.11` as a series
    channel = parsed.channel.base_url.removeprefix(usual_channel_alias()) if parsed.channel else ""
    flags = _FLAGS.search(str(parsed))  # rattler has no attribute for them
    flag_names = tuple(re.findall(r"[^\s,\"']+", flags[1])) if flags else ()
    return CondaSpec(name, versions, build, channel.rstrip("/"), flag_names, _fields_of(parsed))


def usual_channel_alias() -> str:
    """Where a channel that is given by its name is, unless conda's settings say otherwise."""
    import rattler

    return rattler.Channel("name").base_url.removesuffix("name/")


def _is_pattern(build: str) -> bool:
    try:
        re.compile(build if build.startswith("^") else "")
    except re.error:
        return False
    return True


def _fields_of(parsed: rattler.MatchSpec) -> tuple[str, ...]:
    fields = []
    if parsed.build_number:
        fields.append(f"build_number='{parsed.build_number}'")
    if parsed.extras:
        fields.append(f"extras=[{', '.join(parsed.extras)}]")
    if parsed.condition:
        fields.append(f'when="{parsed.condition}"')
    return tuple(fields)
