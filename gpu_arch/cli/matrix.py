"""Runs `gpu-arch matrix`, which prints releases against GPUs as text, Markdown, SVG or JSON."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from html import escape
from itertools import groupby

from packaging.requirements import InvalidRequirement, Requirement

from gpu_arch.base.names import CONDA, PYPI
from gpu_arch.base.terminal import printable
from gpu_arch.cli import command, output
from gpu_arch.errors import InputError
from gpu_arch.matrix import Column, Matrix, draw
from gpu_arch.model import Outcome
from gpu_arch.model.cards import best_known_card
from gpu_arch.packages.platforms import this_platform

_CARDS_IN_A_LINE = 6
#: A cell's word, its meaning, and its background and text colours in the SVG.
_CELLS = {
    Outcome.RUNS: ("yes", "runs", "#1a7f37", "#ffffff"),
    Outcome.JIT: ("jit", "runs through PTX, after a slow first start", "#b6e3ff", "#0a3069"),
    Outcome.DOUBTFUL: ("?", "only part of it loads", "#fae17d", "#4d2d00"),
    Outcome.FAILS: ("-", "fails", "#ffebe9", "#a40e26"),
    Outcome.CPU: ("cpu", "holds no CUDA code", "#eaeef2", "#424a53"),
    Outcome.UNKNOWN: ("n/a", "not known", "#eaeef2", "#424a53"),
}
_INK, _FAINT, _MARK = "#1f2328", "#59636e", "#0969da"
_CELL_WIDTH, _ROW_HEIGHT, _PAD, _LETTER = 54, 24, 16, 7.6


def _heading(column: Column) -> str:
    return f"[{column.capability}]" if column.is_here else str(column.capability)


def _legend(matrix: Matrix) -> Iterator[str]:
    used = {cell for row in matrix.rows for cell in row.cells}
    yield "; ".join(f"{cell[0]} = {cell[1]}" for one, cell in _CELLS.items() if one in used)
    examples = []
    for column in matrix.columns:
        if card := best_known_card(column.capability):
            examples.append(f"{column.capability} {card}")
    for start in range(0, len(examples), _CARDS_IN_A_LINE):
        yield ", ".join(examples[start : start + _CARDS_IN_A_LINE])
    if matrix.machine.gpus:
        yield f"[ ] = this machine: {matrix.machine}"


def _generations(matrix: Matrix) -> list[tuple[str, int]]:
    """Return each generation with the number of its columns."""
    runs = groupby(column.generation for column in matrix.columns)
    return [(name, len(list(run))) for name, run in runs]


def _print_text(matrix: Matrix) -> None:
    labels = [row.label for row in matrix.rows]
    margin = max(map(len, ["Release", *labels])) + 1
    widths = [max(3, len(_heading(column))) + 1 for column in matrix.columns]
    # Generations take turns on two lines, which keeps the columns narrow enough for a terminal.
    lines, first = ["", ""], 0
    for number, (name, count) in enumerate(_generations(matrix)):
        lines[number % 2] = lines[number % 2].ljust(margin + 5 + sum(widths[:first])) + name
        first += count
    output.print_line(output.styled(matrix.title, "bold"))
    for line in lines:
        output.print_line(output.styled(line, "dim"))
    headings = (
        output.styled(_heading(column).ljust(width), "bold magenta" if column.is_here else "bold")
        for column, width in zip(matrix.columns, widths, strict=True)
    )
    start = output.styled(f"{'Release':{margin}}CUDA ", "bold")
    output.print_line(start, *headings, output.styled("Evidence", "bold"))
    for label, row in zip(labels, matrix.rows, strict=True):
        cells = []
        for column, cell, width in zip(matrix.columns, row.cells, widths, strict=True):
            word = f"[{_CELLS[cell][0]}]" if column.is_here else _CELLS[cell][0]
            cells.append(output.styled(word.ljust(width), output.STYLES.get(cell.value, "dim")))
        output.print_line(f"{label:{margin}}{row.cuda or '':<5}", *cells, row.evidence.value)
    for line in _legend(matrix):
        output.print_line(output.styled(line, "dim"))


def _as_markdown(matrix: Matrix) -> str:
    gpus = (f"{column.generation} {_heading(column)}" for column in matrix.columns)
    rows = []
    for row in matrix.rows:
        words = [_CELLS[cell][0] for cell in row.cells]
        rows.append((row.label, str(row.cuda or ""), *words, row.evidence.value))
    table = output.table(("Release", "CUDA", *gpus, "Evidence"), rows)
    legend = map(output.text, _legend(matrix))
    return "\n\n".join([f"**{output.text(matrix.title)}**", table, *legend])


def _text(x: float, y: float, words: str, ink: str = _INK, more: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" fill="{ink}"{more}>{escape(printable(words))}</text>'


def _as_svg(matrix: Matrix) -> str:
    """Draw the matrix on a white background, so that it reads on light and dark pages."""
    labels, legend = [row.label for row in matrix.rows], list(_legend(matrix))
    cuda_x = _PAD + round(max(map(len, ["Release", *labels])) * _LETTER) + 8
    left, top = cuda_x + 48, 96
    right = left + _CELL_WIDTH * len(matrix.columns)
    bottom = top + _ROW_HEIGHT * len(matrix.rows)
    longest = max(map(len, [matrix.title, *legend]))
    width = max(right + 84, round(longest * _LETTER)) + _PAD
    height = bottom + 18 * len(legend) + _PAD + 4
    bold, middle = ' font-weight="600"', ' text-anchor="middle"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img" '
        f'viewBox="0 0 {width} {height}" font-family="Helvetica,Arial,sans-serif" font-size="13">',
        f"<title>{escape(printable(matrix.title))}</title>",
        f'<rect width="{width}" height="{height}" rx="8" fill="#ffffff"/>',
        _text(_PAD, 30, matrix.title, more=f'{bold} font-size="16"'),
    ]
    for x, heading in ((_PAD, "Release"), (cuda_x, "CUDA"), (right + 12, "Evidence")):
        parts.append(_text(x, top - 10, heading, more=bold))
    x = left
    for name, count in _generations(matrix):
        span = count * _CELL_WIDTH
        parts.append(_text(x + span / 2, top - 36, name, _FAINT, f'{middle} font-size="11"'))
        parts.append(f'<path d="M{x + 4} {top - 30}h{span - 8}" stroke="#d1d9e0"/>')
        x += span
    for number, (label, row) in enumerate(zip(labels, matrix.rows, strict=True)):
        y = top + number * _ROW_HEIGHT
        parts += [_text(_PAD, y + 16, label), _text(cuda_x, y + 16, str(row.cuda or ""), _FAINT)]
        for at, cell in enumerate(row.cells):
            x, (word, _, fill, ink) = left + at * _CELL_WIDTH, _CELLS[cell]
            size = f'width="{_CELL_WIDTH - 2}" height="{_ROW_HEIGHT - 2}"'
            parts.append(f'<rect x="{x + 1}" y="{y + 1}" {size} rx="3" fill="{fill}"/>')
            parts.append(_text(x + _CELL_WIDTH / 2, y + 16, word, ink, middle))
        parts.append(_text(right + 12, y + 16, row.evidence.value, _FAINT))
    for at, column in enumerate(matrix.columns):
        x, ink = left + at * _CELL_WIDTH, _MARK if column.is_here else _INK
        parts.append(_text(x + _CELL_WIDTH / 2, top - 10, _heading(column), ink, bold + middle))
        if column.is_here:
            size = f'width="{_CELL_WIDTH}" height="{bottom - top + 27}"'
            frame = f'rx="4" fill="none" stroke="{_MARK}" stroke-width="2"'
            parts.append(f'<rect x="{x}" y="{top - 26}" {size} {frame}/>')
    for number, line in enumerate(legend):
        parts.append(_text(_PAD, bottom + 22 + 18 * number, line, _FAINT, ' font-size="12"'))
    return "\n".join([*parts, "</svg>"]).encode("ascii", "xmlcharrefreplace").decode()


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("project", metavar="PROJECT", help="like torch, cudnn or 'torch>=2'")
    parser.add_argument(
        "--source",
        type=str.lower,
        help="pypi (the default), conda, or one of the project's own indexes, like cu126",
    )
    command.add_machine_options(parser)
    parser.add_argument("--platform", type=command.platform_option, help="default: this machine's")
    command.add_offline_option(parser)
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--format", choices=("text", "markdown", "svg"), help="default: text")
    command.add_json_option(formats)


def _run(args: argparse.Namespace) -> int:
    try:
        wanted = Requirement(args.project.strip())
    except InvalidRequirement:
        raise InputError(f"{args.project!r} is not a project; write it like torch") from None
    context = command.context_of(args)
    if trouble := context.detection.trouble:
        context.say(f"warning: {trouble}; to mark a GPU, name it with --gpu")
    catalog, name = context.catalog, wanted.name.lower()
    rules = catalog.rules
    only_conda = rules.covering(CONDA, name) and not rules.covering(PYPI, name)
    source = args.source or (CONDA if only_conda and not rules.named(name) else PYPI)
    # A Mac has no CUDA builds, so its owner is asking about some Linux machine.
    here = this_platform() if this_platform() in command.PLATFORMS else command.PLATFORMS[0]
    matrix = draw(catalog, context.machine, wanted, args.platform or here, source)
    if args.json:
        _print_json(matrix)
    elif args.format == "markdown":
        print(_as_markdown(matrix))
    elif args.format == "svg":
        print(_as_svg(matrix))
    else:
        _print_text(matrix)
    return command.FINE


def _print_json(matrix: Matrix) -> None:
    capabilities = [str(column.capability) for column in matrix.columns]
    rows = [
        {
            "name": row.name,
            "versions": list(row.versions),
            "cuda": row.cuda,
            "evidence": row.evidence.value,
            "verdicts": dict(zip(capabilities, [cell.value for cell in row.cells], strict=True)),
        }
        for row in matrix.rows
    ]
    output.print_json(machine=output.machine_json(matrix.machine), rows=rows)


COMMAND = command.Command("draw a project's releases against GPUs", _configure, _run)
