"""List an environment's packages from pip's and conda's records, without importing any."""

from __future__ import annotations

import contextlib
import csv
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from gpu_arch.base.files import read_text
from gpu_arch.base.locations import local_path
from gpu_arch.base.names import CONDA, PYPI, normalize
from gpu_arch.catalog.fields import MALFORMED, is_word
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence.reading import is_library
from gpu_arch.packages.artifact import InstalledFiles
from gpu_arch.packages.metadata import Package, conda_package, is_version_module, wheel_package

_NOT_SOURCE = ("build", "node_modules", "__pycache__", "site-packages")
_RECORDS = (".dist-info", ".egg-info", "EGG-INFO")
_MAX_FOLDERS = 5_000
_TOP_MODULE = re.compile(r"(?!__)[A-Za-z_]\w*(/.*\.py|\.py|\.[\w-]+\.(so|pyd)|\.pyd)")


@dataclass(frozen=True, eq=False)
class Installed:
    """A package in an environment, as its installer recorded it.

    `libraries` maps paths from `root` to their recorded sizes. `direct` means that the package
    came from a folder, a file or a URL, and not from an index.
    """

    package: Package
    root: str
    record: str
    libraries: Mapping[str, int | None] = field(default_factory=dict)
    installer: str = ""
    direct: bool = False
    channel: str = ""
    #: The `version.py` files that may state the CUDA version it was built with.
    version_modules: tuple[str, ...] = ()

    @property
    def files(self) -> InstalledFiles:
        return InstalledFiles(self.package, self.root, [*self.libraries, *self.version_modules])

    @property
    def name(self) -> str:
        return self.package.name

    @property
    def is_conda(self) -> bool:
        return self.package.ecosystem == CONDA

    @property
    def modules(self) -> list[str]:
        """The top-level names by which it is imported. A conda package's are not known."""
        names = set()
        for line in _text(self.record, "RECORD").split("\n"):
            path = line.partition(",")[0]
            if _TOP_MODULE.fullmatch(path):
                names.add(re.split(r"[./]", path)[0])
        return sorted(names or _text(self.record, "top_level.txt").split())

    @property
    def size(self) -> int:
        """The bytes of its libraries, which are nearly all of a CUDA package."""
        paths = filter(os.path.isfile, map(self.path, self.libraries))
        return sum(map(os.path.getsize, paths))

    def path(self, library: str) -> str:
        return os.path.normpath(os.path.join(self.root, library))

    def __str__(self) -> str:
        return f"{self.name} {self.package.version} {self.package.build}".strip()


def installed_packages(
    folders: Sequence[str], prefixes: Sequence[str] = (), names: Collection[str] | None = None
) -> list[Installed]:
    """List the conda packages in `prefixes`, then the other packages in `folders`.

    Of two packages with one name, Python imports the first. `names` limits the records read.
    """
    conda: list[Installed] = []
    owned: dict[str, Installed] = {}
    for prefix in prefixes:
        for one, records in _conda_packages(prefix, names):
            conda.append(one)
            owned.update(dict.fromkeys(records, one))
    first: dict[str, Installed] = {}
    for folder in folders:
        records_here = [path for path in _entries(folder) if path.endswith(_RECORDS)]
        # The newest comes first, since an interrupted upgrade leaves the old record behind.
        for record in sorted(records_here, key=modified, reverse=True):
            if names is not None and _name_of(record) not in names:
                continue
            package = _metadata(record)
            # pip also ignores a record with an invalid name. In a command, it could be an option.
            if not is_word(package.name):
                continue
            installer = _text(record, "INSTALLER").strip()
            owner = owned.get(record)
            # conda recipes install with pip, and some leave `pip` in the INSTALLER file.
            if owner and (installer in ("", "conda") or _is_older(record, owner.record)):
                first.setdefault(package.name, owner)
            elif package.name not in first:
                first[package.name] = _python_package(package, folder, record, installer)
    return [*conda, *(one for one in first.values() if not one.is_conda)]


def installed_names(folders: Sequence[str], prefixes: Sequence[str] = ()) -> set[tuple[str, str]]:
    """Return each package's ecosystem and name, without opening its record."""
    names = set()
    for folder in folders:
        names |= {(PYPI, _name_of(path)) for path in _entries(folder) if path.endswith(_RECORDS)}
    for prefix in prefixes:
        names |= {(CONDA, name) for name, _ in _conda_records(prefix)}
    return names


