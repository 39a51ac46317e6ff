"""Turns the arguments of `check`, `suggest` and `fix` into listings of what to install."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from gpu_arch.base.names import CONDA, normalize, required_name
from gpu_arch.base.pythons import default_python
from gpu_arch.base.settings import Value, project_values
from gpu_arch.base.terminal import say
from gpu_arch.base.workspace import PROJECT_FILE, is_script
from gpu_arch.cli import command
from gpu_arch.context import Context
from gpu_arch.errors import InputError
from gpu_arch.model import CudaVersion
from gpu_arch.net.index import IndexOptions
from gpu_arch.packages.platforms import this_platform
from gpu_arch.projects.check.checker import Checker
from gpu_arch.projects.manifests import pixi, read_listings
from gpu_arch.projects.manifests.conda_files import add_spec_text
from gpu_arch.projects.manifests.listing import Listing, Unjudged
from gpu_arch.projects.manifests.pip_file import PipReader
from gpu_arch.report.commands import Invocation
from gpu_arch.report.words import listed
from gpu_arch.toolkit.demand import Framework

_CONDAS = ("conda", "mamba", "micromamba")
#: How each installer is told to install some wheels.
INSTALLERS = {
    "pip": ("pip", "install"),
    "uv": ("uv", "pip", "install"),
    "poetry": ("poetry", "add"),
    "pdm": ("pdm", "add"),
    "pixi": ("pixi", "add", "--pypi"),
    **dict.fromkeys(_CONDAS, ("pip", "install")),
}


def add_file_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-r",
        "--requirement",
        action="append",
        default=[],
        metavar="FILE",
        help="a requirements, project, environment or lock file; may be repeated",
    )
    parser.add_argument(
        "--extra",
        action="append",
        metavar="NAME",
        help="of the extras and dependency groups in FILE, take only this one; may be repeated",
    )


def context_of(args: argparse.Namespace) -> Context:
    """Build a context that obeys the table of the files' project, or of the working folder's."""
    tables = [_pixi_values(path, args) or table_of(path) for path in args.requirement]
    tables = tables or [project_values(os.curdir)]
    if not args.gpu and any(table != tables[0] for table in tables):
        raise InputError("these files are of projects with different GPUs; give one at a time")
    context = command.context_of(args, project=tables[0])
    if context.settings.gpus_file:
        context.say(f"note: this is for the GPUs that {context.settings.gpus_file} lists")
    return context


def _pixi_values(path: str, args: argparse.Namespace) -> dict[str, Value]:
    """Return the GPU and the driver that a pixi manifest, or a lock's, states for the platform."""
    if args.gpu or os.environ.get("GPU_ARCH_OVERRIDE"):
        return {}  # the manifest's driver is that of another machine
    manifest = pixi.manifest_of(path)
    if not manifest:
        return {}
    platforms = pixi.platforms_with_gpu(manifest, args.platform or this_platform())
    if not platforms:
        return {}
    origin = pixi.workspace_of(manifest).origin("platforms")
    arch, driver = platforms[0].arch, platforms[0].cuda
    if any(platform.arch != arch for platform in platforms):
        say(f"warning: {origin} names several GPUs, so none is taken; name one with --gpu")
        return {}
    say(f"note: this is for the GPU {arch} that {manifest.path} names")
    return {"override": Value(arch, origin), "driver": Value(driver, origin)}


def table_of(path: str) -> dict[str, Value]:
    """Return the settings of a file's project. A script, with its lock, is a project of its own."""
    script = path.removesuffix(".lock")
    if is_script(script) and os.path.isfile(script):
        return project_values(script)
    return project_values(os.path.dirname(path) or os.curdir)


