"""What the user asked of pip, in a form that advice can repeat."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .candidates import normalize

#: As pip notes where a requirement or a constraint is written.
_IN_FILE = re.compile(r"-[rc] (.+) \(line \d+\)")


def words_to_keep(command: Any, arguments: Sequence[str]) -> list[Any]:
    """Return a command's name, its options as they were typed, and those naming requirements."""
    options: list[str] = []
    sources: list[str] = []
    for name, value, words in options_of(command.parser, arguments):
        if name == "--proxy":
            # A proxy may be written with no scheme, so that nothing else would see its password.
            options += [name, re.sub(r"(?<![^/])[^/]*@", "****@", value or words[-1])]
        elif name in ("--requirement", "--editable", "--group"):
            sources += words
        elif name != "--python":  # our commands name the interpreter in their first words
            options += words
    return [command.name, options, sources]


def options_of(parser: Any, arguments: Sequence[str]) -> Iterator[tuple[str, Any, list[str]]]:
    """Yield each option's long name, any value in the same word, and its words as typed."""
    remaining = iter(arguments)
    for word in remaining:
        if word == "--":
            break
        if word.startswith("-"):
            name, value = _parse_option(parser, word)
            yield name, value, [word] if value is not None else [word, next(remaining, "")]


def _parse_option(parser: Any, word: str) -> tuple[str, str | None]:
    """Return an option's long name and its value, which is None if it is the next word."""
    if word.startswith("--"):
        name, _, value = word.partition("=")
        option = parser.get_option(parser._match_long_opt(name))
    else:
        # Short options can be run together, as in `-Ur FILE`.
        value = word[2:]
        option = parser.get_option(word[:2])
        while value and not option.takes_value():
            option, value = parser.get_option(f"-{value[0]}"), value[1:]
    is_next = option.takes_value() and not value and "=" not in word
    return option.get_opt_string(), None if is_next else value


def asked_of(
    root_reqs: Sequence[Any], prepared: Iterable[Any], typed: Sequence[Any]
) -> dict[str, Any]:
    """Describe the request. `prepared` are pip's candidates, and `typed` is from `words_to_keep`.

    A project stands for its own requirements.
    """
    command, options, kept = typed or ("install", [], [])
    requirements, constraints = [], []
    files, limited_in, locations, markers = {}, {}, {}, {}
    projects = {candidate.source_link: candidate for candidate in prepared}
    for ireq in root_reqs:
        name = normalize(ireq.name or "")
        in_file = _IN_FILE.fullmatch(str(ireq.comes_from or ""))
        is_typed = not in_file and not ireq.editable
        if is_typed and not ireq.constraint and ireq.markers:
            if ireq.match_markers():
                markers[name] = str(ireq.markers)
            else:
                kept.append(f"{ireq.link.url if ireq.link else ireq.req}; {ireq.markers}")
        if not ireq.match_markers():
            continue
        if ireq.constraint:
            constraints += [_requirement_text(ireq)] if name else []
            if in_file:
                limited_in[name] = in_file[1]
        elif ireq.link in projects and ireq.link.is_existing_dir():
            folder = os.path.relpath(ireq.link.file_path)
            if is_typed:
                kept.append(os.path.join(folder, "") + _extras_text(ireq.extras))
            project_file = os.path.normpath(os.path.join(folder, "pyproject.toml"))
            for requirement in projects[ireq.link].dist.iter_dependencies(ireq.extras):
                requirements.append(_text(requirement))
                files[normalize(requirement.name)] = project_file
        elif name:
            requirements.append(_requirement_text(ireq))
            if in_file:
                files[name] = in_file[1]
            elif ireq.original_link:
                locations[name] = f"{name}{_extras_text(ireq.extras)} @ {ireq.original_link.url}"
        elif is_typed:
            kept.append(ireq.link.url)
    return {
        "command": command,
        "options": options,
        "kept": kept,
        "requirements": requirements,
        "files": files,
        "locations": locations,
        "markers": markers,
        "constraints": constraints,
        "limited_in": limited_in,
    }


def _requirement_text(ireq: Any) -> str:
    """A wheel's file becomes the pin that it stands for."""
    if ireq.link and ireq.link.is_wheel:
        return f"{ireq.name}{_extras_text(ireq.req.extras)}=={ireq.link.filename.split('-')[1]}"
    return _text(ireq.req)


def _text(requirement: Any) -> str:
    """Its marker holds, and is left out."""
    return f"{requirement.name}{_extras_text(requirement.extras)}{requirement.specifier}"


def _extras_text(extras: Iterable[str]) -> str:
    return f"[{','.join(sorted(extras))}]" if extras else ""
