"""Tells a file's format, and a project's installer, and passes the file to the right reader."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase
from typing import NamedTuple

from gpu_arch.base.workspace import PROJECT_FILE, is_script, nearest_project, script_toml
from gpu_arch.errors import InputError
from gpu_arch.projects.manifests import (
    conda_files,
    installed_lists,
    known_keys,
    pdm,
    pixi,
    poetry,
    uv,
)
from gpu_arch.projects.manifests.declared import dynamic_files, standard_requirements
from gpu_arch.projects.manifests.listing import Listing, ListingEntry, Unjudged, beside
from gpu_arch.projects.manifests.pip_file import PipReader, logical_lines, read_cog
from gpu_arch.projects.manifests.pylock import read_pylock
from gpu_arch.projects.manifests.uv_settings import UvSettings
from gpu_arch.projects.manifests.values import Table, parse_toml, parse_yaml, read_toml


class Format(Enum):
    REQUIREMENTS = auto()
    PYPROJECT = auto()
    SCRIPT = auto()
    PYLOCK = auto()
    UV_LOCK = auto()
    POETRY_LOCK = auto()
    PDM_LOCK = auto()
    PIXI = auto()
    PIXI_LOCK = auto()
    ENVIRONMENT = auto()
    CONDA_EXPLICIT = auto()
    CONDA_SPECS = auto()
    CONDA_LOCK = auto()
    CONDA_LIST = auto()
    PIP_LIST = auto()
    JSON_LIST = auto()
    COG = auto()


@dataclass(frozen=True)
class Manifest:
    """A file in a known format. `document` is empty unless the file is TOML or YAML."""

    format: Format
    text: str
    document: Table

    @property
    def path(self) -> str:
        return self.document.path


class _Foreign(NamedTuple):
    """A kind of file that people mistake for a list of requirements. It is refused."""

    what: str
    remedy: str
    #: Globs for its name, in lower case.
    names: tuple[str, ...] = ()
    #: A pattern for a line that identifies it.
    line: str = ""


_ANOTHER_FILE = (
    "give a requirements file, pyproject.toml, pixi.toml, environment.yml, or the lock of one"
)
_FROM_IMAGE = (
    "check the requirements file that it installs, or the image's packages: "
    "`docker run --rm IMAGE pip list > packages.txt`"
)
_FROM_ENVIRONMENT = "check what it installs: `pip list > packages.txt` in its environment"
_BY_PIP = "to see what it installs, run `gpu-arch pip install --dry-run .` in its folder"
_BY_PIPENV = "check the output of `pipenv requirements`"
_FOREIGN = (
    _Foreign(
        "a Dockerfile",
        _FROM_IMAGE,
        ("dockerfile", "dockerfile.*", "*.dockerfile", "containerfile", "containerfile.*"),
        r"FROM +(?:--\S+ +)?[\w$][^\s=<>]*(?: +[Aa][Ss] +\S+)? *$",
    ),
    _Foreign("a Compose file", _FROM_IMAGE, (), r"services: *$"),
    _Foreign("an Apptainer definition", _FROM_ENVIRONMENT, (), r"Bootstrap: "),
    _Foreign("a setuptools project", _BY_PIP, ("setup.py", "setup.cfg")),
    _Foreign("Pipenv's lock", _BY_PIPENV, ("pipfile.lock",), r' *"pipfile-spec":'),
    _Foreign("a Pipfile", _BY_PIPENV, ("pipfile",), r"\[packages\]"),
    _Foreign(
        "a conda recipe",
        "hold the built package to its declaration with `gpu-arch verify`",
        ("meta.yaml", "recipe.yaml"),
    ),
    _Foreign("a file of uv's settings", "give the pyproject.toml beside it", ("uv.toml",)),
    _Foreign("a notebook", _FROM_ENVIRONMENT, ("*.ipynb",)),
    _Foreign(
        "a Python script with no inline dependencies", "list them with `uv add --script`", ("*.py",)
    ),
    _Foreign("a script", _FROM_ENVIRONMENT, ("*.sh", "*.bat", "*.ps1", "makefile"), r"\A#! */"),
    _Foreign("a web page", "download the raw file", (), r"(?i:<!doctype html|<html\b)"),
    _Foreign("a pointer of Git LFS", "run `git lfs pull`", (), r"\Aversion https://git-lfs"),
    _Foreign("a document", _ANOTHER_FILE, ("*.md", "*.rst", "readme", "license")),
)

_TOML_LINE = re.compile(
    r"^\[(project|workspace|dependency-groups|\[packages?\]|tool\.[\w.-]+)\]", re.MULTILINE
)
_YAML_LINE = re.compile(r"^(dependencies|environments|package|build) *:", re.MULTILINE)
_EXPORTED_SPEC = re.compile(r"^[\w.-]+=[\w.!+*]+=[\w.*+]+ *$", re.MULTILINE)
_TOML_NAMES = ("*.toml", "*.py.lock", "uv.lock", "poetry.lock", "pdm.lock")
_YAML_NAMES = ("*.yml", "*.yaml", "pixi.lock")
USUAL_FILES = (PROJECT_FILE, "pixi.toml", "requirements.txt", "environment.yml")

#: The tables that show PDM to be a project's installer, and not only its build backend.
_SIGNS_OF_PDM = ("source", "resolution", "dev-dependencies")
_FILES_BESIDE = {"uv.lock": "uv", "uv.toml": "uv", "poetry.lock": "poetry", "pdm.lock": "pdm"}


class _DocumentReader(NamedTuple):
    read: Callable[[Table, Listing], None]
    #: Empty if the format does not decide the installer.
    installer: str = ""
    #: The known top-level keys, unless the reader checks them itself.
    keys: frozenset[str] = frozenset()


_DOCUMENT_READERS = {
    Format.PYLOCK: _DocumentReader(read_pylock, "", known_keys.PYLOCK),
    Format.UV_LOCK: _DocumentReader(uv.read_uv_lock, "uv", known_keys.UV_LOCK),
    Format.POETRY_LOCK: _DocumentReader(poetry.read_poetry_lock, "poetry", known_keys.POETRY_LOCK),
    Format.PDM_LOCK: _DocumentReader(pdm.read_pdm_lock, "pdm", known_keys.PDM_LOCK),
    Format.PIXI: _DocumentReader(pixi.read_pixi, "pixi"),
    Format.PIXI_LOCK: _DocumentReader(conda_files.read_pixi_lock, "pixi", known_keys.PIXI_LOCK),
    Format.ENVIRONMENT: _DocumentReader(
        conda_files.read_environment, "conda", known_keys.ENVIRONMENT
    ),
    Format.CONDA_LOCK: _DocumentReader(conda_files.read_conda_lock, "conda", known_keys.CONDA_LOCK),
    Format.COG: _DocumentReader(read_cog, "cog"),
}
_TEXT_READERS = {
    Format.CONDA_EXPLICIT: conda_files.read_explicit,
    Format.CONDA_SPECS: conda_files.read_specs,
    Format.CONDA_LIST: installed_lists.read_conda_list,
    Format.PIP_LIST: installed_lists.read_pip_list,
    Format.JSON_LIST: installed_lists.read_json_list,
}
#: The formats that an installer still has to resolve. The others are locks.
_UNRESOLVED = (
    Format.PYPROJECT,
    Format.SCRIPT,
    Format.PIXI,
    Format.ENVIRONMENT,
    Format.CONDA_SPECS,
    Format.COG,
)


def identify(path: str, text: str) -> Manifest:
    """Parse a file and tell its format. Raises InputError, saying what the file is if known."""
    name = os.path.basename(path).lower()
    inline = script_toml(text) if is_script(path) else None
    if inline is not None:
        return Manifest(Format.SCRIPT, text, parse_toml(path, inline))
    _refuse_foreign(path, name, text)
    if _is_named(name, _TOML_NAMES) or _TOML_LINE.search(text):
        document = parse_toml(path, text)
        return Manifest(_toml_format(document), text, document)
    if _is_named(name, _YAML_NAMES) or _YAML_LINE.search(text):
        document = parse_yaml(path, text)
        return Manifest(_yaml_format(document), text, document)
    return Manifest(_text_format(path, text), text, Table({}, path))


def _not_understood(path: str, what: str, remedy: str = _ANOTHER_FILE) -> InputError:
    return InputError(f"{path} is {what}; {remedy}")


def _is_named(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _refuse_foreign(path: str, name: str, text: str) -> None:
    # `Dockerfile.requirements.txt` is a requirements file.
    is_list_by_name = name.endswith((".txt", ".in"))
    for kind in _FOREIGN:
        by_name = _is_named(name, kind.names) and not is_list_by_name
        by_line = kind.line and re.search(f"^(?:{kind.line})", text, re.MULTILINE)
        if by_name or by_line:
            raise _not_understood(path, f"{kind.what}, which is not read", kind.remedy)


def _toml_format(document: Table) -> Format:
    if "lock-version" in document:
        return Format.PYLOCK
    metadata = document.table("metadata")
    if "lock_version" in metadata:
        return Format.PDM_LOCK
    if "content-hash" in metadata or "lock-version" in metadata:
        return Format.POETRY_LOCK
    if "version" in document and ("package" in document or "requires-python" in document):
        return Format.UV_LOCK
    if pixi.is_workspace(document) or os.path.basename(document.path) == "pixi.toml":
        return Format.PIXI

    if lists_requirements(document):
        return Format.PYPROJECT
    if "build-system" in document or document.table("tool").values:
        raise _not_understood(document.path, "a pyproject.toml that lists no requirements", _BY_PIP)
    raise _not_understood(document.path, "TOML, but not in a format that is known")


def lists_requirements(pyproject: Table) -> bool:
    """Tell whether a `pyproject.toml` leads to packages, or only configures tools."""
    tools = pyproject.table("tool")
    is_standard = "project" in pyproject or "dependency-groups" in pyproject
    is_workspace = "workspace" in tools.table("uv")
    return is_standard or is_workspace or "poetry" in tools or "pixi" in tools


def usual_file() -> str | None:
    """Find this folder's project file, or else the project that the folder is in.

    A `pyproject.toml` that only configures tools is the last choice.
    """
    present = list(filter(os.path.isfile, USUAL_FILES))
    for name in present[:-1]:
        if name != PROJECT_FILE or lists_requirements(read_toml(name)):
            return name
    if present:
        return present[-1]
    above = nearest_project(os.curdir)
    return os.path.relpath(above) if above else None


def _yaml_format(document: Table) -> Format:
    if "dependencies" in document:
        return Format.ENVIRONMENT
    if "version" in document and "environments" in document:
        return Format.PIXI_LOCK
    if "version" in document and "package" in document:
        return Format.CONDA_LOCK
    build = document.values.get("build")
    if isinstance(build, dict) and any(key.startswith("python_") for key in build):
        return Format.COG
    raise _not_understood(
        document.path, "YAML with no `dependencies`, and in no other known format"
    )


def _text_format(path: str, text: str) -> Format:
    start = text.lstrip()[:100]
    if re.match(r"\[\s*[{\]]", start):
        return Format.JSON_LIST
    if start.startswith("{"):
        raise _not_understood(path, "JSON, but not in a format that is known")
    lines = (line.text.upper() for line in logical_lines(text))
    if "@EXPLICIT" in text.upper() and "@EXPLICIT" in lines:
        return Format.CONDA_EXPLICIT
    if "conda create --name <env> --file" in text[:500]:
        return Format.CONDA_SPECS
    if installed_lists.CONDA_HEADING.search(text):
        return Format.CONDA_LIST
    if installed_lists.PIP_HEADING.search(text):
        return Format.PIP_LIST
    # Without its heading, an export is known by its build strings, which pip has no syntax for.
    if _EXPORTED_SPEC.search(text) and "==" not in text:
        return Format.CONDA_SPECS
    return Format.REQUIREMENTS


def read_manifest(manifest: Manifest, listing: Listing) -> None:
    """Read any file but a requirements file."""
    listing.is_lock = manifest.format not in _UNRESOLVED
    if manifest.format is Format.PYPROJECT:
        _read_pyproject(manifest.document, listing)
    elif manifest.format is Format.SCRIPT:
        listing.installer = "uv"
        listing.dry_run = ["uv", "sync", "--dry-run", "--script", manifest.path]
        listing.require_python(manifest.document.text("requires-python"))
        uv.read_uv_project(manifest.document, listing)
    elif manifest.format in _TEXT_READERS:
        _TEXT_READERS[manifest.format](manifest.path, manifest.text, listing)
    else:
        reader = _DOCUMENT_READERS[manifest.format]
        listing.installer = reader.installer or listing.installer
        if reader.keys:
            listing.report_unknown(manifest.document, reader.keys)
        reader.read(manifest.document, listing)


def read_requirements(manifests: list[Manifest], listing: Listing) -> None:
    """Read the requirements files of one command."""
    is_uv = listing.installer == "uv"
    listing.dry_run = ["uv" if is_uv else "gpu-arch", "pip", "install", "--dry-run"]
    reader = PipReader(listing)
    for manifest in manifests:
        count_before = len(listing.entries)
        reader.read(manifest.path, manifest.text)
        _refuse_if_mostly_mistakes(manifest, listing.entries[count_before:])
        listing.dry_run += ["-r", manifest.path]
    reader.finish()
    if is_uv:
        UvSettings.for_uv_pip().apply_to_requirements(listing)


def _refuse_if_mostly_mistakes(manifest: Manifest, entries: list[ListingEntry]) -> None:
    """Refuse text that was taken for a requirements file but is not one."""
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
        raise _not_understood(manifest.path, what, f"{origin}: {reason}")


def _installer_of(document: Table) -> str:
    """Name a project's installer, from its `[tool]` tables or else from the files beside it."""
    tools = document.table("tool")
    if "pixi" in tools and pixi.is_workspace(tools.table("pixi")):
        return "pixi"
    if "poetry" in tools and "dependencies" in tools.table("poetry") and "project" not in document:
        return "poetry"
    for name in ("uv", "poetry"):
        if name in tools:
            return name
    if any(key in tools.table("pdm") for key in _SIGNS_OF_PDM):
        return "pdm"
    for filename, installer in _FILES_BESIDE.items():
        if os.path.isfile(beside(document.path, filename)):
            return installer
    return "uv" if uv.root_of(document.path) else "pip"


