"""Makes a change of files whole or undone, whichever installer writes them.

Before the first file changes, each that may be lost gets a second link in the work folder, and a
journal lists every path that may change. Deleting the journal commits the change. Until then it can
be undone, by this process or a later one, with deletions and renames that need no free space.
"""

from __future__ import annotations

import contextlib
import filecmp
import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from gpu_arch.base.files import lock, read_text, write_atomically
from gpu_arch.base.names import normalize
from gpu_arch.base.terminal import command_line
from gpu_arch.errors import GpuArchError

WORK_FOLDER = ".gpu-arch-repair"
_FORMAT = 1
_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
_SECONDS_TO_STOP = 5


class InstallerError(GpuArchError):
    """The installer failed, and has printed the cause."""


class Journal:
    """A locked work folder, for use in a `with` block. Paths are stored relative to `parent`."""

    def __init__(self, parent: str) -> None:
        self._parent = parent
        self.folder = os.path.join(parent, WORK_FOLDER)
        self._file = os.path.join(self.folder, "journal.json")

    @property
    def is_half_done(self) -> bool:
        return os.path.exists(self._file)

    def __enter__(self) -> Journal:
        lock_file = os.path.join(self.folder, "lock")
        check_may_change([lock_file], self._parent, written=[lock_file])
        os.makedirs(self.folder, exist_ok=True)
        self._lock = open(lock_file, "ab")
        if not lock(self._lock.fileno()):
            self._lock.close()
            raise GpuArchError(
                f"another repair, or its installer, is at work in {self._parent}; let it end"
            )
        return self

    def __exit__(self, *_: object) -> None:
        with _on_signals(signal.SIG_IGN):
            if not self.is_half_done:
                shutil.rmtree(self.folder, ignore_errors=True)
            self._lock.close()
            if sys.platform == "win32" and not self.is_half_done:
                shutil.rmtree(self.folder, ignore_errors=True)  # an open file cannot be deleted

    def install(self, command: Sequence[str], **variables: str) -> None:
        sys.stdout.flush()
        if self.run(command, variables).returncode:
            raise InstallerError(
                "the installer failed; mend the cause that it gives, and run again"
            )

    def run(
        self, command: Sequence[str], variables: Mapping[str, str], capture: bool = False
    ) -> subprocess.CompletedProcess[bytes]:
        """Run an installer. It shares the lock, since it outlives a repair that is killed."""
        # The builds have been chosen already, perhaps for other GPUs than this machine's.
        variables = {**os.environ, "GPU_ARCH_MODE": "off", **variables}
        shared = [] if sys.platform == "win32" else [self._lock.fileno()]
        output = subprocess.PIPE if capture else None
        try:
            child = subprocess.Popen(command, env=variables, stdout=output, pass_fds=shared)
        except OSError as error:
            raise GpuArchError(f"cannot start {command[0]}: {error.strerror}; install it") from None
        try:
            said, _ = child.communicate()
        except BaseException:
            _stop(child)
            raise
        return subprocess.CompletedProcess(command, child.returncode, said)

    @contextlib.contextmanager
    def changing(
        self, paths: Iterable[str], records: Iterable[str], appended: Iterable[str] = ()
    ) -> Iterator[None]:
        """Let the block create, replace or delete `paths`, and write into `appended`.

        `records` are the metadata of the packages that go and of those that come. If this user
        may not make every change, the block does not start.
        """
        appended = set(appended)
        paths = sorted({*paths, *appended})
        check_may_change(paths, self._parent, written=appended)
        old: list[str] = []
        new: list[str] = []
        os.mkdir(os.path.join(self.folder, "old"))
        for path in paths:
            if _is_file(path):
                _keep(path, self._kept(len(old)), must_copy=path in appended)
                old.append(path)
            else:
                new.append(path)
        stored: dict[str, object] = {"format": _FORMAT}
        for key, listed in (("old", old), ("new", new), ("records", records)):
            stored[key] = [os.path.relpath(path, self._parent) for path in listed]
        try:
            write_atomically(self._file, json.dumps(stored))
            yield
            os.unlink(self._file)
        except BaseException:
            if self.is_half_done:
                self._put_back(old, new)
            raise

    def undo(self) -> None:
        """Undo what an earlier process left half done, if it did."""
        if not self.is_half_done:
            return
        old, new, records = self._read()
        if later := _installed_since(records):
            raise GpuArchError(
                f"{later} was installed after the repair was cut short, and undoing would damage "
                f"it; uninstall it, or delete {self.folder} to keep the environment as it is"
            )
        self._put_back(old, new)

    def _read(self) -> list[list[str]]:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            stored = json.loads(read_text(self._file))
            if stored["format"] == _FORMAT:
                return [self._absolute(stored[key]) for key in ("old", "new", "records")]
        raise GpuArchError(
            f"{self._file} is damaged, or is from a later gpu-arch; upgrade gpu-arch, or delete "
            f"{self.folder} to keep the environment as it is"
        )

    def _absolute(self, paths: Iterable[str]) -> list[str]:
        return [os.path.normpath(os.path.join(self._parent, path)) for path in paths]

    def _put_back(self, old: Sequence[str], new: Sequence[str]) -> None:
        """Restore every file that has changed. This can be cut short and started again.

        A file that has not changed is left alone, since it may be the very one that this user
        could not replace.
        """
        with _on_signals(signal.SIG_IGN):
            changed = {}
            for number, path in enumerate(old):
                kept = self._kept(number)
                if os.path.lexists(kept) and not _is_unchanged(path, kept):
                    changed[path] = kept
            added = [path for path in new if _is_file(path) and not _is_foreign_bytecode(path)]
            check_may_change([*changed, *added], self._parent)

            remove_files(added, self._parent)
            _remove_empty_folders(new, self._parent)
            for path, kept in changed.items():
                move(kept, path)
            os.unlink(self._file)

    def _kept(self, number: int) -> str:
        return os.path.join(self.folder, "old", str(number))


