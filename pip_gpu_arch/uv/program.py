"""Starts uv, and reads what it says. This is the only module that knows its output."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from gpu_arch.errors import InputError
from gpu_arch.names import normalize

if TYPE_CHECKING:
    from gpu_arch.manifests.listing import Listing

#: A line of a dry run, or of a compiled file.
_PIN = re.compile(
    r"^(?: [+~] )?(?P<name>\w[\w.-]*)(?:\[[^]]*\])?"
    r"(?:==(?P<version>[^\s;\\]+)(?: \(from (?P<source>\S+)\))?| @ (?P<url>\S+))",
    re.MULTILINE,
)
_LOCATION = re.compile(r"^Location: (.+)$", re.MULTILINE)
#: A question is put in the folder that the first names, and brings its own flag for the second.
_NOT_FOR_QUESTIONS = ("UV_WORKING_DIR", "UV_NO_SYNC")
_NO_EXTRA = re.compile(r"The package `([\w.-]+)[^`]*` does not have an extra named `([^`]+)`")
_NO_SOLUTION = "No solution found"
_LOG_LINE = re.compile(r"^(?:DEBUG|TRACE|INFO|WARN) .*\n?", re.MULTILINE)
_SELECTED = re.compile(r"^DEBUG Selecting: ([\w.-]+)\S*==.* \((\S+\.\w+)\)\r?$", re.MULTILINE)
_FAILED_BUILD = re.compile(
    r"Failed to (?:download and )?build `(?:(?P<name>[\w.-]+)(?:==| @ ))?"
    r"|The build backend returned an error|Failed to resolve requirements from `"
)
_BUILT = re.compile(r"\bBuilt ([\w.-]+)(?:==| @ )")
_PROJECT_ENVIRONMENT = re.compile(r"^Would \w+ project environment at: (.+?)\r?$", re.MULTILINE)
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Pin(NamedTuple):
    name: str
    version: str
    #: Where it comes from, if that is not an index.
    url: str = ""


class Answer(NamedTuple):
    succeeded: bool
    output: str
    errors: str
    #: What `--verbose` has added to `errors`.
    log: str = ""

    @classmethod
    def of_overheard(cls, code: int, heard: bytes | bytearray) -> Answer:
        """uv breaks a build's lines to fit the terminal, so all become one."""
        text = _TERMINAL_CODE.sub("", heard.decode(errors="replace"))
        return cls(code == 0, "", " ".join(text.split()))

    @property
    def has_no_solution(self) -> bool:
        return _NO_SOLUTION in self.errors

    def extras_lacking(self, name: str) -> frozenset[str]:
        warnings = _NO_EXTRA.findall(self.errors)
        return frozenset(extra for package, extra in warnings if normalize(package) == name)

    @property
    def would_download(self) -> bool:
        """For a dry run. What uv has built before counts as downloaded."""
        return "Would download" in self.errors

    @property
    def sdists(self) -> set[str]:
        """The packages that a verbose dry run would build from an index's sdist."""
        files = dict(_SELECTED.findall(self.log)) if self.would_download else {}
        return {normalize(name) for name, file in files.items() if not file.endswith(".whl")}

    @property
    def project_environment(self) -> str | None:
        """For a dry run of `uv sync`."""
        match = _PROJECT_ENVIRONMENT.search(self.errors)
        return match[1] if match else None

    @property
    def built(self) -> set[str]:
        return set(map(normalize, _BUILT.findall(self.errors)))

    @property
    def has_failed_build(self) -> bool:
        return not self.succeeded and bool(_FAILED_BUILD.search(self.errors))

    @property
    def failed_package(self) -> str | None:
        """A folder has no name until its metadata is built."""
        match = _FAILED_BUILD.search(self.errors)
        return match["name"] if match else None

    def lacks_for_build(self, name: str) -> bool:
        """Whether a build's own requirements could not be met, with a package among the causes."""
        _, _, causes = self.errors.partition("Failed to resolve requirements from")
        return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", causes))

    def has_run(self, package: str) -> bool:
        """Whether a build's output has a path inside that package."""
        return bool(re.search(rf"site-packages[/\\]{re.escape(package)}[/\\]", self.errors))


