"""How each filtered command of uv's is tried without effect, and then run with constraints."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpu_arch.terminal import command_line
from pip_gpu_arch.uv.arguments import CONNECTION, INDEXES, OUTPUT, Arguments
from pip_gpu_arch.uv.pipes import Pipes
from pip_gpu_arch.uv.program import Answer, Pin, Uv, pins_in

_STANDARD_INPUT = "-"


@dataclass(frozen=True)
class Limits:
    """What we add to a command."""

    constraints: tuple[str, ...] = ()
    #: Pages that list more files.
    links: tuple[str, ...] = ()
    #: Installed packages that must move with the request.
    also_wanted: tuple[str, ...] = ()


class Trial(NamedTuple):
    answer: Answer
    pins: dict[str, Pin]


@dataclass
class Request:
    """`uv pip install` and `uv pip sync`, which have a dry run. `folder` is a temporary one."""

    uv: Uv
    arguments: Arguments
    folder: str
    pipes: Pipes

    #: Whether it changes an environment that `uv pip show` can look into.
    has_environment = True

    @property
    def requirements(self) -> list[str]:
        return self.arguments.operands if self.can_want_more else []

    @property
    def files(self) -> list[str]:
        named = [] if self.can_want_more else self.arguments.operands
        return [*named, *self.arguments.values("--requirements")]

    def sources(self) -> Iterator[tuple[list[str], str]]:
        """Each file that has requirements, with the words that give it to `uv pip install`."""
        for path in filter(os.path.isfile, self.files):
            yield ["-r", path], path
        folders = [(["-e", folder], folder) for folder in self.arguments.values("--editable")]
        folders += [([text], text) for text in self.requirements if text[:1] == "." or "/" in text]
        for words, folder in folders:
            project = os.path.normpath(os.path.join(folder.partition("[")[0], "pyproject.toml"))
            if os.path.isfile(project):
                yield words, project

    def is_our_copy(self, path: str) -> bool:
        """As for a pipe. It is gone when we end."""
        return path.startswith(os.path.realpath(self.folder))

    @property
    def can_want_more(self) -> bool:
        return self.arguments.command == ("pip", "install")

    @property
    def follows_dependencies(self) -> bool:
        return self.arguments.command != ("pip", "sync") and not self.arguments.has("--no-deps")

    @property
    def index_options(self) -> list[str]:
        """For `uv pip compile`, to have it see what this command sees."""
        return self.arguments.only(INDEXES | {"--system", "--python-version", "--python-platform"})

    @property
    def environment_options(self) -> list[str]:
        return self.arguments.only(CONNECTION | {"--system", "--target", "--prefix"})

    def try_with(self, limits: Limits) -> Trial:
        arguments = self.arguments.without(OUTPUT | {"--dry-run"})
        # Only its log tells an sdist from a wheel.
        answer = self.uv.ask(arguments.words("--dry-run", "--verbose", *self._options(limits)))
        return Trial(answer, pins_in(answer.errors))

    def run_with(self, limits: Limits) -> int:
        return self._run(self._options(limits))

    def run_as_it_fits(self, no_stubs: Limits) -> int:
        """Nothing was held back, but without these limits uv might take a stub."""
        return self.run_with(no_stubs)

    def _run(
        self,
        options: Sequence[str],
        given: bytes | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> int:
        self.pipes.refill()
        return self.uv.run(self.arguments.as_typed(*options), given, variables)

    def _options(self, limits: Limits, path: str = "") -> list[str]:
        options = [f"--find-links={link}" for link in limits.links]
        if limits.constraints:
            path = path or self._written("constraints.txt", limits.constraints)
            options.append(f"--constraints={path}")
            # The option hides the variable.
            if not self.arguments.has("--constraints"):
                options += [
                    f"--constraints={own}" for own in os.getenv("UV_CONSTRAINT", "").split()
                ]
        return [*limits.also_wanted, *options]

    def _written(self, name: str, lines: Sequence[str]) -> str:
        path = os.path.join(self.folder, name)
        with open(path, "wb") as file:
            file.write(_text(lines))
        return path


class CompileRequest(Request):
    has_environment = False

    def try_with(self, limits: Limits) -> Trial:
        # uv keeps to the pins in the file that it writes, so it is given a copy.
        copy = os.path.join(self.folder, "compiled.txt")
        self._written("compiled.txt", ())
        for earlier in self.arguments.values("--output-file"):
            if os.path.isfile(earlier):
                self._copy_pins(earlier, copy)
        arguments = self.arguments.without(OUTPUT | {"--output-file", "--format"})
        answer = self.uv.ask(arguments.words("-o", copy, *self._options(limits)))
        return Trial(answer, pins_in(answer.output))

    def _copy_pins(self, earlier: str, copy: str) -> None:
        if not earlier.endswith(".toml"):
            shutil.copyfile(earlier, copy)
            return
        from gpu_arch.manifests import read_listings

        (lock,) = read_listings([earlier])
        self._written(os.path.basename(copy), [entry.asked for entry in lock.entries])

    def run_with(self, limits: Limits) -> int:
        if limits == Limits():
            return super().run_with(limits)
        header = command_line(["gpu-arch", "uv", *self.arguments.as_typed()])
        is_named = self.arguments.has("--custom-compile-command")
        options = [] if is_named else [f"--custom-compile-command={header}"]
        # uv would name a file of ours in the comments that it writes.
        if self.pipes.has_standard_input:
            return self._run([*options, *self._options(limits)])
        options += self._options(limits, _STANDARD_INPUT)
        return self._run(options, _text(limits.constraints))

    def run_as_it_fits(self, no_stubs: Limits) -> int:
        # By the variable, the file's header stays uv's own. It is split at spaces, and the option
        # hides it.
        path = self._written("constraints.txt", no_stubs.constraints)
        if self.arguments.has("--constraints") or " " in path:
            return self.run_with(no_stubs)
        paths = [path, *os.getenv("UV_CONSTRAINT", "").split()]
        return self._run((), variables={"UV_CONSTRAINT": " ".join(paths)})


class ToolRequest(Request):
    """`uv tool install` and `uv tool run` have no dry run, so their request is compiled."""

    has_environment = False

    @property
    def requirements(self) -> list[str]:
        tool = (self.arguments.values("--from") or self.arguments.operands)[:1]
        others = self.arguments.values("--with") + self.arguments.values("--with-executables-from")
        return [*map(_with_pin, tool), *(text for more in others for text in _split(more))]

    @property
    def files(self) -> list[str]:
        return self.arguments.values("--with-requirements")

    @property
    def index_options(self) -> list[str]:
        return ["--system", *super().index_options]

    def try_with(self, limits: Limits) -> Trial:
        lines = [*self.requirements, *self.arguments.values("--with-editable")]
        words = ["pip", "compile", _STANDARD_INPUT, *self.files, *self.index_options]
        words += self.arguments.only({"--constraints", "--overrides", "--build-constraints"})
        answer = self.uv.ask([*words, *self._options(limits)], _text(lines))
        return Trial(answer, pins_in(answer.output))

    def run_with(self, limits: Limits) -> int:
        # These commands take no options from a file of constraints.
        names = [line.split()[1] for line in limits.constraints if line.startswith("--only-binary")]
        options = [f"--no-build-package={name}" for name in names]
        return self._run([*options, *self._options(limits)])


def _with_pin(tool: str) -> str:
    """uv's `name@1.2` and `name@latest`, as requirements."""
    name, at_sign, version = tool.partition("@")
    if not at_sign or "/" in tool:
        return tool
    return name if version == "latest" else f"{name}=={version}"


def _split(requirements: str) -> list[str]:
    """`--with` takes several, with commas between. Those within one are not followed by a name."""
    texts: list[str] = []
    for part in requirements.split(","):
        continues = texts and (
            texts[-1].count("[") > texts[-1].count("]") or not part.strip()[:1].isalnum()
        )
        if continues:
            texts[-1] += f",{part}"
        else:
            texts.append(part)
    return texts


def _text(lines: Sequence[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
