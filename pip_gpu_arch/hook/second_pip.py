"""Runs a second, filtered pip after an install, to add a library or to restore a package.

It is a process of its own, because pip imports nothing more once it has begun to install.
"""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import ToolLocation
from .asked import options_of

#: Set for the second pip, which leaves the look at the disk to the first.
SECOND_PIP = "_GPU_ARCH_SECOND_PIP"
#: The options that say where to install, how to connect, what to show, and what is allowed.
_KEPT = frozenset(
    "--break-system-packages --cache-dir --cert --client-cert --constraint --isolated "
    "--keyring-provider --no-cache-dir --no-color --no-compile --no-input --no-user --prefix "
    "--progress-bar --proxy --quiet --retries --root --root-user-action --timeout --trusted-host "
    "--uploaded-prior-to --user --verbose".split()
)
#: These variables would make it change, or write, more than it is asked to.
_DROPPED = "PIP_REPORT PIP_REQUIREMENT PIP_EDITABLE PIP_GROUP".split()
_SWITCHED_OFF = "PIP_UPGRADE PIP_FORCE_REINSTALL PIP_IGNORE_INSTALLED".split()


class SecondPip:
    """Installs as the first pip's `command` did, and from its resolver's indexes."""

    def __init__(
        self,
        tool: ToolLocation,
        installer: Sequence[str],
        command: Any,
        arguments: Sequence[str],
        resolver: Any,
        report: str | None,
    ) -> None:
        # What has gone to standard output cannot be added to.
        self._report = report if report and os.path.isfile(report) else None
        self._tool = tool
        self._installer = installer
        self._command = command
        self._arguments = arguments
        self._finder = resolver.factory._finder

    def install(
        self, requirements: Sequence[str], constraints: Sequence[str], options: Sequence[str]
    ) -> str:
        """Return its first error, which is empty if it has succeeded."""
        words = ["install", "--disable-pip-version-check", "--no-warn-conflicts", *options]
        for name, _, typed in options_of(self._command.parser, self._arguments):
            words += typed if name in _KEPT else []
        pip_folder = os.path.dirname(sys.modules["pip"].__file__ or "")
        runner = self._tool.prepare_runner(pip_folder, self._installer, is_named=False)
        variables = {name: os.environ[name] for name in os.environ if name not in _DROPPED}
        variables.update(dict.fromkeys(_SWITCHED_OFF, "0"), **{SECOND_PIP: "1"})

        # Unlike arguments, a private file keeps an index's password from other users.
        with tempfile.TemporaryDirectory(prefix="gpu-arch-") as folder:
            _write(os.path.join(folder, "installed.txt"), constraints)
            path = os.path.join(folder, "added.txt")
            _write(path, [*self._index_lines(), "-c installed.txt", *requirements])
            command = [sys.executable, runner, *words, "-r", path]
            report = os.path.join(folder, "report.json")
            command += ["--report", report] if self._report else []
            # Standard output is the first pip's, which a program may read.
            done = subprocess.run(
                command, env=variables, stdout=2, stderr=subprocess.PIPE, check=False
            )
            if self._report and not done.returncode:
                _extend_report(self._report, report)
        errors = done.stderr.decode(errors="replace")
        if done.returncode:
            return errors.partition("ERROR: ")[2].partition("\n")[0] or "pip gave no reason"
        sys.stderr.write(errors)
        return ""

    def _index_lines(self) -> list[str]:
        """Name the places that the first pip searched, whether by a setting or by a file's line."""
        indexes = list(map(shlex.quote, self._finder.index_urls))
        lines = [f"--index-url {indexes[0]}" if indexes else "--no-index"]
        lines += [f"--extra-index-url {url}" for url in indexes[1:]]
        for link in self._finder.find_links:
            whole = os.path.abspath(link) if os.path.exists(link) else link
            lines.append(f"--find-links {shlex.quote(whole)}")
        return lines + [f"--trusted-host {host}" for host in self._finder.trusted_hosts]


def _extend_report(path: str, second_path: str) -> None:
    """Add the packages of the second pip's report to that of the first."""
    report, second = (json.loads(Path(one).read_bytes()) for one in (path, second_path))
    known = [item["metadata"]["name"] for item in report["install"]]
    for item in second["install"]:
        if item["metadata"]["name"] not in known:
            report["install"].append({**item, "requested": False})
    path = os.path.realpath(path)
    with tempfile.NamedTemporaryFile(dir=os.path.dirname(path), delete=False) as file:
        file.write(json.dumps(report, indent=2).encode())
    os.chmod(file.name, os.stat(path).st_mode)
    os.replace(file.name, path)


def _write(path: str, lines: Sequence[str]) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write("\ufeff")  # or pip would read it in the locale's encoding
        file.writelines(f"{line}\n" for line in lines)
