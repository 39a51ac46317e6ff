"""Edits conda's `environment.yml`."""

from __future__ import annotations

import io
import os
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.util import load_yaml_guess_indent

from gpu_arch.errors import InputError
from gpu_arch.fix.edit import Edit
from gpu_arch.fix.pip_files import edit_lines, includes, new_lines, with_included
from gpu_arch.packages.conda_spec import CondaSpec

_CATALOGUED_CHANNEL = "conda-forge"
_PUBLIC_CHANNELS = {_CATALOGUED_CHANNEL, "defaults", "anaconda", "nvidia", "pytorch"}
_NO_WRAPPING = 1 << 16


def with_pip_files(path: str, text: str) -> dict[str, str]:
    """Its text, and that of the requirements files which its `pip:` section names."""
    texts = {path: text}
    for included in includes(pip_text(path, text), os.path.dirname(path)):
        texts |= with_included(included)
    return texts


def pip_text(path: str, text: str) -> str:
    """Its `pip:` sections, as a requirements file."""
    sections = _pip_sections(_load(path, text)[1])
    return "\n".join(str(line) for section in sections for line in section)


def edit_environment(texts: dict[str, str], edit: Edit) -> dict[str, str]:
    path, *included = texts
    yaml, document = _load(path, texts[path])
    _edit_specs(document, edit)
    sections = _pip_sections(document)
    for section in sections:
        for number in reversed(range(len(section))):
            first, *more = edit_lines(str(section[number]), edit).split("\n")
            _replace(section, number, first)
            for line in more:
                section.insert(number + 1, line)
    if sections:
        present = [str(line) for section in sections for line in section]
        for line in new_lines(edit, "\n".join([*present, *map(texts.__getitem__, included)])):
            sections[-1].append(line)

    output = io.StringIO()
    yaml.dump(document, output)
    return {path: output.getvalue(), **{name: edit_lines(texts[name], edit) for name in included}}


def needs_catalogued_channel(channels: list[str]) -> bool:
    """The catalog's builds are conda-forge's. A site's own channels are left as they are."""
    return channels[:1] != [_CATALOGUED_CHANNEL] and _PUBLIC_CHANNELS.issuperset(channels)


def _load(path: str, text: str) -> tuple[YAML, Any]:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = _NO_WRAPPING
    yaml.explicit_start = "\n---" in f"\n{text}"
    try:
        document, indent, offset = load_yaml_guess_indent(text, yaml=yaml)
    except YAMLError:
        raise InputError(f"{path} cannot be edited; see that no key is there twice") from None
    yaml.indent(mapping=2, sequence=max(indent or 2, (offset or 0) + 2), offset=offset or 0)
    return yaml, document


def _pip_sections(document: Any) -> list[Any]:
    sections = (item.get("pip") for item in document["dependencies"] if isinstance(item, dict))
    return [section for section in sections if isinstance(section, list)]


def _edit_specs(document: Any, edit: Edit) -> None:
    if not edit.conda_changes:
        return
    items = document["dependencies"]
    for number in reversed(range(len(items))):
        try:
            name = CondaSpec.parse(items[number]).name if isinstance(items[number], str) else ""
        except InputError:
            continue
        if name in edit.conda_changes:
            _replace(items, number, edit.conda_changes[name] or "")
    if needs_catalogued_channel(edit.listing.channels):
        channels = document.setdefault("channels", [])
        if _CATALOGUED_CHANNEL in channels:
            _replace(channels, channels.index(_CATALOGUED_CHANNEL), "")
        channels.insert(0, _CATALOGUED_CHANNEL)


def _replace(items: Any, number: int, text: str) -> None:
    """Empty text drops the item. The comments that follow it are held by it, and must stay."""
    if text:
        if text != str(items[number]):
            items[number] = type(items[number])(text) if isinstance(items[number], str) else text
        return
    comments = items.ca.items.get(number)
    del items[number]
    if comments and comments[0]:
        lines = comments[0].value.strip("\n").split("\n")
        kept = "\n".join(line.strip().removeprefix("#").strip() for line in lines)
        if number < len(items):
            items.yaml_set_comment_before_after_key(number, before=kept, indent=2)
        else:
            items.yaml_add_eol_comment(kept.replace("\n", "; "), number - 1)
