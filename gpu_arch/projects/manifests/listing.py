"""Describes what a requirements, project or lock file asks for, whatever its format.

Each format's reader fills in a `Listing`, with one entry for each package that applies to the
target interpreter. `check`, `suggest` and `fix` work from the listing, not from the file.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from functools import cached_property, lru_cache

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpu_arch.base.locations import url_filename
from gpu_arch.base.names import normalize, required_name
from gpu_arch.net.index import IndexOptions
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.packages.interpreter import Interpreter
from gpu_arch.packages.platforms import ANY_PLATFORM
from gpu_arch.projects.manifests import known_keys
from gpu_arch.projects.manifests.secrets import shown
from gpu_arch.projects.manifests.values import Table

#: packaging raises these besides its own errors, on deep nesting and on odd markers.
UNREADABLE = (ValueError, LookupError, RecursionError, SyntaxError, AssertionError, TypeError)
FROM_SOURCE = "it is built from source, so its kernels depend on the build"
_PYTHONS = [(3, minor) for minor in range(6, 20)]
_MAX_SHOWN = 200
_EXACT_PYTHON = re.compile(r"==\s*(\d+\.\d+)(?:\.\d+)?(?![.\d])")


@dataclass(frozen=True)
class Wanted:
    """A requirement to look up. As in uv, the first index that has the package is used."""

    requirement: Requirement
    indexes: tuple[IndexOptions, ...] = ()
    hashes: frozenset[str] = frozenset()
    #: Poetry's `a || b` allows several ranges. `requirement` has the highest, which an installer
    #: tries first. These are the others, from high to low.
    lower_ranges: tuple[SpecifierSet, ...] = ()

    @cached_property
    def name(self) -> str:
        return normalize(self.requirement.name)


@dataclass(frozen=True)
class Located:
    """A wheel, by path or URL."""

    location: str


@dataclass(frozen=True)
class Locked:
    """The files of one release."""

    files: tuple[Artifact, ...]


@dataclass(frozen=True)
class Unjudged:
    """An entry that gets no verdict: it is malformed (`is_mistake`), or has no file to read."""

    reason: str
    is_mistake: bool = False


What = Wanted | Located | Locked | CondaSpec | Unjudged
UNREADABLE_MARKER = Unjudged("its marker cannot be read", is_mistake=True)


@dataclass(frozen=True)
class ListingEntry:
    """One package of a file. `origin` is where it is written; `group` is its extra or group."""

    origin: str
    asked: str
    name: str
    what: What
    group: str = ""


@dataclass(frozen=True)
class ScopedRule:
    """uv's changes to the dependencies of one package. An empty `version` means any."""

    package: str
    version: str
    overrides: tuple[Requirement, ...] = ()
    excluded: frozenset[str] = frozenset()


@dataclass(frozen=True)
class CondaEnvironment:
    """The settings of one solve. A pixi workspace has several; any other file has one."""

    #: The groups whose specs are solved together. A new pin goes into the last group.
    groups: tuple[str, ...] = ("",)
    #: The file's channels, highest priority first.
    channels: tuple[str, ...] = ()
    #: Whether the channels of `.condarc` follow the file's.
    adds_configured_channels: bool = True
    #: `strict`, `flexible` or `disabled`. Empty leaves it to `.condarc`.
    channel_priority: str = ""
    constraints: tuple[CondaSpec, ...] = ()
    #: The CUDA version that a pixi manifest states, or "" if it states none. None: the machine's.
    cuda: str | None = None
    #: The glibc version that a pixi manifest states. Empty means the machine's.
    glibc: str = ""
    #: Whether the workspace has another environment for GPUs, so that CPU builds are meant here.
    is_for_cpu: bool = False


@dataclass
class Cutoffs:
    """The latest upload times that uv accepts. None means no limit."""

    usual: datetime | None = None
    by_package: dict[str, datetime | None] = field(default_factory=dict)
    #: By the index's address.
    by_index: dict[str, datetime | None] = field(default_factory=dict)

    def of(self, name: str, index_url: str) -> datetime | None:
        if name in self.by_package:
            return self.by_package[name]
        return self.by_index.get(index_url, self.usual)

    def notes_on_advice(self) -> list[str]:
        if not any([self.usual, *self.by_package.values(), *self.by_index.values()]):
            return []
        return [
            "exclude-newer rules out newer releases. It may rule out a build that is advised "
            "without its upload time, as a declared one is."
        ]


