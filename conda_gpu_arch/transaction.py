"""Judges explicit lock files before an install, and every new package after it."""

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
from conda_gpu_arch.host import flag, spec_files
from conda_gpu_arch.session import Session, conda_meta, current, has_stepped_aside
from gpu_arch.errors import GpuArchError
from gpu_arch.judge.conda.records import ARCH_FLOOR, Record, stem

if TYPE_CHECKING:
    from conda_gpu_arch.pip_section import PipSection

_PACKAGE_URL = re.compile(
    r"\S*[/\\](?P<subdir>[^/\\]+)[/\\]"
    r"(?P<fn>(?P<name>[^/\\]+)-(?P<version>[^-/\\]+)-(?P<build>[^-/\\]+)\.(?:conda|tar\.bz2))"
    r"(?:#(?:(?:sha256:)?(?P<sha256>[0-9a-f]{64})|[0-9a-f]{32}))?"
)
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
            from gpu_arch.report.conda import NOT_SOLVED
            from gpu_arch.report.installs import remark

            session.say(f"{remark(assessment)}\n{NOT_SOLVED}")
            session.told.add(stem(record))
    may_run_pip = command.startswith("env_") or spec_files()
    if may_run_pip and session.has_gpus():
        from conda_gpu_arch.pip_section import PipSection

        _pip_sections.append(PipSection(session))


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


def _judge_installed(session: Session, prefix: str, stems: set[str]) -> None:
    new = [record for record in PrefixData(prefix).iter_records() if stem(record) in stems]
    new = [record for record in new if session.concerns(record) or record.subdir != "noarch"]
    if not new or not session.applies({record.subdir for record in new}) or not session.has_gpus():
        return
    from gpu_arch.judge.conda.builds import installed_files
    from gpu_arch.projects.check.after_install import warnings_after_conda
    from gpu_arch.report.conda import ASK_THE_DOCTOR
    from gpu_arch.report.installs import remark

    judged = {record.name for record in new if stem(record) in session.told}
    for record in new:
        if record.name not in judged and session.concerns(record):
            assessment = session.builds.installed(record, prefix)
            if assessment:
                judged.add(record.name)
                line = remark(assessment)
                if assessment.verdict.fails:
                    session.say(f"{line}\n{ASK_THE_DOCTOR}")
                elif line and assessment.kernels.known:
                    session.say(line)
        # The reading is cached under the archive's hash, by which the next solve knows the build.
        session.builds.filter.assess_without_rule(installed_files(record, prefix))
    names = [record.name for record in new]
    for warning in warnings_after_conda(session.builds.context, names, prefix, judged):
        session.say(warning)


def _explicit_records() -> Iterator[Record]:
    """Yield the packages that the command or its files name by URL. No hook is shown them."""
    lines = list(flag("packages") or ())
    for path in filter(os.path.isfile, spec_files()):  # reading a pipe would leave conda nothing
        from gpu_arch.base.files import read_text

        with suppress(GpuArchError):  # conda says what is wrong with the file
            lines += read_text(path).splitlines()
    for line in map(str.strip, lines):
        match = _PACKAGE_URL.fullmatch(line)
        if line.startswith("#") or not match:
            continue
        url = line.partition("#")[0] if "://" in line else f"file:{line}"
        fields = {name: text for name, text in match.groupdict().items() if text}
        yield PackageRecord(**fields, url=url, build_number=0, channel=None)
