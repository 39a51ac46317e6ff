"""Carries out the steps of a set-up, whole or not at all, and takes them back."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpu_arch.base.files import is_own, read_bytes, save
from gpu_arch.doctor.journal import interruptible
from gpu_arch.doctor.protection import MARK, Entry, Kind, Record, record_path, record_text
from gpu_arch.errors import InputError
from pip_gpu_arch.setting_up import profiles

_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
_MARKED_LINE = re.compile(
    rf"(?:^|(?<=\ufeff))[^\r\n\ufeff]*{re.escape(MARK)}[ \t]*(\r?\n|\Z)", re.MULTILINE
)


class Step(NamedTuple):
    """A file to write. With `is_line`, a line to keep last in a file of the user's."""

    purpose: str
    path: str
    text: str
    #: The most that the file may permit. With None, a file keeps its permissions.
    mode: int | None = 0o644
    is_line: bool = False

    @property
    def is_done(self) -> bool:
        if not os.path.isfile(self.path) or read_bytes(self.path, self.path) != self.content():
            return False
        if self.mode is None or os.name == "nt":
            return True
        mode = stat.S_IMODE(os.stat(self.path).st_mode)
        return not mode & ~self.mode and mode & stat.S_IXUSR == self.mode & stat.S_IXUSR

    @property
    def obstacle(self) -> str:
        """Return why `setup` must skip this step, or an empty string."""
        path = os.path.realpath(self.path)
        # Another user's Python or shell must not come to run a file in this user's home.
        place = path if self.is_line else os.path.dirname(path)
        if os.path.exists(place) and not is_own(place):
            return f"{place} belongs to another user"
        # A file is replaced by another in its folder, and a read-only one is left as it is.
        is_read_only = os.path.exists(path) and not (
            os.path.isfile(path) and os.access(path, os.W_OK)
        )
        missing = _missing_folders(path)
        if is_read_only or not os.access(os.path.dirname(missing[0] if missing else path), os.W_OK):
            return f"you cannot write {self.path}"
        return ""

    def content(self) -> bytes:
        if not self.is_line:
            return os.fsencode(self.text)
        text, encoding = profiles.read_exactly(self.path)
        # It comes last, since a later line could undo it: uv's installer adds one that sets PATH.
        ending = "\r\n" if text.endswith("\r\n") else "\n"
        text = _MARKED_LINE.sub("", text)
        text += ending if _lacks_last_break(text) else ""
        for line in self.text.split("\n") if self.purpose == "settings" else [self.text]:
            text += line + MARK + ending
        return text.encode(encoding, "surrogateescape")

    def entries(self) -> list[Entry]:
        """Return the record's entries for this step, each folder before its contents."""
        holders = _missing_folders(self.path)
        kind = Kind.FILE
        if self.is_line:
            text, _ = profiles.read_exactly(self.path)
            kind = Kind.BREAK_AND_LINE if _lacks_last_break(text) else Kind.LINE
            if not os.path.lexists(self.path):
                holders.append(self.path)
        entries = [Entry(Kind.HOLDER, holder) for holder in holders]
        return [*entries, Entry(kind, self.path, self.purpose)]


def _lacks_last_break(text: str) -> bool:
    return bool(text.lstrip("\ufeff")) and not text.endswith("\n")


def _missing_folders(path: str) -> list[str]:
    """Return the folders above a path that do not exist, the outermost first."""
    folder = os.path.dirname(path)
    if os.path.lexists(folder) or folder == path:
        return []
    return [*_missing_folders(folder), folder]


def carry_out(steps: Sequence[Step], earlier: Record | None) -> Record:
    """Record the steps and then take them, so that `--undo` works even after `kill -9`."""
    entries = {}
    for entry in earlier.entries if earlier else ():
        entries[entry.path, entry.kind is Kind.HOLDER] = entry
    for step in steps:
        lines = profiles.read_exactly(step.path)[0].splitlines() if step.is_line else []
        is_line_in_place = bool(lines) and MARK in lines[-1]
        for entry in step.entries():
            place = (entry.path, entry.kind is Kind.HOLDER)
            # The earlier entry stays, since it records whether we added a line break too.
            if place not in entries or not is_line_in_place:
                entries[place] = entry
    record = Record(sys.executable, tuple(entries.values()))
    write_all([Step("", record_path(), record_text(record)), *steps])
    return record


