"""The commands that we print. Every one that installs packages is put together here."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from packaging.requirements import Requirement

from gpu_arch.locations import redact
from gpu_arch.names import normalize
from gpu_arch.packages.platforms import subdir_of
from gpu_arch.plan.working_set import WorkingSet
from gpu_arch.report.commands import Invocation, fix_command, index_words
from gpu_arch.terminal import command_line

if TYPE_CHECKING:
    from gpu_arch.plan.conda_fit import CondaFit


def command_for(fit: WorkingSet, invocation: Invocation) -> str:
    """The one command that leads from a request to a working set."""
    file = file_to_change(fit, invocation)
    # A project takes an index in several steps, and in other ways with each tool.
    if file is not None or (fit.index_url and invocation.edits_project):
        index = ["--torch-index", redact(fit.index_setting)] if fit.index_url else []
        return fix_command(file or "", ["--write", *index, *invocation.own_options])

    requirements = []
    for requirement in fit.requirements():
        name = normalize(requirement.name)
        if name not in invocation.files or name in fit.changes or fit.version_of(name):
            requirements.append(requirement)
    return command_line(map(redact, install_words(invocation, requirements, fit)))


def file_to_change(fit: WorkingSet, invocation: Invocation) -> str | None:
    """The file with a requirement that allows no fit. No word beside it can overrule that."""
    for name in sorted(fit.moved):
        if name in invocation.files:
            return invocation.files[name]
    return None


def install_words(
    invocation: Invocation, requirements: Iterable[Requirement], fit: WorkingSet | None = None
) -> list[str]:
    """With the publisher's index, if `fit` comes from there."""
    requirements = list(requirements)
    words = [*invocation.installer, *invocation.kept, *map(str, requirements)]
    if not fit or not fit.index_url:
        return words
    # That index has the framework and its companions, but not all that is built on them.
    names = {normalize(requirement.name) for requirement in requirements}
    has_all = not invocation.kept and names.issubset(fit.from_index)
    return [*words, *index_words(fit.index_url, has_all, "uv" in invocation.installer)]


def conda_command(fit: CondaFit, installer: str, is_for_file: bool = False) -> str:
    if installer == "pixi" and is_for_file:
        # The file's other platforms may have no such builds.
        pins = map(str, filter(None, fit.changes.values()))
        words = ["pixi", "add", "--platform", subdir_of(fit.request.platform), *pins]
        return command_line(map(redact, words)) if fit.changes else "pixi install"

    words = ["pixi", "add"] if installer == "pixi" else ["conda", "install"]
    environment = fit.request.environment
    if installer != "pixi":
        words += [] if environment.adds_configured_channels else ["--override-channels"]
        for channel in environment.channels:
            words += ["-c", channel]
    return command_line(map(redact, [*words, *map(str, fit.request.specs)]))
