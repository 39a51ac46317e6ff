"""Where a project's files are, and what uv makes of a copy of them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pip_gpu_arch.uv.arguments import CONNECTION, INSTALLATION, OUTPUT, RESOLUTION, Arguments
from pip_gpu_arch.uv.copies import LOCK, PROJECT, Copy
from pip_gpu_arch.uv.program import Answer, Pin, Uv, pins_in


class Workspace(NamedTuple):
    """For a project that stands alone, `project_file` and `root_file` are one."""

    #: The file that `uv add` edits.
    project_file: str
    #: The only file whose constraints count.
    root_file: str
    lock: str

    @classmethod
    def find(cls, uv: Uv, arguments: Arguments) -> Workspace | None:
        start = Path(arguments.project_folder).absolute()
        folders = [folder for folder in (start, *start.parents) if (folder / PROJECT).is_file()]
        root = uv.workspace_folder(str(start))
        project = str(folders[0]) if folders else None
        for member in arguments.values("--package"):
            project = uv.workspace_folder(str(start), member)
        if not root or not project:
            return None
        root, project = os.path.realpath(root), os.path.realpath(project)
        join = os.path.join
        return cls(join(project, PROJECT), join(root, PROJECT), join(root, LOCK))

    @property
    def environment(self) -> str:
        folder = os.getenv("UV_PROJECT_ENVIRONMENT") or ".venv"
        return os.path.join(os.path.dirname(self.root_file), folder)

    def contents(self) -> dict[str, bytes]:
        return {path: Path(path).read_bytes() for path in self if os.path.isfile(path)}


class Rehearsal:
    """The steps of one `uv add`, on a copy in which some files may be edited first."""

    def __init__(
        self,
        uv: Uv,
        arguments: Arguments,
        workspace: Workspace,
        scratch: str,
        edits: Mapping[str, bytes] | None = None,
    ) -> None:
        self._uv = uv
        self._arguments = arguments.without(OUTPUT | {"--no-sync", "--project"})
        self.copy = Copy(scratch, [arguments.project_folder, *map(os.path.dirname, workspace)])
        self._start = self.copy.folder(arguments.project_folder)
        self.files = Workspace(*map(self.copy.file, workspace))
        for path, content in (edits or {}).items():
            Path(self.copy.file(path)).write_bytes(content)

    def add(self) -> Answer:
        return self._ask(self._arguments.words("--no-sync"))

    def add_without_locking(self) -> Answer:
        return self._ask(self._arguments.words("--frozen"))

    def lock_without_adding(self) -> Answer:
        upgrades = {"--upgrade", "--upgrade-group", "--upgrade-package"}
        return self._ask(["lock", *self._arguments.only(RESOLUTION - upgrades)])

    def to_install(self) -> dict[str, Pin]:
        """After `add`, the packages that it would go on to install."""
        arguments = self._arguments
        options = arguments.only(CONNECTION | INSTALLATION | {"--group", "--package"})
        options += [f"--extra={name}" for name in arguments.values("--optional")]
        options += ["--group=dev"] if arguments.is_on("--dev") else []
        return pins_in(self._ask(["sync", "--dry-run", "--frozen", *options]).errors)

    def _ask(self, words: list[str]) -> Answer:
        return self._uv.ask(["--project", self._start, *words], folder=self.copy.folder(os.curdir))
