"""Small but real wheels, sdists and conda packages, around the compiled binaries."""

import hashlib
import io
import json
import sys
import tarfile
import zipfile
from pathlib import Path

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BINARIES = Path(__file__).parent.parent / "binaries"


def binary(name):
    """The bytes of a file in tests/binaries. A library needs no suffix."""
    return (BINARIES / (name if "." in name else f"{name}.so")).read_bytes()


def _bytes(content):
    return content.encode() if isinstance(content, str) else content


def _write_zip(path, files, method):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return path


def _tar(files, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(_bytes(content))
            member.mode = 0o755 if name.startswith("bin/") else 0o644
            archive.addfile(member, io.BytesIO(_bytes(content)))
    return buffer.getvalue()


def _metadata(name, version, requires=(), extras=()):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    return "\n".join([*lines, *(f"Requires-Dist: {text}" for text in requires), ""])


def wheel(folder, name, version, files=None, requires=(), extras=(), tag="py3-none-any"):
    stem = f"{name.replace('-', '_')}-{version}"
    contents = {
        **(files or {}),
        f"{stem}.dist-info/METADATA": _metadata(name, version, requires, extras),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    record = f"{stem}.dist-info/RECORD"
    contents[record] = "".join(f"{member},,\n" for member in [*contents, record])
    return _write_zip(Path(folder) / f"{stem}-{tag}.whl", contents, zipfile.ZIP_DEFLATED)


LINUX = "py3-none-manylinux1_x86_64"


def torch_wheel(folder, version, kernels, cuda="12.4", requires=(), tag=LINUX, files=None):
    """Laid out as torch is. With no `kernels` it is a CPU build."""
    contents = {
        "torch/__init__.py": "",
        "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda if kernels else None!r}\n",
        "torch/lib/libtorch_cpu.so": binary("cpu"),
        **({"torch/lib/libtorch_cuda.so": binary(kernels)} if kernels else {}),
        **(files or {}),
    }
    return wheel(folder, "torch", version, contents, requires, tag=tag)


def cudnn_wheel(folder, version, kernels, cuda=12, tag=LINUX, files=None):
    contents = {"nvidia/cudnn/lib/libcudnn_ops.so.9": binary(kernels), **(files or {})}
    return wheel(folder, f"nvidia-cudnn-cu{cuda}", version, contents, tag=tag)


def linked_to(kernels, cuda):
    """A test binary, as if it were linked to the runtime of another CUDA major."""
    return binary(kernels).replace(b"libcudart.so.12", f"libcudart.so.{cuda}".encode())


def cuda_wheel(folder, name, version, kernels, cuda=12, requires=(), extras=()):
    """A package with one library of kernels, and one that links the runtime."""
    top = name.replace("-", "_")
    files = {f"{top}/_C.so": linked_to(kernels, cuda)}
    files[f"{top}/_runtime.so"] = linked_to("links_runtime", cuda)
    return wheel(folder, name, version, files, requires, extras, tag=LINUX)


def sdist(folder, name, version, code=None, requires=()):
    """A source release that builds, with no build dependency, into a wheel of `code`."""
    stem = f"{name.replace('-', '_')}-{version}"
    built = wheel(Path(folder) / "unpublished", name, version, code, requires)
    files = {
        "PKG-INFO": _metadata(name, version),
        "pyproject.toml": "[build-system]\nrequires=[]\nbuild-backend='stub'\nbackend-path=['.']\n",
        "stub.py": "import shutil\n"
        "def build_wheel(folder, *args, **kwargs):\n"
        f"    shutil.copy({built.name!r}, folder)\n"
        f"    return {built.name!r}\n",
        built.name: built.read_bytes(),
    }
    built.unlink()
    built.parent.rmdir()
    path = Path(folder) / f"{stem}.tar.gz"
    path.write_bytes(_tar({f"{stem}/{member}": data for member, data in files.items()}, "w:gz"))
    return path


def pack(folder, links):
    """Make an sdist of a source folder."""
    links.mkdir(exist_ok=True)
    with tarfile.open(links / f"{folder.name}.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)


def conda_package(channel, name, version, build="0", files=None, suffix=".conda", **record):
    """Write a package into a channel's subdir. `record` adds to index.json: depends, constrains."""
    files = {member: _bytes(content) for member, content in (files or {}).items()}
    record = {"depends": [], "build_number": 0, "subdir": "linux-64", **record}
    record |= {"name": name, "version": version, "build": build}
    paths = [
        {
            "_path": member,
            "path_type": "hardlink",
            "sha256": hashlib.sha256(data).hexdigest(),
            "size_in_bytes": len(data),
        }
        for member, data in files.items()
    ]
    info = {
        "info/index.json": json.dumps(record),
        "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
        "info/files": "".join(f"{member}\n" for member in files),
    }
    stem = f"{name}-{version}-{build}"
    path = Path(channel) / record["subdir"] / f"{stem}{suffix}"
    if suffix == ".tar.bz2":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_tar({**info, **files}, "w:bz2"))
    else:
        parts = {
            "metadata.json": '{"conda_pkg_format_version": 2}',
            f"pkg-{stem}.tar.zst": zstd.compress(_tar(files)),
            f"info-{stem}.tar.zst": zstd.compress(_tar(info)),
        }
        _write_zip(path, parts, zipfile.ZIP_STORED)
    _add_to_repodata(path, record)
    return path


def _add_to_repodata(path, record):
    for subdir in (path.parent, path.parent.parent / "noarch"):
        subdir.mkdir(exist_ok=True)
        if not (subdir / "repodata.json").exists():
            empty = {"info": {"subdir": subdir.name}, "packages": {}, "packages.conda": {}}
            (subdir / "repodata.json").write_text(json.dumps(empty))
    repodata, data = json.loads((path.parent / "repodata.json").read_text()), path.read_bytes()
    hashes = {name: hashlib.new(name, data).hexdigest() for name in ("md5", "sha256")}
    key = "packages.conda" if path.suffix == ".conda" else "packages"
    repodata[key][path.name] = {**record, **hashes, "size": len(data)}
    (path.parent / "repodata.json").write_text(json.dumps(repodata))
