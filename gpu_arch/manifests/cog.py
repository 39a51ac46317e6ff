"""Reads Replicate's `cog.yaml`."""

from __future__ import annotations

import os

from gpu_arch.manifests.listing import Listing
from gpu_arch.manifests.pip_file import PipReader
from gpu_arch.manifests.values import Table


def read_cog(document: Table, listing: Listing) -> None:
    build = document.table("build")
    folder = os.path.dirname(document.path)
    if "python_version" in build:
        listing.require_python(f"=={build.text('python_version')}")

    reader = PipReader(listing)
    reader.read_items(build.origin("python_packages"), build.texts("python_packages"), folder)
    if "python_requirements" in build:
        origin = build.origin("python_requirements")
        reader.include(origin, build.text("python_requirements"), folder, constraining=False)
    reader.finish()

    listing.notes.append(
        "These are the builds that pip takes. Cog may take another CUDA build of the same release."
    )
    if "run" in build:
        listing.notes.append("What the commands in build.run install is not judged.")
