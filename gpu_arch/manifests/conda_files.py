"""conda's `environment.yml`, explicit files and lists of specs."""

from __future__ import annotations

import os
import re

from gpu_arch.errors import InputError
from gpu_arch.locations import is_url, url_filename
from gpu_arch.manifests.conda_environments import CondaEnvironment
from gpu_arch.manifests.listing import Listing, Locked, Unjudged
from gpu_arch.manifests.pip_file import PipReader, logical_lines
from gpu_arch.manifests.secrets import SHELL_VARIABLE, expand_variables
from gpu_arch.manifests.values import Table
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.conda_spec import CondaSpec

#: The build strings that `conda list` gives to what pip has installed.
_PIP_BUILDS = ("pypi_0", "<pip>")
#: conda-lock keeps wheels in the comments of an explicit file.
_PIP_COMMENT = re.compile(r"# pip (?P<requirement>\S+ @ \S+)")
_SHA256 = re.compile(r"(?:sha256[:=])?([0-9a-f]{64})")


def read_explicit(path: str, text: str, listing: Listing) -> None:
    for line in logical_lines(text):
        if line.text.upper() != "@EXPLICIT":
            _add_file(f"{path}, line {line.number}", line.text, os.path.dirname(path), listing)
    for number, raw_line in enumerate(text.split("\n"), 1):
        comment = _PIP_COMMENT.match(raw_line)
        if comment:
            listing.add_requirement(f"{path}, line {number}", comment["requirement"])


def read_specs(path: str, text: str, listing: Listing) -> None:
    """A file for `conda create --file`, such as `conda list --export` writes."""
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
        lines = dict.fromkeys(Table(section, document.path).texts("pip"))
        for line in logical_lines("\n".join(lines)):
            reader.line(document.origin("pip"), line.text, os.path.dirname(document.path))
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


def add_installed(origin: str, name: str, version: str, build: str, listing: Listing) -> None:
    """Add a row of `conda list`."""
    if build in _PIP_BUILDS:
        listing.add_requirement(origin, f"{name}=={version}")
    else:
        add_spec_text(origin, f"{name}={version}={build}", listing)


def artifact_at(location: str, sha256: str | None) -> Artifact | None:
    """The conda package or wheel at a URL or path. A package's folder is its platform."""
    url = location.replace("\\", "/")
    folder = url.partition("?")[0].rpartition("/")[0]
    return Artifact.named(url_filename(url), sha256, location, folder.rpartition("/")[2])


def _add_file(origin: str, written: str, folder: str, listing: Listing) -> None:
    location, _, digest = expand_variables(written, SHELL_VARIABLE).partition("#")
    if not is_url(location) and not location.startswith("file:"):
        location = os.path.join(folder, os.path.expanduser(location))
    sha256 = _SHA256.fullmatch(digest.lower())
    file = artifact_at(location, sha256[1] if sha256 else None)
    if file and not file.filename.endswith(".whl"):
        listing.add(origin, written.partition("#")[0], file.name, Locked((file,)))
    else:
        mistake = Unjudged("it is not the address of a conda package", is_mistake=True)
        listing.add(origin, written, "", mistake)
