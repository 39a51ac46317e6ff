"""With the filter, conda takes what it would take from a channel that lacks the unfit files."""

import random

import pytest

from tests.conda_plugin.channels import HOSTS, chosen, plan, scanned, write_channel

#: The GPUs that each test binary runs on. Written out, so that the product is not its own oracle.
RUNS_ON = {
    "maxwell_to_hopper": {"6.1", "7.0", "8.6"},
    "maxwell_to_blackwell": {"6.1", "7.0", "8.6", "12.0"},
    "volta_to_blackwell": {"7.0", "8.6", "12.0"},
    "with_strays": {"8.6", "12.0"},
}
RANGES = {">=7.0": {"7.0", "8.6", "12.0"}, "<10": {"6.1", "7.0", "8.6"}}
TOOLKITS = {"12": {"6.1", "7.0", "8.6", "12.0"}, "13": {"8.6", "12.0"}}
MACHINES = ["6.1", "6.1", "7.0", "12.0", "7.0,12.0", "6.1,8.6"]
SEEDS = 6


def generate(rng):
    """Packages, the GPUs that each runs on, and a request. Only libraries are depended on."""
    packages, runs_on = {}, {}
    for major, gpus in TOOLKITS.items():
        packages[f"cuda-version {major} 0"], runs_on[f"cuda-version {major} 0"] = {}, gpus
    for name in ("libcudnn", "libtorch"):
        for version in range(1, 5):
            code = rng.choice(list(RUNS_ON))
            packages[f"{name} {version} 0"] = {"code": code}
            runs_on[f"{name} {version} 0"] = RUNS_ON[code]
    # Each application has a library to itself, so that there is one best solution for every solver.
    libraries = rng.sample(["libcudnn", "libtorch", "cuda-version"], 3)
    for number, library in enumerate(libraries):
        versions = list(TOOLKITS) if library == "cuda-version" else list("1234")
        for version in range(1, 4):
            label = f"app{number} {version} 0"
            bound = rng.choice([">=", ">=", "<=", "=="]) + rng.choice(versions)
            packages[label] = {"depends": [f"{library} {bound}"]}
            if rng.random() < 0.25:
                declared = rng.choice(list(RANGES))
                packages[label]["constrains"] = [f"__cuda_arch {declared}"]
                runs_on[label] = RANGES[declared]
    apps = rng.sample(["app0", "app1", "app2"], rng.randint(2, 3))
    return packages, runs_on, [app + rng.choice(["", "", "", ">=2", "=3"]) for app in apps]


@pytest.mark.parametrize("host", HOSTS)
def test_the_filter_equals_a_channel_without_the_unfit(host, new_conda, machine, tmp_path):
    changed = 0
    for seed in range(SEEDS):
        rng = random.Random(f"{host} {seed}")
        packages, runs_on, request = generate(rng)
        gpus = rng.choice(MACHINES)
        needed = set(gpus.split(","))
        fit = {name: one for name, one in packages.items() if needed <= runs_on.get(name, needed)}
        results = []
        for name, offered, env in (("all", packages, machine(gpus)), ("fit", fit, machine(""))):
            folder = tmp_path / f"{name}-{seed}"
            channel = write_channel(folder / "channel", offered)
            if name == "all" and seed % 2:  # misfits that are known beforehand
                env["GPU_ARCH_CATALOG"] = scanned(channel, folder)
            done = plan(new_conda(host, [channel], folder), *request, env=env)
            results.append(None if done.returncode else chosen(done))
            assert "nothing more is filtered" not in done.stderr
            changed += "gpu-arch: " in done.stdout + done.stderr
        assert results[0] == results[1], (seed, gpus, request, packages)
    assert changed, "no generated case gave the filter anything to do"
