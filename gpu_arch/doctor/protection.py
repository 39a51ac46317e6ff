"""Keeps the record of what `setup` has written, and checks that each installer is protected."""

from __future__ import annotations

import json
import os
import shutil
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from gpu_arch.base.data import data_folder
from gpu_arch.base.files import is_own, read_text
from gpu_arch.base.pythons import locate, mamba_programs
from gpu_arch.base.terminal import command_line
from gpu_arch.doctor.findings import Cure, Finding, Grade
from gpu_arch.doctor.python import (
    OLDEST_CONDA_PYTHON,
    OLDEST_PYTHON,
    conda_loads_plugin,
    conda_version_in,
    fault_of_conda,
    probe,
    probe_hook,
    users_conda_base,
)
from gpu_arch.errors import InputError

if TYPE_CHECKING:
    from gpu_arch.context import Context

SCHEMA = 1
#: Ends each line that `setup` adds to a file of the user's.
MARK = "  # added by gpu-arch setup"
_IDS = {
    "pip": "python.protected",
    "conda": "conda.protected",
    "mamba": "mamba.protected",
    "uv": "uv.protected",
}
_BEYOND_PINS = "pins cannot bar a single unfit build, so run `gpu-arch doctor` after an install"
_SET_UP = "run `gpu-arch setup`"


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
    #: `pip`, `conda`, `mamba`, `uv` or `settings`. A holder has none.
    purpose: str = ""


class Record(NamedTuple):
    #: The Python of the gpu-arch that all the files lead to.
    python: str
    entries: tuple[Entry, ...]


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


def check_pip(python: str) -> Finding:
    answer = probe_hook(python)
    if not answer:
        summary = f"could not tell whether pip is protected: {python} gave no answer"
        return Finding(_IDS["pip"], Grade.NOT_TESTED, summary, note=True)
    if answer.is_filtered:
        return Finding(_IDS["pip"], Grade.PASS, f"pip is protected: {python}", note=True)

    if answer.python < OLDEST_PYTHON:
        cure = "this Python is older than 3.8; use `gpu-arch constraints` with pip's -c"
    elif answer.has_old_pip:
        upgrade = command_line([python, "-m", "pip", "install", "--upgrade", "pip"])
        cure = f"pip {answer.pip} is older than 21.3; run `{upgrade}`"
    elif not answer.runs_site:
        install = command_line(["gpu-arch", "pip", "--python", python, "install"])
        cure = f"a ._pth file keeps this Python from running any hook; use `{install}`"
    elif _live_record() or answer.has_hook:
        cure = f"run `{command_line(['gpu-arch', 'enable', '--python', python])}`"
    else:
        cure = _SET_UP
    return _unprotected("pip", cure)


def check_conda() -> Finding:
    base = users_conda_base()
    if not base:
        return Finding(_IDS["conda"], Grade.NOT_APPLICABLE, "conda was not found")
    fault = fault_of_conda(conda_version_in(base))
    if fault:
        return _unprotected("conda", fault)
    if conda_loads_plugin(base):
        return Finding(_IDS["conda"], Grade.PASS, f"conda is protected: {base}", note=True)

    python = probe(locate(base))
    if not python:
        cure = f"the Python of {base} does not start; reinstall conda"
    elif python.version < OLDEST_CONDA_PYTHON:
        cure = f"it runs on {python}; run `conda install -n base python=3.12`, then {_SET_UP}"
    elif not os.access(python.site, os.W_OK) or not is_own(python.site):
        enable = command_line(["gpu-arch", "enable", "--conda", base])
        cure = f"it is not yours to change; ask its owner to install gpu-arch and run `{enable}`"
    elif any(entry.path.startswith(python.site) for entry in _entries_in_place("conda")):
        cure = "it does not load the plugin; run `conda update -n base conda`"
    else:
        cure = _SET_UP
    return _unprotected("conda", cure)


