"""Reads a channel's records, and the patches that it already has."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from gpu_arch.base.locations import is_url, local_path, redact
from gpu_arch.base.names import CONDA
from gpu_arch.base.source import unreadable
from gpu_arch.errors import DamagedError, InputError
from gpu_arch.net.http import Opener
from gpu_arch.net.remote import check_status, retrying
from gpu_arch.packages.artifact import Artifact
from gpu_arch.scan.inflate import unzstd
from gpu_arch.scan.stream import Allowance

INSTRUCTIONS = "patch_instructions.json"
TARBALLS, CONDAS = TABLES = ("packages", "packages.conda")
#: CEP 48's records are under this key: by extension, and then by the rest of the file's name.
V3 = "v3"
_V3_EXTENSIONS = ("tar.bz2", "conda")
_MAX_REPODATA = 2 << 30

Json = dict[str, Any]


@dataclass(frozen=True)
class ChannelRecord:
    """Describes a package in a channel. Its dependencies are `artifact.requires`."""

    subdir: str
    artifact: Artifact
    constrains: tuple[str, ...] = ()
    is_v3: bool = False


def table_of(filename: str) -> str:
    return CONDAS if filename.endswith(".conda") else TARBALLS


def _in_v3(document: Json) -> dict[str, Json]:
    """Return the fields of a document's v3 records, by their whole file names."""
    fields_by_name = {}
    for extension in _V3_EXTENSIONS:
        for stem, fields in document.get(V3, {}).get(extension, {}).items():
            fields_by_name[f"{stem}.{extension}"] = fields
    return fields_by_name


def conda_twin(filename: str) -> str:
    """Name the `.conda` to which conda-index also applies the patch for a `.tar.bz2`."""
    return filename.replace(".tar.bz2", ".conda")


class Channel:
    """Reads a channel that is given by a folder, a URL or a name.

    py-rattler is not used, since its queries hide a `.tar.bz2` behind its `.conda`.
    """

    def __init__(self, channel: str, opener: Opener | None) -> None:
        self._opener = opener
        self.location = _locate(channel).rstrip("/") or "/"
        self.remote = is_url(self.location)

    def path(self, subdir: str, filename: str) -> str:
        if self.remote:
            return f"{self.location}/{subdir}/{quote(filename)}"
        return os.path.join(self.location, subdir, filename)

    def repodata(self, subdir: str) -> Json | None:
        # A folder's patched repodata can show patches that the next indexing will no longer apply.
        preferred = "repodata.json.zst" if self.remote else "repodata_from_packages.json"
        repodata = self._tables(subdir, preferred)
        if repodata is None:
            return self._tables(subdir, "repodata.json")
        return repodata

    def instructions(self, subdir: str) -> Json:
        """Read the channel's patches. conda-index leaves a copy here, wherever it got them."""
        return self._tables(subdir, INSTRUCTIONS) or {}

    def unlisted(self, subdir: str, repodata: Json) -> list[Artifact]:
        """Return the packages in a local subdir that have not been indexed yet."""
        folder = self.path(subdir, "")
        if self.remote or not os.path.isdir(folder):
            return []
        listed = set(_in_v3(repodata))
        for key in (*TABLES, "removed"):
            listed.update(repodata.get(key) or ())
        try:
            names = sorted(set(os.listdir(folder)) - listed)
        except OSError as error:
            raise unreadable(folder, error) from None
        packages = []
        for name in names:
            artifact = Artifact.named(name, None, self.path(subdir, name), subdir)
            if artifact and artifact.ecosystem == CONDA:
                packages.append(artifact)
        return packages

    def records(self, subdir: str, repodata: Json, instructions: Json) -> Iterator[ChannelRecord]:
        """Yield the records as they will be once `instructions` have been applied."""
        patches = {name: instructions.get(name, {}) for name in TABLES}
        inherited = {conda_twin(name): patch for name, patch in patches[TARBALLS].items()}
        for table in TABLES:
            for name, fields in repodata.get(table, {}).items():
                if table == CONDAS:
                    fields = fields | inherited.get(name, {})
                fields = fields | patches[table].get(name, {})
                yield self._record(subdir, name, fields)
        v3_patches = _in_v3(instructions)
        for name, fields in _in_v3(repodata).items():
            record = self._record(subdir, name, fields | v3_patches.get(name, {}))
            yield replace(record, is_v3=True)

    def _record(self, subdir: str, name: str, fields: Json) -> ChannelRecord:
        sha256 = fields.get("sha256") or ""
        depends = fields.get("depends") or []
        constrains = fields.get("constrains") or []
        is_well_formed = (
            isinstance(sha256, str)
            and name == os.path.basename(name)
            and _is_list_of_text(depends)
            and _is_list_of_text(constrains)
        )
        artifact = None
        if is_well_formed:
            artifact = Artifact.named(name, sha256, self.path(subdir, name), subdir)
        if not artifact:
            raise DamagedError(
                f"the record of {name!r} in {redact(self.path(subdir, ''))} is malformed; "
                "correct its patch, or index the channel again"
            )
        return ChannelRecord(subdir, replace(artifact, requires=tuple(depends)), tuple(constrains))

    def _tables(self, subdir: str, filename: str) -> Json | None:
        path = self.path(subdir, filename)
        if self.remote:
            data = retrying(lambda: self._fetch(path))
            return None if data is None else parse_tables(data, redact(path))
        try:
            # `read_text` has a size limit, which a large channel's repodata exceeds.
            with open(path, "rb") as file:
                return parse_tables(file.read(), redact(path))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise unreadable(path, error) from None

    def _fetch(self, url: str) -> bytes | None:
        if not self._opener:
            raise InputError(f"cannot fetch {redact(url)} with --offline")
        allowance = Allowance(_MAX_REPODATA, "bytes of repodata")
        data = bytearray()
        with self._opener(url, {}) as response:
            if response.status == 404:
                return None
            check_status(url, response.status)
            if url.endswith(".zst"):
                return b"".join(unzstd(response.chunks, allowance))
            for chunk in response.chunks:
                allowance.spend(len(chunk))
                data += chunk
        return bytes(data)


