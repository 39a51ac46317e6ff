"""Cards by name, and drivers by their own number. What is not listed is an error, not a guess."""

from __future__ import annotations

import difflib
import json
import os
import re
from typing import NamedTuple

from gpu_arch.errors import InputError
from gpu_arch.model.machine import Gpu
from gpu_arch.model.versions import Capability, CudaVersion, parse_capabilities, plain

with open(os.path.join(os.path.dirname(__file__), "cards.json"), "rb") as _file:
    _FACTS = json.load(_file)

#: What `nvidia-smi` adds to a name: the maker, the memory, the board and the edition.
_INCIDENTAL = re.compile(
    r"\b(nvidia|geforce|\d+ ?[gm]b|sxm\d?|pcie|hbm\de?|nvl|sff|super|laptop|mobile|gpu|with|"
    r"max-q|design|generation|server|workstation|edition|dgxs|fhhl|nvgpu|developer|kit|mig .*)\b"
)
#: Words that people leave out. They count only where they tell two cards apart.
_BRANDS = frozenset(
    ("gt", "gtx", "rtx", "tesla", "quadro", "jetson", "agx", "pro", "ada", "blackwell", "pascal")
)
_BOARD_LETTER = re.compile(r"\b(k\d0x?)[cmst]\b")
_WORD = re.compile(r"gtx|rtx|ti(?!t)|[a-z]*\d+(?:(?!ti|super)[a-z]+)?|[a-z]+")
_ONLY_CAPABILITIES = re.compile(r"(?:(?:sm|compute|cc)?[_-]?[\d.]{1,4}[af]?(?:[,;\s]+|$))+")
_DRIVER_NUMBER = re.compile(r"r?([3-9]\d\d)(?:\.\d+){0,2}", re.ASCII)
_CANDIDATES_SHOWN = 6


class UnlistedDriverError(InputError):
    """`at_least` is the CUDA version of the last listed driver before it, if there is one."""

    def __init__(self, text: str, at_least: CudaVersion | None) -> None:
        super().__init__(
            f"the CUDA version of driver {text!r} is not known; "
            "give the one that `nvidia-smi` shows, like 12.8"
        )
        self.at_least = at_least


class _Card(NamedTuple):
    name: str
    capability: Capability
    words: frozenset[str]


def _words(name: str) -> frozenset[str]:
    text = _BOARD_LETTER.sub(r"\1", _INCIDENTAL.sub(" ", plain(name).replace("_", " ")))
    return frozenset(_WORD.findall(re.sub(r"\b(gtx?|rtx)(?=\d)", r"\1 ", text))) - {"super"}


def _cards() -> list[_Card]:
    cards = []
    for capability, names in _FACTS["cards"].items():
        cards += [_Card(name, Capability.parse(capability), _words(name)) for name in names]
    return cards


def card_named(text: str) -> Gpu:
    """As `nvidia-smi` prints it, like `Tesla V100-SXM2-32GB`, or as typed, like `gtx1060`."""
    words, cards = _words(text), _cards()
    matches = [card for card in cards if words <= card.words and card.words - words <= _BRANDS]
    matches = [card for card in matches if card.words == words] or matches
    if words - _BRANDS and len({card.capability for card in matches}) == 1:
        return Gpu(matches[0].capability, matches[0].name)

    # `Orin` and `Xavier` each name a family of modules with one GPU.
    family = [card for card in cards if words - _BRANDS and words <= card.words]
    is_jetson = all(card.name.startswith("Jetson") for card in family)
    if is_jetson and len({card.capability for card in family}) == 1:
        return Gpu(family[0].capability, " ".join(text.split()))
    problem = "could be several cards" if len(family) > 1 else "is not a card that is known"
    if not family:
        by_key = {" ".join(sorted(card.words)): card for card in cards}
        similar = difflib.get_close_matches(" ".join(sorted(words)), by_key, _CANDIDATES_SHOWN)
        family = [by_key[key] for key in similar]
    if not family:
        raise InputError(
            f"{text!r} is not a compute capability or a card that is known; "
            "write it like 8.6 or 'RTX 3090'"
        )
    listed = ", ".join(f"{card.name} ({card.capability})" for card in family[:_CANDIDATES_SHOWN])
    raise InputError(f"{text!r} {problem}; name one of {listed}, or give its compute capability")


def parse_gpus(text: str) -> tuple[tuple[Gpu, ...], tuple[str, ...]]:
    """Read a list of capabilities and cards. Returns them, and a notice for each odd spelling."""
    gpus: list[Gpu] = []
    notices: list[str] = []
    items = [item.strip() for item in plain(text).strip("[]").split(";") if item.strip()]
    for item in items or [text]:
        parts = [item] if _are_capabilities(item) else item.split(",")
        for part in filter(str.strip, parts):
            if _are_capabilities(part):
                capabilities, more = parse_capabilities(part)
                gpus += map(Gpu, capabilities)
                notices += more
            else:
                gpus.append(card_named(plain(part)))
    if not gpus:
        raise InputError(f"{text!r} names no GPU; write it like 8.6 or 6.1,12.0")
    return tuple(dict.fromkeys(gpus)), tuple(notices)


def _are_capabilities(text: str) -> bool:
    """`3090` and `970` are cards: no capability has such a major."""
    text = plain(text).strip()
    is_card_number = re.fullmatch(r"[2-9]\d\d|\d{4}", text)
    has_letters = re.search("[a-z]", text)
    return not is_card_number and bool(_ONLY_CAPABILITIES.fullmatch(text) or not has_letters)


def best_known_card(capability: Capability) -> str | None:
    name: str | None = _FACTS["best_known"].get(str(capability))
    return name


def parse_driver(text: str) -> CudaVersion:
    """Read the driver's CUDA version, like `12.4`, or its own number, like `550.54.15`."""
    number = _DRIVER_NUMBER.fullmatch(plain(text))
    if not number:
        return CudaVersion.parse(text)
    branches = _FACTS["cuda_of_driver_branch"]
    earlier = [branch for branch in branches if int(branch) <= int(number[1])]
    cuda = CudaVersion.parse(branches[max(earlier, key=int)]) if earlier else None
    if not cuda or int(number[1]) >= _FACTS["first_unknown_driver_branch"]:
        raise UnlistedDriverError(text, at_least=cuda)
    return cuda
