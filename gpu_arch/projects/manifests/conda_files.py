"""Reads conda's files: `environment.yml`, explicit files, spec lists and locks."""

from __future__ import annotations

import os
import re

from gpu_arch.base.locations import is_url, url_filename
from gpu_arch.base.names import CONDA, normalize
from gpu_arch.errors import InputError
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.packages.platforms import platform_of
from gpu_arch.projects.manifests.listing import (
    FROM_SOURCE,
    CondaEnvironment,
    Listing,
    Locked,
    Unjudged,
    beside,
)
from gpu_arch.projects.manifests.pip_file import PipReader, logical_lines
from gpu_arch.projects.manifests.secrets import SHELL_VARIABLE, expand_variables
from gpu_arch.projects.manifests.values import Table

#: The build strings that `conda list` gives to what pip has installed.
_PIP_BUILDS = ("pypi_0", "<pip>")
#: conda-lock keeps wheels in the comments of an explicit file.
_PIP_COMMENT = re.compile(r"# pip (?P<requirement>\S+ @ \S+)")
_SHA256 = re.compile(r"(?:sha256[:=])?([0-9a-f]{64})")


def read_explicit(path: str, text: str, listing: Listing) -> None:
    listing.installer = "conda"
    for line in logical_lines(text):
        if line.text.upper() != "@EXPLICIT":
            _add_file(f"{path}, line {line.number}", line.text, os.path.dirname(path), listing)
    for number, raw_line in enumerate(text.split("\n"), 1):
        comment = _PIP_COMMENT.match(raw_line)
        if comment:
            listing.add_requirement(f"{path}, line {number}", comment["requirement"])


def read_specs(path: str, text: str, listing: Listing) -> None:
    """Read a file for `conda create --file`, such as `conda list --export` writes."""
    listing.installer = "conda"
    listing.dry_run = ["conda", "create", "--dry-run", "--name", "check", "--file", path]
    for line in logical_lines(text):
        add_spec_text(f"{path}, line {line.number}", line.text, listing)


def read_environment(document: Table, listing: Listing) -> None:
    listing.dry_run = ["conda", "env", "create", "--dry-run", "--file", document.path]
    for channel in document.texts("channels"):
        if channel != "nodefaults":
            listing.channels.append(expand_variables(channel, SHELL_VARIABLE))
    is_closed = "nodefaults" in document.texts("channels")
    listing.conda_environments.append(
        CondaEnvironment(channels=tuple(listing.channels), adds_configured_channels=not is_closed)
    )

    # YAML's aliases can repeat an item any number of times, so each is taken once.
    specs: dict[str, None] = {}
    sections: dict[int, object] = {}
    for item in document.items("dependencies"):
        if isinstance(item, str):
            specs[item.strip()] = None
        else:
            sections[id(item)] = item

    # The specs come first, since they say which Python the pip section is for.
    origin = document.origin("dependencies")
    for spec in specs:
        add_spec_text(origin, spec, listing)
    reader = PipReader(listing)
    for section in sections.values():
        if not isinstance(section, dict) or set(section) != {"pip"}:
            mistake = Unjudged("it is neither a spec nor a pip section", is_mistake=True)
            listing.add(origin, "an item", "", mistake)
            continue
        items = Table(section, document.path).texts("pip")
        reader.read_items(document.origin("pip"), items, os.path.dirname(document.path))
    reader.finish()


def add_spec_text(origin: str, text: str, listing: Listing, group: str = "") -> None:
    """Add a spec, or the address of a package."""
    if text.endswith((".conda", ".tar.bz2")) and "\0" not in text:
        _add_file(origin, text, "", listing)
        return
    try:
        spec = CondaSpec.parse(text)
    except InputError as error:
        listing.add(origin, text, "", Unjudged(str(error), is_mistake=True), group)
        return
    if spec.build in _PIP_BUILDS:
        listing.add_requirement(origin, f"{spec.name}=={spec.plain_version}", group)
        return
    if spec.name == "python" and not group:
        version = spec.plain_version
        listing.require_python(f"=={version}" if "." in version else spec.versions)
    listing.add(origin, text, spec.name, spec, group)


