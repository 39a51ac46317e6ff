"""Parse a catalog's rows, which record measurements or declarations and never verdicts."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from gpu_arch.base.names import CONDA, PYPI
from gpu_arch.catalog import fields
from gpu_arch.catalog.file import BUILDS, DECLARED, YANKED, StoredRow
from gpu_arch.model import CudaVersion, Evidence, Group, KernelSet
from gpu_arch.model.architectures import isa_of
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import Interpreter
from gpu_arch.packages.metadata import Package
from gpu_arch.scan import Scan
from gpu_arch.scan.result import optional_int, parse_groups

_SHA256 = re.compile(r"[0-9a-f]{64}")


class File(NamedTuple):
    sha256: str
    size: int | None = None


@dataclass(frozen=True, eq=False)
class CatalogBuild:
    """One release for one platform: a scanned file and its twins, or a declaration."""

    ecosystem: str
    name: str
    version: str
    build: str
    platform: str
    #: A scan, or just the kernel set of a declared row or a summary row.
    code: Scan | KernelSet
    #: The files by name, of which `measured` was scanned. A declared build has none.
    files: Mapping[str, File] = field(default_factory=dict)
    measured: str = ""
    #: Where a declaration comes from.
    source: str = ""
    #: One of a publisher's indexes (`cu126`). Empty for the ordinary index.
    index: str = ""
    #: The index that it was measured from, unless that was pip's configured one.
    index_url: str = ""
    requires: tuple[str, ...] = ()
    requires_python: str = ""
    yanked: bool = False

    @property
    def sha256(self) -> str:
        return self.files[self.measured].sha256 if self.files else ""

    @property
    def key(self) -> tuple[str, ...]:
        """The row's identity. The same name with another hash is another build."""
        return self.ecosystem, self.name, self.version, self.platform, self.build, self.sha256

    @property
    def is_declared(self) -> bool:
        return bool(self.source)

    def artifact(self, filename: str = "") -> Artifact:
        """Return one of the row's files, by default the one that was scanned."""
        filename = filename or self.measured
        file = self.files.get(filename)
        return Artifact(
            self.ecosystem,
            self.name,
            self.version,
            self.build,
            self.platform,
            filename,
            sha256=file.sha256 if file else None,
            size=file.size if file else None,
            requires=self.requires,
            requires_python=self.requires_python,
            yanked=self.yanked,
        )

    def artifacts(self) -> list[Artifact]:
        return [self.artifact(filename) for filename in self.files]

    def installs_on(self, interpreter: Interpreter) -> bool:
        if self.files:
            return any(interpreter.rank(wheel) is not None for wheel in self.artifacts())
        return self.platform == interpreter.platform and interpreter.allows(self.requires_python)

    def __str__(self) -> str:
        return str(self.artifact())


class Yank(NamedTuple):
    """A release withdrawn from advice: all its builds, or those of one platform or build string."""

    version: str
    platform: str
    build: str

    def applies_to(self, build: CatalogBuild) -> bool:
        return (
            self.version == build.version
            and self.platform in ("", build.platform)
            and self.build in ("", build.build)
        )


def overlay(
    earlier: Sequence[CatalogBuild], rows: Sequence[StoredRow], path: str
) -> list[CatalogBuild]:
    """Apply a later catalog's rows to one package's builds, overriding and yanking them."""
    added: dict[tuple[str, ...], CatalogBuild] = {}
    yanks = []
    for row in rows:
        with fields.reading(path, row.where):
            parsed = parse_row(row)
            if isinstance(parsed, Yank):
                yanks.append(parsed)
            elif added.setdefault(parsed.key, parsed) is not parsed:
                raise ValueError("it is there twice")

    # A later row overrides any row whose scanned file it lists, even as a twin.
    hashes = {file.sha256 for build in added.values() for file in build.files.values()}
    builds = []
    for build in earlier:
        overridden = build.sha256 in hashes or build.key in added
        if not overridden:
            builds.append(build)
        elif build.files:
            _keep_twins(build, added)
    builds += added.values()

    # A measurement replaces a declaration for the same release, platform and index.
    measured = {(build.version, build.platform, build.index) for build in builds if build.files}
    result = []
    for build in builds:
        if build.is_declared and (build.version, build.platform, build.index) in measured:
            continue
        yanked = any(yank.applies_to(build) for yank in yanks)
        result.append(replace(build, yanked=True) if yanked else build)
    return result


