"""A channel in the shape of conda-forge, and one in that of the retired `pytorch` channel.

The versions are beyond any that the shipped catalog has, but for those of `pytorch`'s own channel.
"""

from pathlib import Path

import pytest

from gpu_arch.cli import main
from tests.support.packages import binary, conda_package

_CORE = {
    "pytorch": "lib/libtorch_cuda.so",
    "libcudnn": "lib/libcudnn_ops.so.9",
    "libtorch": "lib/libtorch_cuda.so",
}


def _add(channel, label, *depends, code=None, **record):
    name, version, build = label.split()
    files = {f"share/{name}.txt": label}
    if code:
        files[_CORE.get(name, f"lib/{name}.so")] = binary(code)
    conda_package(channel, name, version, build, files, depends=list(depends), **record)


def _cuda(major):
    return f"cuda-version >={major},<{major + 1}"


def _pytorch(channel, version, variant, code=None, pythons=("3.11", "3.12"), **record):
    cuda = [_cuda(int(variant[4:6])), "__cuda", "cudnn"] if code else []
    record["build_number"] = 200 if code else 100
    _add(channel, f"libtorch {version} {variant}_h0", *cuda, code=code, **record)
    for python in pythons:
        build = f"{variant}_py{python.replace('.', '')}_h0"
        needs = [f"python {python}.*", *cuda]
        _add(
            channel,
            f"pytorch {version} {build}",
            f"libtorch {version} {variant}_h0",
            *needs,
            **record,
        )
        torch = f"pytorch {version} {variant}*"
        _add(channel, f"torchvision 0.{version[:2]} {build}", torch, *needs, code=code, **record)


def write_forge(channel):
    for subdir in ("linux-64", "osx-arm64"):
        for python in ("3.11.9", "3.12.4"):
            _add(channel, f"python {python} 0", subdir=subdir)
        _add(channel, "pip 26 0", subdir=subdir)
        _pytorch(channel, "94.0", "cpu", subdir=subdir)  # the newest has no CUDA build yet
        _pytorch(channel, "92.0", "cpu", subdir=subdir)
    for version in ("12.9", "13.0"):
        _add(channel, f"cuda-version {version} 0", constrains=[f"__cuda >={version[:2]}"])

    for version, code in {"99.10": "maxwell_to_blackwell", "99.11": "turing_to_blackwell"}.items():
        _add(channel, f"libcudnn {version} h0", _cuda(12), code=code)
        _add(channel, f"cudnn {version} h0", f"libcudnn {version} h0", _cuda(12))
    _add(channel, "libcudnn 99.11 h1", _cuda(13), code="turing_to_blackwell")
    _add(channel, "cudnn 99.11 h1", "libcudnn 99.11 h1", _cuda(13))

    _pytorch(channel, "90.0", "cuda120", "maxwell_to_hopper", pythons=["3.11"])
    _pytorch(channel, "91.0", "cuda126", "maxwell_to_hopper")
    _pytorch(channel, "92.0", "cuda129", "volta_to_blackwell")
    _pytorch(channel, "93.0", "cuda130", "turing_to_blackwell")
    _add(channel, "trainer 1.0 0", "pytorch")
    _add(channel, "trainer 2.0 0", "pytorch >=92")

    # These have no rule.
    _add(channel, "simulator 1 cuda126_0", _cuda(12), "__cuda", code="maxwell_to_hopper")
    _add(channel, "simulator 2 cuda129_0", _cuda(12), "__cuda", code="turing_to_blackwell")
    _add(channel, "simulator 3 cpu_0", flags=["cpu"])
    _add(channel, "renderer 1 cuda126_0", _cuda(12), code="ampere_with_ptx")
    _add(channel, "viewer 1 cuda126_0", _cuda(12), code="ampere_with_ptx")
    _add(channel, "viewer 2 cuda129_0", _cuda(12), code="turing_to_blackwell")
    _add(channel, "ranged 1 0", constrains=["__cuda_arch >=5.0"])
    _add(channel, "ranged 2 0", constrains=["__cuda_arch >=7.0"])
    _add(channel, "needy 1 0", "__cuda_arch >=5.0")
    return channel


def write_retired(channel):
    code = "maxwell_to_hopper"
    for cuda in ("11.8", "12.1"):
        _add(channel, f"pytorch-cuda {cuda} 0")
        needs = ["python 3.11.*", f"pytorch-cuda {cuda}.*"]
        _add(channel, f"pytorch 2.1.0 py3.11_cuda{cuda}_cudnn8.9.2_0", *needs, code=code)
    _add(channel, "pytorch 2.1.0 py3.11_0", subdir="osx-arm64")
    return channel


@pytest.fixture(scope="session")
def _conda_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conda-site")
    write_retired(folder / "pytorch")
    forge, catalog = write_forge(folder / "conda-forge"), folder / "catalog.json"
    assert main(["catalog", "build", "--folder", str(forge / "linux-64"), "-o", str(catalog)]) == 0
    return folder


@pytest.fixture
def conda_site(_conda_site, monkeypatch, tmp_path):
    """Both channels are there under their names, and the catalog knows conda-forge's builds."""
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", _conda_site.as_uri())
    monkeypatch.setenv("GPU_ARCH_CATALOG", str(_conda_site / "catalog.json"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return _conda_site


def environment_file(*specs, channels="conda-forge"):
    text = f"channels: [{channels}]\ndependencies:\n" + "".join(f"  - {spec}\n" for spec in specs)
    Path("environment.yml").write_text(text)
    return "environment.yml"
