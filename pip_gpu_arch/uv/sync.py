"""`uv sync` and `uv run`. A lock is for a whole team, so it is never narrowed: they are stopped."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from gpu_arch.errors import GpuArchError
from gpu_arch.files import read_bytes
from gpu_arch.names import PYPI
from gpu_arch.settings import FILTER
from gpu_arch.terminal import command_line
from pip_gpu_arch.uv.arguments import INSTALLATION, OUTPUT, RESOLUTION, SELECTION, Arguments
from pip_gpu_arch.uv.program import Answer, Pin, Uv, listing_of_lock, pins_in

if TYPE_CHECKING:
    from gpu_arch.context import Context
    from gpu_arch.manifests.listing import Listing
    from gpu_arch.policy.sets import ReleaseSet
    from gpu_arch.policy.wheels import Distribution
    from pip_gpu_arch.uv.builds import Builds
    from pip_gpu_arch.uv.sources import Sources

_HOW_TO_INSTALL = {"--compile-bytecode", "--link-mode", "--no-editable", "--no-progress"}


def dry_run(uv: Uv, arguments: Arguments, *options: str) -> Answer:
    """Every `uv run` comes this way, so it imports nothing."""
    if _leaves_the_environment(arguments):
        return Answer(True, "", "")
    if arguments.command == ("sync",):
        words = arguments.without(OUTPUT | {"--dry-run"}).words("--dry-run")
    else:
        words = ["sync", "--dry-run", *arguments.only(RESOLUTION | SELECTION | INSTALLATION)]
    return uv.ask([*words, *options])


def before_running(arguments: Arguments) -> list[str]:
    """The `uv sync` that a `uv run` starts with."""
    options = arguments.only(RESOLUTION | SELECTION | INSTALLATION | OUTPUT | _HOW_TO_INSTALL)
    exactness = [] if arguments.has("--exact") else ["--inexact"]
    return ["sync", "--directory", os.getcwd(), *exactness, *options]


def with_builds(
    uv: Uv, arguments: Arguments, answer: Answer, context: Context, scratch: str
) -> tuple[Answer, Builds | None]:
    """The builds that a dry run shows. One that has failed in a build is tried again, steered."""
    # `--isolated` installs elsewhere, in the same run that starts the program.
    sources = None if arguments.is_on("--isolated") else _sources(uv, arguments, answer)
    if not sources:
        return answer, None

    from pip_gpu_arch.uv.builds import Builds, Environment
    from pip_gpu_arch.uv.view import file_in

    def file_of(pin: Pin) -> Distribution:
        return file_in(_coming_lock(uv, arguments, scratch), pin)

    python = os.path.abspath(answer.project_environment or ".venv")
    environment = Environment(["--python", python], pins_in(answer.errors), file_of)
    builds = Builds(uv, arguments, context, environment, sources)
    if answer.has_failed_build:
        builds.change_after(answer)
        with uv.given(builds.variables):
            answer = dry_run(uv, arguments) if builds.variables else answer
    return answer, builds


def _sources(uv: Uv, arguments: Arguments, answer: Answer) -> Sources:
    from pip_gpu_arch.uv.sources import Sources, sources_among

    if answer.has_failed_build:
        return Sources(has_archives=True)
    if not answer.would_download:
        return Sources()
    # A lock leaves no trace of its files in the log. So uv is asked whether wheels alone would do.
    pins = pins_in(answer.errors)
    names = [pin.name for pin in pins.values() if not pin.url]
    barred = [f"--no-build-package={name}" for name in names]
    has_wheels = not names or pins_in(dry_run(uv, arguments, *barred).errors) == pins
    return sources_among(pins.values(), () if has_wheels else names)


def _leaves_the_environment(arguments: Arguments) -> bool:
    if arguments.command == ("sync",):
        return arguments.has("--script", "--check")
    if arguments.is_on("--no-sync") or arguments.is_on("--no-project"):
        return True
    return arguments.has("--script", "--gui-script") or _runs_a_script(arguments)


def _runs_a_script(arguments: Arguments) -> bool:
    """One that lists its own dependencies (PEP 723) is run apart from the project."""
    paths = [path for path in arguments.operands[:1] if path.endswith((".py", ".pyw"))]
    return any(os.path.isfile(path) and b"# /// script" in read_bytes(path, path) for path in paths)


def may_install(
    uv: Uv, arguments: Arguments, pins: Collection[Pin], context: Context, scratch: str
) -> bool:
    """False, with the reason told, if the pins would give a set with a flaw that must not be."""
    from gpu_arch.policy import messages
    from gpu_arch.policy.flaw import Strength
    from gpu_arch.policy.kinds.misfits import MISFIT
    from gpu_arch.policy.search import flaws_of_command

    if not any(context.rules.covering(PYPI, pin.name) for pin in pins):
        return True
    releases = _release_set(pins, _coming_lock(uv, arguments, scratch), context)
    flaws = flaws_of_command(releases, context.machine, context.rules)
    forbidden = [flaw for flaw in flaws if flaw.strength is Strength.FILTER]
    if forbidden and context.settings.mode == FILTER:
        # A framework says more to the user than the libraries under it.
        forbidden.sort(key=lambda flaw: context.rules.is_support_library(*flaw.culprit.key))
        names = messages.listed(list(dict.fromkeys(str(flaw.culprit) for flaw in forbidden)))
        lines = [
            f"uv's lock has {names}, which will not work on {context.machine}.",
            str(forbidden[0]),
            how_to_fix(_project_file(uv, arguments)),
        ]
        context.say("\n".join([*lines, messages.LET_THROUGH]))
        return False

    for member in releases:
        if member.assessment and (remark := messages.remark(member.assessment)):
            context.say(remark)
    for flaw in flaws:
        if flaw.kind != MISFIT:  # each has had its remark
            context.say(f"warning: {flaw}\n{flaw.cure}".strip())
    return True


def how_to_fix(project_file: str) -> str:
    fix = command_line(["gpu-arch", "fix", "--write", os.path.relpath(project_file)])
    return f"To change the project so that it fits: {fix}"


def _coming_lock(uv: Uv, arguments: Arguments, scratch: str) -> Listing:
    """A dry run names only releases. The lock that the command would leave has their files."""
    from gpu_arch.manifests.listing import Listing
    from pip_gpu_arch.uv.copies import Copy

    options = arguments.without({"--project"}).only(RESOLUTION | SELECTION)
    export = ["export", "--format", "pylock.toml", *options]
    project = arguments.project_folder
    # `export` locks first. Where the lock stands as it is, it can be told not to write.
    read_only = [] if arguments.has("--locked", "--frozen") else ["--locked"]
    answer = uv.ask([*export, *read_only, "--project", project])
    if not answer.succeeded:
        copy = Copy(scratch, [project])
        answer = uv.ask([*export, "--project", copy.folder(project)], folder=copy.folder(os.curdir))
    if not answer.succeeded:
        raise GpuArchError(f"uv could not lock a copy of the project: {answer.errors.strip()}")
    return listing_of_lock(answer, Listing())


def _release_set(pins: Collection[Pin], lock: Listing, context: Context) -> ReleaseSet:
    """What the lock has, and uv need not install, is there already."""
    from gpu_arch.evidence import Effort, contents_of
    from gpu_arch.net.index import Index, IndexOptions
    from gpu_arch.packages.metadata import Package
    from gpu_arch.policy.sets import Member, ReleaseSet, Standing
    from gpu_arch.policy.wheels import WheelFilter, artifact_of
    from pip_gpu_arch.uv.view import file_in

    wheels = WheelFilter(context.probing_with(Index(IndexOptions()).opener))
    locked = pins_in("\n".join(entry.asked for entry in lock.entries))
    new = {pin.name: pin for pin in pins}
    members = []
    for name, pin in (locked | new).items():
        standing = Standing.NEW if name in new else Standing.KEPT
        package, assessment = Package(PYPI, name, pin.version), None
        if context.rules.covering(PYPI, name):
            file = file_in(lock, pin)
            wheel = artifact_of(file)
            assessment = wheels.assess(file) if name in new else None
            requires = contents_of(wheel, context, Effort.RECALL).requires
            package = Package(PYPI, name, wheel.version, requires=requires)
        members.append(Member(package, assessment, standing))
    return ReleaseSet(members)


def _project_file(uv: Uv, arguments: Arguments) -> str:
    from pip_gpu_arch.uv.copies import PROJECT

    member = arguments.values("--package")[:1]
    start = uv.workspace_folder(arguments.project_folder, *member) if member else None
    folder = Path(start or arguments.project_folder).absolute()
    files = (parent / PROJECT for parent in (folder, *folder.parents))
    return str(next(filter(Path.is_file, files), PROJECT))
