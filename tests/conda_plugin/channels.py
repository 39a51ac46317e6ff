"""Channels of tiny real packages, from their description as data."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.packages import binary, conda_package

HOSTS = ["newest/libmamba", "newest/rattler", "newest/classic", "24.11/libmamba", "24.11/classic"]
CHANNELS = yaml.safe_load(Path(__file__).with_name("channels.yaml").read_text())
_CORE = {"libcudnn": "lib/libcudnn_ops.so.9", "libtorch": "lib/libtorch_cuda.so"}


def write_channel(folder, packages):
    """`packages` maps `name version build` to fields of index.json, and `code`: a test binary."""
    for label, fields in packages.items():
        name, version, build = label.split()
        record = dict(fields or {})
        files = {f"share/{name}.txt": label}
        if code := record.pop("code", None):
            files[_CORE.get(name, f"lib/{name}.so")] = binary(code)
        conda_package(folder, name, version, build, files, **record)
    return folder


def scanned(channel, folder):
    """A catalog, in `folder`, of a channel's builds."""
    catalog = folder / "catalog.json"
    build = ["catalog", "build", "--folder", channel / "linux-64", "-o", catalog]
    env = {**os.environ, "GPU_ARCH_CACHE": str(folder / "scans")}
    subprocess.run(
        [sys.executable, "-m", "gpu_arch", *build], check=True, env=env, capture_output=True
    )
    return catalog


def plan(conda, *arguments, env):
    return conda("create", "-n", "x", "--dry-run", "--json", *arguments, env=env)


def chosen(done):
    """The versions in a `plan`."""
    assert done.returncode == 0, done.stdout + done.stderr
    return {record["name"]: record["version"] for record in done.json["actions"]["LINK"]}
