"""Parse conda's match specs, such as `cudnn >=9.1,<10 cuda12*`, and classify build strings.

py-rattler is slow to import, so it is imported only when a spec is parsed or compared.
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
#: A spec like `~=8`, which conda refuses.
_COMPATIBLE_WITH_MAJOR = re.compile(r"~=\w+(?![\w.])")
_FLAGS = re.compile(r"flags=\[([^]]*)\]")

_CUDA_WORDS = ("cuda", "gpu")
#: A feedstock that writes its CUDA version into the string writes `None` for its CPU build.
_WORDS_WITHOUT_CUDA = ("cpu", "rocm", "xpu", "cuda_none", "cudanone")

#: Feedstocks order the words freely: `cuda129_mkl_py313_h623d66f_303`, `py312h1a2b3c4_0_cuda`.
#: No letter may precede a word (`nocuda`). Only a version, Python tag or hash may follow directly.
_WORD = re.compile(
    rf"(?<![a-z])({'|'.join(_WORDS_WITHOUT_CUDA + _CUDA_WORDS)})(?=[^a-z]|py\d|h[0-9a-f]{{7}}|$)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class CondaSpec:
    """A match spec. `versions` is like `>=1,<2` and `build` is a glob. Empty allows any."""

    name: str
    versions: str = ""
    build: str = ""
    channel: str = ""
    #: The flags of CEP 45, like `cuda` and `blas:*`.
    flags: tuple[str, ...] = ()
    #: The other bracketed fields that affect a solver, like `build_number='>=2'`.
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
        """Tell whether the spec probably allows some release of a series like `12` or `3.11`."""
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
        """Format the spec as people write it, in a form that conda, mamba and rattler all read."""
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
    """Return a key that sorts versions as conda does, with invalid ones first."""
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
        if str(parsed.build).startswith("^"):
            re.compile(str(parsed.build))  # rattler accepts expressions that Python does not
    except Exception:
        return None
    name = parsed.name.normalized
    build = "" if parsed.build in (None, "*") else str(parsed.build)
    if not name or not _BUILD.fullmatch(build):
        return None

    versions = "" if parsed.version in (None, "*") else str(parsed.version)
    if _COMPATIBLE_WITH_MAJOR.search(versions):
        return None
    if "==" not in text:
        versions = versions.removeprefix("==")  # `patch` reads `cudnn 9.11` as a series
    channel = parsed.channel.base_url.removeprefix(usual_channel_alias()) if parsed.channel else ""
    flags = _FLAGS.search(str(parsed))  # rattler has no attribute for them
    flag_names = tuple(re.findall(r"[^\s,\"']+", flags[1])) if flags else ()
    fields = []
    if parsed.build_number:
        fields.append(f"build_number='{parsed.build_number}'")
    if parsed.extras:
        fields.append(f"extras=[{', '.join(parsed.extras)}]")
    if parsed.condition:
        fields.append(f'when="{parsed.condition}"')
    return CondaSpec(name, versions, build, channel.rstrip("/"), flag_names, tuple(fields))


def usual_channel_alias() -> str:
    """Return the default base URL of channels that are given by name."""
    import rattler

    return rattler.Channel("name").base_url.removesuffix("name/")


def is_cpu_build(build: str) -> bool:
    """Tell whether a build string names a CPU build, or one for another maker's GPU."""
    word = _deciding_word(build)
    return word is not None and word[0].lower() in _WORDS_WITHOUT_CUDA


def is_cuda_build(build: str) -> bool:
    """Tell whether a build string names a CUDA build. Many, such as cuDNN's, name no kind."""
    word = _deciding_word(build)
    return word is not None and word[0].lower() in _CUDA_WORDS


def variant_glob(build: str) -> str | None:
    """Return a glob for a project's builds of the same kind, or None if no kind is named."""
    word = _deciding_word(build)
    if word is None:
        return None
    before, after = build[: word.start()], build[word.end() :]
    if not before:
        return f"{word[0]}*"
    if not after:
        separator = "_" if before.endswith("_") else ""
        return f"*{separator}{word[0]}"
    return f"*{word[0]}*"


def _deciding_word(build: str) -> re.Match[str] | None:
    """Find the first word that names a kind of build, preferring specific words to `gpu`."""
    words = list(_WORD.finditer(build))
    for word in words:
        if word[0].lower() != "gpu":
            return word
    return words[0] if words else None
