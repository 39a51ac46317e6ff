"""Edits a requirements file, and those that it includes."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_arch.projects.fix.edit import Edit
from gpu_arch.projects.manifests.pip_file import logical_lines


def edit_requirements(texts: dict[str, str], edit: Edit) -> dict[str, str]:
    """Edit requirements files. New lines go at the end of the first file."""
    edited = {path: edit_lines(text, edit) for path, text in texts.items()}
    first = next(iter(edited))
    edited[first] = _with_lines(edited[first], new_lines(edit, "\n".join(texts.values())))
    return edited


def edit_dynamic_files(
    files: dict[str, list[str]], texts: dict[str, str], edit: Edit
) -> dict[str, str]:
    """Edit each group's files. Build backends reject options in them, so none is added."""
    edited: dict[str, str] = {}
    for group, paths in files.items():
        for path in paths:
            edited[path] = edit_lines(edited.get(path, texts[path]), edit, group)
        additions = [str(added) for added in edit.additions if added.group == group]
        edited[paths[0]] = _with_lines(edited[paths[0]], additions)
    return edited


def _with_lines(text: str, lines: Sequence[str]) -> str:
    if not lines:
        return text
    if text and not text.endswith("\n"):
        text += "\n"
    if text.removesuffix("\n").rstrip(" \t").endswith("\\"):
        text += "\n"  # The last line would continue on the first new one.
    return text + "".join(f"{line}\n" for line in lines)


def edit_lines(text: str, edit: Edit, group: str = "") -> str:
    lines = text.split("\n")
    for line in reversed(list(logical_lines(text))):
        place = slice(line.number - 1, line.last_number)
        if line.text.startswith("-"):
            lines[place] = map(edit.with_index, lines[place])
            continue
        requirement, dash, options = line.text.partition(" -")
        if not edit.name_changed_in(requirement, group):
            continue
        last = lines[place][-1]
        code = last.partition("#")[0].rstrip()
        comment = last[len(code) :] if "#" in last else ""
        indent = lines[place][0].removesuffix(lines[place][0].lstrip())
        new = [indent + part + dash + options for part in edit.in_place_of(requirement)]
        if new:
            lines[place] = [new[0] + comment, *new[1:]]
        else:
            lines[place] = [comment.strip()] if comment else []
    return "\n".join(lines)


def new_lines(edit: Edit, present: str) -> list[str]:
    """Return the lines to add. Linking to one package's page keeps others off that index."""
    lines = list(map(str, edit.additions))
    options = [line.text for line in logical_lines(present) if line.text.startswith("-")]
    if edit.index and not any(map(edit.publisher_indexes_in, options)):
        lines += [f"--find-links {edit.index.url}/{name}/" for name in edit.index.packages]
    return [line for line in lines if line not in options]
