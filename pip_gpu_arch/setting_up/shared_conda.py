"""Puts a copy of gpu-arch into a conda's base, so that its users depend on nothing outside it.

The copy runs on the base's own Python, whichever release that comes to be. So it takes no module
that is compiled for one release: py-rattler's binary serves them all, PyYAML and tomli also come as
source, and conda brings a zstd of its own.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import re
import shutil
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement

from gpu_arch.base import processes
from gpu_arch.base.names import CONDA_LINK, normalize
from gpu_arch.doctor.journal import interruptible
from gpu_arch.doctor.protection import Entry, Kind
from gpu_arch.errors import InputError
from pip_gpu_arch.hook import ToolLocation
from pip_gpu_arch.setting_up import conda_loader, hook_files, steps
from pip_gpu_arch.setting_up.hook_files import SHARED_CONDA_LINK

#: Its place in a base. The name has the version of the format.
_COPIES = os.path.join("lib", "gpu-arch-copy-1")
#: These are of no use without their compiled modules. isal only makes scans faster.
_LEFT_OUT = ("backports-zstd", "isal")
#: Bytecode, modules for one Python, scripts, and files that name the place of the original.
_NOT_COPIED = re.compile(r"__pycache__|\.(cpython-|cp)3\d+[^/]*$|^\.\./|\.pth$|direct_url\.json$")
_SECONDS_TO_COMPILE = 300


def enable(base: str) -> str:
    """Copy gpu-arch into a base, link conda to the copy, and return the folder that holds it."""
    python = hook_files.conda_python(base)
    files = _files_to_copy()
    copies = os.path.join(base, _COPIES)
    copy = os.path.join(copies, _fingerprint(files))
    links = []
    for site, version in hook_files.conda_sites(python).items():
        tool = ToolLocation(python.executable, [copy, site])
        links += hook_files.conda_link_steps(
            site, version, tool, SHARED_CONDA_LINK, is_optional=False
        )

    # An earlier copy stays in use until this one is whole, and each link leads to it.
    is_new = not os.path.isdir(copy)
    try:
        with interruptible():
            if is_new:
                _write_copy(files, copy, python.executable)
            _open_to_all([Path(copies), Path(copy), *Path(copy).rglob("*")])
            steps.write_all(links, for_all_users=True)
    except BaseException:
        if is_new:
            shutil.rmtree(copy, ignore_errors=True)
            shutil.rmtree(f"{copy}.partial", ignore_errors=True)
            steps.take_back([Entry(Kind.HOLDER, copies)])
        raise
    _remove_links(base, CONDA_LINK)
    for earlier in Path(copies).iterdir():
        if earlier != Path(copy):
            shutil.rmtree(earlier, ignore_errors=True)
    return copies


def disable(base: str) -> None:
    """Remove the links of `enable` and of `setup` from a base, and then the copy."""
    hook_files.check_conda_base(base)
    _remove_links(base, SHARED_CONDA_LINK)
    _remove_links(base, CONDA_LINK)
    try:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(os.path.join(base, _COPIES))
    except OSError as error:
        raise InputError(f"cannot remove {error.filename}: {error.strerror}") from None


def _remove_links(base: str, name: str) -> None:
    library = "Lib" if os.name == "nt" else "lib/python3*"
    entries = []
    for site in glob.glob(os.path.join(glob.escape(base), library, "site-packages")):
        entries += [Entry(Kind.HOLDER, os.path.dirname(site)), Entry(Kind.HOLDER, site)]
        entries += hook_files.link_entries(site, name)
    steps.take_back(entries)


def _files_to_copy() -> dict[str, Path]:
    """Return the files of gpu-arch and of all that it depends on, by their paths in the copy."""
    files = {}
    waiting, seen = ["gpu-arch"], set(_LEFT_OUT)
    while waiting:
        name = normalize(waiting.pop())
        if name in seen:
            continue
        seen.add(name)
        try:
            installed = distribution(name)
        except PackageNotFoundError:
            raise InputError(f"{name} is not installed; reinstall gpu-arch") from None
        if not installed.files:
            raise InputError(f"{name} does not list its files; install gpu-arch with uv or pipx")
        for file in installed.files:
            files[file.as_posix()] = Path(file.locate())
        for requirement in map(Requirement, installed.requires or ()):
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                waiting.append(requirement.name)

    # An editable install does not list its source.
    for spec in filter(None, map(find_spec, conda_loader.OURS)):
        package = Path(spec.origin or "").parent
        for path in package.rglob("*"):
            files[path.relative_to(package.parent).as_posix()] = path

    wanted = {}
    for name, path in sorted(files.items()):
        if path.is_file() and not _NOT_COPIED.search(name) and not os.path.isabs(name):
            wanted[name] = path
    return wanted


def _fingerprint(files: dict[str, Path]) -> str:
    digest = hashlib.sha256()
    for name, path in files.items():
        status = path.stat()
        digest.update(os.fsencode(f"{name} {status.st_size} {status.st_mtime_ns}\n"))
    return digest.hexdigest()[:12]


def _open_to_all(paths: list[Path]) -> None:
    for path in paths:
        wanted, mode = 0o555 if path.is_dir() else 0o444, path.stat().st_mode
        if mode & wanted != wanted:
            path.chmod(mode | wanted)


def _write_copy(files: dict[str, Path], copy: str, python: str) -> None:
    """Write a copy that all users can read. It gets its name only when it is whole."""
    partial = f"{copy}.partial"
    owners_umask = os.umask(0o022)
    try:
        for name, path in files.items():
            target = Path(partial, name)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
        # Other users cannot store bytecode here, and would compile the plugin at each command.
        packages = [os.path.join(partial, name) for name in conda_loader.RUN_IN_CONDA]
        processes.run([python, "-I", "-m", "compileall", "-q", *packages], _SECONDS_TO_COMPILE)
        os.rename(partial, copy)
    except OSError as error:
        folder = os.path.dirname(copy)
        raise InputError(f"cannot copy gpu-arch to {folder}: {error.strerror}") from None
    finally:
        os.umask(owners_umask)
