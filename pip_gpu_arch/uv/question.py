"""Defines a question: a harmless run of uv that shows what one command would install."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from pip_gpu_arch.uv.arguments import Arguments
from pip_gpu_arch.uv.folders import is_newer, records_in
from pip_gpu_arch.uv.output import Answer, UvPin
from pip_gpu_arch.uv.program import Uv

_ONLY_BINARY = "--only-binary "
_PRINT_PATH = ("python", "-I", "-c", "import sys; print(ascii(sys.path))")


class Limits(NamedTuple):
    """The constraints, links and requirements that we add to a command."""

    #: The lines of a constraints file.
    lines: tuple[str, ...] = ()
    #: Pages that list more files.
    links: tuple[str, ...] = ()
    #: Installed packages that must move with the request.
    also_wanted: tuple[str, ...] = ()

    @property
    def constraints(self) -> list[str]:
        return [line for line in self.lines if not line.startswith(_ONLY_BINARY)]

    @property
    def wheels_only(self) -> list[str]:
        """The packages whose sdists are barred."""
        return [line.split()[1] for line in self.lines if line.startswith(_ONLY_BINARY)]

    @property
    def upgrade_options(self) -> list[str]:
        return [f"--upgrade-package={line}" for line in self.constraints]

    @property
    def link_options(self) -> list[str]:
        return [f"--find-links={link}" for link in self.links if not self.variables]

    @property
    def variables(self) -> dict[str, str]:
        """The variable for links with a password, since all users can read arguments."""
        if not any("@" in link for link in self.links):
            return {}
        own = os.environ.get("UV_FIND_LINKS")
        return {"UV_FIND_LINKS": ",".join([own, *self.links] if own else self.links)}


class Trial(NamedTuple):
    """uv's answer to one question, and the releases that the command would bring."""

    answer: Answer
    pins: dict[str, UvPin]


