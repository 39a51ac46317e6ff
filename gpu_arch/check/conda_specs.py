"""Judges a conda spec, as far as it leaves the solver no choice that matters."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property

from gpu_arch.catalog.rows import Build
from gpu_arch.check.checker import Checker
from gpu_arch.check.result import Result
from gpu_arch.evidence import Contents, Effort, contents_of, contents_of_row
from gpu_arch.manifests.listing import Entry
from gpu_arch.model import Evidence, KernelSet
from gpu_arch.names import CONDA
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.plan.conda import is_cuda_selector
from gpu_arch.terminal import command_line


class SpecCheck:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._context = checker.context
        self._platform = checker.interpreter.platform
        self._dry_run = command_line(checker.listing.dry_run)

    def judge(self, entry: Entry, spec: CondaSpec) -> Result:
        rules = self._context.rules
        asked = Artifact(CONDA, entry.name, spec.plain_version, spec.build, self._platform, "")
        cuda = asked.stated_cuda
        is_exact = bool(spec.build) and "*" not in spec.build
        major = re.match(r"\d\d?\b", spec.plain_version)
        if major and is_cuda_selector(entry.name, rules):
            cuda = int(major[0])

        results = [self._of_row(entry, row) for row in self._rows(spec, bool(cuda) or is_exact)]
        if len({result.verdict.outcome for result in results}) == 1:
            return results[0] if is_exact else _as_twin(results[0])

        is_covered = rules.covering(CONDA, entry.name) is not None
        contents = Contents(KernelSet.unmeasured(cuda))
        if asked.says_cpu or (is_covered and is_exact):
            guess = contents_of(asked, self._context, Effort.RECALL)
            if asked.says_cpu or guess.kernels.groups:
                contents = guess
        if contents.kernels.known or contents.verdict(self._context.machine).fails:
            return self._result(entry, spec.plain_version, contents)

        if is_exact or not self._dry_run:
            reason, command = "it has not been measured", ""
        else:
            reason, command = "only a full solve can tell which build conda takes", self._dry_run
        result = self._checker.unknown(entry.asked, entry.name, reason)
        return replace(result, command=command, routine=not is_covered, ecosystem=CONDA)

    def _rows(self, spec: CondaSpec, names_its_cuda: bool) -> list[Build]:
        """The builds that it allows. A project's own channel has its CUDA chosen by a package."""
        rule = self._context.rules.covering(CONDA, spec.name)
        selected = self._versions.get(rule.conda_cuda_selector) if rule else None
        rows = []
        for row in self._context.catalog.builds(CONDA, spec.name):
            in_series = f"{row.version}.".startswith(f"{spec.plain_version}.")
            if row.platform != self._platform or not in_series:
                continue
            if row.is_declared:
                is_meant = row.build == f"cuda{selected}" or f"_{row.build}_" in f"_{spec.build}_"
            else:
                by_build = CondaSpec(spec.name, build=spec.build)
                is_meant = names_its_cuda and by_build.matches(row.version, row.build)
            if is_meant:
                rows.append(row)
        return rows

    @cached_property
    def _versions(self) -> dict[str, str]:
        specs = (entry.what for entry in self._checker.listing.entries)
        return {spec.name: spec.plain_version for spec in specs if isinstance(spec, CondaSpec)}

    def _of_row(self, entry: Entry, row: Build) -> Result:
        if row.is_declared:
            return self._result(entry, row.version, contents_of_row(row, self._context.rules))
        return self._checker.check_artifact(entry.asked, row.artifact())

    def _result(self, entry: Entry, version: str, contents: Contents) -> Result:
        verdict = contents.verdict(self._context.machine)
        return Result(entry.asked, entry.name, version, "", contents.kernels, verdict, (), CONDA)


def _as_twin(result: Result) -> Result:
    """conda may take a build that the catalog lacks, with the same release and CUDA."""
    is_measured = result.verdict.evidence is Evidence.MEASURED
    evidence = Evidence.SIBLING if is_measured else result.verdict.evidence
    return replace(result, filename="", verdict=replace(result.verdict, evidence=evidence))
