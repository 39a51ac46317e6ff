"""`gpu-arch catalog build` and `merge`. `update` has its own module."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable

from packaging.requirements import InvalidRequirement, Requirement

from gpu_arch.base.locations import is_url, redact
from gpu_arch.base.names import CONDA, PYPI, normalize
from gpu_arch.catalog.document import Document
from gpu_arch.catalog.rules import Rules
from gpu_arch.cli import catalog_update, command
from gpu_arch.context import Context
from gpu_arch.errors import InputError
from gpu_arch.evidence.builder import Builder, folder_packages, twins
from gpu_arch.evidence.unmeasured import channel_builds, worth_reading
from gpu_arch.net.index import Index, IndexOptions
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import version_of
from gpu_arch.packages.platforms import ANY_PLATFORM


def _configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="update|build|merge")
    update = actions.add_parser("update", help="add newer rows and rules to your own copy")
    catalog_update.configure(update)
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
        return catalog_update.run(args)
    # This refuses an output that is there already and is no catalog.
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
        _note_missing_rules(artifacts, document, context)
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
    """Write one rule for all the packages. True if its core libraries were others before."""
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


def _note_missing_rules(artifacts: list[Artifact], document: Document, context: Context) -> None:
    rules = Rules([*context.rules, *document.rules()])
    for ecosystem, name in sorted({(artifact.ecosystem, artifact.name) for artifact in artifacts}):
        if not rules.covering(ecosystem, name):
            context.say(f"note: {name} has no rule, so it is checked but not filtered; see --core")


def _wanted_builds(args: argparse.Namespace, index: Index) -> list[Artifact]:
    try:
        requirements = [Requirement(text) for text in args.packages]
    except InvalidRequirement as error:
        raise InputError(f"not a requirement: {str(error).splitlines()[0]}") from None
    platforms = [*(args.platform or command.PLATFORMS), ANY_PLATFORM]
    takes_any_platform = args.folder and not args.platform

    wanted = []
    for artifact in _offered(args, index, [asked.name for asked in requirements], platforms):
        if artifact.platform not in platforms and not takes_any_platform:
            continue
        if not requirements or any(_meets(artifact, asked) for asked in requirements):
            wanted.append(artifact)
    return wanted


def _offered(
    args: argparse.Namespace, index: Index, names: list[str], platforms: list[str]
) -> list[Artifact]:
    if args.folder:
        if not os.path.isdir(args.folder):
            raise InputError(f"{args.folder} is not a folder; check the path")
        return folder_packages(args.folder)
    if not names:
        raise InputError("name the packages to measure, like: torch nvidia-cudnn-cu12")
    if args.channel:
        from gpu_arch.net.channel import channel_packages

        packages = channel_packages(args.channel, names, platforms)
        return [package for package in packages if not package.says_cpu]
    return [wheel for name in names for wheel in index.wheels(name)]


def _meets(artifact: Artifact, requirement: Requirement) -> bool:
    if normalize(requirement.name) != normalize(artifact.name):
        return False
    return requirement.specifier.contains(version_of(artifact.version), prereleases=True)


COMMAND = command.Command("update the catalog, or measure builds into one", _configure, _run)
