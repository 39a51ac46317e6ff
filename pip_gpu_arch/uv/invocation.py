"""Describes the user's uv command, so that advice can repeat it with other requirements."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gpu_arch.base.locations import url_filename
from gpu_arch.base.names import normalize, required_name
from gpu_arch.projects.manifests.uv import root_of
from gpu_arch.projects.manifests.values import read_toml
from gpu_arch.report.commands import Invocation, Tool
from pip_gpu_arch.uv.arguments import Arguments
from pip_gpu_arch.uv.question import Question

#: The options that name requirements, which advice writes anew.
_REQUIREMENTS = {"--editable", "--requirements", "--with"}
#: Those of `uv sync`, `uv lock` and `uv run` that hold for the `uv add` that we advise.
_ALSO_FOR_ADD = {"--default-index", "--extra-index-url", "--find-links", "--index", "--index-url"}
_ALSO_FOR_ADD |= {"--no-index", "--package", "--project", "--python"}
_LOCATION = re.compile(r"[/\\]|^\.|\.(whl|gz|zip)$")
_SECRET = re.compile(r"(?i)pass|token|secret|key")


def invocation_of(
    question: Question, kept: Sequence[str], files: Mapping[str, str], holds: Callable[[str], bool]
) -> Invocation:
    """Describe the command. `kept` names its files, and `files` has each requirement's file.

    `holds` evaluates a marker.
    """
    arguments, command = question.arguments, question.arguments.command
    directory = question.uv.directory_option
    if command[0] not in ("pip", "tool", "add"):
        return Invocation(question.installer, (*directory, *arguments.only(_ALSO_FOR_ADD)))

    # Our copy of a pipe is gone when we end.
    parts = [part for part in arguments.parts if not question.uv.is_in_scratch(part.value)]
    arguments = arguments._replace(parts=tuple(parts))
    options = (*directory, *arguments.without(_REQUIREMENTS).options())
    as_typed, markers = [], {}
    for text in question.requirements:
        marker = text.partition(";")[2].strip()
        if _LOCATION.search(text) or not holds(marker):
            as_typed.append(text)
        else:
            markers[normalize(required_name(text))] = marker
    invocation = Invocation(("gpu-arch", "uv", *command), options, files=files, markers=markers)
    if command in (("pip", "compile"), ("pip", "sync")):
        return replace(invocation, kept=tuple(arguments.operands), takes_requirements=False)
    if command[0] == "tool":
        return _for_tool(invocation, arguments, as_typed)

    # A wheel stands for a pin, which advice may change. Any other location stays.
    words, locations = list(kept), {}
    for text in as_typed:
        if text.endswith(".whl"):
            locations[normalize(url_filename(text).partition("-")[0])] = text
        elif text not in words:
            words.append(text)
    return replace(invocation, kept=tuple(words), locations=locations)


def _for_tool(invocation: Invocation, arguments: Arguments, as_typed: Sequence[str]) -> Invocation:
    operand = arguments.operands[0]
    source = [*arguments.values("--from"), operand][0]
    kept = []
    for text in as_typed:
        kept += [] if text == source else ["--with", text]
    options = invocation.options
    if not _LOCATION.search(source):
        # Advice names the release with a `--from` of its own.
        typed = arguments.only({"--from"})
        options = tuple(word for word in options if word not in typed)
        operand = operand if typed else required_name(operand)
    # The program's own arguments are repeated, unless they may hold a password.
    rest = () if any(map(_SECRET.search, arguments.rest)) else arguments.rest
    tool = Tool(normalize(required_name(source)), (operand, *rest))
    return replace(invocation, options=options, kept=tuple(kept), tool=tool)


def workspace_files(path: str) -> list[str]:
    """Return the `pyproject.toml` of each project that shares a lock with the one at `path`."""
    root = root_of(path) or read_toml(path)
    files = [root.path]
    for pattern in root.table("tool").table("uv").table("workspace").texts("members"):
        folder = os.path.join(glob.escape(os.path.dirname(root.path)), pattern)
        found = glob.glob(os.path.join(folder, "pyproject.toml"), recursive=True)
        files += filter(root_of, sorted(found))
    return files