def _keep_twins(overridden: CatalogBuild, added: dict[tuple[str, ...], CatalogBuild]) -> None:
    """Copy an overridden row's files to its successor, which may list only one Python's."""
    for key, build in added.items():
        if any(file.sha256 == overridden.sha256 for file in build.files.values()):
            added[key] = replace(build, files={**overridden.files, **build.files})
            return


def parse_row(row: StoredRow) -> CatalogBuild | Yank:
    """Parse a row, ignoring unknown fields. Raise one of `fields.MALFORMED` if it is invalid."""
    stored = row.fields
    ecosystem, name = row.package
    if ecosystem not in (PYPI, CONDA):
        raise ValueError(f"the ecosystem must be {PYPI} or {CONDA}")
    fields.check_word(name)
    if row.section == DECLARED and not fields.text(stored, "source"):
        raise ValueError("a declared build must cite its source")
    version, build = fields.word(stored, "version"), fields.optional_word(stored, "build")
    if row.section == YANKED:
        return Yank(version, fields.optional_word(stored, "platform"), build)

    requires, index = fields.texts(stored, "requires"), fields.optional_word(stored, "index")
    files, measured, source, index_url = {}, "", "", ""
    code: Scan | KernelSet
    if row.section == BUILDS:
        files = {filename: _file(entry) for filename, entry in stored["files"].items()}
        measured, index_url = stored["measured"], fields.text(stored, "index_url")
        if measured not in files:
            raise ValueError("the measured file is not among its files")
        package = Package(stored["ecosystem"], name, version, build, requires=requires)
        if "groups" in stored:
            cuda = optional_int(stored.get("cuda"))
            code = KernelSet(parse_groups(stored["groups"]), cuda, bool(stored.get("core")))
        else:
            code = Scan.from_measurements(stored, package)
    else:
        source = stored["source"]
        code = _declared_kernels(stored["targets"], stored["toolkit"] if stored["targets"] else "")
        # A publisher's indexes are named for the local tags of their builds.
        index = index or version.partition("+")[2]
    return CatalogBuild(
        ecosystem,
        name,
        version,
        build,
        fields.word(stored, "platform"),
        code,
        files,
        measured,
        source,
        index,
        index_url,
        requires,
        requires_python=fields.text(stored, "requires_python"),
        yanked=bool(stored.get("yanked")),
    )


def _file(entry: Any) -> File:
    """Parse a file's entry: its hash and size, or its hash alone."""
    sha256, size = (entry, None) if isinstance(entry, str) else entry
    if not _SHA256.fullmatch(sha256):
        raise ValueError("each file needs its SHA-256")
    return File(sha256, optional_int(size))


def stored_files(files: Mapping[str, File]) -> dict[str, object]:
    """Format the `files` field of a row."""
    return {name: list(file) if file.size else file.sha256 for name, file in sorted(files.items())}


@lru_cache(maxsize=256)
def _declared_kernels(names: str, toolkit_text: str) -> KernelSet:
    if not names.strip():
        return KernelSet(evidence=Evidence.DECLARED)
    toolkit = CudaVersion.parse(toolkit_text)
    targets = set()
    for target in Group.parse(names).targets:
        # A toolkit writes PTX in its own version of the language.
        targets.add(replace(target, isa=isa_of(toolkit)) if target.ptx else target)
    groups = (Group(frozenset(targets)),)
    return KernelSet(groups, toolkit.major, True, Evidence.DECLARED, runtime=toolkit)
