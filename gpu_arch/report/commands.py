"""Renders the commands that we advise. None of them shows a password."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gpu_arch.locations import redact
from gpu_arch.terminal import command_line

PIP = ("pip", "install")


@dataclass(frozen=True)
class Invocation:
    """How the user asked for wheels. Our advice repeats as much of it as it can."""

    installer: Sequence[str] = PIP
    #: Words that are repeated as they are: the user's options, `-r FILE` and `-e .`.
    kept: tuple[str, ...] = ()
    #: For each requirement that those words stand for, the file in which it is written.
    files: Mapping[str, str] = field(default_factory=dict)
    #: Our own options, like `--gpu`, without which another command of ours would answer otherwise.
    own_options: tuple[str, ...] = ()

    @property
    def edits_project(self) -> bool:
        """Whether it writes its requirements into the project, as `uv add` and `poetry add` do."""
        return self.installer[-1] != "install"


def render(words: Iterable[object]) -> str:
    """Join words into a command that can be pasted, less the credentials in its URLs."""
    shown = []
    for word in map(str, words):
        option, equals, value = word.partition("=")
        if option.startswith("--") and equals:
            shown.append(f"{option}={redact(value)}")
        else:
            shown.append(redact(word))
    return command_line(shown)


def fix_command(file: str, options: Sequence[str]) -> str:
    """Render `gpu-arch fix`. With no file, it takes the folder's usual one."""
    return render(["gpu-arch", "fix", *filter(None, [file]), *options])


def index_words(url: str, has_all: bool, is_uv: bool) -> list[str]:
    """Return the options for a publisher's index. With `has_all`, it replaces the user's own."""
    if has_all:
        return ["--index-url", url]
    words = ["--extra-index-url", url]
    if is_uv:
        # uv would otherwise take that index's old copies of other projects.
        words += ["--index-strategy", "unsafe-best-match"]
    return words
