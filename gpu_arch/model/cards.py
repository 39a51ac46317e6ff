"""Look up cards by name and drivers by number. An unlisted one is an error, never a guess."""

from __future__ import annotations

import difflib
import re
from functools import cache
from typing import NamedTuple

from gpu_arch.errors import InputError
from gpu_arch.model.architectures import Gpu, read_table
from gpu_arch.model.versions import Capability, CudaVersion, parse_capabilities, plain

_FACTS = read_table("cards.json")

#: The suffix that names a vGPU profile, like `-24Q` or `-1-5C`, or a MIG slice.
_PROFILE = re.compile(
    r"(?:-\d)?-\d\d?\d?(?:[abcq]\d?|cme)$|(?<=[dc]c|0d)(?:-\d)?-\d\d?[abcq]?$| mig .*",
    re.IGNORECASE,
)
#: Words that `nvidia-smi` adds to a name: the maker, memory, board and edition.
_INCIDENTAL = re.compile(
    r"\b(nvidia|geforce|\d+ ?[gm]b|\d+g|sxm\d?|pcie|hbm\de?|nvl|sff|super|laptop|mobile|gpu|with|"
    r"max-q|design|generation|server|workstation|edition|dgxs|fhhl|nvgpu|developer|kit)\b"
)
#: Words that people leave out. They count only where they tell two cards apart.
_BRANDS = frozenset("gt gtx rtx tesla quadro grid jetson agx pro ada blackwell pascal".split())
_BOARD_LETTER = re.compile(r"\b(k\d0x?)[cmst]\b")
_WORD = re.compile(r"gtx|rtx|ti(?!t)|[a-z]*\d+(?:(?!ti|super)[a-z]+)?|[a-z]+")
_ONLY_CAPABILITIES = re.compile(r"(?:(?:sm|compute|cc)?[_-]?[\d.]{1,4}[af]?(?:[,;\s]+|$))+")
_DRIVER_NUMBER = re.compile(r"r?([3-9]\d\d)(?:\.\d+){0,2}", re.ASCII)
_CANDIDATES_SHOWN = 6


class UnlistedDriverError(InputError):
    """An unknown driver. `at_least` is the CUDA version of the last listed one before it."""

    def __init__(self, text: str, at_least: CudaVersion | None) -> None:
        super().__init__(
            f"the CUDA version of driver {text!r} is not known; "
            "give the one that `nvidia-smi` shows, like 12.8"
        )
        self.at_least = at_least


class _Card(NamedTuple):
    name: str
    capability: Capability
    spelling: str

    @property
    def words(self) -> frozenset[str]:
        return _words(self.name)

    @property
    def model(self) -> str:
        """The name without the board and the memory, which the user may not have given."""
        model = re.sub(_INCIDENTAL.pattern, "", self.name, flags=re.IGNORECASE)
        return " ".join(model.strip("- ").split())


@cache
def _words(name: str) -> frozenset[str]:
    text = _BOARD_LETTER.sub(r"\1", _INCIDENTAL.sub(" ", plain(name).replace("_", " ")))
    return frozenset(_WORD.findall(re.sub(r"\b(gtx?|rtx)(?=\d)", r"\1 ", text))) - {"super"}


def without_profile(name: str) -> str:
    return _PROFILE.sub("", name)


def _spelling(name: str) -> str:
    """Normalize a card's name by removing its maker, spaces and punctuation."""
    return re.sub(r"nvidia|geforce|[^a-z0-9]", "", plain(name))


@cache
def _cards() -> list[_Card]:
    """Load NVIDIA's list of cards. It is long, so this waits until a card is named."""
    cards = []
    for table in (read_table("card_names.json"), _FACTS["unlisted_cards"]):
        for capability, names in table.items():
            parsed = Capability.parse(capability)
            for name in names:
                if _FACTS["usual_chips"].get(name, capability) == capability:
                    cards.append(_Card(name, parsed, _spelling(name)))
    # When a name matches several cards, the first and plainest one is shown.
    return sorted(cards, key=lambda card: (card.name.startswith("GRID"), len(card.name)))


