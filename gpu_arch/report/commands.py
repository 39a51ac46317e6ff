"""Renders the commands that we advise. None of them shows a password."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpu_arch.base.locations import redact
from gpu_arch.base.names import normalize, required_name
from gpu_arch.base.terminal import command_line

PIP = ("pip", "install")


class Tool(NamedTuple):
    """The arguments of `uv tool install` or `uvx` that follow the options."""

    #: The package that it comes from.
    name: str
    #: Its command, and that command's arguments.
    words: tuple[str, ...]


@dataclass(frozen=True)
class Invocation:
    """How the user asked for wheels. Our advice repeats as much of it as it can."""

    installer: Sequence[str] = PIP
    #: The user's options, such as `--dry-run`, less those that name requirements.
    options: tuple[str, ...] = ()
    #: Words that stand for requirements, and are repeated as they are: `-r FILE` and `-e .`.
    kept: tuple[str, ...] = ()
    #: For each requirement that those words stand for, the file in which it is written.
    files: Mapping[str, str] = field(default_factory=dict)
    #: The path or URL of each wheel that the user named by it.
    locations: Mapping[str, str] = field(default_factory=dict)
    #: Our own options, like `--gpu`, without which another command of ours would answer otherwise.
    own_options: tuple[str, ...] = ()
    #: False where requirements come from files alone, as with `uv pip compile`.
    takes_requirements: bool = True
    tool: Tool | None = None
    #: The marker that the user typed after a requirement. One whose marker is false is in `kept`.
    markers: Mapping[str, str] = field(default_factory=dict)
    #: The versions in the environment that the command installs into.
    installed: Mapping[str, str] = field(default_factory=dict)
    #: Whether our filter adds a publisher's index to the command by itself.
    finds_index: bool = False
    #: The file whose `[tool.gpu-arch]` has named GPUs, if one has.
    gpus_file: str = ""

    @property
    def edits_project(self) -> bool:
        """Tell whether it writes requirements into the project, like `uv add` and `poetry add`."""
        return "add" in self.installer

    def alone(self) -> Invocation:
        """Return the same command for other requirements than the user's."""
        if not self.takes_requirements:
            return self
        return replace(self, kept=(), files={}, locations={})

    def words(self, requirements: Iterable[object], more_options: Sequence[str] = ()) -> list[str]:
        """Return the user's command, with these requirements in place of those that they typed."""
        words = [*self.installer, *self.options, *self.kept]
        for text in map(str, requirements):
            name = normalize(required_name(text))
            if self.markers.get(name):
                text += f"; {self.markers[name]}"
            if not self.tool:
                words.append(text)
            elif name != self.tool.name:
                words += ["--with", text]
            elif text != self.tool.words[0]:
                words += ["--from", text]
        words += more_options
        if self.installer[0] == "gpu-arch":
            words += self.own_options
        return [*words, *(self.tool.words if self.tool else ())]


def render(words: Iterable[object]) -> str:
    """Join words into a command that can be pasted. Stars show where to put credentials back."""
    shown = []
    for word in map(str, words):
        safe = redact(word)
        has_lost_credentials = safe.count("@") < word.count("@")
        shown.append(safe.replace("://", "://****@", 1) if has_lost_credentials else safe)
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
