"""Runs `gpu-arch patch`, which constrains published builds to the GPUs that they run on."""

from __future__ import annotations

import argparse
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from conda_gpu_arch.feedstock import formats, subject
from conda_gpu_arch.feedstock.formats import Patch
from conda_gpu_arch.feedstock.repodata import Channel, ChannelRecord, Json, table_of
from conda_gpu_arch.feedstock.spec import WITHOUT_JETSON, Claim, Coverage, spec_for
from gpu_arch.base.locations import redact
from gpu_arch.base.names import CONDA, required_name
from gpu_arch.cli import command, output
from gpu_arch.context import Context
from gpu_arch.errors import GpuArchError, InputError
from gpu_arch.evidence import Contents, contents_of_scan
from gpu_arch.evidence.ladder import measured_contents_of
from gpu_arch.evidence.reading import scan_whole
from gpu_arch.judge.conda.records import ARCH_FLOOR
from gpu_arch.judge.filter import BuildFilter
from gpu_arch.model import Capability, Gpu, Machine, Outcome
from gpu_arch.model.architectures import is_jetson
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.packages.platforms import ANY_PLATFORM, subdir_of
from gpu_arch.projects.fix.saved import save_text
from gpu_arch.report.words import some_of

_INDEX, _FORGE = "conda-index", "conda-forge"
# IBM's POWER machines had GPUs too, and conda-forge still has their builds.
_PLATFORMS = (*command.PLATFORMS, "linux_ppc64le", ANY_PLATFORM)


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "packages",
        nargs="*",
        type=_parse_package,
        metavar="PACKAGE",
        help="like libcudnn or 'libcudnn>=9.11' (default: all in a local channel, otherwise "
        "those that the catalog has a rule for)",
    )
    parser.add_argument("--channel", help="a folder, a URL or a name (default: only the catalog)")
    parser.add_argument(
        "--format",
        choices=(_INDEX, _FORGE),
        help=f"default: {_INDEX} with --channel, and {_FORGE} without",
    )
    parser.add_argument(
        "-o",
        "--output",
        help=f"for {_INDEX}, a folder (the channel itself, say) or a .tar.bz2; "
        f"for {_FORGE}, a file to add to (default: standard output)",
    )
    parser.add_argument(
        "--scan", action="store_true", help="download remote builds that the catalog lacks"
    )
    parser.add_argument(
        "--platform", action="append", type=command.platform_option, help="default: all of them"
    )
    subject.add_core_option(parser)
    command.add_offline_option(parser)
    command.add_json_option(parser)


def _parse_package(text: str) -> CondaSpec:
    not_a_package = InputError(
        f"{redact(text)!r} is not a package; write it like 'libcudnn>=9.11', "
        "and give a channel with --channel"
    )
    try:
        spec = CondaSpec.parse(text)
    except InputError:
        raise not_a_package from None
    if spec.channel or subject.is_location(text):
        raise not_a_package
    # On this command line `libcudnn 9.11` means the whole series, as `libcudnn=9.11` does.
    if spec.versions and spec.versions == spec.plain_version and not spec.build:
        spec = replace(spec, versions=f"={spec.versions}")
    return spec


def _run(args: argparse.Namespace) -> int:
    for_index = (args.format or (_INDEX if args.channel else _FORGE)) == _INDEX
    _check_options(args, for_index)
    index = command.index_of(args) if args.channel else None
    context = command.context_of(args, index)
    channel = Channel(args.channel, index.opener if index else None) if args.channel else None
    existing: dict[str, Json] = {}
    records = [] if channel else list(_from_catalog(args, context))
    for subdir in dict.fromkeys(map(subdir_of, args.platform or _PLATFORMS)):
        if channel and (found := _from_channel(args, channel, context, subdir, for_index)):
            records += found[0]
            existing[subdir] = found[1]
    if channel and not existing:
        raise InputError(
            f"{redact(args.channel)} has no packages for these platforms; "
            "a channel is the folder above linux-64 and noarch"
        )
    local = bool(channel and not channel.remote)
    patcher = _Patcher(context, args.core, scan=local or args.scan)
    patches = patcher.patches(_choose(records, args, context, everything=local))

    text = ""
    if for_index:
        subdirs = {}
        for subdir, instructions in existing.items():
            new = [patch for patch in patches if patch.record.subdir == subdir]
            if instructions or new:
                listed = [record for record in records if record.subdir == subdir]
                subdirs[subdir] = formats.index_instructions(instructions, new, listed)
        formats.save_instructions(args.output, subdirs)
    else:
        text = formats.forge_yaml(patches, args.output)
        if args.output and patches:
            save_text(args.output, text)
    if args.json:
        rows = [
            {"subdir": one.record.subdir, "file": one.record.artifact.filename, "spec": one.spec}
            for one in patches
        ]
        output.print_json(patches=rows)
    elif not args.output:
        print(text, end="")
    _summarise(context, patches, patcher)
    return command.FAILED if patcher.failed else command.FINE


