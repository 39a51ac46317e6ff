"""Source releases whose builds need something, or break."""

import io
import tarfile

from tests.support.packages import wheel

BACKEND = """
import os, shutil, sys, zipfile

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    if BREAKS_AT == "metadata":
        sys.exit("too old")
    zipfile.ZipFile(WHEEL).extractall(folder)
    return next(name for name in os.listdir(folder) if name.endswith(".dist-info"))

def build_wheel(folder, config_settings=None, metadata_directory=None):
    if BREAKS_AT == "wheel":
        sys.exit("too old")
    shutil.copy(WHEEL, folder)
    return WHEEL
"""
CODE = "def work():\n    return 1\n"


def source_release(
    folder, name, version, build_requires=(), breaks_at=None, files=None, sources=None
):
    """`breaks_at` is "metadata" or "wheel". `files` go into the wheel, `sources` into the sdist."""
    built = wheel(folder, name, version, {f"{name}.py": CODE, **(files or {})})
    project = f"[build-system]\nrequires = {list(build_requires)}\n"
    project += "build-backend = 'backend'\nbackend-path = ['.']\n"
    files = {
        "pyproject.toml": project.encode(),
        "backend.py": f"WHEEL = {built.name!r}\nBREAKS_AT = {breaks_at!r}\n{BACKEND}".encode(),
        f"{name}.py": CODE.encode(),
        built.name: built.read_bytes(),
        **(sources or {}),
    }
    built.unlink()
    with tarfile.open(folder / f"{name}-{version}.tar.gz", "w:gz") as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def strangers_sdist(folder, name, version):
    """Publish an sdist, and return the path of the file that it creates if any of it is run."""
    trace = folder / "it was run"
    backend = f"open({str(trace)!r}, 'w').close()\nWHEEL = '{name}-{version}-py3-none-any.whl'\n"
    backend += f"BREAKS_AT = None\n{BACKEND}"
    source_release(folder, name, version, sources={"backend.py": backend.encode()})
    return trace
