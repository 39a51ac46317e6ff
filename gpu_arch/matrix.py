"""Judges each release of a project for each GPU generation, from the catalog alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from packaging.requirements import Requirement

from gpu_arch.base.names import CONDA, PYPI, normalize
from gpu_arch.base.terminal import printable
from gpu_arch.catalog.rows import CatalogBuild
from gpu_arch.catalog.store import Catalog
from gpu_arch.errors import InputError
from gpu_arch.evidence import contents_of_row
from gpu_arch.model import Capability, Evidence, Gpu, Machine, Outcome
from gpu_arch.model.architectures import canonical, generation
from gpu_arch.packages.interpreter import version_of
from gpu_arch.packages.platforms import ANY_PLATFORM

#: The commonest GPU of each generation, or two where builds can differ between them.
_USUAL = tuple(map(Capability.parse, "3.7 5.2 6.1 7.0 7.5 8.0 8.6 8.9 9.0 10.0 12.0".split()))


@dataclass(frozen=True)
class Column:
    capability: Capability
    generation: str
    is_here: bool


@dataclass(frozen=True)
class Row:
    """Consecutive releases that have the same verdicts, the oldest first."""

    name: str
    label: str
    versions: tuple[str, ...]
    cuda: int | None
    evidence: Evidence
    cells: tuple[Outcome, ...]


@dataclass(frozen=True)
class Matrix:
    title: str
    machine: Machine
    columns: tuple[Column, ...]
    rows: tuple[Row, ...]


def draw(
    catalog: Catalog, machine: Machine, wanted: Requirement, platform: str, source: str
) -> Matrix:
    """Build the matrix. `source` is pypi, conda, or a publisher's index tag, like cu126."""
    builds = _builds(catalog, wanted, platform, source)
    here = {canonical(gpu.capability) for gpu in machine.gpus}
    capabilities = sorted(here.union(_USUAL))
    columns = tuple(Column(one, generation(one) or "new", one in here) for one in capabilities)
    # The driver is this machine's, so it counts only in this machine's columns.
    machines = [
        Machine((Gpu(c.capability),), machine.driver if c.is_here else None) for c in columns
    ]

    def judge(build: CatalogBuild) -> tuple[str, int | None, Evidence, tuple[Outcome, ...]]:
        contents = contents_of_row(build, catalog.rules)
        cells = tuple(contents.verdict(machine).outcome for machine in machines)
        return build.name, contents.kernels.cuda, contents.kernels.evidence, cells

    has_several_names = len({build.name for build in builds}) > 1
    rows = []
    for (name, cuda, evidence, cells), run in groupby(builds, judge):
        versions = tuple(dict.fromkeys(build.version for build in run))
        label = f"{versions[0]} to {versions[-1]}" if len(versions) > 1 else versions[0]
        if has_several_names:
            label = f"{name} {label}"
        rows.append(Row(name, printable(label), versions, cuda, evidence, cells))
    where = {PYPI: "on PyPI", CONDA: "for conda"}.get(source, f"on its {source} index")
    return Matrix(f"{wanted} {where}, {platform}", machine, columns, tuple(reversed(rows)))


def _names(catalog: Catalog, name: str, ecosystem: str) -> Sequence[str]:
    """Return a package's name if its wheels have kernels, or else every name of its project."""
    wheels = catalog.builds(PYPI, name) if ecosystem == PYPI else []
    if any(contents_of_row(build, catalog.rules).kernels.groups for build in wheels):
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
        and (ecosystem == PYPI or contents_of_row(build, catalog.rules).kernels.groups)
    ]

    def source_of(build: CatalogBuild) -> str:
        return build.index or build.ecosystem

    if chosen := [build for build in builds if source_of(build) == source]:
        if ecosystem == CONDA:
            chosen.sort(key=lambda build: version_of(build.version))
            return sorted(
                chosen, key=lambda row: contents_of_row(row, catalog.rules).kernels.cuda or 0
            )
        return sorted(chosen, key=lambda build: (build.name, version_of(build.version)))
    others = ", ".join(sorted(set(map(source_of, builds))))
    remedy = f"--source may be {others}" if others else "check the version, --source and --platform"
    raise InputError(f"the catalog has no {source} build of {wanted} for {platform}; {remedy}")
