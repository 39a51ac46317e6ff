"""With the filter, conda takes what it would take from a channel that lacks the unfit files.

If a project prefers CUDA and has a CUDA build that fits, its CPU builds count as unfit too.

Where builds tie, solvers may take any of them. The plugin must then leave conda's own pick alone
if it fits, and otherwise reach the same versions.
"""

import random

import pytest

from tests.conda_plugin.channels import HOSTS, plan, scanned, write_channel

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
SEEDS = 5
VARIANTS = "tensorflow-base"


def generate(rng):
    """Packages, the GPUs that each runs on, and a request. Only libraries are depended on."""
    packages, runs_on = {}, {}
    for major, gpus in TOOLKITS.items():
        packages[f"cuda-version {major} 0"], runs_on[f"cuda-version {major} 0"] = {}, gpus
    for name in ("libcudnn", "libtorch"):
        for version in range(1, 5):
            # Two builds of a release tie: they differ in nothing that a solver ranks.
            for build in rng.sample(["ha_0", "hb_0"], rng.randint(1, 2)):
                code = rng.choice(list(RUNS_ON))
                packages[f"{name} {version} {build}"] = {"code": code}
                runs_on[f"{name} {version} {build}"] = RUNS_ON[code]
    # Each application has a library to itself, so that all solvers agree on the best versions.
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
    request = [app + rng.choice(["", "", "", ">=2", "=3"]) for app in apps]

    # Its rule prefers CUDA, and never refuses. Its newest release may have either kind alone.
    for version in range(1, 4):
        if version == 1 or rng.random() < 0.7:
            packages[f"{VARIANTS} {version} cpu_0"] = {}
        if rng.random() < 0.6:
            label, code = f"{VARIANTS} {version} cuda_1", rng.choice(list(RUNS_ON))
            packages[label], runs_on[label] = {"code": code, "build_number": 1}, RUNS_ON[code]
    return packages, runs_on, [*request, VARIANTS]


def without_unfit(packages, runs_on, gpus):
    fit = {label: packages[label] for label in packages if gpus <= runs_on.get(label, gpus)}
    if any(label.endswith("cuda_1") for label in fit):
        return {label: fit[label] for label in fit if not label.endswith("cpu_0")}
    return fit


def taken(done):
    """The builds in a plan, as `name version build`. Empty if the solve failed."""
    records = [] if done.returncode else done.json["actions"]["LINK"]
    return {"{name} {version} {build_string}".format_map(record) for record in records}


def releases(labels):
    return {label.rpartition(" ")[0] for label in labels}


@pytest.mark.parametrize("host", HOSTS)
def test_the_filter_equals_a_channel_without_the_unfit(host, new_conda, machine, tmp_path):
    changed = 0
    for seed in range(SEEDS):
        rng = random.Random(f"{host} {seed}")
        packages, runs_on, request = generate(rng)
        gpus = rng.choice(MACHINES)
        case = (seed, gpus, request, packages)
        fit = without_unfit(packages, runs_on, set(gpus.split(",")))

        folder = tmp_path / f"all-{seed}"
        channel = write_channel(folder / "channel", packages)
        conda, env = new_conda(host, [channel], folder), machine(gpus)
        if seed % 2:  # misfits that are known beforehand
            env["GPU_ARCH_CATALOG"] = scanned(channel, folder)
        done = plan(conda, *request, env=env)
        assert "nothing more is filtered" not in done.stderr
        ours, own = taken(done), taken(plan(conda, *request, env=machine("")))
        if own <= fit.keys():
            choices = [line for line in done.said if "is a CPU build" not in line]
            assert (ours, choices) == (own, []), case
            continue

        changed += 1
        folder = tmp_path / f"fit-{seed}"
        conda = new_conda(host, [write_channel(folder / "channel", fit)], folder)
        assert releases(ours) == releases(taken(plan(conda, *request, env=machine("")))), case
        assert ours <= fit.keys(), case
    assert changed, "no generated case gave the filter anything to do"


@pytest.mark.parametrize("host", HOSTS)
def test_among_ties_conda_s_own_pick_stands_if_it_fits(host, new_conda, machine, tmp_path):
    """Each release has equal builds for three toolkits, in every order of their build strings."""
    packages = {f"cuda-version {major} 0": {} for major in (11, 12, 13)}
    orders = {"up": (11, 12, 13), "down": (13, 12, 11), "middle": (11, 13, 12)}
    for name, majors in orders.items():
        for letter, major in zip("abc", majors, strict=True):
            # With a dependency of its own name, no solver can rank the builds by their toolkits.
            packages[f"{name} 1 h{letter}_0"] = {"depends": [f"runtime{major}"]}
            packages[f"runtime{major} 1 0"] = {"depends": [f"cuda-version {major}"]}
    packages["direct 1 ha_0"] = {"depends": ["cuda-version 13", "runtime13", "extra"]}
    packages["direct 1 hb_0"] = {"depends": ["cuda-version 11"]}
    packages["direct 1 hc_0"] = {"depends": ["cuda-version 12"]}
    packages["extra 1 0"] = {}
    conda = new_conda(host, [write_channel(tmp_path / "ties", packages)])

    for name in (*orders, "direct"):
        own = taken(plan(conda, name, env=machine("")))
        done = plan(conda, name, env=machine("6.1"))
        if "cuda-version 13 0" in own:
            assert "cuda-version 12 0" in taken(done), name
        else:
            assert (taken(done), done.said, done.solves) == (own, [], 1), name
