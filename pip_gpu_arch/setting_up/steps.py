"""Carries out the steps of a set-up, whole or not at all, and takes them back."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpu_arch.doctor.journal import interruptible
from gpu_arch.doctor.setup_record import MARK, Entry, Kind, Record, record_path, write_record
from gpu_arch.errors import InputError
from gpu_arch.files import read_bytes, save
from pip_gpu_arch.setting_up import profiles

_MARKED_LINE = re.compile(
    rf"(?:^|(?<=\ufeff))[^\r\n\ufeff]*{re.escape(MARK)}[ \t]*(\r?\n|\Z)", re.MULTILINE
)


class Step(NamedTuple):
    """Write a file of ours, or with `is_line` add one line to a file of the user's."""

    purpose: str
    path: str
    text: str
    is_line: bool = False

    @property
    def is_done(self) -> bool:
        return os.path.isfile(self.path) and read_bytes(self.path, self.path) == self.content()

    @property
    def is_possible(self) -> bool:
        """A file is replaced by another in its folder, and a read-only one is left as it is."""
        path = os.path.realpath(self.path)
        if os.path.exists(path) and not (os.path.isfile(path) and os.access(path, os.W_OK)):
            return False
        missing = _missing_folders(path)
        return os.access(os.path.dirname(missing[0] if missing else path), os.W_OK)

    def content(self) -> bytes:
        if not self.is_line:
            return os.fsencode(self.text)
        text, encoding = profiles.read_exactly(self.path)
        line = self.text + MARK
        if earlier := _MARKED_LINE.search(text):
            text = text[: earlier.start()] + line + text[earlier.start(1) :]
        else:
            ending = "\r\n" if text.endswith("\r\n") else "\n"
            text += (ending if _lacks_last_break(text) else "") + line + ending
        return text.encode(encoding, "surrogateescape")

    def entries(self) -> list[Entry]:
        """What there will be to take back, each holder before what it holds."""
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
    """The outermost comes first."""
    folder = os.path.dirname(path)
    if os.path.lexists(folder) or folder == path:
        return []
    return [*_missing_folders(folder), folder]


def carry_out(steps: Sequence[Step], earlier: Record | None) -> None:
    """All is recorded before it is done, so `--undo` works even after `kill -9`."""
    known = list(earlier.entries) if earlier else []
    places = {(entry.path, entry.kind is Kind.HOLDER) for entry in known}
    new = []
    for step in steps:
        for entry in step.entries():
            place = (entry.path, entry.kind is Kind.HOLDER)
            if place not in places:
                places.add(place)
                new.append(entry)
    due = [step for step in steps if not step.is_done]
    was_in_place = {step.path for step in steps} - {step.path for step in due}

    with interruptible():
        try:
            write_record(Record(sys.executable, (*known, *new)))
            for step in due:
                save(step.path, step.content())
        except BaseException:
            # A record that lists too much does no harm, so an earlier one is not put back.
            ours = [entry for entry in new if entry.path not in was_in_place]
            take_back(ours, with_record=not earlier)
            raise


def take_back(entries: Iterable[Entry], with_record: bool = True) -> list[Entry]:
    """Gives the entries that were there to remove. After a failure the record stays."""
    removed, failures, holders = [], [], []
    for entry in entries:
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
        raise InputError("\n".join([*failures, "Afterwards, run `gpu-arch setup --undo`."]))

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
    before, after = text[: line.start()], text[line.end() :]
    if entry.kind is Kind.BREAK_AND_LINE and not after:
        before = before.removesuffix("\n")
    save(entry.path, (before + after).encode(encoding, "surrogateescape"))
    return True
