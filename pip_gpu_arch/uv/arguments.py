"""Parses uv's command line as far as the filter needs. uv gets the words as they were typed."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gpu_arch.errors import InputError
from pip_gpu_arch.own_options import OWN_OPTIONS


def names_of_options(text: str) -> frozenset[str]:
    return frozenset(f"--{name}" for name in text.split())


_SHORT = {
    "-b": "--build-constraints",
    "-c": "--constraints",
    "-C": "--config-setting",
    "-d": "--depth",
    "-e": "--editable",
    "-f": "--find-links",
    "-h": "--help",
    "-i": "--index-url",
    "-m": "--marker",
    "-n": "--no-cache",
    "-o": "--output-file",
    "-p": "--python",
    "-P": "--upgrade-package",
    "-q": "--quiet",
    "-r": "--requirements",
    "-s": "--script",
    "-t": "--target",
    "-U": "--upgrade",
    "-v": "--verbose",
    "-V": "--version",
    "-w": "--with",
}
_TRUE = ("1", "y", "yes", "t", "true", "on")
_SINGULAR = names_of_options("build-constraint constraint exclude override requirement")
_CONNECTION_VALUES = names_of_options(
    "allow-insecure-host cache-dir config-file preview-feature preview-features project python "
    "python-fetch python-preference tls-ca-store trusted-host"
)
_TAKE_A_VALUE = frozenset(OWN_OPTIONS).union(
    _CONNECTION_VALUES,
    names_of_options(
        "annotation-style bounds branch build-constraints bump cert color config-setting "
        "config-setting-package config-settings config-settings-package constraints "
        "custom-compile-command default-index depth directory editable env-file exclude-newer "
        "exclude-newer-package excludes extra extra-index-url find-links fork-strategy format from "
        "group ignore ignore-until-fixed index index-strategy "
        "index-url keyring-provider link-mode marker max-recursion-depth no-binary "
        "no-binary-package no-build-isolation-package no-build-package no-editable-package "
        "no-emit-package no-extra no-group no-install-package no-sources-package only-binary "
        "only-group only-install-package optional output-file output-format overrides package "
        "prefix prerelease prerelease-package prompt prune python-platform python-version "
        "refresh-package reinstall-package requirements resolution resolver rev script "
        "service-format service-url tag target torch-backend ty-version "
        "unsafe-package upgrade-group upgrade-package with with-editable with-executables-from "
        "with-requirements"
    ),
)
#: After these commands' first operand, the words are another program's.
_RUN_A_PROGRAM = (("run",), ("tool", "run"))
#: Flags that take a value under other commands. `-m` is also `--module`, and `-c` `--clear`.
_FLAGS_OF: dict[tuple[str, ...], frozenset[str]] = {
    ("run",): names_of_options("marker script"),
    ("venv",): names_of_options("constraints"),
}
_FLAGS_OUTSIDE_PIP = names_of_options("editable no-binary")

#: Which Python, configuration and network. Every command takes these.
CONNECTION = _CONNECTION_VALUES | names_of_options(
    "managed-python native-tls no-cache no-config no-managed-python no-native-tls no-offline "
    "no-preview no-python-downloads no-system-certs offline preview system-certs"
)
#: These change how uv tells its result.
OUTPUT = names_of_options("color no-color output-format quiet show-resolution verbose")
#: Which of a project's locked packages are installed, where, and how.
INSTALLATION = names_of_options(
    "active all-extras all-groups all-packages check compile-bytecode dev editable exact extra "
    "group inexact no-active no-all-extras no-compile-bytecode no-default-groups no-dev "
    "no-editable no-editable-package no-extra no-group no-install-local no-install-package "
    "no-install-project no-install-workspace no-reinstall only-dev only-group only-install-local "
    "only-install-package only-install-project only-install-workspace package python-platform "
    "reinstall reinstall-package"
)


class Argument(NamedTuple):
    """An option under its long name, or an operand, whose name is empty."""

    name: str
    value: str
    words: tuple[str, ...]


class Arguments(NamedTuple):
    command: tuple[str, ...]
    parts: tuple[Argument, ...]
    #: What follows `--`, or the name of the program that is to be run.
    rest: tuple[str, ...] = ()
    #: The typed words without our own options, split after the subcommand.
    typed: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())

    def as_typed(self, *more_options: str) -> list[str]:
        """Return the words for the real run. uv repeats its command line in what it compiles."""
        return [*self.typed[0], *more_options, *self.typed[1]]

    def words(self, *more_options: str) -> list[str]:
        given = (word for part in self.parts for word in part.words)
        return [*self.command, *more_options, *given, *self.rest]

    def options(self) -> list[str]:
        """Return the words of the options alone, for another command to take."""
        return [word for part in self.parts if part.name for word in part.words]

    def has(self, *names: str) -> bool:
        return any(part.name in names for part in self.parts)

    def is_on(self, flag: str) -> bool:
        """Tell whether a flag like `--no-sync` is given, or its variable `UV_NO_SYNC` is set."""
        variable = "UV" + flag[1:].upper().replace("-", "_")
        return self.has(flag) or os.environ.get(variable, "").lower() in _TRUE

    @property
    def project_folder(self) -> str:
        """Where uv starts to look for the project."""
        path = [os.environ.get("UV_PROJECT") or os.curdir, *self.values("--project")][-1]
        return os.path.dirname(os.path.abspath(path)) if os.path.isfile(path) else path

    def values(self, name: str) -> list[str]:
        return [part.value for part in self.parts if part.name == name]

    @property
    def operands(self) -> list[str]:
        after = self.rest[1:] if self.rest[:1] == ("--",) else ()
        return [*self.values(""), *after]

    def only(self, names: Collection[str]) -> list[str]:
        return [word for part in self.parts if part.name in names for word in part.words]

    def plus(self, options: Sequence[str]) -> Arguments:
        """Return the arguments as if the user had also typed some options."""
        added = parse([*self.command, *options]).parts
        head, tail = self.typed
        return self._replace(parts=(*added, *self.parts), typed=(head, (*options, *tail)))

    def without(self, names: Collection[str]) -> Arguments:
        return self._replace(parts=tuple(part for part in self.parts if part.name not in names))


def parse(words: Sequence[str]) -> Arguments:
    command: tuple[str, ...] = ()
    parts = []
    head: list[str] = []
    tail: list[str] = []
    remaining = list(words)
    while remaining and remaining[0] != "--":
        start = len(words) - len(remaining)
        word = remaining.pop(0)
        if word.startswith("-") and word != "-":
            parts += [_option(option, remaining, command) for option in _apart(word, command)]
            if parts[-1].name not in OWN_OPTIONS:
                tail += words[start : len(words) - len(remaining)]
        elif command in ((), ("pip",), ("tool",)):
            command += (word,)
            head, tail = [*head, *tail, word], []
        else:
            parts.append(Argument("", word, (word,)))
            tail.append(word)
            if command in _RUN_A_PROGRAM:
                break
    return Arguments(command, tuple(parts), tuple(remaining), (tuple(head), (*tail, *remaining)))


def _apart(word: str, command: tuple[str, ...]) -> list[str]:
    """Split `-qUr` into `-q`, `-U` and `-r`."""
    name = _SHORT.get(word[:2])
    if not name or len(word) == 2 or _takes_a_value(name, command):
        return [word]
    return [word[:2], *_apart(f"-{word[2:]}", command)]


def _takes_a_value(name: str, command: tuple[str, ...]) -> bool:
    if name in _FLAGS_OUTSIDE_PIP:
        return command[:1] == ("pip",)
    return name in _TAKE_A_VALUE and name not in _FLAGS_OF.get(command, ())


def _option(word: str, remaining: list[str], command: tuple[str, ...]) -> Argument:
    """Parse one option, and take its value from `remaining`, if it has one there."""
    if word.startswith("--"):
        name, equals, value = word.partition("=")
        name += "s" if name in _SINGULAR else ""
    else:
        name, equals, value = _SHORT.get(word[:2], word), word[2:], word[2:].removeprefix("=")
    words = [word]
    if _takes_a_value(name, command) and not equals and remaining:
        value = remaining.pop(0)
        words.append(value)
    if name in OWN_OPTIONS and not value.strip():
        raise InputError(f"{name} needs a value; see `gpu-arch uv --help`")
    return Argument(name, value, tuple(words))