def write_all(steps: Sequence[Step], for_all_users: bool = False) -> None:
    """Take every step, or put back what was there. Nothing new is writable by others."""
    begun: list[tuple[Step, bytes | None, list[str]]] = []
    with interruptible(), _umask(for_all_users):
        try:
            for step in steps:
                if step.is_done:
                    continue
                before = read_bytes(step.path, step.path) if os.path.isfile(step.path) else None
                begun.append((step, before, _missing_folders(step.path)))
                save(step.path, step.content(), step.mode)
        except BaseException:
            # The record is put back last, so it still lists whatever cannot be.
            with contextlib.suppress(OSError, InputError):
                for step, before, folders in reversed(begun):
                    _put_back(step, before, folders)
            raise


@contextlib.contextmanager
def _umask(for_all_users: bool) -> Iterator[None]:
    users_own = os.umask(_OTHERS_WRITE)
    if not for_all_users:
        os.umask(users_own | _OTHERS_WRITE)
    try:
        yield
    finally:
        os.umask(users_own)


def _put_back(step: Step, before: bytes | None, new_folders: list[str]) -> None:
    if os.path.isfile(step.path):
        if before is None:
            os.unlink(os.path.realpath(step.path))
        elif read_bytes(step.path, step.path) != before:
            save(step.path, before)
    for folder in filter(os.path.isdir, reversed(new_folders)):
        os.rmdir(folder)


def close_to_others(paths: Sequence[str]) -> None:
    """Remove others' write permission from paths that were created under a umask of 000."""
    for path in paths if os.name != "nt" else ():
        with contextlib.suppress(OSError):
            mode = stat.S_IMODE(os.stat(path).st_mode)
            if mode & stat.S_IWOTH and not mode & stat.S_ISVTX and is_own(path):
                os.chmod(path, mode & ~_OTHERS_WRITE)


def take_back(entries: Sequence[Entry], with_record: bool = False) -> list[Entry]:
    """Remove entries in reverse, and return those that existed. A failure keeps the record."""
    removed, failures, holders = [], [], []
    for entry in reversed(entries):
        try:
            if entry.kind is Kind.HOLDER:
                holders.append(entry.path)
            elif _remove(entry):
                removed.append(entry)
        except InputError as error:
            failures.append(str(error))
        except OSError as error:
            failures.append(f"cannot remove {entry.path}: {error.strerror}")
    if failures:
        more = f" ({len(failures) - 1} more like it)" if failures[1:] else ""
        raise InputError(f"{failures[0]}{more}. Afterwards, run this command again.")

    if with_record:
        _remove(Entry(Kind.FILE, record_path()))
    for holder in sorted(holders, key=len, reverse=True):
        with contextlib.suppress(OSError):
            if os.path.isdir(holder):
                os.rmdir(holder)
            elif not os.path.getsize(holder) and not os.path.islink(holder):
                os.unlink(holder)
    return removed


def _remove(entry: Entry) -> bool:
    # A write that was killed leaves its temporary file.
    for partial in glob.glob(glob.escape(entry.path) + "." + "[0-9a-f]" * 12 + ".partial"):
        os.unlink(partial)
    if not os.path.isfile(entry.path):
        return False
    if entry.kind is Kind.FILE:
        os.unlink(entry.path)
        return True

    text, encoding = profiles.read_exactly(entry.path)
    line = _MARKED_LINE.search(text)
    if not line:
        return False
    before, after = text[: line.start()], _MARKED_LINE.sub("", text[line.end() :])
    if entry.kind is Kind.BREAK_AND_LINE and not after:
        before = before.removesuffix("\n")
    save(entry.path, (before + after).encode(encoding, "surrogateescape"))
    return True
