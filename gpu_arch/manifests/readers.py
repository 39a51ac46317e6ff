"""Hands each kind of file to its reader."""

from __future__ import annotations

from collections.abc import Callable

from gpu_arch.manifests import (
    cog,
    conda_files,
    conda_locks,
    installed_lists,
    known_keys,
    pdm,
    pixi,
    poetry,
)
from gpu_arch.manifests.formats import Format, Manifest, not_understood
from gpu_arch.manifests.listing import Entry, Listing, Unjudged
from gpu_arch.manifests.pip_file import PipReader, logical_lines
from gpu_arch.manifests.pylock import read_pylock
from gpu_arch.manifests.pyproject import read_pyproject
from gpu_arch.manifests.uv_lock import read_uv_lock
from gpu_arch.manifests.uv_settings import UvSettings
from gpu_arch.manifests.values import Table

_DOCUMENT_READERS: dict[Format, Callable[[Table, Listing], None]] = {
    Format.PYPROJECT: read_pyproject,
    Format.PYLOCK: read_pylock,
    Format.UV_LOCK: read_uv_lock,
    Format.POETRY_LOCK: poetry.read_poetry_lock,
    Format.PDM_LOCK: pdm.read_pdm_lock,
    Format.PIXI: pixi.read_pixi,
    Format.PIXI_LOCK: conda_locks.read_pixi_lock,
    Format.ENVIRONMENT: conda_files.read_environment,
    Format.CONDA_LOCK: conda_locks.read_conda_lock,
    Format.COG: cog.read_cog,
}
_TEXT_READERS: dict[Format, Callable[[str, str, Listing], None]] = {
    Format.CONDA_EXPLICIT: conda_files.read_explicit,
    Format.CONDA_SPECS: conda_files.read_specs,
    Format.CONDA_LIST: installed_lists.read_conda_list,
    Format.PIP_LIST: installed_lists.read_pip_list,
    Format.JSON_LIST: installed_lists.read_json_list,
}
_INSTALLERS = {
    Format.UV_LOCK: "uv",
    Format.POETRY_LOCK: "poetry",
    Format.PDM_LOCK: "pdm",
    Format.PIXI: "pixi",
    Format.PIXI_LOCK: "pixi",
    Format.ENVIRONMENT: "conda",
    Format.CONDA_EXPLICIT: "conda",
    Format.CONDA_SPECS: "conda",
    Format.CONDA_LOCK: "conda",
    Format.CONDA_LIST: "conda",
    Format.COG: "cog",
}
_TOP_LEVEL_KEYS = {
    Format.PYLOCK: known_keys.PYLOCK,
    Format.UV_LOCK: known_keys.UV_LOCK,
    Format.POETRY_LOCK: known_keys.POETRY_LOCK,
    Format.PDM_LOCK: known_keys.PDM_LOCK,
    Format.PIXI_LOCK: known_keys.PIXI_LOCK,
    Format.CONDA_LOCK: known_keys.CONDA_LOCK,
    Format.ENVIRONMENT: known_keys.ENVIRONMENT,
}
#: The formats that leave an installer something to solve.
_REQUESTS = (Format.PYPROJECT, Format.PIXI, Format.ENVIRONMENT, Format.CONDA_SPECS, Format.COG)


def read_manifest(manifest: Manifest, listing: Listing) -> None:
    """Read anything but a requirements file."""
    listing.installer = _INSTALLERS.get(manifest.format, listing.installer)
    listing.is_lock = manifest.format not in _REQUESTS
    if manifest.format in _TOP_LEVEL_KEYS:
        known_keys.name_others(manifest.document, _TOP_LEVEL_KEYS[manifest.format], listing)
    if manifest.format in _DOCUMENT_READERS:
        _DOCUMENT_READERS[manifest.format](manifest.document, listing)
    else:
        _TEXT_READERS[manifest.format](manifest.path, manifest.text, listing)


class RequirementsFiles:
    """The requirements files of one command."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._reader = PipReader(listing)
        installer = ["uv", "pip"] if listing.installer == "uv" else ["gpu-arch", "pip"]
        listing.dry_run = [*installer, "install", "--dry-run"]

    def read(self, manifest: Manifest) -> None:
        count_before = len(self._listing.entries)
        self._reader.read(manifest.path, manifest.text)
        _refuse_if_mostly_mistakes(manifest, self._listing.entries[count_before:])
        self._listing.dry_run += ["-r", manifest.path]

    def finish(self) -> None:
        self._reader.finish()
        if self._listing.installer == "uv":
            UvSettings.for_uv_pip().apply_to_requirements(self._listing)


def _refuse_if_mostly_mistakes(manifest: Manifest, entries: list[Entry]) -> None:
    """Any text can be taken for a requirements file, and one that is not must not pass as fine."""
    mistakes = []
    for entry in entries:
        if isinstance(entry.what, Unjudged) and entry.what.is_mistake:
            mistakes.append((entry.origin, entry.what.reason))
    if not mistakes:
        return
    line_count = sum(1 for _ in logical_lines(manifest.text))
    if 2 * len(mistakes) > max(line_count, len(entries)):
        origin, reason = mistakes[0]
        what = "not a requirements file, since most of its lines are not understood"
        raise not_understood(manifest.path, what, f"{origin}: {reason}")
