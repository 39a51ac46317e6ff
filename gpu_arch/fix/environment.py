"""Edits conda's `environment.yml`."""

from __future__ import annotations

import contextlib
import io
import os
from difflib import SequenceMatcher
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.util import load_yaml_guess_indent

from gpu_arch.errors import InputError
from gpu_arch.fix.edit import Edit
from gpu_arch.fix.pip_files import edit_lines, includes, new_lines, with_included
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.plan.conda_request import CONDA_FORGE, SUPERSEDED_CHANNELS

if TYPE_CHECKING:
    from gpu_arch.plan.conda_fit import CondaFit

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

    edited = {name: edit_lines(texts[name], edit) for name in included}
    return {path: _dump(yaml, document, texts[path]), **edited}


def edit_specs(path: str, text: str, fit: CondaFit) -> str:
    yaml, document = _load(path, text)
    items = document["dependencies"]
    unwritten = dict(fit.changes)
    for number in reversed(range(len(items))):
        name = _name_in(items[number])
        if name in fit.changes:
            _replace(items, number, str(unwritten.pop(name, None) or ""))
    # By custom the pip section comes last.
    end = next((n for n, item in enumerate(items) if isinstance(item, dict)), len(items))
    for spec in reversed(list(filter(None, unwritten.values()))):
        items.insert(end, str(spec))
    if fit.channels is not None:
        _move_to_conda_forge(document)
    return _dump(yaml, document, text)


def _name_in(item: object) -> str:
    try:
        return CondaSpec.parse(item).name if isinstance(item, str) else ""
    except InputError:
        return ""


def _move_to_conda_forge(document: Any) -> None:
    """It takes the place of the first channel that it supersedes, and the others go."""
    if not document.get("channels"):
        document.insert(list(document).index("dependencies"), "channels", [CONDA_FORGE])
        return
    channels = document["channels"]
    numbers = [n for n, name in enumerate(channels) if name in (CONDA_FORGE, *SUPERSEDED_CHANNELS)]
    for number in reversed(numbers[1:]):
        _replace(channels, number, "")
    if numbers:
        _replace(channels, numbers[0], CONDA_FORGE)
    else:
        channels.insert(0, CONDA_FORGE)  # it had only `nodefaults`


def _dump(yaml: YAML, document: Any, old: str) -> str:
    """ruamel indents all lists alike, though people indent the pip section in a way of its own."""
    output = io.StringIO()
    yaml.dump(document, output)
    before, after = old.split("\n"), output.getvalue().split("\n")
    bare = [[line.strip() for line in lines] for lines in (before, after)]
    restored = list(after)
    for kind, old_start, old_end, start, end in SequenceMatcher(
        None, bare[0], bare[1], False
    ).get_opcodes():
        if kind in ("equal", "replace") and old_end - old_start == end - start:
            for offset, line in enumerate(before[old_start:old_end]):
                margin = line[: len(line) - len(line.lstrip(" "))]
                restored[start + offset] = margin + after[start + offset].lstrip(" ")
    # Beside a line that is new, an old margin may change the meaning.
    text = "\n".join(restored)
    with contextlib.suppress(YAMLError):
        if YAML().load(text) == document:
            return text
    return output.getvalue()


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