def blank_listing(args: argparse.Namespace, context: Context) -> Listing:
    """Return an empty listing, with the options and constraints that pip would start from."""
    groups = frozenset(map(normalize, args.extra)) if args.extra else None
    options = IndexOptions.configured()
    folder = os.path.dirname(args.requirement[0]) if args.requirement else ""
    interpreter = command.interpreter_of(args, context.say, folder or os.curdir)
    blank = Listing(interpreter, options, bool(args.python_version), groups)
    default = "uv" if _is_in_uv_environment() or _is_on_uvs_index(args.requirement) else "pip"
    blank.installer = getattr(args, "installer", None) or default
    if options.uploaded_prior_to and blank.installer == "pip":
        blank.pass_over("pip's configuration, uploaded-prior-to")
    # uv does not read pip's configuration, so a constraint there would hide what it takes.
    is_for_uv = bool(options.constraints) and (
        blank.installer == "uv" or _has_uv_project(args, blank)
    )
    for path in () if is_for_uv else options.constraints:
        try:
            PipReader(blank).include("pip's configuration", path, "", constraining=True)
        except InputError as error:
            context.say(f"warning: a constraint is passed over: {error}")
    while blank.entries:
        entry = blank.entries.pop(0)
        context.say(f"warning: a constraint is passed over: {entry.origin}: {entry.asked}")
    return blank


def _has_uv_project(args: argparse.Namespace, blank: Listing) -> bool:
    from gpu_arch.projects.fix.uv_project import uv_project_of

    return any(uv_project_of(path, blank) for path in args.requirement)


def listings_of(paths: list[str], blank: Listing) -> list[Listing]:
    listings = read_listings(paths, blank)
    absent = (blank.groups or frozenset()).difference(*(one.groups_seen for one in listings))
    if absent:
        raise InputError(
            f"--extra: no file has an extra or a group {min(absent)!r}; check the name"
        )
    return listings


def is_for_conda(typed: Sequence[str], installer: str | None, context: Context) -> bool:
    """Tell whether arguments are conda specs. `pytorch` and `cudnn` always mean conda's."""
    for text in typed:
        name = required_name(text.rpartition("::")[2])
        rule = context.rules.covering(CONDA, name)
        is_only_conda = rule and rule.foundation and name not in rule.pypi
        is_location = "/" in text.rpartition("::")[2] or os.path.isfile(text)
        if (installer in _CONDAS or is_only_conda) and not is_location:
            return True
    return False


def with_conda_specs(typed: Sequence[str], listing: Listing) -> Listing:
    """Add conda specs to a listing. With no file, they are for the active environment's Python."""
    prefix = os.environ.get("CONDA_PREFIX")
    if prefix and not listing.entries and not listing.python_is_fixed:
        for record in Path(prefix, "conda-meta").glob("python-[0-9]*.json"):
            if version := re.match(r"python-(\d+)\.(\d+)", record.name):
                python = int(version[1]), int(version[2])
                listing.interpreter = replace(listing.interpreter, python=python)
                listing.python_is_fixed = True
    for text in typed:
        add_spec_text("", text.strip(), listing)
        entry = listing.entries[-1]
        if isinstance(entry.what, Unjudged):
            raise InputError(f"{entry.asked!r}: {entry.what.reason}")
    return listing


