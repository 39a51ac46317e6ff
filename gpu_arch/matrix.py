"""A project's releases against GPU generations, from the catalog alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from packaging.requirements import Requirement

from gpu_arch.base.names import CONDA, PYPI, normalize
from gpu_arch.catalog.rows import CatalogBuild
from gpu_arch.catalog.store import Catalog
from gpu_arch.errors import InputError
from gpu_arch.evidence import contents_of_row
from gpu_arch.model import Capability, Evidence, Gpu, KernelSet, Machine, Outcome
from gpu_arch.model.architectures import canonical, generation
from gpu_arch.packages.interpreter import version_of
from gpu_arch.packages.platforms import ANY_PLATFORM

#: The commonest GPU of each generation, and both where builds tell two apart.
_USUAL = tuple(map(Capability.parse, "3.7 5.2 6.1 7.0 7.5 8.0 8.6 8.9 9.0 10.0 12.0".split()))


@dataclass(frozen=True)
class Column:
    capability: Capability
    is_here: bool

    @property
    def generation(self) -> str:
        return generation(self.capability) or "new"


@dataclass(frozen=True)
class Row:
    """Releases that follow each other and have the same verdicts, the oldest first."""

    name: str
    versions: tuple[str, ...]
    cuda: int | None
    evidence: Evidence
    cells: tuple[Outcome, ...]

    @property
    def releases(self) -> str:
        first, last = self.versions[0], self.versions[-1]
        return first if first == last else f"{first} to {last}"


@dataclass(frozen=True)
class Matrix:
    title: str
    machine: Machine
    columns: tuple[Column, ...]
    rows: tuple[Row, ...]

    @property
    def has_several_names(self) -> bool:
        return len({row.name for row in self.rows}) > 1


def draw(
    catalog: Catalog, machine: Machine, wanted: Requirement, platform: str, source: str
) -> Matrix:
    """`source` is pypi, conda, or the tag of one of a publisher's indexes, like cu126."""
    builds = _builds(catalog, wanted, platform, source)
    here = {canonical(gpu.capability) for gpu in machine.gpus}
    columns = tuple(Column(one, one in here) for one in sorted(here.union(_USUAL)))
    # The driver is this machine's, so it counts only in this machine's columns.
    machines = [
        Machine((Gpu(c.capability),), machine.driver if c.is_here else None) for c in columns
    ]

    def look(build: CatalogBuild) -> tuple[str, int | None, Evidence, tuple[Outcome, ...]]:
        contents = contents_of_row(build, catalog.rules)
        cells = tuple(contents.verdict(machine).outcome for machine in machines)
        return build.name, contents.kernels.cuda, contents.kernels.evidence, cells

    rows = [
        Row(name, tuple(dict.fromkeys(build.version for build in run)), cuda, evidence, cells)
        for (name, cuda, evidence, cells), run in groupby(builds, look)
    ]
    where = {PYPI: "on PyPI", CONDA: "for conda"}.get(source, f"on its {source} index")
    return Matrix(f"{wanted} {where}, {platform}", machine, columns, tuple(reversed(rows)))


def _names(catalog: Catalog, name: str, ecosystem: str) -> Sequence[str]:
    """A package's own name if it has kernels here; otherwise every name of its project."""
    wheels = catalog.builds(PYPI, name) if ecosystem == PYPI else []
    if any(_kernels(build, catalog).groups for build in wheels):
        return [name]
    rules = catalog.rules
    rule = rules.named(name) or rules.covering(PYPI, name) or rules.covering(CONDA, name)
    if rule and rule.covers:
        return rule.names(ecosystem)
    if catalog.builds(PYPI, name) or catalog.builds(CONDA, name):
        return [name]
    projects = ", ".join(sorted(rule.name for rule in rules.covered()))
    raise InputError(
        f"the catalog has no project {name!r}; use one of {projects}, "
        "or measure it with `gpu-arch catalog build`"
    )


def _kernels(build: CatalogBuild, catalog: Catalog) -> KernelSet:
    return contents_of_row(build, catalog.rules).kernels


def _builds(
    catalog: Catalog, wanted: Requirement, platform: str, source: str
) -> list[CatalogBuild]:
    ecosystem = CONDA if source == CONDA else PYPI
    builds = [
        build
        for build in catalog.builds(ecosystem, *_names(catalog, normalize(wanted.name), ecosystem))
        if build.platform in (platform, ANY_PLATFORM)
        and not build.yanked
        and (ecosystem == PYPI or build.files)
        and wanted.specifier.contains(version_of(build.version), prereleases=True)
        # A conda package without kernels is a CPU build, or gets them from another.
        and (ecosystem == PYPI or _kernels(build, catalog).groups)
    ]

    def source_of(build: CatalogBuild) -> str:
        return build.index or build.ecosystem

    if chosen := [build for build in builds if source_of(build) == source]:
        if ecosystem == CONDA:
            chosen.sort(key=lambda build: version_of(build.version))
            return sorted(chosen, key=lambda build: _kernels(build, catalog).cuda or 0)
        return sorted(chosen, key=lambda build: (build.name, version_of(build.version)))
    others = ", ".join(sorted(set(map(source_of, builds))))
    remedy = f"--source may be {others}" if others else "check the version, --source and --platform"
    raise InputError(f"the catalog has no {source} build of {wanted} for {platform}; {remedy}")