def parse_tables(data: bytes, path: str) -> Json:
    """Parse repodata or patches. Both are tables from file names to fields."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise _unusable(path, f"it is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise _unusable(path, "it has no table of packages")

    version = document.get("patch_instructions_version", 1)
    if version not in (0, 1):
        raise InputError(
            f"{path} has patch_instructions_version {version!r}, and only the number 1 is "
            "known; correct it or upgrade gpu-arch"
        )
    v3 = document.get(V3, {})
    if not isinstance(v3, dict):
        raise _unusable(path, "it has no table of packages")
    tables = [document.get(key, {}) for key in TABLES]
    tables += [v3.get(extension, {}) for extension in _V3_EXTENSIONS]
    for table in tables:
        if not isinstance(table, dict):
            raise _unusable(path, "it has no table of packages")
        if not all(isinstance(fields, dict) for fields in table.values()):
            raise _unusable(path, "a package's entry is malformed")
    if not _is_list_of_text(document.get("removed") or []):
        raise _unusable(path, "a package's entry is malformed")
    return document


def _unusable(path: str, cause: str) -> DamagedError:
    return DamagedError(f"cannot use {path}: {cause}; correct it or write it again")


def _is_list_of_text(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _locate(channel: str) -> str:
    if is_url(channel):
        return channel
    path = local_path(channel)
    if os.path.isdir(path):
        return path
    if not path[:1].isalnum() or ":" in path or os.path.exists(path):
        raise InputError(f"the channel {redact(channel)!r} is not a folder; check the path")
    try:
        import rattler
    except ImportError:
        raise InputError(
            f"{channel!r} is not a folder; give a URL, or install py-rattler to use channel names"
        ) from None
    try:
        return str(rattler.Channel(channel).base_url)
    except Exception:  # its errors have no common base
        raise InputError(f"{channel!r} is no channel; give a folder, a URL or a name") from None
