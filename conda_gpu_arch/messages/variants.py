"""The specs that ask for a package's CUDA builds, or for its CPU builds."""

from __future__ import annotations

from collections.abc import Iterable

from conda.models.version import VersionOrder

from gpu_arch.packages.conda_spec import is_cpu_build, is_cuda_build, variant_glob
from gpu_arch.policy.conda.records import Record


def cuda_globs(records: Iterable[Record]) -> list[str]:
    """The globs of the CUDA builds, newest first: a feedstock may have changed its naming."""
    return _globs([record for record in records if is_cuda_build(record.build)])


def cpu_globs(records: Iterable[Record]) -> list[str]:
    """The same for the CPU builds. A build for another maker's GPU is not one of them."""
    globs = _globs([record for record in records if is_cpu_build(record.build)])
    return [glob for glob in globs if "cpu" in glob.lower()]


def _globs(records: list[Record]) -> list[str]:
    globs = []
    for record in sorted(records, key=lambda record: VersionOrder(record.version), reverse=True):
        glob = variant_glob(record.build)
        if glob and glob not in globs:
            globs.append(glob)
    return globs
