"""Parse lists of architectures in the spellings of PyTorch, CMake and nvcc."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpu_arch.errors import InputError
from gpu_arch.model.architectures import generation
from gpu_arch.model.kernels import Evidence, KernelSet
from gpu_arch.model.targets import Group, Target
from gpu_arch.model.versions import Capability

# The targets that `torch.utils.cpp_extension` substitutes for each name.
_TORCH_NAMES = {
    "kepler": "3.5+PTX",
    "kepler+tesla": "3.7",
    "maxwell": "5.0;5.2+PTX",
    "maxwell+tegra": "5.3",
    "pascal": "6.0;6.1+PTX",
    "volta": "7.0+PTX",
    "volta+tegra": "7.2",
    "turing": "7.5+PTX",
    "ampere": "8.0;8.6+PTX",
    "ampere+tegra": "8.7",
    "ada": "8.9+PTX",
    "hopper": "9.0+PTX",
    "blackwell": "10.0;10.3;12.0;12.1+PTX",
    "blackwell+tegra": "11.0",
    "rubin": "10.7+PTX",
}
_DEPENDS_ON_THE_BUILD = ("native", "all", "all-major", "auto", "common")
_FIRST_MAJOR_WITH = {"a": 9, "f": 10}
# A higher major is more likely `__CUDA_ARCH__`'s 750, or a typo, than a GPU.
_LAST_MAJOR = 19

_FLAGS = {
    "-gencode": "gencode",
    "--generate-code": "gencode",
    "-arch": "arch",
    "--gpu-architecture": "arch",
    "-code": "code",
    "--gpu-code": "code",
}
NVCC_FLAGS = tuple(_FLAGS)

_OPTIONS = re.ASCII | re.IGNORECASE
_ITEM = re.compile(
    r"(?P<prefix>sm|compute)?[_-]?(?P<number>\d{1,3}(?:[.,]\d)?)(?P<suffix>[af]?)"
    r"(?P<kind>\+ptx|-real|-virtual)?",
    _OPTIONS,
)
_DECIMAL_COMMA = re.compile(r"1?\d,\d[af]?(?:\+ptx)?", _OPTIONS)
_ASSIGNMENT = re.compile(
    r"\s*(?:(?:export|set)\s+)?(?:-D\s*|\$env:)?\w*(?:_LIST|ARCHS|ARCHES|ARCHITECTURES)"
    r"(?::STRING)?\s*[=:]",
    _OPTIONS,
)
_PUNCTUATION = str.maketrans(
    dict.fromkeys("\"'\u2018\u2019\u201c\u201d[]\ufeff\u200b")
    | dict.fromkeys("\u2010\u2013\u2212", "-")
    | {"\u3001": ","}
)


@dataclass(frozen=True)
class ArchList:
    """The targets that a list compiles to, and a notice for each ambiguous spelling."""

    targets: frozenset[Target]
    notices: tuple[str, ...] = ()

    @property
    def kernels(self) -> KernelSet:
        return KernelSet((Group(self.targets),), core=True, evidence=Evidence.DECLARED)


def parse_archlist(text: str) -> ArchList:
    """Read `7.5 8.6+PTX`, `Ampere`, `75-real;90`, `sm_80 compute_80` or nvcc's flags."""
    reader = _ArchListReader()
    words = _words(text)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag.lower() in _FLAGS:
            reader.read_flag(flag, value if equals else next(words, ""))
        elif equals and flag.lower() == "arch":
            reader.read_flag("-gencode", word)
        else:
            reader.read_word(word)
    return reader.result()


def _words(text: str) -> Iterator[str]:
    text = unicodedata.normalize("NFKC", text)
    text = re.sub(r"\\(?=[\s;\"']|\Z)", "", text).translate(_PUNCTUATION)
    text = " ".join(text.split())
    if assignment := _ASSIGNMENT.match(text):
        text = text[assignment.end() :]
    text = re.sub(r" ?\+ ?", "+", text)
    # In `code=[sm_80, compute_80]`, the space does not separate two words.
    text = re.sub(r", (?=code=|sm_|compute_)", ",", text)
    words = (word.strip(",") for word in re.split(r"[; ]", text))
    return (word for word in words if word not in ("", "-"))  # a lone hyphen is a YAML bullet


def _quoted(token: str) -> str:
    return repr(token if len(token) <= 60 else f"{token[:57]}...")


