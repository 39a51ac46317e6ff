"""Reads `pylock.toml`, the standard lock file."""

from __future__ import annotations

import re
from typing import Any

from packaging.pylock import Package, Pylock, PylockUnsupportedVersionError, PylockValidationError

from gpu_arch.base.locations import url_filename
from gpu_arch.base.names import normalize
from gpu_arch.errors import InputError
from gpu_arch.packages.artifact import Artifact
from gpu_arch.projects.manifests.listing import (
    UNREADABLE,
    UNREADABLE_MARKER,
    Listing,
    beside,
    locked_wheels,
)
from gpu_arch.projects.manifests.values import Table

_NAMED_GROUP = re.compile(r'"([^"]*)" (?:not )?in (?:extras|dependency_groups)')
#: packaging wants a hash for each file, but uv writes none where the index has none.
_NO_HASH = {"none": ""}


def read_pylock(document: Table, listing: Listing) -> None:
    lock = _validated(document)
    listing.require_python(str(lock.requires_python or ""))
    if lock.environments and not any(listing.may_hold(str(marker)) for marker in lock.environments):
        listing.notes.append(
            f"{document.path} is for other environments, so an installer would refuse it here."
        )
    chosen = listing.groups_read([*(lock.extras or ()), *(lock.dependency_groups or ())])
    default = frozenset(map(normalize, lock.default_groups or ()))

    # `Pylock.select` will not do: it takes one choice of extras, and fails on any package that has
    # no file for the platform.
    for package, written in zip(lock.packages, document.tables("packages"), strict=True):
        try:
            if _is_installed(package, chosen, default, listing):
                _add(package, written, listing)
        except UNREADABLE:
            listing.add(document.path, package.name, package.name, UNREADABLE_MARKER)


def _validated(document: Table) -> Pylock:
    packages = [_acceptable(package) for package in document.tables("packages")]
    try:
        return Pylock.from_dict({"created-by": "", **document.values, "packages": packages})
    except PylockUnsupportedVersionError:
        raise InputError(
            f"{document.path} is not in version 1 of its format; upgrade gpu-arch"
        ) from None
    except PylockValidationError as error:
        cause = error.message.partition("\n")[0][:200]
        raise InputError(
            f"{document.path}, {error.context}: {cause}; write the lock again"
        ) from None


def _acceptable(package: Table) -> dict[str, Any]:
    """Replace the fields that packaging refuses, though lock tools write them harmlessly."""
    values = {**package.values, "name": normalize(package.text("name"))}
    if "archive" in package:
        values["archive"] = {**package.table("archive").values, "hashes": _NO_HASH}

    # `_add` reads the real wheel names. packaging rejects variant labels in them, and its error
    # would quote part of a URL.
    stem = f"{values['name'].replace('-', '_')}-{package.text('version') or 0}"
    wheel_fields = {"name": f"{stem}-py3-none-any.whl", "hashes": _NO_HASH}
    values["wheels"] = [wheel.values | wheel_fields for wheel in package.tables("wheels")]
    if "sdist" in package:
        sdist_fields = {"name": f"{stem}.tar.gz", "hashes": _NO_HASH}
        values["sdist"] = package.table("sdist").values | sdist_fields
    return values


def _is_installed(
    package: Package, chosen: set[str], default: frozenset[str], listing: Listing
) -> bool:
    """Evaluate a marker with all chosen extras, none, and each alone, since they may conflict."""
    if not package.marker:
        return True
    marker = str(package.marker)
    named = {normalize(name) for name in _NAMED_GROUP.findall(marker)}
    relevant = frozenset(named & chosen)
    for choice in (relevant, frozenset(), *(frozenset([name]) for name in relevant)):
        groups = choice | (default & named)
        if listing.holds(marker, extras=choice, dependency_groups=groups):
            return True
    return False


def _add(package: Package, written: Table, listing: Listing) -> None:
    files = []
    for wheel in (*written.tables("wheels"), *written.tables("archive")):
        location = wheel.text("url") or beside(written.path, wheel.text("path"))
        filename = wheel.text("name") or url_filename(location.replace("\\", "/"))
        files.append(Artifact.named(filename, wheel.table("hashes").text("sha256"), location))
    asked = f"{package.name}=={package.version}" if package.version else package.name
    listing.add(written.path, asked, package.name, locked_wheels(files))
