"""Recognise a release that was published only to reserve its name."""

from __future__ import annotations

import ast
import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath

from gpu_arch.errors import GpuArchError
from gpu_arch.net.http import Opener
from gpu_arch.net.remote import read_start

#: An archive that is larger, or that holds a larger file, is never a placeholder.
MAX_SIZE = 1 << 16
_METADATA_FOLDERS = (".dist-info", ".egg-info")
_SOURCE_SUFFIXES = {".py", ".pyx", ".c", ".cc", ".cpp", ".cu", ".f90", ".go", ".rs"}


def is_placeholder_at(location: str, opener: Opener | None) -> bool:
    """Tell whether a wheel or sdist holds no code and no data. In doubt, return False."""
    try:
        archive = read_start(location, opener, MAX_SIZE + 1)
    except (OSError, GpuArchError):
        return False
    if not 0 < len(archive) <= MAX_SIZE:
        return False
    try:
        files = dict(_members(archive))
        if not any(path.match("*.dist-info/WHEEL") for path in files):
            files = _without_build_files(files)
        for path, content in files.items():
            if not _is_empty(path, content):
                return False
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, SyntaxError, ValueError):
        return False
    return True


def _members(archive: bytes) -> Iterator[tuple[PurePosixPath, bytes]]:
    if archive.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(archive)) as zip_file:
            for name in zip_file.namelist():
                with zip_file.open(name) as file:
                    yield PurePosixPath(name), file.read(MAX_SIZE + 1)
        return
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar_file:
        for member in tar_file:
            content = tar_file.extractfile(member) if member.isfile() else None
            if content:
                yield PurePosixPath(member.name), content.read(MAX_SIZE + 1)


def _without_build_files(sdist: dict[PurePosixPath, bytes]) -> dict[PurePosixPath, bytes]:
    """Remove the top-level files that only describe or build an sdist."""
    build_modules = {"setup"}
    for path, content in sdist.items():
        if path.name == "pyproject.toml":
            text = content.decode(errors="replace")
            build_modules.update(re.findall(r"""build-backend\s*=\s*["'](\w+)""", text))
    kept = {}
    for path, content in sdist.items():
        is_source = path.suffix in _SOURCE_SUFFIXES and path.stem not in build_modules
        if is_source or len(path.parts) > 2:
            kept[path] = content
    return kept


def _is_empty(path: PurePosixPath, content: bytes) -> bool:
    if any(part.endswith(_METADATA_FOLDERS) for part in path.parts):
        return True
    if path.suffix != ".py" or len(content) > MAX_SIZE:
        return not content.strip()
    return all(map(_is_only_a_notice, ast.parse(content).body))


def _is_only_a_notice(statement: ast.stmt) -> bool:
    """Tell whether a statement is only a docstring, a `__version__` or a message to the user."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
        return True
    notice = r"pass$|raise\b|import warnings$|print\(|warnings\.warn\(|__\w+__ = '"
    return re.match(notice, ast.unparse(statement)) is not None
