"""Scan remote, local and installed builds, and cache each kind of scan under its own key.

Only a scan of a whole file is cached under the file's bare hash, because catalogs and repodata
patches are made from those.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gpu_arch.base.locations import is_url, local_path
from gpu_arch.base.names import PYPI
from gpu_arch.base.source import LocalFile, unreadable
from gpu_arch.context import Context
from gpu_arch.errors import FetchError
from gpu_arch.model import Evidence
from gpu_arch.packages.artifact import Artifact, InstalledFiles
from gpu_arch.packages.metadata import cuda_of_version_module, is_version_module
from gpu_arch.scan import Scan, scan
from gpu_arch.scan.library import may_hold_code, named_like_library, read_binary
from gpu_arch.scan.result import is_core

#: The cached result of a probe that found nothing, so that it is not repeated.
INCONCLUSIVE = Scan(evidence=Evidence.NONE)


class WholeScan(NamedTuple):
    scan: Scan
    #: The hash of the bytes that were scanned.
    sha256: str
    size: int | None = None


def cached_scan(identity: str, artifact: Artifact, context: Context) -> Scan | None:
    """Return the best cached scan of a file. `identity` is its hash, or a substitute for one."""
    cache, core = context.cache, _core_of(artifact, context)
    for key in (identity, _installed_key(identity, core), _probe_key(identity, core)):
        if earlier := cache.get(key):
            return earlier
    return None


def probe_start(identity: str | None, artifact: Artifact, context: Context) -> Scan:
    """Scan the start of a remote file's core library. Return INCONCLUSIVE if that fails."""
    from gpu_arch.net.remote import NoRangesError, RemoteFile
    from gpu_arch.scan.probe import probe

    if not context.opener or not artifact.location or artifact.filename.endswith(".tar.bz2"):
        return INCONCLUSIVE
    core = _core_of(artifact, context)
    with context.activity(f"reading the start of {artifact.filename}") as progress:
        try:
            source = RemoteFile(artifact.location, context.opener, progress)
            probed = probe(source, core) or INCONCLUSIVE
        except NoRangesError:
            return INCONCLUSIVE  # another server may do better, so this is not kept
    if identity:
        context.cache.put(_probe_key(identity, core), probed)
    return probed


def scan_whole(artifact: Artifact, context: Context, identity: str | None = None) -> WholeScan:
    """Scan all of a local or remote file, at most once for each hash."""
    from gpu_arch.scan.packages import scan_source

    if artifact.sha256 and (cached := context.cache.get(artifact.sha256)):
        return WholeScan(cached, artifact.sha256)
    location = artifact.location or artifact.filename
    with context.activity(f"reading {artifact.filename}") as progress:
        if not is_url(location):
            whole = WholeScan(scan(location, progress=progress), sha256_of_path(location))
        elif context.download:
            with context.download(artifact, progress) as copy:
                whole = WholeScan(scan_source(copy), artifact.sha256 or _sha256(copy), copy.size)
        else:
            raise FetchError(f"cannot fetch {artifact.filename} when offline")
    for key in {whole.sha256, identity or whole.sha256}:
        context.cache.put(key, whole.scan)
    return whole


def requirements_in(artifact: Artifact, context: Context) -> tuple[str, ...]:
    """Read a wheel's requirements, fetching only its metadata."""
    from gpu_arch.net.remote import RemoteFile
    from gpu_arch.scan import zips
    from gpu_arch.scan.packages import Findings, zip_files

    if artifact.ecosystem != PYPI or not artifact.location:
        return ()
    file: LocalFile | RemoteFile
    if artifact.is_local:
        file = LocalFile(local_path(artifact.location))
    elif context.opener:
        file = RemoteFile(artifact.location, context.opener)
    else:
        return ()
    findings = Findings(file.size)
    for member in list(zips.members(file, findings.budget)):
        if member.name.endswith(".dist-info/METADATA"):
            findings.read(zip_files(file, [member], findings.budget))
    return findings.package().requires


def scan_local(location: str, context: Context) -> Scan:
    """Scan a local package, or return the cached scan if the file has not changed."""
    path = local_path(location)
    key = f"file {_file_identity(path)}"
    if cached := context.cache.get(key):
        return cached
    with context.activity(f"reading {os.path.basename(path)}") as progress:
        scanned = scan(path, progress=progress)
    context.cache.put(key, scanned)
    return scanned


