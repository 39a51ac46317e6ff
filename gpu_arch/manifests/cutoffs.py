"""Reads uv's `exclude-newer`, which hides the files that were uploaded after a given time."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone

_SECONDS_IN_UNIT = {
    **dict.fromkeys("w wk wks week weeks".split(), 7 * 86400),
    **dict.fromkeys("d day days".split(), 86400),
    **dict.fromkeys("h hr hrs hour hours".split(), 3600),
    **dict.fromkeys("m min mins minute minutes".split(), 60),
    **dict.fromkeys("s sec secs second seconds".split(), 1),
}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_FRACTION = re.compile(r"\.\d+")
_AMOUNT = re.compile(r"(\d{1,9}) *([a-z]+),? *")
#: Before the `T` of ISO 8601, an `M` would be months, which uv refuses.
_ISO_DURATION = re.compile(r"p((?:\d+[wd])*)(?:t((?:\d+[hms])+))?")


@dataclass
class Cutoffs:
    """The latest upload times that uv accepts. None means no limit."""

    usual: datetime | None = None
    by_package: dict[str, datetime | None] = field(default_factory=dict)
    #: By the index's address.
    by_index: dict[str, datetime | None] = field(default_factory=dict)

    def of(self, name: str, index_url: str) -> datetime | None:
        if name in self.by_package:
            return self.by_package[name]
        return self.by_index.get(index_url, self.usual)

    def notes_on_advice(self) -> list[str]:
        if not any([self.usual, *self.by_package.values(), *self.by_index.values()]):
            return []
        return [
            "exclude-newer rules out newer releases. It may rule out a build that is advised "
            "without its upload time, as a declared one is."
        ]


def parse_cutoff(value: object) -> datetime | None:
    """Parse a time, a local date, a duration before now, or `false`. Raises ValueError."""
    text = str(value).strip().lower()
    if text == "false":
        return None
    try:
        if _DATE.fullmatch(text):
            return (datetime.fromisoformat(text) + timedelta(days=1)).astimezone()
        if _DATE.match(text):
            return parse_time(text)
        return datetime.now(timezone.utc) - _duration(text)
    except (OverflowError, OSError):
        raise ValueError("it is out of range") from None


def parse_time(text: str) -> datetime:
    """Parse an RFC 3339 time. Python 3.10 reads neither its `Z` nor most fractions."""
    time = datetime.fromisoformat(_FRACTION.sub("", text.upper()).replace("Z", "+00:00"))
    return time if time.tzinfo else time.replace(tzinfo=timezone.utc)


def _duration(text: str) -> timedelta:
    text = text.removesuffix(" ago")
    iso = _ISO_DURATION.fullmatch(text)
    if iso:
        text = "".join(iso.groups(""))
    amounts = _AMOUNT.findall(text)
    has_odd_unit = any(unit not in _SECONDS_IN_UNIT for _, unit in amounts)
    if not amounts or has_odd_unit or _AMOUNT.sub("", text):
        raise ValueError("it is not a duration")
    return timedelta(seconds=sum(int(count) * _SECONDS_IN_UNIT[unit] for count, unit in amounts))
