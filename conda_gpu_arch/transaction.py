"""Judges what no solve could: explicit lock files, and builds that were unknown until installed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from conda.base.context import context
from conda.core.prefix_data import PrefixData
from conda.exceptions import CondaError
from conda.models.records import PackageRecord

from conda_gpu_arch.configuration import GpuSettingError
from conda_gpu_arch.host import flag
from conda_gpu_arch.session import Session, conda_meta, current, has_stepped_aside
from gpu_arch.errors import GpuArchError
from gpu_arch.policy.conda.records import ARCH_FLOOR, Record, stem

if TYPE_CHECKING:
    from conda_gpu_arch.pip_section import PipSection

_PACKAGE_URL = re.compile(
    r"\S*[/\\](?P<subdir>[^/\\]+)[/\\]"
    r"(?P<fn>(?P<name>[^/\\]+)-(?P<version>[^-/\\]+)-(?P<build>[^-/\\]+)\.(?:conda|tar\.bz2))"
    r"(?:#(?:(?:sha256:)?(?P<sha256>[0-9a-f]{64})|[0-9a-f]{32}))?"
)
_NOT_SOLVED = "It was named by its file, so conda does not look for another build."
_pip_sections: list[PipSection] = []


def before_install(command: str) -> None:
    """Warn about explicit packages ahead of their download, and note what is installed."""
    session = current()
    session.installing = True
    if session.mistake_can_stop() and any(map(session.concerns, _explicit_records())):
        raise GpuSettingError(str(session.mistake))
    if not session.applies(context.subdirs):
        return
    with suppress(CondaError):  # conda says what is wrong with the name
        session.watch(str(context.target_prefix))
    for record in _explicit_records():
        if record.name == ARCH_FLOOR or not session.applies([record.subdir]):
            continue
        if not session.has_gpus():
            continue
        assessment = session.builds.offered(record)
        if assessment and assessment.verdict.fails:
            from gpu_arch.policy.messages import remark

            session.say(f"{remark(assessment)}\n{_NOT_SOLVED}")
            session.told.add(stem(record))
    if _may_run_pip(command) and session.has_gpus():
        from conda_gpu_arch.pip_section import PipSection

        _pip_sections.append(PipSection(session))


def _may_run_pip(command: str) -> bool:
    return command.startswith("env_") or bool(flag("file"))


def after_install() -> None:
    """Look over the new packages by their installed files, whether they have a rule or not."""
    while _pip_sections:
        _pip_sections.pop().close()
    session = current()
    session.warn_of_mistake()
    before, session.before = session.before, {}
    for prefix, earlier in before.items():
        written = {name.removesuffix(".json") for name, _ in conda_meta(prefix) - earlier}
        if written and not has_stepped_aside():
            _judge_installed(session, prefix, written)


def _is_judged(session: Session, record: Record) -> bool:
    return session.concerns(record) and session.applies([record.subdir]) and session.has_gpus()


def _judge_installed(session: Session, prefix: str, stems: set[str]) -> None:
    records = list(PrefixData(prefix).iter_records())
    new = [record for record in records if stem(record) in stems]
    judged = set()
    for record in new:
        if stem(record) in session.told or (
            _is_judged(session, record) and _remark_on(session, record, prefix)
        ):
            judged.add(record.name)

    compiled = [record for record in new if record.subdir != "noarch"]
    if not compiled or not session.applies({record.subdir for record in compiled}):
        return
    if not session.has_gpus():
        return
    from gpu_arch.check.after_install import warnings_after_conda
    from gpu_arch.policy.conda.builds import installed_files

    for record in compiled:
        # This reading is kept under the archive's hash, by which the next solve knows the build.
        session.builds.filter.assess_without_rule(installed_files(record, prefix))
    names = [record.name for record in compiled]
    for warning in warnings_after_conda(session.builds.context, names, prefix, judged):
        session.say(warning)


def _remark_on(session: Session, record: Record, prefix: str) -> bool:
    """False if its rule gave it no verdict."""
    from gpu_arch.policy.messages import remark

    assessment = session.builds.installed(record, prefix)
    line = remark(assessment) if assessment else None
    if assessment and line and assessment.verdict.fails:
        session.say(f"{line}\n`conda doctor` shows what would fit.")
    elif assessment and line and assessment.kernels.known:
        session.say(line)
    return assessment is not None


def _explicit_records() -> Iterator[Record]:
    """Packages named by URL, on the command line or in its files. No hook is shown them."""
    for line in map(str.strip, _requested_lines()):
        match = _PACKAGE_URL.fullmatch(line)
        if line.startswith("#") or not match:
            continue
        url = line.partition("#")[0] if "://" in line else f"file:{line}"
        fields = {name: text for name, text in match.groupdict().items() if text}
        yield PackageRecord(**fields, url=url, build_number=0, channel=None)


def _requested_lines() -> list[str]:
    lines = list(flag("packages") or ())
    files = flag("file") or ()
    if isinstance(files, str):  # `conda env` takes one file, the other commands several
        files = [files]
    for path in files:
        if os.path.isfile(path):  # reading a pipe would leave nothing for conda
            from gpu_arch.files import read_text

            with suppress(GpuArchError):  # conda says what is wrong with it
                lines += read_text(path).splitlines()
    return lines