class Uv:
    def __init__(self) -> None:
        beside_us = os.path.dirname(sys.executable)
        path = shutil.which("uv") or shutil.which("uv", path=beside_us)
        if not path:
            raise InputError("uv is not on the PATH; install it, or use `gpu-arch pip`")
        self._path = os.path.abspath(path)
        #: We follow `--directory`, but the user's own run starts where it was typed.
        self._typed_in: str | None = None
        self._variables: Mapping[str, str] = {}
        self._heard: bytearray | None = None

    def enter(self, folder: str) -> None:
        self._typed_in = os.getcwd()
        os.chdir(folder)

    @contextlib.contextmanager
    def given(self, variables: Mapping[str, str]) -> Iterator[None]:
        """Meanwhile, each uv gets these too."""
        earlier, self._variables = self._variables, variables
        try:
            yield
        finally:
            self._variables = earlier

    @contextlib.contextmanager
    def overheard(self) -> Iterator[bytearray]:
        """Meanwhile, what the user is shown on standard error is kept too."""
        self._heard = bytearray()
        try:
            yield self._heard
        finally:
            self._heard = None

    def ask(
        self, words: Sequence[str], given: bytes | None = None, folder: str | None = None
    ) -> Answer:
        """Run it unseen."""
        variables = {name: os.environ[name] for name in os.environ.keys() - _NOT_FOR_QUESTIONS}
        done = subprocess.run(
            [self._path, "--color", "never", *words],
            input=given or b"",
            capture_output=True,
            cwd=folder,
            env={**variables, **self._variables},
            close_fds=False,  # an argument may be /dev/fd/3
        )
        output, errors = (text.decode(errors="replace") for text in (done.stdout, done.stderr))
        log = "".join(_LOG_LINE.findall(errors))
        return Answer(done.returncode == 0, output, _LOG_LINE.sub("", errors), log)

    def run(
        self,
        words: Sequence[str],
        given: bytes | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> int:
        """Run it for the user. Ctrl-C reaches it from the terminal, and is its to deal with."""
        with contextlib.ExitStack() as stack:
            errors = None
            if self._heard is not None:
                from pip_gpu_arch.uv.tee import tee

                errors = stack.enter_context(tee(self._heard))
            # A signal that unwound the stack while uv starts would leave it running.
            early: list[int] = []
            signal.signal(signal.SIGINT, lambda *_: None)
            signal.signal(signal.SIGTERM, lambda number, _: early.append(number))
            process = subprocess.Popen(
                [self._path, *words],
                stdin=None if given is None else subprocess.PIPE,
                stderr=errors,
                cwd=self._typed_in,
                env={**os.environ, **self._variables, **(variables or {})},
                close_fds=False,
            )
            stack.enter_context(process)
            signal.signal(signal.SIGTERM, lambda *_: process.terminate())
            if early:
                process.terminate()
            process.communicate(given)
        return process.returncode if process.returncode >= 0 else 128 - process.returncode

    def become(self, words: Sequence[str]) -> NoReturn:
        if os.name == "nt":
            sys.exit(self.run(words))
        if self._typed_in:
            os.chdir(self._typed_in)
        os.execv(self._path, [self._path, *words])

    def workspace_folder(self, start: str, member: str | None = None) -> str | None:
        """The root of the workspace that a folder belongs to, or one of its members."""
        options = ["--package", member] if member else []
        answer = self.ask(["workspace", "dir", "--project", start, *options])
        return answer.output.rstrip("\r\n") if answer.succeeded else None

    def folders_of(self, names: Collection[str], options: Sequence[str]) -> list[str]:
        """Where those of some packages that are installed lie."""
        answer = self.ask(["pip", "show", *options, *sorted(names)])
        return list(dict.fromkeys(folder.strip() for folder in _LOCATION.findall(answer.output)))


def pins_in(text: str) -> dict[str, Pin]:
    pins = {}
    for match in _PIN.finditer(text):
        name = normalize(match["name"])
        pins[name] = Pin(name, match["version"] or "", match["source"] or match["url"] or "")
    return pins


def listing_of_lock(answer: Answer, blank: Listing) -> Listing:
    """For an answer in the format of `pylock.toml`."""
    from gpu_arch.manifests.pylock import read_pylock
    from gpu_arch.manifests.values import parse_toml

    if answer.succeeded:
        read_pylock(parse_toml("pylock.toml", answer.output), blank)
    return blank


def sdist_in(answer: Answer) -> str | None:
    """For a `pylock.toml` of one release."""
    from gpu_arch.manifests.values import parse_toml

    for package in parse_toml("pylock.toml", answer.output).tables("packages"):
        return package.table("sdist").text("url") or package.table("sdist").text("path")
    return None
