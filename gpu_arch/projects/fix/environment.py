"""Edits conda's `environment.yml`.

The parser gives the position of each list item, and only that text changes. Comments, quotes and
indentation therefore stay as they were typed.
"""

from __future__ import annotations

import re
import sys
from typing import TYPE_CHECKING, Any

import yaml

from gpu_arch.errors import InputError
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.projects.fix.edit import Edit
from gpu_arch.projects.fix.pip_files import edit_lines, new_lines
from gpu_arch.projects.manifests.values import yaml_loader
from gpu_arch.resolve.conda_request import CONDA_FORGE, SUPERSEDED_CHANNELS

if TYPE_CHECKING:
    from gpu_arch.resolve.conda_fit import CondaFit

#: For items of YAML lists, the values that take their place. An item with none is removed.
Replacements = dict[yaml.Node, list[str]]


def pip_text(text: str) -> str:
    """Return the `pip:` sections as a requirements file."""
    return "\n".join(item.value for item in _pip_items(text))


def edit_environment(texts: dict[str, str], edit: Edit) -> dict[str, str]:
    """Edit the `pip:` sections of the first file, and the requirements files that follow it."""
    path, *included = texts
    items = _pip_items(texts[path])
    replacements = {}
    for item in items:
        new = edit_lines(item.value, edit)
        replacements[item] = [new] if new == item.value else new.splitlines()
    if items:
        present = [line for lines in replacements.values() for line in lines]
        present += [texts[name] for name in included]
        replacements[items[-1]] += new_lines(edit, "\n".join(present))

    edited = {name: edit_lines(texts[name], edit) for name in included}
    return {path: _replace_items(path, texts[path], replacements), **edited}


def edit_specs(path: str, text: str, fit: CondaFit) -> str:
    """Write a solution's specs and channels into the file."""
    document = _parse(text)
    specs = _texts_in(_value_of(document, "dependencies"))
    replacements = {item: [item.value] for item in specs}
    unwritten = dict(fit.changes)
    for item in reversed(specs):
        name = name_in_spec(item.value)
        if name in fit.changes:
            spec = unwritten.pop(name, None)
            replacements[item] = [str(spec)] if spec else []
    added = [str(spec) for spec in unwritten.values() if spec]
    if added:
        # New specs follow one that stays, so that none takes over a removed spec's comment.
        kept = [item for item in specs if replacements[item]]
        replacements[(kept or specs)[-1]] += added
    text = _replace_items(path, text, replacements)
    return text if fit.channels is None else _move_to_conda_forge(path, text)


def name_in_spec(spec: str) -> str:
    try:
        return CondaSpec.parse(spec).name
    except InputError:
        return ""


def _move_to_conda_forge(path: str, text: str) -> str:
    """Put conda-forge in the place of the first channel that it supersedes, and drop the others."""
    document = _parse(text)
    channels = _texts_in(_value_of(document, "channels"))
    if not channels:
        return _add_channels(text, document)
    superseded = [item for item in channels if item.value in (CONDA_FORGE, *SUPERSEDED_CHANNELS)]
    if not superseded:  # it has only `nodefaults`
        return _replace_items(path, text, {channels[0]: [CONDA_FORGE, channels[0].value]})
    replacements: Replacements = {item: [] for item in superseded}
    return _replace_items(path, text, replacements | {superseded[0]: [CONDA_FORGE]})


def _add_channels(text: str, document: yaml.Node) -> str:
    """Fill in an empty `channels`, or add that key before `dependencies`."""
    entry = f"channels: [{CONDA_FORGE}]"
    keys = {key.value: key for key, _ in document.value}
    if "channels" in keys:
        end = _value_of(document, "channels").end_mark.index
        return text[: keys["channels"].start_mark.index] + entry + text[end:]
    mark = keys["dependencies"].start_mark
    separator = ", " if text[document.start_mark.index] == "{" else "\n" + " " * mark.column
    return text[: mark.index] + entry + separator + text[mark.index :]


def _parse(text: str) -> Any:
    """Return the root node of a file that `manifests` has read as an environment."""
    return yaml.compose(text, yaml_loader())


def _value_of(node: yaml.Node, key: str) -> Any:
    """Return the node under a key of a mapping, or None."""
    entries = node.value if isinstance(node, yaml.MappingNode) else []
    return next((value for name, value in reversed(entries) if name.value == key), None)


def _texts_in(node: yaml.Node | None) -> list[yaml.Node]:
    """Return the items of a list that are plain text."""
    items = node.value if isinstance(node, yaml.SequenceNode) else []
    return [item for item in items if isinstance(item, yaml.ScalarNode)]


def _pip_items(text: str) -> list[yaml.Node]:
    dependencies = _value_of(_parse(text), "dependencies")
    sections = [_value_of(item, "pip") for item in dependencies.value]
    return [item for section in sections for item in _texts_in(section)]


def _replace_items(path: str, text: str, replacements: Replacements) -> str:
    # From the last item to the first, so that the positions still to be used stay true.
    for item in sorted(replacements, key=lambda item: item.start_mark.index, reverse=True):
        values = replacements[item]
        if values == [item.value]:
            continue
        before, after = text[: item.start_mark.index], text[item.end_mark.index :]
        if text[len(before)] in "&|>":
            raise InputError(
                f"{path}, line {item.start_mark.line + 1}, cannot be edited; "
                f"write {item.value.strip()} as a plain list item, with no anchor"
            )
        quote = text[len(before)] if text[len(before)] in "'\"" else None
        if re.search(r"(^|\n) *-\s+$", before):
            text = _replace_line(before, values, after, quote)
        else:
            text = _replace_in_brackets(before, values, after, quote)
    return text


def _replace_line(before: str, values: list[str], after: str, quote: str | None) -> str:
    """Write values in the place of a `- item` line. Its comment stays with the first."""
    above, _, margin = before[: before.rindex("-")].rpartition("\n")
    comment, line_end, below = after.partition("\n")
    lines = [margin + _dump([value], quote, in_brackets=False) for value in values]
    if lines:
        lines[0] += comment
    elif comment.strip():
        lines = [margin + comment.strip()]
    return "\n".join([above, *lines]) + line_end + below


def _replace_in_brackets(before: str, values: list[str], after: str, quote: str | None) -> str:
    """Write values in the place of an item of `[a, b]`."""
    if values:
        return before + _dump(values, quote, in_brackets=True)[1:-1] + after
    comma = re.match(r"\s*, *", after)
    if comma:
        return before + after[comma.end() :]
    return re.sub(r", *\Z", "", before) + after


def _dump(values: list[str], quote: str | None, in_brackets: bool) -> str:
    return yaml.safe_dump(
        values,
        default_style=quote,
        default_flow_style=in_brackets,
        allow_unicode=True,
        width=sys.maxsize,
    ).strip()
