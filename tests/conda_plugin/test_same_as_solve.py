"""What our own solve advises is what conda with the plugin takes, on generated channels."""

# ruff: noqa: F811

import random
import shlex

from tests.conda_plugin.channels import plan, write_channel
from tests.conda_plugin.test_differential import MACHINES, generate, releases, taken
from tests.doctor.environments import cli  # noqa: F401

SEEDS = 6


def test_the_advice_gives_the_plugins_releases(new_conda, machine, cli, tmp_path, monkeypatch):
    steered = refused = 0
    for seed in range(SEEDS):
        rng = random.Random(f"solve {seed}")
        packages, runs_on, request = generate(rng)
        gpus = rng.choice(MACHINES)
        case = (seed, gpus, request, packages)
        folder = tmp_path / str(seed)
        channel = write_channel(folder / "channel", packages)
        conda = new_conda("newest/libmamba", [channel], folder)
        with_plugin = taken(plan(conda, *request, env=machine(gpus)))

        cli("catalog", "build", "--folder", channel / "linux-64", "-o", folder / "catalog.json")
        monkeypatch.setenv("GPU_ARCH_CATALOG", str(folder / "catalog.json"))
        monkeypatch.setenv("CONDA_CHANNELS", channel.as_uri())
        options = ["--installer", "conda", "--gpu", gpus, "--driver", "13.0", "--json"]
        said = cli("suggest", *request, *options)
        monkeypatch.delenv("CONDA_CHANNELS")
        monkeypatch.delenv("GPU_ARCH_CATALOG")
        if not with_plugin:
            # Where the plugin refuses, we find nothing either, or say what we had to change.
            assert said.code or said.json["moved"], case
            refused += 1
        else:
            assert (said.code, said.json["moved"]) == (0, []), case
        if said.code:
            continue

        specs = shlex.split(said.json["command"])[2:]
        by_plain_conda = taken(plan(conda, *specs, env=machine("")))
        needed = set(gpus.split(","))
        assert by_plain_conda, case
        assert all(needed <= runs_on.get(label, needed) for label in by_plain_conda), case
        if with_plugin:
            assert releases(by_plain_conda) == releases(with_plugin), case
            steered += with_plugin != taken(plan(conda, *request, env=machine("")))
    assert (bool(steered), bool(refused)) == (True, True), "the generated cases are too easy"