def _matches(text: str) -> list[_Card]:
    """Find cards by exact name, else by the same words, else by those words and a brand."""
    spelling, words = _spelling(text), _words(text)
    exact = [card for card in _cards() if card.spelling == spelling]
    if exact or not words - _BRANDS:
        return exact
    near = [card for card in _cards() if words <= card.words and card.words - words <= _BRANDS]
    same = [card for card in near if card.words == words]
    return same or near


def card_named(text: str) -> tuple[Gpu, str | None]:
    """Find a card by a name like `Tesla V100-SXM2-32GB` or `gtx1060`.

    Also return a notice if cards of that name were sold with two chips of one generation.
    """
    name = without_profile(text.strip())
    matches = _matches(name)
    if not matches and name != text.strip():
        # The lists have no profiles of some older cards, as in `GRID P40-8Q`.
        matches = _matches(re.sub(r"^grid ", "", plain(name)))
    capabilities = sorted({card.capability for card in matches})
    if len(capabilities) == 1:
        return Gpu(capabilities[0], matches[0].model), None
    if len({(card.name, card.capability.major) for card in matches}) == 1:
        either = " or ".join(map(str, capabilities))
        notice = f"a {matches[0].name} can be {either}; going by the first, whose code runs on both"
        return Gpu(capabilities[0], matches[0].model), notice
    return _jetson_or_error(text, _words(name), matches), None


def _jetson_or_error(text: str, words: frozenset[str], matches: list[_Card]) -> Gpu:
    cards = _cards()
    # `Orin` and `Xavier` each name a family of modules with one GPU.
    family = matches or [card for card in cards if words - _BRANDS and words <= card.words]
    family = family or [card for card in cards if words and words <= card.words]
    is_jetson = all(card.name.startswith("Jetson") for card in family)
    if is_jetson and len({card.capability for card in family}) == 1:
        return Gpu(family[0].capability, " ".join(text.split()))
    family += [card for card in cards if family and words <= card.words and card not in family]
    problem = "could be several cards" if len(family) > 1 else "is not a card that is known"
    if not family:
        by_key = {" ".join(sorted(card.words)): card for card in reversed(cards)}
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
    """Parse a list of capabilities and cards. Also return a notice for each ambiguous one."""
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
                gpu, notice = card_named(plain(part))
                gpus.append(gpu)
                if notice:
                    notices.append(notice)
    if not gpus:
        raise InputError(f"{text!r} names no GPU; write it like 8.6 or 6.1,12.0")
    return tuple(dict.fromkeys(gpus)), tuple(notices)


def _are_capabilities(text: str) -> bool:
    """Tell whether text lists capabilities. Numbers like `3090` and `970` are cards."""
    text = plain(text).strip()
    is_card_number = re.fullmatch(r"[2-9]\d\da?|\d{4}", text)
    has_letters = re.search("[a-z]", text)
    return not is_card_number and bool(_ONLY_CAPABILITIES.fullmatch(text) or not has_letters)


def best_known_card(capability: Capability) -> str | None:
    name: str | None = _FACTS["best_known"].get(str(capability))
    return name


def first_driver_for(cuda: CudaVersion) -> str | None:
    """Return the number of the oldest driver that has a CUDA version, like `580`."""
    for branch, version in _FACTS["cuda_of_driver_branch"].items():
        if CudaVersion.parse(version) >= cuda:
            return str(branch)
    return None


def parse_driver(text: str) -> CudaVersion:
    """Read the driver's CUDA version, like `12.4`, or its own number, like `550.54.15`."""
    number = _DRIVER_NUMBER.fullmatch(plain(text))
    if not number:
        return CudaVersion.parse(text)
    for prefix, cuda_of_jetson in _FACTS["cuda_of_jetson_driver"].items():
        if f"{plain(text)}.".startswith(f"{prefix}."):
            return CudaVersion.parse(cuda_of_jetson)
    branches = _FACTS["cuda_of_driver_branch"]
    earlier = [branch for branch in branches if int(branch) <= int(number[1])]
    cuda = CudaVersion.parse(branches[max(earlier, key=int)]) if earlier else None
    # The table has gaps among the newest branches, so an unlisted one cannot be inferred.
    is_beyond = int(number[1]) >= _FACTS["first_unknown_driver_branch"]
    if not cuda or (is_beyond and number[1] not in branches):
        raise UnlistedDriverError(text, at_least=cuda)
    return cuda
