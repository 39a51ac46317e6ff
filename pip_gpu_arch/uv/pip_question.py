"""Finds out what `uv pip install`, `sync` or `compile` would take, by a harmless run of it."""

from __future__ import annotations

import os
import re
from collections.abc import Collection

from gpu_arch.base.workspace import folders_above
from pip_gpu_arch.uv.arguments import CONNECTION, OUTPUT, Arguments
from pip_gpu_arch.uv.folders import content_of, site_folders
from pip_gpu_arch.uv.output import Answer, UvPin, pins_in
from pip_gpu_arch.uv.program import Uv
from pip_gpu_arch.uv.question import Limits, Question, Trial

#: A dry run builds sdists for their metadata. With this it stops at one that needs torch, before
#: it downloads a torch that may be the wrong one.
_NO_FRAMEWORK = b"torch<0\n"


class InstallQuestion(Question):
    """`uv pip install` and `uv pip sync`, which have a dry run."""

    reads_pip_table = True
    scans_every_install = True

    def __init__(self, uv: Uv, arguments: Arguments) -> None:
        super().__init__(uv, arguments)
        self._last = Answer(False)
        # Our build constraint would replace the user's.
        has_own = arguments.has("--build-constraints") or os.getenv("UV_BUILD_CONSTRAINT")
        self.takes_build_constraint = not has_own

    @property
    def requirements(self) -> list[str]:
        return self.arguments.operands if self.arguments.command == ("pip", "install") else []

    @property
    def files(self) -> list[str]:
        named = self.arguments.operands if self.arguments.command == ("pip", "sync") else []
        return [*named, *self.arguments.values("--requirements")]

    def is_needed(self) -> bool:
        return not self.arguments.has("--check")

    def ask_first(self) -> Trial:
        if self.takes_build_constraint:
            return self._dry_run(["--build-constraints=-"], Limits(), _NO_FRAMEWORK)
        return self.ask(Limits())

    def ask(self, limits: Limits) -> Trial:
        return self._dry_run(self.options(limits), limits)

    def _dry_run(self, options: list[str], limits: Limits, given: bytes = b"") -> Trial:
        words = self.arguments.without(OUTPUT | {"--dry-run"}).words("--dry-run", *options)
        answer = self.uv.ask(words, limits.variables, given)
        if answer.succeeded:
            self._last = answer
        return Trial(answer, pins_in(answer.errors) if answer.succeeded else {})

    def options(self, limits: Limits) -> list[str]:
        options = [*limits.also_wanted, *limits.link_options]
        if limits.lines:
            options.append(f"--constraints={self.uv.write('constraints.txt', limits.lines)}")
            options += self.hidden_constraints()
        return options

    def lock_with(self, limits: Limits) -> str | None:
        for path in self.files:
            if re.fullmatch(r"pylock(\..+)?\.toml", os.path.basename(path)):
                return path
        return None

    def may_move(self, name: str) -> bool:
        return self.takes_links

    @property
    def takes_links(self) -> bool:
        return not self.lock_with(Limits())

    def folders(self) -> list[str]:
        for target in self.arguments.values("--target"):
            return [target]
        for prefix in self.arguments.values("--prefix"):
            return site_folders(prefix, self._last.python)
        if self._last.succeeded and not self._last.names_only_interpreter:
            return site_folders(self._last.environment or ".venv", self._last.python)

        # The question has failed, or a setting names a target.
        options = self.arguments.only(CONNECTION | {"--system"})
        names = pins_in(self.uv.ask(["pip", "freeze", *options]).output)
        return self.uv.ask(["pip", "show", *options, *names]).locations if names else []


class CompileQuestion(Question):
    """`uv pip compile`, which is asked to write into the scratch folder."""

    reads_pip_table = True
    configures_builds = False
    is_installing = False

    @property
    def files(self) -> list[str]:
        return self.arguments.operands

    @property
    def records_gpus(self) -> str:
        for path in self.files:
            if path.endswith((".toml", ".py")):
                return path if path.endswith(".py") else os.path.dirname(os.path.abspath(path))
        return ""

    def ask(self, limits: Limits) -> Trial:
        # uv keeps to the pins in the file that it writes, so it is given a copy.
        copy = self.uv.write("compiled.txt", [self._written_pins()])
        arguments = self.arguments.without(OUTPUT | {"--output-file", "--format"})
        options = [f"--only-binary={name}" for name in limits.wheels_only]
        options += limits.upgrade_options + limits.link_options
        answer = self.uv.ask(arguments.words("-o", copy, *options), limits.variables)
        return Trial(answer, pins_in(answer.output))

    def options(self, limits: Limits) -> list[str]:
        """Return the limits as options that uv leaves out of the file's header and comments."""
        pins = self.taken
        exact = [f"{name}=={pins[name].version}" for name in limits.wheels_only if name in pins]
        return limits._replace(lines=(*limits.lines, *exact)).upgrade_options + limits.link_options

    def pinned(self, names: Collection[str]) -> list[UvPin]:
        if self.arguments.has("--upgrade"):
            return []
        return [pin for pin in pins_in(self._written_pins()).values() if pin.name in names]

    def folders(self) -> list[str]:
        return []

    def new_names(self, start: float, expected: Collection[str] = ()) -> set[str]:
        return set(pins_in(self._written_pins()))

    @property
    def writes_addresses(self) -> bool:
        """Whether the result is a `pylock.toml`, which names each file by its URL."""
        return "pylock.toml" in self.arguments.values("--format") or self._output_file().endswith(
            ".toml"
        )

    def _written_pins(self) -> str:
        path = self._output_file()
        if not path.endswith(".toml") or not os.path.isfile(path):
            return content_of(path)
        from gpu_arch.projects.manifests import read_listings

        (lock,) = read_listings([path])
        return "\n".join(entry.asked for entry in lock.entries)

    def _output_file(self) -> str:
        for path in self.arguments.values("--output-file"):
            return path
        files = self.arguments.values("--config-file")
        for folder in folders_above(self.settings_folder):
            files += [os.path.join(folder, name) for name in ("uv.toml", "pyproject.toml")]
        # Parsing them would take longer than all else that we do.
        if not any("output-file" in content_of(path) for path in files):
            return ""
        from pip_gpu_arch.uv.indexes import settings_of

        return settings_of(self).path("output-file")
