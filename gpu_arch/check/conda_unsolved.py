"""Judges a conda spec with no solve: by the catalog, where all the builds that it allows agree."""

from __future__ import annotations

import re
from dataclasses import replace

from gpu_arch.catalog.rows import CatalogBuild
from gpu_arch.check.checker import Checker
from gpu_arch.check.result import Result
from gpu_arch.evidence import Contents, Effort, contents_of, contents_of_row
from gpu_arch.model import Evidence, KernelSet
from gpu_arch.names import CONDA
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.conda_spec import CondaSpec, is_cuda_build
from gpu_arch.plan.conda_request import CONDA_FORGE, CondaRequest, has_version_of_cuda


class UnsolvedCheck:
    def __init__(self, checker: Checker, request: CondaRequest) -> None:
        self._checker = checker
        self._context = checker.context
        self._request = request

    def judge(self, asked: str, spec: CondaSpec) -> Result | None:
        """None if it takes a solve to tell."""
        rows = self._declared_rows(spec) or self._measured_rows(spec)
        results = [self._of_row(asked, row) for row in rows]
        if len({result.verdict.outcome for result in results}) == 1:
            if _is_exact(spec):
                return results[0]
            is_one_release = len({row.version for row in rows}) == 1
            return _as_twin(results[-1], rows[0].version if is_one_release else "")

        contents = self._by_name(spec)
        if contents.kernels.known or contents.verdict(self._context.machine).fails:
            return self._result(asked, spec.name, spec.plain_version, contents)
        return None

    def _by_name(self, spec: CondaSpec) -> Contents:
        """What its own words say: that it is a CPU build, a measured one's twin, or for a CUDA."""
        words = spec.build or "_".join(spec.flags)
        named = Artifact(CONDA, spec.name, spec.plain_version, words, self._request.platform, "")
        if named.says_cpu or _is_exact(spec):
            guess = contents_of(named, self._context, Effort.RECALL)
            if named.says_cpu or guess.kernels.groups:
                return guess
        major = spec.plain_version.partition(".")[0]
        if has_version_of_cuda(spec.name, self._context.rules) and major.isdecimal():
            return Contents(KernelSet.unmeasured(int(major)))
        return Contents(KernelSet.unmeasured(named.stated_cuda))

    def _rows(self, spec: CondaSpec) -> list[CatalogBuild]:
        rows = []
        for row in self._context.catalog.builds(CONDA, spec.name):
            if row.platform == self._request.platform and spec.allows_version(row.version):
                rows.append(row)
        return rows

    def _declared_rows(self, spec: CondaSpec) -> list[CatalogBuild]:
        """A project's own channel has builds like `cuda12.1`, of which a package chooses one."""
        rows = []
        for row in self._rows(spec):
            if not row.is_declared:
                continue
            if re.search(rf"(^|[_*]){re.escape(row.build)}($|[._*])", spec.build):
                return [other for other in self._rows(spec) if other.build == row.build]
            if not spec.build and self._is_from(row.index, spec) and self._selects(row):
                rows.append(row)
        return rows

    def _is_from(self, channel: str, spec: CondaSpec) -> bool:
        rule = self._context.rules.covering(CONDA, spec.name)
        if rule and rule.conda_cuda_selector in self._request.names:
            return True
        channels = [spec.channel] if spec.channel else self._request.environment.channels
        return [name for name in channels if name in (channel, CONDA_FORGE)][:1] == [channel]

    def _selects(self, row: CatalogBuild) -> bool:
        cuda = row.build.removeprefix("cuda")
        toolkits = self._request.toolkits(self._context.rules)
        return bool(toolkits) and all(spec.allows_series(cuda) for spec in toolkits)

    def _measured_rows(self, spec: CondaSpec) -> list[CatalogBuild]:
        """None if a CPU build would do as well, since the catalog does not list those."""
        catalog = self._context.catalog
        family = self._context.rules.family(CONDA, spec.name) or (spec.name,)
        has_variants = any(is_cuda_build(row.build) for row in catalog.builds(CONDA, *family))
        names_cuda = is_cuda_build(spec.build) or "cuda" in spec.flags
        if has_variants and not names_cuda and not _is_exact(spec):
            return []
        rows = []
        for row in self._rows(spec):
            builds = [named.build for named in filter(None, map(Artifact.named, row.files))]
            is_allowed = any(spec.matches(row.version, build) for build in builds)
            if is_allowed and (_is_exact(spec) or self._request.allows_cuda_of(row, catalog)):
                rows.append(row)
        return rows

    def _of_row(self, asked: str, row: CatalogBuild) -> Result:
        if not row.is_declared:
            return self._checker.check_artifact(asked, row.artifact())
        return self._result(asked, row.name, row.version, contents_of_row(row, self._context.rules))

    def _result(self, asked: str, name: str, version: str, contents: Contents) -> Result:
        verdict = contents.verdict(self._context.machine)
        return Result(asked, name, version, "", contents.kernels, verdict, ecosystem=CONDA)


def _is_exact(spec: CondaSpec) -> bool:
    return bool(spec.build) and "*" not in spec.build


def _as_twin(result: Result, version: str) -> Result:
    """conda may take a build that the catalog lacks."""
    is_measured = result.verdict.evidence is Evidence.MEASURED
    verdict = replace(result.verdict, evidence=Evidence.SIBLING) if is_measured else result.verdict
    return replace(result, version=version, filename="", verdict=verdict, artifact=None)
