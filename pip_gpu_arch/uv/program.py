"""Starts the real uv: for a question, as a child whose errors we may record, or in our place."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import NoReturn

from gpu_arch.errors import InputError
from pip_gpu_arch.uv.output import Answer
from pip_gpu_arch.uv.pipes import Pipes

#: The oldest uv that the tests run.
OLDEST_UV = (0, 8, 0)
#: We apply the first three ourselves. The last would add a log to uv's answer.
_NOT_FOR_QUESTIONS = {"UV_WORKING_DIR", "UV_WORKING_DIRECTORY", "UV_NO_SYNC", "RUST_LOG"}
_STOPPING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
#: Python ignores these, and a program that it starts by `exec` would too.
_IGNORED_BY_PYTHON = ("SIGPIPE", "SIGXFSZ")
_SUFFIX = ".exe" if os.name == "nt" else ""
_PR_SET_PDEATHSIG = 1
_STDERR = 2
#: A daemon that a build has started may hold the standard error of uv open for ever.
_LONGEST_WAIT_FOR_ERRORS = 2


def find_uv(name: str = "uv") -> str | None:
    """Return the path of the real `uv` or `uvx`. Our own shims are passed over."""
    for folder in (*os.get_exec_path(), os.path.dirname(sys.executable)):
        path = os.path.abspath(os.path.join(folder, name + _SUFFIX))
        is_shim = os.path.realpath(path).endswith(os.path.join(os.sep, "gpu-arch", "bin", name))
        if not is_shim and os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


class _Stopped(BaseException):
    """Unwinds the stack after a signal, so that no uv and no scratch folder outlives us."""

    def __init__(self, number: int) -> None:
        self.number = number


def _stop(number: int, _: object) -> NoReturn:
    raise _Stopped(number)


class Uv:
    """The real program, given by the name or path of `uv` or `uvx`. Questions always go to `uv`."""

    def __init__(self, program: str) -> None:
        folder, name = os.path.split(program)
        self.is_uvx = name == "uvx"
        found = program if folder else find_uv(name)
        if not found:
            raise InputError(f"{name} is not on the PATH; install uv, or use `gpu-arch pip`")
        self._program = os.path.abspath(found)
        self._uv = os.path.join(os.path.dirname(self._program), "uv" + _SUFFIX)
        if self.is_uvx and not os.path.exists(self._uv):
            self._uv = find_uv() or self._uv

        self.pipes = Pipes(self.scratch)
        #: Modules that will be needed, and are imported while we next wait for uv.
        self.import_meanwhile: list[str] = []
        #: We follow `--directory`, but the user's own run starts where it was typed.
        self._typed_in: str | None = None
        self._variables: Mapping[str, str] = {}
        self._recorded: bytearray | None = None
        self._scratch: str | None = None
        self._signals: list[int] = []
        self._has_more_to_do = False
        self._lasting: dict[tuple[str, ...], str] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Clean up at the end. After a signal, this process then dies of it, as uv would."""
        for number in _signals_named(_STOPPING):
            if signal.getsignal(number) is not signal.SIG_IGN:
                self._signals.append(number)
        try:
            try:
                self._on_signal(_stop)
                yield
            finally:
                self._clean_up()
        except _Stopped as stopped:
            if os.name != "nt":
                os.kill(os.getpid(), stopped.number)
            sys.exit(128 + stopped.number)

    def scratch(self) -> str:
        """Return a private folder that goes when we end."""
        if not self._scratch:
            import tempfile

            self._scratch = os.path.realpath(tempfile.mkdtemp(prefix="gpu-arch-"))
        return self._scratch

    def write(self, name: str, lines: Sequence[str]) -> str:
        """Write a file in the scratch folder, and return its path."""
        path = os.path.join(self.scratch(), name)
        with open(path, "w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
        return path

    def write_lasting(self, name: str, lines: Sequence[str]) -> str:
        """Write a file that uv can still read once it has taken our place. Return its path."""
        if os.name == "nt":
            return self.write(name, lines)
        key = (name, *lines)
        if key not in self._lasting:
            descriptor = os.open(self.write(f"{len(self._lasting)}-{name}", lines), os.O_RDONLY)
            os.set_inheritable(descriptor, True)
            self._lasting[key] = f"/dev/fd/{descriptor}"
        return self._lasting[key]

    def exit_code_of(self, command: Callable[[], int]) -> int:
        """Run one of several commands. uv does not take our place in it."""
        had_more, self._has_more_to_do = self._has_more_to_do, True
        try:
            return command()
        except SystemExit as end:
            return int(end.code or 0)
        finally:
            self._has_more_to_do = had_more

    def is_in_scratch(self, path: str) -> bool:
        return bool(self._scratch and path.startswith(self._scratch))

    def enter(self, folder: str) -> bool:
        """Ask all questions in `folder`. Return False if uv could not enter it either."""
        with contextlib.suppress(OSError):
            typed_in = os.getcwd()
            os.chdir(folder)
            self._typed_in = typed_in
        return bool(self._typed_in)

    @property
    def directory_option(self) -> list[str]:
        """The `--directory` for a command that we compose, if the user's command had one."""
        return [f"--directory={os.getcwd()}"] if self._typed_in else []

    def as_user_sees(self, path: str) -> str:
        """Return a path from the folder where the command was typed. A scratch file has none."""
        return "" if self.is_in_scratch(path) else os.path.relpath(path, self._typed_in)

    @contextlib.contextmanager
    def given(self, variables: Mapping[str, str]) -> Iterator[None]:
        """Add variables to every run of uv inside the `with` block."""
        earlier, self._variables = self._variables, variables
        try:
            yield
        finally:
            self._variables = earlier

    @contextlib.contextmanager
    def recording_errors(self) -> Iterator[bytearray]:
        """Record the standard error that uv shows the user inside the `with` block."""
        self._recorded = bytearray()
        try:
            yield self._recorded
        finally:
            self._recorded = None

    def ask(
        self,
        words: Sequence[str],
        variables: Mapping[str, str | None] | None = None,
        given: bytes = b"",
        folder: str | None = None,
    ) -> Answer:
        """Run uv with its output captured. A variable that is None is unset."""
        self.pipes.refill(for_question=True)
        wanted = {**os.environ, **dict.fromkeys(_NOT_FOR_QUESTIONS), **self._variables}
        wanted.update(variables or {})
        with subprocess.Popen(
            [self._uv, "--color", "never", *words],
            stdin=subprocess.PIPE if given else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=folder,
            env={name: value for name, value in wanted.items() if value is not None},
            close_fds=False,  # an argument may be /dev/fd/3
        ) as process:
            try:
                if process.stdin:
                    with contextlib.suppress(OSError):  # uv may have failed already
                        os.write(process.stdin.fileno(), given)
                    process.stdin.close()
                    process.stdin = None
                self._import_wanted()
                texts = process.communicate()
            except BaseException:
                process.kill()
                raise
        output, errors = (text.decode(errors="replace") for text in texts)
        return Answer(process.returncode == 0, output, errors)

    def become(self, words: Sequence[str], variables: Mapping[str, str] = {}) -> NoReturn:
        """Replace this process with uv, so that nothing of ours stands between it and the user."""
        if os.name == "nt" or self.pipes.needs_feeder or self._has_more_to_do:
            code, _ = self.run(words, variables)
            sys.exit(code)
        self.pipes.refill()
        self._clean_up()
        if self._typed_in:
            os.chdir(self._typed_in)
        for number in _signals_named(_IGNORED_BY_PYTHON):
            signal.signal(number, signal.SIG_DFL)
        try:
            os.execve(self._program, self._command(words), {**os.environ, **variables})
        except OSError as error:
            raise InputError(f"{self._program} cannot be run: {error.strerror}") from None

    def run(
        self, words: Sequence[str], variables: Mapping[str, str], keeps_output: bool = False
    ) -> tuple[int, str]:
        """Run uv as our child, which gets our signals. Return its exit code and any kept output."""
        self.pipes.refill()
        with contextlib.ExitStack() as stack:
            errors = None
            if self._recorded is not None:
                errors = stack.enter_context(_tee_errors(self._recorded))
            # A signal that unwound the stack while uv starts would leave it running.
            early: list[int] = []
            self._on_signal(lambda number, _: early.append(number))
            stack.callback(self._on_signal, _stop)
            process = subprocess.Popen(
                self._command(words),
                stdout=subprocess.PIPE if keeps_output else None,
                stderr=errors,
                cwd=self._typed_in,
                env={**os.environ, **self._variables, **variables},
                close_fds=False,
                preexec_fn=_parent_death_hook(),
            )
            stack.enter_context(process)
            self._on_signal(lambda number, _: _pass_on(process, number))
            for number in early:
                _pass_on(process, number)
            self._import_wanted()
            output, _ = process.communicate()
        if process.returncode < 0:
            raise _Stopped(-process.returncode)
        return process.returncode, (output or b"").decode(errors="replace")

    def _import_wanted(self) -> None:
        while self.import_meanwhile:
            with contextlib.suppress(Exception):  # the import that needs it reports the error
                import_module(self.import_meanwhile.pop())

    def _command(self, words: Sequence[str]) -> list[str]:
        """Return the command line. The real uvx supplies `tool run` itself."""
        if self.is_uvx and list(words[:2]) != ["tool", "run"]:
            return [self._uv, *words]
        return [self._program, *(words[2:] if self.is_uvx else words)]

    def _on_signal(self, handler: Callable[[int, object], object] | signal.Handlers) -> None:
        for number in self._signals:
            signal.signal(number, handler)

    def _clean_up(self) -> None:
        if self._scratch:
            import shutil

            shutil.rmtree(self._scratch, ignore_errors=True)
        self._on_signal(signal.SIG_DFL)


def _signals_named(names: Sequence[str]) -> list[int]:
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


def _pass_on(process: subprocess.Popen[bytes], number: int) -> None:
    # On Windows, Ctrl-C reaches uv from the console, and cannot be sent.
    if os.name != "nt":
        process.send_signal(number)


def _parent_death_hook() -> Callable[[], object] | None:
    """Return what a child must call for `kill -9` of this process to end it too."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError):  # a Python can be built without it
            import ctypes

            prctl = ctypes.CDLL(None).prctl
            return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    return None


@contextlib.contextmanager
def _tee_errors(recorded: bytearray) -> Iterator[int]:
    """Yield a descriptor whose output goes both to our standard error and into `recorded`."""
    ours, theirs = _open_error_pipe()
    copier = threading.Thread(target=_copy_errors, args=(ours, recorded), daemon=True)
    copier.start()
    try:
        yield theirs
    finally:
        os.close(theirs)
        copier.join(_LONGEST_WAIT_FOR_ERRORS)


def _open_error_pipe() -> tuple[int, int]:
    """Open a pipe, or a pseudo-terminal if the user has a terminal, so uv keeps its colours."""
    if sys.platform != "win32" and os.isatty(_STDERR):
        import fcntl
        import termios
        import tty

        with contextlib.suppress(OSError):  # a container may have none to give
            size = fcntl.ioctl(_STDERR, termios.TIOCGWINSZ, bytes(8))
            ours, theirs = os.openpty()
            tty.setraw(theirs)
            fcntl.ioctl(theirs, termios.TIOCSWINSZ, size)
            return ours, theirs
    return os.pipe()


def _copy_errors(source: int, recorded: bytearray) -> None:
    # A terminal ends with an error, where a pipe gives nothing.
    with contextlib.suppress(OSError), open(source, "rb", buffering=0) as file:
        while chunk := file.read(1 << 16):
            recorded += chunk
            # uv must not block because the user's stream is closed or full.
            with contextlib.suppress(OSError), open(_STDERR, "wb", closefd=False) as errors:
                errors.write(chunk)
