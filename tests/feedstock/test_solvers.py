"""Declarations and patches, through real conda-index, conda and py-rattler."""

import json
import sys

import pytest

from tests.support.conda import Conda
from tests.support.packages import binary, conda_package

RATTLER = """
import asyncio, os, sys
from rattler import BuildString, GenericVirtualPackage, PackageName, Version, solve

channel, spec, *gpus = sys.argv[1:]
name, build = PackageName("__cuda_arch"), BuildString("0")
virtual = [GenericVirtualPackage(name, Version(gpu), build) for gpu in gpus]
[record] = asyncio.run(solve([channel], [spec], platforms=["linux-64"], virtual_packages=virtual))
print(record.version, flush=True)
os._exit(0)  # py-rattler's threads can abort the interpreter while it shuts down
"""


@pytest.fixture
def channel(tmp_path):
    return tmp_path / "channel"


@pytest.fixture
def conda(run, tmp_path, channel):
    return Conda(run, tmp_path / "conda", [channel])


@pytest.fixture
def index(run, conda, channel):
    def run_index(*options):
        python = conda.prefix / "bin/python"
        done = run(python, "-m", "conda_index", channel, "--threads=1", *options)
        assert done.returncode == 0, done.stderr
        return json.loads((channel / "linux-64/repodata.json").read_text())

    return run_index


def cudnn(channel, version, kernels, **more):
    files = {"lib/libcudnn_ops.so.9": binary(kernels)}
    return conda_package(channel, "libcudnn", version, files=files, **more)


@pytest.mark.parametrize("declared", [[], ["__cuda_arch >=5.0"]])
def test_a_patched_channel_gives_volta_the_older_cudnn_with_no_filter(
    cli, run, conda, index, channel, driver, declared
):
    def by_conda():
        env = {**driver("7.0", "12.9"), "GPU_ARCH_MODE": "off"}
        plan = conda("create", "-n", "x", "--dry-run", "--json", "libcudnn", env=env).json
        return plan["actions"]["LINK"][0]["version"]

    def by_rattler(*gpus):
        return run(
            sys.executable, "-c", RATTLER, channel.as_uri(), "libcudnn", *gpus
        ).stdout.strip()

    cudnn(channel, "9.10", "maxwell_to_blackwell")
    new = cudnn(channel, "9.11", "with_strays", constrains=["libcudnn-jit <0a", *declared])
    assert (by_conda(), by_rattler("7.0")) == ("9.11", "9.11")
    assert cli("patch", "--channel", channel, "-o", channel).returncode == 0
    assert "libcudnn-jit <0a" in index()["packages.conda"][new.name]["constrains"]
    assert (by_conda(), by_rattler("7.0")) == ("9.10", "9.10")
    assert (by_rattler("7.5"), by_rattler()) == ("9.11", "9.11")


def test_a_tarball_of_patches_does_not_leak_from_a_tar_bz2_to_its_twin(
    cli, index, channel, tmp_path
):
    old = cudnn(channel, "9.11", "ampere_with_ptx", suffix=".tar.bz2")
    twin = cudnn(channel, "9.11", "maxwell_to_hopper", constrains=["__cuda_arch >=5.0,<10"])
    cli("patch", "--channel", channel, "-o", tmp_path / "patches.tar.bz2")
    repodata = index("--patch-generator", tmp_path / "patches.tar.bz2", "--write-shards")
    assert repodata["packages"][old.name]["constrains"] == ["__cuda_arch >=8.0"]
    assert repodata["packages.conda"][twin.name]["constrains"] == ["__cuda_arch >=5.0,<10"]


def test_patches_that_sharding_has_overwritten_are_written_again(cli, index, channel, tmp_path):
    package = cudnn(channel, "9.11", "ampere_with_ptx")
    cli("patch", "--channel", channel, "-o", channel)
    index("--write-shards")
    cli("patch", "--channel", channel, "-o", tmp_path / "patches.tar.bz2")
    repodata = index("--write-shards", "--patch-generator", tmp_path / "patches.tar.bz2")
    assert repodata["packages.conda"][package.name]["constrains"] == ["__cuda_arch >=8.0"]


def test_a_declared_package_installs_in_its_range_and_with_no_gpu_and_not_in_a_gap(
    cli, conda, channel, driver
):
    line = cli("declare", "7.0 8.0 10.0+PTX").stdout.strip()
    conda_package(channel, "foo", "1", constrains=[line])
    machines = {"ampere": driver("8.6", "12.9"), "none": {}, "hopper": driver("9.0", "12.9")}
    for name, env in machines.items():
        done = conda("create", "-n", name, "foo", env={**env, "GPU_ARCH_MODE": "off"})
    assert [name for name in machines if conda.installed(name)] == ["ampere", "none"]
    assert "__cuda_arch" in done.stderr + done.stdout


def test_the_installed_package_is_verified_as_in_a_recipe_s_tests(cli, conda, channel, monkeypatch):
    claim = {"constrains": ["__cuda_arch >=8.0"]}
    built = [
        conda_package(channel, name, "1", files={f"lib/{name}.so": binary(kernels)}, **claim)
        for name, kernels in (("foo", "ampere_with_ptx"), ("foo-old", "maxwell_to_hopper"))
    ]
    assert conda("create", "-n", "test", "foo", "foo-old").returncode == 0
    monkeypatch.setenv("PREFIX", str(conda.folder / "envs/test"))
    monkeypatch.setenv("PKG_NAME", "foo")
    assert cli("verify", "--strict").returncode == 0
    assert cli("verify", "foo-old").returncode == 1
    assert cli("verify", "foo", "foo-old", "--json").json == cli("verify", *built, "--json").json
