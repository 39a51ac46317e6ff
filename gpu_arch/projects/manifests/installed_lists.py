"""Reads the output of `pip list` and `conda list`, which people save or paste into reports."""

from __future__ import annotations

import json
import re

from gpu_arch.base.names import normalize
from gpu_arch.errors import InputError
from gpu_arch.projects.manifests.conda_files import add_spec_text
from gpu_arch.projects.manifests.listing import FROM_SOURCE, Listing, Unjudged
from gpu_arch.projects.manifests.values import Table

PIP_HEADING = re.compile(r"^[^\S\n]*Package[^\S\n]+Version\b.*", re.MULTILINE)
CONDA_HEADING = re.compile(
    r"^(?:#? {0,8}Name[^\S\n]+Version[^\S\n]+Build\b|# packages in environment at ).*", re.MULTILINE
)
#: The rule below a heading, comments, and what pip says about itself after the table.
_NOT_A_ROW = re.compile(r"[-─ ]*$|#|\[notice\]|WARNING:|You should consider upgrading")
_NOT_A_PACKAGE = Unjudged("it is not a package and its version", is_mistake=True)


def read_pip_list(path: str, text: str, listing: Listing) -> None:
    for origin, cells in _rows(path, text, PIP_HEADING):
        if len(cells) < 2:
            listing.add(origin, " ".join(cells), "", _NOT_A_PACKAGE)
        elif "Editable" in text[:1000] and re.search(r"[/\\]", cells[-1]):
            listing.add(origin, cells[0], normalize(cells[0]), Unjudged(FROM_SOURCE))
        else:
            listing.add_requirement(origin, f"{cells[0]}=={cells[1]}")


def read_conda_list(path: str, text: str, listing: Listing) -> None:
    listing.installer = "conda"
    for origin, cells in _rows(path, text, CONDA_HEADING):
        if len(cells) < 3:
            listing.add(origin, " ".join(cells), "", _NOT_A_PACKAGE)
            continue
        name, version, build, *channel = cells
        add_spec_text(origin, f"{name}={version}={build}", listing)
        if channel and channel[0] != "pypi" and channel[0] not in listing.channels:
            listing.channels.append(channel[0])


def read_json_list(path: str, text: str, listing: Listing) -> None:
    """Read the output of `pip list --format=json` or `conda list --json`."""
    try:
        document = Table({"packages": json.loads(text)}, path)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}); correct it") from None
    for package in document.tables("packages"):
        name, version = package.text("name"), package.text("version")
        if not name or not version:
            raise InputError(f"{path} is JSON, but not a list of packages; name another file")
        if "build_string" in package:
            listing.installer = "conda"
            add_spec_text(path, f"{name}={version}={package.text('build_string')}", listing)
        elif "editable_project_location" in package:
            listing.add(path, name, normalize(name), Unjudged(FROM_SOURCE))
        else:
            listing.add_requirement(path, f"{name}=={version}")


def _rows(path: str, text: str, heading: re.Pattern[str]) -> list[tuple[str, list[str]]]:
    """Return each row's origin and cells. Text above the heading is the pasted command."""
    rows = []
    is_in_table = False
    for number, line in enumerate(text.split("\n"), 1):
        if heading.match(line):
            is_in_table = True
        elif is_in_table and not _NOT_A_ROW.match(line.strip()):
            rows.append((f"{path}, line {number}", line.split()))
    return rows