class Question:
    """One uv command. A subclass defines `ask`, `options` and `folders`, and may override more."""

    #: Whether the command reads `[tool.uv.pip]`.
    reads_pip_table = False
    #: Whether builds from source get our variables.
    configures_builds = True
    #: Whether we may tell isolated builds which torch to take.
    takes_build_constraint = False
    #: Whether we wait for uv even with no CUDA package in sight, to scan what it installs.
    scans_every_install = False
    #: False for a command that only writes down what it has resolved.
    is_installing = True
    #: Whether something that it lays over its environment must be looked at on the disk.
    has_overlay_to_check = False
    #: Whether we have made the command, to finish the user's.
    is_second = False
    #: The platform that is judged, where it is not the one that uv runs on.
    platform = ""
    #: The command that our advice starts with.
    installer: Sequence[str] = ("gpu-arch", "uv", "pip", "install")

    def __init__(self, uv: Uv, arguments: Arguments) -> None:
        self.uv = uv
        self.arguments = arguments
        #: The folders that the user's program imports from, once `prepare` has run.
        self.program_path: list[str] = []
        #: The releases that the real run is to bring, once they are settled.
        self.taken: dict[str, UvPin] = {}
        #: The releases whose kernels have had their verdict.
        self.judged: set[UvPin] = set()

    def is_needed(self) -> bool:
        """Tell whether the command may install or lock anything."""
        return True

    def ask(self, limits: Limits) -> Trial:
        """Find out what the command would do with `limits`, and change none of the user's files."""
        raise NotImplementedError

    def ask_first(self) -> Trial:
        return self.ask(Limits())

    def options(self, limits: Limits) -> list[str]:
        """Return the options that hold the real command to `limits`."""
        raise NotImplementedError

    def folders(self) -> list[str]:
        """Return the site-packages folders that the command installs into."""
        raise NotImplementedError

    def environment_folders(self) -> list[str]:
        """Return the folders whose packages will stand beside the new ones."""
        return self.folders()

    def overlay(self) -> Question | None:
        """Return the question for what the command resolves apart, as `uv run --with` does."""
        return None

    def parts(self) -> list[Question]:
        """Split a command that works on several environments into one command for each."""
        return []

    @property
    def takes_links(self) -> bool:
        """Whether we may give uv more places to look. It would write them into a lock."""
        return True

    @property
    def records_gpus(self) -> str:
        """The project's folder or the script whose `[tool.gpu-arch]` counts, if any."""
        return ""

    # The request, for the judge and for advice.

    @property
    def requirements(self) -> list[str]:
        """The requirements on the command line."""
        return []

    @property
    def files(self) -> list[str]:
        """The requirements files on the command line."""
        return []

    @property
    def settings_folder(self) -> str:
        """Where uv starts to look for `uv.toml`."""
        return self.arguments.project_folder

    @property
    def script(self) -> str:
        """The script whose inline metadata (PEP 723) the command obeys, if any."""
        return ""

    def sources(self) -> Iterator[tuple[list[str], str]]:
        """Yield each file that has requirements, with the words that give it to an installer."""
        for path in filter(os.path.isfile, self.files):
            yield ["-r", path], path
        folders = [(["-e", folder], folder) for folder in self.arguments.values("--editable")]
        folders += [([text], text) for text in self.requirements if text[:1] == "." or "/" in text]
        for words, folder in folders:
            project = os.path.normpath(os.path.join(folder.partition("[")[0], "pyproject.toml"))
            if os.path.isfile(project):
                yield words, project

    def lock_with(self, limits: Limits) -> str | None:
        """Return the path of a lock that names the files, if the command has one."""
        return None

    def lock_on_copy(self, limits: Limits) -> str | None:
        """Lock a copy of the project, if there is one, and return the path of that lock."""
        return None

    def python(self, first: Answer) -> str:
        """Return the version of the Python that uv resolves for, if it is known."""
        return first.python

    def may_move(self, name: str) -> bool:
        """Tell whether we may have uv take another release of a package."""
        return True

    def pinned(self, names: Collection[str]) -> list[UvPin]:
        """Return the existing pins of some packages, which our constraints make uv forget."""
        return []

    def hidden_constraints(self) -> list[str]:
        """Return the options that stand for `UV_CONSTRAINT`, which our own option would hide."""
        if self.arguments.has("--constraints"):
            return []
        return [f"--constraints={path}" for path in os.getenv("UV_CONSTRAINT", "").split()]

    # The real run.

    @property
    def starts_program(self) -> bool:
        return self.arguments.command[-1] == "run"

    @property
    def can_wait(self) -> bool:
        """Whether `install` can leave the environment ready, and not start the program."""
        return True

    def program_words(self, limits: Limits) -> list[str]:
        """Return the command that starts the user's program, once `install` has run."""
        return self.arguments.as_typed(*self.options(limits))

    def install(self, limits: Limits) -> int:
        """Run the command as our child, up to where it would start a program."""
        code, _ = self.uv.run(self.arguments.as_typed(*self.options(limits)), limits.variables)
        return code

    def prepare(self, words: Sequence[str], limits: Limits, is_seen: bool = True) -> int:
        """Have `uv run` or `uvx` install, and start a Python in place of the user's program."""
        from ast import literal_eval

        words = [*words, *self.options(limits), *_PRINT_PATH]
        if is_seen:
            code, output = self.uv.run(words, limits.variables, keeps_output=True)
        else:
            answer = self.uv.ask(words)
            code, output = int(not answer.succeeded), answer.output
        for line in output.splitlines():
            if line.startswith("['"):
                paths = literal_eval(line)
                self.program_path = [path for path in paths if path.endswith("-packages")]
        return code

    def new_names(self, start: float, expected: Collection[str] = ()) -> set[str]:
        """Return the packages installed since `start`. `expected` are those that uv has named."""
        records = records_in(self.folders())
        return {name for name in records if name in expected or is_newer(records[name], start)}