def _check_options(args: argparse.Namespace, for_index: bool) -> None:
    if not args.channel and for_index:
        raise InputError(
            "conda-index's patches replace a record's constraints, which only the channel knows; "
            f"give --channel, or --format {_FORGE}"
        )
    if not args.channel and (args.core or args.scan):
        raise InputError("--core and --scan need the packages themselves; give --channel")
    if for_index and not args.output:
        raise InputError("say where the patches go with -o: the channel's folder, or a .tar.bz2")
    if for_index and args.output.endswith((".conda", ".json", ".yaml", ".yml")):
        raise InputError(
            f"-o: {_INDEX}'s patches go into a folder or a .tar.bz2; name one of those"
        )


def _from_catalog(args: argparse.Namespace, context: Context) -> Iterator[ChannelRecord]:
    names = context.rules.covered_names(CONDA) | {spec.name for spec in args.packages}
    builds = context.catalog.builds(CONDA, *sorted(names))
    # A patch names a file and not its hash, so the later catalog wins if two have that name.
    files = {}
    for build in builds:
        for artifact in build.artifacts():
            files[artifact.platform, artifact.filename] = artifact
    for artifact in files.values():
        if not args.platform or artifact.platform in args.platform:
            yield ChannelRecord(subdir_of(artifact.platform), artifact)


def _from_channel(
    args: argparse.Namespace, channel: Channel, context: Context, subdir: str, for_index: bool
) -> tuple[list[ChannelRecord], Json] | None:
    """Return a subdir's records, and its earlier patches: the output's, or else the channel's."""
    repodata = channel.repodata(subdir)
    unlisted = channel.unlisted(subdir, repodata or {})
    if repodata is None and not unlisted:
        return None
    repodata = repodata or {}
    for artifact in unlisted:
        if not args.packages or any(spec.name == artifact.name for spec in args.packages):
            whole = scan_whole(artifact, context)
            repodata.setdefault(table_of(artifact.filename), {})[artifact.filename] = {
                "sha256": whole.sha256,
                "depends": list(whole.scan.package.requires),
                "constrains": list(whole.scan.package.constrains),
            }
    saved = formats.saved_instructions(args.output, subdir) if for_index else {}
    instructions = saved or channel.instructions(subdir)
    return list(channel.records(subdir, repodata, instructions)), instructions


def _choose(
    records: Sequence[ChannelRecord], args: argparse.Namespace, context: Context, everything: bool
) -> list[ChannelRecord]:
    if not args.packages:
        covered = context.rules.covered_names(CONDA)
        return [record for record in records if everything or record.artifact.name in covered]
    chosen: dict[ChannelRecord, None] = {}
    for spec in args.packages:
        matching = []
        for record in records:
            artifact = record.artifact
            if artifact.name == spec.name and spec.matches(artifact.version, artifact.build):
                matching.append(record)
        if not matching:
            asked = f"{spec.name} {spec.versions} {spec.build}".strip()
            source, hint = ("channel", "") if args.channel else ("catalog", ", or give --channel")
            raise InputError(f"the {source} has no build of {asked}; check the name{hint}")
        chosen.update(dict.fromkeys(matching))
    return list(chosen)


