"""Writes patches as conda-index and conda-forge read them. Patches that are there are kept."""

from __future__ import annotations

import copy
import glob
import io
import json
import os
import tarfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import yaml

from conda_gpu_arch.feedstock.repodata import (
    CONDAS,
    INSTRUCTIONS,
    TARBALLS,
    V3,
    Channel,
    ChannelRecord,
    Json,
    conda_twin,
    parse_tables,
    table_of,
)
from gpu_arch.base.files import read_text, save
from gpu_arch.base.source import unreadable
from gpu_arch.errors import InputError

_TARBALL = ".tar.bz2"
_MAX_TARBALL_CONTENT = 1 << 30
_MAX_TARBALL_MEMBERS = 1000
_HEADING = "# Written by `gpu-arch patch`: these builds have no code for the GPUs left out.\n"


@dataclass(frozen=True)
class Patch:
    """Adds one constraint to a record."""

    record: ChannelRecord
    spec: str


def index_instructions(
    existing: Json, patches: Sequence[Patch], records: Sequence[ChannelRecord]
) -> Json:
    """Return one subdir's instructions. They replace whole fields, so each list is in full."""
    instructions: Json = {TARBALLS: {}, CONDAS: {}, "revoke": [], "remove": []}
    instructions.update(copy.deepcopy(existing))
    instructions["patch_instructions_version"] = 1

    constraints = {}
    for patch in patches:
        if patch.record.is_v3:
            _add_to_v3(instructions, patch)
        else:
            constraints[patch.record.artifact.filename] = [*patch.record.constrains, patch.spec]

    # A `.conda` would inherit the patch of its `.tar.bz2`, unless it has a list of its own.
    records_by_name = {record.artifact.filename: record for record in records if not record.is_v3}
    for filename in list(constraints):
        twin = conda_twin(filename)
        if twin in records_by_name:
            constraints.setdefault(twin, list(records_by_name[twin].constrains))

    for filename, specs in constraints.items():
        fields = instructions[table_of(filename)].setdefault(filename, {})
        fields["constrains"] = specs
    return instructions


def _add_to_v3(instructions: Json, patch: Patch) -> None:
    """Add a patch in the shape that rattler applies. CEP 48 allows only specs with brackets."""
    filename = patch.record.artifact.filename
    extension = "conda" if table_of(filename) == CONDAS else "tar.bz2"
    table = instructions.setdefault(V3, {}).setdefault(extension, {})
    name, _, versions = patch.spec.partition(" ")
    fields = table.setdefault(filename.removesuffix(f".{extension}"), {})
    fields["constrains"] = [*patch.record.constrains, f'{name}[version="{versions}"]']


def saved_instructions(output: str, subdir: str) -> Json:
    """Read the patches that an earlier run, or the channel's owner, has put in the output."""
    if output.endswith(_TARBALL):
        data = _read_tarball(output).get(f"{subdir}/{INSTRUCTIONS}")
        return {} if data is None else parse_tables(data, output)
    if os.path.isdir(output):
        return Channel(output, None).instructions(subdir)
    return {}


def save_instructions(output: str, subdirs: Mapping[str, Json]) -> None:
    """Write the patches into a folder, or into a `.tar.bz2` for `--patch-generator`."""
    files = {}
    for subdir, instructions in subdirs.items():
        text = json.dumps(instructions, indent=2, sort_keys=True) + "\n"
        files[f"{subdir}/{INSTRUCTIONS}"] = text.encode()
    if not output.endswith(_TARBALL):
        for name, data in files.items():
            save(os.path.join(output, name), data)
        return
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:bz2") as archive:
        for name, data in (_read_tarball(output) | files).items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    save(output, buffer.getvalue())


def _read_tarball(path: str) -> dict[str, bytes]:
    """Read the patches in a `.tar.bz2`. Any other member would be lost, and so is an error."""
    if not os.path.isfile(path):
        return {}
    not_patches = InputError(f"{path} holds something other than patches; name another file")
    files = {}
    size = 0
    try:
        with tarfile.open(path, "r:bz2") as archive:
            for count, member in enumerate(archive):
                size += member.size
                if size > _MAX_TARBALL_CONTENT or count > _MAX_TARBALL_MEMBERS:
                    raise not_patches
                if member.isdir():
                    continue
                content = archive.extractfile(member) if member.isreg() else None
                if content is None or not member.name.endswith(f"/{INSTRUCTIONS}"):
                    raise not_patches
                files[member.name.removeprefix("./")] = content.read()
    except PermissionError as error:
        raise unreadable(path, error) from None
    except (tarfile.TarError, EOFError, OSError, ValueError):
        raise not_patches from None
    return files


def forge_yaml(patches: Sequence[Patch], path: str | None = None) -> str:
    """Return a file for conda-forge's `patch_yaml`: the text at `path`, and the new patches."""
    text = ""
    present: set[tuple[object, ...]] = set()
    if path and os.path.isfile(path):
        text = read_text(path)
        present = _read_forge_patches(text, path)

    # One YAML document has the files that share a name, a subdir and a spec.
    groups: dict[tuple[str, str, str], list[str]] = {}
    for patch in patches:
        record = patch.record
        pattern = glob.escape(record.artifact.filename)
        if (record.subdir, pattern, patch.spec) not in present:
            group = (record.artifact.name, record.subdir, patch.spec)
            groups.setdefault(group, []).append(pattern)
    if not groups:
        return text

    documents = []
    for (name, subdir, spec), patterns in sorted(groups.items()):
        condition = {
            "name": glob.escape(name),
            "subdir_in": subdir,
            "artifact_in": sorted(patterns),
            "timestamp_lt": int(time.time() * 1000),  # conda-forge requires a time limit
        }
        documents.append({"if": condition, "then": [{"add_constrains": spec}]})
    added = _HEADING + yaml.safe_dump_all(documents, sort_keys=False, width=float("inf"))
    if not text.strip():
        return added
    return f"{text.rstrip()}\n---\n{added}"


def _read_forge_patches(text: str, path: str) -> set[tuple[object, ...]]:
    """Return the subdir, the file pattern and the spec of each patch in a YAML file."""
    patches: set[tuple[object, ...]] = set()
    try:
        for document in yaml.safe_load_all(text):
            if document is None:
                continue
            subdirs = _as_list(document["if"].get("subdir_in"))
            patterns = _as_list(document["if"].get("artifact_in"))
            for step in document["then"]:
                patches.update(product(subdirs, patterns, _as_list(step.get("add_constrains"))))
        return patches
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}," if mark else path
        raise InputError(f"{where} is not YAML; correct it, or name another file") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{path} is not a file of conda-forge's patches; correct it, or name another"
        ) from None


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