def check_mamba(context: Context) -> Finding:
    """Compare the stored pins with those that this machine needs, and ask what mamba reads."""
    programs = mamba_programs()
    if not programs:
        return Finding(_IDS["mamba"], Grade.NOT_APPLICABLE, "mamba was not found")

    from gpu_arch.doctor import mamba

    stored, path = mamba.stored_pins(), mamba.pins_path()
    if not context.machine.gpus and not stored:
        return Finding(_IDS["mamba"], Grade.PASS, "mamba gets no pins: no GPU was found or named")
    if not context.machine.gpus and stored:
        # On a cluster's login node, those may be the very pins that the user wants.
        summary = f"mamba has pins for {stored.machine}, and no GPU was found here"
        action = Cure(f"If you no longer install for that, delete {path}.")
        return Finding(_IDS["mamba"], Grade.PASS, summary, action=action, note=True)

    wanted, obstacle = mamba.choose_pins(context, programs[0])
    if not stored and (wanted.pins or obstacle):
        return _unprotected("mamba", _SET_UP if wanted.pins else obstacle)
    if not stored:
        summary = f"mamba needs no pins here; {_BEYOND_PINS}"
        return Finding(_IDS["mamba"], Grade.PASS, summary, note=True)
    if stored.pins != wanted.pins:
        summary = "mamba's pins are out of date"
        if stored.machine != wanted.machine:
            summary = f"mamba's pins were written for {stored.machine}, not for {wanted.machine}"
        action = Cure(f"Run `gpu-arch setup`, or delete {path}.")
        return Finding(_IDS["mamba"], Grade.WARN, summary, tuple(filter(None, [obstacle])), action)

    for program in programs:
        if not set(stored.pins).issubset(mamba.pins_read_by(program) or ()):
            return _unprotected("mamba", f"{program} does not read {path}; update it")
    if obstacle:
        summary = f"mamba is covered by only some pins: {obstacle}"
        return Finding(_IDS["mamba"], Grade.PASS, summary, action=Cure(summary), note=True)
    summary = f"mamba is covered by pins for {stored.machine}; {_BEYOND_PINS}"
    return Finding(_IDS["mamba"], Grade.PASS, summary, note=True)


def check_uv() -> Finding:
    """Check PATH and the text of the shell's profiles. Starting a shell would run them."""
    uv = shutil.which("uv")
    if not uv:
        return Finding(_IDS["uv"], Grade.NOT_APPLICABLE, "uv was not found")
    shims = os.path.realpath(shim_folder())
    if shutil.which("uv", path=shims) and shims in map(os.path.realpath, os.get_exec_path()):
        if os.path.realpath(os.path.dirname(uv)) != shims:
            cure = (
                f"{uv} comes before {shim_folder()} on PATH; "
                f"{_SET_UP} and open a new shell, or type `gpu-arch uv` for `uv`"
            )
            return _unprotected("uv", cure)
        if _live_record():
            return Finding(_IDS["uv"], Grade.PASS, f"uv is protected: {uv}", note=True)

    entries = _entries_in_place("uv")
    profiles = [entry.path for entry in entries if entry.kind is not Kind.FILE]
    if profiles and any(entry.kind is Kind.FILE for entry in entries):
        summary = f"uv is protected in new shells that read {' or '.join(profiles)}"
        if os.name == "nt":
            summary += "; in cmd, type `gpu-arch uv` for `uv`"
        return Finding(_IDS["uv"], Grade.PASS, summary, note=True)
    cure = f"{_SET_UP}, or type `gpu-arch uv` for `uv`"
    if os.name == "nt" and _live_record():
        cure = "cmd and stock Windows PowerShell load no profile; type `gpu-arch uv` for `uv`"
    return _unprotected("uv", cure)


def _unprotected(installer: str, cure: str) -> Finding:
    """Report an unfiltered installer. This is a pass, since the environment may work."""
    action = Cure(f"To protect {installer}: {cure}.")
    summary = f"{installer} is not protected: {cure}"
    return Finding(_IDS[installer], Grade.PASS, summary, action=action, note=True)


def _live_record() -> Record | None:
    """Return the record of `setup`, unless the gpu-arch that wrote it has been removed."""
    try:
        record = read_record()
    except InputError:
        return None  # `setup`, which is then advised, says what is wrong with it
    return record if record and os.path.exists(record.python) else None


def _entries_in_place(purpose: str) -> list[Entry]:
    record = _live_record()
    in_place = []
    for entry in record.entries if record else ():
        if entry.purpose != purpose:
            continue
        try:
            lines = read_text(entry.path).splitlines()
        except InputError:
            continue
        is_marked = any(MARK in line and not line.lstrip().startswith("#") for line in lines)
        if entry.kind is Kind.FILE or is_marked:
            in_place.append(entry)
    return in_place