class _ArchListReader:
    def __init__(self) -> None:
        self._targets: set[Target] = set()
        self._notices: list[str] = []
        self._as_cmake: dict[str, None] = {}
        self._arch: Target | None = None
        self._has_code = False

    def read_word(self, word: str) -> None:
        if _DECIMAL_COMMA.fullmatch(word):
            self._read_item(word)
            one = word.replace(",", ".")
            self._notices.append(
                f"{word!r} could be a list; read as {one} (write several like 8.0;9.0)"
            )
            return
        items = [item for item in word.split(",") if item]
        if len(items) > 2 and any(re.fullmatch(r"\d", item) for item in items):
            raise InputError(
                f"{_quoted(word)} may hold decimal commas; write it with points, like 7.5;8.0"
            )
        for item in items:
            self._read_item(item)

    def read_flag(self, flag: str, value: str) -> None:
        kind = _FLAGS[flag.lower()]
        if kind == "arch":
            if self._arch:
                self._notices.append(f"{self._arch} is left out: nvcc keeps only the last {flag}")
            self._arch = _nvcc_target(value or flag)
            return
        if kind == "gencode":
            arch, comma, code = value.lower().partition(",code=")
            if not comma or not arch.startswith("arch="):
                raise InputError(
                    f"{_quoted(value or flag)} is incomplete; "
                    "write it like -gencode arch=compute_80,code=sm_80"
                )
            _nvcc_target(arch.removeprefix("arch="))
            value = code
        self._has_code |= kind == "code"
        self._targets.update(_nvcc_target(name or flag) for name in value.split(","))

    def result(self) -> ArchList:
        if self._arch and not self._has_code:
            ptx = replace(self._arch, ptx=True)
            self._targets |= {self._arch, ptx, replace(ptx, suffix="")}
        if not self._targets:
            raise InputError("the list names no architecture; write it like '7.5;8.6;9.0+PTX'")
        if self._as_cmake:
            self._notices.append(
                f"{' '.join(self._as_cmake)}: read as CMake does, as both machine code and PTX"
            )
        for capability in sorted({target.capability for target in self._targets}):
            if not generation(capability):
                self._notices.append(f"no known GPU has capability {capability}; check the list")
        return ArchList(frozenset(self._targets), tuple(dict.fromkeys(self._notices)))

    def _read_item(self, item: str) -> None:
        if expansion := _TORCH_NAMES.get(item.lower()):
            self._notices.append(f"{item}: read as PyTorch does, as {expansion}")
            for part in expansion.split(";"):
                self._read_item(part)
            return
        match, target = _parse_item(item)
        kind = (match["kind"] or "").lower()
        cmake_number = match["number"].isdigit() and int(match["number"]) > _LAST_MAJOR
        if cmake_number and not match["prefix"] and not kind:
            self._as_cmake[item] = None
            kind = "+ptx"
        if kind != "-virtual":
            self._targets.add(target)
        if kind in ("+ptx", "-virtual"):
            self._targets.add(replace(target, ptx=True))


def _parse_item(item: str) -> tuple[re.Match[str], Target]:
    if item.lower().removesuffix("+ptx") in _DEPENDS_ON_THE_BUILD:
        raise InputError(
            f"{_quoted(item)} depends on the toolkit or the machine that builds; "
            "measure the built package instead: gpu-arch declare PACKAGE"
        )
    not_one = InputError(
        f"{_quoted(item)} is not an architecture; write it like 8.6, 9.0+PTX, 86-real or sm_86"
    )
    match = _ITEM.fullmatch(item)
    if not match or item[0] in "_-" or (match["prefix"] and (match["kind"] or "")[:1] == "-"):
        raise not_one
    try:
        capability = Capability.parse((match["prefix"] or "") + match["number"])
    except InputError:
        raise not_one from None
    if capability.major > _LAST_MAJOR:
        raise not_one
    suffix = match["suffix"].lower()
    if capability.major < _FIRST_MAJOR_WITH.get(suffix, 0):
        raise InputError(
            f"{_quoted(item)} does not exist: `{suffix}` targets start at "
            f"{_FIRST_MAJOR_WITH[suffix]}.0; drop the suffix"
        )
    return match, Target(capability, (match["prefix"] or "").lower() == "compute", suffix)


def _nvcc_target(name: str) -> Target:
    if name.lower().startswith("lto_"):
        raise InputError(
            f"{_quoted(name)} is code for the linker, which no GPU loads; "
            "give the targets of the link step, or the built package"
        )
    match, target = _parse_item(name)
    if not match["prefix"] or match["kind"]:
        raise InputError(f"{_quoted(name)} is not nvcc's spelling; write it like sm_86")
    return target