def move(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    # On another file system it is copied, which must not write through to the target's links.
    with contextlib.suppress(FileNotFoundError):
        os.unlink(target)
    shutil.move(source, target)


def remove_files(paths: Collection[str], parent: str) -> None:
    """Delete files, and the folders below `parent` that this empties."""
    for path in filter(_is_file, paths):
        os.unlink(path)
    _remove_empty_folders(paths, parent)


def _remove_empty_folders(paths: Iterable[str], parent: str) -> None:
    """Delete the empty folders above some paths, which Python would import as packages."""
    folders = set(map(os.path.dirname, paths))
    for folder in sorted(folders, reverse=True):
        while folder.startswith(parent + os.sep):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
            folder = os.path.dirname(folder)


def _is_file(path: str) -> bool:
    return os.path.isfile(path) or os.path.islink(path)


def _is_unchanged(path: str, kept: str) -> bool:
    if not os.path.lexists(path) or os.lstat(path).st_mode != os.lstat(kept).st_mode:
        return False
    if os.path.islink(path):
        return os.readlink(path) == os.readlink(kept)
    # What could not be linked, such as another user's file, was kept as a copy.
    return os.path.samefile(path, kept) or filecmp.cmp(path, kept, shallow=False)


def _is_foreign_bytecode(path: str) -> bool:
    """Tell whether another user's Python wrote this file. Python ignores it once it is stale."""
    folder = os.path.dirname(path)
    return os.path.basename(folder) == "__pycache__" and not os.access(folder, os.W_OK)


def _keep(path: str, kept: str, must_copy: bool) -> None:
    if not must_copy and not os.path.islink(path):
        # Some file systems have no hard links.
        with contextlib.suppress(OSError):
            os.link(path, kept)
            return
    shutil.copy2(path, kept, follow_symlinks=False)


def _installed_since(records: Sequence[str]) -> str | None:
    """Return the record of a release that someone installed after the repair was killed."""
    projects = set(map(_project_of, records))
    for folder in filter(os.path.isdir, set(map(os.path.dirname, records))):
        for name in os.listdir(folder):
            path = os.path.join(folder, name)
            is_record = name.endswith((".dist-info", ".json"))
            if is_record and path not in records and _project_of(path) in projects:
                return path
    return None


def _project_of(record: str) -> str:
    """Return the name in `name-version.dist-info`, or in conda's `name-version-build.json`."""
    return normalize(re.sub(r"(-[^-]+\.dist-info|-[^-]+-[^-]+\.json)$", "", record))


def _stop(child: subprocess.Popen[bytes]) -> None:
    """Interrupt an installer before killing it, so that it can remove its temporary files."""
    with _on_signals(signal.SIG_IGN):
        if sys.platform != "win32":
            child.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_SECONDS_TO_STOP)
        child.kill()
        child.wait()


