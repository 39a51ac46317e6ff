"""Reads requirements, project and lock files. Bad input raises only `GpuArchError`."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from gpu_arch.base.files import read_text
from gpu_arch.projects.manifests.listing import Listing


def read_listings(paths: Sequence[str], blank: Listing | None = None) -> list[Listing]:
    """Read each file into a listing. Requirements files share one, as they do in `pip install`.

    Each listing starts as a copy of `blank`, which holds the interpreter and pip's configuration.
    """
    # The readers are loaded only now, since a check of one package needs none of them.
    from gpu_arch.projects.manifests.formats import (
        Format,
        identify,
        read_manifest,
        read_requirements,
    )

    manifests = [identify(path, read_text(path)) for path in dict.fromkeys(paths)]
    requirements = [manifest for manifest in manifests if manifest.format is Format.REQUIREMENTS]
    listings = []
    for manifest in manifests:
        if manifest.format is not Format.REQUIREMENTS:
            listings.append(copy.deepcopy(blank or Listing()))
            read_manifest(manifest, listings[-1])
        elif manifest is requirements[0]:
            listings.append(copy.deepcopy(blank or Listing()))
            read_requirements(requirements, listings[-1])
    return listings
