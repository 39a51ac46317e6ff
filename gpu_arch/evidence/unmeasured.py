"""Find the work left for a catalog: builds that it lacks, and verdicts that need review."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpu_arch.base.names import CONDA, PYPI
from gpu_arch.catalog.document import Document
from gpu_arch.catalog.rules import Rules
from gpu_arch.catalog.store import Catalog, newest_release
from gpu_arch.context import Context
from gpu_arch.errors import FetchError
from gpu_arch.evidence import lookup
from gpu_arch.evidence.builder import twins
from gpu_arch.model import Capability, KernelSet
from gpu_arch.model.architectures import KNOWN_CAPABILITIES
from gpu_arch.model.kernels import KernelPart
from gpu_arch.net.channel import cuda_packages
from gpu_arch.net.index import Index
from gpu_arch.net.remote import identify
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import release_of
from gpu_arch.packages.platforms import ANY_PLATFORM
from gpu_arch.scan import Scan

_MOST_GROWTH = 1.25

#: The shares around 20% and 30%, the thresholds for a package without a majority rule.
_LOWEST, _HIGHEST = 0.10, 0.35


def newer_wheels(index: Index, platforms: Sequence[str], context: Context) -> list[list[Artifact]]:
    """List the covered packages' wheels that are newer than the catalog, as groups of twins."""
    shipped = Catalog(with_user_copy=False)
    groups = []
    index_has_any = False
    for name in sorted(context.rules.covered_names(PYPI)):
        listed = index.wheels(name)
        index_has_any = index_has_any or bool(listed)
        wheels = []
        for wheel in listed:
            needs_pin = wheel.yanked or wheel.says_cpu or release_of(wheel.version).is_prerelease
            if not needs_pin and wheel.platform in (*platforms, ANY_PLATFORM):
                wheels.append(wheel)
        if not wheels:
            continue
        # The shipped catalog comes first, so that a release that once failed is tried again.
        since = (
            newest_release(shipped, PYPI, name)
            or newest_release(context.catalog, PYPI, name)
            or max(release_of(wheel.version) for wheel in wheels)
        )
        for group in twins(wheel for wheel in wheels if release_of(wheel.version) >= since):
            if not any(lookup.rows_with_name(wheel, context.catalog) for wheel in group):
                groups.append([_with_size(group[0], index), *group[1:]])
    if not index_has_any:
        raise FetchError("pip's index has none of the covered packages; see `pip config list`")
    return groups


def _with_size(wheel: Artifact, index: Index) -> Artifact:
    if wheel.size or wheel.is_local or not wheel.location:
        return wheel
    try:
        return replace(wheel, size=identify(wheel.location, index.opener).size)
    except FetchError:
        return wheel  # its download will say what is wrong, and the others go on


def channel_builds(channel: str, platforms: Sequence[str], rules: Rules) -> list[Artifact]:
    """List a channel's CUDA builds that no rule ignores, the smallest first."""
    builds = []
    for build in cuda_packages(channel, platforms):
        rule = rules.of(CONDA, build.name)
        if rule is None or rule.covers:
            builds.append(build)
    return sorted(builds, key=lambda build: (build.size or 0, build.filename))


def worth_reading(builds: Iterable[Artifact], document: Document) -> Iterator[list[Artifact]]:
    """Yield the builds to scan, skipping those whose twin is by then known to have no kernels.

    Arrow alone has thousands of builds that only link CUDA, and one twin settles them all.
    """
    document.save()
    catalog = Catalog([document.path], with_user_copy=False)
    for build in builds:
        twin = lookup.twin_row(build, catalog)
        if twin and isinstance(twin.code, Scan) and not twin.code.libraries:
            # A much larger rebuild may be the one that added the missing kernels.
            twin_size = twin.files[twin.measured].size or 0
            if (build.size or 0) <= _MOST_GROWTH * twin_size:
                continue
        count = document.build_count
        yield [build]
        if document.build_count != count:
            catalog = Catalog([document.path], with_user_copy=False)


def _share_reaching(part: KernelPart, gpu: Capability) -> float:
    reaching = total = 0
    for group in part.groups:
        total += group.size
        if any(target.reaches(gpu) for target in group.targets):
            reaching += group.size
    return reaching / total if total else 0


def close_calls(kernels: KernelSet) -> dict[Capability, float]:
    """Map each GPU to the best library's share of loadable code, if that is near a threshold."""
    if kernels.core or not kernels.groups:
        return {}
    shares = {}
    for gpu in sorted(KNOWN_CAPABILITIES):
        share = max(_share_reaching(part, gpu) for part in kernels.judged_parts)
        if _LOWEST <= share <= _HIGHEST:
            shares[gpu] = share
    return shares
