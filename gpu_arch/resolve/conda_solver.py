"""Solves conda specs with py-rattler, as a conda, mamba or pixi without our plugin would.

No spec can leave out one build of a release. So the channels' records are read first, and the
solver is handed those that it may take.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import rattler
from rattler.exceptions import InvalidVersionError, SolverError

from gpu_arch.base.locations import redact
from gpu_arch.context import Context
from gpu_arch.errors import FetchError, GpuArchError, InputError
from gpu_arch.judge.conda.records import ARCH, Record, from_rattler
from gpu_arch.model.architectures import NEWEST_TOOLKIT
from gpu_arch.net.channel import cause_of, run_rattler
from gpu_arch.net.conda_settings import CondaSettings
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.packages.platforms import subdir_of, this_platform
from gpu_arch.resolve.conda_request import CONDA_FORGE, CondaRequest

#: rattler fetches for itself and shows no progress, so its whole wait gets one bound.
_MAX_SECONDS = 180
_PRIORITIES = {
    "strict": rattler.ChannelPriority.Strict,
    "disabled": rattler.ChannelPriority.Disabled,
    "false": rattler.ChannelPriority.Disabled,
}
#: What is assumed of a machine of another platform than this one. These are pixi's defaults.
_SYSTEMS = {
    "linux": {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"},
    "osx": {"__unix": "0", "__osx": "13.0"},
    "win": {"__win": "10.0"},
}
#: From py-rattler 0.30 on, a build string has a class of its own.
build_string: Any = getattr(rattler, "BuildString", str)

#: A channel's records, by their package's name.
ChannelListing = Mapping[str, list[rattler.RepoDataRecord]]


class NoSolutionError(GpuArchError):
    """Says that the specs cannot be met."""


class ChannelSolver:
    """Solves the requests of one command, and reads each channel once."""

    #: Whether its solutions are whole, and so are what an installer would take.
    reads_channels = True

    def __init__(self, context: Context) -> None:
        self._context = context
        self._listings: dict[tuple[object, ...], list[ChannelListing]] = {}
        self._records: dict[str, Record] = {}
        self._solutions = cache(self._solve_without)
        self._unread: dict[tuple[str, ...], FetchError] = {}

    @cached_property
    def condarc(self) -> CondaSettings:
        return CondaSettings()

    @property
    def driver(self) -> str:
        """Return the driver's CUDA version. An unknown driver is taken to be new enough."""
        return str(self._context.machine.driver or NEWEST_TOOLKIT)

    def offered(self, request: CondaRequest, name: str) -> list[Record]:
        """Return the builds of a package that the request may lead to."""
        records: list[Record] = []
        for listing in self._listings_for(request):
            records += map(self._record_of, listing.get(name, ()))
        return records

    def solve(self, request: CondaRequest, without: Collection[Record] = ()) -> list[Record]:
        """Solve a request. Raises NoSolutionError, or FetchError if a channel cannot be read."""
        return self._solutions(request, frozenset(without))

    def _solve_without(self, request: CondaRequest, without: Collection[Record]) -> list[Record]:
        barred = defaultdict(set)
        for record in without:
            barred[record.name].add(record.url)
        for spec in request.specs:
            if spec.channel:
                barred[spec.name] |= self._from_other_channels(request, spec)
        sources = [_Source(listing, barred) for listing in self._listings_for(request)]

        virtual = self._virtual_packages(request)
        try:
            return self._solve(request, sources, virtual)
        except NoSolutionError as error:
            if ARCH not in str(error.__cause__) or not self._context.machine.gpus:
                raise
        # Few installers have this virtual package, but a package that needs it is for those.
        lowest = self._context.machine.distinct[0].capability
        return self._solve(request, sources, virtual | {ARCH: (str(lowest), "0")})

    def _solve(
        self, request: CondaRequest, sources: list[_Source], virtual: dict[str, tuple[str, str]]
    ) -> list[Record]:
        environment = request.environment
        priority = environment.channel_priority or self.condarc.channel_priority
        try:
            virtual_packages = [_virtual_package(name, *fields) for name, fields in virtual.items()]
        except InvalidVersionError:
            raise InputError(
                "a system requirement is no version; write it like cuda = '12'"
            ) from None
        # pixi, whose files state a CUDA or none, does not read conda's pins.
        pins = self.condarc.pins if self.reads_channels and environment.cuda is None else ()
        solve = rattler.solve(
            sources,
            _match_specs(self._specs_to_solve(request)),
            platforms=_subdirs(request),
            virtual_packages=virtual_packages,
            constraints=_match_specs([*environment.constraints, *map(CondaSpec.parse, pins)]),
            channel_priority=_PRIORITIES.get(priority, rattler.ChannelPriority.Flexible),
        )
        try:
            return list(map(self._record_of, run_rattler(solve, seconds=None)))
        except SolverError as error:
            raise NoSolutionError(_first_reason(str(error))) from error

    def _record_of(self, native: rattler.RepoDataRecord) -> Record:
        """Return the same object for the same file, so that sets of them can be compared."""
        if native.url not in self._records:
            self._records[native.url] = from_rattler(native)
        return self._records[native.url]

    def _specs_to_solve(self, request: CondaRequest) -> Sequence[CondaSpec]:
        return request.specs

    def _virtual_packages(self, request: CondaRequest) -> dict[str, tuple[str, str]]:
        """Return the version and build string of each virtual package, by its name."""
        environment = request.environment
        found = {}
        for name, version in _SYSTEMS.get(request.platform.partition("_")[0], {}).items():
            found[name] = version, "0"
        if request.platform == this_platform():
            found |= self._detected
        if environment.glibc and "__glibc" in found:
            found["__glibc"] = environment.glibc, "0"
        cuda = self.driver if environment.cuda is None else environment.cuda
        if cuda:
            found["__cuda"] = cuda, "0"
        return found

    @cached_property
    def _detected(self) -> dict[str, tuple[str, str]]:
        # An override keeps rattler from loading the driver, which has been asked already.
        overrides = rattler.VirtualPackageOverrides.from_env()
        overrides.cuda = rattler.Override.string("")
        found = {}
        for package in rattler.VirtualPackage.detect(overrides):
            generic = package.into_generic()
            if not generic.name.normalized.startswith("__cuda"):
                found[generic.name.normalized] = str(generic.version), str(generic.build_string)
        return found

    def _from_other_channels(self, request: CondaRequest, spec: CondaSpec) -> set[str]:
        """List the files that `channel::name` bars. rattler would use another address for it."""
        alone = self._read([spec.channel], request, [spec.name], recursive=False)
        wanted = {record.url for listing in alone for record in listing.get(spec.name, ())}
        urls = {record.url for record in self.offered(request, spec.name)}
        return urls - wanted

    def _listings_for(self, request: CondaRequest) -> list[ChannelListing]:
        environment = request.environment
        configured = self.condarc.channels if environment.adds_configured_channels else ()
        channels = [*environment.channels, *configured] or [CONDA_FORGE]
        channels += [spec.channel for spec in request.specs if spec.channel]
        channels = list(dict.fromkeys(channels))
        key = (*channels, request.platform, request.names)
        if key not in self._listings:
            self._listings[key] = self._read(channels, request, sorted(request.names), True)
        return self._listings[key]

    def _read(
        self, channels: Sequence[str], request: CondaRequest, names: list[str], recursive: bool
    ) -> list[ChannelListing]:
        """Read each channel's records, in the order of the channels."""
        if tuple(channels) in self._unread:
            raise self._unread[tuple(channels)]
        addresses = [url for channel in channels for url in self.condarc.addresses_of(channel)]
        shown = " or ".join(map(redact, channels))
        try:
            query = self._gateway.query(addresses, _subdirs(request), names, recursive)
            with self._context.activity("reading conda's channels"):
                by_subdir = run_rattler(query, _MAX_SECONDS)
        except Exception as error:  # rattler's errors have no base class of their own
            unread = FetchError(f"cannot read the channel {shown}: {cause_of(error)}")
            self._unread[tuple(channels)] = unread
            raise unread from None

        listings: dict[object, dict[str, list[rattler.RepoDataRecord]]] = {}
        for records in filter(None, by_subdir):
            listing = listings.setdefault(records[0].channel, defaultdict(list))
            for record in records:
                listing[record.name.normalized].append(record)
        return list(listings.values())

    @cached_property
    def _gateway(self) -> rattler.Gateway:
        root = self._context.settings.cache
        folder: Any = os.path.join(root, "repodata") if root else None
        return rattler.Gateway(folder, client=self.condarc.client())


