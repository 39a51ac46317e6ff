"""Markdown in which names from packages and users stay text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from gpu_arch.terminal import printable

# An underscore inside a word, as in sm_86, has no meaning.
_MEANINGFUL = re.compile(r"[\\`*\[\]<>|~&$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def text(words: str) -> str:
    return _MEANINGFUL.sub(r"\\\g<0>", printable(words))


def code_block(lines: Iterable[str]) -> str:
    body = "\n".join(map(printable, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}\n{body}\n{fence}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(text, headings), ["---"] * len(headings), *(map(text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
