"""Scan a wheel, a conda package, a folder or a bare library."""

from __future__ import annotations

import glob
import os
import tarfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from typing import IO, cast

from gpu_arch.base.source import LocalFile, Progress, Source, unreadable
from gpu_arch.errors import DamagedError, InputError
from gpu_arch.packages.metadata import (
    Package,
    cuda_of_version_module,
    describes_package,
    is_metadata,
    is_version_module,
    parse_metadata,
)
from gpu_arch.scan import headers, zips
from gpu_arch.scan.inflate import unbzip2, unzstd
from gpu_arch.scan.library import is_binary, may_hold_code, read_library
from gpu_arch.scan.links import is_cuda_library
from gpu_arch.scan.result import Library, Scan
from gpu_arch.scan.stream import MAX_METADATA, Budget, Stream, stream_of

_BZIP2_MAGIC = b"BZh"
_MAX_THREADS = 4

#: Name, size and contents of the files in a package.
Files = Iterable[tuple[str, int, Stream]]


class Findings:
    """The libraries and metadata found in one package so far. Threads may share it."""

    def __init__(self, size: int) -> None:
        self.budget = Budget(size)
        self.libraries: list[Library] = []
        self._provides: set[str] = set()
        self._metadata: dict[str, bytes] = {}
        self._built_with: set[int] = set()

    def read(self, files: Files) -> None:
        for name, size, stream in files:
            file_name = name.rpartition("/")[2]
            if is_metadata(name):
                # Only one file of each name is kept, which bounds the memory.
                self._metadata[file_name] = stream.read(size)
                stream.drain()
            elif is_version_module(name):
                if size <= MAX_METADATA and (major := cuda_of_version_module(stream.read(size))):
                    self._built_with.add(major)
                stream.drain()
            elif may_hold_code(name):
                if is_cuda_library(file_name):
                    self._provides.add(file_name)
                if library := read_library(name, stream, size, self.budget):
                    self.libraries.append(library)

    def package(self) -> Package:
        package = Package()
        for name, data in sorted(self._metadata.items()):
            package = parse_metadata(name, data)
        return replace(package, built_with_cuda=min(self._built_with, default=None))

    def scan(self) -> Scan:
        libraries = sorted(self.libraries, key=lambda library: library.name)
        return Scan.of(libraries, self.package(), self._provides)


def scan_source(source: Source) -> Scan:
    """Scan a whole file. Its format is detected from its first bytes, not from its name."""
    findings = Findings(source.size)
    head = b"".join(source.chunks(0, min(source.size, headers.HEAD_SIZE)))
    starts_like_pe = head.startswith(headers.PE_MAGIC)
    try:
        if head.startswith(zips.ZIP_MAGIC):
            _read_zip(source, findings)
        elif head.startswith(_BZIP2_MAGIC):
            chunks = unbzip2(source.chunks(0, source.size), findings.budget.inflated)
            findings.read(tar_members(chunks, findings.budget))
        elif not is_binary(head) or (starts_like_pe and not headers.promised_size(head)):
            raise InputError(
                f"{source.name} is not a wheel, a conda package or a binary; "
                "if it should be one, download it again"
            )
        elif library := read_library(source.name, stream_of(source), source.size, findings.budget):
            findings.libraries.append(library)
        return findings.scan()
    except DamagedError as error:
        detail = str(error).removeprefix(f"{source.name}: ")
        raise DamagedError(f"{source.name} is damaged: {detail}; get a fresh copy") from None


def zip_files(source: Source, run: list[zips.ZipMember], budget: Budget) -> Files:
    """Yield the files in some zip members, including those inside a `.conda` file's tars."""
    for member, stream in zips.open_run(source, run, budget):
        if is_conda_component(member.name):
            yield from tar_members(unzstd(stream.take(member.size), budget.inflated), budget)
            stream.drain()
        else:
            yield member.name, member.size, stream


def is_conda_component(member: str) -> bool:
    return member.startswith(("pkg-", "info-")) and member.endswith(".tar.zst")


def _read_zip(source: Source, findings: Findings) -> None:
    budget = findings.budget
    chosen = [
        member
        for member in zips.members(source, budget)
        if member.size and (may_hold_code(member.name) or describes_package(member.name))
    ]
    if source.name.endswith(".conda") and sum(is_conda_component(m.name) for m in chosen) < 2:
        raise DamagedError("it lacks a part that every .conda file has")
    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool:
        jobs = [
            pool.submit(findings.read, zip_files(source, run, budget)) for run in zips.runs(chosen)
        ]
        try:
            for job in as_completed(jobs):
                job.result()
        finally:
            budget.inflated.cancel()
            pool.shutdown(cancel_futures=True)


def scan_folder(folder: str, progress: Progress | None = None) -> Scan:
    """Read every binary below a folder. Links are not followed, so each is counted once."""
    paths = sorted(_walk(folder))
    total = sum(size for _, size in paths)
    findings = Findings(total)
    report = (lambda amount, _: progress(amount, total)) if progress else None
    for path, size in paths:
        name = os.path.relpath(path, folder).replace(os.sep, "/")
        try:
            findings.read([(name, size, stream_of(LocalFile(path, report)))])
        except DamagedError as error:
            raise DamagedError(f"{folder} has a damaged file: {error}; get a fresh copy") from None
    if not findings.libraries and (pattern := _pattern_of_archives(folder)):
        raise InputError(f"{folder} holds packages, which are read only by name; give {pattern}")
    return replace(findings.scan(), package=Package())


def _pattern_of_archives(folder: str) -> str | None:
    """Return a pattern for the packages of a folder of wheels, or of a channel."""
    for pattern in ("*.whl", "*.conda", "*.tar.bz2", "*-*/*.conda", "*-*/*.tar.bz2"):
        if glob.glob(pattern, root_dir=folder):
            return os.path.join(folder, pattern)
    return None


def _walk(folder: str) -> Iterator[tuple[str, int]]:
    pending = [folder]
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    elif entry.is_file(follow_symlinks=False) and may_hold_code(entry.name):
                        yield entry.path, entry.stat().st_size
        except OSError as error:
            raise unreadable(folder, error) from None


class _ForwardFile:
    """A forward-only file for `tarfile`, whose stream mode copies its buffer for each header."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.last_read = b""

    def read(self, size: int) -> bytes:
        self.last_read = self._stream.read(size)
        return self.last_read

    def seek(self, position: int) -> None:
        self._stream.skip(position - self._stream.position)

    def tell(self) -> int:
        return self._stream.position


def tar_members(chunks: Iterator[bytes], budget: Budget) -> Files:
    """Yield each regular file in a tar archive. A stream is valid only until the next file."""
    stream = Stream(chunks)
    file = _ForwardFile(stream)
    try:
        archive = tarfile.TarFile(fileobj=cast("IO[bytes]", file))
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            budget.members.spend()
            if member.isreg() and member.size > 0:
                yield member.name.removeprefix("./"), member.size, Stream(stream.take(member.size))
    except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
        raise DamagedError(f"its tar archive is corrupt ({error})") from None
    if file.last_read.strip(b"\0"):  # `tarfile` takes a corrupt header for the end
        raise DamagedError("its tar archive is corrupt")
    stream.drain()
