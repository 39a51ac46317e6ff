"""Scans the package that `declare` or `verify` is given, from a file or from an environment."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from conda_gpu_arch.feedstock.spec import Coverage
from gpu_arch.base.files import read_text
from gpu_arch.base.locations import is_url, redact
from gpu_arch.base.names import normalize
from gpu_arch.catalog.rules import Rules
from gpu_arch.cli.scan import scan_location
from gpu_arch.errors import DamagedError, InputError
from gpu_arch.evidence import Contents, contents_of_scan
from gpu_arch.evidence.reading import scan_installed_whole
from gpu_arch.model import KernelSet
from gpu_arch.packages.artifact import InstalledFiles
from gpu_arch.packages.metadata import conda_package
from gpu_arch.packages.platforms import platform_of, this_platform
from gpu_arch.scan import Library, Scan
from gpu_arch.scan.library import named_like_library

_ARCHIVES = (".conda", ".tar.bz2", ".whl")
#: The builds of one release for several Pythons have the same kernels.
_coverage = cache(Coverage)


@dataclass(frozen=True)
class Subject:
    """Holds a scanned package. `--core`, or else its rule, picks the libraries of `contents`."""

    label: str
    scan: Scan
    contents: Contents
    platform: str

    @cached_property
    def coverage(self) -> Coverage:
        return _coverage(self.contents.kernels, self.platform)

    @property
    def libraries(self) -> Sequence[Library]:
        """Return the libraries that the verdict rests on."""
        return [library for library in self.contents.libraries if library.groups]

    @cached_property
    def library_coverage(self) -> dict[str, Coverage]:
        core = self.coverage.kernels.core
        by_name = {}
        for library in self.libraries:
            by_name[library.name] = _coverage(KernelSet(library.groups, core=core), self.platform)
        return by_name


def add_core_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--core",
        action="append",
        default=[],
        type=lambda pattern: pattern.replace("\\", "/").rpartition("/")[2],
        metavar="PATTERN",
        help="a library that the package cannot work without, like 'libfoo.so*'; may be repeated",
    )


def is_location(text: str) -> bool:
    """Tell whether an argument is a path or a URL. As for pip, a folder needs a slash."""
    return (
        "/" in text
        or text in (".", "..")
        or text.lower().endswith(_ARCHIVES)
        or named_like_library(text)
        or (os.sep in text and os.path.exists(text))
    )


def load(what: str, args: argparse.Namespace, rules: Rules, prefix: str | None = None) -> Subject:
    """Scan a path, a URL, or the installed package of that name."""
    if is_url(what) and args.offline:
        raise InputError(f"cannot fetch {what} with --offline")
    scanned = scan_location(what, args) if is_location(what) else _scan_installed(what, prefix)
    package = scanned.package
    label = " ".join(filter(None, (package.name, package.version, package.build))) or redact(what)
    unmatched = [pattern for pattern in args.core if not scanned.core_libraries([pattern])]
    if unmatched:
        names = [library.name.rpartition("/")[2] for library in scanned.libraries]
        raise InputError(
            f"--core {unmatched[0]!r} matches no library with CUDA code in {label}; "
            + (f"it has {', '.join(names[:10])}" if names else "it has none: check the build")
        )
    platform = platform_of(package.subdir) if package.subdir else target_platform(args)
    return Subject(label, scanned, contents_of_scan(scanned, rules, args.core), platform)


def target_platform(args: argparse.Namespace) -> str:
    """Return the platform of an input that states none. Both build tools set this variable."""
    named = getattr(args, "platform", None) or os.environ.get("target_platform")  # noqa: SIM112
    return platform_of(named) if named else this_platform()


def _scan_installed(name: str, prefix: str | None) -> Scan:
    """Scan an installed package's files whole, to get the same result as from its archive."""
    # Both build tools name the environment under test in PREFIX.
    usual = (os.environ.get("PREFIX"), os.environ.get("CONDA_PREFIX"), sys.prefix)
    prefixes = [prefix] if prefix else list(dict.fromkeys(filter(None, usual)))
    for root in prefixes:
        path = _find_record(os.path.join(root, "conda-meta"), name)
        if not path:
            continue
        try:
            record = json.loads(read_text(path))
            package = conda_package(record)
            names = sorted({file.replace("\\", "/") for file in record["files"]})
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise DamagedError(f"{path} is not a package's record; install it again") from None
        return scan_installed_whole(InstalledFiles(package, root, names))
    raise InputError(
        f"{name!r} is not installed in {' or '.join(prefixes)}; "
        "give its environment with --prefix, or the path of a built package"
    )


def _find_record(folder: str, name: str) -> str | None:
    try:
        entries = sorted(os.listdir(folder))
    except OSError:
        return None
    names = {entry.rsplit("-", 2)[0]: entry for entry in entries if entry.endswith(".json")}
    alike = (entry for other, entry in names.items() if normalize(other) == normalize(name))
    entry = names.get(name) or next(alike, None)
    return os.path.join(folder, entry) if entry else None
