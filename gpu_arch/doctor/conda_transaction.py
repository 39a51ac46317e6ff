"""Carries out a change of conda packages.

conda writes its prefix into the files that it links, so they cannot be staged elsewhere. It solves
and downloads first. The packages then say which files it will write, and it runs under the journal.
"""

from __future__ import annotations

import glob
import json
import os
from typing import Any

from gpu_arch.base.files import read_text
from gpu_arch.base.locations import redact
from gpu_arch.base.names import CONDA
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Change, Command, Effects, PinSpec
from gpu_arch.doctor.installers import Installer, conda_program
from gpu_arch.doctor.journal import Journal
from gpu_arch.errors import GpuArchError
from gpu_arch.judge.conda.records import stem

#: Each step solves again. Reusing the cached index gives them all the same solution.
_SAME_INDEX = {"CONDA_LOCAL_REPODATA_TTL": "86400", "MAMBA_LOCAL_REPODATA_TTL": "86400"}
#: mamba keeps a package below the parts of its channel's URL.
_CACHE_DEPTH = 12
#: conda renames a file to this before it deletes it.
_SET_ASIDE = ".c~"


class CondaTransaction:
    def __init__(self, environment: Environment, change: Change, journal: Journal) -> None:
        self._environment = environment
        self._change = change
        self._journal = journal
        self._installer = Installer(environment)
        self._prefix = environment.python.prefix

    def prepare(self) -> Effects:
        dry_run = self._installer.conda_install(self._change, "--yes", "--dry-run", "--json")
        actions = self._ask(dry_run).get("actions", {})
        going, coming = actions.get("UNLINK", []), actions.get("LINK", [])
        for record in coming:
            self._check_replaceable(record)
        return Effects(tuple(map(_pin_of, going)), tuple(map(_pin_of, coming)))

    def commit(self, effects: Effects) -> None:
        download = self._installer.conda_install(self._change, "--yes", "--download-only")
        self._journal.install(download, **_SAME_INDEX)

        records = [self._record_of(pin) for pin in (*effects.going, *effects.coming)]
        names = []
        for pin in effects.going:
            names += _json_in(self._record_of(pin)).get("files", [])
        info = self._ask((conda_program(), "info", "--json"))
        for pin in effects.coming:
            names += self._files_in(_unpacked(pin, info.get("pkgs_dirs") or info["package cache"]))
        paths = [os.path.normpath(os.path.join(self._prefix, name)) for name in names]
        paths += self._environment.python.bytecode_of(paths) + records
        paths += [path + _SET_ASIDE for path in paths]
        paths.append(os.path.join(self._prefix, "conda-meta", "conda-meta.lock"))  # mamba's

        history = os.path.join(self._prefix, "conda-meta", "history")
        paths.append(history + _SET_ASIDE)
        with self._journal.changing(paths, records, appended=[history]):
            install = self._installer.conda_install(self._change, "--yes")
            self._journal.install(install, **_SAME_INDEX)
            # mamba exits with 0 when it is interrupted.
            for pin in effects.coming:
                if not os.path.exists(self._record_of(pin)):
                    raise GpuArchError(f"the installer did not install {pin}; run this again")

    def _check_replaceable(self, record: dict[str, Any]) -> None:
        old = self._environment.find(CONDA, record["name"])
        if not old or self._installer.is_public(old.channel):
            return
        channel = record.get("base_url") or record["channel"]
        if _channel_name(channel) != _channel_name(old.channel):
            raise GpuArchError(
                f"{old} blocks the repair: it came from {redact(old.channel)}, and would be "
                f"replaced by {_pin_of(record)} from {redact(channel)}, which may be another "
                "project; add its channel, or remove it"
            )

    def _ask(self, command: Command) -> dict[str, Any]:
        done = self._journal.run(command, {}, capture=True)
        try:
            answer: dict[str, Any] = json.loads(done.stdout)
        except ValueError:
            raise GpuArchError(f"{command[0]} failed; mend the cause that it gives") from None
        if done.returncode or answer.get("success") is False:
            cause = answer.get("message") or " ".join(answer.get("solver_problems", ()))
            raise GpuArchError(f"{command[0]} cannot make this repair: {' '.join(cause.split())}")
        return answer

    def _record_of(self, pin: PinSpec) -> str:
        return os.path.join(self._prefix, "conda-meta", f"{stem(pin)}.json")

    def _files_in(self, package: str) -> list[str]:
        """Return where the files of an unpacked package go, as paths from the prefix."""
        names = read_text(os.path.join(package, "info", "files")).splitlines()
        if not _json_in(os.path.join(package, "info", "index.json")).get("noarch"):
            return names

        # conda chooses the folders of a noarch package, and generates its commands.
        scripts = "Scripts" if os.name == "nt" else "bin"
        folders = {"site-packages": self._environment.python.site, "python-scripts": scripts}
        placed = []
        for name in names:
            top, _, rest = name.partition("/")
            placed.append(os.path.join(folders[top], rest) if top in folders else name)
        link = os.path.join(package, "info", "link.json")
        noarch = _json_in(link).get("noarch", {}) if os.path.exists(link) else {}
        for entry_point in noarch.get("entry_points", ()):
            command = os.path.join(scripts, entry_point.partition("=")[0].strip())
            placed += [command, f"{command}.exe", f"{command}-script.py"]
        return placed


def _unpacked(pin: PinSpec, caches: list[str]) -> str:
    for depth in range(_CACHE_DEPTH):
        for cache in caches:
            parts = [glob.escape(cache), *["*"] * depth, glob.escape(stem(pin)), "info", "files"]
            for found in glob.iglob(os.path.join(*parts)):
                return os.path.dirname(os.path.dirname(found))
    raise GpuArchError(f"{pin} is not in the package cache after its download; run this again")


def _pin_of(record: dict[str, Any]) -> PinSpec:
    return PinSpec(record["name"], record["version"], record.get("build_string") or record["build"])


def _channel_name(channel: str) -> str:
    """Return a channel's name, given its name or its URL, with or without the platform."""
    *rest, last = channel.rstrip("/").split("/")
    is_platform = last == "noarch" or last.startswith(("linux-", "win-", "osx-"))
    return rest[-1] if is_platform and rest else last


def _json_in(path: str) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(read_text(path))
    except ValueError:
        raise GpuArchError(f"{path} is damaged; install its package again") from None
    return content
