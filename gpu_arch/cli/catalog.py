"""Runs `gpu-arch catalog`, which updates, builds or merges catalogs of measured builds."""

from __future__ import annotations

import argparse
import datetime
import os
from collections.abc import Iterable

from packaging.requirements import InvalidRequirement, Requirement

from gpu_arch.base.files import MAX_TEXT
from gpu_arch.base.locations import is_url, local_path, redact
from gpu_arch.base.names import CONDA, PYPI, normalize
from gpu_arch.catalog.document import Document, UserCopy
from gpu_arch.catalog.file import INDEX_DATE
from gpu_arch.catalog.rules import Rules
from gpu_arch.catalog.store import Catalog, describe_age
from gpu_arch.cli import command
from gpu_arch.context import Context
from gpu_arch.errors import InputError
from gpu_arch.evidence.builder import (
    Builder,
    channel_builds,
    folder_packages,
    newer_wheels,
    twins,
    worth_reading,
)
from gpu_arch.net.deadline import Deadline, DeadlineError, LimitedOpener
from gpu_arch.net.index import Index, IndexOptions
from gpu_arch.net.remote import downloaded
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import allows
from gpu_arch.packages.platforms import ANY_PLATFORM, this_platform

#: A catalog has a few megabytes, so its download gets this many times the setting `probe_timeout`.
_PROBE_TIMEOUTS = 3


def _configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="update|build|merge")
    update = actions.add_parser("update", help="add newer rows and rules to your own copy")
    update.add_argument(
        "--from",
        dest="source",
        metavar="URL_OR_PATH",
        help="a published catalog (default: the setting catalog_url, or else measure pip's index)",
    )
    update.add_argument(
        "--platform",
        action="append",
        type=command.platform_option,
        help="what to measure for (default: this machine's)",
    )
    build = actions.add_parser("build", help="measure builds; run it again to resume or update")
    build.add_argument(
        "packages",
        nargs="*",
        metavar="REQUIREMENT",
        help="like torch or 'torch>=2' (default: all of a folder, or a channel's CUDA builds)",
    )
    source = build.add_mutually_exclusive_group()
    source.add_argument("--index-url", help="the index to read (default: pip's)")
    source.add_argument("--channel", help="a conda channel to read: a name, a URL or a folder")
    source.add_argument("--folder", help="a folder of wheels and conda packages to read")
    build.add_argument(
        "--platform", action="append", type=command.platform_option, help="default: all of them"
    )
    build.add_argument(
        "--core",
        action="append",
        metavar="PATTERN",
        help="a core library, like 'libfoo*.so'; packages that have one named are filtered",
    )
    merge = actions.add_parser("merge", help="join catalogs")
    merge.add_argument("parts", nargs="+", metavar="FILE")
    for action in (build, merge):
        action.add_argument(
            "-o",
            "--output",
            required=True,
            help="the catalog to write or add to: a file, or a folder if it ends in a slash",
        )


def _run(args: argparse.Namespace) -> int:
    if args.action == "update":
        return _update(args)
    # `Document` refuses an existing file that is not a catalog, so none is overwritten.
    document = Document(args.output)
    if args.action == "build":
        return _build(args, document)
    for part in args.parts:
        document.merge(part)
    document.save()
    return command.FINE


def _build(args: argparse.Namespace, document: Document) -> int:
    options = IndexOptions.configured()
    if args.index_url:
        options = options.for_index(args.index_url)
    index = Index(options)
    context = command.context_of(args, index)
    groups: Iterable[list[Artifact]]
    if args.channel and not args.packages:
        artifacts = _all_cuda_builds(args, document, context)
        groups = worth_reading(artifacts, document)
    else:
        artifacts = _wanted_builds(args, index)
        groups = twins(artifacts)
    if not artifacts:
        raise InputError("there is no such build to measure; check the names and the source")

    core_changed = bool(args.core) and _set_core(document, args.core, artifacts)
    index_url = redact(args.index_url) if is_url(args.index_url or "") else ""
    added, failed = Builder(document, context, index_url, rescan=core_changed).add_all(groups)
    document.save()

    context.say(f"{args.output} has {document.build_count} builds, {added} of them new")
    if args.packages or args.folder:
        rules = Rules([*context.rules, *document.rules()])
        for ecosystem, name in sorted({(build.ecosystem, build.name) for build in artifacts}):
            if not rules.covering(ecosystem, name):
                context.say(
                    f"note: {name} has no rule, so it is checked but not filtered; see --core"
                )
    return command.FAILED if failed else command.FINE


def _all_cuda_builds(
    args: argparse.Namespace, document: Document, context: Context
) -> list[Artifact]:
    if args.core:
        raise InputError("--core makes one rule; name the packages that it is for")
    rules = Rules([*context.rules, *document.rules()])
    builds = channel_builds(args.channel, args.platform or command.PLATFORMS, rules)
    known = {build.sha256 for build in document.builds()}
    sizes = [build.size or 0 for build in builds if build.sha256 not in known]
    context.say(
        f"{len(sizes):,} builds have no row: at most {sum(sizes) / 1e6:,.0f} MB to download"
    )
    return builds