@dataclass
class Listing:
    """The packages that are installed together, and the settings that choose their builds."""

    interpreter: Interpreter = field(default_factory=Interpreter)
    options: IndexOptions = field(default_factory=IndexOptions)
    python_is_fixed: bool = False
    #: The extras and dependency groups to read, or None for all.
    groups: frozenset[str] | None = None
    entries: list[ListingEntry] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    overrides: list[Requirement] = field(default_factory=list)
    from_source: set[str] = field(default_factory=set)
    groups_seen: set[str] = field(default_factory=set)
    #: The command that resolves the file without installing. A lock has none.
    dry_run: list[str] = field(default_factory=list)
    #: pip, uv, poetry, pdm, conda, pixi or cog. If it is uv before reading, requirements files
    #: are read with the settings of `uv pip`.
    installer: str = "pip"
    #: Whether every installed package is listed, so that no dependency needs to be followed.
    is_lock: bool = False
    #: The indexes for packages that are not listed, ordered like `Wanted.indexes`.
    indexes: tuple[IndexOptions, ...] = ()
    #: Packages that are never installed, whatever depends on them.
    excluded: set[str] = field(default_factory=set)
    scoped_rules: list[ScopedRule] = field(default_factory=list)
    #: uv's setting of that name, where it applies: `auto`, `cu126` and the like.
    torch_backend: str = ""
    #: uv's setting of that name. Empty stands for `highest`.
    resolution: str = ""
    cutoffs: Cutoffs = field(default_factory=Cutoffs)
    #: conda's channels, from the highest priority down.
    channels: list[str] = field(default_factory=list)
    #: The settings of each conda solve, if the file states more than channels.
    conda_environments: list[CondaEnvironment] = field(default_factory=list)
    #: Sets of groups, of which only one is installed at a time.
    conflicts: list[frozenset[str]] = field(default_factory=list)
    #: The packages that the installer's `add` cannot change, each with the file to edit instead.
    beyond_add: dict[str, str] = field(default_factory=dict)
    #: What the user should know about how the file was read.
    notes: list[str] = field(default_factory=list)

    def pass_over(self, origin: str) -> None:
        """Tell the user that a setting was ignored."""
        note = f"Not taken into account, though it may change what is installed: {shown(origin)}"
        if note not in self.notes:
            self.notes.append(note)

    def report_unknown(self, table: Table, known: frozenset[str]) -> None:
        """Tell the user about each key of a table that is set but not known."""
        for key, value in table.values.items():
            if key not in known and value and value != known_keys.DEFAULTS.get(key):
                self.pass_over(table.origin(key))

    def takes_lowest(self, is_direct: bool) -> bool:
        return self.resolution == "lowest" or (is_direct and self.resolution == "lowest-direct")

    def add(self, origin: str, asked: str, name: str, what: What, group: str = "") -> None:
        self.entries.append(ListingEntry(origin, shown(asked)[:_MAX_SHOWN], name, what, group))

    def add_requirement(
        self,
        origin: str,
        text: str,
        group: str = "",
        indexes: tuple[IndexOptions, ...] = (),
        hashes: frozenset[str] = frozenset(),
    ) -> Requirement | None:
        """Add a PEP 508 requirement if it applies here. Return it if an index must supply it."""
        try:
            requirement = self.parse(text, group)
        except UNREADABLE:
            reason = "it is not a requirement; write it like torch==2.4.1"
            self.add(origin, text, "", Unjudged(reason, is_mistake=True), group)
            return None
        if not requirement:
            return None
        name = normalize(requirement.name)
        if requirement.url:
            self.add(origin, text, name, located(requirement.url), group)
            return None
        if name in self.excluded:
            return None
        self.add(origin, str(requirement), name, Wanted(requirement, indexes, hashes), group)
        return requirement

    def wanted(self, *groups: str) -> list[Wanted]:
        """Return the requirements that are always installed, plus those of some groups."""
        wanted = []
        for entry in self.entries:
            if isinstance(entry.what, Wanted) and entry.group in ("", *groups):
                wanted.append(entry.what)
        return wanted

    def revise_last(self, what: What) -> None:
        """Replace the `what` of the entry that was just added."""
        self.entries[-1] = replace(self.entries[-1], what=what)

    def add_constraint(self, origin: str, text: str, to: list[Requirement]) -> None:
        try:
            requirement = self.parse(text)
        except UNREADABLE:
            mistake = Unjudged("it is not a constraint; write it like torch<2.8", is_mistake=True)
            self.add(origin, text, normalize(required_name(text)), mistake)
            return
        if requirement:
            to.append(requirement)

    def parse(self, text: str, extra: str = "") -> Requirement | None:
        """Parse a requirement and drop its marker; None if that is false. Raises UNREADABLE."""
        requirement = Requirement(text.strip())
        requirement.specifier.contains("1")  # some versions are parsed only when they are used
        marker = requirement.marker
        if marker and not marker.evaluate({**self.interpreter.markers, "extra": extra}):
            return None
        requirement.marker = None
        return requirement

    def holds(self, marker: str, **more: object) -> bool:
        """Evaluate a marker for the target interpreter. Raises UNREADABLE."""
        if not marker:
            return True
        environment = {**self.interpreter.markers, **more}
        return _parse_marker(marker).evaluate(environment)  # type: ignore[arg-type]

    def may_hold(self, marker: str, extra: str = "") -> bool:
        """Evaluate a marker, taking an unreadable one as true so that no package is missed."""
        try:
            return self.holds(marker, extra=extra)
        except UNREADABLE:
            return True

    def reads_group(self, name: str) -> bool:
        self.groups_seen.add(normalize(name))
        return self.groups is None or normalize(name) in self.groups

    def groups_read(self, names: Iterable[str]) -> set[str]:
        return {normalize(name) for name in names if self.reads_group(name)}

    def group_among(self, names: list[str], main: str) -> str | None:
        """Choose the group of a locked package: empty for `main`, None if none is read."""
        chosen = [name for name in names if name == main or self.reads_group(name)]
        if main in chosen:
            return ""
        return normalize(chosen[0]) if chosen else None

    def alternatives(self, group: str, failing: Collection[str]) -> list[str]:
        """Return the groups that can be installed instead of `group`, except `failing` ones.

        A project that offers an extra for each kind of GPU is sound if one of them fits.
        """
        others: set[str] = set()
        for conflict in self.conflicts:
            if group in conflict:
                others.update(conflict)
        if self.groups is not None:
            others &= self.groups
        return sorted(others - {group, *failing})

    def require_python(self, *specifiers: str) -> None:
        """Target the nearest Python that any specifier allows, unless the user named one."""
        if self.python_is_fixed:
            return
        allowed = []
        for specifier in specifiers:
            if len(specifier) > _MAX_SHOWN:
                return
            # The interpreter stands for a whole minor version, so a pin on a patch is widened.
            widened = _EXACT_PYTHON.sub(r"==\1.*", specifier)
            for python in _PYTHONS:
                candidate = replace(self.interpreter, python=python)
                if candidate.allows(widened):
                    allowed.append(candidate)
        if allowed:
            ours = self.interpreter.python[1]
            self.interpreter = min(allowed, key=lambda other: abs(other.python[1] - ours))


