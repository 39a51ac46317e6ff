"""Solves with the catalog as the only channel, for when the real channels cannot be read.

The catalog knows the builds that were measured and what those ask of each other, and no more.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

import rattler

from gpu_arch.catalog.rows import CatalogBuild
from gpu_arch.evidence.lookup import cuda_of_row
from gpu_arch.model.architectures import NEWEST_TOOLKIT
from gpu_arch.names import CONDA, required_name
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.packages.platforms import subdir_of
from gpu_arch.plan.conda_request import CondaRequest, is_companion, is_framework
from gpu_arch.plan.conda_solver import ChannelListing, Solver, build_string
from gpu_arch.policy.conda.records import TOOLKIT

#: rattler wants a URL. Nothing is ever fetched from one with this scheme.
_ADDRESS = "catalog://rows"
_PYTHON_TAG = re.compile(r"py(\d)\.?(\d+)")
_BUILD_NUMBER = re.compile(r"_(\d+)(?:_[a-z]+)?$")


class CatalogSolver(Solver):
    reads_channels = False

    def _specs_to_solve(self, request: CondaRequest) -> Sequence[CondaSpec]:
        """Replace each package that has no rows by the first of its project that has some."""
        specs = []
        rules = self._context.rules
        has_framework = any(is_framework(name, rules) for name in request.names)
        for spec in request.specs:
            if has_framework and is_companion(spec.name, rules):
                continue  # few of its builds are measured, and conda ties it to its framework
            if self._has_rows(spec.name):
                specs.append(CondaSpec(spec.name, spec.versions, spec.build))
                continue
            family = rules.family(CONDA, spec.name)
            for name in list(filter(self._has_rows, family))[:1]:
                specs.append(CondaSpec(name, spec.versions))
        return specs

    def _from_other_channels(self, request: CondaRequest, spec: CondaSpec) -> set[str]:
        return set()

    def _listings_for(self, request: CondaRequest) -> list[ChannelListing]:
        listing: dict[str, list[rattler.RepoDataRecord]] = {TOOLKIT: self._toolkits(request)}
        pending = [spec.name for spec in self._specs_to_solve(request)]
        while pending:
            name = pending.pop()
            if name in listing:
                continue
            listing[name] = []
            for row in self._context.catalog.builds(CONDA, name):
                records = self._records_of(row, request)
                listing[name] += records
                pending += map(required_name, records[0].depends if records else ())
        return [listing]

    def _records_of(self, row: CatalogBuild, request: CondaRequest) -> list[rattler.RepoDataRecord]:
        catalog = self._context.catalog
        is_offered = row.platform == request.platform and not row.yanked
        if not is_offered or not request.allows_cuda_of(row, catalog):
            return []
        depends = list(filter(self._is_met, catalog.rules.pins(CONDA, row.requires)))
        if cuda := cuda_of_row(row, catalog):
            depends.append(f"{TOOLKIT} {cuda}.*")
        records = []
        for filename, file in row.files.items():
            named = Artifact.named(filename, file.sha256)
            if named and _is_for_python(named.build, request):
                records.append(_record(named, request, depends))
        return records

    def _toolkits(self, request: CondaRequest) -> list[rattler.RepoDataRecord]:
        """Make up a `cuda-version` for each major, which keeps a set to one of them."""
        versions = {str(major): str(major) for major in range(1, NEWEST_TOOLKIT.major + 1)}
        for spec in request.specs:
            if spec.name == TOOLKIT and spec.plain_version:
                versions[spec.plain_version.partition(".")[0]] = spec.plain_version
        records = []
        for version in versions.values():
            filename = f"{TOOLKIT}-{version}-0.conda"
            records.append(_record(Artifact(CONDA, TOOLKIT, version, "0", "", filename), request))
        return records

    def _has_rows(self, name: str) -> bool:
        return self._context.catalog.has_rows(CONDA, name)

    def _is_met(self, dependency: str) -> bool:
        """Tell whether the catalog meets a dependency. If not, it is dropped, and bars nothing."""
        spec = CondaSpec.parse(dependency)
        rows = self._context.catalog.builds(CONDA, spec.name)
        return any(row.files and spec.matches(row.version, row.build) for row in rows)


def _record(
    file: Artifact, request: CondaRequest, depends: Sequence[str] = ()
) -> rattler.RepoDataRecord:
    number = _BUILD_NUMBER.search(file.build)
    package = rattler.PackageRecord(
        file.name,
        file.version,
        build_string(file.build),
        int(number[1]) if number else 0,
        subdir_of(request.platform),
        depends=list(depends),
        sha256=bytes.fromhex(file.sha256) if file.sha256 else None,
    )
    return rattler.RepoDataRecord(package, file.filename, f"{_ADDRESS}/{file.filename}", _ADDRESS)


def _is_for_python(build: str, request: CondaRequest) -> bool:
    tag = _PYTHON_TAG.search(build)
    for spec in (*request.specs, *request.environment.constraints):
        if tag and spec.name == "python" and not spec.allows_series(f"{tag[1]}.{tag[2]}"):
            return False
    return True