def interruptible() -> contextlib.AbstractContextManager[None]:
    """Make the signals that would end the process act as Ctrl-C does, within the block."""
    return _on_signals(signal.default_int_handler)


@contextlib.contextmanager
def _on_signals(handler: Callable[..., Any] | signal.Handlers) -> Iterator[None]:
    earlier = {}
    for number in signal.Signals:
        # What `nohup` ignores stays ignored.
        if number.name in _SIGNALS and signal.getsignal(number) is not signal.SIG_IGN:
            earlier[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, own in earlier.items():
            signal.signal(number, own)


def check_may_change(paths: Iterable[str], root: str, written: Iterable[str] = ()) -> None:
    """Raise GpuArchError, with the cause and the remedy, if this user may not change some file.

    `paths` will be created, replaced or deleted, and `written` will be opened for writing.
    `root` is the folder that is being repaired.
    """
    if sys.platform == "win32":
        for path in paths:
            _check_not_loaded(path)
        return
    obstacles = {path for path in written if os.path.exists(path) and not os.access(path, os.W_OK)}
    for path in paths:
        # A new file's folder may not exist yet, so check the nearest one that does.
        folder = os.path.dirname(os.path.abspath(path))
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        if not os.access(folder, os.W_OK | os.X_OK):
            obstacles.add(folder)
        elif _is_protected_by_sticky_bit(path, folder):
            obstacles.add(path)
    if obstacles:
        raise GpuArchError(_explain(sorted(obstacles), root))


def _is_protected_by_sticky_bit(path: str, folder: str) -> bool:
    """Tell whether a file is another user's, in a shared folder where only owners may delete."""
    status = os.stat(folder)
    if not status.st_mode & stat.S_ISVTX or not os.path.lexists(path):
        return False
    return os.geteuid() not in (0, status.st_uid, os.lstat(path).st_uid)


def _explain(obstacles: list[str], root: str) -> str:
    first, user = obstacles[0], os.geteuid()
    # One command must mend them all: root leaves a `__pycache__` in each package that it imports.
    top = os.path.commonpath(obstacles)
    owner = os.lstat(first).st_uid
    problem = f"the repair must change {first}"
    if os.statvfs(os.path.dirname(first)).f_flag & os.ST_RDONLY:
        return f"{problem}, which is on a read-only file system; use a virtual environment"
    if owner == user:
        return f"{problem}, which is read-only; run `{command_line(['chmod', '-R', 'u+w', top])}`"

    problem += f", which belongs to {_user_name(owner)}"
    if os.path.isdir(root) and os.stat(root).st_uid == user:
        chown = command_line(["sudo", "chown", "-R", _user_name(user), top])
        return f"{problem}; run `{chown}`"
    return f"{problem}; have that user run the repair, or use a virtual environment of your own"


def _user_name(uid: int) -> str:
    import pwd  # Windows has no such module

    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _check_not_loaded(path: str) -> None:
    """Refuse to change running code. Windows lets nobody write or delete it."""
    if not path.lower().endswith((".dll", ".exe", ".pyd")) or not os.path.isfile(path):
        return
    try:
        open(path, "r+b").close()
    except PermissionError:
        raise GpuArchError(
            f"{path} is in use or read-only; close the programs that use this environment, such as "
            "a notebook's kernel, and run this again"
        ) from None
