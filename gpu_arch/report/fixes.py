"""Words what `gpu-arch fix` says about an edit, and the commands that renew a lock."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from gpu_arch.base.terminal import command_line
from gpu_arch.model import Machine, Verdict
from gpu_arch.projects.manifests.formats import Format, Manifest
from gpu_arch.projects.manifests.listing import beside
from gpu_arch.report.advice import caveats, rebuild_notes
from gpu_arch.report.commands import fix_command, render
from gpu_arch.report.words import listed, some_of, why
from gpu_arch.resolve.working_set import WorkingSet

CHANNELS_ARE_SHARED = "The channels change for all platforms."
NO_UV = "uv was not found, so the lock is as it was."
_MOST_REASONS = 3


def notes_on(fit: WorkingSet, machine: Machine) -> list[str]:
    """Name the set that an edit leads to, and what is not known of it."""
    packages = ", ".join(map(str, fit.packages))
    notes = [f"For {machine}: {packages}{caveats(fit)}", *rebuild_notes(fit)]
    unread = sorted(set(fit.unfollowed).intersection(fit.applications))
    if unread:
        notes.append(f"Not followed, so they may not allow these releases: {some_of(unread)}")
    return notes


def no_edit_fits(machine: Machine) -> str:
    return f"No edit makes it fit {machine}."


def with_publisher_index(fit: WorkingSet) -> str:
    framework = fit.from_index[0]
    return f"--torch-index auto would take {framework} {fit.version_of(framework)}."


def names_unfit_file(origin: str, verdict: Verdict) -> str:
    return f"{origin} names a file, and {why(verdict)}."


def cannot_name_index(url: str) -> str:
    return f"pip reads no index from this file, so give it {render(['--extra-index-url', url])}"


def cannot_name_channel(channel: str) -> str:
    return f"This file cannot name a channel, so give conda -c {channel}"


def pdm_source_is_everywhere(packages: Sequence[str]) -> str:
    return f"PDM will look for {listed(packages)} only there, on every platform."


def no_prebuilt_suits(packages: Sequence[str]) -> str:
    return f"No prebuilt wheel of {listed(packages)} suits this torch, so the source is built."


def prebuilt_is_everywhere(packages: Sequence[str]) -> str:
    return (
        f"Only Linux has prebuilt wheels of {listed(packages)}. To leave other platforms the "
        "source, lock the project with it first."
    )


def cannot_try_an_edit(cause: str) -> str:
    return f"it does not fit, and no edit can be tried, since {cause}"


def fits_by_catalog(summary: str) -> str:
    return f"By the catalog alone, this fits: {summary}"


def stays_on_cpu(build: object) -> str:
    return f"{build} is a CPU build, and stays so."


def would_break(harm: str) -> str:
    return f"No edit is made, since the one that fits would break {harm}."


def caveat(release: str, verdict: Verdict) -> str:
    return f"{verdict.outcome.value}: {release}: {why(verdict)}"


def not_judged(causes: str) -> str:
    return f"Not judged: {causes}."


def reasons(unjudged: Sequence[tuple[str, Verdict, Sequence[str]]]) -> str:
    """Say why requirements were not judged, given the verdict and unread dependencies of each."""
    lines = []
    for asked, verdict, unread in unjudged[:_MOST_REASONS]:
        reason = f"the requirements of {unread[0]} could not be read" if unread else verdict.reason
        lines.append(f"{asked}: {reason}")
    if len(unjudged) > _MOST_REASONS:
        lines.append(f"and {len(unjudged) - _MOST_REASONS} more")
    return "; ".join(lines)


def unfit_lock(path: str, names: Sequence[str], verdict: Verdict) -> str:
    return f"{listed(names)} in {path} will not use the GPU: {why(verdict)}."


def unfit_generated(manifest: Manifest, names: Sequence[str], verdict: Verdict) -> list[str]:
    """Say that a generated file does not fit, and what to fix in its place."""
    source = _source_of(manifest)
    if not renewal_of(manifest, names):
        step = "To repair the environment that it describes: gpu-arch doctor --fix"
    elif source:
        step = f"First run: {fix_command('', ['--write', source])}"
    else:
        step = "First run `gpu-arch fix --write` on the file that it was made from."
    return [unfit_lock(manifest.path, names, verdict), "A generated file is not edited.", step]


def outcome(path: str, files: Sequence[str], is_written: bool, is_lock_unfit: bool) -> str:
    """Say what became of the files that change, or that there are none."""
    if files and is_written:
        return f"Changed {listed(files)}."
    if files:
        return "Nothing was written. To make this change, add --write."
    return f"{path} needs no change{', but its lock does not fit' if is_lock_unfit else ''}."


def about_lock(lock: str | None, renewal: str) -> str:
    """Say how a lock is renewed. `lock` is its path, if `--write` does that itself."""
    return f"--write renews {lock} too: {renewal}" if lock else f"Then renew the lock: {renewal}"


def lock_failed(command: Sequence[str]) -> str:
    """Report that uv could not lock. Its own message is above ours."""
    step = "run this again without --offline" if "--offline" in command else "see its message"
    return f"`{render(command)}` failed, so nothing was changed; {step}"


def sync_failed(command: Sequence[str]) -> str:
    return f"the project fits, but is not installed; see uv's message, and run: {render(command)}"


class _Tool(NamedTuple):
    command: tuple[str, ...]
    #: The option before each package to upgrade. None if the tool takes no package names.
    before_package: tuple[str, ...] | None = ()
    project: str = "pyproject.toml"


_TOOLS = {
    Format.UV_LOCK: _Tool(("uv", "lock"), ("--upgrade-package",)),
    Format.POETRY_LOCK: _Tool(("poetry", "update", "--lock")),
    Format.PDM_LOCK: _Tool(("pdm", "update", "--no-sync")),
    Format.PIXI_LOCK: _Tool(("pixi", "update"), project="pixi.toml"),
    Format.CONDA_LOCK: _Tool(("conda-lock", "--file", "environment.yml"), None, "environment.yml"),
}
_COMPILED_BY = re.compile(r"^# +(?:gpu-arch )?(uv pip compile|pip-compile|uv export)\b", re.M)


def _source_of(manifest: Manifest) -> str | None:
    """Find the file that a generated file was made from, if it is in the usual place."""
    names = [os.path.splitext(os.path.basename(manifest.path))[0] + ".in", "pyproject.toml"]
    if manifest.format in _TOOLS:
        names = [_TOOLS[manifest.format].project, "pyproject.toml"]
    paths = (beside(manifest.path, name) for name in names)
    return next((path for path in paths if os.path.isfile(path)), None)


def renewal_of(manifest: Manifest, packages: Sequence[str]) -> str | None:
    """Render the command that renews a lock. It names `packages`, or the tool would keep them."""
    tool = _TOOLS.get(manifest.format)
    files = (_source_of(manifest) or "requirements.in", "--output-file", manifest.path)
    if manifest.format is Format.PYLOCK or compiler_of(manifest).startswith("uv"):
        tool = _Tool(("uv", "pip", "compile", *files), ("--upgrade-package",))
    elif manifest.format is Format.REQUIREMENTS:
        tool = _Tool(("pip-compile", *files), ("--upgrade-package",))
    if not tool:
        return None
    words = list(tool.command)
    if manifest.format is Format.REQUIREMENTS and "--hash" in manifest.text:
        words.append("--generate-hashes")
    if tool.before_package is not None:
        words += [word for name in packages for word in (*tool.before_package, name)]
    return command_line(words)


def compiler_of(manifest: Manifest) -> str:
    """Name the command that a requirements file says it was generated by, if any."""
    match = _COMPILED_BY.search(manifest.text[:1000])
    return match[1] if match and manifest.format is Format.REQUIREMENTS else ""