class _Patcher:
    """Makes patches. Each needs a measurement of the very file, and bars only GPUs that fail."""

    def __init__(self, context: Context, core: Sequence[str], scan: bool) -> None:
        self._context, self._core, self._scan = context, core, scan
        self._coverage_of = functools.cache(Coverage)
        self._filters: dict[Capability, BuildFilter] = {}
        #: The builds with kernels, by subdir and name.
        self._measured: dict[tuple[str, str], dict[ChannelRecord, Contents]] = defaultdict(dict)
        self._with_cpu_build: set[tuple[str, str]] = set()
        self._core_matched = False
        self.unmeasured = self.failed = 0
        #: The builds that stay installable on a GPU where they fail, for want of a core library.
        self.spared: set[str] = set()

    def patches(self, records: Sequence[ChannelRecord]) -> list[Patch]:
        if self._core and not self._scan:
            raise InputError("--core needs the packages themselves; add --scan")
        for record in sorted(records, key=lambda one: (one.subdir, one.artifact.filename)):
            if record.artifact.says_cpu:
                self._with_cpu_build.add((record.subdir, record.artifact.name))
            try:
                contents = self._contents(record.artifact)
                if contents and contents.kernels.groups and not contents.may_be_supplement:
                    self._measured[record.subdir, record.artifact.name][record] = contents
            except GpuArchError as error:
                self.failed += 1
                self._context.say(f"error: {record.artifact.filename} was left out: {error}")
        if self._core and not self._core_matched:
            raise InputError("--core matches no library with CUDA code; check the pattern")
        found = []
        for builds in self._measured.values():
            for record, contents in builds.items():
                if spec := self._spec(record, contents):
                    found.append(Patch(record, spec))
        return found

    def _spec(self, record: ChannelRecord, contents: Contents) -> str | None:
        artifact, kernels = record.artifact, contents.kernels
        coverage = self._coverage_of(kernels)
        # A constraint on the metapackage binds nobody who has not installed it.
        binding = (spec for spec in record.constrains if required_name(spec) != ARCH_FLOOR)
        claim = Claim([*artifact.requires, *binding])
        doubtful = list(filter(claim.accepts, coverage.with_outcome(Outcome.DOUBTFUL)))
        if artifact.platform in WITHOUT_JETSON:
            doubtful = [gpu for gpu in doubtful if not is_jetson(gpu)]
        if doubtful:
            hint = "" if kernels.core else "; --core would settle it"
            self._context.say(
                f"warning: {artifact} is doubtful on {coverage.describe(doubtful)}, "
                f"and stays installable there{hint}"
            )
        barred = set()
        for gpu, verdict in coverage.verdicts.items():
            if contents.bundled and not verdict.fails:
                # The plugin also sets a build aside for another project's library inside it.
                verdict = contents.verdict_of_code(Machine((Gpu(gpu),)))
            if verdict.fails and self._may_bar(record, gpu):
                barred.add(gpu)
            elif verdict.fails and gpu in coverage.gpus and claim.accepts(gpu):
                self.spared.add(artifact.name)
        if not any(map(claim.accepts, barred.intersection(coverage.gpus))):
            return None
        return spec_for({gpu: gpu not in barred for gpu in coverage.verdicts})

    def _may_bar(self, record: ChannelRecord, gpu: Capability) -> bool:
        """Tell whether the plugin would refuse a failing build, or take another in its place."""
        name, machine = record.artifact.name, Machine((Gpu(gpu),))
        rule = self._context.rules.covering(CONDA, name)
        if rule.foundation if rule else self._core:
            return True  # `--core` says which libraries decide, as a rule does
        if gpu not in self._filters:
            self._filters[gpu] = BuildFilter(self._context.for_machine(machine))
        if self._filters[gpu].may_set_aside(CONDA, name):
            return True
        if (record.subdir, name) in self._with_cpu_build:
            return True
        others = self._measured[record.subdir, name].values()
        return any(other.verdict(machine).works for other in others)

    def _contents(self, artifact: Artifact) -> Contents | None:
        if not self._core and (listed := measured_contents_of(artifact, self._context)):
            return listed
        if not self._scan:
            self.unmeasured += not artifact.says_cpu
            return None
        whole = scan_whole(artifact, self._context)
        if artifact.sha256 not in (None, whole.sha256):
            raise InputError("it is not the file that the repodata lists; index the channel again")
        core = self._core if whole.scan.core_libraries(self._core) else ()
        self._core_matched |= bool(core)
        return contents_of_scan(whole.scan, self._context.rules, core)


def _summarise(context: Context, patches: Sequence[Patch], patcher: _Patcher) -> None:
    files = defaultdict(list)
    for patch in patches:
        files[patch.spec].append(f"{patch.record.subdir}/{patch.record.artifact.filename}")
    for spec, names in files.items():
        context.say("\n".join([f"adding `{spec}` to", *names]))
    if patcher.spared:
        context.say(
            f"warning: {some_of(sorted(patcher.spared))} may be of use without CUDA, and so can "
            "still be installed on GPUs that no build serves; to bar those, name the CUDA "
            "libraries with --core"
        )
    elif not patches:
        context.say("no build needs a new patch")
    if in_v3 := sum(patch.record.is_v3 for patch in patches):
        context.say(
            f"warning: builds with v3 records, which conda-index 0.13 does not patch: {in_v3}; "
            "see that your indexer does"
        )
    if patcher.unmeasured:
        context.say(
            f"warning: builds that are not measured, and so not patched: {patcher.unmeasured}; "
            "--scan downloads them"
        )


COMMAND = command.Command("write repodata patches for published builds", _configure, _run)
