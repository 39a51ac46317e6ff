"""Find the catalog rows for a file: its own, a twin's, a declaration, or a dependency's."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpu_arch.base.names import CONDA, PYPI
from gpu_arch.catalog.rows import CatalogBuild
from gpu_arch.catalog.store import Catalog
from gpu_arch.errors import InputError
from gpu_arch.evidence.contents import contents_of_row
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.conda_spec import CondaSpec

# In a conda build string: the Python, the hash of the dependencies, and the build number.
_VARIES_AMONG_TWINS = re.compile(r"_?py\d+|_?h[0-9a-f]{7}|(^|_)\d+(?=$|_[a-z]+$)")


def row_with_hash(artifact: Artifact, catalog: Catalog) -> CatalogBuild | None:
    for build in reversed(catalog.builds(artifact.ecosystem, artifact.name)):
        if any(file.sha256 == artifact.sha256 for file in build.files.values()):
            return build
    return None


def rows_with_name(artifact: Artifact, catalog: Catalog) -> list[CatalogBuild]:
    """Return the rows that list this file name, the latest first. Their hashes may differ."""
    releases = _same_release(artifact, catalog, artifact.ecosystem, artifact.name)
    return [build for build in releases if artifact.filename in build.files]


def declared_row(artifact: Artifact, catalog: Catalog) -> CatalogBuild | None:
    for build in _same_release(artifact, catalog, artifact.ecosystem, artifact.name):
        # A row may give only a part, like `cuda11.0` for `py3.8_cuda11.0.221_cudnn8.0.5_0`.
        matches = re.search(rf"(^|_){re.escape(build.build)}($|[_.])", artifact.build)
        if build.is_declared and (not build.build or matches):
            return build
    return None


def twin_row(artifact: Artifact, catalog: Catalog) -> CatalogBuild | None:
    """Find a measured build that was compiled from the same code for the same GPUs."""
    rule = catalog.rules.of(artifact.ecosystem, artifact.name)
    cuda = artifact.stated_cuda
    if rule and rule.vendor_binaries:
        for ecosystem in (PYPI, CONDA):
            for build in _same_release(artifact, catalog, ecosystem, *rule.names(ecosystem)):
                kernels = contents_of_row(build, catalog.rules).kernels
                if kernels.groups and kernels.cuda == cuda:
                    return build
        return None

    variant = _variant(artifact)
    if not variant and not cuda:
        return None  # nothing in its name tells a CUDA build from another
    for build in _same_release(artifact, catalog, artifact.ecosystem, artifact.name):
        if not build.files or _variant(build.artifact()) != variant:
            continue
        if cuda in (None, contents_of_row(build, catalog.rules).kernels.cuda):
            return build
    return None


def _same_release(
    artifact: Artifact, catalog: Catalog, ecosystem: str, *names: str
) -> Iterator[CatalogBuild]:
    for build in reversed(catalog.builds(ecosystem, *names)):
        if (build.version, build.platform) == (artifact.version, artifact.platform):
            yield build


def _variant(artifact: Artifact) -> str:
    """Return what twins share: a wheel's platform tags, or the stable part of a build string."""
    if artifact.ecosystem == PYPI:
        return artifact.platform_tags
    return _VARIES_AMONG_TWINS.sub("", artifact.build)


def carriers(artifact: Artifact, catalog: Catalog) -> list[CatalogBuild]:
    """Find the conda builds that may hold the kernels for a package that has none itself.

    They are not always pinned directly: cudnn pins libcudnn only through libcudnn-dev.
    """
    family = catalog.rules.family(CONDA, artifact.name)
    same_release = []
    for row in _compatible_builds(artifact, catalog, *family):
        if row.version == artifact.version and contents_of_row(row, catalog.rules).kernels.groups:
            same_release.append(row)
    pinned = []
    for pin in catalog.rules.pins(CONDA, artifact.requires):
        pinned += _rows_meeting(pin, artifact, catalog)
    return [row for row in same_release if row in pinned] or same_release


def _rows_meeting(dependency: str, parent: Artifact, catalog: Catalog) -> list[CatalogBuild]:
    try:
        spec = CondaSpec.parse(dependency)
    except InputError:
        return []
    rows = _compatible_builds(parent, catalog, spec.name)
    return [row for row in rows if spec.matches(row.version, row.build)]


def cuda_of_row(row: CatalogBuild, catalog: Catalog) -> int | None:
    return contents_of_row(row, catalog.rules).kernels.cuda or row.artifact().stated_cuda


def _compatible_builds(artifact: Artifact, catalog: Catalog, *names: str) -> list[CatalogBuild]:
    """Return the builds of some packages that match an artifact's platform and CUDA major."""
    rows = []
    for row in catalog.builds(CONDA, *names):
        majors = {cuda_of_row(row, catalog), artifact.stated_cuda} - {None}
        if row.platform == artifact.platform and len(majors) < 2:
            rows.append(row)
    return rows
