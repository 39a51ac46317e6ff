"""The arguments of `check`, as a listing."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from gpu_arch.errors import InputError
from gpu_arch.locations import redact
from gpu_arch.manifests.listing import UNREADABLE, Listing, Located, Wanted
from gpu_arch.names import normalize
from gpu_arch.scan.library import named_like_library

_ARCHIVES = (".whl", ".conda", ".tar.bz2", ".zip", ".tar.gz")
_LISTS = (".txt", ".in", ".toml", ".lock", ".yml", ".yaml")


def listing_of_arguments(arguments: Sequence[str], blank: Listing) -> Listing:
    """Each is a path, a URL or a requirement."""
    listing = replace(blank, entries=[])
    for text in arguments:
        if text.lower().endswith(_LISTS) and os.path.isfile(text):
            raise InputError(f"{text} is not a package; to check what it lists, write -r before it")
        if _is_location(text):
            listing.add("", text, "", Located(text))
            continue
        requirement = _parsed(text)
        name = normalize(requirement.name)
        if requirement.url:
            listing.add("", text, name, Located(requirement.url))
        else:
            listing.add("", text, name, Wanted(requirement, listing.indexes))
    return listing


def _is_location(text: str) -> bool:
    """A folder needs a slash, as it does for pip."""
    if os.path.isfile(text) or named_like_library(text) or text in (".", ".."):
        return True
    is_named_url = "@" in text.partition("/")[0] and not os.path.exists(text)
    if is_named_url:
        return False
    before_marker = text.partition(";")[0]
    return "/" in before_marker or os.sep in before_marker or text.lower().endswith(_ARCHIVES)


def _parsed(text: str) -> Requirement:
    try:
        return Requirement(text.strip())
    except UNREADABLE:
        raise InputError(
            f"{redact(text)!r} is neither a file nor a requirement; write it like torch==2.4.1"
        ) from None
