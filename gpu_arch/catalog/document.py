"""The catalog file format, which docs/catalog.md describes. Reading checks its invariants."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from typing import Any

from gpu_arch.catalog.coverage import SCHEMA, parse_document
from gpu_arch.catalog.rows import Build, Project
from gpu_arch.errors import GpuArchError, InputError
from gpu_arch.files import read_text
from gpu_arch.model import CudaVersion, Evidence, Group, KernelSet
from gpu_arch.model.architectures import isa_of
from gpu_arch.names import CONDA, PYPI, normalize
from gpu_arch.scan.result import optional_int, parse_groups

_SHA256 = re.compile(r"[0-9a-f]{64}")
# These reach suggested commands, where a leading dash would be an option.
_WORD = re.compile(r"\w[\w.+!-]*", re.ASCII)
_BUILD_FIELDS = frozenset(
    "ecosystem name version build platform cuda core groups requires requires_python yanked "
    "measured files".split()
)


@dataclass
class Document:
    """The contents of one catalog file."""

    projects: dict[str, Project] = field(default_factory=dict)
    builds: dict[tuple[str, ...], Build] = field(default_factory=dict)
    #: Declared rows as they were written, so that rewriting a file keeps them.
    declared: list[dict[str, Any]] = field(default_factory=list)

    def add(self, build: Build) -> None:
        """Add a build, or join it with another record of the same scanned file."""
        if known := self.builds.get(build.key):
            build = replace(build, files={**known.files, **build.files})
        self.builds[build.key] = build

    def update(self, other: Document) -> None:
        self.projects.update(other.projects)
        self.declared += [row for row in other.declared if row not in self.declared]
        for build in other.builds.values():
            self.add(build)

    def dumps(self) -> str:
        """The same contents give the same bytes, with a line for each build."""
        measured = sorted((b for b in self.builds.values() if b.files), key=_natural_order)
        rules = {name: _rule_row(rule) for name, rule in sorted(self.projects.items())}
        parts = [f'{{"schema": {SCHEMA}', f'"projects": {json.dumps(rules)}']
        parts.append(_lines("builds", map(_build_row, measured)))
        if self.declared:
            parts.append(_lines("declared", sorted(self.declared, key=json.dumps)))
        return ",\n".join(parts) + "}\n"


def _lines(key: str, rows: Iterable[object]) -> str:
    return f'"{key}": [\n' + ",\n".join(map(json.dumps, rows)) + "\n]"


def _natural_order(build: Build) -> list[str]:
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(12), part) for part in build.key]


def _rule_row(rule: Project) -> dict[str, object]:
    return {key: value for key, value in asdict(rule).items() if value and key != "name"}


def _build_row(build: Build) -> dict[str, object]:
    row = {
        "ecosystem": build.ecosystem,
        "name": build.name,
        "version": build.version,
        "build": build.build,
        "platform": build.platform,
        "cuda": build.kernels.cuda,
        "core": build.kernels.core,
        "groups": {str(group): group.size for group in build.kernels.groups},
        "requires": build.requires,
        "requires_python": build.requires_python,
        "yanked": build.yanked,
        "measured": build.measured,
        "files": dict(sorted(build.files.items())),
    }
    return {key: value for key, value in row.items() if value or key == "groups"}


def read_document(path: str) -> Document:
    return loads(read_text(path), path)


def loads(text: str, path: str) -> Document:
    data, document = parse_document(text, path), Document()
    where = "its top level"
    try:
        if unknown := set(data) - {"schema", "projects", "builds", "declared"}:
            raise ValueError(f"{min(unknown)!r} is not one of its parts")
        for name, rule in data.get("projects", {}).items():
            where = f"the project {name!r}"
            document.projects[name] = _project(name, rule)
        for kind, read in (("builds", _measured), ("declared", _declared)):
            for number, row in enumerate(data.get(kind, ()), 1):
                where = f"row {number} of {kind}"
                build = read(row)
                if document.builds.setdefault(build.key, build) is not build:
                    raise ValueError("it is there twice")
    except (GpuArchError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"the catalog {path} is not valid at {where}: {cause}; correct it or build it again"
        ) from None
    document.declared = list(data.get("declared", ()))
    return document


def _word(value: str) -> str:
    if not _WORD.fullmatch(value):
        raise ValueError(f"{value!r} is not a name or a version")
    return value


def _text(row: dict[str, Any], key: str) -> str:
    if not isinstance(value := row.get(key, ""), str):
        raise TypeError(f"{key} must be text")
    return value


def _texts(row: dict[str, Any], key: str) -> tuple[str, ...]:
    values = row.get(key, [])
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise TypeError(f"{key} must be a list of text")
    return tuple(values)


def _project(name: str, rule: dict[str, Any]) -> Project:
    if unknown := set(rule) - set(Project.__dataclass_fields__):
        raise ValueError(f"{min(unknown)!r} is not a field of a rule")
    if not rule["core"]:
        raise ValueError("it names no core library")
    return Project(
        name,
        _texts(rule, "core"),
        tuple(normalize(_word(package)) for package in _texts(rule, PYPI)),
        tuple(map(_word, _texts(rule, CONDA))),
        _text(rule, "placeholders_below"),
        bool(rule.get("stub_sdists")),
        bool(rule.get("vendor_binaries")),
        _text(rule, "indexes"),
    )


def _measured(row: dict[str, Any]) -> Build:
    files = row["files"]
    if row["ecosystem"] not in (PYPI, CONDA):
        raise ValueError(f"the ecosystem must be {PYPI} or {CONDA}")
    if not all(map(_SHA256.fullmatch, files.values())):
        raise ValueError("each file needs its SHA-256")
    if row["measured"] not in files:
        raise ValueError("the measured file is not among its files")
    if not _BUILD_FIELDS.issuperset(row):
        raise ValueError(f"{min(set(row) - _BUILD_FIELDS)!r} is not a field of a build")
    cuda = optional_int(row.get("cuda"))
    return Build(
        row["ecosystem"],
        _word(row["name"]),
        _word(row["version"]),
        _word(row["build"]) if "build" in row else "",
        _word(row["platform"]),
        KernelSet(parse_groups(row["groups"]), cuda, bool(row.get("core"))),
        files,
        row["measured"],
        requires=_texts(row, "requires"),
        requires_python=_text(row, "requires_python"),
        yanked=bool(row.get("yanked")),
    )


def _declared(row: dict[str, Any]) -> Build:
    if not _text(row, "source"):
        raise ValueError("a declared build must cite its source")
    return Build(
        PYPI,
        _word(row["name"]),
        _word(row["version"]),
        "",
        _word(row["platform"]),
        _declared_kernels(row["targets"], row["toolkit"] if row["targets"] else ""),
        source=row["source"],
        requires=_texts(row, "requires"),
        requires_python=_text(row, "requires_python"),
    )


@lru_cache(maxsize=256)
def _declared_kernels(names: str, toolkit_text: str) -> KernelSet:
    if not names.strip():
        return KernelSet(evidence=Evidence.DECLARED)
    toolkit = CudaVersion.parse(toolkit_text)
    isa = isa_of(toolkit)
    targets = frozenset(replace(t, isa=isa) if t.ptx else t for t in Group.parse(names).targets)
    return KernelSet((Group(targets),), toolkit.major, True, Evidence.DECLARED)
