"""Judges what no solve could: explicit lock files, and builds that were unknown until installed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from conda.base.context import context
from conda.core.prefix_data import PrefixData
from conda.exceptions import CondaError
from conda.models.records import PackageRecord

from conda_gpu_arch.host import flag
from conda_gpu_arch.records import Record, by_name, stem
from conda_gpu_arch.session import Session, conda_meta, current
from gpu_arch.errors import GpuArchError

_PACKAGE_URL = re.compile(
    r"\S*[/\\](?P<subdir>[^/\\]+)[/\\]"
    r"(?P<fn>(?P<name>[^/\\]+)-(?P<version>[^-/\\]+)-(?P<build>[^-/\\]+)\.(?:conda|tar\.bz2))"
    r"(?:#(?:(?:sha256:)?(?P<sha256>[0-9a-f]{64})|[0-9a-f]{32}))?"
)
_NOT_SOLVED = "It was named by its file, so conda does not look for another build."


def before(_command: str) -> None:
    """Warn about explicit packages ahead of their download, and note what is installed."""
    session = current()
    with session.guard():
        if not session.applies(context.subdirs):
            return
        with suppress(CondaError):  # conda says what is wrong with the name
            session.watch(str(context.target_prefix))
        for record in filter(session.concerns, _explicit_records()):
            if session.applies([record.subdir]) and session.has_gpus():
                found = session.inspector.offered(record)
                if found and found.verdict.fails:
                    from gpu_arch.policy.messages import remark

                    session.say(f"{remark(found)}\n{_NOT_SOLVED}")
                    session.told.add(stem(record))


def after(_command: str) -> None:
    session = current()
    with session.guard():
        for prefix, earlier in session.before.items():
            written = {name.removesuffix(".json") for name, _ in conda_meta(prefix) - earlier}
            if written and not session.stepped_aside:
                _judge_installed(session, prefix, written - session.told)
    session.before.clear()


def _judge_installed(session: Session, prefix: str, stems: set[str]) -> None:
    packages = by_name(PrefixData(prefix).iter_records())
    for record in packages.values():
        if stem(record) not in stems or not session.concerns(record):
            continue
        if not session.applies([record.subdir]) or not session.has_gpus():
            continue
        from gpu_arch.policy.messages import remark

        found = session.inspector.in_environment(record, packages, prefix)
        if found and (found.kernels.known or found.verdict.fails) and (line := remark(found)):
            advice = "\n`conda doctor` shows what would fit." if found.verdict.fails else ""
            session.say(line + advice)


def _explicit_records() -> Iterator[Record]:
    """Packages named by URL, on the command line or in its files. No hook is shown them."""
    lines, files = list(flag("packages") or ()), flag("file") or ()
    for path in [files] if isinstance(files, str) else files:
        if os.path.isfile(path):  # reading a pipe would leave nothing for conda
            from gpu_arch.files import read_text

            try:
                lines += read_text(path).splitlines()
            except GpuArchError:
                continue  # conda says what is wrong with it
    for line in map(str.strip, lines):
        if not line.startswith("#") and (match := _PACKAGE_URL.fullmatch(line)):
            url = line.partition("#")[0] if "://" in line else f"file:{line}"
            fields = {name: text for name, text in match.groupdict().items() if text}
            yield PackageRecord(**fields, url=url, build_number=0, channel=None)