def _set_core(document: Document, core: list[str], artifacts: list[Artifact]) -> bool:
    """Write one rule for all the packages, and tell whether its core libraries changed."""
    project = min(artifact.name for artifact in artifacts)
    rule = document.rule(project)
    changed = rule.get("core") != core
    rule |= {"core": core, "majority": True, "probe": True, "foundation": True}
    for ecosystem in (PYPI, CONDA):
        names = {artifact.name for artifact in artifacts if artifact.ecosystem == ecosystem}
        if names:
            rule[ecosystem] = sorted(names.union(rule.get(ecosystem, ())))
    document.set_rule(project, rule)
    return changed


def _wanted_builds(args: argparse.Namespace, index: Index) -> list[Artifact]:
    try:
        requirements = [Requirement(text) for text in args.packages]
    except InvalidRequirement as error:
        raise InputError(f"not a requirement: {str(error).splitlines()[0]}") from None
    platforms = [*(args.platform or command.PLATFORMS), ANY_PLATFORM]
    takes_any_platform = args.folder and not args.platform

    names = [asked.name for asked in requirements]
    if args.folder:
        if not os.path.isdir(args.folder):
            raise InputError(f"{args.folder} is not a folder; check the path")
        offered = folder_packages(args.folder)
    elif not names:
        raise InputError("name the packages to measure, like: torch nvidia-cudnn-cu12")
    elif args.channel:
        from gpu_arch.net.channel import channel_packages

        packages = channel_packages(args.channel, names, platforms)
        offered = [package for package in packages if not package.says_cpu]
    else:
        offered = [wheel for name in names for wheel in index.wheels(name)]

    wanted = []
    for artifact in offered:
        if artifact.platform not in platforms and not takes_any_platform:
            continue
        own = [asked for asked in requirements if normalize(asked.name) == normalize(artifact.name)]
        if not requirements or any(allows(asked, artifact.version) for asked in own):
            wanted.append(artifact)
    return wanted


def _update(args: argparse.Namespace) -> int:
    index = Index(IndexOptions.configured())
    context = command.context_of(args, index)
    # An empty --from is most likely an unset variable, and no request to download gigabytes.
    if args.source is not None and not args.source.strip():
        raise InputError("--from is empty; give the URL or path of a catalog")
    source = args.source or context.settings.catalog_url
    if source and args.platform:
        raise InputError("--platform is for measuring; leave it out with --from or catalog_url")

    if source:
        _take_published(source, index, context)
        status = command.FINE
    else:
        status = _measure_newer(args.platform or [this_platform()], index, context)
    context.say(f"you now have the {describe_age(Catalog(context.settings.catalogs, context.say))}")
    return status


def _take_published(source: str, index: Index, context: Context) -> None:
    try:
        published = _read_published(source, index, context)
    except DeadlineError as error:
        raise InputError(
            f"nothing was updated: {error}; try again later, or raise GPU_ARCH_PROBE_TIMEOUT"
        ) from None
    except InputError as error:
        raise InputError(f"nothing was updated: {error}") from None
    # A date in the future would outrank every later update and release.
    tomorrow = datetime.date.today() + datetime.timedelta(days=1)  # for other time zones
    if published.date > tomorrow.isoformat():
        raise InputError(
            f"nothing was updated: its date, {published.date}, is in the future; "
            "correct it, or this machine's clock"
        )

    copy = UserCopy()
    if published.date and published.date < copy.document.date:
        context.say(f"note: it is of {published.date}, so only what yours lacks is taken")
    copy.take(published)
    copy.document.save()

    for rule, unknown in copy.document.weakened_rules():
        context.say(
            f"warning: the new rule for {rule.name} will not filter, since this release does not "
            f"know its {', '.join(unknown)}; upgrade gpu-arch"
        )
    context.say(
        f"what the shipped catalog lacks is in {copy.document.path} "
        f"(builds: {copy.document.build_count:,}, rules: {len(copy.document.rules())})"
    )


def _read_published(source: str, index: Index, context: Context) -> Document:
    """Fetch a catalog, and parse every rule and row before anything is written."""
    if not is_url(source):
        path = local_path(source)
        if not os.path.exists(path):
            raise InputError(f"{redact(source)} does not exist; check the path")
        return Document.read(path)
    deadline = Deadline(_PROBE_TIMEOUTS * context.settings.probe_timeout)
    opener = LimitedOpener(index.opener, deadline)
    with (
        context.activity("fetching the catalog") as progress,
        downloaded(source, opener, progress=progress, max_size=MAX_TEXT) as file,
    ):
        try:
            return Document.read(file.path)
        except InputError as error:
            raise InputError(str(error).replace(file.path, redact(source))) from None


def _measure_newer(platforms: list[str], index: Index, context: Context) -> int:
    document = UserCopy().document
    context.say("looking on your index for releases that are newer than the catalog ...")
    groups = newer_wheels(index, platforms, context)
    if groups:
        megabytes = sum(group[0].size or 0 for group in groups) / 1e6
        unsized = sum(group[0].size is None for group in groups)
        more = f", and {unsized} of a size that the index does not give" if unsized else ""
        context.say(
            f"wheels to measure: {len(groups)}, with {megabytes:,.0f} MB to download{more}. "
            "You can stop at any time; the same command goes on from there."
        )
    else:
        context.say("there are none")

    tally = Builder(document, context).add_all(groups, total=len(groups))
    if tally.failed:
        return command.FAILED
    document.set_field(INDEX_DATE, datetime.date.today().isoformat())
    document.save()
    return command.FINE


COMMAND = command.Command("update the catalog, or measure builds into one", _configure, _run)
