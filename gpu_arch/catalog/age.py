"""What to tell the user of how old the catalog is."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpu_arch.catalog.store import Catalog
from gpu_arch.names import PYPI

if TYPE_CHECKING:
    from packaging.version import Version

    from gpu_arch.packages.artifact import Artifact


def describe_age(catalog: Catalog) -> str:
    """Like `catalog of 2026-12-29`."""
    text = f"catalog of {catalog.date}"
    if catalog.index_date > catalog.date:
        text += f", with your index as of {catalog.index_date}"
    return text


def newest_release(catalog: Catalog, ecosystem: str, name: str) -> Version | None:
    """Of those that were measured."""
    from gpu_arch.packages.interpreter import release_of

    releases = [release_of(row.version) for row in catalog.builds(ecosystem, name) if row.files]
    return max(releases, default=None)


def update_hint(catalog: Catalog, artifact: Artifact) -> str:
    """For the note on a build that could not be judged. Empty unless its age is the cause."""
    from gpu_arch.packages.interpreter import release_of

    newest = newest_release(catalog, artifact.ecosystem, artifact.name)
    if newest is None or release_of(artifact.version) <= newest:
        return ""
    cause = f"it is newer than the catalog of {catalog.date}"
    if artifact.ecosystem == PYPI:
        return f"{cause}; run `gpu-arch catalog update`"
    # By itself, the command measures only wheels.
    return f"{cause}; `gpu-arch catalog update --from URL` takes a newer one"