class _Source:
    """Gives rattler a channel without some of its files, as a `RepoDataSource`."""

    def __init__(self, listing: ChannelListing, barred: Mapping[str, Collection[str]]) -> None:
        self._listing = listing
        self._barred = barred

    async def fetch_package_records(
        self, platform: object, name: rattler.PackageName
    ) -> list[rattler.RepoDataRecord]:
        subdir = str(platform)
        barred = self._barred.get(name.normalized, ())
        records = []
        for record in self._listing.get(name.normalized, ()):
            if record.subdir == subdir and not (barred and record.url in barred):
                records.append(record)
        return records

    def package_names(self, platform: object) -> list[str]:
        return list(self._listing)


def _virtual_package(name: str, version: str, build: str) -> rattler.GenericVirtualPackage:
    fields = rattler.PackageName(name), rattler.Version(version), build_string(build)
    return rattler.GenericVirtualPackage(*fields)


def _subdirs(request: CondaRequest) -> list[Any]:
    return [subdir_of(request.platform), "noarch"]


def _match_specs(specs: Iterable[CondaSpec]) -> list[rattler.MatchSpec]:
    return [rattler.MatchSpec(str(replace(spec, channel=""))) for spec in specs]


def _first_reason(report: str) -> str:
    """Shorten the solver's report, which may run to pages and quote a channel's password."""
    branch = []
    depth = -1
    for line in report.removeprefix("Cannot solve the request because of: ").splitlines():
        text = line.lstrip(" ├└│─")
        if "://" in line or line.startswith("The following packages"):
            continue
        if len(line) - len(text) <= depth:
            break
        depth = len(line) - len(text)
        branch.append(text.rstrip(".: ").removesuffix(" because there are no viable options"))
    ends = dict.fromkeys([*branch[:1], *branch[-1:]])
    return "; ".join(ends)[:300] or "the specs conflict"