@lru_cache(maxsize=1024)
def _parse_marker(text: str) -> Marker:
    """Parse a marker, with a cache: a lock repeats a few markers thousands of times."""
    return Marker(text)


def located(location: str) -> Located | Unjudged:
    """Return the wheel at a location. Anything else there is built from source."""
    is_wheel = re.split("[?#]", location)[0].lower().endswith(".whl")
    return Located(location) if is_wheel else Unjudged(FROM_SOURCE)


def direct_source(fields: Table) -> Located | Unjudged | None:
    """Return what a dependency's table points at by URL, path or Git. None means an index."""
    location = fields.text("url") or fields.text("path") or fields.text("file")
    if location:
        return located(beside(fields.path, location))
    return Unjudged(FROM_SOURCE) if "git" in fields else None


def locked_wheels(files: list[Artifact | None]) -> Locked | Unjudged:
    """Keep the wheels among a release's files. A release with none is built from source."""
    wheels = tuple(file for file in files if file and file.filename.endswith(".whl"))
    return Locked(wheels) if wheels else Unjudged(FROM_SOURCE)


def beside(path: str, location: str) -> str:
    """Resolve a location that is relative to the file at `path`. A URL is returned as it is."""
    if "://" in location:
        return location
    return os.path.join(os.path.dirname(path), location)


def merged(indexes: tuple[IndexOptions, ...]) -> IndexOptions:
    """Combine indexes into one search over all their files. The last is the main index."""
    urls = []
    links: list[str] = []
    for index in indexes[:-1]:
        links += index.find_links
        if index.index_url and not index.no_index:
            urls.append(index.index_url)
    main = indexes[-1]
    return replace(
        main,
        extra_index_urls=(*urls, *main.extra_index_urls),
        find_links=(*links, *main.find_links),
    )


def add_hashed_release(
    package: Table,
    files: list[Table],
    indexes: tuple[IndexOptions, ...],
    group: str,
    listing: Listing,
) -> None:
    """Add a release from Poetry's or PDM's lock, whose files have hashes but no URLs."""
    name = normalize(package.text("name"))
    asked = f"{name}=={package.text('version')}"
    hashes = set()
    platforms = set()
    for file in files:
        hashes.add(file.text("hash").removeprefix("sha256:"))
        wheel = Artifact.named(file.text("file") or url_filename(file.text("url")))
        if wheel:
            platforms.add(wheel.platform)

    platform = listing.interpreter.platform
    if files and not platforms:
        listing.add(package.path, asked, name, Unjudged(FROM_SOURCE), group)
    elif files and not platforms & {platform, ANY_PLATFORM}:
        reason = f"the lock has no wheel for {platform}"
        listing.add(package.path, asked, name, Unjudged(reason), group)
    else:
        listing.add_requirement(package.path, asked, group, indexes, frozenset(hashes))


def parse_time(text: str) -> datetime:
    """Parse an RFC 3339 time. Python 3.10 reads neither its `Z` nor most fractions."""
    time = datetime.fromisoformat(re.sub(r"\.\d+", "", text.upper()).replace("Z", "+00:00"))
    return time if time.tzinfo else time.replace(tzinfo=timezone.utc)
