"""What the user asked of pip, in a form that advice can repeat."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from .candidates import normalize

#: As pip notes where a requirement is written.
_IN_FILE = re.compile(r"-r (.+) \(line \d+\)")
#: The options that decide which files pip sees, by the names under which it keeps them.
_LISTS = {
    "requirements": "-r",
    "constraints": "-c",
    "editables": "-e",
    "extra_index_urls": "--extra-index-url",
    "find_links": "-f",
}


def words_to_keep(command: Any, arguments: Sequence[str]) -> list[str]:
    """Those of a command line that say where requirements and files come from."""
    options, _ = command.parse_args(list(arguments))
    # These hold what pip's configuration says, which the next command gets as well.
    defaults = command.parser.get_default_values()
    words = []
    for name, option in _LISTS.items():
        for value in getattr(options, name, ())[len(getattr(defaults, name, ())) :]:
            words += [option, value]
    if options.index_url != defaults.index_url:
        words += ["-i", options.index_url]
    if options.no_index and not defaults.no_index:
        words.append("--no-index")
    return words


def asked_of(root_reqs: Sequence[Any], prepared: Iterable[Any], kept: Sequence[str]) -> list[Any]:
    """The fields of `Asked`. `prepared` are pip's candidates so far.

    A project stands for its own requirements.
    """
    requirements, constraints, words = [], [], list(kept)
    files = {}
    projects = {candidate.source_link: candidate for candidate in prepared}
    for ireq in root_reqs:
        if not ireq.match_markers():
            continue
        in_file = _IN_FILE.fullmatch(str(ireq.comes_from or ""))
        if ireq.constraint:
            constraints += [_requirement_text(ireq)] if ireq.name else []
        elif ireq.link in projects and ireq.link.is_existing_dir():
            folder = os.path.relpath(ireq.link.file_path)
            if not in_file and not ireq.editable:
                words.append(os.path.join(folder, "") + _extras_text(ireq.extras))
            for requirement in projects[ireq.link].dist.iter_dependencies(ireq.extras):
                requirements.append(_text(requirement))
                files[normalize(requirement.name)] = _project_file(folder)
        elif ireq.name:
            requirements.append(_requirement_text(ireq))
            if in_file:
                files[normalize(ireq.name)] = in_file[1]
    return [requirements, constraints, words, files]


def _project_file(folder: str) -> str:
    return os.path.normpath(os.path.join(folder, "pyproject.toml"))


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
