"""Reads and formats the record of what `gpu-arch setup` wrote, which `--undo` removes."""

from __future__ import annotations

import json
import os
from enum import Enum
from typing import NamedTuple

from gpu_arch.base.files import read_text
from gpu_arch.errors import InputError

SCHEMA = 1
#: Ends each line that `setup` adds to a file of the user's.
MARK = "  # added by gpu-arch setup"


class Kind(str, Enum):
    #: A file that `setup` wrote whole.
    FILE = "file"
    #: A marked line in a file of the user's.
    LINE = "line"
    #: The same, where the line before it had no line break.
    BREAK_AND_LINE = "break-and-line"
    #: A folder or a file that was made to hold something of ours. Removed if empty.
    HOLDER = "holder"


class Entry(NamedTuple):
    kind: Kind
    path: str
    #: `pip`, `conda`, `uv` or `settings`. A holder has none.
    purpose: str = ""


class Record(NamedTuple):
    #: The Python of the gpu-arch that all the files lead to.
    python: str
    entries: tuple[Entry, ...]


def data_folder() -> str:
    from platformdirs import user_data_dir

    return user_data_dir("gpu-arch", appauthor=False)


def shim_folder() -> str:
    """Return the folder that holds our `uv` and `uvx`, and goes first on PATH."""
    return os.path.join(data_folder(), "bin")


def record_path() -> str:
    return os.path.join(data_folder(), "setup.json")


def read_record() -> Record | None:
    """Read the record, or return None if nothing is set up."""
    path = record_path()
    if not os.path.exists(path):
        return None
    try:
        stored = json.loads(read_text(path))
        if stored["schema"] != SCHEMA:
            raise InputError(f"{path} needs a newer gpu-arch; upgrade it")
        entries = []
        for entry in stored["entries"]:
            entries.append(Entry(Kind(entry["kind"]), os.fspath(entry["path"]), entry["purpose"]))
        return Record(os.fspath(stored["python"]), tuple(entries))
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path} is damaged; delete it, and run `gpu-arch setup` again") from None


def record_text(record: Record) -> str:
    entries = [entry._asdict() for entry in record.entries]
    stored = {"schema": SCHEMA, "python": record.python, "entries": entries}
    return json.dumps(stored, indent=1) + "\n"