def _conda_records(prefix: str) -> Iterator[tuple[str, str]]:
    for path in _entries(os.path.join(prefix, "conda-meta")):
        if path.endswith(".json"):
            yield os.path.basename(path).rsplit("-", 2)[0], path


def _name_of(record: str) -> str:
    return normalize(os.path.basename(record).partition("-")[0].removesuffix(".egg"))


def _is_older(record: str, conda_record: str) -> bool:
    """Tell whether conda wrote a package's metadata, and pip has not overwritten it since."""
    return modified(os.path.join(record, "INSTALLER")) <= modified(conda_record)


def modified(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0.0


def _entries(folder: str) -> list[str]:
    try:
        return [os.path.join(folder, name) for name in sorted(os.listdir(folder))]
    except OSError:
        return []


def _text(folder: str, name: str) -> str:
    path = os.path.join(folder, name)
    with contextlib.suppress(GpuArchError):
        return read_text(path) if os.path.isfile(path) else ""
    return ""


def _metadata(record: str) -> Package:
    text = _text(record, "METADATA") or _text(record, "PKG-INFO")
    # An egg lists its requirements apart, those without a condition first.
    needs = ("\n" + _text(record, "requires.txt")).partition("\n[")[0].split("\n")
    return wheel_package("".join(f"Requires-Dist: {one}\n" for one in needs if one) + text)


def _conda_packages(
    prefix: str, names: Collection[str] | None
) -> Iterator[tuple[Installed, set[str]]]:
    """Yield each conda package with the Python metadata folders that it owns."""
    for package_name, path in _conda_records(prefix):
        if names is not None and package_name not in names:
            continue
        with contextlib.suppress(*MALFORMED):
            record = json.loads(read_text(path))
            files = [name.replace("\\", "/") for name in record.get("files", ())]
            libraries = dict.fromkeys(filter(is_library, files))
            channel = str(record.get("channel") or "")
            package = conda_package(record)
            if not is_word(package.name):
                continue
            modules = tuple(filter(is_version_module, files))
            one = Installed(package, prefix, path, libraries, CONDA, False, channel, modules)
            metadata = (name for name in files if name.endswith(("/METADATA", "/PKG-INFO")))
            yield one, {os.path.dirname(one.path(name)) for name in metadata}


def _python_package(package: Package, folder: str, record: str, installer: str) -> Installed:
    libraries: dict[str, int | None] = {}
    lines = _text(record, "RECORD").split("\n")
    with contextlib.suppress(csv.Error):
        for row in csv.reader(line for line in lines if _may_name_library(line)):
            if is_library(row[0]):
                sized = len(row) > 2 and row[2].isdecimal() and len(row[2]) < 20
                libraries[row[0]] = int(row[2]) if sized else None
    sources: list[str] = []
    direct = _text(record, "direct_url.json")
    with contextlib.suppress(*MALFORMED):
        origin = json.loads(direct)
        if origin["dir_info"]["editable"]:
            sources.append(local_path(origin["url"]))
    if lines == [""]:  # an egg, or a system's package
        tops = _text(record, "top_level.txt").split() or [package.name.replace("-", "_")]
        sources += (os.path.join(folder, top) for top in tops if top.isidentifier())
        beside = (os.path.basename(path) for path in _entries(folder))
        libraries |= {n: None for n in beside if n.partition(".")[0] in tops and is_library(n)}
    libraries |= dict.fromkeys(_libraries_below(sources))
    is_direct = bool(direct) or lines == [""]
    paths = (line.partition(",")[0] for line in lines if "/version.py," in line)
    modules = tuple(filter(is_version_module, paths))
    return Installed(package, folder, record, libraries, installer, is_direct, "", modules)


def _may_name_library(line: str) -> bool:
    line = line.lower()
    return ".so" in line or ".dll" in line or ".pyd" in line or ".fatbin" in line


def _libraries_below(sources: Iterable[str]) -> Iterator[str]:
    """Yield the libraries built in source folders, skipping build folders and environments."""
    for source in sources:
        for folder, below, names in islice(os.walk(source), _MAX_FOLDERS):
            if "pyvenv.cfg" in names or "conda-meta" in below:
                below.clear()
                continue
            below[:] = sorted(n for n in below if n not in _NOT_SOURCE and not n.startswith("."))
            yield from (os.path.join(folder, name) for name in names if is_library(name))