def _read_pyproject(document: Table, listing: Listing) -> None:
    for project in (document, *uv.members_of(document)):
        listing.require_python(project.table("project").text("requires-python"))
        _report_dynamic(project, listing)
    installer = _installer_of(document)
    if installer == "pip" and listing.installer == "uv":
        installer = "uv"
    listing.installer = installer

    folder = os.path.dirname(document.path) or os.curdir
    if installer == "pixi":
        pixi.read_pixi_project(document, listing)
    elif installer == "poetry":
        listing.dry_run = ["poetry", "install", "--dry-run", "--directory", folder]
        poetry.read_poetry_project(document, listing)
    elif installer == "pdm":
        listing.dry_run = ["pdm", "install", "--dry-run", "--project", folder]
        pdm.read_pdm_project(document, listing)
    elif installer == "uv":
        listing.dry_run = ["uv", "sync", "--dry-run", "--project", folder]
        uv.read_uv_project(document, listing)
    else:
        listing.dry_run = ["gpu-arch", "pip", "install", "--dry-run", os.path.join(folder, "")]
        for declared in standard_requirements(document, listing):
            listing.add_requirement(declared.origin, declared.text, declared.group)


def _report_dynamic(document: Table, listing: Listing) -> None:
    project = document.table("project")
    if "dependencies" in document.table("tool").table("poetry"):
        return
    groups = set(dynamic_files(document))
    is_read = {"dependencies": "" in groups, "optional-dependencies": bool(groups - {""})}
    for key in is_read:
        if key in project.texts("dynamic") and not is_read[key]:
            reason = "they are dynamic; check the file that the build backend reads them from"
            listing.add(project.origin(key), key, "", Unjudged(reason))