def scan_installed(installed: InstalledFiles, context: Context) -> Scan:
    """Scan an installed package's libraries quickly, by their sections."""
    core = _core_of(installed.artifact, context)
    scanned = Scan()
    # Windows DLLs must be read whole, so try the core libraries alone first.
    if deciding := deciding_files(installed, context):
        scanned = _scan_files(installed, deciding, context)
    if not scanned.core_libraries(core):
        libraries = [name for name in installed.names if is_library(name)]
        scanned = _scan_files(installed, libraries, context)
    package = installed.package
    if scanned.libraries or scanned.host_libraries:
        package = replace(package, built_with_cuda=_built_with_cuda(installed))
    scanned = replace(scanned, package=package)
    # An empty scan may mean that files were deleted, so it is not cached for the archive.
    if installed.sha256 and scanned.libraries:
        context.cache.put(_installed_key(installed.sha256, core), scanned)
    return scanned


def scan_installed_whole(installed: InstalledFiles) -> Scan:
    """Scan every byte of an installed package, which gives the same result as its archive."""
    from gpu_arch.scan.packages import Findings
    from gpu_arch.scan.stream import stream_of

    files = {}
    for name in sorted(set(installed.names)):
        path = os.path.join(installed.root, name)
        if may_hold_code(name) and not os.path.islink(path):
            files[name] = LocalFile(path)
    findings = Findings(sum(file.size for file in files.values()))
    findings.read((name, file.size, stream_of(file)) for name, file in files.items())
    package = replace(installed.package, built_with_cuda=_built_with_cuda(installed))
    return replace(findings.scan(), package=package)


def deciding_files(installed: InstalledFiles, context: Context) -> list[str]:
    """List a package's core libraries, and those of any vendor's project that it bundles."""
    core = _core_of(installed.artifact, context)
    if not core:
        return []
    for rule in context.rules.covered():
        if rule.vendor_binaries:
            core += rule.core
    # The cheap test comes first, since a framework has over ten thousand files.
    return [name for name in installed.names if may_hold_code(name) and is_core(name, core)]


def is_library(name: str) -> bool:
    """Tell whether a file is a library. Loose cubins are not: packages pick one at run time."""
    return named_like_library(name) and not name.endswith(".cubin")


def _scan_files(installed: InstalledFiles, names: Sequence[str], context: Context) -> Scan:
    paths = _real_files(installed.root, names)
    if not paths:
        return Scan()
    key = "installed " + " ".join(_file_identity(path) for path in paths.values())
    if cached := context.cache.get(key):
        return cached
    binaries = [read_binary(path, name) for name, path in paths.items()]
    scanned = Scan.of(binaries, file_names=installed.names)
    context.cache.put(key, scanned)
    return scanned


def _real_files(root: str, names: Sequence[str]) -> dict[str, str]:
    """Map the names of existing files to their paths, counting each library once.

    A link within an environment is an alias, but some installers link every file to their cache.
    """
    paths = {name: os.path.join(root, name) for name in sorted(set(names))}
    paths = {name: path for name, path in paths.items() if os.path.isfile(path)}
    regular = {name: path for name, path in paths.items() if not os.path.islink(path)}
    if regular:
        return regular
    inside = os.path.join(os.path.realpath(root), "")
    targets = {os.path.realpath(path): name for name, path in paths.items()}
    return {name: target for target, name in targets.items() if not target.startswith(inside)}


def _built_with_cuda(installed: InstalledFiles) -> int | None:
    modules = [name for name in installed.names if is_version_module(name.replace("\\", "/"))]
    for name in sorted(modules):
        try:
            with open(os.path.join(installed.root, name), "rb") as file:
                cuda = cuda_of_version_module(file.read())
        except OSError:
            continue
        if cuda:
            return cuda
    return None


def _core_of(artifact: Artifact, context: Context) -> tuple[str, ...]:
    rule = context.rules.of(artifact.ecosystem, artifact.name)
    return rule.core if rule else ()


def _probe_key(identity: str, core: tuple[str, ...]) -> str:
    return f"probe {identity} {core}"


def _installed_key(identity: str, core: tuple[str, ...]) -> str:
    return f"installed from {identity} {core}"


def _file_identity(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError as error:
        raise unreadable(path, error) from None
    return repr((os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def sha256_of_path(location: str) -> str:
    return _sha256(LocalFile(local_path(location)))


def _sha256(file: LocalFile) -> str:
    digest = hashlib.sha256()
    for chunk in file.chunks(0, file.size):
        digest.update(chunk)
    return digest.hexdigest()
