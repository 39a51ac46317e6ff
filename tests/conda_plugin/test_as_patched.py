"""On a patched channel, conda without the filter takes what the plugin takes."""

import json

from gpu_arch.cli import main
from tests.conda_plugin.channels import plan, scanned, write_channel

WIDE, NARROW = {"code": "maxwell_to_hopper"}, {"code": "turing_to_blackwell"}
PACKAGES = {
    "libcudnn 90 0": WIDE,
    "libcudnn 91 0": NARROW,
    "libtorch 91 cuda129_0": NARROW,
    "libfaiss 90 cpu_0": {},
    "libfaiss 91 cuda129_0": NARROW,
    "libxgboost 90 cuda129_0": WIDE,
    "libxgboost 91 cuda129_0": NARROW,
    "norule 1 cuda129_0": WIDE,
    "norule 2 cuda129_0": NARROW,
    "alone 1 cuda129_0": NARROW,
}


def test_a_patch_bars_just_what_the_plugin_does(new_conda, machine, tmp_path, capsys):
    channel = write_channel(tmp_path / "channel", PACKAGES)
    site = {"GPU_ARCH_CATALOG": scanned(channel, tmp_path)}
    assert main(["patch", "--channel", str(channel), "--format=conda-forge", "--json"]) == 0
    patched = {label: dict(fields) for label, fields in PACKAGES.items()}
    for patch in json.loads(capsys.readouterr().out)["patches"]:
        label = " ".join(patch["file"].removesuffix(".conda").rsplit("-", 2))
        patched[label]["constrains"] = [patch["spec"]]
    plugin = new_conda(using=[channel], folder=tmp_path / "a")
    plain = new_conda(using=[write_channel(tmp_path / "patched", patched)], folder=tmp_path / "b")

    def taken(conda, names, env):
        done = plan(conda, *names, env=env)
        return done.returncode or {one["dist_name"] for one in done.json["actions"]["LINK"]}

    others = ["libcudnn", "libfaiss", "libxgboost", "norule", "alone"]
    for gpu, names in (("6.1", others), ("6.1", ["libtorch"]), ("8.6", [*others, "libtorch"])):
        env = machine(gpu, "12.9") | site
        unfiltered = env | {"GPU_ARCH_MODE": "off"}
        assert taken(plain, names, unfiltered) == taken(plugin, names, env), (gpu, names)
