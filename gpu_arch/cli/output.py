"""Prints a command's output as JSON, lines, tables, progress bars or Markdown."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gpu_arch.base.terminal import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

    from gpu_arch.base.source import Progress
    from gpu_arch.model import Machine

JSON_SCHEMA = 1
STYLES = {"runs": "green", "jit": "cyan", "doubtful": "yellow", "fails": "bold red", "cpu": "blue"}
_WIDTH_OF_A_PIPE = 10_000
# An underscore inside a word, as in sm_86, needs no escape.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|~&$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def print_json(**fields: object) -> None:
    print(json.dumps({"schema": JSON_SCHEMA, **fields}, indent=2))


def machine_json(machine: Machine) -> dict[str, object]:
    return {
        "driver": str(machine.driver) if machine.driver else None,
        "gpus": [{"name": gpu.name, "capability": str(gpu.capability)} for gpu in machine.gpus],
    }


def _console() -> Console:
    """Open standard output. It reads nothing as markup, and wraps nothing in a pipe."""
    from rich.console import Console

    width = None if sys.stdout.isatty() else _WIDTH_OF_A_PIPE
    return Console(markup=False, emoji=False, highlight=False, width=width)


def styled(text: str, style: str = "") -> Text:
    from rich.text import Text

    return Text(printable(text), style)


def print_line(*parts: str | Text) -> None:
    """Print one line without wrapping it, so that a command in it can be pasted."""
    texts = (styled(part) if isinstance(part, str) else part for part in parts)
    _console().print(*texts, sep="", soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(styled(heading), overflow="fold")
    for row in rows:
        table.add_row(*(styled(cell) if isinstance(cell, str) else cell for cell in row))
    output = _console()
    with output.capture() as captured:
        output.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextmanager
def progress_bar(description: str) -> Iterator[Progress | None]:
    """Show a progress bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    label = progress.TextColumn("{task.description}", markup=False)
    columns = (label, progress.BarColumn(), progress.DownloadColumn())
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(printable(description), total=None)
        yield lambda amount, total: bar.update(task, advance=amount, total=total or None)


def text(words: str) -> str:
    """Escape words for Markdown."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(words))


def code_block(line: str) -> str:
    body = printable(line)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}\n{body}\n{fence}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(text, headings), ["---"] * len(headings), *(map(text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
