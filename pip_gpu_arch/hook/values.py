"""pip's links, requirements and installed packages, as our values. Every install loads this."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gpu_arch.names import PYPI

if TYPE_CHECKING:
    from gpu_arch.packages.installed import InstalledFiles
    from gpu_arch.packages.metadata import Package
    from gpu_arch.policy.wheels import Distribution


def file_of(link: Any) -> Distribution:
    from gpu_arch.policy.wheels import Distribution

    sha256 = link.hash if link.hash_name == "sha256" else None
    return Distribution(link.filename, link.url_without_fragment, sha256)


def package_of(name: str, dist: Any) -> Package:
    from gpu_arch.packages.metadata import Package

    requires = tuple(dist.metadata.get_all("Requires-Dist", ()))
    return Package(PYPI, str(name), str(dist.version), requires=requires)


def installed_files(name: str, dist: Any) -> InstalledFiles:
    from gpu_arch.packages.installed import InstalledFiles

    names = list(dist.iter_declared_entries() or ())
    return InstalledFiles(package_of(name, dist), dist.location or "", names)