def invocation_of(checker: Checker, args: argparse.Namespace, typed: Sequence[str]) -> Invocation:
    """Describe the command that installs a listing's wheels: its files, and what was `typed`."""
    listing = checker.listing
    installer = INSTALLERS.get(listing.installer, INSTALLERS["pip"])
    if listing.installer == "uv" and listing.dry_run[:2] == ["uv", "sync"]:
        installer = ("uv", "add")
    # No command line can change a lock, nor what a script lists.
    locks = [
        path
        for path in args.requirement
        if path.endswith(("uv.lock", ".py.lock")) or is_script(path)
    ]
    if (
        listing.is_lock
        and args.requirement
        and os.path.basename(args.requirement[0]) == PROJECT_FILE
    ):
        locks = args.requirement[:1]
    invocation = Invocation(
        installer,
        own_options=command.own_options(args),
        gpus_file=checker.context.settings.gpus_file,
    )
    invocation = _with_markers(invocation, typed, listing)

    if locks and not typed:
        files = dict.fromkeys((entry.name for entry in listing.entries), locks[0])
        return replace(invocation, files=files, takes_requirements=False)
    if listing.installer == "pixi" and listing.dry_run:
        # `pixi add` cannot overrule what a feature or a target lists.
        apart = [entry for entry in listing.entries if entry.group or "target." in entry.origin]
        return replace(invocation, files={entry.name: listing.dry_run[-1] for entry in apart})

    if invocation.edits_project and listing.beyond_add:
        return replace(invocation, files=listing.beyond_add)

    paths = [path for word, path in pairwise(listing.dry_run) if word == "-r"]
    if not paths or invocation.edits_project:
        return invocation
    kept = tuple(word for path in paths for word in ("-r", path))
    files = {}
    for entry in listing.entries:
        if entry.origin:
            # `fix` follows what a file includes.
            written_in = [path for path in paths if entry.origin.startswith(f"{path}, ")]
            files[entry.name] = (written_in or paths)[0]
    return replace(invocation, kept=(*kept, *invocation.kept), files=files)


def _with_markers(invocation: Invocation, typed: Sequence[str], listing: Listing) -> Invocation:
    """Keep the markers that were typed. A requirement for another platform stays as it is."""
    markers, kept = {}, []
    asked = {entry.asked for entry in listing.entries}
    for text in typed:
        marker = text.partition(";")[2].strip()
        # `check` judges what was typed, whether or not its marker holds.
        if marker and (text in asked or listing.may_hold(marker)):
            markers[normalize(required_name(text))] = marker
        elif marker:
            kept.append(text)
    return replace(invocation, markers=markers, kept=tuple(kept))


def _is_on_uvs_index(paths: Sequence[str]) -> bool:
    """Tell whether the variables name an index for uv, and none for pip, to install a project."""
    is_project = any(os.path.basename(path) == "pyproject.toml" for path in paths)
    has_index = any(map(os.getenv, ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL")))
    return is_project and has_index and not os.getenv("PIP_INDEX_URL")


def _is_in_uv_environment() -> bool:
    """Tell whether uv made the active venv, which then has no pip."""
    try:
        with open(os.path.join(os.environ["VIRTUAL_ENV"], "pyvenv.cfg"), "rb") as file:
            return any(line.startswith(b"uv =") for line in file)
    except (KeyError, OSError):
        return False


def active_framework(context: Context) -> Framework | None:
    """Find the framework in the user's active environment."""
    from gpu_arch.doctor.python import probe
    from gpu_arch.toolkit.frameworks import framework_in

    python = probe(default_python(os.curdir), context.settings.timeout)
    return framework_in(python.folders, context.rules) if python else None


def build_notes(
    unfollowed: Collection[str], packages: Iterable[tuple[str, str, int | None]], checker: Checker
) -> list[str]:
    """Say whether a compiler here can build the CUDA sdists among `unfollowed`.

    `packages` gives the name, version and CUDA major of all that is installed with them.
    """
    context = checker.context
    compiling = {name for rule in context.rules for name in rule.cuda_sdists}
    names = sorted(compiling.intersection(unfollowed))
    is_for_here = checker.interpreter.platform == this_platform() and context.machine.gpus
    if not names or not is_for_here or not context.opener:
        return []

    from gpu_arch.toolkit.answer import Compilers
    from gpu_arch.toolkit.frameworks import framework_rule

    rule = framework_rule(context.rules)
    framework = None
    for name, version, cuda in packages:
        if rule and name in rule.pypi:
            framework = Framework(name, version, CudaVersion(cuda, 0) if cuda else None)
    compilers = Compilers(context, framework or active_framework(context), os.environ)
    if compilers.trouble:
        return [f"{listed(names)} must be compiled, and {compilers.trouble}. {compilers.cure()}"]
    return [f"{listed(names)} must be compiled, and {compilers.used} serves for that."]