def _artifact_at(location: str, sha256: str | None) -> Artifact | None:
    """Describe the conda package or wheel at a location. The folder names a package's platform."""
    url = location.replace("\\", "/")
    folder = url.partition("?")[0].rpartition("/")[0]
    return Artifact.named(url_filename(url), sha256, location, folder.rpartition("/")[2])


def _add_file(origin: str, written: str, folder: str, listing: Listing) -> None:
    location, _, digest = expand_variables(written, SHELL_VARIABLE).partition("#")
    if not is_url(location) and not location.startswith("file:"):
        location = os.path.join(folder, os.path.expanduser(location))
    sha256 = _SHA256.fullmatch(digest.lower())
    file = _artifact_at(location, sha256[1] if sha256 else None)
    if file and not file.filename.endswith(".whl"):
        listing.add(origin, written.partition("#")[0], file.name, Locked((file,)))
    else:
        mistake = Unjudged("it is not the address of a conda package", is_mistake=True)
        listing.add(origin, written, "", mistake)


def read_pixi_lock(document: Table, listing: Listing) -> None:
    if document.text("version") not in ("4", "5", "6", "7"):
        raise InputError(
            f"{document.path} is in a version of pixi's format that is not known; "
            "renew it with `pixi lock`, or upgrade gpu-arch"
        )
    records = {_pixi_location(record): record for record in document.tables("packages")}
    # Since version 7 a platform can have a name of its own.
    subdirs = {}
    for platform in document.tables("platforms"):
        subdirs[platform.text("name")] = platform.text("subdir")

    seen = set()
    environments = document.table("environments")
    for name in sorted(environments, key=lambda name: name != "default"):
        if not listing.reads_group(name):
            continue
        group = "" if name == "default" else normalize(name)
        by_platform = environments.table(name).table("packages")
        for key in by_platform:
            if platform_of(subdirs.get(key) or key) != listing.interpreter.platform:
                continue
            for reference in by_platform.tables(key):
                location = _pixi_location(reference)
                if location not in seen:
                    seen.add(location)
                    record = records.get(location, reference)
                    _add_locked(record, location, record.text("sha256"), group, listing)


def _pixi_location(record: Table) -> str:
    """Return a record's address, which was under `url` or `path` until version 6."""
    for key in ("conda", "pypi", "conda_source", "url", "path"):
        if key in record:
            return record.text(key)
    return ""


def read_conda_lock(document: Table, listing: Listing) -> None:
    if document.text("version") not in ("1", "2"):
        raise InputError(f"{document.path} is in a newer version of its format; upgrade gpu-arch")
    seen = set()
    for package in document.tables("package"):
        if platform_of(package.text("platform")) != listing.interpreter.platform:
            continue
        categories = package.texts("categories") or [package.text("category") or "main"]
        group = listing.group_among(categories, main="main")
        location = expand_variables(package.text("url"), SHELL_VARIABLE)
        if group is not None and location not in seen:
            seen.add(location)
            _add_locked(package, location, package.table("hash").text("sha256"), group, listing)


def _add_locked(record: Table, location: str, sha256: str, group: str, listing: Listing) -> None:
    artifact = _artifact_at(beside(record.path, location.removeprefix("direct+")), sha256)
    if not artifact:
        name = normalize(record.text("name"))
        listing.add(record.path, name or location, name, Unjudged(FROM_SOURCE), group)
        return
    asked = f"{artifact.name}=={artifact.version}"
    if artifact.ecosystem == CONDA:
        asked = f"{artifact.name}={artifact.version}={artifact.build}"
        if artifact.name == "python" and not group:
            listing.require_python(f"=={artifact.version}")
    listing.add(record.path, asked, artifact.name, Locked((artifact,)), group)
